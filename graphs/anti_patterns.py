"""Nine wasteful habits, and the steps at which a run shows them.

Each finder yields one mark for each occurrence. A habit's count is the number of its marks.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from data.actions.identity import replaced_texts
from data.phases import Phase
from data.record import LOOKING_KINDS, Action, Kind, Status, Step
from graphs.builder import Graph, Visit
from graphs.hierarchy import Place, places_of
from trajlab.marks import Mark

ANTI_PATTERNS = {
    "repeated_view": "views or searches made twice or more during localization",
    "zoom_out": "views followed by a wider view around them",
    "scroll": "localization views whose lines overlap another view of the file",
    "overly_deep_zoom": "files narrowed down to, from a wider view, and never edited",
    "unresolved_retry": "files on which every edit failed",
    "edit_reversion": "edits that undo or exactly reverse the file's last edit",
    "str_not_found": "edits refused because the old text was not found",
    "no_effect_edit": "edits refused because they change nothing",
    "ambiguous_target": "edits refused because the old text occurs more than once",
}
# For each `Action.reason` of a refused edit: its anti-pattern, and the cause in words.
_REFUSALS = {
    "not_found": ("str_not_found", "the old text was not found"),
    "no_change": ("no_effect_edit", "it changes nothing"),
    "multiple_occurrences": ("ambiguous_target", "the old text occurs more than once"),
}
_NOT_FAILED = (Status.OK, Status.UNKNOWN)
_MAX_NAMED = 3  # files in one sentence
# This matches a substitution of sed or perl, such as `s/old/new/` or `3,9s|old|new|g`.
_SUBSTITUTION = re.compile(
    r"""
    [\d,]* s                                # line numbers, if any, and the command
    ([^\w\s\\])                             # 1: the separator
    ( (?: \\. | (?!\1)[^\\] )*+ ) \1        # 2: the old text, in which a backslash escapes the next character
    ( (?: \\. | (?!\1)[^\\] )*+ ) \1        # 3: the new text
    g?
    """,
    re.VERBOSE,
)

_Replacement = tuple[object, object]  # the old text and the new text


class _View(NamedTuple):
    visit: Visit
    places: list[Place]  # what it showed; never empty


class _Occurrence(NamedTuple):
    kind: str
    step: int
    text: str


def _named(paths: Sequence[str], otherwise: str = "a file") -> str:
    """Return the first few paths, for a sentence."""
    if not paths:
        return otherwise
    names = ", ".join(Place(path).in_words() for path in paths[:_MAX_NAMED])
    if len(paths) > _MAX_NAMED:
        names += f" and {len(paths) - _MAX_NAMED} more"
    return names


def _repeated_views(visits: list[Visit]) -> Iterator[_Occurrence]:
    """Yield the second look of each view or search that was made more than once during localization."""
    looks_by_node: dict[int, list[Visit]] = {}
    for visit in visits:
        if visit.phase is Phase.LOCALIZATION and visit.action.kind in LOOKING_KINDS:
            looks_by_node.setdefault(visit.node, []).append(visit)
    for looks in looks_by_node.values():
        if len(looks) < 2:
            continue
        first, second = looks[:2]
        what = "view of" if first.action.kind is Kind.VIEW else "search in"
        where = _named(first.action.paths, otherwise="the same place")
        text = f"This repeats step {first.step}'s {what} {where}, which is made {len(looks)} times in all."
        yield _Occurrence("repeated_view", second.step, text)


def _zoom_outs(views: list[_View]) -> Iterator[_Occurrence]:
    """Yield each view that lies around the view just before it."""
    for earlier, later in pairwise(views):
        narrow = earlier.places[0]
        for wide in later.places:
            if wide.holds(narrow):
                text = f"This view of {wide.in_words()} widens step {earlier.visit.step}'s view of {narrow.in_words()}."
                yield _Occurrence("zoom_out", later.visit.step, text)
                break


def _scrolls(views: list[_View]) -> Iterator[_Occurrence]:
    """Yield each range of lines that begins inside another range of its file, at the later of the two views."""
    first_steps: dict[Place, int] = {}
    for visit, places in views:
        if visit.phase is Phase.LOCALIZATION:
            for place in places:
                first_steps.setdefault(place, visit.step)
    furthest_by_file: dict[str, Place] = {}  # of the ranges so far, the one that ends last
    for place in sorted(first_steps):
        if not place.start:  # a whole file or a folder is no range
            continue
        furthest = furthest_by_file.get(place.path)
        if furthest and place.start <= furthest.end:
            earlier, later = sorted((furthest, place), key=first_steps.__getitem__)
            text = (
                f"This view of {later.in_words()} overlaps step {first_steps[earlier]}'s view of "
                f"{earlier.lines_in_words()}."
            )
            yield _Occurrence("scroll", first_steps[later], text)
        if furthest is None or place.end > furthest.end:
            furthest_by_file[place.path] = place


def _overly_deep_zooms(graph: Graph, views: list[_View], edits: list[Visit]) -> Iterator[_Occurrence]:
    """Yield, for each file that is never edited, its first view that lies inside another and has none inside it."""
    parents_of = graph.hierarchy.parents
    outer_places = {parent for parents in parents_of.values() for parent in parents}
    edited = {path for edit in edits for path in edit.action.paths}
    marked: set[str] = set()
    for visit, places in views:
        if visit.action.kind is not Kind.VIEW:
            continue
        for place in places:
            is_innermost = parents_of[place] and place not in outer_places
            if is_innermost and place.path not in edited and place.path not in marked:
                marked.add(place.path)
                text = f"The run narrows down to {place.in_words()}, but never edits that file."
                yield _Occurrence("overly_deep_zoom", visit.step, text)


def _unresolved_retries(edits: list[Visit]) -> Iterator[_Occurrence]:
    """Yield the last edit of each file on which every edit failed."""
    edits_by_file: dict[str, list[Visit]] = {}
    for edit in edits:
        for path in edit.action.paths:
            edits_by_file.setdefault(path, []).append(edit)
    for path, file_edits in edits_by_file.items():
        if any(edit.action.status in _NOT_FAILED for edit in file_edits):
            continue
        if len(file_edits) == 1:
            text = f"This edit of {path} failed, and the run does not edit that file again."
        else:
            text = f"This is the last of {len(file_edits)} edits of {path}, all of which failed."
        yield _Occurrence("unresolved_retry", file_edits[-1].step, text)


def _replacement(action: Action, step: Step) -> _Replacement | None:
    """Return the old and the new text, where an editor or a single `s/old/new/` gives them."""
    if action.command in ("sed", "perl"):
        matches = list(filter(None, map(_SUBSTITUTION.fullmatch, action.args)))
        if len(matches) != 1:
            return None
        _, old_text, new_text = matches[0].groups()
        return old_text.replace("\\", ""), new_text.replace("\\", "")
    return replaced_texts(action, step)


def _is_restored_by(action: Action, path: str) -> bool:
    """Return whether a revert covers the file. One that names no path, like `git stash`, covers every file."""
    if not action.paths:
        return True
    return any(named == path or Place(named).holds(Place(path)) for named in action.paths)


def _reversions(graph: Graph, edits: list[Visit]) -> Iterator[_Occurrence]:
    """Yield each undo, each restore of a file that the run edited, and each replacement that reverses the last."""
    last_replacements: dict[str, _Replacement | None] = {}  # by edited file; None where the texts are not known
    for edit in edits:
        action = edit.action
        if action.status not in _NOT_FAILED:
            continue
        if action.change == "revert":
            undone = [path for path in last_replacements if _is_restored_by(action, path)]
            for path in undone:
                del last_replacements[path]
            if undone or action.subcommand == "undo_edit":
                text = f"This undoes what the run changed in {_named(undone or action.paths)}."
                yield _Occurrence("edit_reversion", edit.step, text)
            continue
        replacement = _replacement(action, graph.run.steps[edit.step])
        if replacement:
            old, new = replacement
            changed_back = [path for path in action.paths if last_replacements.get(path) == (new, old)]
            if changed_back and old != new:
                text = f"This edit exactly reverses the last edit of {_named(changed_back)}."
                yield _Occurrence("edit_reversion", edit.step, text)
        for path in action.paths:
            last_replacements[path] = replacement


def _refused_edits(edits: list[Visit]) -> Iterator[_Occurrence]:
    for edit in edits:
        if edit.action.reason in _REFUSALS:
            kind, cause = _REFUSALS[edit.action.reason]
            yield _Occurrence(kind, edit.step, f"This edit of {_named(edit.action.paths)} was refused because {cause}.")


def anti_pattern_marks(graph: Graph) -> list[Mark]:
    """Return a mark for each occurrence of an anti-pattern, in the order of the steps."""
    visits = [visit for visit in graph.visits if visit.action.status is not Status.SKIPPED]
    edits = [visit for visit in visits if visit.action.kind is Kind.EDIT]
    views = []
    for visit in visits:
        if places := places_of(visit.action):
            views.append(_View(visit, places))
    occurrences = [
        *_repeated_views(visits),
        *_zoom_outs(views),
        *_scrolls(views),
        *_overly_deep_zooms(graph, views, edits),
        *_unresolved_retries(edits),
        *_reversions(graph, edits),
        *_refused_edits(edits),
    ]
    occurrences.sort(key=lambda occurrence: occurrence.step)
    return [Mark(graph.run.run_id, step, kind, text) for kind, step, text in occurrences]


def count_by_kind(marks: Iterable[Mark]) -> dict[str, int]:
    """Return how many of these marks each anti-pattern has, zeros included."""
    counts = dict.fromkeys(ANTI_PATTERNS, 0)
    for mark in marks:
        if mark.kind not in counts:
            raise LookupError(f"the anti-pattern {mark.kind!r} needs an entry in ANTI_PATTERNS")
        counts[mark.kind] += 1
    return counts


def anti_patterns(graph: Graph) -> dict[str, int]:
    """Return how often the run shows each anti-pattern."""
    return count_by_kind(anti_pattern_marks(graph))
