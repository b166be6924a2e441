"""Builds a run, message by message, so that every reader counts turns and steps alike."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data.readers.values import as_float, as_int, as_text, total
from data.record import Grading, Message, Run, Step
from data.spans import Spans, tidy

_REPOSITORY = re.compile(r"(?:instance_)?([\w.-]+?)__([\w.-]+?)(?:\.[0-9a-f]{8}\..*|-[0-9a-f]{40}.*|-i?\d+(?:_\d+)?)")
_UPLOADED = re.compile(r"<uploaded_files>\s*(/\S+)\s*</uploaded_files>")


class Call(NamedTuple):
    tool: str
    arguments: Any
    call_id: Any = ""


class Transcript:
    def __init__(self, instance_id: Any, scaffold: str, model: Any = "") -> None:
        self.run = Run(as_text(instance_id), scaffold, model=as_text(model).rpartition("/")[2])
        self.grading = Grading()
        self.totals_known = True  # False if the log lacks the tokens and cost of some turns
        # Set where the run is only a part of what the reader was given.
        self.file: Path | None = None
        self.evidence: Any = None  # the logged values that identify the run
        self._turns = 0
        self._last_turn: list[Step] = []

    def say(self, role: Any, content: Any, position: int | None, demonstration: bool = False) -> int:
        messages = self.run.messages
        messages.append(Message(as_text(role), as_text(content), position, demonstration))
        return len(messages) - 1

    def turn(
        self, content: Any, position: int | None, calls: Sequence[Call] = (), thought: str | None = None
    ) -> list[Step]:
        """A model's reply: one step for each call, or one for none."""
        self.say("assistant", content, position)
        self._turns += 1
        self._last_turn = []
        steps = list(map(self.add_call, calls or [Call("", "")]))
        steps[0].thought = self.run.messages[-1].text if thought is None else thought
        return steps

    def add_call(self, call: Call) -> Step:
        """One more call of the latest turn."""
        message = self._last_turn[0].call_message if self._last_turn else len(self.run.messages) - 1
        tool, arguments, call_id = map(as_text, call)
        step = Step(self._turns - 1, "", tool, arguments, "", call_id, call_message=message)
        self._last_turn.append(step)
        self.run.steps.append(step)
        return step

    def waiting(self, call_id: Any = None) -> Step | None:
        """The call that a result answers. Ids repeat and may be missing, so the latest turn comes first."""
        if (
            len(self._last_turn) == 1
            and (only := self._last_turn[0]).result is None
            and only.call_id == (call_id or "")
        ):
            return only if only.is_call else None  # the usual case
        wanted = as_text(call_id)
        open_calls = [step for step in self._last_turn if step.is_call and step.result is None]
        if wanted:
            for step in (*open_calls, *reversed(self.run.steps[-200:])):
                if step.call_id == wanted and step.result is None:
                    return step
        return next((step for step in open_calls if not (wanted and step.call_id)), None)

    def answer(self, step: Step | None, content: Any, position: int | None, role: str = "tool") -> None:
        """Log a result. One that answers no call stays as a message."""
        message = self.say(role, content, position)
        if step:
            step.result, step.result_message = self.run.messages[message].text, message

    def grade(self, reward: Any) -> None:
        grade(self.grading, reward)

    def retrieved(self, spans: Mapping[str, Any]) -> Spans:
        """One retrieval of a log that has context but no steps."""
        if tidied := tidy(spans, self.run.root):
            self.run.declared_steps.append(tidied)
        return tidied

    def uploaded_folder(self) -> str:
        """The repository's folder, as the task prompts of SWE-agent and OpenHands state it."""
        found = (_UPLOADED.search(message.text) for message in self.run.messages[:5] if not message.demonstration)
        return next((match[1] for match in found if match), "")

    def finish(self) -> Run:
        run = self.run
        run.repository = run.repository or repository_of(run.instance_id)
        for field in ("input_tokens", "output_tokens", "cost"):
            if not self.totals_known:
                setattr(run, field, None)
            elif getattr(run, field) is None:
                setattr(run, field, total(getattr(step, field) for step in run.steps))
        return run


def charge(step: Step, usage: Any, cost: Any = None) -> None:
    """Put a reply's tokens and cost on its first step."""
    if isinstance(usage, dict):
        step.input_tokens = as_int(usage.get("prompt_tokens") or usage.get("input_tokens"))
        step.output_tokens = as_int(usage.get("completion_tokens") or usage.get("output_tokens"))
        cost = usage.get("cost") if cost is None else cost
    step.cost = as_float(cost)


def _call(call: Any) -> Call:
    if isinstance(function := call.get("function"), dict):
        return Call(function["name"], function.get("arguments"), call.get("id"))
    return Call(function or call["name"], call.get("arguments"), call.get("id"))  # Inspect's and tau2's spellings


def function_calls(message: Any) -> list[Call]:
    """The calls of an OpenAI-style assistant message."""
    calls = message.get("tool_calls") or ()
    if legacy := message.get("function_call"):
        calls = [*calls, {"function": legacy}]
    return list(map(_call, calls))


def grade(grading: Grading, reward: Any) -> None:
    """Only the full reward is a success."""
    if (number := as_float(reward)) is not None:
        grading.resolved, grading.reward = number >= 1 - 1e-6, number
        grading.reason = f"partial reward {number:g}" if 0 < number < 1 - 1e-6 else ""
    elif reward is not None:
        grading.reason = "its score is no single number"


def repository_of(instance_id: str) -> str:
    name = _REPOSITORY.fullmatch(instance_id[:300])
    return f"{name[1]}/{name[2]}" if name else ""


def reasoning_and_text(message: Any) -> str:
    return "\n".join(filter(None, (as_text(message.get("reasoning_content")), as_text(message.get("content")))))
