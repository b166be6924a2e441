"""Can behaviour predict success? Each run's out-of-fold SHAP values are its fingerprint.

    python model/04_fingerprints.py [--folds stratified]

LightGBM predicts each run's outcome from its features, without having seen the run's task. The run's SHAP values
say how far each feature moved that prediction. Stages 05 to 11 compare these fingerprints.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from data.features import FEATURE_NAMES
from data.health import log_caveats
from metrics.auc import auc
from metrics.enough import too_few_outcomes
from metrics.fingerprints import RUN_COLUMNS, vectors, with_tasks
from metrics.folds import assign_folds
from metrics.predictor_scores import draw_scores, log_scores, score_each_system, score_predictors
from metrics.resampling import shuffle_outcomes, task_codes
from model.openmp import check_lightgbm
from model.shap_figure import draw_swarms
from model.tree_shap import fit_trees, out_of_fold_shap
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.lazy import Floats, Ints, np, pd
from trajlab.log import cell
from trajlab.stage import Stage, add_seed

SEED = 42
FOLDS = 5
TREES = 200
LIGHTGBM = {"objective": "binary", "learning_rate": 0.05, "max_depth": 6, "num_leaves": 31}
LEAF_SIZE = 20  # LightGBM's default; smaller under 160 training runs, where it would allow hardly any split
REPRODUCIBLE = {"deterministic": True, "force_row_wise": True, "num_threads": 1, "verbose": -1}
SHUFFLES = 10  # refits on outcomes shuffled between all tasks, and as many on outcomes shuffled within each system
FOLD_SEEDS = 10  # refits on other folds, the main fit included
MANY_RUNS = 10_000  # with more, a refit is slow and differs little from the next
FEW_REFITS = 4  # of each kind, for that many runs
SHUFFLE_TRIES = 100  # in rare cases a shuffle leaves too few tasks with one outcome, and is drawn again
MAX_PLOTTED = 5000  # runs
WITHIN = "shuffled within systems"

FoldPair = tuple[int, int]  # the lower first


@dataclass(frozen=True)
class Data:
    features: Floats  # (runs, features); NaN where a run has no value
    outcomes: Floats  # NaN where ungraded: such runs get a fingerprint, but train and test nothing
    tasks: Ints
    grouped: bool  # whether all runs of a task stay in one fold
    shuffled_within: Ints | None = None  # a number for each run's system, if a shuffle is to stay within systems


@dataclass(frozen=True)
class CrossFit:
    """The predictions for all runs, each from the model that did not see its fold."""

    outcomes: Floats  # the real ones, or the shuffled ones that these models were fitted to
    folds: Ints
    probability: Floats
    shap: Floats  # (runs, features), in log-odds
    base: Floats  # the expected log-odds of the run's model
    gain: Floats  # how much each feature's splits improved the fit


def fit(features: Floats, outcomes: Floats, seed: int) -> Any:
    return fit_trees(features, outcomes, LIGHTGBM | REPRODUCIBLE, TREES, LEAF_SIZE, seed)


def shuffled_outcomes(data: Data, seed: int) -> Floats:
    """Return the outcomes, swapped between tasks so that behaviour can no longer predict them.

    Swapped within systems, they keep each system's success rate, which a model can still learn from its style.
    """
    chance = np.random.default_rng(seed)
    groups = np.zeros(len(data.tasks)) if data.shuffled_within is None else data.shuffled_within
    outcomes = data.outcomes.copy()
    for _ in range(SHUFFLE_TRIES):
        for group in np.unique(groups[~np.isnan(data.outcomes)]):
            rows = groups == group
            outcomes[rows] = shuffle_outcomes(data.outcomes[rows], data.tasks[rows], chance)
        if not too_few_outcomes(outcomes, data.tasks):
            break
    return outcomes


def cross_fit(variant: tuple[int, bool], data: Data) -> CrossFit:
    """Fit a model for each fold. `variant` is the seed of the folds, and whether to shuffle the outcomes first."""
    seed, is_shuffled = variant
    outcomes = shuffled_outcomes(data, seed) if is_shuffled else data.outcomes
    folds = assign_folds(outcomes, data.tasks, FOLDS, seed, data.grouped)
    result = out_of_fold_shap(fit, data.features, outcomes, folds, seed)
    return CrossFit(outcomes, folds, result.probability, result.shap, result.base, result.gain)


def best_threshold(outcomes: Floats, probability: Floats) -> float:
    """Return the probability above which calling a run resolved gives the highest balanced accuracy."""
    from sklearn.metrics import roc_curve

    if len(set(outcomes)) < 2:
        return 0.5
    false_rate, true_rate, thresholds = roc_curve(outcomes, probability)
    # The curve's first threshold is infinite, and would call no run resolved.
    best = 1 + np.argmax((true_rate - false_rate)[1:])
    return float(thresholds[best])


def predict_without(pair: FoldPair, data: Data, folds: Ints, seed: int) -> Floats:
    """Return the probabilities of the runs in two folds, from a model that saw neither. Other runs get NaN."""
    held_out = np.isin(folds, pair)
    train = ~held_out & ~np.isnan(data.outcomes)
    model = fit(data.features[train], data.outcomes[train], seed)
    probability = np.full(len(folds), np.nan)
    probability[held_out] = model.predict(data.features[held_out], num_threads=1)
    return probability


def fit_threshold(
    fold: int, data: Data, folds: Ints, seed: int, predicted: Mapping[FoldPair, Floats] | None = None
) -> float:
    """Return the threshold for one fold, chosen on its training folds alone.

    A model is too sure of the runs that it has seen, so each training fold is predicted by the other ones.
    `predicted` holds the results of `predict_without`, if the caller has them.
    """
    training = (folds != fold) & ~np.isnan(data.outcomes)
    probability = np.zeros(len(folds))
    for inner_fold in np.unique(folds[training]).tolist():
        pair = (min(fold, inner_fold), max(fold, inner_fold))
        of_pair = predicted[pair] if predicted else predict_without(pair, data, folds, seed)
        probability[folds == inner_fold] = of_pair[folds == inner_fold]
    return best_threshold(data.outcomes[training], probability[training])


def fit_thresholds(job: Job, data: Data, folds: Ints) -> list[float]:
    """Return each fold's threshold. The model without two folds serves the thresholds of both."""
    seed = job.args.seed
    pairs = list(combinations(range(FOLDS), 2))
    predicted = dict(zip(pairs, job.map(predict_without, pairs, data, folds, seed, label="thresholds"), strict=True))
    return [fit_threshold(fold, data, folds, seed, predicted) for fold in range(FOLDS)]


