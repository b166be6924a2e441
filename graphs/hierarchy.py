"""Which views lie inside which: folders, files, and ranges of lines."""

import posixpath
import re
from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple

from data.actions.editors import EDITORS
from data.record import Action, Kind, Status

_LAST_LINE = 2**40  # stands for the end of a file, whose length no log gives
_LISTERS = EDITORS | {"ls", "tree", "dir", "LS"}
_FILE_OR_PATTERN = re.compile(r"\*|\w\.[A-Za-z]\w{0,4}$")


class Place(NamedTuple):
    path: str
    start: int = 0  # 0 for the whole file or folder
    end: int = 0

    def holds(self, other: "Place") -> bool:
        if self.path == other.path:
            return (
                bool(other.start)
                and self != other
                and (not self.start or self.start <= other.start <= other.end <= self.end)
            )
        if self.path == ".":
            return not other.path.startswith(("/", "~"))
        return other.path.startswith(self.path.rstrip("/") + "/")


def _line(number: int) -> int:
    return max(number, 1) if number >= 0 else _LAST_LINE + 1 + number


def places_of(action: Action) -> list[Place]:
    """What a view or a folder's listing showed. Nothing for other actions, or for one that failed."""
    is_look = action.kind is Kind.VIEW or (action.kind is Kind.SEARCH and action.command in _LISTERS)
    if not is_look or action.status not in (Status.OK, Status.UNKNOWN):
        return []
    if action.kind is Kind.SEARCH:  # `ls a.py` shows nothing of the file
        return [Place(path) for path in action.paths if not _FILE_OR_PATTERN.search(path)]
    ranges = [(_line(start), _line(end)) for start, end in action.lines] or [(0, 0)]
    return [Place(path, start, max(start, end)) for path in action.paths for start, end in ranges]


class Hierarchy:
    """Order in time is ignored."""

    def __init__(self, visits: Iterable[tuple[int, Action]]) -> None:
        self.nodes: dict[Place, dict[int, None]] = {}  # the nodes that show each place, the earliest first
        for node, action in visits:
            for place in places_of(action):
                self.nodes.setdefault(place, {})[node] = None
        self.parents: dict[Place, list[Place]] = {}
        self.depth: dict[Place, int] = {}
        earlier: dict[str, list[tuple[int, int]]] = {}  # by file: (end, -start) of the ranges placed so far
        # In this order, whatever holds a place comes before it.
        for place in sorted(
            self.nodes, key=lambda place: (place.path != ".", len(place.path), place.start, -place.end)
        ):
            enclosing = self._enclosing(place, earlier.setdefault(place.path, [])) if place.start else []
            parents = self.parents[place] = enclosing or self._above(place)
            self.depth[place] = 1 + max((self.depth[parent] for parent in parents), default=-1)

    @staticmethod
    def _enclosing(place: Place, earlier: list[tuple[int, int]]) -> list[Place]:
        """The ranges around it with no other in between."""
        found: list[Place] = []
        for end, negated in earlier[bisect_left(earlier, (place.end, -_LAST_LINE)) :]:
            if not found or -negated > found[-1].start:
                found.append(Place(place.path, -negated, end))
        insort(earlier, (place.end, -place.start))
        return found

    def _above(self, place: Place) -> list[Place]:
        path = place.path
        if place.start and Place(path) in self.nodes:
            return [Place(path)]
        while (folder := posixpath.dirname(path) or ".") != path and path != "~":
            if Place(path := folder) in self.nodes:
                return [Place(path)]
        return []

    def edges(self) -> list[tuple[int, int]]:
        """From the first node that showed a place to every node that showed one directly inside it."""
        pairs = {
            (next(iter(self.nodes[parent])), node)
            for place, parents in self.parents.items()
            for parent in parents
            for node in self.nodes[place]
        }
        return sorted(pair for pair in pairs if pair[0] != pair[1])
