"""Unified diffs: which lines of the original files they touch, and where a patched file's lines came from."""

import re
from dataclasses import dataclass, field

from data.spans import Ranges, Spans, merge

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")


@dataclass
class FileChange:
    is_new: bool = False
    removed: set[int] = field(default_factory=set)  # old line numbers
    added: set[int] = field(default_factory=set)  # new line numbers
    anchors: set[int] = field(default_factory=set)  # the old line after which each pure insertion stands
    hunks: list[list[str]] = field(default_factory=list)  # their lines, each with its mark


def _path(header: str) -> str:
    path = header[4:].partition("\t")[0].strip().strip('"')
    return path[2:] if path.startswith(("a/", "b/")) else path


def read_patch(patch: str) -> dict[str, FileChange]:
    """By the file's original path. A hunk's counts tell where it ends, so a removed `-- x` is no header."""
    files: dict[str, FileChange] = {}
    change, old_path = FileChange(), ""
    old = new = old_left = new_left = 0
    replacing = False
    for line in patch.split("\n"):
        mark = line[:1]
        if (old_left > 0 or new_left > 0) and not line.startswith(("diff --git", "@@ ")):
            change.hunks[-1].append(line)
            if mark == "-":
                change.removed.add(old)
            elif mark == "+":
                change.added.add(new)
                change.anchors |= set() if replacing else {max(old - 1, 1)}
            if mark != "\\":
                replacing = mark == "-" or (mark == "+" and replacing)
                old, old_left = old + (mark != "+"), old_left - (mark != "+")
                new, new_left = new + (mark != "-"), new_left - (mark != "-")
        elif hunk := _HUNK.match(line):
            change.hunks.append([])
            old_left, new_left, replacing = int(hunk[2] or 1), int(hunk[4] or 1), False
            old, new = int(hunk[1]) + (old_left == 0), int(hunk[3]) + (new_left == 0)
        elif line.startswith("--- "):
            old_path = _path(line)
        elif line.startswith("+++ "):
            is_new = old_path == "/dev/null"
            change = files.setdefault(_path(line) if is_new else old_path, FileChange(is_new))
        else:
            old_left = new_left = 0
    return files


def changed_lines(patch: str, mark: str) -> list[tuple[str, str]]:
    """The files and texts of the lines that it adds ("+") or removes ("-")."""
    return [
        (path, line[1:])
        for path, change in read_patch(patch).items()
        for hunk in change.hunks
        for line in hunk
        if line[:1] == mark
    ]


def edited_lines(patch: str) -> Spans:
    changes = read_patch(patch).items()
    return {
        path: merge((line, line) for line in change.removed | change.anchors)
        for path, change in changes
        if not change.is_new
    }


def to_original(ranges: Ranges, change: FileChange) -> Ranges:
    """Lines of the patched file, as numbered before the patch. Added lines have no such number."""
    original: list[tuple[int, int]] = []
    last_change = max(change.added | change.removed, default=0) + len(change.added) + len(change.removed)
    old_of: dict[int, int] = {}
    old = 0
    for new in range(1, min(last_change, max((end for _, end in ranges), default=0)) + 1):
        if new not in change.added:
            old += 1
            while old in change.removed:
                old += 1
            old_of[new] = old
    shift = len(change.removed) - len(change.added)
    for start, end in ranges:
        original += [(old_of[line], old_of[line]) for line in range(start, min(end, last_change) + 1) if line in old_of]
        original += [(max(start, last_change + 1) + shift, end + shift)] * (end > last_change)
    return merge(original)
