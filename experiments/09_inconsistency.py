"""Experiment 1: how sure is each system's BCM, and does consistency go with success?

python experiments/09_inconsistency.py [--resamples 1000]
"""

from __future__ import annotations

import argparse
from typing import Any

from data.health import log_caveats
from metrics.bcm import bcm_cross_task, bootstrap_bcm
from metrics.fingerprints import by_system, show_success, success, vectors, with_tasks
from metrics.resampling import ALPHA, RESAMPLES, holm, interval, too_few_tasks
from trajlab import plots
from trajlab.errors import not_enough, positive_int
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.log import with_interval
from trajlab.stage import Stage, add_seed

SEED = 42
MIN_SYSTEMS = 4  # with three, a correlation has no interval
MIN_TASKS_PER_REPOSITORY = 5
MIN_REPOSITORIES = 2
PERMUTATIONS = 9999  # exact up to seven systems
# The names are tbf-eval's.
BOOTSTRAP_COLUMNS = [
    "agent_system",
    "agent",
    "sample_size",
    "tasks",
    "bcm_score",
    "bootstrap_mean",
    "ci_lower",
    "ci_upper",
    "note",
]


def bootstrap(own: pd.DataFrame, resamples: int, seed: int) -> dict[str, Any]:
    names = ("bcm_score", "bootstrap_mean", "ci_lower", "ci_upper")
    if note := too_few_tasks(own["task_key"]):
        return dict.fromkeys(names, np.nan) | {"note": note}
    resampled = bootstrap_bcm(vectors(own), own["task_key"], seed, resamples)
    values = (bcm_cross_task(vectors(own), own["task_key"]), float(np.nanmean(resampled)), *interval(resampled))
    return dict(zip(names, values, strict=True)) | {"note": ""}


def success_variance(own: pd.DataFrame) -> dict[str, Any]:
    """The variance of the success rate between repositories, beside what their small sizes alone would give."""
    graded = own[own["resolved"].notna() & (own["repository"] != "")]
    per_task = graded.groupby(["repository", "task_key"])["resolved"].mean()
    repositories = per_task.groupby("repository").agg(["mean", "size"])
    repositories = repositories[repositories["size"] >= MIN_TASKS_PER_REPOSITORY]
    enough = len(repositories) >= MIN_REPOSITORIES
    return {
        "repositories": len(repositories),
        "success_variance": repositories["mean"].var() if enough else np.nan,
        "variance_by_chance": (per_task.loc[repositories.index].var() / repositories["size"]).mean()
        if enough
        else np.nan,
    }


def correlate(x: Floats, y: Floats, seed: int) -> list[dict[str, Any]]:
    from scipy import stats

    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    note = not_enough(f"{MIN_SYSTEMS} systems", len(x)) if len(x) < MIN_SYSTEMS else ""
    note = note or (not_enough("systems that differ", "equal values") if np.ptp(x) == 0 or np.ptp(y) == 0 else "")
    rows = [
        {"method": name, "n": len(x)} | dict.fromkeys(("r", "ci_low", "ci_high", "p_value"), np.nan) | {"note": note}
        for name in ("pearson", "spearman")
    ]
    if not note:
        pearson = stats.pearsonr(x, y)
        rows[0].update(r=float(pearson.statistic), p_value=float(pearson.pvalue))
        rows[0]["ci_low"], rows[0]["ci_high"] = map(float, pearson.confidence_interval(1 - ALPHA))
        # By permutation: the usual approximation gives p = 0 for four systems in perfect order.
        method = stats.PermutationMethod(PERMUTATIONS, rng=np.random.default_rng(seed))
        spearman = stats.pearsonr(stats.rankdata(x), stats.rankdata(y), method=method)
        rows[1].update(r=float(spearman.statistic), p_value=float(spearman.pvalue))
    return rows


