"""A run in the order in which it happened: its steps, and the messages between them."""

from collections.abc import Iterator
from typing import NamedTuple

from data.record import NO_WORK_KINDS, Action, Run, Step


class Said(NamedTuple):
    """A message that is no part of a step."""

    role: str  # system, user, or user_tool for a call of the user's own and its result, which the agent never saw
    text: str


class Done(NamedTuple):
    """A step of the agent, with its number in the run."""

    number: int
    step: Step


def is_candidate(step: Step) -> bool:
    """Return whether the step can be judged redundant: an executed call that does more than think or submit."""
    return step.is_call and not all(action.kind in NO_WORK_KINDS for action in step.actions)


def events(run: Run) -> Iterator[Said | Done]:
    """Yield the run's steps, and what the system and the user said between them, in order."""
    messages = run.messages
    in_a_step = {index for step in run.steps for index in (step.call_message, step.result_message)}

    def said_between(start: int, end: int) -> Iterator[Said]:
        for index in range(start, end):
            message = messages[index]
            if index in in_a_step or message.demonstration:
                continue
            if message.role in ("system", "user", "user_tool"):
                is_users_call = index + 1 < len(messages) and messages[index + 1].role == "user_tool"
                yield Said("user_tool" if is_users_call else message.role, message.text)

    told = 0  # the messages before this index have been dealt with
    for number, step in enumerate(run.steps):
        if step.call_message is not None and step.call_message > told:
            yield from said_between(told, step.call_message)
            told = step.call_message
        yield Done(number, step)
    yield from said_between(told, len(messages))


def positions(run: Run, number: int) -> list[int]:
    """Return the indices of a step's call and of its result in the log's own list of messages."""
    step = run.steps[number]
    places = (run.messages[index].position for index in (step.call_message, step.result_message) if index is not None)
    return list(dict.fromkeys(place for place in places if place is not None))


def task_text(run: Run) -> str:
    """Return what the user said before the agent's first step."""
    texts = []
    for event in events(run):
        if isinstance(event, Done):
            break
        if event.role == "user":
            texts.append(event.text)
    return "\n".join(texts)


def is_stashed_after(stash: Action, was_stashed: bool) -> bool:
    """Return whether the agent's changes are put aside after this `git stash` command."""
    if {"show", "list", "drop"} & set(stash.args):
        return was_stashed
    return "pop" not in stash.args and "apply" not in stash.args
