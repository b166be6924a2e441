"""Two systems on the same tasks. A task's difference is B's share of successes minus A's."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

from metrics.exact_sums import Terms, two_sided_p
from metrics.resampling import ALPHA, ratio
from trajlab.lazy import Floats, np

SUBSETS = 20_000  # unused, since nothing here is drawn at random; kept for scripts that import it
POWER = 0.8  # the chance of finding a real difference that `tasks_needed` plans for
_ZERO = 1e-12  # anything smaller is a rounding error
_SMALLEST_EFFECT = 1e-9


class Tally(NamedTuple):
    """One system's graded runs, with an entry for each task."""

    successes: Floats
    attempts: Floats

    @property
    def shares(self) -> Floats:
        return self.successes / self.attempts


def sign_flip_p(differences: Floats, seed: int = 0) -> float:
    """Return the two-sided p-value for the hypothesis that each difference might as well have had the other sign.

    With one attempt on each side, it is McNemar's exact test. With unequal attempts it is not valid alone, because
    the differences of equal systems are then skewed: use `success_p`. The seed has no effect.
    """
    from scipy.special import bdtr  # the binomial distribution; scipy.stats takes a second to import

    nonzero = differences[np.abs(differences) > _ZERO].round(12)
    sizes = np.unique(np.abs(nonzero))
    if len(sizes) == 1:
        rarer_sign = min((nonzero > 0).sum(), (nonzero < 0).sum())
        return min(1.0, 2 * float(bdtr(rarer_sign, len(nonzero), 0.5)))
    even_chances = np.array([0.5, 0.5])
    return two_sided_p([Terms(np.array([-size, size]), even_chances, nonzero[abs(nonzero) == size]) for size in sizes])


def permutation_p(a: Tally, b: Tally) -> float:
    """Return the two-sided p-value for the hypothesis that any run of a task might as well be the other system's.

    It is exact for any numbers of attempts, if each task is as hard for A as for B.
    """
    from scipy.special import binom

    differences = b.shares - a.shares
    designs = np.column_stack([a.attempts, b.attempts, a.successes + b.successes])
    groups = []
    for design in np.unique(designs, axis=0):
        attempts_a, attempts_b, successes = design
        # The number of the task's successes that fall to B is hypergeometric.
        to_b = np.arange(max(0, successes - attempts_a), min(successes, attempts_b) + 1)
        ways = binom(attempts_b, to_b) * binom(attempts_a, successes - to_b)
        values = to_b / attempts_b - (successes - to_b) / attempts_a
        groups.append(Terms(values, ways / ways.sum(), differences[(designs == design).all(axis=1)]))
    return two_sided_p(groups)


def success_p(a: Tally, b: Tally) -> float:
    """Return the p-value for "neither system is better": the larger of two tests', since each has a blind spot.

    The sign flip is fooled by unequal attempts. The permutation is fooled by repeats of two equally good systems that
    are good at different tasks. With one attempt on each side, both are McNemar's exact test.
    """
    flip_p = sign_flip_p(b.shares - a.shares)
    if (a.attempts == 1).all() and (b.attempts == 1).all():
        return flip_p
    return max(flip_p, permutation_p(a, b))


def bounded_interval(differences: Floats) -> tuple[float, float]:
    """Return an interval for the mean of differences that lie between -1 and 1.

    It is Student's, after adding an imaginary task that only A solves and one that only B solves (Bonett and Price).
    They stand for the kinds of task that a small sample misses, so ten wins of ten do not prove a lead of 100 points.
    """
    from scipy.special import stdtrit

    padded = np.append(differences, [-1.0, 1.0])
    margin = stdtrit(max(len(differences) - 1, 1), 1 - ALPHA / 2) * padded.std(ddof=1) / math.sqrt(len(padded))
    return max(-1.0, float(padded.mean() - margin)), min(1.0, float(padded.mean() + margin))


def _estimate(differences: Floats, p_value: float) -> tuple[float, float, float, float]:
    """Return the mean, the two ends of its interval, and p. The interval leaves out zero exactly when p < ALPHA."""
    from scipy.special import ndtri

    mean = float(differences.mean())
    low, high = bounded_interval(differences)
    if p_value >= ALPHA:
        return mean, min(low, 0.0), max(high, 0.0), p_value
    if low <= 0 <= high:
        # The test rules out zero, so the near end is put where a normal interval with this p-value would have it.
        near_end = mean * float(1 - ndtri(ALPHA / 2) / ndtri(p_value / 2))
        low, high = (near_end, high) if mean > 0 else (low, near_end)
    return mean, low, high, p_value


