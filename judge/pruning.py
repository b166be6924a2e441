"""A run as OpenAI chat messages, without some of its steps."""

import re
from collections.abc import Set
from itertools import groupby
from typing import Any

import orjson

from data.actions.interpret import named_arguments
from data.events import Done, Said, events
from data.record import Run, Step

Message = dict[str, Any]


def _shown(run: Run, step: Step) -> str:
    """The result as the model saw it, with the scaffold's wrapping."""
    return (step.result or "") if step.result_message is None else run.messages[step.result_message].text


def _turn(run: Run, kept: list[Done], thought: str) -> list[Message]:
    """Calls get fresh ids, as logged ones may be missing or repeat. A call with no logged result gets an empty one."""
    calls, results = [], []
    for number, step in kept:
        if step.tool:
            arguments = (
                orjson.dumps({"command": step.arguments}).decode() if named_arguments(step) is None else step.arguments
            )
            name = re.sub(r"[^A-Za-z0-9_-]", "_", step.tool)[-64:]  # all that the format allows
            calls.append(
                {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
            )
            results.append({"role": "tool", "tool_call_id": f"call_{number}", "content": _shown(run, step)})
        elif step.result:
            results.append({"role": "user", "content": step.result})
    reply = [{"role": "assistant", "content": thought} | ({"tool_calls": calls} if calls else {})]
    return (reply if thought or calls else []) + sorted(results, key=lambda result: result["role"])


def _as_text(run: Run, step: Step) -> list[Message]:
    """Empty unless the call was written in the reply's text."""
    reply = "" if step.call_message is None else run.messages[step.call_message].text
    if step.call_id or not step.tool or not step.command or step.command not in reply:
        return []
    return [{"role": "assistant", "content": reply}, {"role": "user", "content": _shown(run, step)}]


def chat_messages(run: Run, dropped: Set[int], as_logged: bool = False) -> list[Message]:
    """Rejected replies go too, with the scaffold's complaints, and so does a turn's text if all its calls do."""
    messages: list[Message] = []
    complains = False
    for turn, happenings in groupby(
        events(run), key=lambda event: event.step.turn if isinstance(event, Done) else None
    ):
        group = list(happenings)
        if turn is None:
            said = (event for event in group if isinstance(event, Said) and event.role != "user_tool" and not complains)
            messages += [{"role": role, "content": text} for role, text in said]
            continue
        steps = [done for done in group if isinstance(done, Done)]
        complains = steps[-1].step.rejected or (run.dropped_turns > 0 and steps[-1].step.is_call)
        if kept := [done for done in steps if done.step.executed and done.number not in dropped]:
            logged = _as_text(run, kept[0].step) if as_logged and len(steps) == 1 else []
            messages += logged or _turn(run, kept, "\n".join(done.step.thought for done in steps if done.step.thought))
    return messages
