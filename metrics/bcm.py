"""The behavioural consistency metric (BCM): the mean cosine similarity between the fingerprints of a group.

With unit vectors u, the sum over all ordered pairs is |sum u|^2 - n, so no n x n matrix is needed. Taking
away the same expression for each task leaves the pairs from different tasks.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from metrics.intervals import widened_interval
from metrics.resampling import ALPHA, RESAMPLES, bootstrap, ratio, task_codes, too_few_tasks
from trajlab.lazy import ArrayLike, Floats, Ints, np

MAX_RESAMPLE_FACTOR = 10  # a corrected interval gets more resamples, up to this many times the usual number


def _sums_by_task(vectors: Floats, codes: Ints, tasks: int) -> tuple[Floats, Floats]:
    """Return the sum of each task's vectors, and their number."""
    sums = np.stack([np.bincount(codes, column, tasks) for column in vectors.T], axis=1)
    counts = np.bincount(codes, minlength=tasks)
    return sums.astype(np.float64), counts.astype(np.float64)


@dataclass(frozen=True)
class _Directions:
    """The sum and the number of a group's unit vectors, for each task."""

    sums: Floats  # (tasks, features)
    counts: Floats  # (tasks,)

    @classmethod
    def of(cls, fingerprints: ArrayLike, codes: Ints, tasks: int = 0) -> _Directions:
        vectors = np.asarray(fingerprints, dtype=float)
        lengths = np.linalg.norm(vectors, axis=1)
        kept = lengths > 0  # a zero vector has no direction
        unit_vectors = vectors[kept] / lengths[kept, None]
        tasks = max(tasks, int(codes.max(initial=-1)) + 1)
        return cls(*_sums_by_task(unit_vectors, codes[kept], tasks))

    @cached_property
    def task_count(self) -> int:
        return int(np.count_nonzero(self.counts))

    @cached_property
    def _own_pairs(self) -> Floats:
        """For each task, the summed similarity and the number of its own pairs, a run with itself included."""
        return np.stack([(self.sums**2).sum(axis=1), self.counts**2])

    def _pair_totals(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return, for each row of `weights`, the summed similarity of the cross-task pairs, their number, and the runs.

        Two draws of one task are still one task. So a task drawn w times has w^2 times its own pairs taken away.
        """
        own_similarity, own_pairs = self._own_pairs @ (weights**2).T
        runs = weights @ self.counts
        similarity = ((weights @ self.sums) ** 2).sum(axis=1) - own_similarity
        return similarity, runs**2 - own_pairs, runs

    def cross_task(self, weights: Floats) -> Floats:
        """Return the cross-task BCM for each row of `weights`, which says how often each task was drawn."""
        similarity, pairs, _ = self._pair_totals(weights)
        return ratio(similarity, pairs)

    def with_and_without_stray(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return `cross_task` with and without one more task, whose draws are the last column of `weights`.

        That stray task has the usual size, and its runs are unrelated to all others: they add pairs but no similarity.
        A small sample of a consistent system often holds none of its rare odd runs, and then no resample does.
        So the lower end of an interval is taken with this task among those drawn, much as Wilson's interval of a
        success rate allows for a failure that was not seen.
        """
        similarity, pairs, runs = self._pair_totals(weights[:, :-1])
        stray_runs = weights[:, -1] * self.counts.sum() / max(self.task_count, 1)
        return ratio(similarity, pairs + 2 * runs * stray_runs), ratio(similarity, pairs)

    def within_task(self) -> Floats:
        """Return the BCM of each task's own runs."""
        similarity = (self.sums**2).sum(axis=1) - self.counts
        pairs = self.counts * (self.counts - 1)
        return ratio(similarity, pairs)


def bcm(fingerprints: ArrayLike) -> float:
    """Return the BCM over all distinct pairs of runs, or NaN for fewer than two runs."""
    as_one_task = np.zeros(len(np.asarray(fingerprints)), np.int64)
    return float(_Directions.of(fingerprints, as_one_task, 1).within_task()[0])


def bcm_cross_task(fingerprints: ArrayLike, tasks: ArrayLike) -> float:
    """Return the BCM over the pairs of runs of different tasks."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    each_task_once = np.ones((1, len(directions.counts)))
    return float(directions.cross_task(each_task_once)[0])


def bcm_within_tasks(fingerprints: ArrayLike, tasks: ArrayLike, min_attempts: int) -> Floats:
    """Return the BCM of the attempts at each task that was tried at least `min_attempts` times."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    return directions.within_task()[directions.counts >= min_attempts]


def bootstrap_bcm(fingerprints: ArrayLike, tasks: ArrayLike, seed: int, resamples: int = RESAMPLES) -> Floats:
    """Return the cross-task BCM of each resample of the tasks."""
    directions = _Directions.of(fingerprints, task_codes(tasks))
    return bootstrap(directions.cross_task, len(directions.counts), seed, resamples)


@dataclass(frozen=True)
class BcmEstimate:
    """A group's cross-task BCM. With too few tasks it is exact for these runs, but has a note and no interval."""

    value: float
    low: float
    high: float
    resampled: Floats
    note: str


def estimate_bcm(fingerprints: ArrayLike, tasks: ArrayLike, seed: int, resamples: int = RESAMPLES) -> BcmEstimate:
    codes = task_codes(tasks)
    value = bcm_cross_task(fingerprints, codes)
    if note := too_few_tasks(codes):
        return BcmEstimate(value, np.nan, np.nan, np.empty(0), note)
    resampled = bootstrap_bcm(fingerprints, codes, seed, resamples)
    directions = _Directions.of(fingerprints, codes)

    def bcm_with_stray(weights: Floats) -> Floats:
        return directions.with_and_without_stray(weights)[0]

    with_stray = bootstrap(bcm_with_stray, len(directions.counts) + 1, seed, resamples)
    low, _ = widened_interval(value, with_stray, directions.task_count)
    _, high = widened_interval(value, resampled, directions.task_count)
    return BcmEstimate(value, max(low, -1.0), min(high, 1.0), resampled, "")


def bcm_difference(
    first: tuple[ArrayLike, ArrayLike], second: tuple[ArrayLike, ArrayLike], seed: int, comparisons: int = 1
) -> tuple[float, float, float]:
    """Return the cross-task BCM of `second` minus that of `first`, and the two ends of its interval.

    Each group is (fingerprints, tasks). A task that is in both groups is drawn for both at once. The interval is
    widened by Bonferroni's rule for the number of `comparisons` that the caller makes.
    """
    first_fingerprints, first_tasks = first
    second_fingerprints, second_tasks = second
    codes = task_codes(np.concatenate([np.asarray(first_tasks), np.asarray(second_tasks)]))
    task_count = int(codes.max()) + 1
    split = len(np.asarray(first_tasks))
    first_directions = _Directions.of(first_fingerprints, codes[:split], task_count)
    second_directions = _Directions.of(second_fingerprints, codes[split:], task_count)

    def differences_for_each_end(weights: Floats) -> Floats:
        first_with_stray, first_alone = first_directions.with_and_without_stray(weights)
        second_with_stray, second_alone = second_directions.with_and_without_stray(weights)
        return np.column_stack([second_with_stray - first_alone, second_alone - first_with_stray])

    # A corrected interval reaches further into the tails, so it needs more resamples.
    resamples = RESAMPLES * min(comparisons, MAX_RESAMPLE_FACTOR)
    resampled = bootstrap(differences_for_each_end, task_count + 1, seed, resamples)
    difference = bcm_cross_task(*second) - bcm_cross_task(*first)
    low, _ = widened_interval(difference, resampled[:, 0], task_count, ALPHA / comparisons)
    _, high = widened_interval(difference, resampled[:, 1], task_count, ALPHA / comparisons)
    return difference, low, high


def spread(vectors: ArrayLike, tasks: ArrayLike) -> float:
    """Return the root mean squared distance between runs of different tasks. Moving the origin does not change it."""
    points = np.asarray(vectors, dtype=float)
    codes = task_codes(tasks)
    if codes.max(initial=0) == 0:
        return np.nan
    points = points - points.mean(axis=0)
    sums, counts = _sums_by_task(points, codes, 0)
    partners = len(points) - counts[codes]  # for each run, the number of runs of other tasks
    # The points sum to zero, so their products across tasks are minus those within tasks.
    squared = 2 * partners @ (points**2).sum(axis=1) + 2 * (sums**2).sum()
    return float(np.sqrt(squared / partners.sum()))
