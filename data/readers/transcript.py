"""Builds a run, message by message, so that every reader counts turns and steps alike."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from data.readers.usage import tokens_of
from data.readers.values import as_float, as_text, as_time, join_texts, total
from data.record import Grading, Message, Run, Step
from data.spans import Spans, tidy

# Captures the owner and the repository in a task id.
_REPOSITORY = re.compile(
    r"""
    (?:instance_)? ([\w.-]+?) __ ([\w.-]+?)
    (?: \.[0-9a-f]{8}\..*     # SWE-smith: owner__name.1a2b3c4d.bug
      | -[0-9a-f]{40}.*       # owner__name-COMMIT
      | -i?\d+(?:_\d+)?       # SWE-bench: django__django-11099
    )
    """,
    re.VERBOSE,
)
_LONGEST_ID = 300
_UPLOADED = re.compile(r"<uploaded_files>\s*(/\S+)\s*</uploaded_files>")
# The task prompt is among this many first messages.
_OPENING_MESSAGES = 5
# A result that comes late is matched against this many of the latest steps.
_RECENT_STEPS = 200
# A reward counts as full from here on, to allow for rounding.
_FULL_REWARD = 1 - 1e-6


class Call(NamedTuple):
    """A tool call as the log has it. The arguments may be text or any JSON value."""

    tool: str
    arguments: Any
    call_id: Any = ""


class Transcript:
    """A run that is being read, with its grading.

    A reader goes through its log in order. It calls `say` for a prompt, `turn` for a reply of the model, and
    `answer` for a tool's result. `position` is always the message's index in the log, or None if it has none.
    """

    def __init__(self, instance_id: Any, scaffold: str, model: Any = "") -> None:
        self.run = Run(as_text(instance_id), scaffold, model=as_text(model).rpartition("/")[2])
        self.grading = Grading()
        self.totals_known = True  # A reader sets this to False if the log lacks the tokens of some turns.
        # A reader sets these two where the run is only a part of what it was given.
        self.file: Path | None = None  # The file that the run is listed under.
        self.evidence: Any = None  # The logged values that tell this run from any other.
        # These two are for the reading checks in data/doubts.py. `states` and `drop` fill them.
        self.stated: dict[str, float] = {}
        self.dropped: Counter[str] = Counter()
        self._times: list[float] = []
        self._turns = 0
        self._last_turn: list[Step] = []

    def say(self, role: Any, content: Any, position: int | None, demonstration: bool = False) -> int:
        """Add a message that is no step, such as a prompt, and return its index."""
        messages = self.run.messages
        messages.append(Message(as_text(role), as_text(content), position, demonstration))
        return len(messages) - 1

    def turn(
        self, content: Any, position: int | None, calls: Sequence[Call] = (), thought: str | None = None
    ) -> list[Step]:
        """Add a model's reply, and return its steps: one for each call, or a single one if it makes no call."""
        self.say("assistant", content, position)
        self._turns += 1
        self._last_turn = []
        steps = [self.add_call(call) for call in calls or [Call("", "")]]
        steps[0].thought = self.run.messages[-1].text if thought is None else thought
        return steps

    def add_call(self, call: Call) -> Step:
        """Add one more call to the latest turn, and return its step."""
        message = self._last_turn[0].call_message if self._last_turn else len(self.run.messages) - 1
        tool, arguments, call_id = call
        step = Step(self._turns - 1)
        step.tool = as_text(tool)
        step.arguments = as_text(arguments)
        step.call_id = as_text(call_id)
        step.call_message = message
        self._last_turn.append(step)
        self.run.steps.append(step)
        return step

    def waiting(self, call_id: Any = None) -> Step | None:
        """Return the step that a result answers. Ids repeat and may be missing, so the latest turn comes first."""
        if len(self._last_turn) == 1:  # This shortcut serves the usual case.
            step = self._last_turn[0]
            if step.result is None and step.call_id == (call_id or ""):
                return step if step.is_call else None
        wanted = as_text(call_id)
        open_calls = [step for step in self._last_turn if step.is_call and step.result is None]
        if wanted:
            for step in (*open_calls, *reversed(self.run.steps[-_RECENT_STEPS:])):
                if step.call_id == wanted and step.result is None:
                    return step
            open_calls = [step for step in open_calls if not step.call_id]
        return open_calls[0] if open_calls else None

    def answer(self, step: Step | None, content: Any, position: int | None, role: str = "tool") -> None:
        """Add a result to its step. A result that answers no step is kept as a message."""
        message = self.say(role, content, position)
        if step:
            step.result = self.run.messages[message].text
            step.result_message = message

    def states(self, **totals: Any) -> None:
        """Note the totals that the log gives for itself, so that the steps which were read can be checked by them.

        The names are `input_tokens`, `output_tokens`, `cost`, `calls` (to tools) and `turns` (replies of the model).
        """
        for name, value in totals.items():
            if (number := as_float(value)) is not None:
                self.stated[name] = number

    def drop(self, kind: Any) -> None:
        """Note an event or a block that was left out because the reader does not know its type."""
        self.dropped[as_text(kind)] += 1

    def doubt(self, check: str, evidence: str) -> None:
        """Note a failed check that only the reader can make. `check` is a key of `CHECKS` in data/doubts.py."""
        self.run.doubts.setdefault(check, evidence)

    def clock(self, timestamp: Any, step: Step | None = None) -> float | None:
        """Note a time that the log gives, and return it. The run lasts from the first such time to the last."""
        time = as_time(timestamp)
        if time is not None:
            self._times.append(time)
            if step:
                step.time = time
        return time

    def grade(self, reward: Any) -> None:
        """Record the reward that the log gives the run. Only the full reward, 1, is a success."""
        grade(self.grading, reward)

    def retrieved(self, spans: Mapping[str, Any]) -> Spans:
        """Add one retrieval of files and lines, for a log that has context but no steps. Return it tidied."""
        if tidied := tidy(spans, self.run.root):
            self.run.declared_steps.append(tidied)
        return tidied

    def uploaded_folder(self) -> str:
        """Return the repository's folder as the task prompts of SWE-agent and OpenHands state it, or ""."""
        for message in self.run.messages[:_OPENING_MESSAGES]:
            if message.demonstration:
                continue
            if uploaded := _UPLOADED.search(message.text):
                return uploaded[1]
        return ""

    def finish(self) -> Run:
        """Return the run, with its repository and its totals worked out where the reader did not set them."""
        run = self.run
        run.repository = run.repository or repository_of(run.instance_id)
        if self._times and run.started_at is None:
            run.started_at = min(self._times)
        if len(self._times) > 1 and run.seconds is None:
            run.seconds = max(self._times) - min(self._times)
        for field in ("input_tokens", "output_tokens", "cached_tokens", "cost"):
            if not self.totals_known:
                setattr(run, field, None)
            elif getattr(run, field) is None:
                setattr(run, field, total(map(attrgetter(field), run.steps)))
        return run


