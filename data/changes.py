"""What a run itself changed: its patch without what others put there, or else its edits that lasted."""

import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from data.actions.paths import is_litter, is_source, is_test_like
from data.patches import FileChange, read_patch
from data.phases import scratch_files
from data.record import LOOKING_KINDS, Action, Kind, Run, Status, Step

# A shorter line, such as "return None", may be in a command by chance.
MIN_TELLING_LINE = 16
# The arguments in which editing tools take the text to replace, and the text to put in its place.
_OLD_TEXT = ("old_str", "old_string", "oldString", "old_text", "oldText", "search")
_NEW_TEXT = (
    *("new_str", "new_string", "newString", "new_text", "newText", "replace"),
    *("file_text", "content", "insert_text", "code", "with"),
)
# Captures the path in "*** Update File: a.py" and in "+++ b/a.py".
_FILE_IN_PATCH = re.compile(r"(?:\*\*\* (?:Update|Add) File: |\+\+\+ (?:b/)?)(\S+)")


@dataclass(slots=True)
class ChangedFile:
    is_new: bool = False
    steps: list[int] = field(default_factory=list)  # the steps that edited it, as far as the log shows them
    # The lines that it gained and lost. Without a patch they come from the edits' arguments, and may be incomplete.
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    diff: FileChange | None = None  # None if the log has no patch


def names_file(named: str, path: str) -> bool:
    """Return whether a path in an action means this file of the repository, by its name, its folder or a wildcard.

    An absolute path counts if it ends in the file's, since the repository's own folder is not always known.
    """
    if named in (path, ".") or path.startswith(f"{named}/"):
        return True
    if named.startswith("/") and "/" in path and named.endswith(f"/{path}"):
        return True
    return "*" in named and fnmatchcase(path, named)


def _may_have_edited(action: Action) -> bool:
    return action.kind is Kind.EDIT and action.status in (Status.OK, Status.UNKNOWN)


def _marked(lines: list[str], mark: str) -> list[str]:
    return [line[1:] for line in lines if line.startswith(mark)]


def changes_in(patch: str) -> dict[str, ChangedFile]:
    """Return all files that a diff changes, whoever changed them."""
    changes = {}
    for path, diff in read_patch(patch).items():
        lines = [line for hunk in diff.hunks for line in hunk]
        changes[path] = ChangedFile(diff.is_new, [], _marked(lines, "+"), _marked(lines, "-"), diff)
    return changes


def _edit_steps(run: Run) -> dict[str, list[int]]:
    """Return the steps of the edits that name each path. Edits of unknown files are under the empty path."""
    worked: dict[str, list[int]] = {}
    failed: dict[str, list[int]] = {}
    for number, step in enumerate(run.steps):
        for action in step.actions:
            if _may_have_edited(action) and action.change != "revert":
                for path in action.paths or [""]:
                    worked.setdefault(path, []).append(number)
            elif action.kind is Kind.EDIT and action.status is Status.FAILED:
                for path in action.paths:
                    failed.setdefault(path, []).append(number)
    # A script may write a file and then fail.
    return failed | worked


def _steps_that_wrote(run: Run, lines: list[str]) -> list[int]:
    """Return the steps whose commands hold the longest of these lines. This finds edits by means without a rule."""
    longest = max((line.strip() for line in lines), key=len, default="")
    if len(longest) < MIN_TELLING_LINE:
        return []
    return [number for number, step in enumerate(run.steps) if step.is_call and longest in step.command]


def _from_patch(run: Run, patch: str) -> dict[str, ChangedFile]:
    edit_steps = _edit_steps(run)
    has_unknown_calls = any(action.kind is Kind.UNKNOWN for step in run.steps for action in step.actions)
    # A file is left out only if the log shows every edit, and none of them can have changed it.
    shows_all_edits = run.detail == "full" and "" not in edit_steps and (bool(edit_steps) or not has_unknown_calls)
    changes = {}
    for path, change in changes_in(patch).items():
        steps = {number for named, numbers in edit_steps.items() if names_file(named, path) for number in numbers}
        change.steps = sorted(steps) or _steps_that_wrote(run, change.added)
        if change.steps or not shows_all_edits:
            changes[path] = change
    return changes


