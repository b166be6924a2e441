"""Cross-validation folds."""

from __future__ import annotations

from trajlab.lazy import Floats, Ints, np


def assign_folds(outcomes: Floats, tasks: Ints, folds: int, seed: int, grouped: bool = True) -> Ints:
    """A fold for every run, balanced in outcome. An ungraded run goes with its task, so it is held out too."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    graded = np.flatnonzero(~np.isnan(outcomes))
    splitter = (StratifiedGroupKFold if grouped else StratifiedKFold)(folds, shuffle=True, random_state=seed)
    tests = [graded[test] for _, test in splitter.split(graded, outcomes[graded], tasks[graded] if grouped else None)]
    fold_of_task = np.random.default_rng(seed).integers(folds, size=tasks.max() + 1)
    for fold, test in enumerate(tests):
        fold_of_task[tasks[test]] = fold
    assigned: Ints = fold_of_task[tasks]
    for fold, test in enumerate(tests):
        assigned[test] = fold
    return assigned
