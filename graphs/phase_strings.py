"""A run as a string of phases: its spelling, whether it keeps to a plan, and what many runs' strings share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from data.phases import Phase
from data.record import Kind, Status
from graphs.builder import Graph

# N navigates and R reproduces (both L); P patches; C runs the agent's own checks and T existing tests (both V).
PLAN_PARTS = {"localize": "NR", "navigate": "N", "reproduce": "R", "patch": "P", "validate": "CT", "regress": "T"}
_COARSE = str.maketrans("NRCT", "LLVV")
_MAX_CANDIDATES = 300  # kept at each length, since their number can double with every letter


def fine_letters(graph: Graph) -> str:
    """A letter for each action that is not general."""
    written: set[str] = set()
    letters = []
    for visit in graph.visits:
        action = visit.action
        if action.change == "write":
            written.update(action.paths)
        if visit.phase is Phase.LOCALIZATION:
            letters.append("N" if action.kind in (Kind.VIEW, Kind.SEARCH) else "R")
        elif visit.phase is Phase.VALIDATION:
            is_own = action.kind in (Kind.EDIT, Kind.RUN) or action.subcommand == "inline"
            letters.append("C" if is_own or written.intersection(action.paths) else "T")
        elif visit.phase is Phase.PATCH:
            letters.append("P")
    return "".join(letters)


def validated_last(graph: Graph) -> bool:
    """Whether code really ran after the last patch."""
    ran = False
    for visit in reversed(graph.visits):
        if visit.phase is Phase.PATCH:
            return ran
        started = visit.action.status not in (Status.COULD_NOT_RUN, Status.SKIPPED)
        ran |= started and visit.action.kind in (Kind.TEST, Kind.RUN, Kind.BUILD)
    return False


def coarse(fine: str) -> str:
    return fine.translate(_COARSE)


def run_lengths(letters: str) -> str:
    """LLLPVV is `L3 P V2`."""
    streaks = ((letter, len(list(streak))) for letter, streak in groupby(letters))
    return " ".join(f"{letter}{length}" if length > 1 else letter for letter, length in streaks)


def route(letters: str) -> str:
    """LLLPVV is `LPV`."""
    return "".join(letter for letter, _ in groupby(letters))


def violation(fine: str, plan: Sequence[str]) -> str:
    """Empty if the plan's parts first appear in its order. Returns to a part and other phases are allowed."""
    firsts = [
        min((fine.index(letter) for letter in PLAN_PARTS[part] if letter in fine), default=len(fine)) for part in plan
    ]
    for place, part in enumerate(plan):
        early = [later for later, first in zip(plan[place:], firsts[place:], strict=True) if first < firsts[place]]
        if early:
            return f"{early[0]} before {part}"
        if firsts[place] == len(fine):
            return f"ended without {part}"
    return ""


def follows(pattern: str, letters: str) -> bool:
    rest = iter(letters)
    return all(letter in rest for letter in pattern)


def shared_sequences(routes: Iterable[str], share: float) -> list[str]:
    """The longest sequences that at least `share` of the routes contain, gaps allowed; the commonest first."""
    counts = Counter(routes)
    needed = max(2, share * counts.total())
    # Each pattern has, for every route that contains it, the place after its earliest match.
    level = {"": [(letters, 0) for letters in counts]}
    while True:
        longer: dict[str, list[tuple[str, int]]] = {}
        for pattern, matches in level.items():
            for letter in "LPV".replace(pattern[-1:], ""):
                longer[pattern + letter] = [
                    (text, end) for text, start in matches if (end := text.find(letter, start) + 1)
                ]
        support = {pattern: sum(counts[text] for text, _ in matches) for pattern, matches in longer.items()}
        frequent = [pattern for pattern in sorted(longer, key=lambda p: (-support[p], p)) if support[pattern] >= needed]
        if not frequent:
            return [pattern for pattern in level if pattern]
        level = {pattern: longer[pattern] for pattern in frequent[:_MAX_CANDIDATES]}
