"""What an attempt made and how it ended, taken from its log alone. Nothing here sees an outcome."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from data.actions.paths import is_temporary
from data.changes import changes_of, solution_of
from data.record import Kind, Run, Status
from experiments.diagnosis import stops
from experiments.diagnosis.arguments import show
from experiments.diagnosis.state_changes import made_changes, same_request
from experiments.diagnosis.timeline import timeline_of

# Only this many characters of one file's change or of an answer are compared, so a generated file cannot swamp a run.
MAX_TEXT = 20_000
# Matches a line that holds only a comment, but not `#include <a.h>` or `#!/bin/sh`.
_COMMENT = re.compile(r"\s*(?:#(?![a-z!])|//|/\*|\*(?:\s|/|$))")
_MARKED_ANSWER = re.compile(
    r"""
      <(?:answer|solution)> ([^<]+)            # <answer>Paris</answer>
    | \\boxed\{ ((?:[^{}]|\{[^{}]*+\})++)      # \boxed{\frac{1}{2}}
    | final\ answer \**:\** (.+)               # Final answer: 42
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Written:
    """The text that a run put into one file and took out of it, without comments."""

    path: str
    added: str
    removed: str
    step: int | None  # the last step that edited the file


@dataclass(frozen=True, slots=True)
class Request:
    """A call that changed the state of the world, such as a booking, and was accepted."""

    tool: str
    arguments: tuple[str, ...]  # each as name=value
    meaning: Hashable  # It is equal for calls that ask for the same thing.
    step: int | None


@dataclass(slots=True)
class Work:
    """What a run made: files, or else requests, or else an answer."""

    files: list[Written] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    answer: str = ""
    is_conversation: bool = False  # In a conversation, to change nothing may be the right thing to do.
    programs: dict[str, int] = field(default_factory=dict)  # each program or tool that it used, with the first step


@dataclass(slots=True)
class Attempt:
    run_id: str
    agent_system: str
    task_key: str
    instance_id: str
    number: int  # counts the system's attempts at the task
    steps: int
    output_tokens: int | None
    unfinished: str  # why it handed in no finished work, or empty
    last_check: int  # 1 if the last test of its final code passed, -1 if it failed, and 0 without a verdict
    patch: str | None
    work: Work


def _code(lines: list[str]) -> str:
    return "\n".join(line for line in lines if not _COMMENT.match(line))[:MAX_TEXT]


def _written_files(run: Run) -> list[Written]:
    """Return the files of the run's solution. Where the log shows no changed lines, the editing commands stand in."""
    changes = changes_of(run)
    solution = solution_of(run, changes) or changes  # The task may be to write tests.
    files = []
    used_steps: set[int] = set()  # A command that writes many files counts once.
    for path, change in solution.items():
        if is_temporary(path):
            continue
        added = change.added
        if not change.added and not change.removed and change.diff is None:
            steps = [number for number in change.steps if number not in used_steps]
            used_steps.update(steps)
            # The latest edit comes first, so a text that is too long loses the earliest.
            added = [line for number in reversed(steps) for line in run.steps[number].command.splitlines()]
        files.append(Written(path, _code(added), _code(change.removed), max(change.steps, default=None)))
    return files


def _uses_workspace(run: Run) -> bool:
    """Return whether the run works on files, unlike an agent that only talks and calls an API."""
    actions = (action for step in run.steps for action in step.actions)
    return run.patch is not None or any(action.is_shell_command or action.kind is Kind.EDIT for action in actions)


def _is_conversation(run: Run) -> bool:
    """Return whether a user speaks again after the agent's first turn."""
    roles = [message.role for message in run.messages if not message.demonstration]
    return "assistant" in roles and "user" in roles[roles.index("assistant") :]


def _accepted_requests(run: Run, is_conversation: bool) -> list[Request]:
    """Return the state-changing calls. Outside a conversation, a tool whose name says nothing is taken for a lookup."""
    requests = []
    for change in made_changes(run):
        if not change.error and (change.is_sure or is_conversation):
            arguments = tuple(f"{name}={show(value)}" for name, value in change.arguments.items())
            requests.append(Request(change.tool, arguments, same_request(change), change.step))
    return requests


def _answer(run: Run) -> str:
    """Return what the agent said in its last turn or gave to its tool for finishing, or the part marked as answer."""
    last_step = next((step for step in reversed(run.steps) if not step.by_scaffold), None)
    if last_step is None:
        return ""
    words = last_step.thought
    if any(action.kind is Kind.SUBMIT and not action.is_shell_command for action in last_step.actions):
        words += "\n" + last_step.command
    words = words[-MAX_TEXT:]
    marked = _MARKED_ANSWER.findall(words)
    return ("".join(marked[-1]) if marked else words).strip()


def work_of(run: Run) -> Work:
    work = Work()
    if _uses_workspace(run):
        work.files = _written_files(run)
    else:
        work.is_conversation = _is_conversation(run)
        work.requests = _accepted_requests(run, work.is_conversation)
    if run.patch is None and not (work.files or work.requests or work.is_conversation):
        work.answer = _answer(run)
    for number, step in enumerate(run.steps):
        for action in step.actions:
            is_work = action.kind not in (Kind.HOUSEKEEPING, Kind.THINK, Kind.SUBMIT)
            if is_work and action.status is not Status.SKIPPED:
                work.programs.setdefault(action.command, number)
    return work


def _why_unfinished(run: Run) -> str:
    signs = stops.signs(run) if run.detail == "full" else stops.stated_stop(run)
    if signs:
        return signs[0].cause.words
    if run.patch is not None and not run.patch.strip():
        return "handed in an empty patch"
    if run.patch is None and not run.steps:
        return "left no step and no patch"
    return ""


def _last_check(run: Run) -> int:
    for test in reversed(timeline_of(run).final_tests):
        if test.action.passed:
            return 1
        if test.action.status is Status.FAILED:
            return -1
    return 0


def attempt_of(run: Run, is_repeated: bool) -> Attempt:
    """Describe a run. Its work is read only if its system tried the task again, since no other is compared."""
    return Attempt(
        run_id=run.run_id,
        agent_system=run.agent_system,
        task_key=run.task_key,
        instance_id=run.instance_id,
        number=run.attempt,
        steps=len(run.steps),
        output_tokens=run.output_tokens,
        unfinished=_why_unfinished(run),
        last_check=_last_check(run),
        patch=run.patch,
        work=work_of(run) if is_repeated else Work(),
    )
