"""Join each run to its outcome."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data.ingest import Summary
from data.reports import NOT_LISTED
from data.systems import RunRow

NO_REPORT = "no report names it"
CONFLICT = "reports disagree"


@dataclass(frozen=True)
class Verdict:
    resolved: bool | None
    reason: str
    file: str
    per_instance: bool = False
    tests: tuple[str, int] | None = None  # shard and row


@dataclass
class ReportSet:
    """Reports that stand equally near to a run."""

    by_id: dict[str, list[Verdict]] = field(default_factory=dict)
    only_successes: list[str] = field(default_factory=list)

    def add(self, report: dict[str, Any], shard: str) -> None:
        for name, (resolved, reason, row) in report["verdicts"].items():
            tests = None if row is None else (shard, row)
            verdict = Verdict(resolved, reason, report["file"], report["per_instance"], tests=tests)
            self.by_id.setdefault(name, []).append(verdict)
        if report["only_successes"]:
            self.only_successes.append(report["file"])

    def on(self, run: RunRow) -> list[Verdict]:
        named = self.by_id.get(run["task_key"]) or self.by_id.get(run["instance_id"])
        return named or [Verdict(False, NOT_LISTED, file) for file in self.only_successes[:1]]


def report_sets(runs: Sequence[RunRow], summaries: Sequence[Summary]) -> dict[Path, ReportSet]:
    """Each report goes to the deepest folder above it that holds runs, and grades only the runs in there.

    So one system's report never grades its neighbour's attempt at the same task.
    """
    holds_runs = {folder for source in {run["source"] for run in runs} for folder in Path(source).parents}
    sets: dict[Path, ReportSet] = {}
    for summary in summaries:
        for report in summary.reports:
            home = next((folder for folder in Path(report["file"]).parents if folder in holds_runs), None)
            if home:
                sets.setdefault(home, ReportSet()).add(report, summary.key)
    return sets


def _settle(verdicts: list[Verdict]) -> Verdict:
    known = [verdict for verdict in verdicts if verdict.resolved is not None]
    best = [verdict for verdict in verdicts if verdict.per_instance] or known or verdicts
    best = [verdict for verdict in best if verdict.resolved is not None] or best
    if len({verdict.resolved for verdict in best}) > 1:
        files = dict.fromkeys(verdict.file for verdict in best)
        return Verdict(None, f"{CONFLICT}: {' and '.join(files)}", "")
    return best[0]


def _in_order_of_trust(
    run: RunRow, given: Sequence[ReportSet], found: dict[Path, ReportSet]
) -> Iterator[list[Verdict]]:
    yield from (reports.on(run) for reports in given)
    if run["resolved"] is not None or run["reason"]:
        yield [Verdict(run["resolved"], run["reason"], run["source"])]
    yield from (found[folder].on(run) for folder in Path(run["source"]).parents if folder in found)


def join_outcome(run: RunRow, given: Sequence[ReportSet], found: dict[Path, ReportSet]) -> None:
    """Set `resolved`, `outcome_reason`, `outcome_source` and `tests`. `given` are the reports of --eval_report."""
    levels = list(_in_order_of_trust(run, given, found))
    settled = [_settle(verdicts) for verdicts in levels if verdicts]
    # A report that merely has not graded a task leaves it to the next.
    verdict = next(
        (one for one in settled if one.reason != "not graded"), settled[0] if settled else Verdict(None, NO_REPORT, "")
    )
    # Only among graded runs: with no grading at all, the empty patches would be a sample of failures alone.
    if verdict.resolved is None and run["empty_patch"] and levels and not verdict.reason.startswith(CONFLICT):
        verdict = Verdict(False, "empty patch", run["source"])
    details = (one.tests for one in settled if one.tests and one.resolved == verdict.resolved)
    run.update(
        resolved=verdict.resolved, outcome_reason=verdict.reason, outcome_source=verdict.file, tests=next(details, None)
    )


def shared_verdicts(runs: Sequence[RunRow]) -> dict[str, int]:
    """Reports in which one verdict had to serve several runs, with how many such runs there are."""
    uses = Counter(
        (run["outcome_source"], run["task_key"])
        for run in runs
        if run["resolved"] is not None and run["outcome_source"] != run["source"]
    )
    shared: Counter[str] = Counter()
    for (file, _), used in uses.items():
        shared[file] += used if used > 1 else 0
    return dict(+shared)
