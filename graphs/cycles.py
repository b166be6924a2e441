"""Count the simple cycles of a directed graph.

Most of a run's actions are made once, so its graph is mostly chains. They are taken out first, which leaves NetworkX
a few nodes to search, and often none.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise


class _Shortcuts:
    """A graph in which an edge may stand for several paths through nodes that were taken out."""

    def __init__(self, edges: Iterable[tuple[int, int]]) -> None:
        self.paths: dict[int, dict[int, int]] = defaultdict(dict)  # how many, by source and then by target
        self.sources: dict[int, set[int]] = defaultdict(set)  # by target
        self.cycles = 0  # those that have shrunk to a single node
        for source, target in set(edges):
            self._add(source, target, 1)

    def _add(self, source: int, target: int, paths: int) -> None:
        if source == target:
            self.cycles += paths
        else:
            self.paths[source][target] = self.paths[source].get(target, 0) + paths
            self.sources[target].add(source)

    def _bypass(self, node: int) -> list[int]:
        """Take a node out, join its sources to its targets, and return these neighbours."""
        sources = self.sources.pop(node)
        paths_out = self.paths.pop(node)
        for target in paths_out:
            self.sources[target].remove(node)
        for source in sources:
            paths_in = self.paths[source].pop(node)
            for target, paths in paths_out.items():
                self._add(source, target, paths_in * paths)
        return [*sources, *paths_out]

    def shrink(self) -> None:
        """Bypass every node with at most one source or one target. No simple cycle can use two of its shortcuts."""
        pending = list(self.paths)
        while pending:
            node = pending.pop()
            if node in self.paths and min(len(self.sources[node]), len(self.paths[node])) <= 1:
                pending += self._bypass(node)


def count_cycles(edges: Iterable[tuple[int, int]], limit: int) -> int:
    """Return the number of cycles that pass no node twice, or `limit` if there are more."""
    graph = _Shortcuts(edges)
    graph.shrink()
    cycles = graph.cycles
    left = [(source, target) for source, targets in graph.paths.items() for target in targets]
    if left and cycles < limit:
        import networkx as nx

        core: nx.DiGraph[int] = nx.DiGraph()
        core.add_edges_from(left)
        for cycle in nx.simple_cycles(core):
            cycles += math.prod(graph.paths[source][target] for source, target in pairwise([*cycle, cycle[0]]))
            if cycles >= limit:
                break
    return min(cycles, limit)