def charge(step: Step, usage: Any, cost: Any = None) -> None:
    """Put a reply's tokens and cost on its first step."""
    if isinstance(usage, dict):
        step.input_tokens, step.output_tokens, step.cached_tokens = tokens_of(usage)
        cost = usage.get("cost") if cost is None else cost
    step.cost = as_float(cost)


def _call(call: Any) -> Call:
    function = call.get("function")
    call_id = call.get("id", call.get("toolCallId"))
    if isinstance(function, dict):
        return Call(function["name"], function.get("arguments"), call_id)
    # Inspect has the tool's name under `function`, the Vercel AI SDK under `toolName`, and tau2 under `name`.
    return Call(function or call.get("toolName") or call["name"], call.get("arguments"), call_id)


def function_calls(message: Any) -> list[Call]:
    """Return the calls of an OpenAI-style assistant message."""
    calls = message.get("tool_calls") or ()
    if legacy := message.get("function_call"):
        calls = [*calls, {"function": legacy}]
    return [_call(call) for call in calls] if calls else []


def grade(grading: Grading, reward: Any) -> None:
    """Put a reward into a grading. Only the full reward, 1, is a success."""
    number = as_float(reward)
    if number is not None:
        grading.resolved = number >= _FULL_REWARD
        grading.reward = number
        grading.reason = f"partial reward {number:g}" if 0 < number < _FULL_REWARD else ""
    elif reward is not None:
        grading.reason = "its score is no single number"


def repository_of(instance_id: str) -> str:
    """Return `owner/name` for a task id such as `owner__name-123`, or "" for an id of another shape."""
    name = _REPOSITORY.fullmatch(instance_id[:_LONGEST_ID])
    return f"{name[1]}/{name[2]}" if name else ""


def reasoning_and_text(message: Any) -> str:
    return join_texts([message.get("reasoning_content"), message.get("content")])