def fit_all(job: Job, data: Data, systems: Ints) -> dict[str, list[CrossFit]]:
    """Return the fits on each kind of outcomes. The first on the real outcomes is the main one.

    The others show how much other folds, chance alone, and unequal success rates alone move its results.
    """
    fold_seeds = FOLD_SEEDS
    shuffles = SHUFFLES
    if len(systems) > MANY_RUNS:
        fold_seeds = shuffles = FEW_REFITS
        job.log.say(f"With over {MANY_RUNS:,} runs, there are {FEW_REFITS} fits of each kind.")
    reseedings = [(job.args.seed + number, False) for number in range(fold_seeds)]
    shufflings = [(job.args.seed + number, True) for number in range(shuffles)]
    fits = {
        "real": list(job.map(cross_fit, reseedings, data, label="fitting")),
        "shuffled": list(job.map(cross_fit, shufflings, data, label="shuffling")),
    }
    if systems.max() == 0:
        fits[WITHIN] = fits["shuffled"]  # with one system, the two shuffles are the same
    else:
        by_system = replace(data, shuffled_within=systems)
        fits[WITHIN] = list(job.map(cross_fit, shufflings, by_system, label="shuffling within systems"))
    return fits


def score_refits(table: pd.DataFrame, fits: dict[str, list[CrossFit]], first_seed: int) -> pd.DataFrame:
    """Return the two AUCs of every fit, each against the outcomes that it was fitted to."""
    is_graded = table["resolved"].notna().to_numpy()
    systems = task_codes(table["agent_system"][is_graded])
    rows = []
    for kind, results in fits.items():
        for seed, result in enumerate(results, first_seed):
            outcomes = result.outcomes[is_graded]
            probability = result.probability[is_graded]
            rows.append(
                {
                    "seed": seed,
                    "outcomes": kind,
                    "auc": auc(outcomes, probability),
                    "auc_within_system": auc(outcomes, probability, systems),
                }
            )
    return pd.DataFrame(rows)


