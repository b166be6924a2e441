"""Resamples, shuffles and intervals. All of them move whole tasks, since attempts at one task resemble each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from trajlab.errors import not_enough
from trajlab.lazy import ArrayLike, Floats, Ints, Mask, np

MIN_TASKS = 10  # a group with fewer gets no interval
RESAMPLES = 1000
ALPHA = 0.05  # a p-value under this counts as a finding, and every interval has a confidence of 1 - ALPHA
CONFIDENCE = f"{100 * (1 - ALPHA):g}%"  # for sentences and figures
_MIN_DEFINED = 0.9  # the share of resamples in which a statistic must have a value, to get an interval
_IMAGINARY_TASKS = 2  # whose attempts all agree; they keep a few tasks that happen to be alike from proving much
_CELLS_PER_BLOCK = 150_000  # of resamples; a block this small stays in the processor's cache


def task_codes(tasks: ArrayLike) -> Ints:
    """Return a number for each run's task: 0, 1, 2, ... in the sorted order of the tasks."""
    keys = np.asarray(tasks)
    if keys.dtype != object:
        return np.unique(keys, return_inverse=True)[1].astype(np.int64)
    # NumPy compares Python's strings slowly, so only the distinct ones are sorted.
    code_of = {key: code for code, key in enumerate(sorted(set(keys)))}
    return np.array([code_of[key] for key in keys], np.int64)


def too_few_tasks(tasks: ArrayLike) -> str:
    """Return the note to show in place of a result, or an empty string if there are enough tasks."""
    number = len(np.unique(np.asarray(tasks)))
    return not_enough(f"{MIN_TASKS} tasks", number) if number < MIN_TASKS else ""