def _lines_of_patch(text: str, path: str) -> list[str]:
    """Return this file's lines in a patch that was handed to a tool. Such a patch often lacks line numbers."""
    lines = []
    is_its_part = False
    for line in text.splitlines():
        if header := _FILE_IN_PATCH.match(line):
            is_its_part = header[1].endswith(path) or path.endswith(header[1])
        elif is_its_part and not line.startswith("--- "):
            lines.append(line)
    return lines


def _named_texts(step: Step) -> dict[str, str]:
    try:
        arguments = json.loads(step.arguments)
    except ValueError:  # It is a shell command.
        return {}
    if not isinstance(arguments, dict):
        return {}
    return {name: value for name, value in arguments.items() if isinstance(value, str)}


def _note_text(change: ChangedFile, step: Step, path: str) -> None:
    """Add the lines that this step's edit put into the file and took out of it, where its arguments show them."""
    texts = _named_texts(step)
    old_lines = next((texts[name] for name in _OLD_TEXT if name in texts), "").splitlines()
    new_lines = next((texts[name] for name in _NEW_TEXT if name in texts), "").splitlines()
    if not old_lines and not new_lines:
        patch_lines = _lines_of_patch("\n".join(texts.values()) or step.command, path)
        old_lines = _marked(patch_lines, "-")
        new_lines = _marked(patch_lines, "+")
    kept = set(old_lines) & set(new_lines)
    lost = set(old_lines) - kept
    added_earlier = set(change.added)
    change.added = [line for line in change.added if line not in lost]
    change.added += [line for line in new_lines if line not in kept]
    change.removed += [line for line in old_lines if line in lost and line not in added_earlier]


def _revert(changes: dict[str, ChangedFile], action: Action) -> None:
    """Forget the edits that this action takes back. Git restores whole files, and an editor undoes its last edit."""
    for path, change in list(changes.items()):
        if action.paths and not any(names_file(named, path) for named in action.paths):
            continue
        if action.command != "git":
            change.steps.pop()
        elif not change.is_new:
            change.steps.clear()
        if not change.steps:
            del changes[path]


def lasting_edits(run: Run) -> dict[str, ChangedFile]:
    """Return the files that the run's edits changed and did not restore, whatever its patch says."""
    changes: dict[str, ChangedFile] = {}
    met: set[str] = set()  # files that were there when an action first named them
    for number, step in enumerate(run.steps):
        for action in step.actions:
            if not _may_have_edited(action):
                if action.status is Status.OK and action.kind in LOOKING_KINDS:
                    met.update(action.paths)
                elif action.command == "rm" and action.status is not Status.SKIPPED:
                    for path in [path for path in changes if any(names_file(named, path) for named in action.paths)]:
                        del changes[path]
            elif action.change == "revert":
                _revert(changes, action)
            else:
                for path in action.paths:
                    # The log does not say whether a program's output file was there before. It seldom is.
                    is_output = action.command.startswith("python") and not is_source(path)
                    is_new = (action.change == "write" or is_output) and path not in met
                    change = changes.setdefault(path, ChangedFile(is_new))
                    change.steps.append(number)
                    _note_text(change, step, path)
    # What lies outside the repository is in no patch. If the repository's folder is unknown, all of it may be inside.
    inside = {path: change for path, change in changes.items() if not path.startswith(("/", "~"))}
    return inside if inside or run.root else changes


def changes_of(run: Run) -> dict[str, ChangedFile]:
    """Return the files that the run left changed, by their paths in the repository.

    A patch also holds what was changed before the agent started, such as an image's `setup.py`, and what its
    programs left behind. Those files are left out. Without a patch, the edits that were not taken back stand for it.
    It needs no results, so a run that was read with `text=False` will do.
    """
    changes = lasting_edits(run) if run.patch is None else _from_patch(run, run.patch)
    return {path: change for path, change in changes.items() if not (change.is_new and is_litter(path))}


def solution_of(run: Run, changes: dict[str, ChangedFile]) -> dict[str, ChangedFile]:
    """Return those of the run's changes that make its solution: all but its tests and its scratch files.

    A file that the run did not create may be product code whatever its name, such as `django/test/client.py`.
    So if the run changed nothing else, such files count.
    """
    scratch = scratch_files(run.steps)
    lasting = {path: change for path, change in changes.items() if not (change.is_new and path in scratch)}
    solution = {path: change for path, change in lasting.items() if not is_test_like(path)}
    return solution or {path: change for path, change in lasting.items() if not change.is_new}
