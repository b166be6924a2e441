"""Two systems on the same tasks. A task's difference is B's share of successes minus A's."""

from __future__ import annotations

import math
from fractions import Fraction
from statistics import NormalDist

from metrics.resampling import ALPHA, ratio
from trajlab.lazy import Floats, np

SUBSETS = 20_000
_MAX_GRID = 5_000_000  # cells of the exact distribution; beyond it the test is by random flips


def _subset_means(differences: Floats, seed: int) -> Floats:
    """Of random halves. Tasks with one value are drawn together, so the cost does not grow with their number."""
    values, counts = np.unique(differences, return_counts=True)
    drawn = np.random.default_rng(seed).binomial(counts, 0.5, (SUBSETS, len(values)))
    return np.nan_to_num(ratio(drawn @ values, drawn.sum(axis=1)))


def sign_flip_p(differences: Floats, seed: int = 0) -> float:
    """Two-sided and exact. With one attempt on each side, it is McNemar's exact test."""
    from scipy.stats import binom

    sizes, counts = np.unique(np.abs(differences[np.abs(differences) > 1e-12]).round(12), return_counts=True)
    unit = math.lcm(*(Fraction(size).limit_denominator(10_000).denominator for size in sizes))
    if unit * (sizes @ counts) * max(1, len(sizes) - 1) > _MAX_GRID:
        means = _subset_means(differences, seed)
        return min(1.0, 2 * (1 + min((means <= 1e-12).sum(), (means >= -1e-12).sum())) / (1 + SUBSETS))
    chances = np.array([1.0])  # of each sum of the sizes that fall on one side
    for size, number in zip(sizes, counts, strict=True):
        step, grown = round(size * unit), np.zeros(len(chances) + round(size * unit) * number)
        for taken, chance in enumerate(binom.pmf(np.arange(number + 1), number, 0.5)):
            grown[taken * step : taken * step + len(chances)] += chance * chances
        chances = grown
    smaller = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(1.0, 2 * float(chances[: round(smaller * unit) + 1].sum()))


def paired_difference(differences: Floats, seed: int = 0) -> tuple[float, float, float, float]:
    """The mean, its interval, and p. The interval leaves out zero exactly when p is under ALPHA.

    It holds the shifts that the test would not reject (Hartigan's subset means). Where the test finds nothing it is
    widened to Agresti and Min's, since a few tasks that all flip one way would otherwise rule out the other.
    """
    mean, p_value, means = float(differences.mean()), sign_flip_p(differences, seed), _subset_means(differences, seed)
    low, high = np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2])
    if p_value >= ALPHA:
        tasks = len(differences) + 2
        centre = differences.sum() / tasks
        margin = NormalDist().inv_cdf(1 - ALPHA / 2) * math.sqrt(
            ((differences @ differences + 1) / tasks - centre**2) / tasks
        )
        low, high = max(-1, min(low, centre - margin, 0)), min(1, max(high, centre + margin, 0))
    elif mean > 0:  # the subsets are drawn at random and the test is exact, so they can differ at the very edge
        low = max(low, means[means > 1e-12].min())
    else:
        high = min(high, means[means < -1e-12].max())
    return mean, float(low), float(high), p_value


def pass_at(successes: Floats, attempts: Floats, k: int) -> tuple[float, float]:
    """The chance that any of k attempts succeeds, and that all do. Unbiased; every task needs k attempts."""
    from scipy.special import comb

    return float(1 - (comb(attempts - successes, k) / comb(attempts, k)).mean()), float(
        (comb(successes, k) / comb(attempts, k)).mean()
    )


def repeat_flip_rate(successes: Floats, attempts: Floats) -> float:
    """How often two attempts of one system at one task end differently. NaN without repeats."""
    repeated = attempts > 1
    rates = 2 * successes[repeated] * (attempts - successes)[repeated] / (attempts * (attempts - 1))[repeated]
    return float(rates.mean()) if repeated.any() else math.nan


def tasks_needed(differences: Floats, effect: float) -> float:
    """For 80% power to see that difference, if tasks vary as these do. Connor's formula."""
    if abs(effect) < 1e-9 or not differences.any():
        return math.nan
    z, square = NormalDist().inv_cdf, max(float((differences**2).mean()), effect**2)
    return math.ceil((z(1 - ALPHA / 2) * math.sqrt(square) + z(0.8) * math.sqrt(square - effect**2)) ** 2 / effect**2)


def paired_effects(differences: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """For each column of (tasks, measures): the mean, its margin, the mean in standard deviations, and p.

    NaN is no pair. p is the sign-flip test's normal form, which heavy tails cannot inflate.
    """
    from scipy.stats import norm, t

    tasks = (~np.isnan(differences)).sum(axis=0)
    mean = ratio(np.nansum(differences, axis=0), tasks)
    spread = np.sqrt(ratio(np.nansum((differences - mean) ** 2, axis=0), tasks - 1))
    size = ratio(np.abs(np.nansum(differences, axis=0)), np.sqrt(np.nansum(differences**2, axis=0)))
    return mean, t.ppf(1 - ALPHA / 2, tasks - 1) * ratio(spread, np.sqrt(tasks)), ratio(mean, spread), 2 * norm.sf(size)
