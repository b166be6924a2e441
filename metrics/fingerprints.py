"""What the stages after 04 share: the fingerprints with their tasks, and a group's BCM and success."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from data.features import FEATURE_NAMES
from metrics.bcm import bcm, bcm_cross_task, bootstrap_bcm
from metrics.difficulty import LEVELS
from metrics.resampling import interval, success_rate, too_few_tasks
from trajlab.lazy import Floats, np, pd
from trajlab.log import with_interval

RUN_COLUMNS = ["run_id", "agent_system", "resolved"]


def with_tasks(table: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Join on `run_id`. The table keeps its order."""
    return table.merge(
        runs[["run_id", "instance_id", "task_key", "repository"]], on="run_id", how="left", validate="1:1"
    )


def vectors(table: pd.DataFrame) -> Floats:
    return table[FEATURE_NAMES].to_numpy(dtype=np.float64)


def outcome_names(table: pd.DataFrame) -> pd.Series[str]:
    return table["resolved"].map({1: "resolved", 0: "unresolved"}).fillna("unknown")


def by_system(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((str(system), own) for system, own in table.groupby("agent_system"))


def consistency(group: pd.DataFrame, seed: int) -> dict[str, Any]:
    """With too few tasks, the two means are exact for those runs but get a `note` and no interval."""
    points, tasks = vectors(group), group["task_key"]
    note = too_few_tasks(tasks)
    low, high = (np.nan, np.nan) if note else interval(bootstrap_bcm(points, tasks, seed))
    return {
        "n": len(group),
        "tasks": tasks.nunique(),
        "bcm": bcm(points),
        "bcm_cross_task": bcm_cross_task(points, tasks),
        "ci_low": low,
        "ci_high": high,
        "note": note,
    }


def success(group: pd.DataFrame) -> dict[str, Any]:
    rate, low, high = success_rate(group["resolved"], group["task_key"])
    return {"graded": int(group["resolved"].count()), "success_rate": rate, "success_low": low, "success_high": high}


def by_difficulty(table: pd.DataFrame, levels: pd.Series[str], seed: int | None) -> pd.DataFrame:
    """Success for each system and level, and with a seed BCM too."""
    rows = []
    for system, own in by_system(table):
        own_levels = own["run_id"].map(levels)
        for level in LEVELS:
            if len(group := own[own_levels == level]):
                measures = {"n": len(group)} if seed is None else consistency(group, seed)
                rows.append({"agent_system": system, "difficulty": level, **measures, **success(group)})
    return pd.DataFrame(rows)


def show_bcm(row: Any) -> str:
    return str(row["note"]) or with_interval(row["bcm_cross_task"], row["ci_low"], row["ci_high"])


def show_success(row: Any) -> str:
    return with_interval(row["success_rate"], row["success_low"], row["success_high"])