def task_weights(tasks: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Yield blocks of shape (resamples, tasks) that say how often each task is drawn in each resample."""
    chance = np.random.default_rng(seed)
    per_block = max(1, _CELLS_PER_BLOCK // tasks)
    for done in range(0, resamples, per_block):
        rows = min(per_block, resamples - done)
        drawn = chance.integers(tasks, size=(rows, tasks))
        # Each row is moved to a range of its own, so that one bincount counts all rows at once.
        drawn += tasks * np.arange(rows)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=rows * tasks)
        yield counts.reshape(rows, tasks).astype(np.float64)


def bootstrap(statistic: Callable[[Floats], Any], tasks: int, seed: int, resamples: int = RESAMPLES) -> Floats:
    """Return a statistic for each resample of the tasks, a row each. `interval` turns a column into its interval.

    `statistic` gets a block of `task_weights`, and gives a value, or a row of values, for each of the block's rows.
    """
    return np.concatenate([statistic(block) for block in task_weights(tasks, resamples, seed)])


def interval(resampled: ArrayLike, alpha: float = ALPHA) -> tuple[float, float]:
    """Return the percentile interval. Both ends are NaN if the statistic had no value in too many resamples."""
    values = np.asarray(resampled, dtype=float)
    defined = values[np.isfinite(values)]
    if len(defined) < max(1, _MIN_DEFINED * len(values)):
        return np.nan, np.nan
    low, high = np.quantile(defined, [alpha / 2, 1 - alpha / 2])
    return float(low), float(high)


def ratio(numerator: Any, denominator: Any) -> Floats:
    """Divide, with NaN where the denominator is not positive."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.asarray(denominator) > 0, np.divide(numerator, denominator), np.nan)


def shuffle_outcomes(outcomes: Floats, tasks: Ints, chance: np.random.Generator) -> Floats:
    """Give each task the outcomes of another. Ungraded runs stay ungraded.

    Attempts at one task still agree as often as before. Swapping only between tasks of equal size would
    leave a real signal, because the number of runs of a task tells which systems tried it.
    """
    # List the graded runs task by task, in random order within each task.
    graded = chance.permutation(np.flatnonzero(~np.isnan(outcomes)))
    codes = task_codes(tasks[graded])
    order = np.argsort(codes, kind="stable")
    graded = graded[order]
    codes = codes[order]
    sizes = np.bincount(codes)
    starts = np.cumsum(sizes) - sizes

    # A task's nth run takes the outcome of its donor task's nth run, starting again if the donor has fewer.
    donors = chance.permutation(len(sizes))[codes]
    place_in_task = np.arange(len(codes)) - starts[codes]
    donor_runs = graded[starts[donors] + place_in_task % sizes[donors]]
    shuffled = outcomes.copy()
    shuffled[graded] = outcomes[donor_runs]
    return shuffled


def share_over_tasks(parts: Floats, wholes: Floats, most_trials: float = math.inf) -> tuple[float, float, float]:
    """Return sum(parts) / sum(wholes) and the two ends of its interval. Each task has a whole, and a part of it.

    The interval is Clopper and Pearson's, for the number of independent trials that would be as informative as these
    tasks, but at most `most_trials`. A bootstrap would give an interval of no width where every part is zero.
    """
    from scipy.special import betaincinv

    total = wholes.sum()
    if total <= 0:
        return np.nan, np.nan, np.nan
    share = float(np.clip(parts.sum() / total, 0, 1))
    # If each task were all or nothing, it would be one trial, and tasks of unequal size count as fewer.
    trials = total**2 / (wholes @ wholes)
    if 0 < share < 1:
        variance = ((parts - share * wholes) ** 2).sum() / total**2
        of_all_or_nothing = variance / (share * (1 - share) / trials)
        trials *= (trials + _IMAGINARY_TASKS) / (trials * of_all_or_nothing + _IMAGINARY_TASKS)
    trials = min(trials, most_trials)
    hits = share * trials
    low = betaincinv(hits, trials - hits + 1, ALPHA / 2) if share > 0 else 0
    high = betaincinv(hits + 1, trials - hits, 1 - ALPHA / 2) if share < 1 else 1
    return share, float(low), float(high)


def _success(outcomes: ArrayLike, tasks: ArrayLike, by_task: bool) -> tuple[float, float, float]:
    values = np.asarray(outcomes, dtype=float)
    graded = ~np.isnan(values)
    if not graded.any():
        return np.nan, np.nan, np.nan
    codes = task_codes(np.asarray(tasks)[graded])
    run_weights = 1 / np.bincount(codes)[codes] if by_task else np.ones(len(codes))
    successes = np.bincount(codes, run_weights * values[graded]).astype(float)
    attempts = np.bincount(codes, run_weights).astype(float)
    independent_runs = run_weights.sum() ** 2 / (run_weights @ run_weights)
    rate, low, high = share_over_tasks(successes, attempts, independent_runs)
    if too_few_tasks(codes):
        return rate, np.nan, np.nan
    return rate, low, high


def success_rate(outcomes: ArrayLike, tasks: ArrayLike) -> tuple[float, float, float]:
    """Return the share of graded *runs* that were resolved, and the two ends of an interval that allows for repeats.

    A task with more attempts weighs more, so rank systems by `success_rate_by_task`.
    """
    return _success(outcomes, tasks, by_task=False)


def success_rate_by_task(outcomes: ArrayLike, tasks: ArrayLike) -> tuple[float, float, float]:
    """Return the mean over *tasks* of each task's share of resolved runs, and the two ends of its interval.

    Ungraded runs, whose outcome is NaN, are left out. With fewer than MIN_TASKS graded tasks both ends are NaN.
    """
    return _success(outcomes, tasks, by_task=True)


def holm(p_values: ArrayLike) -> Floats:
    """Return the p-values corrected by Holm's method for the number of tests. A NaN stays NaN, and is no test."""
    given = np.asarray(p_values, dtype=float)
    tests = np.isfinite(given).sum()
    smallest_first = np.argsort(given)[:tests]  # NaN sorts last
    scaled = given[smallest_first] * np.arange(tests, 0, -1)
    corrected = np.full(len(given), np.nan)
    corrected[smallest_first] = np.minimum(1, np.maximum.accumulate(scaled))
    return corrected


def sample_of_tasks(tasks: ArrayLike, runs: int, seed: int) -> Mask:
    """Return a mask that takes random whole tasks until it holds `runs` runs, or all if there are no more."""
    codes = task_codes(tasks)
    order = np.random.default_rng(seed).permutation(codes.max(initial=-1) + 1)
    sizes = np.bincount(codes)[order]
    runs_before = np.cumsum(sizes) - sizes
    return np.isin(codes, order[runs_before < runs])