def success_difference(a: Tally, b: Tally) -> tuple[float, float, float, float]:
    """Return B's success minus A's as a mean over tasks, the two ends of its interval, and p."""
    return _estimate(b.shares - a.shares, success_p(a, b))


def paired_difference(differences: Floats, seed: int = 0) -> tuple[float, float, float, float]:
    """Return what `success_difference` does, for systems with equal attempts at each task. The seed has no effect."""
    return _estimate(differences, sign_flip_p(differences))


def pass_at(successes: Floats, attempts: Floats, k: int) -> tuple[float, float]:
    """Return the chance that any of k attempts succeeds, and the chance that all do.

    Both estimates are unbiased. Every task needs at least k attempts.
    """
    from scipy.special import comb

    choices = comb(attempts, k)
    any_succeeds = (choices - comb(attempts - successes, k)) / choices
    all_succeed = comb(successes, k) / choices
    return float(any_succeeds.mean()), float(all_succeed.mean())


def repeat_flip_rate(successes: Floats, attempts: Floats) -> float:
    """Return how often two attempts of one system at one task end differently, or NaN if no task was repeated."""
    repeated = attempts > 1
    if not repeated.any():
        return math.nan
    differing_pairs = 2 * successes * (attempts - successes)
    all_pairs = attempts * (attempts - 1)
    return float((differing_pairs[repeated] / all_pairs[repeated]).mean())


def tasks_needed(differences: Floats, effect: float) -> float:
    """Return how many tasks it takes to find a difference of `effect`, if tasks vary as these do (Connor's formula)."""
    if abs(effect) < _SMALLEST_EFFECT or not differences.any():
        return math.nan
    mean_square = max(float((differences**2).mean()), effect**2)
    for_significance = NormalDist().inv_cdf(1 - ALPHA / 2) * math.sqrt(mean_square)
    for_power = NormalDist().inv_cdf(POWER) * math.sqrt(mean_square - effect**2)
    return math.ceil((for_significance + for_power) ** 2 / effect**2)


class Repeats(NamedTuple):
    """The runs behind each difference in a measure. Each array has the shape (tasks, measures)."""

    runs_a: Floats
    runs_b: Floats
    squares: Floats  # the squared distances of the runs from their own system's mean on the task, summed


def _variance_of_total(differences: Floats, repeats: Repeats | None) -> Floats:
    """Return the variance of each column's total if its true mean is zero: the larger of two, as in `success_p`."""
    if_signs_flip: Floats = np.nansum(differences**2, axis=0)
    if repeats is None:
        return if_signs_flip
    runs = repeats.runs_a + repeats.runs_b
    within_systems = ratio(repeats.squares * runs, repeats.runs_a * repeats.runs_b)
    if_runs_are_permuted = np.nansum(ratio(within_systems + differences**2, runs - 1), axis=0)
    larger: Floats = np.maximum(if_signs_flip, if_runs_are_permuted)
    return larger


def paired_effects(differences: Floats, repeats: Repeats | None = None) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the mean, its margin, the mean in standard deviations, and p, for each column of (tasks, measures).

    A task whose difference is NaN is left out. p is the normal form of `success_p`, which heavy tails cannot inflate.
    Without `repeats`, it is valid only if both systems have equally many runs of each task.
    """
    from scipy.special import ndtr, stdtrit

    tasks = (~np.isnan(differences)).sum(axis=0)
    total = np.nansum(differences, axis=0)
    mean = ratio(total, tasks)
    spread = np.sqrt(ratio(np.nansum((differences - mean) ** 2, axis=0), tasks - 1))
    error = np.sqrt(ratio(_variance_of_total(differences - mean, repeats), tasks * (tasks - 1)))
    margin = stdtrit(tasks - 1, 1 - ALPHA / 2) * error
    z_value = ratio(np.abs(total), np.sqrt(_variance_of_total(differences, repeats)))
    return mean, margin, ratio(mean, spread), 2 * ndtr(-z_value)
