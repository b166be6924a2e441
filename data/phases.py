"""Which phase of a repair each action belongs to."""

from collections.abc import Sequence, Set
from enum import StrEnum

from data.actions.paths import is_temporary, is_test_like
from data.record import Action, Kind, Step


class Phase(StrEnum):
    LOCALIZATION = "localization"
    PATCH = "patch"
    VALIDATION = "validation"
    GENERAL = "general"


def _only_tests(action: Action, scratch: Set[str]) -> bool:
    return bool(action.paths) and all(
        is_test_like(path) or is_temporary(path) or path in scratch for path in action.paths
    )


def scratch_files(steps: Sequence[Step]) -> set[str]:
    """New files that only serve an experiment, whatever their names.

    They are top-level scripts that the run executes without effect, and files in a top-level folder that it made.
    If the run changes nothing else, they are its solution, and none counts.
    """
    known: set[str] = set()  # top-level names that the run has met
    made: set[str] = set()
    ran: set[str] = set()
    edited: set[str] = set()
    for action in (action for step in steps for action in step.actions):
        for path in action.paths:
            top = path.partition("/")[0]
            if top and top not in known and (action.command == "mkdir" or (action.change == "write" and top == path)):
                made.add(top)
            known.add(top)
        if action.kind is Kind.EDIT:
            edited.update(action.paths)
        elif action.subcommand == "script":
            ran.update(action.paths)
    scratch = {path for path in edited if path.partition("/")[0] in made and ("/" in path or path in ran)}
    return scratch if any(not is_test_like(path) and not is_temporary(path) for path in edited - scratch) else set()


def phases(steps: Sequence[Step], scratch: Set[str] = frozenset()) -> list[list[Phase]]:
    """A phase for each action of each step.

    Running code and handling tests or `scratch` files is localization until the first attempt at a patch, and
    validation after. Given the same `scratch`, no phase depends on a later step.
    """
    testing = Phase.LOCALIZATION
    result: list[list[Phase]] = []
    for step in steps:
        result.append([])
        for action in step.actions:
            if action.kind in (Kind.TEST, Kind.RUN, Kind.BUILD):
                phase = testing
            elif action.kind in (Kind.SEARCH, Kind.VIEW):
                phase = testing if _only_tests(action, scratch) else Phase.LOCALIZATION
            elif action.kind is not Kind.EDIT:
                phase = Phase.GENERAL
            elif _only_tests(action, scratch):
                phase = testing
            else:
                phase, testing = Phase.PATCH, Phase.VALIDATION
            result[-1].append(phase)
    return result
