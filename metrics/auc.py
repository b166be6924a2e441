"""The area under the ROC curve (AUC), pooled and within systems, with resamples by task.

The AUC is the chance that a resolved run gets a higher score than an unresolved one. Guessing gives 0.5.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from metrics.enough import count_tasks
from metrics.resampling import bootstrap, ratio, task_codes
from trajlab.lazy import ArrayLike, Floats, np

_CELLS_PER_PART = 100_000  # resamples times runs; so many are scored at once, which fits in the processor's cache


class _Ranking:
    """Runs sorted once by group and score, so that the AUC of each resample takes linear time.

    With the unresolved runs in that order, those that a resolved run beats are one stretch of them.
    """

    def __init__(self, outcomes: ArrayLike, scores: ArrayLike, groups: ArrayLike | None) -> None:
        labels = np.asarray(outcomes, dtype=float)
        runs = len(labels)
        group_codes = np.zeros(runs, np.int64) if groups is None else task_codes(groups)
        # Each group has a range of places of its own, and runs with the same score share a place.
        places = group_codes * runs + task_codes(np.asarray(scores, dtype=float))
        order = np.argsort(places, kind="stable")
        self.resolved = order[labels[order] == 1]
        self.unresolved = order[labels[order] == 0]

        rivals = places[self.unresolved]
        self._ties_start = np.searchsorted(rivals, places[self.resolved], "left")
        self._ties_end = np.searchsorted(rivals, places[self.resolved], "right")
        present, self._first_resolved = np.unique(group_codes[self.resolved], return_index=True)
        self._group_start = np.searchsorted(rivals, present * runs)
        self._group_end = np.searchsorted(rivals, (present + 1) * runs)

    def aucs(self, resolved: Floats, unresolved: Floats) -> Floats:
        """Return the share of (resolved, unresolved) pairs within a group that are ranked rightly. A tie counts half.

        Each row of the arguments is a resample, and says how often each run of `self.resolved` or
        `self.unresolved` counts.
        """
        before = np.zeros((len(unresolved), len(self.unresolved) + 1))
        np.cumsum(unresolved, axis=1, out=before[:, 1:])
        beaten = before.take(self._ties_start, axis=1) + before.take(self._ties_end, axis=1)
        wins = np.vecdot(resolved, beaten) / 2
        group_resolved = np.add.reduceat(resolved, self._first_resolved, axis=1)
        wins_over_earlier_groups = np.vecdot(group_resolved, before[:, self._group_start])
        pairs = np.vecdot(group_resolved, before[:, self._group_end] - before[:, self._group_start])
        return ratio(wins - wins_over_earlier_groups, pairs)

    def auc(self) -> float:
        """Return the AUC in which every run counts once."""
        return float(self.aucs(np.ones((1, len(self.resolved))), np.ones((1, len(self.unresolved))))[0])


@dataclass(frozen=True)
class Auc:
    value: float
    resampled: Floats  # one seed gives the same resamples for every score, so that differences are paired
    tasks: int = sys.maxsize  # those with the rarer outcome; the fewer, the wider the interval must be


def auc(outcomes: ArrayLike, scores: ArrayLike, systems: ArrayLike | None = None) -> float:
    """Return the AUC. Given `systems`, only pairs within a system count, so a system weighs as much as its pairs."""
    return _Ranking(outcomes, scores, systems).auc()


def bootstrap_auc(
    outcomes: ArrayLike, scores: ArrayLike, tasks: ArrayLike, systems: ArrayLike | None, seed: int
) -> Auc:
    """Return the AUC, and its value in each resample of the tasks."""
    codes = task_codes(tasks)
    ranking = _Ranking(outcomes, scores, systems)
    resolved_tasks = codes[ranking.resolved]
    unresolved_tasks = codes[ranking.unresolved]
    resamples_per_part = max(1, _CELLS_PER_PART // len(codes))

    def aucs_of(block: Floats) -> Floats:
        parts = np.split(block, range(resamples_per_part, len(block), resamples_per_part))
        aucs = [ranking.aucs(part.take(resolved_tasks, axis=1), part.take(unresolved_tasks, axis=1)) for part in parts]
        return np.concatenate(aucs)

    counts = count_tasks(outcomes, codes)
    resampled = bootstrap(aucs_of, int(codes.max()) + 1, seed)
    return Auc(ranking.auc(), resampled, min(counts.resolved, counts.unresolved))
