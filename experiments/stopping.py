"""Rules that stop a run early, each chosen on training folds and scored on the rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from model.anchored import Table, fit_and_score
from trajlab.lazy import Floats, Ints, Mask, np


@dataclass(frozen=True)
class Runs:
    outcomes: Floats
    steps: Floats
    systems: Ints
    folds: Ints


@dataclass(frozen=True)
class Prefixes:
    """Of the runs that are still going after k steps."""

    rows: Ints
    table: Table

    def log_odds(self, runs: Runs, train: Mask) -> Floats:
        """Without the system's share, or the rule would just stop the weakest system. Infinite for an ended run."""
        scores = np.full(len(train), np.inf)
        scores[self.rows] = fit_and_score(self.table, runs.outcomes[self.rows], train[self.rows])[0]
        return scores


def _threshold(scores: Floats, outcomes: Floats, max_loss: float) -> float:
    """The highest below which no more than that share of the successes lie."""
    successes = np.sort(scores[outcomes == 1])
    return float(successes[min(int(max_loss * len(successes)), len(successes) - 1)]) if len(successes) else -np.inf


def by_prediction(runs: Runs, prefixes: Mapping[int, Prefixes], max_loss: float) -> tuple[Floats, list[int]]:
    """The step at which each run is stopped, or its own length; and the k that each fold chose.

    The rule looks once, at step k, and stops the runs below a threshold. Inner folds of the training runs give both.
    """
    stopped, chosen = runs.steps.copy(), []
    for fold in np.unique(runs.folds):
        train, savings, thresholds = runs.folds != fold, {}, {}
        for k, own in prefixes.items():
            inner = np.full(len(train), np.inf)
            for other in np.unique(runs.folds[train]):
                inner[runs.folds == other] = own.log_odds(runs, train & (runs.folds != other))[runs.folds == other]
            thresholds[k] = _threshold(inner[train], runs.outcomes[train], max_loss)
            savings[k] = (runs.steps - k)[inner < thresholds[k]].sum()
        chosen.append(k := max(savings, key=savings.__getitem__))
        stopped[~train & (prefixes[k].log_odds(runs, train) < thresholds[k])] = k
    return stopped, chosen


def by_step_cap(runs: Runs, max_loss: float) -> Floats:
    """The baseline: for each system, the lowest cap that keeps that share of its training successes."""
    stopped = runs.steps.copy()
    for fold in np.unique(runs.folds):
        for system in np.unique(runs.systems):
            train, test = ((runs.systems == system) & side for side in (runs.folds != fold, runs.folds == fold))
            stopped[test] = np.minimum(
                runs.steps[test], -_threshold(-runs.steps[train], runs.outcomes[train], max_loss)
            )
    return stopped
