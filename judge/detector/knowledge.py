"""What an agent still knows at each step: which earlier results hold, and which lines of a file it has seen."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from data.context.shown_lines import shown_by, viewed_files
from data.record import Kind
from data.spans import Ranges, merge
from judge.detector.calls import Call, Effect
from judge.detector.words import is_id, values

_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|\u2192|:|$)", re.MULTILINE)  # as in "  12:import os"
_VIEW_HEADINGS = ("Here's", "[File")  # editor tools put a line that opens like this above a file's text
_NUMBERING_SAMPLE = 2000  # characters of a view that are read to tell whether its lines are numbered
_MIN_UNPLACED_LINES = 3  # a view of an unknown range needs this many lines; fewer could recur anywhere in the file
_MAX_VIEWS = 200  # only a file's latest views are compared, which keeps the time linear in the steps

_View = tuple[Ranges, Call]  # the line ranges that a call showed, and the call


def _lines(text: str) -> set[str]:
    """Return a text's distinct lines, without their numbers and indentation."""
    return {line.strip() for line in _LINE_NUMBER.sub("", text).splitlines()} - {""}


@lru_cache(maxsize=_MAX_VIEWS)  # each new view of a file asks this about all the earlier ones
def _has_line_numbers(sample: str) -> bool:
    return len(_LINE_NUMBER.findall(sample)) > sample.count("\n") / 2


def _is_numbered(call: Call) -> bool:
    return _has_line_numbers(call.result[:_NUMBERING_SAMPLE])


def _shown_ranges(view: Call) -> Ranges:
    """Return the lines that a view of one file showed."""
    (ranges,) = shown_by(view.actions[0], view.step).values()
    return ranges


def _covers(views: list[_View], ranges: Ranges) -> bool:
    """Return whether the views together showed every line number in `ranges`."""
    seen = merge(span for view_ranges, _ in views for span in view_ranges)

    def was_seen(start: int, end: int) -> bool:
        return any(low <= start and end <= high for low, high in seen)

    return all(was_seen(start, end) for start, end in ranges)


def _latest_view_of(views: list[_View], line_number: int) -> Call:
    """Return the latest view that showed a line, or the latest of all if none is known to have shown it."""
    for view_ranges, view in reversed(views):
        if any(low <= line_number <= high for low, high in view_ranges):
            return view
    _, latest = views[-1]
    return latest


@dataclass
class _FileViews:
    """What has been shown of one file since it last changed."""

    first: Call  # its lines are worked out only if another view follows
    views: list[_View] = field(default_factory=list)
    lines: set[str] = field(default_factory=set)  # filled only when needed, since most files are viewed once
    indexed: int = 0  # how many of the views have their text in `lines`

    def _has_shown(self, lines: set[str]) -> bool:
        for _, view in self.views[self.indexed :]:
            self.lines |= _lines(view.result)
        self.indexed = len(self.views)
        return lines <= self.lines

    def earlier_view(self, call: Call, ranges: Ranges) -> Call | None:
        """Return an earlier view of these lines, if both their numbers and their text have all been shown."""
        views = self.views[-_MAX_VIEWS:]
        if not _covers(views, ranges):  # most views show new lines, and this is the quickest check
            return None
        if _is_numbered(call):  # line numbers are news to an agent that has seen the text without them
            views = [(view_ranges, view) for view_ranges, view in views if _is_numbered(view)]
        if not views or not _covers(views, ranges):
            return None
        text = call.result
        if text.startswith(_VIEW_HEADINGS):
            text = text.partition("\n")[2]
        lines = _lines(text)
        min_lines = 1 if ranges else _MIN_UNPLACED_LINES
        if len(lines) < min_lines or not self._has_shown(lines):
            return None
        first_line = ranges[0][0] if ranges else 0
        return _latest_view_of(views, first_line)


class Knowledge:
    """The step at which each thing last changed. Whatever the agent learnt after that step still holds."""

    def __init__(self) -> None:
        self.everything = -1.0  # the last step that may have changed everything, as a script may
        self.anything = -1.0  # the last step that changed anything at all
        self.things: dict[str, int] = {}  # the last step that changed each file, or each id that tools take
        self.reads: dict[str, _FileViews] = {}  # by path

    def lose_all(self, when: float) -> None:
        self.everything = when
        self.anything = when
        self.reads.clear()

    def note(self, call: Call) -> None:
        """Record what a call changed."""
        if call.effect is Effect.UNKNOWN:
            self.lose_all(call.number)
        elif call.effect is Effect.EDIT or (call.effect is Effect.WRITE and not call.failed):
            changed = self._subjects(call)
            self.anything = call.number
            if not changed or any("*" in name for name in changed):
                self.lose_all(call.number)
            for name in changed:
                self.things[name] = call.number
                self.reads.pop(name, None)

    @staticmethod
    def _subjects(call: Call) -> set[str]:
        """Return the ids or the paths that a call is about."""
        if call.is_tool:
            return set(filter(is_id, values(call.step.arguments) | values(call.result)))
        return {path for action in call.actions for path in action.paths}

    @staticmethod
    def _reads_only_its_subjects(call: Call) -> bool:
        """Return whether a call views named files or looks up an id. A search or a test may depend on anything."""
        if call.effect is not Effect.LOOKUP:
            return False
        if call.is_tool:
            return any(map(is_id, values(call.step.arguments)))
        return all(action.kind is Kind.VIEW for action in call.actions)

    def holds(self, earlier: Call) -> bool:
        """Return whether nothing that an earlier call depends on has changed since. Its own effect does not count."""
        if earlier.number >= self.anything:
            return True
        if earlier.number < self.everything or not self._reads_only_its_subjects(earlier):
            return False
        subjects = self._subjects(earlier)
        if not subjects:
            return False
        return all("*" not in name and self.things.get(name, -1) < earlier.number for name in subjects)

    def reread(self, call: Call) -> Call | None:
        """If a call views only lines that were seen before, return the earlier view. Otherwise remember this one."""
        if call.is_tool or call.failed or call.effect is not Effect.LOOKUP:
            return None
        if len(call.actions) != 1 or call.actions[0].kind is not Kind.VIEW:
            return None
        files = viewed_files(call.actions[0])
        if len(files) != 1:
            return None
        file_views = self.reads.get(files[0])
        if file_views is None:
            self.reads[files[0]] = _FileViews(call)
            return None
        if not file_views.views:
            file_views.views.append((_shown_ranges(file_views.first), file_views.first))
        ranges = _shown_ranges(call)
        earlier = file_views.earlier_view(call, ranges)
        if earlier is None:
            file_views.views.append((ranges, call))
        return earlier
