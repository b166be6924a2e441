"""The behavioural consistency metric: the mean cosine similarity between the fingerprints of a group.

With unit vectors u, the sum over all ordered pairs is |sum u|^2 - n, so no n x n matrix is needed. Taking
away the same expression for each task leaves the pairs from different tasks.
"""

from __future__ import annotations

from dataclasses import dataclass

from metrics.resampling import ALPHA, RESAMPLES, interval, ratio, task_codes, task_weights
from trajlab.lazy import ArrayLike, Floats, Ints, np


def _sums_by_task(vectors: Floats, codes: Ints, tasks: int) -> tuple[Floats, Floats]:
    sums = np.stack([np.bincount(codes, column, tasks) for column in vectors.T], axis=1)
    return sums.astype(np.float64), np.bincount(codes, minlength=tasks).astype(np.float64)


@dataclass(frozen=True)
class _Directions:
    """The sum and the number of a group's unit vectors, for each task."""

    sums: Floats
    counts: Floats

    @classmethod
    def of(cls, fingerprints: ArrayLike, codes: Ints, tasks: int = 0) -> _Directions:
        vectors = np.asarray(fingerprints, dtype=float)
        lengths = np.linalg.norm(vectors, axis=1)
        kept = lengths > 0  # a zero vector has no direction
        tasks = max(tasks, int(codes.max(initial=-1)) + 1)
        return cls(*_sums_by_task(vectors[kept] / lengths[kept, None], codes[kept], tasks))

    def cross_task(self, weights: Floats) -> Floats:
        """One value for each row of weights. Two draws of one task are still one task, hence the squares."""
        squares = weights**2
        similarity = ((weights @ self.sums) ** 2).sum(axis=1) - squares @ (self.sums**2).sum(axis=1)
        return ratio(similarity, (weights @ self.counts) ** 2 - squares @ self.counts**2)

    def within_task(self) -> Floats:
        return ratio((self.sums**2).sum(axis=1) - self.counts, self.counts * (self.counts - 1))


def bcm(fingerprints: ArrayLike) -> float:
    """Over all distinct pairs. NaN for fewer than two runs."""
    return float(_Directions.of(fingerprints, np.zeros(len(np.asarray(fingerprints)), np.int64), 1).within_task()[0])


def bcm_cross_task(fingerprints: ArrayLike, tasks: ArrayLike) -> float:
    """Over the pairs of runs of different tasks."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    return float(directions.cross_task(np.ones((1, len(directions.counts))))[0])


def bcm_within_tasks(fingerprints: ArrayLike, tasks: ArrayLike, min_attempts: int) -> Floats:
    """One value for each task that was tried often enough."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    return directions.within_task()[directions.counts >= min_attempts]


def bootstrap_bcm(fingerprints: ArrayLike, tasks: ArrayLike, seed: int, resamples: int = RESAMPLES) -> Floats:
    """The cross-task BCM of each resample of the tasks."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    return np.concatenate(
        [directions.cross_task(block) for block in task_weights(len(directions.counts), resamples, seed)]
    )


def bcm_difference(
    first: tuple[ArrayLike, ArrayLike], second: tuple[ArrayLike, ArrayLike], seed: int, comparisons: int = 1
) -> tuple[float, float, float]:
    """Cross-task BCM of `second` minus that of `first`, each (fingerprints, tasks), with an interval.

    A task that is in both groups is drawn for both at once. The interval is widened by Bonferroni's rule.
    """
    split = len(np.asarray(first[1]))
    codes = task_codes(np.concatenate([np.asarray(first[1]), np.asarray(second[1])]))
    tasks = int(codes.max()) + 1
    a, b = _Directions.of(first[0], codes[:split], tasks), _Directions.of(second[0], codes[split:], tasks)
    resamples = RESAMPLES * min(comparisons, 10)  # the tails are thinner, so they need more
    resampled = [b.cross_task(block) - a.cross_task(block) for block in task_weights(tasks, resamples, seed)]
    difference = bcm_cross_task(*second) - bcm_cross_task(*first)
    return difference, *interval(np.concatenate(resampled), ALPHA / comparisons)


def spread(vectors: ArrayLike, tasks: ArrayLike) -> float:
    """The root mean squared distance between runs of different tasks. Moving the origin does not change it."""
    points, codes = np.asarray(vectors, dtype=float), task_codes(tasks)
    if codes.max(initial=0) == 0:
        return np.nan
    points = points - points.mean(axis=0)
    sums, counts = _sums_by_task(points, codes, 0)
    partners = len(points) - counts[codes]
    # The points sum to zero, so their products across tasks are minus those within tasks.
    squared = 2 * partners @ (points**2).sum(axis=1) + 2 * (sums**2).sum()
    return float(np.sqrt(squared / partners.sum()))
