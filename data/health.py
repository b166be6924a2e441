"""Counts that tell how far a run's measurements can be trusted, and the caveats that follow from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from data.doubts import signs_of_misreading
from data.record import CUT_SHORT, Kind, Run, Status
from data.rows import HealthCounts
from trajlab.lazy import pd
from trajlab.text import count

if TYPE_CHECKING:
    from trajlab.log import Log

# A system gets a caveat above each of these shares.
MAX_UNCLASSIFIED = 0.05  # of its calls
MAX_REJECTED = 0.10  # of its replies
MAX_MISSING_MODULES = 0.5  # of its runs; most systems meet a missing module now and then
MAX_UNSTARTED_TESTS = 0.5  # of its test runs
MIN_TEST_RUNS = 10  # with fewer, the share of unstarted tests says too little

SIGNS = ("missing_module", "missing_command", "install", "timeout")  # of a broken environment
_CHECK = "check: "  # opens the name under which a failed reading check is counted
_SUMMED = ("total_steps", "executed_calls", "unclassified_calls", "rejected_turns", "test_runs", "unstarted_tests")


def health_counts(run: Run) -> HealthCounts:
    calls = [step for step in run.steps if step.is_call]
    unclassified_calls = set()
    test_endings = []
    for number, step in enumerate(calls):
        for action in step.actions:
            if action.kind is Kind.UNKNOWN:
                unclassified_calls.add(number)
            elif action.kind is Kind.TEST:
                test_endings.append(action.status)
    counts = {
        "total_steps": len(run.steps),
        "executed_calls": len(calls),
        "unclassified_calls": len(unclassified_calls),
        "rejected_turns": sum(step.rejected for step in run.steps) + run.dropped_turns,
        "replies": run.replies,
        "test_runs": len(test_endings),
        "unstarted_tests": test_endings.count(Status.COULD_NOT_RUN),
    }
    steps_with = Counter(sign for step in calls for sign in step.signs)
    for sign in SIGNS:
        counts[f"{sign}_steps"] = steps_with[sign]
    return cast(HealthCounts, counts)


def replies_of(run: Mapping[Any, Any]) -> int:
    """Return the replies of a row of runs.csv. For a table without that column, return an estimate."""
    return int(run.get("replies", max(run["total_steps"], run["rejected_turns"])))


def _totals_by_system(runs: Iterable[Mapping[Any, Any]]) -> dict[str, Counter[str]]:
    by_system: dict[str, Counter[str]] = {}
    for run in runs:
        totals = by_system.setdefault(run["agent_system"], Counter())
        for name in _SUMMED:
            totals[name] += run[name]
        totals["replies"] += replies_of(run)
        totals["runs"] += 1
        totals["runs_missing_a_module"] += run["missing_module_steps"] > 0
        totals["copies"] += bool(run["copy_of"])
        totals["cut_short"] += run["exit_status"] == CUT_SHORT
        checks = signs_of_misreading(run)
        totals["in_doubt"] += bool(checks)
        totals.update(_CHECK + check for check in checks)
    return by_system


def _notes_on(totals: Counter[str]) -> dict[str, str]:
    """Return a note for each fault that a system has too much of, by the fault's name."""
    unclassified = totals["unclassified_calls"] / max(totals["executed_calls"], 1)
    rejected = totals["rejected_turns"] / max(totals["replies"], 1)
    missing = totals["runs_missing_a_module"] / totals["runs"]
    unstarted = totals["unstarted_tests"] / max(totals["test_runs"], 1)
    notes = {}
    if totals["in_doubt"]:
        checks = sorted(name.removeprefix(_CHECK) for name in totals if name.startswith(_CHECK))
        notes["doubtful readings"] = (
            f"{totals['in_doubt']:,} of its {count(totals['runs'], 'run')} may have been misread "
            f"({', '.join(checks)}; 01_load.txt has an example and the cure)"
        )
    if unclassified > MAX_UNCLASSIFIED:
        notes["unrecognised calls"] = (
            f"{unclassified:.0%} of its calls are unrecognised, so its action shares are too low (use --tools)"
        )
    if rejected > MAX_REJECTED:
        notes["rejected replies"] = f"the scaffold rejected {rejected:.0%} of its replies"
    if missing > MAX_MISSING_MODULES:
        notes["missing modules"] = f"{missing:.0%} of its runs hit a missing module, so its environment may be broken"
    if totals["test_runs"] >= MIN_TEST_RUNS and unstarted > MAX_UNSTARTED_TESTS:
        notes["unstarted tests"] = f"{unstarted:.0%} of its test runs could not start, so it hardly tested its work"
    if totals["cut_short"]:
        notes["cut logs"] = f"{totals['cut_short']} of its logs end without their closing event, so they may lack steps"
    if totals["copies"]:
        notes["copied runs"] = f"{totals['copies']} of its runs are exact copies of other runs"
    return notes


def faults_by_system(runs: Iterable[Mapping[Any, Any]]) -> dict[str, dict[str, str]]:
    """Return each system's faults, each with its note. `runs` are the rows of runs.csv."""
    return {system: _notes_on(totals) for system, totals in sorted(_totals_by_system(runs).items())}


def caveats(runs: Iterable[Mapping[Any, Any]]) -> dict[str, list[str]]:
    """Return what must be said beside the results of each system that has faults."""
    return {system: list(notes.values()) for system, notes in faults_by_system(runs).items() if notes}


def rows_of(runs: pd.DataFrame) -> Iterator[dict[Any, Any]]:
    """Return the table's rows one by one. `to_dict` is slow, and would hold every row at once."""
    columns = {name: cells.tolist() for name, cells in runs.items()}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def log_caveats(log: Log, runs: pd.DataFrame | Iterable[Mapping[Any, Any]]) -> None:
    rows: Any = runs
    if hasattr(runs, "to_dict"):
        rows = rows_of(rows)
    if by_system := caveats(rows):
        log.heading("Caveats")
        log.bullets(f"{system}: {'; '.join(notes)}." for system, notes in by_system.items())
