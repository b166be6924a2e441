"""Do more features predict success better? Process, waste, edits, tests, text and patch, beside run length.

    python model/50_extended.py

The features are those of model/extended_features.py, with stage 21's graph measures and stage 30's redundant steps.
Two models are fitted: the logistic regression of model/anchored.py, and trees like those of stage 04.
"""

from __future__ import annotations

from typing import Any

from data.feature_checks import check_no_clash
from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from judge.ledger import OFFLINE
from judge.tables import COVERAGE, FLAGS, read_judgements
from judge.verdicts import Category
from metrics.auc import Auc, auc
from metrics.enough import too_few_outcomes
from metrics.fingerprints import bcm_row, show_bcm
from metrics.folds import assign_folds
from metrics.predictor_scores import (
    BEATS_LENGTH,
    against_chance,
    draw_scores,
    gains_over_length,
    log_gains,
    score_predictors,
    show_auc,
)
from metrics.resampling import task_codes
from model.anchored import ANCHOR, Table, out_of_fold
from model.extended_features import patch_features, step_features
from model.openmp import check_lightgbm
from model.tree_shap import fit_trees, out_of_fold_shap
from trajlab.errors import NotEnoughData
from trajlab.job import Job
from trajlab.lazy import Floats, Ints, np, pd
from trajlab.log import cell
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed

SEED = 42
FOLDS = 5
FOLD_SEEDS = 10  # the regression is fitted on this many different splits into folds
MANY_RUNS = 10_000  # with more, a fit is slow and differs little from the next
FEW_FOLD_SEEDS = 4  # for that many runs
# The fingerprints come from trees with stage 04's settings, so that the two BCMs can be compared. The predictor
# itself centres every system on its own mean, which would make every BCM zero.
TREES = 200
LIGHTGBM = {"objective": "binary", "learning_rate": 0.05, "max_depth": 6, "num_leaves": 31, "max_bin": 63}
LEAF_SIZE = 20
REPRODUCIBLE = {"deterministic": True, "force_row_wise": True, "num_threads": 1, "verbose": -1}
SHOWN = 12  # the log lists this many features, the most important first
ABOUT = ["run_id", "agent_system", "resolved"]  # the columns that come before the features
BCM_COLUMNS = ("agent_system", "n", "bcm", "bcm_cross_task", "ci_low", "ci_high", "note")


def feature_row(run: Run) -> dict[str, Any]:
    from_steps = step_features(run.steps)
    from_patch = patch_features(run.patch)
    check_no_clash({"the features of the steps": list(from_steps), "patch_features()": list(from_patch)})
    return {"run_id": run.run_id, **from_steps, **from_patch}


def redundant_step_counts(job: Job) -> pd.DataFrame:
    """Return how many steps of each category the offline detector flagged, by `run_id`."""
    judgements = read_judgements(job).get(OFFLINE, {})
    columns = {}
    for category in Category:
        counts = {}
        for run_id, judgement in judgements.items():
            counts[run_id] = sum(flag.category is category for flag in judgement.flags)
        columns[f"{category}_steps"] = pd.Series(counts, dtype=float)
    return pd.DataFrame(columns)


def feature_table(job: Job) -> pd.DataFrame:
    """Return all the features, by `run_id`. None of them comes from the grading."""
    graphs = job.read_table("graph_metrics.csv").set_index("run_id").select_dtypes("number")
    graphs = graphs.drop(columns=["resolved", "total_steps"])
    store = Store(job.input(INDEX))
    table = pd.DataFrame(store.map(job, feature_row, label="features")).set_index("run_id")
    redundant = redundant_step_counts(job)
    check_no_clash(
        {
            "the features of data/features.py or model/extended_features.py": list(table.columns),
            "stage 30's counts of redundant steps": list(redundant.columns),
            "stage 21's graph_metrics.csv": list(graphs.columns),
        }
    )
    return table.join(redundant).join(graphs).astype(float)


def fit(features: Floats, outcomes: Floats, seed: int) -> Any:
    return fit_trees(features, outcomes, LIGHTGBM | REPRODUCIBLE, TREES, LEAF_SIZE, seed)


def tree_fingerprints(features: Floats, outcomes: Floats, folds: Ints, seed: int) -> tuple[Floats, Floats]:
    """Return the out-of-fold SHAP values, and the log-odds that they add up to."""
    result = out_of_fold_shap(fit, features, outcomes, folds, seed)
    return result.shap, result.log_odds


def count_fold_seeds(job: Job, runs: int) -> int:
    if runs <= MANY_RUNS:
        return FOLD_SEEDS
    job.log.say(f"With over {MANY_RUNS:,} runs, the regression is fitted on {FEW_FOLD_SEEDS} splits into folds.")
    return FEW_FOLD_SEEDS


def score_models(graded: pd.DataFrame, seed_aucs: list[float], seed: int) -> tuple[pd.DataFrame, dict[str, Auc]]:
    """Return the table of AUCs, and each predictor's AUC within a system with its resamples.

    The regression has two scores. `pooled` includes the system's intercept, and gives its pooled AUC. `extended`
    leaves the intercept out, and gives its AUC within a system, where the intercept would only add the folds' noise.
    """
    metrics, within = score_predictors(graded, seed, ("extended", "pooled", "extended_trees"))
    metrics = metrics.set_index("predictor")
    pooled_columns = ["auc", "auc_ci_low", "auc_ci_high"]
    metrics.loc["extended", pooled_columns] = metrics.loc["pooled", pooled_columns]
    metrics.loc["extended", "auc_within_system_mean_of_seeds"] = np.mean(seed_aucs)
    for baseline, (gain, low, high) in gains_over_length(within, "extended", seed_aucs).items():
        metrics.loc["extended", f"gain_over_{baseline}"] = gain
        metrics.loc["extended", f"gain_over_{baseline}_ci_low"] = low
        metrics.loc["extended", f"gain_over_{baseline}_ci_high"] = high
    return metrics.drop(index="pooled").reset_index(), within


