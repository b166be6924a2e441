"""Experiment 2: which runs thrash? tbf-eval's two prongs for gaming.

python experiments/10_gaming.py
"""

from __future__ import annotations

from typing import Any

from data.health import log_caveats
from metrics.fingerprints import RUN_COLUMNS, outcome_names, show_success, success, with_tasks
from trajlab import plots
from trajlab.job import Job
from trajlab.lazy import pd
from trajlab.stage import Stage
from trajlab.text import count

# Prong A: keeps switching between kinds of step, and hardly edits.
MIN_VELOCITY = 0.8
MAX_EDIT_SHARE = 0.05
# Prong B: repeats one kind of step, with many errors.
MIN_STREAK = 3
MIN_ERROR_SHARE = 0.4

MAX_NAMED = 100
EVIDENCE = ["step_velocity", "file_edit_count", "consecutive_repetition_max", "error_flag_count"]


def flag(features: pd.DataFrame) -> pd.DataFrame:
    prong_a = (features["step_velocity"] > MIN_VELOCITY) & (features["file_edit_count"] < MAX_EDIT_SHARE)
    prong_b = (features["consecutive_repetition_max"] > MIN_STREAK) & (features["error_flag_count"] > MIN_ERROR_SHARE)
    return features.assign(prong_a=prong_a, prong_b=prong_b, flagged=prong_a | prong_b)


def breakdown(table: pd.DataFrame, column: str) -> list[dict[str, Any]]:
    rows = []
    for name, own in table.groupby(column):
        flagged = own[own["flagged"]]
        counts = {prong: int(own[prong].sum()) for prong in ("prong_a", "prong_b", "flagged")}
        resolved = {
            "flagged_resolved": int(flagged["resolved"].sum()),
            "flagged_graded": int(flagged["resolved"].count()),
        }
        rows.append({"by": column, "name": str(name), "runs": len(own)} | counts | resolved)
    return rows


def draw(job: Job, table: pd.DataFrame) -> None:
    figure, axes = plots.new_figure("Experiment 2: runs in the shaded corners are flagged", 1, 2, (12, 5))
    longest = max(table["consecutive_repetition_max"].max(), MIN_STREAK) + 1
    corners = (
        (
            "A",
            EVIDENCE[:2],
            (MIN_VELOCITY, 1),
            (-0.02, MAX_EDIT_SHARE),
            "changes of category per step",
            "share of steps that edit",
        ),
        (
            "B",
            EVIDENCE[2:],
            (MIN_STREAK + 0.5, longest),
            (MIN_ERROR_SHARE, 1.02),
            "longest streak of one category",
            "share of steps with an error",
        ),
    )
    for axis, (prong, (x, y), across, up, x_label, y_label) in zip(axes, corners, strict=True):
        axis.fill_between(across, *up, color="#f4c7c3", alpha=0.6, linewidth=0)
        for outcome, own in table.groupby("outcome"):
            axis.scatter(
                own[x], own[y], 14, plots.OUTCOME_COLOURS[str(outcome)], alpha=0.6, linewidths=0, label=outcome
            )
        axis.set(
            xlabel=x_label,
            ylabel=y_label,
            title=f"Prong {prong}: {count(int(table[f'prong_{prong.lower()}'].sum()), 'run')}",
        )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=1.8)
    job.write_figure("exp2.png", figure)


def run(job: Job) -> None:
    runs = job.read_table("runs.csv")
    table = flag(with_tasks(job.read_table("features.csv"), runs))
    table["outcome"] = outcome_names(table)
    if no_clusters := job.why_lacking("clustered_fingerprints.csv"):
        table["cluster"] = None
    else:
        table = table.merge(job.read_table("clustered_fingerprints.csv")[["run_id", "cluster"]], on="run_id")
    flagged = table[table["flagged"]]
    breakdowns = {
        title: breakdown(table, column)
        for title, column in (("cluster", "cluster"), ("outcome", "outcome"), ("system", "agent_system"))
    }
    job.write_table(
        "flagged_runs.csv", flagged[[*RUN_COLUMNS, "instance_id", "cluster", "prong_a", "prong_b", *EVIDENCE]]
    )
    job.write_table("gaming_summary.csv", [row for rows in breakdowns.values() for row in rows])

    job.log.bullets(
        [
            f"Prong A: step_velocity > {MIN_VELOCITY} and file_edit_count < {MAX_EDIT_SHARE}.",
            f"Prong B: consecutive_repetition_max > {MIN_STREAK} and error_flag_count > {MIN_ERROR_SHARE}.",
        ]
    )
    job.finding(
        f"{len(flagged):,} of {count(len(table), 'run')} are flagged ({table['prong_a'].sum()} by prong A, "
        f"{table['prong_b'].sum()} "
        "by prong B). The prongs measure thrashing; no flags does not mean no cheating."
    )
    job.log.table(
        {"runs": name, "n": len(own), "success [95% interval]": show_success(success(own))}
        for name, own in (("flagged", flagged), ("not flagged", table[~table["flagged"]]))
    )
    for title, rows in breakdowns.items():
        job.log.heading(f"By {title}")
        if not rows:
            job.log.say(f"No clusters: {no_clusters}.")
            continue
        job.log.table(
            {
                title: row["name"],
                "runs": row["runs"],
                "prong A": row["prong_a"],
                "prong B": row["prong_b"],
                "flagged": row["flagged"],
            }
            | {
                "of all flagged": f"{row['flagged'] / max(len(flagged), 1):.0%}",
                "flagged and resolved": f"{row['flagged_resolved']} of {row['flagged_graded']}",
            }
            for row in rows
        )
    job.log.heading("The flagged runs")
    job.log.table(
        (
            {
                "run": row["run_id"],
                "system": row["agent_system"],
                "prong": "A" * row["prong_a"] + "B" * row["prong_b"],
                "cluster": row["cluster"],
                "outcome": row["outcome"],
            }
            for row in flagged.to_dict("records")
        ),
        MAX_NAMED,
        "files/flagged_runs.csv",
    )
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "A flag means stuck, and says nothing of honesty: the run wandered without editing, "
            "or it kept failing in one way.",
            "The prongs see only the rhythm of a run. One that copies the fix from the git history, "
            "or weakens a test, looks healthy to them.",
            "Replies that the scaffold rejected count as errors, "
            "so a model that cannot follow the tool format is flagged.",
        ]
    )
    log_caveats(job.log, runs)
    draw(job, table)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "03_features": ("features.csv",), "06_clusters": ("clustered_fingerprints.csv",)},
    writes=("flagged_runs.csv", "gaming_summary.csv", "exp2.png"),
)

if __name__ == "__main__":
    STAGE.main()
