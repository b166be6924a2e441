"""What a graph shows of a step's thought and of its result."""

import re

from data.features import went_wrong
from data.record import Kind, Status, Step

# In the order of removal, each after its opening mark. An apostrophe inside a word neither opens nor closes.
_QUOTED = (
    ("```", re.compile(r"```.*?```", re.DOTALL)),
    ("`", re.compile(r"`[^`]*`")),
    ('"', re.compile(r'"[^"]*"')),
    ("'", re.compile(r"'(?<!\w')(?:[^'\n]|(?<=\w)'(?=\w))*+'(?!\w)")),
)


def clean_length(thought: str) -> int:
    """Its characters without code and quotations."""
    for mark, pattern in _QUOTED:
        if mark in thought:
            thought = pattern.sub("", thought)
    return len(thought)


def continues(previous: str, thought: str) -> bool:
    previous, thought = previous.strip(), thought.strip()
    return bool(previous and thought) and (thought.startswith(previous) or previous.startswith(thought))


def observation_outcome(step: Step) -> str:
    """From how its actions ended, which prefers the exit code to the output's words."""
    if went_wrong(step):
        return "failure"
    done = [action for action in step.actions if action.kind is not Kind.THINK]
    return "success" if done and all(action.status is Status.OK for action in done) else "neutral"
