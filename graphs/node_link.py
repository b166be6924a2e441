"""A graph's nodes and edges as NetworkX node-link data, with Graphectory's field names."""

from collections import Counter
from typing import Any

from data.actions.editors import line_range
from data.actions.identity import tool_arguments
from data.record import Action, Kind, Run, Status, Step
from graphs.builder import Graph, Node
from graphs.thoughts import action_text, clean_length, observation, observation_outcome

# Each action of a step repeats the step's text. Past this many characters of repeats, only the first holds it.
MAX_REPEATED_TEXT = 2_000_000
_EDIT_FAILURES = ("not_found", "multiple_occurrences", "no_change", "syntax_error")


def _shell_words(action: Action) -> tuple[list[str], dict[str, Any]]:
    """Positional words, and options. An option stays whole: `-name` is not four letters, nor `-100` three digits."""
    args: list[str] = []
    flags: dict[str, Any] = {}
    words = iter(action.args)
    for word in words:
        if word in ("|", "--"):
            args += [word, *words]
        elif word.startswith("-") and word.strip("-"):
            name, equals, value = word.lstrip("-").partition("=")
            inline = action.subcommand in ("inline", "writes") and word in ("-c", "-e")
            flags[name] = value if equals else next(words, True) if inline else True
        else:
            args.append(word)
    return args, flags


def _edit_status(action: Action) -> str:
    if action.status is Status.OK:
        return "success"
    return f"failure: {action.reason.replace('_', ' ') if action.reason in _EDIT_FAILURES else 'unknown'}"


def _call(action: Action, step: Step) -> dict[str, Any]:
    if action.kind is Kind.THINK:
        return {
            "tool": None,
            "subcommand": None,
            "command": None,
            "args": {"thought_len": len(step.thought)},
            "flags": {},
        }
    named = tool_arguments(action, step)
    if named is None:
        args, flags = _shell_words(action)
        return {"tool": "", "subcommand": action.subcommand, "command": action.command, "args": args, "flags": flags}
    if action.subcommand:
        named.pop("command", None)
    if span := line_range(named.get("view_range")):
        named["view_range"] = span[0]
    if action.kind is Kind.EDIT and action.status is not Status.UNKNOWN:
        named["edit_status"] = _edit_status(action)
    return {"tool": action.command, "subcommand": action.subcommand, "command": "", "args": named, "flags": {}}


def _texts(run: Run, number: int, holder: Node, node: Node) -> dict[str, Any]:
    step = run.steps[number]
    repeats = (len(step.actions) - 1) * (len(step.thought) + len(step.command) + len(step.result or ""))
    if repeats > MAX_REPEATED_TEXT and node is not holder:
        return {"step_idx": number, "thought": "", "action": "", "observation": "", "text_at": holder.id}
    return {
        "step_idx": number,
        "thought": step.thought,
        "action": action_text(step),
        "observation": observation(run, step),
    }


def _nodes(graph: Graph, clean: list[int]) -> list[dict[str, Any]]:
    steps = graph.run.steps
    first = {visit.step: visit.node for visit in reversed(graph.visits)}
    ended = {node: step for step, node in {visit.step: visit.node for visit in graph.visits}.items()}
    nodes = []
    for node in graph.nodes:
        numbers, action = [visit.step for visit in node.visits], node.action
        fields = {
            "id": node.id,
            "label": node.label,
            **_call(action, steps[numbers[0]]),
            "kind": action.kind,
            "paths": action.paths,
            "lines": action.lines,
            "phases": [visit.phase for visit in node.visits],
            "statuses": [visit.action.status for visit in node.visits],
            "step_indices": numbers,
            "thought_lengths": [len(steps[number].thought) for number in numbers],
            "thought_len_raw": len(steps[numbers[-1]].thought),
            "thought_len_clean": clean[numbers[-1]],
            "has_cd": any(visit.after_cd for visit in node.visits),
            "observation_lengths": [len(observation(graph.run, steps[number])) for number in numbers],
            "step_data": [_texts(graph.run, number, graph.nodes[first[number]], node) for number in numbers],
        }
        if node.index in ended:
            step = steps[ended[node.index]]
            fields |= {
                "observation_length": len(observation(graph.run, step)),
                "observation_outcome": observation_outcome(step),
            }
        nodes.append(fields)
    return nodes


def _edges(graph: Graph, clean: list[int]) -> list[dict[str, Any]]:
    ids, steps = [node.id for node in graph.nodes], graph.run.steps
    parallel: Counter[tuple[int, int]] = Counter()

    def ends(source: int, target: int) -> dict[str, Any]:
        parallel[source, target] += 1
        return {"source": ids[source], "target": ids[target], "key": parallel[source, target] - 1}

    edges = [
        {
            **ends(move.source, move.target),
            "type": "exec",
            "label": str(move.step),
            "step": move.step,
            "is_first_in_step": move.first_in_step,
            "is_thought_continuation": move.continuation,
            "thought_length_raw": len(steps[move.step].thought) * move.first_in_step,
            "thought_length_clean": clean[move.step] * move.first_in_step,
        }
        for move in graph.moves()
    ]
    return edges + [{**ends(*pair), "type": "hier", "label": ""} for pair in graph.hierarchy.edges()]


def nodes_and_edges(graph: Graph) -> dict[str, Any]:
    clean = [clean_length(step.thought) for step in graph.run.steps]
    return {"nodes": _nodes(graph, clean), "edges": _edges(graph, clean)}
