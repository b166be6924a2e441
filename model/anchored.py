"""Logistic regression that starts from how much the agent wrote, and lets other features move it only on evidence.

With a few hundred runs, dozens of free features do worse than that one signal. Their penalty is fixed, so they
count for more as the runs grow in number.
"""

from __future__ import annotations

from dataclasses import dataclass

from metrics.resampling import ratio
from trajlab.lazy import Floats, Ints, Mask, np, pd

ANCHOR = ("text_length", "thought_length", "doubt_words")
C = 0.0005
FREE = 30.0  # the anchor and the systems' intercepts are scaled by this, which all but lifts their penalty
CLIP = 3.0


@dataclass(frozen=True)
class Table:
    values: Floats  # log(1 + x); NaN where a run lacks the feature
    anchor: Mask
    systems: Ints

    @classmethod
    def of(cls, features: pd.DataFrame, systems: Ints) -> Table:
        return cls(np.log1p(features.to_numpy(float)), features.columns.isin(ANCHOR), systems)


def _standardised(table: Table, train: Mask) -> Floats:
    """Within each system, by its training runs, since scaffolds differ far more than outcomes do."""
    scaled = np.zeros(table.values.shape)
    for system in np.unique(table.systems):
        own = table.systems == system
        seen = table.values[own & train]
        counts = (~np.isnan(seen)).sum(axis=0)
        mean = ratio(np.nansum(seen, axis=0), counts)
        spread = np.sqrt(ratio(np.nansum((seen - mean) ** 2, axis=0), counts))
        scaled[own] = np.nan_to_num(ratio(table.values[own] - mean, np.where(spread > 1e-9, spread, 0)))
    return np.clip(scaled, -CLIP, CLIP)


def fit_and_score(table: Table, outcomes: Floats, train: Mask) -> tuple[Floats, Floats]:
    """For every run: the log-odds that its features add, and those of its system."""
    from sklearn.linear_model import LogisticRegression

    train = train & ~np.isnan(outcomes)
    scaled = _standardised(table, train)
    if len(set(outcomes[train])) < 2 or not scaled[train].any():
        return np.zeros(len(train)), np.zeros(len(train))
    own = np.column_stack([scaled, FREE * scaled[:, table.anchor].mean(axis=1)])
    systems = FREE * (table.systems[train, None] == np.arange(table.systems.max() + 1))
    model = LogisticRegression(C=C, solver="newton-cholesky").fit(
        np.column_stack([own[train], systems]), outcomes[train]
    )
    weights, intercepts = np.split(model.coef_[0], [own.shape[1]])
    return own @ weights, FREE * intercepts[table.systems] + model.intercept_[0]


def out_of_fold(table: Table, outcomes: Floats, folds: Ints) -> tuple[Floats, Floats]:
    scores = np.zeros((2, len(folds)))
    for fold in np.unique(folds):
        scores[:, folds == fold] = np.array(fit_and_score(table, outcomes, folds != fold))[:, folds == fold]
    return scores[0], scores[1]
