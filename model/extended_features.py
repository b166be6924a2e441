"""More features of a run, from its steps and its patch. None sees the grading, or any step but those it is given."""

import re
from collections.abc import Sequence

from data.actions.paths import is_test_like
from data.features import features, text_length
from data.patches import read_patch
from data.phases import Phase, phases, scratch_files
from data.record import Kind, Status, Step

# An agent that is unsure says so.
_DOUBT = re.compile(r"\b(?:wait|but|however|actually|maybe|hmm|instead|alternatively|might)\b")


def step_features(steps: Sequence[Step]) -> dict[str, float]:
    thoughts = [step.thought for step in steps if not step.by_scaffold]
    acts = [
        (number, action, phase)
        for number, (step, own) in enumerate(zip(steps, phases(steps, scratch_files(steps)), strict=True))
        for action, phase in zip(step.actions, own, strict=True)
    ]
    patches = [(number, action) for number, action, phase in acts if phase is Phase.PATCH]
    tests = [(number, action.status) for number, action, _ in acts if action.kind is Kind.TEST]
    first_patch, last_patch = (patches[0][0], patches[-1][0]) if patches else (len(steps), len(steps))
    last_test = tests[-1][1] if tests and tests[-1][0] >= last_patch else None
    return features(steps) | {
        "text_length": text_length(steps),
        "thought_length": sum(map(len, thoughts)),
        "longest_thought": max(map(len, thoughts), default=0),
        "doubt_words": len(_DOUBT.findall(" ".join(thoughts).lower())),
        "thought_before_patch": sum(len(step.thought) for step in steps[: first_patch + 1]),
        "thought_per_step": sum(map(len, thoughts)) / len(steps),
        "doubt_after_patch": len(_DOUBT.findall(" ".join(thoughts[first_patch:]).lower())),
        "steps_before_patch": first_patch,
        "patch_steps": len({number for number, _ in patches}),
        "patch_text": sum(len(steps[number].command) for number in {number for number, _ in patches}),
        "files_viewed": len({path for _, action, _ in acts if action.kind is Kind.VIEW for path in action.paths}),
        "files_patched": len(
            {
                path
                for _, action in patches
                if action.change != "write" or "/" in "".join(action.paths)
                for path in action.paths
            }
        ),
        "failed_edits": sum(action.kind is Kind.EDIT and action.status is Status.FAILED for _, action, _ in acts),
        "failed_tests_after_patch": sum(status is Status.FAILED for number, status in tests if number >= first_patch),
        "last_test_passed": last_test is Status.OK,
        "last_test_failed": last_test in (Status.FAILED, Status.COULD_NOT_RUN),
        "rejected_turns": sum(step.rejected for step in steps),
    }


def patch_features(patch: str | None) -> dict[str, float]:
    """Of the files that were there before, tests aside: a new file is mostly a leftover script. NaN without a patch."""
    changes = [
        change for path, change in read_patch(patch or "").items() if not change.is_new and not is_test_like(path)
    ]
    touched = [sorted(change.removed | change.anchors) for change in changes]
    found = {
        "patch_added": sum(len(change.added) for change in changes),
        "patch_removed": sum(len(change.removed) for change in changes),
        "patch_files": len(changes),
        "patch_places": sum(
            line - before > 3 for lines in touched for before, line in zip([-9, *lines], lines, strict=False)
        ),
        "patch_is_empty": not changes,
    }
    return {name: float("nan") if patch is None else value for name, value in found.items()}