def log_results(job: Job, summary: pd.DataFrame, correlations: pd.DataFrame) -> None:
    systems, tests = summary.to_dict("records"), correlations.to_dict("records")
    job.log.heading(f"BCM across tasks, from {job.args.resamples:,} resamples of the tasks")
    job.log.table(
        {
            "system": row["agent_system"],
            "runs": row["sample_size"],
            "tasks": row["tasks"],
            "resample mean": row["bootstrap_mean"],
        }
        | {"BCM [95% interval]": row["note"] or with_interval(row["bcm_score"], row["ci_lower"], row["ci_upper"])}
        for row in systems
    )
    job.log.heading("Success, and its variance between repositories")
    job.log.table(
        {
            "system": row["agent_system"],
            "success [95% interval]": show_success(row),
            "repositories": row["repositories"],
        }
        | {"variance": row["success_variance"], "by chance": row["variance_by_chance"]}
        for row in systems
    )
    job.log.say(
        f"The variance needs {MIN_REPOSITORIES} repositories with {MIN_TASKS_PER_REPOSITORY} graded tasks each. "
        "'By chance' is its expected value if all repositories were equally hard."
    )
    job.log.heading("Correlation with BCM, over the systems")
    job.log.table(
        {
            "of": row["measure"].replace("_", " "),
            "method": row["method"],
            "n": row["n"],
            "p": row["p_value"],
            "Holm p": row["p_corrected"],
        }
        | {"r [95% interval]": row["note"] or with_interval(row["r"], row["ci_low"], row["ci_high"])}
        for row in tests
    )
    pearson, spearman = tests[:2]
    if not pearson["note"]:
        # One far-off system can carry Pearson's r alone, so the ranks must agree.
        significant = sum(row["p_corrected"] < ALPHA for row in (pearson, spearman))
        verdict = ("not significant", "the two disagree, so no link is established", "both are significant")[
            significant
        ]
        job.finding(
            f"BCM and success over {pearson['n']} systems: "
            f"Pearson {pearson['r']:z.2f} and Spearman {spearman['r']:z.2f}, "
            f"corrected p = {pearson['p_corrected']:.3f} and {spearman['p_corrected']:.3f}; {verdict}."
        )
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "Neither the estimate nor a resample pairs two runs of one task, "
            "so a task drawn twice is never compared with itself.",
            "The intervals keep the fingerprints fixed. Stage 05 shows how much other folds move BCM.",
            "A handful of systems can show only a near-perfect correlation. Fingerprints come from a model of success, "
            "so an unusually good or bad system tends to get a high BCM for that reason alone.",
            "Stage 08 says which systems can be compared at all.",
        ]
    )


def draw(job: Job, summary: pd.DataFrame) -> None:
    figure, (left, right) = plots.new_figure(
        "Experiment 1: consistency and success", 1, 2, (12, plots.height_for(max(6, len(summary))))
    )
    for index, row in enumerate(summary.to_dict("records")):
        style = {"color": plots.colour(index), "marker": plots.marker(index)}
        left.plot([row["ci_lower"], row["ci_upper"]], [index, index], color=style["color"], linewidth=2)
        left.plot(row["bcm_score"], index, **style)
        if not row["note"]:
            right.plot([row["ci_lower"], row["ci_upper"]], [row["success_rate"]] * 2, color=style["color"], alpha=0.5)
            right.plot(
                [row["bcm_score"]] * 2, [row["success_low"], row["success_high"]], color=style["color"], alpha=0.5
            )
            right.plot(row["bcm_score"], row["success_rate"], **style)
    plots.name_rows(left, summary["agent_system"])
    plots.mark_missing(left, list(summary["bcm_score"]))
    left.set(xlabel="BCM across tasks", title="BCM with its 95% interval")
    right.set(
        xlabel="BCM across tasks",
        ylabel="success rate",
        ylim=(-0.03, 1.03),
        title="Success against BCM, in the same colours",
    )
    job.write_figure("exp1.png", figure)


def run(job: Job) -> None:
    runs, seed = job.read_table("runs.csv"), job.args.seed
    fingerprints = with_tasks(job.read_table("shap_fingerprints.csv"), runs)
    summary = pd.DataFrame(
        {"agent_system": system, "agent": system, "sample_size": len(own), "tasks": own["task_key"].nunique()}
        | success(own)
        | success_variance(own)
        | bootstrap(own, job.args.resamples, seed)
        for system, own in by_system(fingerprints)
    )
    correlations = pd.DataFrame(
        {"measure": measure} | row
        for measure in ("success_rate", "success_variance")
        for row in correlate(summary["bcm_score"].to_numpy(dtype=float), summary[measure].to_numpy(dtype=float), seed)
    )
    correlations["p_corrected"] = holm(correlations["p_value"])
    job.write_table("agent_bcm_bootstrap_summary.csv", summary[BOOTSTRAP_COLUMNS])
    job.write_table("agent_statistical_summary.csv", summary)
    job.write_table("bcm_correlations.csv", correlations)
    log_results(job, summary, correlations)
    log_caveats(job.log, runs)
    draw(job, summary)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resamples", type=positive_int, default=RESAMPLES, help="default: %(default)s")
    add_seed(parser, SEED)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "04_fingerprints": ("shap_fingerprints.csv",)},
    writes=("agent_bcm_bootstrap_summary.csv", "agent_statistical_summary.csv", "bcm_correlations.csv", "exp1.png"),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
