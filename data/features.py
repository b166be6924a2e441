"""The behavioural features of a run. They see its steps and nothing else.

To add a feature, give it a line in FEATURES and a line in the dict that `features` returns. Every stage then uses it.
Its value is a number, or None for a run that has no value. `step.result` is a step's output, or None if the log
has none.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby

from data.record import Kind, Status, Step

# name -> (what it measures, a low value in words, a high value in words)
FEATURES = {
    "total_steps": ("number of steps", "short runs", "long runs"),
    "mean_action_length": ("mean characters in an executed call", "short calls", "long calls"),
    "max_action_length": ("characters in the longest executed call", "no very long call", "a very long call"),
    "file_search_count": ("share of steps that search or list", "little searching", "much searching"),
    "file_view_count": ("share of steps that read a file", "little reading", "much reading"),
    "file_edit_count": ("share of steps that change a file", "little editing", "much editing"),
    "test_execution_count": ("share of steps that run tests", "little testing", "much testing"),
    "action_entropy": ("entropy of the step categories, in bits", "few kinds of step", "many kinds of step"),
    "consecutive_repetition_max": ("longest streak of one category", "short streaks", "long streaks"),
    "unique_action_ratio": ("distinct calls over executed calls", "many repeated calls", "few repeated calls"),
    "error_flag_count": ("share of steps that failed, timed out or were rejected", "few errors", "many errors"),
    "step_velocity": ("changes of category over steps", "rare switching", "frequent switching"),
}
FEATURE_NAMES = list(FEATURES)
SHARES = {
    "file_search_count": Kind.SEARCH,
    "file_view_count": Kind.VIEW,
    "file_edit_count": Kind.EDIT,
    "test_execution_count": Kind.TEST,
}
# A step that does several things takes the first of these that it does.
CATEGORIES = (Kind.EDIT, Kind.TEST, Kind.VIEW, Kind.SEARCH)
OTHER = "other"


def kinds_of(step: Step) -> set[Kind]:
    """Return the kinds of action that a step carried out. One that the shell skipped does not count."""
    return {action.kind for action in step.actions if action.status is not Status.SKIPPED}


def category(kinds: set[Kind]) -> str:
    for kind in CATEGORIES:
        if kind in kinds:
            return kind
    return OTHER


def went_wrong(step: Step) -> bool:
    for action in step.actions:
        if action.went_wrong:
            return True
    return step.timed_out or step.rejected


def text_length(steps: Sequence[Step]) -> int:
    """Return the number of characters that the model wrote, in its thoughts and its calls."""
    return sum(len(step.thought) + len(step.command) for step in steps if not step.by_scaffold)


def features(steps: Sequence[Step]) -> dict[str, float]:
    """Return a value for every name in FEATURES. Stages 42 and 54 also call this on the first steps of a run."""
    if not steps:
        raise ValueError("a run without steps has no features")
    total = len(steps)
    kinds_by_step = [kinds_of(step) for step in steps]
    categories = [category(kinds) for kinds in kinds_by_step]
    streaks = [len(list(streak)) for _, streak in groupby(categories)]
    calls = [step.command.strip() for step in steps if step.is_call]
    steps_of_kind = Counter(chain.from_iterable(kinds_by_step))
    shares = {name: steps_of_kind[kind] / total for name, kind in SHARES.items()}
    return {
        "total_steps": total,
        "mean_action_length": sum(map(len, calls)) / len(calls) if calls else 0.0,
        "max_action_length": max(map(len, calls), default=0),
        **shares,
        "action_entropy": sum(n / total * math.log2(total / n) for n in Counter(categories).values()),
        "consecutive_repetition_max": max(streaks),
        "unique_action_ratio": len(set(calls)) / len(calls) if calls else 0.0,
        "error_flag_count": sum(map(went_wrong, steps)) / total,
        "step_velocity": (len(streaks) - 1) / total,
    }
