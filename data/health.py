"""Counts that tell how far a run's measurements can be trusted, and the caveats that follow from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from data.record import CUT_SHORT, Kind, Run, Status
from trajlab.lazy import pd

if TYPE_CHECKING:
    from trajlab.log import Log

MAX_UNCLASSIFIED = 0.05
MAX_REJECTED = 0.10
MAX_MISSING_MODULES = 0.5  # most systems meet one now and then
MAX_UNSTARTED_TESTS, MIN_TEST_RUNS = 0.5, 10
SIGNS = ("missing_module", "missing_command", "install", "timeout")


def health_counts(run: Run) -> dict[str, int]:
    calls = [step for step in run.steps if step.is_call]
    signs = Counter(sign for step in calls for sign in step.signs)
    by_kind: dict[Kind, list[tuple[int, Status]]] = {Kind.TEST: [], Kind.UNKNOWN: []}
    for number, step in enumerate(calls):
        for action in step.actions:
            if action.kind in by_kind:
                by_kind[action.kind].append((number, action.status))
    return {
        "total_steps": len(run.steps),
        "executed_calls": len(calls),
        "unclassified_calls": len(dict(by_kind[Kind.UNKNOWN])),
        "rejected_turns": sum(step.rejected for step in run.steps) + run.dropped_turns,
        "test_runs": len(by_kind[Kind.TEST]),
        "unstarted_tests": sum(status is Status.COULD_NOT_RUN for _, status in by_kind[Kind.TEST]),
        **{f"{sign}_steps": signs[sign] for sign in SIGNS},
    }


def caveats(runs: Iterable[dict[Any, Any]]) -> dict[str, list[str]]:
    """What must be said beside each system's results. `runs` are the rows of runs.csv."""
    sums: dict[str, Counter[str]] = {}
    for run in runs:
        counts = sums.setdefault(run["agent_system"], Counter())
        counts.update(
            {name: run[name] for name in ("total_steps", "executed_calls", "unclassified_calls", "rejected_turns")}
        )
        counts.update(runs=1, missing=run["missing_module_steps"] > 0, copies=bool(run["copy_of"]))
        counts.update(cut=run["exit_status"] == CUT_SHORT, tests=run["test_runs"], unstarted=run["unstarted_tests"])
    found: dict[str, list[str]] = {}
    for system, counts in sorted(sums.items()):
        notes = []
        if (share := counts["unclassified_calls"] / max(counts["executed_calls"], 1)) > MAX_UNCLASSIFIED:
            notes.append(f"{share:.0%} of its calls are unrecognised, so its action shares are too low (use --tools)")
        if (share := counts["rejected_turns"] / max(counts["total_steps"], 1)) > MAX_REJECTED:
            notes.append(f"{share:.0%} of its steps are replies that the scaffold rejected")
        if (share := counts["missing"] / counts["runs"]) > MAX_MISSING_MODULES:
            notes.append(f"{share:.0%} of its runs hit a missing module, so its environment may be broken")
        if counts["tests"] >= MIN_TEST_RUNS and (share := counts["unstarted"] / counts["tests"]) > MAX_UNSTARTED_TESTS:
            notes.append(f"{share:.0%} of its test runs could not start, so it hardly tested its work")
        if counts["cut"]:
            notes.append(f"{counts['cut']} of its logs end without their closing event, so they may lack steps")
        if counts["copies"]:
            notes.append(f"{counts['copies']} of its runs are exact copies of other runs")
        if notes:
            found[system] = notes
    return found


def log_caveats(log: Log, runs: pd.DataFrame | Iterable[dict[Any, Any]]) -> None:
    rows: Any = runs.to_dict("records") if hasattr(runs, "to_dict") else runs
    if found := caveats(rows):
        log.heading("Caveats")
        log.bullets(f"{system}: {'; '.join(notes)}." for system, notes in found.items())
