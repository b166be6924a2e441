"""Could something other than behaviour explain a difference in BCM?

python metrics/08_confounds.py
"""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

from data.health import caveats, log_caveats
from metrics.bcm import bcm_cross_task, bcm_difference, bcm_within_tasks
from metrics.difficulty import LEVELS, MEANINGS, difficulty
from metrics.fingerprints import by_difficulty, by_system, vectors, with_tasks
from metrics.resampling import MIN_TASKS, RESAMPLES, interval, task_weights
from trajlab import plots
from trajlab.errors import not_enough
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import cell, with_interval
from trajlab.stage import Stage, add_seed
from trajlab.text import count

SEED = 42
MIN_OVERLAP = 0.8  # shared tasks over the tasks of either; below it, the task sets count as different
MIN_ATTEMPTS = 3
MAX_LISTED = 100
MAX_COMPARED = 45  # pairs, as of ten systems: each costs a bootstrap
PAIR_COLUMNS = (
    *("system_a", "system_b", "tasks_a", "tasks_b", "shared_tasks", "overlap", "confounded", "reason"),
    *("bcm_difference", "ci_low", "ci_high"),
)


def audit_pairs(runs: pd.DataFrame) -> list[dict[str, Any]]:
    doubtful = caveats(runs.to_dict("records"))
    traits = {
        system: {name: set(own[name]) for name in ("task_key", "scaffold", "model")} for system, own in by_system(runs)
    }
    pairs = []
    for (name_a, a), (name_b, b) in combinations(traits.items(), 2):
        shared = len(a["task_key"] & b["task_key"])
        overlap = shared / len(a["task_key"] | b["task_key"])
        reasons = {
            "too few tasks": min(len(a["task_key"]), len(b["task_key"])) < MIN_TASKS,
            "other tasks" if shared else "no shared task": overlap < MIN_OVERLAP,
            "scaffold and model": a["scaffold"] != b["scaffold"] and a["model"] != b["model"],
            "data health": name_a in doubtful or name_b in doubtful,
        }
        found = [reason for reason, holds in reasons.items() if holds]
        counts = (len(a["task_key"]), len(b["task_key"]), shared, overlap)
        pairs.append(
            dict(
                zip(PAIR_COLUMNS, (name_a, name_b, *counts, bool(found), ", ".join(found), *[np.nan] * 3), strict=True)
            )
        )
    return pairs


def compare_on_shared_tasks(job: Job, pairs: list[dict[str, Any]], fingerprints: pd.DataFrame) -> None:
    systems = dict(by_system(fingerprints))
    tasks, usable = {name: set(own["task_key"]) for name, own in systems.items()}, []
    for pair in sorted(pairs, key=lambda pair: -pair["shared_tasks"]):
        shared = tasks.get(pair["system_a"], set()) & tasks.get(pair["system_b"], set())
        if len(shared) >= MIN_TASKS:
            usable.append((pair, shared))
    if len(usable) > MAX_COMPARED:
        job.log.say(f"BCM is compared for the {MAX_COMPARED} of {len(usable):,} pairs that share the most tasks.")
    for pair, shared in usable[:MAX_COMPARED]:
        sides = systems[pair["system_a"]], systems[pair["system_b"]]
        a, b = (side[side["task_key"].map(shared.__contains__)] for side in sides)
        tests = min(len(usable), MAX_COMPARED)
        result = bcm_difference((vectors(a), a["task_key"]), (vectors(b), b["task_key"]), job.args.seed, tests)
        pair["bcm_difference"], pair["ci_low"], pair["ci_high"] = result


def within_task(system: str, own: pd.DataFrame, seed: int) -> dict[str, Any]:
    per_task = bcm_within_tasks(vectors(own), own["task_key"], MIN_ATTEMPTS)
    row = {"agent_system": system, "tasks": len(per_task)} | dict.fromkeys(
        ("bcm_within_task", "ci_low", "ci_high", "bcm_cross_task"), np.nan
    )
    if len(per_task) < MIN_TASKS:
        return row | {"note": not_enough(f"{MIN_TASKS} tasks tried {MIN_ATTEMPTS} times", len(per_task))}
    repeated = own[own.groupby("task_key")["run_id"].transform("size") >= MIN_ATTEMPTS]
    low, high = interval(
        np.concatenate([block @ per_task / len(per_task) for block in task_weights(len(per_task), RESAMPLES, seed)])
    )
    across = bcm_cross_task(vectors(repeated), repeated["task_key"])
    return row | {
        "bcm_within_task": float(per_task.mean()),
        "ci_low": low,
        "ci_high": high,
        "bcm_cross_task": across,
        "note": "",
    }


