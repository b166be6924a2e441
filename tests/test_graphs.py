"""The builder, its export and its measures. The rows about single commands are in test_actions.py."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import networkx as nx
import orjson
import pytest

from graphs import phase_strings
from graphs.anti_patterns import ANTI_PATTERNS, anti_pattern_marks, anti_patterns
from graphs.builder import build_graph
from graphs.cycles import count_cycles
from graphs.drawing.layout import NODE_WIDTH, lay_out
from graphs.node_link import nodes_and_edges
from graphs.process import MAX_CYCLES, process_metrics
from graphs.thoughts import clean_length, continues
from graphs.viewer.parting import parting
from tests.helpers import call, read_run, run_of, shell, write

EDITED = "The file has been edited."


def exported(*steps, **fields):
    return json.loads(orjson.dumps(nodes_and_edges(build_graph(run_of(*steps, **fields)))))


def outline(*steps):
    return [
        f"{node['label']} {''.join(phase[0] for phase in node['phases']).upper()}" for node in exported(*steps)["nodes"]
    ]


def hierarchy(*steps):
    return build_graph(run_of(*steps)).hierarchy.edges()


def view(path, *lines):
    return call(
        "str_replace_editor", {"command": "view", "path": path, "view_range": lines or None}, "Here's the result"
    )


def edit(old, new, reply=EDITED, path="a.py"):
    return call("str_replace_editor", {"command": "str_replace", "path": path, "old_str": old, "new_str": new}, reply)


def thinking(thought, command):
    return replace(shell(command), thought=thought)


@pytest.mark.parametrize(
    ("steps", "nodes"),
    [
        (["cat <<'EOF' > a.py\nx=1\nEOF\npytest"], ["cat P", "pytest V"]),
        (["cd /r && cat > t.py <<'EOF'\nx\nEOF"], ["cd G", "cat P"]),
        (["time pytest", "A='x y' pytest"], ["pytest LL"]),
        (["tail -100 a", "tail -10 a"], ["tail L", "tail L"]),
        (["cd /a && ls", "cd /b && ls"], ["cd G", "ls L", "cd G", "ls L"]),
        (["cat a.py", "cd /testbed && cat /testbed/a.py"], ["cat LL", "cd G"]),
        (["pytest", "sed -i s/a/b/ a.py", "pytest"], ["pytest LV", "sed P"]),
        (["cat > a.py <<E\n1\nE", "cat > a.py <<E\n2\nE", "cat > a.py <<E\n1\nE\nls"], ["cat PP", "cat P", "ls L"]),
        ([f"python -c '{'x' * 600}1'", f"python -c '{'x' * 600}2'"], ["python L", "python L"]),
        (["edit 3:3\nx\nend_of_edit", "edit 3:3\ny\nend_of_edit"], ["edit P", "edit P"]),
        ([edit("a", "b", "No replacement was performed"), edit("a", "b")], ["str_replace_editor: str_replace P"] * 2),
        (["str_replace_editor frobnicate a.py"], ["str_replace_editor: frobnicate G"]),
    ],
)
def test_one_node_for_each_distinct_action(steps, nodes):
    assert outline(*steps) == nodes


def test_an_experiment_is_no_patch_whatever_its_name():
    experiment = ["cat > analyze.py <<E\nprint(1)\nE", "python analyze.py", "mkdir demo && touch demo/m.py"]
    assert outline(*experiment, "sed -i s/a/b/ src/a.py") == ["cat L", "python L", "mkdir G", "touch L", "sed P"]
    assert outline(*experiment[:2]) == ["cat P", "python V"]  # here the script is the solution


def test_arguments_and_options_stay_whole():
    old = "--foo" + "x" * 600
    find, editor = exported("find . -name x", shell(f"str_replace_editor str_replace a --old_str '{old}'", EDITED))[
        "nodes"
    ]
    assert (find["command"], find["args"], find["flags"]) == ("find", [".", "x"], {"name": True})
    assert (editor["tool"], editor["subcommand"]) == ("str_replace_editor", "str_replace")
    assert editor["args"] == {"path": "a", "old_str": old, "edit_status": "success"}


def test_networkx_loads_the_export_with_its_text_and_edges():
    data = exported(
        thinking("Look `here`.", "cd /testbed && ls"), thinking("Look `here`.", "cat a"), shell("cat a", "text")
    )
    graph = nx.node_link_graph(data, directed=True, edges="edges")
    assert isinstance(graph, nx.MultiDiGraph)
    assert list(graph) == ["0:cd", "1:ls", "2:cat"]
    assert graph.nodes["2:cat"]["step_data"] == [
        {"step_idx": 1, "thought": "Look `here`.", "action": "cat a", "observation": ""},
        {"step_idx": 2, "thought": "", "action": "cat a", "observation": "text"},
    ]
    assert (graph.nodes["1:ls"]["has_cd"], graph.nodes["2:cat"]["thought_lengths"]) == (True, [12, 0])
    inside, onward, hier = graph["0:cd"]["1:ls"][0], *graph["1:ls"]["2:cat"].values()
    assert (inside["is_first_in_step"], inside["thought_length_raw"], hier["type"]) == (False, 0, "hier")
    assert (onward["label"], onward["is_thought_continuation"], onward["thought_length_clean"]) == ("1", True, 6)
    assert not graph["2:cat"]["2:cat"][0]["is_thought_continuation"]


def test_a_huge_output_is_not_repeated_for_every_action():
    first, *rest = exported(shell("; ".join(f"cat f{number}" for number in range(50)), "x" * 100_000))["nodes"]
    assert len(first["step_data"][0]["observation"]) == 100_000
    assert {(node["step_data"][0]["observation"], node["step_data"][0]["text_at"]) for node in rest} == {("", "0:cat")}


def test_openhands_calls_are_paired_by_id_and_finish_is_kept(tmp_path):
    calls = [
        {"id": name, "function": {"name": "execute_bash", "arguments": json.dumps({"command": f"cat {name}"})}}
        for name in "ab"
    ]
    finish = {"id": "f", "function": {"name": "finish", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "t" * 20, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "b", "content": "B"},
        {"role": "tool", "tool_call_id": "a", "content": "A" * 900},
    ]
    reply = {"model": "m", "choices": [{"message": {"role": "assistant", "content": "", "tool_calls": [finish]}}]}
    run = read_run(
        write(
            tmp_path / "llm_completions/t/m-1.0.json",
            {"messages": messages, "response": reply, "timestamp": 1, "kwargs": {}},
        )
    )
    nodes = nodes_and_edges(build_graph(run))["nodes"]
    assert run.scaffold == "openhands"
    assert [(node["label"], node["thought_len_raw"], node["observation_length"]) for node in nodes] == [
        ("cat", 20, 900),
        ("cat", 0, 1),
        ("finish", 0, 0),
    ]


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "outcome"),
    [
        ("pytest", "5 passed, 0 failed", None, "success"),
        ("python a.py", "unsuccessful", None, "neutral"),
        ("foo", "foo: command not found", None, "failure"),
        ("cat log", "error: it failed", 0, "success"),
        ("python a.py", "success", 1, "failure"),
    ],
)
def test_observation_outcome(command, output, exit_code, outcome):
    assert exported(shell(command, output, exit_code))["nodes"][0]["observation_outcome"] == outcome


def test_thoughts():
    assert clean_length("It's broken so we don't ship") == 28
    assert clean_length("a ```b `c` ``` d `e` \"f\" 'don't' g") == len("a  d    g")
    pairs = [("ab", "ab"), ("ab", "abc"), ("abc", "ab"), ("b", "abc"), ("", ""), ("", "a")]
    assert [continues(*pair) for pair in pairs] == [True] * 3 + [False] * 3


def test_think_steps_share_a_node_unless_asked():
    run = run_of(*(replace(shell(""), tool="", thought=text) for text in ("aa", "bb", "aa")))
    assert [len(build_graph(run, unique_think=unique).nodes) for unique in (False, True)] == [1, 2]


def test_hierarchy():
    assert hierarchy("cat a.py", "sed -n 10,20p a.py") == [(0, 1)]
    assert hierarchy(view("a.py", 1, -1), view("a.py", 10, 20), view("a.py", 50, -1)) == [(0, 1), (0, 2)]
    assert hierarchy("head -9 src/x/a.py", "ls src", "ls", "cat src2/b.py") == [(1, 0), (2, 1), (2, 3)]
    nested = [view("a", *lines) for lines in ((1, 99), (1, 30), (10, 40), (15, 20))]
    assert hierarchy(*nested) == [(0, 1), (0, 2), (1, 3), (2, 3)]
    assert hierarchy(shell("cat a.py", "cat: a.py: No such file", 1), "ls a.py", "head a.py") == []


def metrics(*steps):
    return process_metrics(build_graph(run_of(*steps)))


def test_loops():
    assert metrics(*(f"cd /r && cat {name}" for name in "abcd"))["loop_count"] == 0
    found = metrics(*["cat a", "cat b"] * 4)
    names = (
        "node_count",
        "temporal_edge_count",
        "loop_count",
        "avg_loop_length",
        "revisit_count",
        "simple_cycle_count",
    )
    assert [found[name] for name in names] == [2, 7, 3, 2, 6, 1]
    chance = random.Random(0)
    assert metrics(*(f"cat f{chance.randrange(60)}" for _ in range(5000)))["simple_cycle_count"] == MAX_CYCLES


def test_cycles_are_counted_as_networkx_counts_them():
    chance = random.Random(0)
    for _ in range(300):
        nodes = chance.randint(1, 12)
        edges = list(pairwise(chance.randrange(nodes) for _ in range(chance.randint(2, 30))))
        cycles = len(list(nx.simple_cycles(nx.DiGraph(edges))))
        assert (count_cycles(edges, 10**6), count_cycles(edges, 7)) == (cycles, min(cycles, 7)), edges


def test_structure():
    found = metrics("ls", "cat a.py", "cat b.py", "cat a.py", "head a.py")
    assert (found["structural_edge_count"], found["structural_breadth"], found["view_depth"]) == (3, 3, 2)


CLAUDE_MISS = replace(call("Edit", {"file_path": "a.py"}, "String to replace not found in file."), is_error=True)


@pytest.mark.parametrize(
    ("name", "guilty", "innocent"),
    [
        ("repeated_view", ["cat a", "cat b", "cat a"], ["cat a", "cat b"]),
        ("zoom_out", ["cat src/a.py", "ls src"], ["ls src", "cat src/a.py"]),
        ("scroll", ["sed -n 1,20p a", "sed -n 20,30p a"], ["sed -n 1,20p a", "sed -n 21,30p a", "sed -n 1,20p b"]),
        ("overly_deep_zoom", ["cat b.py", "head b.py", edit("a", "b")], ["cat a.py", "head a.py", edit("a", "b")]),
        ("unresolved_retry", [edit("a", "b", "Error: x")], [edit("a", "b", "Error: x"), edit("c", "b")]),
        ("edit_reversion", [edit("a", "b"), edit("b", "a")], [edit("a", "b"), edit("b", "a", path="b.py")]),
        ("edit_reversion", ["sed -i s/a/b/ f", "sed -i 's|b|a|' f"], ["sed -i s/a/b/ f", "sed -i s/b/c/ f"]),
        ("edit_reversion", [edit("a", "b"), "git checkout -- ."], [edit("a", "b"), "git checkout b.py"]),
        ("edit_reversion", [edit("a", "b"), shell("str_replace_editor undo_edit a.py", "undone successfully")], []),
        ("str_not_found", [edit("a", "b", "old_str did not appear verbatim")], [edit("a", "b")]),
        ("str_not_found", [CLAUDE_MISS], [call("Edit", {"file_path": "a.py"}, "Updated: not found in")]),
        ("no_effect_edit", [edit("a", "a", "old_str is the same as new_str")], [edit("a", "b")]),
        ("ambiguous_target", [edit("a", "b", "No replacement was performed. Multiple occurrences")], [edit("a", "b")]),
    ],
)
def test_anti_patterns(name, guilty, innocent):
    found, clean = (anti_patterns(build_graph(run_of(*steps))) for steps in (guilty, innocent))
    assert (found[name], clean[name], list(found)) == (1, 0, list(ANTI_PATTERNS))


@pytest.mark.parametrize(
    ("kind", "steps", "step", "words"),
    [
        ("repeated_view", ["cat a.py", "cat b.py", "cat a.py", "cat a.py"], 2, "0's view of a.py, which is made 3"),
        ("zoom_out", ["pwd", "tail -5 a.py", "cat a.py"], 2, "a.py widens step 1's view of the last 5 lines of a.py"),
        ("scroll", [view("a.py", 15, -1), view("a.py", 1, 20)], 1, "of a.py overlaps step 0's view of line 15 to the"),
        ("overly_deep_zoom", ["cat b.py", "head b.py", "tail b.py"], 1, "lines 1 to 10 of b.py"),
        ("unresolved_retry", [edit("a", "b", "Error: x"), edit("c", "b", "Error: x"), "ls"], 1, "2 edits of a.py"),
        ("edit_reversion", [edit("a", "b"), "ls", edit("b", "a")], 2, "the last edit of a.py"),
        ("edit_reversion", [edit("a", "b"), "git checkout -- ."], 1, "changed in a.py"),
        ("str_not_found", ["ls", CLAUDE_MISS, "ls"], 1, "a.py was refused because the old text was not found"),
    ],
)
def test_an_anti_pattern_is_marked_at_its_step_and_names_its_file(kind, steps, step, words):
    (mark,) = [mark for mark in anti_pattern_marks(build_graph(run_of(*steps))) if mark.kind == kind]
    assert mark.step == step
    assert words in mark.text


def test_phase_strings():
    steps = ["ls", "cat a.py", "git status", "echo x > repro.py", edit("a", "b"), "python repro.py", "pytest tests"]
    fine = phase_strings.fine_letters(build_graph(run_of(*steps)))
    assert (fine, phase_strings.run_lengths(phase_strings.coarse(fine))) == ("NNRPCT", "L3 P V2")


def test_validation_counts_only_if_it_started():
    endings = ("pytest", "cat tests/test_a.py", shell("pytest", "bash: pytest: command not found", 127))
    graphs = (build_graph(run_of("pytest", edit("a", "b"), ending)) for ending in endings)
    assert list(map(phase_strings.validated_last, graphs)) == [True, False, False]


@pytest.mark.parametrize(
    ("fine", "violation"),
    [
        ("NRPT", ""),
        ("NRNPNCPT", ""),
        ("NPT", "patch before reproduce"),
        ("RNPT", "reproduce before navigate"),
        ("NRP", "ended without validate"),
        ("", "ended without navigate"),
    ],
)
def test_plan_compliance(fine, violation):
    assert phase_strings.violation(fine, ["navigate", "reproduce", "patch", "validate"]) == violation


def test_shared_sequences():
    assert phase_strings.shared_sequences(["LPVPV", "LPLVPLV", "LP", "L", "L"], 0.4) == ["LPVPV"]
    assert phase_strings.shared_sequences(["LPV"], 0.3) == []
    chance = random.Random(0)
    routes = [phase_strings.route(chance.choices("LPV", k=150)) for _ in range(10)]
    (longest, *_) = phase_strings.shared_sequences(routes, 0.3)
    assert len(longest) > 40
    assert sum(phase_strings.follows(longest, route) for route in routes) >= 3


def test_where_two_runs_part():
    first = build_graph(run_of("ls -la", "cat a.py", "grep x a.py", "pytest"))
    second = build_graph(run_of("pwd", "cd /testbed && ls", view("a.py"), "grep y a.py"))
    assert (parting(first, second).shared, parting(first, second).steps) == (2, (2, 3))
    assert parting(first, first).steps == (None, None)


@pytest.mark.parametrize("columns", [1, 2, 5])
def test_no_edge_crosses_a_node_or_leaves_the_drawing(columns):
    chance = random.Random(columns)
    edges = [(node, node + 1, False) for node in range(39)]
    edges += [(chance.randrange(40), chance.randrange(40), chance.random() < 0.3) for _ in range(150)]
    layout = lay_out(40, edges, columns, 58)
    for (source, target, _), route in zip(edges, layout.routes, strict=True):
        for (x, y), (left, top) in ((route[0], layout.corners[source]), (route[-1], layout.corners[target])):
            assert left <= x <= left + NODE_WIDTH
            assert top <= y <= top + 58
        for (x1, y1), (x2, y2) in pairwise(route):
            assert (x1 == x2 or y1 == y2) and 0 < x2 < layout.width and 0 < y2 < layout.height
            assert not any(
                min(x1, x2) < left + NODE_WIDTH and max(x1, x2) > left and min(y1, y2) < top + 58 and max(y1, y2) > top
                for left, top in layout.corners
            )
