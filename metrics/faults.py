"""The faults behind data/health.py's caveats, as shares, so that two systems' faults can be compared."""

from __future__ import annotations

from data.doubts import signs_of_misreading
from data.health import faults_by_system, replies_of, rows_of
from data.record import CUT_SHORT
from metrics.contrasts import contrast
from metrics.resampling import ALPHA, holm
from trajlab.lazy import np, pd

ALIKE = 0.8  # two systems share a fault if the lower of their shares is at least this part of the higher one


def fault_shares(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each fault, which says from 0 to 1 how much of each run it touches."""
    rows = runs.filter(["doubt", "replies", "total_steps", "rejected_turns"]).to_dict("records")
    in_doubt = [bool(signs_of_misreading(run)) for run in rows]
    shares = {
        "unrecognised calls": runs["unclassified_calls"] / runs["executed_calls"].clip(lower=1),
        "rejected replies": [run["rejected_turns"] / max(replies_of(run), 1) for run in rows],
        "missing modules": runs["missing_module_steps"] > 0,
        "unstarted tests": runs["unstarted_tests"] / runs["test_runs"].clip(lower=1),
        "cut logs": runs["exit_status"] == CUT_SHORT,
        "copied runs": runs["copy_of"].fillna("") != "",
        "doubtful readings": in_doubt,
    }
    return pd.DataFrame(shares, index=runs.index).astype(float)


def faults_of(system_runs: pd.DataFrame) -> set[str]:
    """Return the faults for which one system gets a caveat. They are named like the columns of `fault_shares`."""
    (faults,) = faults_by_system(rows_of(system_runs.assign(agent_system=""))).values()
    return set(faults)


def unequal_faults(first: pd.DataFrame, second: pd.DataFrame) -> list[str]:
    """Return the faults that one system has clearly more of than the other, since only those can make a difference.

    Each table has some columns of `fault_shares` for one system's runs, and `task_key` as its index.
    """
    shares = pd.concat([first, second])
    is_second = np.repeat([0, 1], [len(first), len(second)])
    p_values = holm(contrast(shares, is_second, shares.index).p_value)
    lower = np.minimum(first.mean(), second.mean())
    higher = np.maximum(first.mean(), second.mean())
    return list(shares.columns[(p_values < ALPHA) & (lower < ALIKE * higher)])
