"""A run as OpenAI chat messages, without some of its steps."""

from collections.abc import Set
from itertools import groupby
from typing import Any

import orjson

from data.actions.interpret import named_arguments
from data.record import Run
from judge.events import Done, Said, events


def _turn(kept: list[Done], thought: str) -> list[dict[str, Any]]:
    """Calls get fresh ids, as logged ones may be missing or repeat. A call with no logged result gets an empty one."""
    calls, results = [], []
    for number, step in kept:
        if step.tool:
            arguments = (
                step.arguments
                if named_arguments(step) is not None
                else orjson.dumps({"command": step.arguments}).decode()
            )
            calls.append(
                {"id": f"call_{number}", "type": "function", "function": {"name": step.tool, "arguments": arguments}}
            )
            results.append({"role": "tool", "tool_call_id": f"call_{number}", "content": step.result or ""})
        elif step.result:
            results.append({"role": "user", "content": step.result})
    reply = [{"role": "assistant", "content": thought} | ({"tool_calls": calls} if calls else {})]
    return (reply if thought or calls else []) + sorted(results, key=lambda result: result["role"])


def chat_messages(run: Run, dropped: Set[int]) -> list[dict[str, Any]]:
    """Rejected replies go too, and so does a turn's text if all its calls do."""
    messages: list[dict[str, Any]] = []
    for turn, happenings in groupby(
        events(run), key=lambda event: event.step.turn if isinstance(event, Done) else None
    ):
        group = list(happenings)
        if turn is None:
            messages += [
                {"role": said.role, "content": said.text}
                for said in group
                if isinstance(said, Said) and said.role != "user_tool"
            ]
            continue
        steps = [done for done in group if isinstance(done, Done)]
        if kept := [done for done in steps if done.step.executed and done.number not in dropped]:
            messages += _turn(kept, "\n".join(done.step.thought for done in steps if done.step.thought))
    return messages
