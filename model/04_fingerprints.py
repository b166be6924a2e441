"""Can behaviour predict success? Each run's out-of-fold SHAP values are its fingerprint.

python model/04_fingerprints.py [--folds stratified]
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import Any

from data.features import FEATURE_NAMES
from data.health import log_caveats
from metrics.auc import auc
from metrics.fingerprints import RUN_COLUMNS, vectors, with_tasks
from metrics.folds import assign_folds
from metrics.predictor_scores import draw_scores, log_scores, score_each_system, score_predictors, too_few_outcomes
from metrics.resampling import shuffle_outcomes, task_codes
from trajlab import plots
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
REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1}
SHUFFLES = 10  # refits on shuffled outcomes, for the floors of AUC and BCM
FOLD_SEEDS = 10  # refits on other folds, the main fit included
MAX_PLOTTED = 5000


@dataclass(frozen=True)
class Data:
    features: Floats
    outcomes: Floats  # NaN where ungraded: such runs get a fingerprint, but train and test nothing
    tasks: Ints
    grouped: bool


@dataclass(frozen=True)
class CrossFit:
    outcomes: Floats
    folds: Ints
    probability: Floats
    shap: Floats  # (runs, features), in log-odds
    base: Floats  # the expected log-odds of the run's model
    gain: Floats


def fit(features: Floats, outcomes: Floats, seed: int) -> Any:
    import lightgbm

    leaf_size = int(np.clip(len(outcomes) // 8, 2, LEAF_SIZE))
    settings = LIGHTGBM | REPRODUCIBLE | {"seed": seed, "min_data_in_leaf": leaf_size}
    return lightgbm.train(settings, lightgbm.Dataset(features, outcomes), TREES)


def cross_fit(variant: tuple[int, bool], data: Data) -> CrossFit:
    seed, shuffled = variant
    outcomes, chance = data.outcomes, np.random.default_rng(seed)
    for _ in range(100 * shuffled):  # again in the rare case that a shuffle leaves an outcome too few tasks
        outcomes = shuffle_outcomes(data.outcomes, data.tasks, chance)
        if not too_few_outcomes(outcomes, data.tasks):
            break
    folds = assign_folds(outcomes, data.tasks, FOLDS, seed, data.grouped)
    probability, gain = np.zeros(len(folds)), np.zeros(len(FEATURE_NAMES))
    contributions = np.zeros((len(folds), len(FEATURE_NAMES) + 1))
    for fold in np.unique(folds):
        train, test = (folds != fold) & ~np.isnan(outcomes), folds == fold
        model = fit(data.features[train], outcomes[train], seed)
        probability[test] = model.predict(data.features[test], num_threads=1)
        # LightGBM's own TreeSHAP, which is also what the shap package calls. The last column is the base.
        contributions[test] = model.predict(data.features[test], pred_contrib=True, num_threads=1)
        gain += model.feature_importance("gain")
    return CrossFit(outcomes, folds, probability, contributions[:, :-1], contributions[:, -1], gain)


def best_threshold(outcomes: Floats, probability: Floats) -> float:
    """The one with the highest balanced accuracy."""
    from sklearn.metrics import roc_curve

    if len(set(outcomes)) < 2:
        return 0.5
    false_rate, true_rate, thresholds = roc_curve(outcomes, probability)
    return float(thresholds[1 + np.argmax((true_rate - false_rate)[1:])])


def fit_threshold(fold: int, data: Data, folds: Ints, seed: int) -> float:
    """From the training folds alone, each predicted by the other three: a model is too sure of what it has seen."""
    training = (folds != fold) & ~np.isnan(data.outcomes)
    probability = np.zeros(len(folds))
    for inner in np.unique(folds[training]):
        train, test = training & (folds != inner), training & (folds == inner)
        probability[test] = fit(data.features[train], data.outcomes[train], seed).predict(
            data.features[test], num_threads=1
        )
    return best_threshold(data.outcomes[training], probability[training])


def log_classification(job: Job, graded: pd.DataFrame, thresholds: list[float]) -> None:
    from sklearn.metrics import precision_recall_fscore_support

    outcomes, predicted = (graded["resolved"].astype(int), (graded["probability"] >= graded["threshold"]).astype(int))
    precision, recall, f1, support = precision_recall_fscore_support(outcomes, predicted, zero_division=np.nan)
    job.log.heading("Classification report")
    job.log.table(
        pd.DataFrame(
            {
                "outcome": ["unresolved", "resolved"],
                "precision": precision,
                "recall": recall,
                "f1": f1,
                "runs": support.astype(int),
            }
        )
    )
    job.log.say(
        f"Accuracy {(outcomes == predicted).mean():.3f}, "
        f"against {support.max() / support.sum():.3f} for always naming the "
        f"commoner outcome; balanced accuracy {recall.mean():.3f}, against 0.5. Each fold's threshold was fitted "
        f"for balanced accuracy on its training folds: {', '.join(map(cell, thresholds))}."
    )


def draw_shap(job: Job, data: Data, main: CrossFit) -> None:
    import shap

    shown = np.random.default_rng(job.args.seed).permutation(len(main.shap))[:MAX_PLOTTED]
    figure, axis = plots.new_figure("What moves the predicted success of a run", size=(9, 6))
    explanation = shap.Explanation(main.shap[shown], data=data.features[shown], feature_names=FEATURE_NAMES)
    np.random.seed(job.args.seed)  # shap scatters its dots with the global generator
    shap.plots.beeswarm(explanation, max_display=len(FEATURE_NAMES), ax=axis, plot_size=None, show=False, s=8)
    axis.set_xlabel(f"SHAP value in log-odds, for {len(shown):,} of {len(main.shap):,} runs")
    job.write_figure("shap_summary.png", figure)
    if len(shown) < len(main.shap):
        job.log.say(f"shap_summary.png shows a random {len(shown):,} of the {len(main.shap):,} runs.")


def run(job: Job) -> None:
    runs, seed = job.read_table("runs.csv"), job.args.seed
    table = with_tasks(job.read_table("features.csv"), runs).merge(job.read_table("text_lengths.csv"), on="run_id")
    data = Data(
        vectors(table),
        table["resolved"].to_numpy(dtype=float),
        task_codes(table["task_key"]),
        job.args.folds == "grouped",
    )
    if reason := too_few_outcomes(data.outcomes, data.tasks):
        raise NotEnoughData(reason)

    variants = [(seed + number, False) for number in range(FOLD_SEEDS)] + [
        (seed + number, True) for number in range(SHUFFLES)
    ]
    fits = list(job.map(cross_fit, variants, data, label="fitting"))
    main, reseeded, shuffled = fits[0], fits[:FOLD_SEEDS], fits[FOLD_SEEDS:]
    if not main.shap.any():
        raise NotEnoughData(not_enough("features that differ enough between runs to grow a tree", "none that do"))
    thresholds = list(job.map(fit_threshold, range(FOLDS), data, main.folds, seed, label="thresholds"))
    table = table.assign(
        fold=main.folds,
        probability=main.probability,
        base_log_odds=main.base,
        threshold=np.take(thresholds, main.folds),
    )
    is_graded = table["resolved"].notna().to_numpy()
    graded = table[is_graded]
    metrics, within = score_predictors(graded, seed)
    each_system = score_each_system(graded, seed)
    refits = pd.DataFrame(
        {"seed": variant[0], "outcomes": "shuffled" if variant[1] else "real"}
        | {
            name: auc(result.outcomes[is_graded], result.probability[is_graded], groups)
            for name, groups in (("auc", None), ("auc_within_system", graded["agent_system"]))
        }
        for variant, result in zip(variants, fits, strict=True)
    )
    importances = pd.DataFrame(
        {"feature": FEATURE_NAMES, "gain": main.gain / main.gain.sum(), "mean_abs_shap": np.abs(main.shap).mean(axis=0)}
    )
    importances = importances.sort_values("gain", ascending=False, kind="stable")

    # The rows of every array are those of shap_fingerprints.csv.
    job.write_table("shap_fingerprints.csv", table[RUN_COLUMNS].join(pd.DataFrame(main.shap, columns=FEATURE_NAMES)))
    job.write_array("oof_proba.npy", main.probability)
    job.write_array("oof_shap_matrix.npy", main.shap)
    job.write_array("reseeded_shap_matrices.npy", np.stack([result.shap for result in reseeded]))
    job.write_array("shuffled_shap_matrices.npy", np.stack([result.shap for result in shuffled]))
    job.write_table("predictions.csv", table[[*RUN_COLUMNS, "fold", "probability", "base_log_odds", "threshold"]])
    job.write_table("predictor_metrics.csv", metrics)
    job.write_table("predictor_metrics_by_system.csv", each_system)
    job.write_table("predictor_refits.csv", refits)
    job.write_table("feature_importances.csv", importances)

    how = (
        "grouped by task"
        if data.grouped
        else "stratified by run, so attempts at one task are on both sides and the AUC may be too high"
    )
    job.log.say(
        f"LightGBM on {len(graded):,} graded runs of {graded['task_key'].nunique():,} tasks, in {FOLDS} folds {how}. "
        f"{len(table) - len(graded):,} ungraded runs get a fingerprint too, but are not scored."
    )
    log_scores(job, metrics, each_system, within)
    job.log.heading("The same model, refitted")
    job.log.table(
        {"outcomes": outcomes, "fits": len(own)}
        | {
            label: f"{cell(own[name].mean())} ({cell(own[name].min())} to {cell(own[name].max())})"
            for name, label in (("auc", "pooled AUC, mean (range)"), ("auc_within_system", "within a system"))
        }
        for outcomes, own in refits.groupby("outcomes")
    )
    log_classification(job, graded, thresholds)
    job.log.heading("Feature importances")
    job.log.table(importances)
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "The pooled AUC rewards telling systems apart, which the system baseline does with no behaviour at all. "
            "The AUC within a system compares only runs of one system, and weighs each system by its pairs.",
            "The length baselines are not fitted: they call the shorter run the likelier success.",
            "The intervals resample tasks and keep the models fixed. The refits show how much the folds add to that, "
            "and what the same steps score on outcomes that were shuffled between tasks.",
            "A fingerprint says what this model made of a run, not what caused its success. If the model does not "
            "beat run length, fingerprints carry little more than that.",
        ]
    )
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
        *("shap_fingerprints.csv", "oof_proba.npy", "oof_shap_matrix.npy", "predictions.csv"),
        *("reseeded_shap_matrices.npy", "shuffled_shap_matrices.npy", "predictor_refits.csv"),
        *("predictor_metrics.csv", "predictor_metrics_by_system.csv", "feature_importances.csv"),
        *("predictor_auc.png", "shap_summary.png"),
    ),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
