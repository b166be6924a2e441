"""Do more features predict success better? Process, waste, edits, tests, text and patch, beside run length.

python model/50_extended.py
"""

from __future__ import annotations

from typing import Any

from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from judge.ledger import OFFLINE
from judge.tables import COVERAGE, FLAGS, read_judgements
from judge.verdicts import Category
from metrics.auc import auc
from metrics.bcm import bcm, bcm_cross_task, bootstrap_bcm
from metrics.folds import assign_folds
from metrics.predictor_scores import draw_scores, gains_over_length, log_gains, score_predictors, too_few_outcomes
from metrics.resampling import interval, task_codes, too_few_tasks
from model.anchored import ANCHOR, Table, out_of_fold
from model.extended_features import patch_features, step_features
from trajlab.errors import NotEnoughData
from trajlab.job import Job
from trajlab.lazy import Floats, Ints, np, pd
from trajlab.log import cell, with_interval
from trajlab.stage import Stage, add_seed

SEED = 42
FOLDS, FOLD_SEEDS = 5, 10
# The fingerprints come from trees with stage 04's settings, so that the two BCMs can be compared. The predictor
# itself centres every system on its own mean, which would make every BCM zero.
TREES = 200
LIGHTGBM = {"objective": "binary", "learning_rate": 0.05, "max_depth": 6, "num_leaves": 31, "max_bin": 63}
REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1}
SHOWN = 12  # features
ABOUT = ["run_id", "agent_system", "resolved"]


def feature_row(run: Run) -> dict[str, Any]:
    return {"run_id": run.run_id} | step_features(run.steps) | patch_features(run.patch)


def feature_table(job: Job) -> pd.DataFrame:
    """By run. Nothing in it comes from the grading."""

    graphs = job.read_table("graph_metrics.csv").set_index("run_id").select_dtypes("number")
    table = pd.DataFrame(Store(job.input(INDEX)).map(job, feature_row, label="features")).set_index("run_id")
    judged = read_judgements(job).get(OFFLINE, {})
    for category in Category:
        counts = {run_id: sum(flag.category is category for flag in one.flags) for run_id, one in judged.items()}
        table[f"{category}_steps"] = pd.Series(counts, dtype=float)
    return table.join(graphs.drop(columns=["resolved", "total_steps"])).astype(float)


