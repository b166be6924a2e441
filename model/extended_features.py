"""More features of a run, from its steps and its patch. None sees the grading, or any step but those it is given.

To add one, add a line to the dict that `_more_step_features` returns (for stages 50 and 54), or to the dict in
`patch_features` (for stage 50). Its value is a number, or None for a run that has no value.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from data.actions.paths import is_test_like
from data.feature_checks import FEATURES_FILE, as_number, check_name, check_no_clash, checked_features
from data.features import text_length
from data.patches import read_patch
from data.phases import Phase, phases, scratch_files
from data.record import Action, Kind, Status, Step

THIS_FILE = "model/extended_features.py"
MAX_GAP = 3  # changed lines that are further apart than this count as two places in a file
# An agent that is unsure says so, as in "wait, maybe the bug is elsewhere".
_DOUBT_WORDS = "wait but however actually maybe hmm instead alternatively might".split()
# Each pattern finds a whole word. One that opened with \b would be tried at every character, which is far slower.
_DOUBTS = [re.compile(rf"{word}(?<!\w{word})\b") for word in _DOUBT_WORDS]


@lru_cache(maxsize=64)  # Stage 54 asks again for the same first steps, for each of its prefixes.
def _doubt_words(thought: str) -> int:
    text = thought.lower()
    return sum(len(pattern.findall(text)) for pattern in _DOUBTS)


def _patching_actions(steps: Sequence[Step]) -> list[tuple[int, Action]]:
    """Return the actions that work on the fix itself, each with the number of its step."""
    patching = []
    for number, step_phases in enumerate(phases(steps, scratch_files(steps))):
        for action, phase in zip(steps[number].actions, step_phases, strict=True):
            if phase is Phase.PATCH:
                patching.append((number, action))
    return patching


def _files_patched(patching: Sequence[tuple[int, Action]]) -> set[str]:
    """Return the patched files. A whole file written at the top of the repository is mostly a script, and left out."""
    paths: set[str] = set()
    for _, action in patching:
        is_in_a_folder = any("/" in path for path in action.paths)
        if action.change != "write" or is_in_a_folder:
            paths.update(action.paths)
    return paths


def _more_step_features(steps: Sequence[Step]) -> dict[str, float]:
    thoughts = [step.thought for step in steps if not step.by_scaffold]
    thought_lengths = [len(thought) for thought in thoughts]
    doubts = [_doubt_words(thought) for thought in thoughts]
    actions = [(number, action) for number, step in enumerate(steps) for action in step.actions]
    views = [action for _, action in actions if action.kind is Kind.VIEW]
    edits = [action for _, action in actions if action.kind is Kind.EDIT]
    tests = [(number, action) for number, action in actions if action.kind is Kind.TEST]

    patching = _patching_actions(steps)
    patch_steps = {number for number, _ in patching}
    first_patch = min(patch_steps, default=len(steps))
    last_patch = max(patch_steps, default=len(steps))
    # Only a test that ran after the last patch says anything about the finished work.
    final_tests = [test for number, test in tests if number >= last_patch]
    last_test = final_tests[-1] if final_tests else None
    return {
        "thought_length": sum(thought_lengths),
        "longest_thought": max(thought_lengths, default=0),
        "doubt_words": sum(doubts),
        "thought_before_patch": sum(len(step.thought) for step in steps[: first_patch + 1]),
        "thought_per_step": sum(thought_lengths) / len(steps),
        "doubt_after_patch": sum(doubts[first_patch:]),
        "steps_before_patch": first_patch,
        "patch_steps": len(patch_steps),
        "patch_text": sum(len(steps[number].command) for number in patch_steps),
        "files_viewed": len({path for view in views for path in view.paths}),
        "files_patched": len(_files_patched(patching)),
        "failed_edits": sum(edit.status is Status.FAILED for edit in edits),
        "failed_tests_after_patch": sum(
            test.status is Status.FAILED for number, test in tests if number >= first_patch
        ),
        "last_test_passed": last_test is not None and last_test.passed,
        "last_test_failed": last_test is not None and last_test.status in (Status.FAILED, Status.COULD_NOT_RUN),
        "rejected_turns": sum(step.rejected for step in steps),
    }


def _checked(values: Mapping[str, object]) -> dict[str, float]:
    """Return the values as numbers, or stop with a line that names the feature that cannot be used."""
    for name in values:
        check_name(name, THIS_FILE)
    return {name: as_number(name, value, THIS_FILE) for name, value in values.items()}


def step_features(steps: Sequence[Step]) -> dict[str, float]:
    """Return the features of data/features.py, the length of the agent's text, and the further step features."""
    basic = checked_features(steps)
    further = _checked(_more_step_features(steps))
    check_no_clash({FEATURES_FILE: list(basic), THIS_FILE: list(further)})
    return {**basic, "text_length": text_length(steps), **further}


def _places(changed_lines: set[int]) -> int:
    """Return the number of separate places in a file that these lines make up."""
    if not changed_lines:
        return 0
    return 1 + sum(line - before > MAX_GAP for before, line in pairwise(sorted(changed_lines)))


def patch_features(patch: str | None) -> dict[str, float]:
    """Return the size and spread of the final patch. Every value is NaN if the log holds no patch.

    Tests are left out, and so are new files, which are mostly leftover scripts.
    """
    changes = [
        change for path, change in read_patch(patch or "").items() if not change.is_new and not is_test_like(path)
    ]
    values = {
        "patch_added": sum(len(change.added) for change in changes),
        "patch_removed": sum(len(change.removed) for change in changes),
        "patch_files": len(changes),
        "patch_places": sum(_places(change.removed | change.anchors) for change in changes),
        "patch_is_empty": not changes,
    }
    if patch is None:
        return _checked(dict.fromkeys(values, math.nan))
    return _checked(values)
