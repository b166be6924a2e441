"""Which views lie inside which: folders, files, and ranges of lines."""

import posixpath
import re
from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple

from data.actions.editors import EDITORS
from data.record import LOOKING_KINDS, Action, Kind, Status

_LAST_LINE = 2**40  # stands for the end of a file, whose length no log gives
_NOT_FAILED = (Status.OK, Status.UNKNOWN)
_LISTERS = EDITORS | {"ls", "tree", "dir", "LS", "list", "list_dir", "list_directory", "list_files", "directory_tree"}
# This finds a wildcard or a file's extension, as in `src/*` or `a.py`.
_FILE_OR_PATTERN = re.compile(r"\*|\w\.[A-Za-z]\w{0,4}$")


class Place(NamedTuple):
    """A folder, a whole file, or a range of a file's lines."""

    path: str
    start: int = 0  # 0 for the whole file or folder
    end: int = 0

    def holds(self, other: "Place") -> bool:
        """Return whether the other place lies inside this one and is smaller."""
        if self.path == other.path:
            if not other.start or self == other:
                return False
            return not self.start or self.start <= other.start <= other.end <= self.end
        if self.path == ".":
            return not other.path.startswith(("/", "~"))
        return other.path.startswith(self.path.rstrip("/") + "/")

    def lines_in_words(self) -> str:
        """Return its range for a sentence, such as "lines 3 to 9"."""
        if self.start == self.end:
            return _line_in_words(self.start)
        if _counts_from_end(self.start) and self.end == _LAST_LINE:
            return f"the last {_LAST_LINE + 1 - self.start} lines"
        if _counts_from_end(self.end):
            return f"{_line_in_words(self.start)} to {_line_in_words(self.end)}"
        return f"lines {self.start} to {self.end}"

    def in_words(self) -> str:
        """Return it for a sentence, such as "lines 3 to 9 of a.py"."""
        if self.start:
            return f"{self.lines_in_words()} of {self.path}"
        return "the top folder" if self.path == "." else self.path


def _line(number: int) -> int:
    """Return a line's number, where a negative one counts back from `_LAST_LINE`."""
    return max(number, 1) if number >= 0 else _LAST_LINE + 1 + number


def _counts_from_end(line: int) -> bool:
    return _LAST_LINE // 2 < line <= _LAST_LINE


def _line_in_words(line: int) -> str:
    if line == _LAST_LINE:
        return "the last line"
    if _counts_from_end(line):
        return f"line {_LAST_LINE + 1 - line} from the end"
    return f"line {line}"


def places_of(action: Action) -> list[Place]:
    """Return what a view or a folder's listing showed. Other actions, and those that failed, show nothing."""
    if action.kind not in LOOKING_KINDS or action.status not in _NOT_FAILED:
        return []
    is_listing = action.kind is Kind.SEARCH
    if is_listing and action.command not in _LISTERS:
        return []
    if is_listing:  # `ls a.py` shows nothing of the file
        return [Place(path) for path in action.paths if not _FILE_OR_PATTERN.search(path)]
    ranges = [(_line(start), _line(end)) for start, end in action.lines] or [(0, 0)]
    return [Place(path, start, max(start, end)) for path in action.paths for start, end in ranges]


def _widest_first(place: Place) -> tuple[bool, int, int, int]:
    """Return a key that sorts every place after all those that hold it."""
    return place.path != ".", len(place.path), place.start, -place.end


class Hierarchy:
    """The places that a run looked at, each with the places directly around it. Order in time is ignored."""

    def __init__(self, visits: Iterable[tuple[int, Action]]) -> None:
        self.nodes: dict[Place, dict[int, None]] = {}  # the nodes that show each place, the earliest first
        for node, action in visits:
            for place in places_of(action):
                self.nodes.setdefault(place, {})[node] = None
        self.parents: dict[Place, list[Place]] = {}
        self.depth: dict[Place, int] = {}  # 0 for a place that has no parent
        ranges_by_file: dict[str, list[tuple[int, int]]] = {}  # the ranges placed so far, as sorted (end, -start)
        for place in sorted(self.nodes, key=_widest_first):
            parents = []
            if place.start:
                ranges = ranges_by_file.setdefault(place.path, [])
                parents = self._ranges_around(place, ranges)
                insort(ranges, (place.end, -place.start))
            if not parents:
                parents = self._file_or_folder_around(place)
            self.parents[place] = parents
            self.depth[place] = 1 + max((self.depth[parent] for parent in parents), default=-1)

    @staticmethod
    def _ranges_around(place: Place, ranges: list[tuple[int, int]]) -> list[Place]:
        """Return the ranges that hold the place with no other in between. None of `ranges` starts after it."""
        first_long_enough = bisect_left(ranges, (place.end, -_LAST_LINE))
        around: list[Place] = []
        for end, negated_start in ranges[first_long_enough:]:
            start = -negated_start
            if not around or start > around[-1].start:
                around.append(Place(place.path, start, end))
        return around

    def _file_or_folder_around(self, place: Place) -> list[Place]:
        """Return the nearest whole file or folder around the place that the run looked at, if there is one."""
        path = place.path
        if place.start and Place(path) in self.nodes:
            return [Place(path)]
        while path != "~":
            folder = posixpath.dirname(path) or "."
            if folder == path:
                break
            if Place(folder) in self.nodes:
                return [Place(folder)]
            path = folder
        return []

    def edges(self) -> list[tuple[int, int]]:
        """Return an edge from the first node that showed a place to every node that showed one directly inside it."""
        edges = set()
        for place, parents in self.parents.items():
            for parent in parents:
                outer_node = next(iter(self.nodes[parent]))
                for node in self.nodes[place]:
                    if node != outer_node:
                        edges.add((outer_node, node))
        return sorted(edges)
