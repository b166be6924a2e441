"""Which phase of a repair each action belongs to."""

from collections.abc import Sequence, Set
from enum import StrEnum

from data.actions.paths import is_temporary, is_test_like
from data.record import LOOKING_KINDS, Action, Kind, Status, Step


class Phase(StrEnum):
    LOCALIZATION = "localization"  # finding and reproducing the fault
    PATCH = "patch"  # changing the code
    VALIDATION = "validation"  # checking the change
    GENERAL = "general"  # everything else


_RUNNING = (Kind.TEST, Kind.RUN, Kind.BUILD)


def _only_tests(action: Action, scratch: Set[str]) -> bool:
    """Return whether the action touches files, and all of them are tests, temporary files or scratch files."""
    if not action.paths:
        return False
    return all(is_test_like(path) or is_temporary(path) or path in scratch for path in action.paths)


def _is_no_program(action: Action) -> bool:
    """Return whether the shell could not start an unknown word, such as a typing slip or a line of prose."""
    return action.kind is Kind.RUN and not action.subcommand and action.status is Status.COULD_NOT_RUN


def _top_level_name(path: str) -> str:
    return path.partition("/")[0]


def scratch_files(steps: Sequence[Step]) -> set[str]:
    """Return the new files that only serve an experiment, whatever their names.

    They are top-level scripts that the run writes and executes, and files in a top-level folder that it made.
    If the run changes nothing else, they are its solution, and none counts.
    """
    met: set[str] = set()  # top-level names that any action has touched so far
    made: set[str] = set()  # top-level names that the run itself created
    ran: set[str] = set()
    edited: set[str] = set()
    for step in steps:
        for action in step.actions:
            for path in action.paths:
                top = _top_level_name(path)
                creates_it = action.command == "mkdir" or (action.change == "write" and top == path)
                if top and top not in met and creates_it:
                    made.add(top)
                met.add(top)
            if action.kind is Kind.EDIT:
                edited.update(action.paths)
            elif action.subcommand == "script":
                ran.update(action.paths)
    new_files = {path for path in edited if _top_level_name(path) in made}
    scratch = {path for path in new_files if "/" in path or path in ran}
    changes_other_code = any(not is_test_like(path) and not is_temporary(path) for path in edited - scratch)
    return scratch if changes_other_code else set()


def phases(steps: Sequence[Step], scratch: Set[str] = frozenset()) -> list[list[Phase]]:
    """Return a phase for each action of each step.

    Running code and handling tests or `scratch` files is localization until the first attempt at a patch, and
    validation after. Given the same `scratch`, no phase depends on a later step.
    """
    testing = Phase.LOCALIZATION  # the phase that testing has at this point of the run
    result: list[list[Phase]] = []
    for step in steps:
        result.append([])
        for action in step.actions:
            if _is_no_program(action):
                phase = Phase.GENERAL
            elif action.kind in _RUNNING:
                phase = testing
            elif action.kind in LOOKING_KINDS:
                phase = testing if _only_tests(action, scratch) else Phase.LOCALIZATION
            elif action.kind is not Kind.EDIT:
                phase = Phase.GENERAL
            elif _only_tests(action, scratch):
                phase = testing
            else:
                phase = Phase.PATCH
                testing = Phase.VALIDATION
            result[-1].append(phase)
    return result
