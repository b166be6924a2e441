"""Files with line ranges: merging them, and reading them from `File:` and `Lines:` text."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any

Ranges = list[tuple[int, int]]
Spans = dict[str, Ranges]  # in the order of first mention; a file may have no known lines

_DECLARATION = re.compile(r"^[ \t]*(?:File: *(.+)|(?:Lines?|Line number range): *(\d.*))", re.MULTILINE)
_RANGE = re.compile(r"(\d{1,9})(?: *[-\u2013] *(\d{1,9}))?")
_USUAL_ROOTS = re.compile(r"/(?:testbed|app|workspace/[^/]+|home/[^/]+)/")


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: Ranges = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def union(many: Iterable[Spans]) -> Spans:
    joined: Spans = {}
    for spans in many:
        for path, ranges in spans.items():
            joined.setdefault(path, []).extend(ranges)
    return {path: merge(ranges) for path, ranges in joined.items()}


def repository_path(path: str, root: str = "") -> str:
    """Without the repository's own folder. A path outside it stays absolute, and a leading dot stays."""
    path = posixpath.normpath(path.strip().strip("'\"`"))
    if root and path.startswith(root.rstrip("/") + "/"):
        return path[len(root.rstrip("/")) + 1 :]
    usual = _USUAL_ROOTS.match(path)
    return path[usual.end() :] if usual else path


def tidy(spans: Mapping[str, Iterable[Any]], root: str = "") -> Spans:
    """Raises ValueError or TypeError if a line is no whole number."""
    parts = []
    for path, ranges in spans.items():
        ordered = [sorted((int(start), int(end))) for start, end in ranges]
        parts.append(
            {
                repository_path(path, root): [
                    (max(start, 1), end) for start, end in ordered if start >= 0 and 0 < end < 2**31
                ]
            }
        )
    return union(parts)


def declared_in(text: str, root: str = "") -> Spans:
    spans: Spans = {}
    path = ""
    for file, lines in _DECLARATION.findall(text):
        if file:
            path = "" if file.startswith("<") else file  # a prompt's placeholder
        if path:
            spans.setdefault(path, []).extend((int(start), int(end or start)) for start, end in _RANGE.findall(lines))
    return tidy(spans, root)