def feature_importances(main: CrossFit) -> pd.DataFrame:
    importances = pd.DataFrame(
        {"feature": FEATURE_NAMES, "gain": main.gain / main.gain.sum(), "mean_abs_shap": np.abs(main.shap).mean(axis=0)}
    )
    return importances.sort_values("gain", ascending=False, kind="stable")


def log_data(job: Job, table: pd.DataFrame, graded: pd.DataFrame, grouped: bool) -> None:
    if grouped:
        how = "grouped by task"
    else:
        how = "stratified by run, so attempts at one task are on both sides and the AUC may be too high"
    job.log.say(
        f"LightGBM on {len(graded):,} graded runs of {graded['task_key'].nunique():,} tasks, in {FOLDS} folds {how}. "
        f"{len(table) - len(graded):,} ungraded runs get a fingerprint too, but are not scored."
    )


def mean_and_range(values: pd.Series[float]) -> str:
    return f"{cell(values.mean())} ({cell(values.min())} to {cell(values.max())})"


def log_refits(job: Job, refits: pd.DataFrame) -> None:
    job.log.heading("The same model, refitted")
    job.log.table(
        {
            "outcomes": outcomes,
            "fits": len(fits),
            "pooled AUC, mean (range)": mean_and_range(fits["auc"]),
            "within a system": mean_and_range(fits["auc_within_system"]),
        }
        for outcomes, fits in refits.groupby("outcomes")
    )


def log_classification(job: Job, graded: pd.DataFrame, thresholds: list[float]) -> None:
    from sklearn.metrics import precision_recall_fscore_support

    outcomes = graded["resolved"].astype(int)
    predicted = (graded["probability"] >= graded["threshold"]).astype(int)
    precision, recall, f1, support = precision_recall_fscore_support(
        outcomes, predicted, average=None, zero_division=np.nan
    )
    report = {
        "outcome": ["unresolved", "resolved"],
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "runs": support.astype(int),
    }
    accuracy = (outcomes == predicted).mean()
    commoner_share = support.max() / support.sum()
    job.log.heading("Classification report")
    job.log.table(pd.DataFrame(report))
    job.log.say(
        f"Accuracy {accuracy:.3f}, against {commoner_share:.3f} for always naming the commoner outcome; "
        f"balanced accuracy {recall.mean():.3f}, against 0.5. Each fold's threshold was fitted "
        f"for balanced accuracy on its training folds: {', '.join(map(cell, thresholds))}."
    )


def log_how_to_read(job: Job) -> None:
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "The pooled AUC rewards telling systems apart, which the system baseline does with no behaviour at all. "
            "The AUC within a system compares only runs of one system, and weighs each system by its pairs.",
            "The length baselines are not fitted: they call the shorter run the likelier success.",
            "The intervals resample tasks. Those of fitted predictors are widened, since every outcome also trains "
            "the models of the other folds. Those of the gains are stretched to hold for every refit.",
            "The refits also show what the same steps score on shuffled outcomes. Shuffled within systems, the "
            "outcomes keep each system's success rate, and the pooled AUC shows what that alone is worth.",
            "A fingerprint says what this model made of a run, not what caused its success. If the model does not "
            "beat run length, fingerprints carry little more than that.",
        ]
    )


