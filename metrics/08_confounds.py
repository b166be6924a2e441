"""Could something other than behaviour explain a difference in BCM?

    python metrics/08_confounds.py

It asks of each pair of systems whether they can be compared at all. Then it computes BCM again with one rival cause
held still: on shared tasks alone, within a task, and at each level of difficulty.
"""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

from data.health import log_caveats
from metrics.bcm import bcm_cross_task, bcm_within_tasks
from metrics.difficulty import LEVELS, MEANINGS, difficulty
from metrics.faults import fault_shares, faults_of, unequal_faults
from metrics.fingerprints import by_difficulty, by_system, difference_over_refits, vectors, with_tasks
from metrics.heat_map import draw_cells
from metrics.intervals import over_refits, widened_interval
from metrics.resampling import CONFIDENCE, MIN_TASKS, bootstrap, task_codes
from trajlab import plots
from trajlab.errors import not_enough
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.log import cell, with_interval
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed
from trajlab.text import count

SEED = 42
MIN_OVERLAP = 0.8  # shared tasks over the tasks of either; below it, the task sets count as different
MIN_ATTEMPTS = 3  # at one task, for a BCM within that task
MAX_LISTED = 100  # pairs in a table of the log
MAX_COMPARED = 45  # pairs, which is all pairs of ten systems; each costs a bootstrap
PAIR_COLUMNS = (
    "system_a",
    "system_b",
    "tasks_a",
    "tasks_b",
    "shared_tasks",
    "overlap",
    "confounded",
    "reason",
    "bcm_difference",
    "ci_low",
    "ci_high",
)


def values_by_system(table: pd.DataFrame, column: str) -> dict[str, set[str]]:
    return {system: set(system_runs[column]) for system, system_runs in by_system(table)}


