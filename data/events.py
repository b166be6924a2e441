"""A run in the order in which it happened: its steps, and the messages between them."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from data.record import Kind, Run, Step


class Said(NamedTuple):
    role: str  # system, user, or user_tool for a call of the user's own and its result, which the agent never saw
    text: str


class Done(NamedTuple):
    number: int
    step: Step


def is_candidate(step: Step) -> bool:
    """Only the agent's executed calls can be redundant."""
    return step.is_call and not all(action.kind in (Kind.THINK, Kind.SUBMIT) for action in step.actions)


def events(run: Run) -> Iterator[Said | Done]:
    messages = run.messages
    own = {index for step in run.steps for index in (step.call_message, step.result_message)}
    told = 0

    def until(end: int) -> Iterator[Said]:
        for index in range(told, end):
            message = messages[index]
            if index not in own and not message.demonstration and message.role in ("system", "user", "user_tool"):
                is_users_call = index + 1 < len(messages) and messages[index + 1].role == "user_tool"
                yield Said("user_tool" if is_users_call else message.role, message.text)

    for number, step in enumerate(run.steps):
        if step.call_message is not None and step.call_message > told:
            yield from until(step.call_message)
            told = step.call_message
        yield Done(number, step)
    yield from until(len(messages))


def positions(run: Run, number: int) -> list[int]:
    """A step's indices in the source's list of messages: its call's and its result's."""
    step = run.steps[number]
    places = (run.messages[index].position for index in (step.call_message, step.result_message) if index is not None)
    return list(dict.fromkeys(place for place in places if place is not None))


def task_text(run: Run) -> str:
    """What the user said before the agent's first step."""
    before = takewhile(lambda event: isinstance(event, Said), events(run))
    return "\n".join(event.text for event in before if isinstance(event, Said) and event.role == "user")
