"""Out-of-fold SHAP values from LightGBM. Stages 04 and 50 share the method, and each keeps its own settings.

A run's SHAP values say how far each feature moved the model's log-odds of success for that run. "Out of fold"
means that they come from a model that was trained without the run's fold.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from model.leaf_shap import explain
from trajlab.lazy import Floats, Ints, np

MIN_LEAVES = 8  # with few runs the leaves shrink until this many fit, or a tree could hardly split at all
MIN_LEAF_SIZE = 2


@dataclass(frozen=True)
class OutOfFold:
    probability: Floats  # of success, for each run
    contributions: Floats  # (runs, features + 1), in log-odds: the SHAP values, and then the base
    gain: Floats  # how much each feature's splits improved the fit, summed over the folds' models

    @property
    def shap(self) -> Floats:
        return self.contributions[:, :-1]

    @property
    def base(self) -> Floats:
        """The log-odds that each run's model expects before it sees any feature."""
        return self.contributions[:, -1]

    @property
    def log_odds(self) -> Floats:
        log_odds: Floats = self.contributions.sum(axis=1)
        return log_odds


def fit_trees(
    features: Floats, outcomes: Floats, settings: Mapping[str, object], trees: int, leaf_size: int, seed: int
) -> Any:
    """Return a trained LightGBM model. `leaf_size` is the fewest runs in a leaf, if there are enough runs."""
    import lightgbm

    fewest_in_leaf = int(np.clip(len(outcomes) // MIN_LEAVES, MIN_LEAF_SIZE, leaf_size))
    all_settings = {**settings, "seed": seed, "min_data_in_leaf": fewest_in_leaf}
    # Without the last argument, LightGBM would write the finished model out as text and read it in again.
    return lightgbm.train(all_settings, lightgbm.Dataset(features, outcomes), trees, keep_training_booster=True)


def out_of_fold_shap(
    fit: Callable[[Floats, Floats, int], Any], features: Floats, outcomes: Floats, folds: Ints, seed: int
) -> OutOfFold:
    """Explain each fold's runs with a model that `fit(features, outcomes, seed)` trains on the other folds.

    An ungraded run, whose outcome is NaN, trains nothing but is explained like any other.
    """
    run_count, feature_count = features.shape
    contributions = np.zeros((run_count, feature_count + 1))
    gain = np.zeros(feature_count)
    for fold in np.unique(folds):
        train = (folds != fold) & ~np.isnan(outcomes)
        test = folds == fold
        model = fit(features[train], outcomes[train], seed)
        contributions[test] = explain(model, features[test])
        gain += model.feature_importance("gain")
    probability = 1 / (1 + np.exp(-contributions.sum(axis=1)))
    return OutOfFold(probability, contributions, gain)