def tree_fingerprints(features: Floats, outcomes: Floats, folds: Ints, seed: int) -> tuple[Floats, Floats]:
    """Out-of-fold SHAP values, and the log-odds that they add up to."""
    import lightgbm

    contributions = np.zeros((len(folds), features.shape[1] + 1))
    for fold in np.unique(folds):
        train = (folds != fold) & ~np.isnan(outcomes)
        settings = LIGHTGBM | REPRODUCIBLE | {"seed": seed, "min_data_in_leaf": int(np.clip(train.sum() // 8, 2, 20))}
        model = lightgbm.train(settings, lightgbm.Dataset(features[train], outcomes[train]), TREES)
        contributions[folds == fold] = model.predict(features[folds == fold], pred_contrib=True, num_threads=1)
    return contributions[:, :-1], contributions.sum(axis=1)


def log_bcm(job: Job, runs: pd.DataFrame, shap: pd.DataFrame) -> None:

    rows: list[dict[str, Any]] = []
    for system, own in runs.groupby("agent_system"):
        points, tasks = shap.loc[own.index].to_numpy(), own["task_key"]
        note = too_few_tasks(tasks)
        low, high = (np.nan, np.nan) if note else interval(bootstrap_bcm(points, tasks, job.args.seed))
        values = {"bcm": bcm(points), "bcm_cross_task": bcm_cross_task(points, tasks), "ci_low": low, "ci_high": high}
        rows.append({"agent_system": system, "n": len(own), **values, "note": note})
    job.write_table("extended_bcm.csv", rows)
    job.log.heading("Fingerprints and BCM on the extended set")
    job.log.table(
        {"system": row["agent_system"], "runs": row["n"]}
        | {"BCM across tasks": row["note"] or with_interval(row["bcm_cross_task"], row["ci_low"], row["ci_high"])}
        for row in rows
    )
    job.log.table({"feature": name, "mean |SHAP|": size} for name, size in shap.abs().mean().nlargest(SHOWN).items())
    job.log.say(
        "These come from extended_trees. As in stage 05, a BCM also measures a system's distance from the others."
    )


def run(job: Job) -> None:

    seed, loaded, features = job.args.seed, job.read_table("runs.csv"), feature_table(job)
    runs = loaded.set_index("run_id").loc[features.index, ["agent_system", "resolved", "task_key"]]
    job.write_table("extended_features.csv", runs.join(features).reset_index().drop(columns="task_key"))
    outcomes, tasks, systems = (
        runs["resolved"].to_numpy(float),
        task_codes(runs["task_key"]),
        task_codes(runs["agent_system"]),
    )
    if reason := too_few_outcomes(outcomes, tasks):
        raise NotEnoughData(reason)
    table, is_graded = Table.of(features, systems), ~np.isnan(outcomes)
    folds = [assign_folds(outcomes, tasks, FOLDS, seed + number) for number in range(FOLD_SEEDS)]
    fits = [out_of_fold(table, outcomes, own) for own in folds]
    # Within a system its intercept is a constant, but for the folds' noise.
    reseeded = [auc(outcomes[is_graded], own[is_graded], systems[is_graded]) for own, _ in fits]
    shap, by_trees = tree_fingerprints(features.to_numpy(), outcomes, folds[0], seed)

    runs = runs.assign(fold=folds[0], extended=fits[0][0], pooled=np.sum(fits[0], axis=0), extended_trees=by_trees)
    runs = runs.join(features[["total_steps", "text_length"]])
    runs["probability"] = job.read_table("predictions.csv").set_index("run_id")["probability"]
    metrics, within = score_predictors(runs[is_graded], seed, ("extended", "pooled", "extended_trees"))
    metrics = metrics.set_index("predictor")
    pooled = ["auc", "auc_ci_low", "auc_ci_high"]
    metrics.loc["extended", pooled] = metrics.loc["pooled", pooled]
    metrics.loc["extended", "auc_within_system_mean_of_seeds"] = float(np.mean(reseeded))
    for name, gain in gains_over_length(within, "extended").items():
        metrics.loc["extended", [f"gain_over_{name}{end}" for end in ("", "_ci_low", "_ci_high")]] = gain
    metrics = metrics.drop(index="pooled").reset_index()
    job.write_table("extended_metrics.csv", metrics)
    fingerprints = pd.DataFrame(shap, features.index, features.columns)
    job.write_table("extended_fingerprints.csv", runs[ABOUT[1:]].join(fingerprints).reset_index())

    job.log.say(
        f"{features.shape[1]} features of {is_graded.sum():,} graded runs, in {FOLDS} folds grouped by task. "
        f"extended is a logistic "
        f"regression, scaled within systems, that leans on {', '.join(ANCHOR)}; extended_trees is LightGBM. "
        "The tables are of the first fold seed, and the sentence below them is the mean of ten."
    )
    job.log.table(
        {"predictor": row["predictor"]}
        | {
            title: with_interval(*(row[name + end] for end in ("", "_ci_low", "_ci_high")))
            for title, name in (("pooled", "auc"), ("within a system", "auc_within_system"))
        }
        for row in metrics.to_dict("records")
    )
    verdict = log_gains(job, within, "extended")
    job.finding(
        f"With {features.shape[1]} features, the AUC within a system is {cell(float(np.mean(reseeded)))} over "
        f"{FOLD_SEEDS} fold seeds "
        f"({cell(min(reseeded))} to {cell(max(reseeded))}), against {cell(within['steps'].value)} for step count and "
        f"{cell(within['text_length'].value)} for text length: {verdict}."
    )
    job.log.say(
        "The model is the best of eleven that were tried on the 901 public runs of docs/results.md, so its figure on "
        "those runs "
        "is a little too high. On other runs it is an honest one."
    )
    log_bcm(job, runs, fingerprints)
    log_caveats(job.log, loaded)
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
)

if __name__ == "__main__":
    STAGE.main()
