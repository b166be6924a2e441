"""Logistic regression that starts from how much the agent wrote, and lets other features move it only on evidence.

With a few hundred runs, dozens of free features predict worse than that one signal, which is called the anchor.
So the other features are held back by a strong penalty. It is fixed, and so they count for more as the runs grow
in number.
"""

from __future__ import annotations

from dataclasses import dataclass

from metrics.resampling import ratio
from model.logistic import l2_regression
from trajlab.lazy import Floats, Ints, Mask, np, pd

ANCHOR = ("text_length", "thought_length", "doubt_words")
C = 0.0005  # scikit-learn's inverse strength of the penalty
FREE = 30.0  # the anchor and the systems' intercepts are scaled by this, which all but lifts their penalty
CLIP = 3.0  # standard deviations
MIN_SPREAD = 1e-9  # a feature that varies less within a system is constant there, but for rounding


@dataclass(frozen=True)
class Table:
    values: Floats  # (runs, features), on a logarithmic scale; NaN where a run has no value
    anchor: Mask  # which features belong to the anchor
    systems: Ints  # a number for each run's system

    @classmethod
    def of(cls, features: pd.DataFrame, systems: Ints) -> Table:
        """Tame long tails with log(1 + x). A negative value becomes the mirror image, -log(1 + |x|)."""
        values = features.to_numpy(float)
        logarithms = np.copysign(np.log1p(np.abs(values)), values)
        return cls(logarithms, features.columns.isin(ANCHOR), systems)


def _standardised(table: Table, train: Mask) -> Floats:
    """Return the values in standard deviations from the mean of their system's training runs.

    Each system is scaled alone, since scaffolds differ far more than outcomes do. A missing value becomes the mean.
    """
    from scipy.sparse import csc_array

    runs = len(train)
    # A product with this matrix of (systems, runs) sums over each system's training runs.
    sum_by_system = csc_array((train.astype(float), table.systems, np.arange(runs + 1)))
    is_missing = np.isnan(table.values)
    counts = sum_by_system @ ~is_missing
    means = ratio(sum_by_system @ np.where(is_missing, 0, table.values), counts)
    deviations = table.values - means[table.systems]
    deviations[np.isnan(deviations)] = 0
    spreads = np.sqrt(ratio(sum_by_system @ deviations**2, counts))
    spreads = np.where(spreads > MIN_SPREAD, spreads, np.inf)  # This scales a constant feature to 0.
    return np.clip(deviations / spreads[table.systems], -CLIP, CLIP)


def fit_and_score(table: Table, outcomes: Floats, train: Mask) -> tuple[Floats, Floats]:
    """Fit on the `train` runs. Return, for every run, the log-odds that its features add and those of its system."""
    from sklearn import config_context

    train = train & ~np.isnan(outcomes)
    scaled = _standardised(table, train)
    if len(set(outcomes[train])) < 2 or not scaled[train].any():
        return np.zeros(len(train)), np.zeros(len(train))
    anchor = FREE * scaled[:, table.anchor].mean(axis=1)
    predictors = np.column_stack([scaled, anchor])
    is_of_system = table.systems[train, None] == np.arange(table.systems.max() + 1)  # (training runs, systems)
    design = np.column_stack([predictors[train], FREE * is_of_system])
    with config_context(assume_finite=True, skip_parameter_validation=True):  # The checks take a fifth of a small fit.
        model = l2_regression(C).fit(design, outcomes[train])
    weights, intercepts = np.split(model.coef_[0], [predictors.shape[1]])
    from_features = predictors @ weights
    from_system = FREE * intercepts[table.systems] + model.intercept_[0]
    return from_features, from_system


def out_of_fold(table: Table, outcomes: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """Return the two scores of `fit_and_score`, each run's from a model that was fitted without its fold."""
    from_features = np.zeros(len(folds))
    from_system = np.zeros(len(folds))
    for fold in np.unique(folds):
        held_out = folds == fold
        feature_scores, system_scores = fit_and_score(table, outcomes, ~held_out)
        from_features[held_out] = feature_scores[held_out]
        from_system[held_out] = system_scores[held_out]
    return from_features, from_system
