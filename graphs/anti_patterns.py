"""Nine wasteful habits, each counted in a run's graph."""

import re
from collections import Counter
from itertools import pairwise

from data.actions.identity import tool_arguments
from data.phases import Phase
from data.record import Action, Kind, Status, Step
from graphs.builder import Graph, Visit
from graphs.hierarchy import Place, places_of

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
_REFUSALS = {"str_not_found": "not_found", "no_effect_edit": "no_change", "ambiguous_target": "multiple_occurrences"}
_SUBSTITUTION = re.compile(r"[\d,]*s([^\w\s\\])((?:\\.|(?!\1)[^\\])*+)\1((?:\\.|(?!\1)[^\\])*+)\1g?")


def _replacement(action: Action, step: Step) -> tuple[object, object] | None:
    """The old and the new text, where an editor or a single `s/old/new/` gives them."""
    if action.command in ("sed", "perl"):
        found = [match for word in action.args if (match := _SUBSTITUTION.fullmatch(word))]
        return (found[0][2].replace("\\", ""), found[0][3].replace("\\", "")) if len(found) == 1 else None
    named = tool_arguments(action, step) or {}
    for old, new in (("old_str", "new_str"), ("old_string", "new_string")):
        if old in named:
            return named[old], named.get(new) or ""
    return None


def _reversions(graph: Graph, edits: list[Visit]) -> int:
    last: dict[Place, tuple[object, object] | None] = {}  # each edited file's last replacement, where known
    reversions = 0
    for visit in edits:
        action, files = visit.action, [Place(path) for path in visit.action.paths]
        if action.status not in (Status.OK, Status.UNKNOWN):
            continue
        if action.change == "revert":
            undone = [file for file in last if not files or any(named == file or named.holds(file) for named in files)]
            reversions += bool(undone) or action.subcommand == "undo_edit"
            for file in undone:
                del last[file]
        else:
            change = _replacement(action, graph.run.steps[visit.step])
            reversions += bool(
                change and change[0] != change[1] and any(last.get(file) == change[::-1] for file in files)
            )
            last.update(dict.fromkeys(files, change))
    return reversions


def _overlaps(places: set[Place]) -> int:
    reach: dict[str, int] = {}
    overlaps = 0
    for place in sorted(places):
        if place.start:
            overlaps += place.start <= reach.get(place.path, 0)
            reach[place.path] = max(reach.get(place.path, 0), place.end)
    return overlaps


def anti_patterns(graph: Graph) -> dict[str, int]:
    hierarchy = graph.hierarchy
    visits = [visit for visit in graph.visits if visit.action.status is not Status.SKIPPED]
    views = [(visit, places) for visit in visits if (places := places_of(visit.action))]
    edits = [visit for visit in visits if visit.action.kind is Kind.EDIT]
    edited = {path for visit in edits for path in visit.action.paths}
    worked = {
        path for visit in edits if visit.action.status in (Status.OK, Status.UNKNOWN) for path in visit.action.paths
    }
    looks = Counter(
        visit.node
        for visit in visits
        if visit.phase is Phase.LOCALIZATION and visit.action.kind in (Kind.VIEW, Kind.SEARCH)
    )
    inner = {parent for parents in hierarchy.parents.values() for parent in parents}
    of_files = (place for visit, places in views if visit.action.kind is Kind.VIEW for place in places)
    leaves = {place.path for place in of_files if hierarchy.parents[place] and place not in inner}
    reasons = Counter(visit.action.reason for visit in edits)
    return {
        "repeated_view": sum(number > 1 for number in looks.values()),
        "zoom_out": sum(any(wider.holds(now[0]) for wider in then) for (_, now), (_, then) in pairwise(views)),
        "scroll": _overlaps(
            {place for visit, places in views if visit.phase is Phase.LOCALIZATION for place in places}
        ),
        "overly_deep_zoom": len(leaves - edited),
        "unresolved_retry": len(edited - worked),
        "edit_reversion": _reversions(graph, edits),
        **{name: reasons[reason] for name, reason in _REFUSALS.items()},
    }
