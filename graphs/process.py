"""The process metrics of a run's graph."""

from collections import Counter
from itertools import pairwise

from data.phases import Phase
from data.record import Kind, Status
from graphs.builder import Graph, Visit
from graphs.cycles import count_cycles
from graphs.hierarchy import places_of

MAX_CYCLES = 1000  # Counting stops here, because the number of cycles can grow exponentially.
METRICS = {
    "node_count": "distinct actions",
    "temporal_edge_count": "moves from one action to the next, repeats included",
    "loop_count": "jumps back to an earlier action; going on along a known path is no new loop",
    "avg_loop_length": "mean actions in a loop, among the runs that have one",
    "structural_edge_count": "views that lie directly inside another view",
    "structural_breadth": "most localization views at one depth of the hierarchy",
}


def _walk(graph: Graph) -> list[Visit]:
    """Return the visits without leading `cd`s and thinking, whose repeats are no sign of going round in circles."""
    return [visit for visit in graph.visits if not visit.is_leading_cd and visit.action.kind is not Kind.THINK]


def loop_lengths(walk: list[Visit]) -> list[int]:
    """Return the length of each loop: a jump back to an earlier node. A B A B A B A B has three, of length two.

    Nodes are numbered in the order of first visits, so a jump back goes to a number that is no higher.
    """
    last_seen: dict[int, int] = {}
    lengths = []
    for place, visit in enumerate(walk):
        if visit.node in last_seen and visit.node <= walk[place - 1].node:
            lengths.append(place - last_seen[visit.node])
        last_seen[visit.node] = place
    return lengths


def _simple_cycles(walk: list[Visit]) -> int:
    return count_cycles(pairwise(visit.node for visit in walk), MAX_CYCLES)


def _breadth(graph: Graph, walk: list[Visit]) -> int:
    """Return the largest number of localization views at one depth of the hierarchy."""
    views_by_depth: Counter[int] = Counter()
    for visit in walk:
        if visit.phase is Phase.LOCALIZATION:
            for depth in {graph.hierarchy.depth[place] for place in places_of(visit.action)}:
                views_by_depth[depth] += 1
    return max(views_by_depth.values(), default=0)


def _failed_edit_streak(walk: list[Visit]) -> int:
    """Return the most edits that failed with no other edit between them."""
    longest = 0
    streak = 0
    for visit in walk:
        if visit.action.kind is Kind.EDIT:
            streak = streak + 1 if visit.action.status is Status.FAILED else 0
            longest = max(longest, streak)
    return longest


def process_metrics(graph: Graph) -> dict[str, float]:
    """Return the METRICS, and four more that stage 21 writes to its table but does not compare."""
    walk = _walk(graph)
    loops = loop_lengths(walk)
    return {
        "node_count": len(graph.nodes),
        "temporal_edge_count": max(len(graph.visits) - 1, 0),
        "loop_count": len(loops),
        "avg_loop_length": sum(loops) / len(loops) if loops else 0.0,
        "structural_edge_count": len(graph.hierarchy.edges()),
        "structural_breadth": _breadth(graph, walk),
        "revisit_count": len(walk) - len({visit.node for visit in walk}),
        "simple_cycle_count": _simple_cycles(walk) if loops else 0,
        "view_depth": max(graph.hierarchy.depth.values(), default=0),
        "failed_edit_streak": _failed_edit_streak(walk),
    }
