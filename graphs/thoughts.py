"""What a graph shows of a step's thought and of its result."""

import re

from data.features import went_wrong
from data.record import Kind, Run, Status, Step

# This matches a text in single quotes, such as `'don't go'`. An apostrophe inside a word neither opens nor closes it.
_SINGLE_QUOTED = re.compile(
    r"""
    ' (?<!\w')                              # a quote that does not follow a letter
    (?: [^'\n]++ | (?<=\w)'(?=\w) )*+       # the rest of the line, with apostrophes inside words
    ' (?!\w)                                # a quote that no letter follows
    """,
    re.VERBOSE,
)
# Code and quotations are removed in this order. Looking for the opening sign first spares most searches.
_QUOTED = (
    ("```", re.compile(r"```.*?```", re.DOTALL)),
    ("`", re.compile(r"`[^`]*`")),
    ('"', re.compile(r'"[^"]*"')),
    ("'", _SINGLE_QUOTED),
)


def clean_length(thought: str) -> int:
    """Return the number of the thought's characters outside code and quotations."""
    for opening, pattern in _QUOTED:
        if opening in thought:
            thought = pattern.sub("", thought)
    return len(thought)


def continues(previous: str, thought: str) -> bool:
    """Return whether one thought is the beginning of the other, and neither is empty."""
    previous = previous.strip()
    thought = thought.strip()
    if not previous or not thought:
        return False
    return thought.startswith(previous) or previous.startswith(thought)


def observation_outcome(step: Step) -> str:
    """Return "success", "failure" or "neutral", from how the step's actions ended."""
    if went_wrong(step):
        return "failure"
    done = [action for action in step.actions if action.kind is not Kind.THINK]
    has_worked = all(action.status is Status.OK and not action.merely_ended for action in done)
    return "success" if done and has_worked else "neutral"


def observation(run: Run, step: Step) -> str:
    """Return a call's result, or for a turn of a conversation the user's answer."""
    if step.tool or step.result is not None or step.call_message is None:
        return step.result or ""
    answers = run.messages[step.call_message + 1 : step.call_message + 2]
    return "".join(answer.text for answer in answers if answer.role == "user")


def action_text(step: Step) -> str:
    """Return the step's command. A call to an unknown tool is shown with its arguments' names."""
    is_api = bool(step.actions) and all(action.is_unknown_tool for action in step.actions)
    if is_api:
        return f"{step.tool} {step.arguments}"
    return step.command or step.arguments