def log_models(
    job: Job, metrics: pd.DataFrame, within: dict[str, Auc], seed_aucs: list[float], feature_count: int
) -> None:
    job.log.say(
        f"{feature_count} features of {metrics['n'].iloc[0]:,} graded runs, in {FOLDS} folds grouped by task. "
        f"extended is a logistic regression, scaled within systems, that leans on {', '.join(ANCHOR)}; "
        "extended_trees is LightGBM. "
        f"The AUCs are of the first fold seed. The intervals of the gains hold for all {len(seed_aucs)}."
    )
    job.log.table(
        {
            "predictor": row["predictor"],
            "pooled": show_auc(row, "auc"),
            "within a system": show_auc(row, "auc_within_system"),
        }
        for row in metrics.to_dict("records")
    )
    verdict = log_gains(job, within, "extended", seed_aucs)
    job.finding(
        f"Within a system, a model of {feature_count} features {against_chance(within['extended'], seed_aucs)}. "
        f"The number of steps alone scores {cell(within['steps'].value)} and the length of the text "
        f"{cell(within['text_length'].value)}, and the model is {verdict}.",
        Rank.SECONDARY if verdict == BEATS_LENGTH else Rank.DETAIL,
    )


def log_bcm(job: Job, runs: pd.DataFrame, shap: pd.DataFrame) -> None:
    """Write and log each system's BCM on the extended fingerprints. Both tables are indexed by `run_id`."""
    rows = []
    for system, system_runs in runs.groupby("agent_system"):
        points = shap.loc[system_runs.index].to_numpy()
        rows.append({"agent_system": system, **bcm_row(points, system_runs["task_key"], job.args.seed)})
    job.write_table("extended_bcm.csv", rows, BCM_COLUMNS)

    job.log.heading("Fingerprints and BCM on the extended set")
    job.log.table({"system": row["agent_system"], "runs": row["n"], "BCM across tasks": show_bcm(row)} for row in rows)
    most_important = shap.abs().mean().nlargest(SHOWN)
    job.log.table({"feature": name, "mean |SHAP|": size} for name, size in most_important.items())
    job.log.say(
        "These come from extended_trees. As in stage 05, a BCM also measures a system's distance from the others."
    )


def run(job: Job) -> None:
    seed = job.args.seed
    all_runs = job.read_table("runs.csv")
    features = feature_table(job)
    runs = all_runs.set_index("run_id").loc[features.index, ["agent_system", "resolved", "task_key"]]
    about_runs = runs.reset_index()[ABOUT]
    job.write_table("extended_features.csv", about_runs.join(features, on="run_id"))

    outcomes = runs["resolved"].to_numpy(float)
    tasks = task_codes(runs["task_key"])
    systems = task_codes(runs["agent_system"])
    is_graded = ~np.isnan(outcomes)
    if reason := too_few_outcomes(outcomes, tasks):
        raise NotEnoughData(reason)

    # The regression is fitted for every fold seed, and the trees only for the first.
    table = Table.of(features, systems)
    splits = [assign_folds(outcomes, tasks, FOLDS, seed + number) for number in range(count_fold_seeds(job, len(runs)))]
    fits = [out_of_fold(table, outcomes, folds) for folds in splits]
    seed_aucs = [auc(outcomes[is_graded], scores[is_graded], systems[is_graded]) for scores, _ in fits]
    from_features, from_system = fits[0]
    shap, tree_scores = tree_fingerprints(features.to_numpy(), outcomes, splits[0], seed)
    fingerprints = pd.DataFrame(shap, features.index, features.columns)

    runs = runs.assign(
        fold=splits[0], extended=from_features, pooled=from_features + from_system, extended_trees=tree_scores
    )
    runs = runs.join(features[["total_steps", "text_length"]])
    runs["probability"] = job.read_table("predictions.csv").set_index("run_id")["probability"]
    metrics, within = score_models(runs[is_graded], seed_aucs, seed)

    job.write_table("extended_metrics.csv", metrics)
    job.write_table("extended_fingerprints.csv", about_runs.join(fingerprints, on="run_id"))

    log_models(job, metrics, within, seed_aucs, len(features.columns))
    log_bcm(job, runs, fingerprints)
    log_caveats(job.log, all_runs)
    draw_scores(job, metrics, "extended_auc.png")


STAGE = Stage(
    __file__,
    run,
    reads={
        "01_load": (INDEX, "runs.csv"),
        "04_fingerprints": ("predictions.csv",),
        "21_patterns": ("graph_metrics.csv",),
        "30_judge": (FLAGS, COVERAGE),
    },
    writes=(
        "extended_features.csv",
        "extended_metrics.csv",
        "extended_fingerprints.csv",
        "extended_bcm.csv",
        "extended_auc.png",
    ),
    add_arguments=lambda parser: add_seed(parser, SEED),
    check_machine=check_lightgbm,
)

if __name__ == "__main__":
    STAGE.main()
