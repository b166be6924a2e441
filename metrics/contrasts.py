"""Differences of means between two groups of runs, with intervals that respect tasks."""

from __future__ import annotations

from dataclasses import dataclass

from metrics.resampling import ALPHA, ratio, task_codes
from trajlab.lazy import ArrayLike, Floats, np


@dataclass(frozen=True)
class Contrast:
    """One entry for each column of the values. A column that never varies has no interval and no p-value."""

    difference: Floats
    low: Floats
    high: Floats
    p_value: Floats


def contrast(values: ArrayLike, group: ArrayLike, tasks: ArrayLike, covariates: ArrayLike | None = None) -> Contrast:
    """Group 1 minus group 0, by least squares, at equal `covariates` if given.

    The standard error is the largest of three. The task-robust one covers repeated attempts, but is too small
    for a rare event that one group happens to lack. The pooled one covers that. The last pools whole tasks.
    """
    from scipy.special import stdtr, stdtrit  # Student's t; scipy.stats takes a second to import

    measured, member, codes = np.asarray(values, dtype=float), np.asarray(group, dtype=float), task_codes(tasks)
    base = np.column_stack(
        [np.ones(len(member)), *([] if covariates is None else [np.asarray(covariates, dtype=float)])]
    )
    both = np.column_stack([member, measured])
    left = both - base @ np.linalg.lstsq(base, both, rcond=None)[0]
    left[:, np.abs(left).max(axis=0) < 1e-8] = 0  # fully explained
    side, rest = left[:, 0], left[:, 1:]
    weights = ratio(side, side @ side)
    difference = weights @ rest
    residuals = rest - np.outer(side, difference)

    def by_task(columns: Floats) -> Floats:
        sums = np.zeros((codes.max() + 1, columns.shape[1]))
        np.add.at(sums, codes, columns)
        return sums

    fewest = min(len(np.unique(codes[member == label])) for label in (0, 1))
    robust = (by_task(weights[:, None] * residuals) ** 2).sum(axis=0) * fewest / max(fewest - 1, 1)
    pooled = (weights @ weights) * (residuals**2).sum(axis=0) / max(len(member) - base.shape[1] - 1, 1)
    sizes = np.bincount(codes)[:, None]
    pooled_tasks = (by_task(weights[:, None]) ** 2).sum() * (by_task(residuals) ** 2).sum(axis=0) / (sizes**2).sum()
    error, freedom = np.sqrt(np.maximum.reduce([robust, pooled, pooled_tasks])), max(fewest - 1, 1)
    error[(error == 0) & (difference == 0)] = np.nan
    margin = stdtrit(freedom, 1 - ALPHA / 2) * error
    size = np.abs(difference) / np.maximum(error, 1e-12)
    return Contrast(difference, difference - margin, difference + margin, 2 * stdtr(freedom, -size))
