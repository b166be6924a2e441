"""Join each run to its outcome, and to its patch where its own log lacks it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from data.outcomes.fitting import ids_of
from data.outcomes.reports import CONFLICT, EMPTY_PATCH, NOT_GRADED, NOT_LISTED
from data.readers.outcome_columns import UNKNOWN_SCALE, chosen_column
from data.record import EARLIER_ATTEMPT, SUBAGENT
from data.rows import ReportRow, RunRow, Summary

NO_REPORT = "no report names it"


@dataclass(frozen=True)
class Verdict:
    resolved: bool | None
    reason: str
    file: str
    per_instance: bool = False
    tests: tuple[str, int] | None = None  # the shard and the index of its per-test results
    conflict: bool = False  # whether it is unknown because reports disagree
    column: str = ""  # the column, key or list that gave it
    disagreeing: Sequence[str] = ()  # the other columns that say the opposite


@dataclass
class ReportSet:
    """Reports and predictions files that stand equally near to a run."""

    by_id: dict[str, list[Verdict]] = field(default_factory=dict)
    only_successes: list[tuple[str, set[str]]] = field(default_factory=list)  # each file, with the ids that it names
    patches: dict[str, list[tuple[str, int, bool]]] = field(default_factory=dict)  # id -> shard, index, is empty

    def add(self, report: ReportRow, shard: str) -> None:
        conflicts = set(report["conflicts"])
        for name, (resolved, reason, tests_index) in report["verdicts"].items():
            tests = None if tests_index is None else (shard, tests_index)
            verdict = Verdict(
                resolved,
                reason,
                report["file"],
                report["per_instance"],
                tests,
                conflict=name in conflicts,
                column=report["columns"][name],
                disagreeing=report["disagreeing"].get(name, ()),
            )
            self.by_id.setdefault(name, []).append(verdict)
        # A list of successes that matches no run may only spell the ids another way, so its silence says nothing.
        if report["only_successes"] and (report["matches"] or not report["verdicts"]):
            self.only_successes.append((report["file"], set(report["verdicts"])))

    def on(self, run: RunRow) -> list[Verdict]:
        """Return what these reports say about the run."""
        for name in ids_of(run):
            if verdicts := self.by_id.get(name):
                return verdicts
        # A report that lists only successes fails a run by its silence, unless it is about other systems' tasks.
        for file, names in self.only_successes:
            names_a_task_of_this_system = not names.isdisjoint(run["system_tasks"])
            if names_a_task_of_this_system or names.isdisjoint(run["all_tasks"]):
                return [Verdict(False, NOT_LISTED, file)]
        return []


@lru_cache(maxsize=1024)  # Neighbouring files share most of their folders, and making a Path is slow.
def _folders_above(path: str) -> tuple[Path, ...]:
    """Return the same as `Path(path).parents`."""
    parent = os.path.dirname(path)
    return () if parent == path else (Path(parent), *_folders_above(parent))


def report_sets(runs: Sequence[RunRow], summaries: Sequence[Summary]) -> dict[Path, ReportSet]:
    """Return the reports by folder. Each goes to the deepest folder above it that holds runs.

    It grades only the runs in there, so one system's report never grades its neighbour's attempt at the same task.
    """
    sources = {run["source"] for run in runs}
    holds_runs = {folder for source in sources for folder in _folders_above(source)}

    def home_of(file: str) -> Path | None:
        return next((folder for folder in _folders_above(file) if folder in holds_runs), None)

    sets: dict[Path, ReportSet] = {}
    for summary in summaries:
        for report in summary.reports:
            if home := home_of(report["file"]):
                sets.setdefault(home, ReportSet()).add(report, summary.key)
        for file, patches in summary.patches.items():
            if home := home_of(file):
                offers = sets.setdefault(home, ReportSet()).patches
                for name, (is_empty, index) in patches.items():
                    offers.setdefault(name, []).append((summary.key, index, is_empty))
    return sets


def _nearest_first(run: RunRow, by_folder: dict[Path, ReportSet]) -> list[ReportSet]:
    return [by_folder[folder] for folder in _folders_above(run["source"]) if folder in by_folder]


def _is_never_graded(run: RunRow) -> bool:
    """Return whether the task's verdict and patch belong to another run: a later attempt, or the main agent."""
    return run["reason"] == EARLIER_ATTEMPT or run["variant"] == SUBAGENT


def join_patch(run: RunRow, found: dict[Path, ReportSet]) -> None:
    """Set `patch`. A run whose log lacks its patch takes it from the nearest predictions file that names its task.

    If two equally near files name the task, it takes neither. `found` is the result of `report_sets`.
    """
    run["patch"] = None
    if run["empty_patch"] is not None or _is_never_graded(run):
        return
    for reports in _nearest_first(run, found):
        if offers := reports.patches.get(run["instance_id"]):
            if len(offers) == 1:
                shard, index, is_empty = offers[0]
                run["patch"] = (shard, index)
                run["empty_patch"] = is_empty
            return