def log_pairs(job: Job, pairs: list[dict[str, Any]]) -> None:
    job.log.heading("Verdict on each pair of systems")
    if not pairs:
        job.log.say(f"Nothing to compare: {not_enough('2 systems', 1)}.")
        return
    job.log.table(
        (
            {"system a": pair["system_a"], "system b": pair["system_b"], "shared tasks": pair["shared_tasks"]}
            | {
                "overlap": f"{pair['overlap']:.0%}",
                "verdict": f"confounded: {pair['reason']}" if pair["confounded"] else "comparable",
            }
            for pair in pairs
        ),
        MAX_LISTED,
        "files/confounds.csv",
    )
    confounded = sum(pair["confounded"] for pair in pairs)
    job.finding(
        f"Confounded: {confounded} of {count(len(pairs), 'pair')} of systems."
        + " A difference within such a pair cannot be put down to the model alone." * bool(confounded)
    )
    job.log.bullets(
        [
            f"other tasks: under {MIN_OVERLAP:.0%} of the two systems' tasks are shared, "
            f"so the tasks may make the difference.",
            "scaffold and model: both differ, so a difference belongs to the whole system.",
            "data health: one of the two has a caveat, listed below.",
        ]
    )


def log_controls(job: Job, pairs: list[dict[str, Any]], within: pd.DataFrame, levels: pd.DataFrame) -> None:
    compared = [pair for pair in pairs if not np.isnan(pair["bcm_difference"])]
    job.log.heading("BCM on the shared tasks alone")
    job.log.table(
        (
            {
                "system a": pair["system_a"],
                "system b": pair["system_b"],
                "tasks": pair["shared_tasks"],
                "b - a": with_interval(pair["bcm_difference"], pair["ci_low"], pair["ci_high"]),
            }
            for pair in compared
        ),
        MAX_LISTED,
        "files/confounds.csv",
    )
    job.log.say(
        f"For pairs with {MIN_TASKS} shared tasks or more. This removes the task set as a cause, and no other. "
        f"The 95% intervals are corrected for {count(len(compared), 'comparison')}."
    )
    job.log.heading("BCM within a task")
    job.log.table(
        {"system": row["agent_system"], "across those tasks": row["bcm_cross_task"], "tasks": row["tasks"]}
        | {
            "within a task [95% interval]": row["note"]
            or with_interval(row["bcm_within_task"], row["ci_low"], row["ci_high"])
        }
        for row in within.to_dict("records")
    )
    job.log.say(
        "Where attempts at one task are much more alike than runs of different tasks, the task drives the behaviour."
    )
    job.log.heading("BCM across tasks, by difficulty (runs in brackets)")
    job.log.table(
        {"system": system}
        | dict.fromkeys(LEVELS, "- (0)")
        | {
            row["difficulty"]: f"{'-' if row['note'] else cell(row['bcm_cross_task'])} ({row['n']})"
            for row in own.to_dict("records")
        }
        for system, own in by_system(levels)
    )
    job.log.say(
        f"Difficulty, {MEANINGS['others']}. A dash means not enough data: under {MIN_TASKS} tasks. "
        f"Stage 11 gives the intervals."
    )


def draw(job: Job, runs: pd.DataFrame) -> None:
    import seaborn

    tasks = {system: set(own["task_key"]) for system, own in by_system(runs)}
    shared = np.array([[len(a & b) for b in tasks.values()] for a in tasks.values()])
    names, side = [plots.label(system) for system in tasks], plots.height_for(len(tasks), 0.55) + 1
    figure, axis = plots.new_figure("Tasks that two systems share", size=(side + 2.5, side))
    bar = {"label": "share of the row's tasks"}
    seaborn.heatmap(
        shared / shared.diagonal()[:, None], ax=axis, annot=shared, fmt="d", cmap="Blues", vmin=0, vmax=1, cbar_kws=bar
    )
    axis.set_xticks(np.arange(len(names)) + 0.5, names, rotation=30, ha="right")
    axis.set_yticks(np.arange(len(names)) + 0.5, names, rotation=0)
    job.write_figure("confounds.png", figure)


def run(job: Job) -> None:
    runs, seed = job.read_table("runs.csv"), job.args.seed
    pairs = audit_pairs(runs)
    log_pairs(job, pairs)
    if lacking := job.why_lacking("shap_fingerprints.csv"):
        job.log.say(f"No controls on BCM: {lacking}.")
    else:
        fingerprints = with_tasks(job.read_table("shap_fingerprints.csv"), runs)
        compare_on_shared_tasks(job, pairs, fingerprints)
        within = pd.DataFrame([within_task(system, own, seed) for system, own in by_system(fingerprints)])
        levels = by_difficulty(fingerprints, difficulty(runs), seed)
        job.write_table("within_task_bcm.csv", within)
        job.write_table("bcm_by_difficulty.csv", levels)
        log_controls(job, pairs, within, levels)
    job.write_table("confounds.csv", pairs, PAIR_COLUMNS)
    log_caveats(job.log, runs)
    draw(job, runs)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "04_fingerprints": ("shap_fingerprints.csv",)},
    writes=("confounds.csv", "within_task_bcm.csv", "bcm_by_difficulty.csv", "confounds.png"),
    add_arguments=partial(add_seed, default=SEED),
)

if __name__ == "__main__":
    STAGE.main()
