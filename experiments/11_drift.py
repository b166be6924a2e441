"""Experiment 3: does a system behave less consistently on harder tasks?

python experiments/11_drift.py [--difficulty pooled]
"""

from __future__ import annotations

import argparse
from typing import Any

from data.health import log_caveats
from metrics.bcm import bcm_difference
from metrics.difficulty import LEVELS, MEANINGS, difficulty
from metrics.fingerprints import by_difficulty, by_system, show_bcm, show_success, vectors, with_tasks
from metrics.resampling import MIN_TASKS
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import with_interval
from trajlab.stage import Stage, add_seed
from trajlab.text import count

SEED = 42
COLOURS = dict(zip(LEVELS, (plots.GREEN, plots.BLUE, plots.PALETTE[5], plots.GREY), strict=True))


def drift(fingerprints: pd.DataFrame, levels: pd.Series[str], seed: int) -> list[dict[str, Any]]:
    """Each system's BCM on hard tasks minus that on easy ones."""
    sides = {
        system: [own[own["run_id"].map(levels) == level] for level in ("easy", "hard")]
        for system, own in by_system(fingerprints)
    }
    sizes = {system: [side["task_key"].nunique() for side in pair] for system, pair in sides.items()}
    testable = [system for system in sides if min(sizes[system]) >= MIN_TASKS]
    rows = []
    for system, (easy, hard) in sides.items():
        values, note = (
            (np.nan,) * 3,
            not_enough(f"{MIN_TASKS} easy and {MIN_TASKS} hard tasks", "{} and {}".format(*sizes[system])),
        )
        if system in testable:
            values, note = (
                bcm_difference(
                    (vectors(easy), easy["task_key"]), (vectors(hard), hard["task_key"]), seed, len(testable)
                ),
                "",
            )
        rows.append(
            {"agent_system": system}
            | dict(zip(("difference", "ci_low", "ci_high"), values, strict=True))
            | {"note": note}
        )
    return rows


def log_drift(job: Job, rows: list[dict[str, Any]]) -> None:
    job.log.heading("BCM on hard tasks minus BCM on easy tasks")
    job.log.table(
        {
            "system": row["agent_system"],
            "difference [95% interval, corrected]": row["note"]
            or with_interval(row["difference"], row["ci_low"], row["ci_high"]),
        }
        for row in rows
    )
    if tested := [row for row in rows if not row["note"]]:
        moved = [
            f"{row['agent_system']} ({row['difference']:+.2f})"
            for row in tested
            if row["ci_low"] > 0 or row["ci_high"] < 0
        ]
        job.finding(
            f"Of {count(len(tested), 'system')} with enough easy and hard tasks, "
            f"BCM clearly differs on the hard ones for {', '.join(moved) or 'none'}."
        )


def draw(job: Job, table: pd.DataFrame) -> None:
    systems = list(dict.fromkeys(table["agent_system"]))
    panels = [("success rate", "success_rate", "success_low", "success_high")]
    if "bcm_cross_task" in table:
        panels.insert(0, ("BCM across tasks", "bcm_cross_task", "ci_low", "ci_high"))
    size = (6 * len(panels) + 1, plots.height_for(len(systems), 0.7))
    figure, axes = plots.new_figure(
        "Experiment 3: behaviour and success by task difficulty", 1, len(panels), size, sharey=True, squeeze=False
    )
    for axis, (name, value, low, high) in zip(axes[0], panels, strict=True):
        for index, level in enumerate(LEVELS):
            own = table[table["difficulty"] == level].set_index("agent_system").reindex(systems)
            plots.dots_with_intervals(
                axis,
                own[value].where(own[low].notna()),
                own[low],
                own[high],
                COLOURS[level],
                level,
                (index - 1.5) * 0.19,
            )
        plots.name_rows(axis, systems)
        plots.mark_missing(axis, list(table.groupby("agent_system")[low].max().reindex(systems)))
        axis.hlines(np.arange(len(systems) - 1) + 0.5, 0, 1, transform=axis.get_yaxis_transform(), color="#e5e5e5")
        axis.set_xlabel(f"{name} with its 95% interval, for groups of {MIN_TASKS} tasks or more")
    figure.legend(*axes[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=len(LEVELS))
    job.write_figure("exp3.png", figure)


def run(job: Job) -> None:
    runs, method, seed = job.read_table("runs.csv"), job.args.difficulty, job.args.seed
    if not runs["resolved"].count():
        raise NotEnoughData(not_enough("runs with a known outcome", 0))
    levels = difficulty(runs, method)
    lacking = job.why_lacking("shap_fingerprints.csv")
    fingerprints = runs if lacking else with_tasks(job.read_table("shap_fingerprints.csv"), runs)
    table = by_difficulty(fingerprints, levels, None if lacking else seed)
    job.write_table("difficulty.csv", runs[["run_id", "task_key"]].assign(difficulty=runs["run_id"].map(levels)))
    job.write_table("drift.csv", table)

    job.log.say(f"Difficulty, {MEANINGS[method]}.")
    job.log.table({"difficulty": level, "runs": int((levels == level).sum())} for level in LEVELS)
    job.log.heading("By system and difficulty, with 95% intervals")
    job.log.table(
        {"system": row["agent_system"], "difficulty": row["difficulty"], "runs": row["n"], "success": show_success(row)}
        | ({} if lacking else {"BCM across tasks": show_bcm(row)})
        for row in table.to_dict("records")
    )
    if lacking:
        job.log.say(f"No BCM: {lacking}.")
    else:
        differences = drift(fingerprints, levels, seed)
        job.write_table("drift_tests.csv", differences)
        log_drift(job, differences)
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "Pooled difficulty includes the run's own outcome: a task tried once is hard exactly when that run failed. "
            "The success rates by difficulty are then circular. Use it only to compare with tbf-eval."
            if method == "pooled"
            else "A run's own outcome never enters its difficulty, "
            "so a lower success rate on hard tasks is a finding, not an identity.",
            "Difficulty is as good as the other runs are: one other run makes a task easy or hard, "
            "and a weak system makes its tasks look hard.",
            "Hard tasks have more failed runs, and failures have other fingerprints. That alone can move BCM.",
            f"Groups of under {MIN_TASKS} tasks get no BCM and no interval.",
        ]
    )
    log_caveats(job.log, runs)
    draw(job, table)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--difficulty",
        choices=tuple(MEANINGS),
        default="others",
        help="others: from the other runs of the task (default); pooled: tbf-eval's terciles",
    )
    add_seed(parser, SEED)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "04_fingerprints": ("shap_fingerprints.csv",)},
    writes=("difficulty.csv", "drift.csv", "drift_tests.csv", "exp3.png"),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
