"""The area under the ROC curve, pooled and within systems, with resamples by task."""

from __future__ import annotations

from dataclasses import dataclass

from metrics.resampling import RESAMPLES, ratio, task_codes, task_weights
from trajlab.lazy import ArrayLike, Floats, np


class _Ranking:
    """Sorted once, so that each resample takes linear time."""

    def __init__(self, outcomes: Floats, scores: Floats, groups: ArrayLike) -> None:
        cells, self._cell = np.unique(np.column_stack([task_codes(groups), scores]), axis=0, return_inverse=True)
        self._starts = np.flatnonzero(np.diff(cells[:, 0], prepend=-1))
        self._outcomes = outcomes

    def auc(self, weights: Floats) -> float:
        """The share of (resolved, unresolved) pairs of one group that are ranked rightly; a tie counts half."""
        resolved = np.bincount(self._cell, weights * self._outcomes)
        unresolved = np.bincount(self._cell, weights * (1 - self._outcomes))
        below = np.cumsum(unresolved) - unresolved
        group_resolved, group_unresolved = (np.add.reduceat(side, self._starts) for side in (resolved, unresolved))
        wins = resolved @ (below + unresolved / 2) - group_resolved @ below[self._starts]
        return float(ratio(wins, group_resolved @ group_unresolved))


@dataclass(frozen=True)
class Auc:
    value: float
    resampled: Floats  # with one seed, the same resamples for every score, so that differences are paired


def auc(outcomes: ArrayLike, scores: ArrayLike, systems: ArrayLike | None = None) -> float:
    """Given `systems`, only pairs within a system count, so each weighs as its resolved x unresolved."""
    labels = np.asarray(outcomes, dtype=float)
    groups = np.zeros(len(labels)) if systems is None else systems
    return _Ranking(labels, np.asarray(scores, dtype=float), groups).auc(np.ones(len(labels)))


def bootstrap_auc(
    outcomes: ArrayLike, scores: ArrayLike, tasks: ArrayLike, systems: ArrayLike | None, seed: int
) -> Auc:
    labels, codes = np.asarray(outcomes, dtype=float), task_codes(tasks)
    ranking = _Ranking(labels, np.asarray(scores, dtype=float), np.zeros(len(labels)) if systems is None else systems)
    blocks = task_weights(int(codes.max()) + 1, RESAMPLES, seed)
    resampled = [ranking.auc(weights[codes]) for block in blocks for weights in block]
    return Auc(ranking.auc(np.ones(len(labels))), np.array(resampled))
