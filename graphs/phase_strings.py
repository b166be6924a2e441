"""A run as a string of phases: its spelling, whether it keeps to a plan, and what many runs' strings share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from data.phases import Phase
from data.record import LOOKING_KINDS, Kind, Status
from graphs.builder import Graph

# The coarse letters are L (localization), P (patch) and V (validation). The fine letters split L into N (navigating)
# and R (reproducing), and V into C (the agent's own checks) and T (existing tests). A plan's part is a set of them.
PLAN_PARTS = {"localize": "NR", "navigate": "N", "reproduce": "R", "patch": "P", "validate": "CT", "regress": "T"}
_COARSE = str.maketrans("NRCT", "LLVV")
_MAX_CANDIDATES = 300  # The search keeps this many of each length, since their number can double with every letter.

# The routes that contain a pattern, each with the position just after its earliest match.
_Matches = list[tuple[str, int]]


def fine_letters(graph: Graph) -> str:
    """Return a fine letter for each action that is not in the general phase."""
    written: set[str] = set()
    letters = []
    for visit in graph.visits:
        action = visit.action
        if action.change == "write":
            written.update(action.paths)
        if visit.phase is Phase.LOCALIZATION:
            letters.append("N" if action.kind in LOOKING_KINDS else "R")
        elif visit.phase is Phase.VALIDATION:
            is_own_check = action.kind in (Kind.EDIT, Kind.RUN) or action.subcommand == "inline"
            letters.append("C" if is_own_check or written.intersection(action.paths) else "T")
        elif visit.phase is Phase.PATCH:
            letters.append("P")
    return "".join(letters)


def validated_last(graph: Graph) -> bool:
    """Return whether code really ran after the last patch."""
    ran = False
    for visit in reversed(graph.visits):
        if visit.phase is Phase.PATCH:
            return ran
        started = visit.action.status not in (Status.COULD_NOT_RUN, Status.SKIPPED)
        if started and visit.action.kind in (Kind.TEST, Kind.RUN, Kind.BUILD):
            ran = True
    return False


def coarse(fine: str) -> str:
    return fine.translate(_COARSE)


def run_lengths(letters: str) -> str:
    """Return the letters with each streak's length: LLLPVV gives `L3 P V2`."""
    parts = []
    for letter, streak in groupby(letters):
        length = len(list(streak))
        parts.append(f"{letter}{length}" if length > 1 else letter)
    return " ".join(parts)


def route(letters: str) -> str:
    """Return the letters without repeats: LLLPVV gives `LPV`."""
    return "".join(letter for letter, _ in groupby(letters))


def _first_position(fine: str, part: str) -> int:
    """Return where a plan's part first appears, or the string's length if it never does."""
    return min((fine.index(letter) for letter in PLAN_PARTS[part] if letter in fine), default=len(fine))


def violation(fine: str, plan: Sequence[str]) -> str:
    """Return how the run broke the plan, or "" if all the plan's parts first appear in its order.

    A run may return to an earlier part, and may do things that the plan does not name.
    """
    positions = {part: _first_position(fine, part) for part in plan}
    for number, part in enumerate(plan):
        for later_part in plan[number + 1 :]:
            if positions[later_part] < positions[part]:
                return f"{later_part} before {part}"
        if positions[part] == len(fine):
            return f"ended without {part}"
    return ""


def follows(pattern: str, letters: str) -> bool:
    """Return whether the pattern's letters appear in order, gaps allowed."""
    remaining = iter(letters)  # each `in` uses up the letters as far as its match
    return all(letter in remaining for letter in pattern)


def _extend(matches: _Matches, letter: str) -> _Matches:
    """Return the matches of a pattern that has become one letter longer."""
    extended = []
    for letters, end in matches:
        position = letters.find(letter, end)
        if position >= 0:
            extended.append((letters, position + 1))
    return extended


def shared_sequences(routes: Iterable[str], share: float) -> list[str]:
    """Return the longest sequences that at least `share` of the routes contain, gaps allowed, the commonest first.

    Patterns grow by a letter at a time, until no longer one is common enough.
    """
    runs_by_route = Counter(routes)
    runs_needed = max(2, share * runs_by_route.total())
    patterns: dict[str, _Matches] = {"": [(letters, 0) for letters in runs_by_route]}
    while True:
        longer: dict[str, _Matches] = {}
        for pattern, matches in patterns.items():
            for letter in "LPV":
                if not pattern.endswith(letter):
                    longer[pattern + letter] = _extend(matches, letter)
        support = {}  # how many runs contain each of the longer patterns
        for pattern, matches in longer.items():
            support[pattern] = sum(runs_by_route[letters] for letters, _ in matches)
        common = [pattern for pattern in longer if support[pattern] >= runs_needed]
        if not common:
            return [pattern for pattern in patterns if pattern]
        common.sort(key=lambda pattern: (-support[pattern], pattern))
        patterns = {pattern: longer[pattern] for pattern in common[:_MAX_CANDIDATES]}