def _settle(verdicts: list[Verdict]) -> Verdict:
    """Return one verdict for those of equally near reports. Per-instance reports win, and then known outcomes."""
    candidates = [verdict for verdict in verdicts if verdict.per_instance] or verdicts
    candidates = [verdict for verdict in candidates if verdict.resolved is not None] or candidates
    if len({verdict.resolved for verdict in candidates}) > 1:
        files = dict.fromkeys(verdict.file for verdict in candidates)
        return Verdict(None, f"{CONFLICT}: {' and '.join(files)}", "", conflict=True)
    return candidates[0]


def _in_order_of_trust(
    run: RunRow, given: Sequence[ReportSet], by_folder: dict[Path, ReportSet]
) -> Iterator[list[Verdict]]:
    """Yield the verdicts of each level: --eval_report, the run's own log, and then the folders above the run."""
    for reports in given:
        yield reports.on(run)
    if run["resolved"] is not None or run["reason"]:
        own_verdict = Verdict(
            run["resolved"], run["reason"], run["source"], column=run["outcome_column"], disagreeing=run["disagreeing"]
        )
        yield [own_verdict]
    for reports in _nearest_first(run, by_folder):
        if reports.by_id or reports.only_successes:
            yield reports.on(run)


def is_chosen(column: str) -> bool:
    """Return whether a verdict's column is the one that the user named with --outcome_column."""
    return bool(column) and column.partition(">=")[0] == chosen_column()


def _most_trusted(verdicts: list[Verdict]) -> Verdict:
    from_chosen_column = [verdict for verdict in verdicts if is_chosen(verdict.column)]
    for verdict in from_chosen_column + verdicts:
        if verdict.reason != NOT_GRADED:  # a report that merely has not graded a task leaves it to the next
            return verdict
    return verdicts[0] if verdicts else Verdict(None, NO_REPORT, "")


def _set_outcome(run: RunRow, verdict: Verdict, tests: tuple[str, int] | None) -> None:
    run["resolved"] = verdict.resolved
    run["outcome_reason"] = verdict.reason
    run["outcome_source"] = verdict.file
    run["outcome_conflict"] = verdict.conflict
    run["outcome_column"] = verdict.column
    run["disagreeing"] = list(verdict.disagreeing)
    run["overruled"] = ""
    run["tests"] = tests


def join_outcome(run: RunRow, given: Sequence[ReportSet], found: dict[Path, ReportSet]) -> None:
    """Set the run's outcome. `given` are the reports of --eval_report, and `found` is the result of `report_sets`."""
    if _is_never_graded(run):
        _set_outcome(run, Verdict(None, run["reason"] or "a sub-agent", ""), tests=None)
        return
    levels = list(_in_order_of_trust(run, given, found))
    settled = [_settle(verdicts) for verdicts in levels if verdicts]
    verdict = _most_trusted(settled)
    is_disputed = verdict.conflict or verdict.disagreeing or verdict.reason == UNKNOWN_SCALE
    # An empty patch fails only where some grading exists. Otherwise all graded runs would be failures.
    if verdict.resolved is None and run["empty_patch"] and levels and not is_disputed:
        verdict = Verdict(False, EMPTY_PATCH, run["source"])
    agreeing_tests = (other.tests for other in settled if other.tests and other.resolved == verdict.resolved)
    _set_outcome(run, verdict, next(agreeing_tests, None))

    # A nearer report rightly overrules a farther one. A report against the run's own log is worth a word.
    own_log_decided = verdict.file == run["source"] and verdict.resolved is not None
    if own_log_decided and not is_chosen(verdict.column):
        opposing_files = (other.file for other in settled if other.resolved is (not verdict.resolved))
        run["overruled"] = next(opposing_files, "")


def spread_unknown_scales(runs: Sequence[RunRow]) -> None:
    """Where a system has a reward outside 0 to 1, take back what was read from its other rewards, such as a 0."""
    off_scale = {(run["agent_system"], run["outcome_column"]) for run in runs if run["outcome_reason"] == UNKNOWN_SCALE}
    for run in runs:
        if run["resolved"] is not None and (run["agent_system"], run["outcome_column"]) in off_scale:
            run["resolved"] = None
            run["outcome_reason"] = UNKNOWN_SCALE


def shared_verdicts(runs: Sequence[RunRow]) -> dict[str, int]:
    """Return the reports in which one verdict had to serve several runs, with the number of such runs."""
    uses: Counter[tuple[str, str]] = Counter()
    for run in runs:
        if run["resolved"] is not None and run["outcome_source"] != run["source"]:
            uses[run["outcome_source"], run["task_key"]] += 1
    sharing_runs = {file: 0 for file, _ in uses}
    for (file, _), served in uses.items():
        if served > 1:
            sharing_runs[file] += served
    return {file: number for file, number in sharing_runs.items() if number}


def unmatched_ids(runs: Sequence[RunRow], summaries: Sequence[Summary]) -> list[dict[str, str]]:
    """Return the graded ids that no loaded run has, because a log is lost or an id is spelled another way."""
    return unmatched_in(runs, [report for summary in summaries for report in summary.reports])


def unmatched_in(runs: Sequence[RunRow], reports: Sequence[ReportRow]) -> list[dict[str, str]]:
    """Return the same for these reports."""
    known = {name for run in runs for name in ids_of(run)}
    unmatched = []
    for report in reports:
        for name, (resolved, _, _) in report["verdicts"].items():
            if resolved is not None and name not in known:
                unmatched.append({"source": report["file"], "instance_id": name})
    return unmatched