def audit_pairs(runs: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a row for each pair of systems, with the reasons why comparing them is confounded, if any."""
    faults = {}
    shares = {}
    for system, system_runs in by_system(runs):
        faults[system] = faults_of(system_runs)
        shares[system] = fault_shares(system_runs.set_index("task_key"))
    tasks = values_by_system(runs, "task_key")
    scaffolds = values_by_system(runs, "scaffold")
    models = values_by_system(runs, "model")
    pairs = []
    for a, b in combinations(tasks, 2):
        shared = len(tasks[a] & tasks[b])
        overlap = shared / len(tasks[a] | tasks[b])
        reasons = []
        if min(len(tasks[a]), len(tasks[b])) < MIN_TASKS:
            reasons.append("too few tasks")
        if overlap < MIN_OVERLAP:
            reasons.append("other tasks" if shared else "no shared task")
        if scaffolds[a] != scaffolds[b] and models[a] != models[b]:
            reasons.append("scaffold and model")
        # A fault that both systems have alike, as repeats of one system do, cannot make them differ.
        suspects = sorted(faults[a] | faults[b])
        if suspects and unequal_faults(shares[a][suspects], shares[b][suspects]):
            reasons.append("data health")
        pairs.append(
            {
                "system_a": a,
                "system_b": b,
                "tasks_a": len(tasks[a]),
                "tasks_b": len(tasks[b]),
                "shared_tasks": shared,
                "overlap": overlap,
                "confounded": bool(reasons),
                "reason": ", ".join(reasons),
                # compare_on_shared_tasks fills these in.
                "bcm_difference": np.nan,
                "ci_low": np.nan,
                "ci_high": np.nan,
            }
        )
    return pairs


def on_tasks(system_runs: pd.DataFrame, tasks: set[str]) -> pd.DataFrame:
    return system_runs[[task in tasks for task in system_runs["task_key"].tolist()]]


def compare_on_shared_tasks(
    job: Job, pairs: list[dict[str, Any]], fingerprints: pd.DataFrame, refits: Floats | None = None
) -> None:
    """Fill in the difference in BCM, on the shared tasks alone, for the pairs that share enough tasks.

    Its interval holds for each of `refits`, the fingerprints from other folds.
    """
    runs_of = dict(by_system(fingerprints))
    tasks = values_by_system(fingerprints, "task_key")
    usable = []
    for pair in sorted(pairs, key=lambda pair: -pair["shared_tasks"]):
        shared = tasks.get(pair["system_a"], set()) & tasks.get(pair["system_b"], set())
        if len(shared) >= MIN_TASKS:
            usable.append((pair, shared))
    if len(usable) > MAX_COMPARED:
        job.log.say(f"BCM is compared for the {MAX_COMPARED} of {len(usable):,} pairs that share the most tasks.")
    compared = usable[:MAX_COMPARED]
    for pair, shared in compared:
        first = on_tasks(runs_of[pair["system_a"]], shared)
        second = on_tasks(runs_of[pair["system_b"]], shared)
        difference, low, high = difference_over_refits(first, second, refits, job.args.seed, comparisons=len(compared))
        pair.update(bcm_difference=difference, ci_low=low, ci_high=high)


def within_task(system: str, own: pd.DataFrame, seed: int, refits: Floats | None = None) -> dict[str, Any]:
    """Return the mean BCM within a task, beside the BCM across the same tasks. `own` is the system's fingerprints."""
    system_runs = own
    per_task = bcm_within_tasks(vectors(system_runs), system_runs["task_key"], MIN_ATTEMPTS)
    task_count = len(per_task)
    within = low = high = across = np.nan
    note = ""
    if task_count < MIN_TASKS:
        note = not_enough(f"{MIN_TASKS} tasks tried {MIN_ATTEMPTS} times", task_count)
    else:
        within = float(per_task.mean())
        resampled = bootstrap(lambda weights: weights @ per_task / task_count, task_count, seed)
        low, high = widened_interval(within, resampled, task_count)
        if refits is not None:
            tasks = task_codes(system_runs["task_key"])
            refitted = [bcm_within_tasks(points, tasks, MIN_ATTEMPTS).mean() for points in refits[:, own.index]]
            low, high = over_refits(within, low, high, refitted)
        attempts = system_runs.groupby("task_key")["run_id"].transform("size")
        repeated = system_runs[attempts >= MIN_ATTEMPTS]
        across = bcm_cross_task(vectors(repeated), repeated["task_key"])
    return {
        "agent_system": system,
        "tasks": task_count,
        "bcm_within_task": within,
        "ci_low": low,
        "ci_high": high,
        "bcm_cross_task": across,
        "note": note,
    }


def log_pairs(job: Job, pairs: list[dict[str, Any]]) -> None:
    job.log.heading("Verdict on each pair of systems")
    if not pairs:
        job.log.say(f"Nothing to compare: {not_enough('2 systems', 1)}.")
        return
    lines = [
        {
            "system a": pair["system_a"],
            "system b": pair["system_b"],
            "shared tasks": pair["shared_tasks"],
            "overlap": f"{pair['overlap']:.0%}",
            "verdict": f"confounded: {pair['reason']}" if pair["confounded"] else "comparable",
        }
        for pair in pairs
    ]
    job.log.table(lines, MAX_LISTED, "files/confounds.csv")
    confounded = sum(pair["confounded"] for pair in pairs)
    finding = f"{confounded} of {count(len(pairs), 'pair')} of systems are no like-for-like comparison."
    if confounded:
        finding += (
            " Their tasks differ or are few, or more than one thing changed, "
            "so a gap cannot be put down to the model alone."
        )
    job.finding(finding, Rank.DETAIL)
    job.log.bullets(
        [
            f"other tasks: under {MIN_OVERLAP:.0%} of the two systems' tasks are shared, "
            f"so the tasks may make the difference.",
            "scaffold and model: both differ, so a difference belongs to the whole system.",
            "data health: one of the two has clearly more of a fault that the caveats below list. "
            "A fault that both have alike is no confound, though it limits what either says of its model.",
        ]
    )


def log_shared_tasks(job: Job, pairs: list[dict[str, Any]]) -> None:
    lines = [
        {
            "system a": pair["system_a"],
            "system b": pair["system_b"],
            "tasks": pair["shared_tasks"],
            "b - a": with_interval(pair["bcm_difference"], pair["ci_low"], pair["ci_high"]),
        }
        for pair in pairs
        if not np.isnan(pair["bcm_difference"])
    ]
    job.log.heading("BCM on the shared tasks alone")
    job.log.table(lines, MAX_LISTED, "files/confounds.csv")
    job.log.say(
        f"For pairs with {MIN_TASKS} shared tasks or more. This removes the task set as a cause, and no other. "
        f"The {CONFIDENCE} intervals are corrected for {count(len(lines), 'comparison')}, "
        "and stretched to hold for each of stage 04's refits on other folds."
    )


def log_within_task(job: Job, within: pd.DataFrame) -> None:
    lines = []
    for row in within.to_dict("records"):
        shown = row["note"] or with_interval(row["bcm_within_task"], row["ci_low"], row["ci_high"])
        lines.append(
            {
                "system": row["agent_system"],
                "across those tasks": row["bcm_cross_task"],
                "tasks": row["tasks"],
                f"within a task [{CONFIDENCE} interval]": shown,
            }
        )
    job.log.heading("BCM within a task")
    job.log.table(lines)
    job.log.say(
        "Where attempts at one task are much more alike than runs of different tasks, the task drives the behaviour."
    )


def log_by_difficulty(job: Job, levels: pd.DataFrame) -> None:
    lines = []
    for system, system_rows in by_system(levels):
        line = {"system": system, **dict.fromkeys(LEVELS, "- (0)")}
        for row in system_rows.to_dict("records"):
            shown = "-" if row["note"] else cell(row["bcm_cross_task"])
            line[row["difficulty"]] = f"{shown} ({row['n']})"
        lines.append(line)
    job.log.heading("BCM across tasks, by difficulty (runs in brackets)")
    job.log.table(lines)
    job.log.say(
        f"Difficulty, {MEANINGS['others']}. A dash means not enough data: under {MIN_TASKS} tasks. "
        "Stage 11 gives the intervals."
    )


def log_controls(job: Job, pairs: list[dict[str, Any]], within: pd.DataFrame, levels: pd.DataFrame) -> None:
    log_shared_tasks(job, pairs)
    log_within_task(job, within)
    log_by_difficulty(job, levels)


def draw(job: Job, runs: pd.DataFrame) -> None:
    tasks = values_by_system(runs, "task_key")
    title = plots.title_for("Tasks that two systems share", len(tasks))
    sizes = {system: len(system_runs) for system, system_runs in by_system(runs)}
    tasks = {system: tasks[system] for system in plots.largest(sizes)}
    shared = np.array([[len(a & b) for b in tasks.values()] for a in tasks.values()])
    shares = shared / shared.diagonal()[:, None]
    names = [plots.label(system) for system in tasks]
    side = plots.height_for(len(tasks), 0.55) + 1
    figure, axis = plots.new_figure(title, size=(side + 2.5, side))
    mesh = draw_cells(axis, shares, lambda row, column: str(shared[row, column]), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(mesh, label="share of the row's tasks")
    axis.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axis.set_yticks(range(len(names)), names)
    job.write_figure("confounds.png", figure)


def run(job: Job) -> None:
    seed = job.args.seed
    runs = job.read_table("runs.csv")
    pairs = audit_pairs(runs)
    log_pairs(job, pairs)
    if lacking := job.why_lacking("shap_fingerprints.csv"):
        job.log.say(f"No controls on BCM: {lacking}.")
    else:
        fingerprints = with_tasks(job.read_table("shap_fingerprints.csv"), runs)
        refits = job.read_array("reseeded_shap_matrices.npy")
        compare_on_shared_tasks(job, pairs, fingerprints, refits)
        within = pd.DataFrame([within_task(system, group, seed, refits) for system, group in by_system(fingerprints)])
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
    reads={"01_load": ("runs.csv",), "04_fingerprints": ("shap_fingerprints.csv", "reseeded_shap_matrices.npy")},
    writes=("confounds.csv", "within_task_bcm.csv", "bcm_by_difficulty.csv", "confounds.png"),
    add_arguments=partial(add_seed, default=SEED),
)

if __name__ == "__main__":
    STAGE.main()