def draw_shap(job: Job, data: Data, main: CrossFit) -> None:
    chance = np.random.default_rng(job.args.seed)
    shown = chance.permutation(len(main.shap))[:MAX_PLOTTED]
    figure, axis = draw_swarms(main.shap[shown], data.features[shown], FEATURE_NAMES, chance)
    axis.set_xlabel(f"SHAP value in log-odds, for {len(shown):,} of {len(main.shap):,} runs")
    job.write_figure("shap_summary.png", figure)
    if len(shown) < len(main.shap):
        job.log.say(f"shap_summary.png shows a random {len(shown):,} of the {len(main.shap):,} runs.")


def run(job: Job) -> None:
    seed = job.args.seed
    runs = job.read_table("runs.csv")
    table = with_tasks(job.read_table("features.csv"), runs)
    table = table.merge(job.read_table("text_lengths.csv"), on="run_id")
    data = Data(
        features=vectors(table),
        outcomes=table["resolved"].to_numpy(dtype=float),
        tasks=task_codes(table["task_key"]),
        grouped=job.args.folds == "grouped",
    )
    if reason := too_few_outcomes(data.outcomes, data.tasks):
        raise NotEnoughData(reason)

    fits = fit_all(job, data, task_codes(table["agent_system"]))
    main = fits["real"][0]
    if not main.shap.any():
        raise NotEnoughData(not_enough("features that differ enough between runs to grow a tree", "none that do"))
    thresholds = fit_thresholds(job, data, main.folds)

    table = table.assign(
        fold=main.folds,
        probability=main.probability,
        base_log_odds=main.base,
        threshold=np.take(thresholds, main.folds),
    )
    graded = table[table["resolved"].notna()]
    metrics, within = score_predictors(graded, seed)
    each_system = score_each_system(graded, seed)
    refits = score_refits(table, fits, seed)
    importances = feature_importances(main)

    # The rows of every array are those of shap_fingerprints.csv.
    job.write_table("shap_fingerprints.csv", table[RUN_COLUMNS].join(pd.DataFrame(main.shap, columns=FEATURE_NAMES)))
    job.write_array("oof_proba.npy", main.probability)
    job.write_array("oof_shap_matrix.npy", main.shap)
    job.write_array("reseeded_shap_matrices.npy", np.stack([result.shap for result in fits["real"]]))
    job.write_array("shuffled_shap_matrices.npy", np.stack([result.shap for result in fits["shuffled"]]))
    job.write_array("system_shuffled_shap_matrices.npy", np.stack([result.shap for result in fits[WITHIN]]))
    job.write_table("predictions.csv", table[[*RUN_COLUMNS, "fold", "probability", "base_log_odds", "threshold"]])
    job.write_table("predictor_metrics.csv", metrics)
    job.write_table("predictor_metrics_by_system.csv", each_system)
    job.write_table("predictor_refits.csv", refits)
    job.write_table("feature_importances.csv", importances)

    log_data(job, table, graded, data.grouped)
    real_refits = refits[refits["outcomes"] == "real"]
    log_scores(job, metrics, each_system, within, real_refits["auc_within_system"].tolist())
    log_refits(job, refits)
    log_classification(job, graded, thresholds)
    job.log.heading("Feature importances")
    job.log.table(importances)
    log_how_to_read(job)
    log_caveats(job.log, runs)
    draw_scores(job, metrics)
    draw_shap(job, data, main)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folds",
        choices=("grouped", "stratified"),
        default="grouped",
        help="grouped keeps a task in one fold (default); stratified is tbf-eval's way",
    )
    add_seed(parser, SEED)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "03_features": ("features.csv", "text_lengths.csv")},
    writes=(
        "shap_fingerprints.csv",
        "oof_proba.npy",
        "oof_shap_matrix.npy",
        "predictions.csv",
        "reseeded_shap_matrices.npy",
        "shuffled_shap_matrices.npy",
        "system_shuffled_shap_matrices.npy",
        "predictor_refits.csv",
        "predictor_metrics.csv",
        "predictor_metrics_by_system.csv",
        "feature_importances.csv",
        "predictor_auc.png",
        "shap_summary.png",
    ),
    add_arguments=add_arguments,
    check_machine=check_lightgbm,
)

if __name__ == "__main__":
    STAGE.main()
