"""Which phase of a repair each action belongs to."""

from collections.abc import Sequence
from enum import StrEnum

from data.actions.paths import is_temporary, is_test_like
from data.record import Action, Kind, Step


class Phase(StrEnum):
    LOCALIZATION = "localization"
    PATCH = "patch"
    VALIDATION = "validation"
    GENERAL = "general"


def _only_tests(action: Action) -> bool:
    return bool(action.paths) and all(is_test_like(path) or is_temporary(path) for path in action.paths)


def phases(steps: Sequence[Step]) -> list[list[Phase]]:
    """A phase for each action of each step.

    Running code and handling tests is localization until the first attempt at a patch, and validation after.
    No phase depends on a later step.
    """
    testing = Phase.LOCALIZATION
    result: list[list[Phase]] = []
    for step in steps:
        result.append([])
        for action in step.actions:
            if action.kind in (Kind.TEST, Kind.RUN, Kind.BUILD):
                phase = testing
            elif action.kind in (Kind.SEARCH, Kind.VIEW):
                phase = testing if _only_tests(action) else Phase.LOCALIZATION
            elif action.kind is not Kind.EDIT:
                phase = Phase.GENERAL
            elif _only_tests(action):
                phase = testing
            else:
                phase, testing = Phase.PATCH, Phase.VALIDATION
            result[-1].append(phase)
    return result
