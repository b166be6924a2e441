"""Tell which runs and files are still being written, so that none of them counts as failed or as damaged.

A run is in progress if nothing shows that it has ended, and its log was written a short while ago. Without the second
condition, the run of a producer that died would never count. docs/watch.md has the rule in full.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data.outcomes.reports import EMPTY_PATCH, NOT_LISTED
from data.readers.registry import READERS
from data.record import CUT_SHORT, EARLIER_ATTEMPT, SUBAGENT
from data.rows import RunRow, SkipRow, Summary
from trajlab.files import digest
from trajlab.text import holds_any, slug

NOT_YET_GRADED = "it is newer than the report of successes"
_NO_ENDING = ("", CUT_SHORT, "running", "in_progress", "pending", "paused", "waiting_for_confirmation")
# A verdict that is older than the log by this many seconds is one on an earlier try. A copy's files lie closer in time.
_COPYING_SECONDS = 60
# These reasons for skipping fit a file that is half written, or that its writer is about to rename or has just renamed.
_HALF_WRITTEN = ("truncated", "empty file", "temporary file without its original", "No such file")
_GROWING_FORMATS = frozenset(reader.name for reader in READERS if reader.gathers)


@dataclass
class Clock:
    """When files were last written. Each is asked only once, so that all decisions rest on the same times."""

    quiet_seconds: float  # A file that has not changed for so long is taken to be all that there will be.
    now: float = field(default_factory=time.time)
    _times: dict[str, float] = field(default_factory=dict)

    def written_at(self, file: str) -> float:
        """A member of an archive has the archive's time, and a file that has just gone has its folder's."""
        if file not in self._times:
            try:
                self._times[file] = os.stat(file).st_mtime
            except OSError:
                folder = os.path.dirname(file)
                self._times[file] = self.written_at(folder) if folder != file else 0.0
        return self._times[file]

    def last_write(self, summary: Summary) -> float:
        return max(map(self.written_at, summary.files), default=0.0)

    def is_recent(self, moment: float) -> bool:
        # A file server's clock may be ahead of ours, but a date in the far future must not hold a run back for ever.
        return abs(self.now - moment) < self.quiet_seconds


def _has_verdict(run: RunRow, summary: Summary, clock: Clock) -> bool:
    """Return whether the run was graded by name. A failure that is only inferred does not show that it has ended."""
    if run["resolved"] is None or run["outcome_reason"] == NOT_LISTED:
        return False
    if run["outcome_source"] == run["source"]:
        return run["outcome_reason"] != EMPTY_PATCH
    return clock.last_write(summary) < clock.written_at(run["outcome_source"]) + _COPYING_SECONDS


def _has_ended(run: RunRow, summary: Summary, clock: Clock) -> bool:
    if run["exit_status"].lower() not in _NO_ENDING or run["reason"] == EARLIER_ATTEMPT:
        return True
    if run["variant"] == SUBAGENT:  # It has no ending of its own, but cannot outlast the run that started it.
        return any(other["exit_status"].lower() not in _NO_ENDING for other in summary.runs)
    # A file that collects runs, one on each line, gets each of them whole.
    is_one_of_many = len(summary.files) == 1 and len(summary.runs) > 1 and run["format"] not in _GROWING_FORMATS
    is_in_predictions = run["patch"] is not None
    return is_one_of_many or is_in_predictions or _has_verdict(run, summary, clock)


def runs_in_progress(runs: Sequence[RunRow], summaries: Sequence[Summary], clock: Clock) -> list[RunRow]:
    """Return those of the graded runs that are still being written."""
    summary_of = {summary.key: summary for summary in summaries}
    unended = (run for run in runs if not _has_ended(run, summary_of[run["shard"]], clock))
    return [run for run in unended if clock.is_recent(clock.last_write(summary_of[run["shard"]]))]


def as_in_progress(runs: Sequence[RunRow], summaries: Sequence[Summary]) -> list[RunRow]:
    """Return the runs without outcomes, and with ids that last while they grow. A usual id is a digest of the log."""
    summary_of = {summary.key: summary for summary in summaries}
    rows = []
    for run in runs:
        place = ascii([summary_of[run["shard"]].files[0], run["row"], run["agent_system"]])
        row = run.copy()
        row["run_id"] = f"{slug(run['instance_id'])}-live-{digest(place.encode())[:8]}"
        row["resolved"] = None
        row["outcome_reason"] = ""
        row["tests"] = None
        rows.append(row)
    return rows


def _ends_within_a_line(file: str) -> bool:
    try:
        with Path(file).open("rb") as stream:
            stream.seek(-1, os.SEEK_END)
            return stream.read() != b"\n"
    except OSError:  # It has just been emptied or renamed, or it lies in an archive.
        return True


def half_written(skipped: Sequence[SkipRow], clock: Clock) -> list[SkipRow]:
    """Return the skips that the rest of a file may yet cure. Damage in the middle of a file is not among them."""
    last_skipped_line = {skip["source"]: skip.get("line") for skip in skipped}
    waiting = []
    for skip in skipped:
        has_no_run_yet = skip.get("empty_run") and "run_id" not in skip
        is_cut = holds_any(skip["reason"], _HALF_WRITTEN)
        if not (has_no_run_yet or is_cut) or not clock.is_recent(clock.written_at(skip["source"])):
            continue
        line = skip.get("line")
        if not line or (line == last_skipped_line[skip["source"]] and _ends_within_a_line(skip["source"])):
            waiting.append(skip)
    return waiting


def wait_for_verdicts(runs: Sequence[RunRow], summaries: Sequence[Summary], clock: Clock) -> None:
    """Take back the failure of each run that a report of successes cannot have seen, while its system is at work."""
    unlisted = [run for run in runs if run["outcome_reason"] == NOT_LISTED]
    if not unlisted:
        return
    summary_of = {summary.key: summary for summary in summaries}

    def moment_of(run: RunRow) -> tuple[float, int]:
        """The runs of one file share its time, and were written in the order of their rows."""
        return clock.last_write(summary_of[run["shard"]]), run["row"]

    at_work = {run["agent_system"] for run in runs if clock.is_recent(moment_of(run)[0])}
    # A report has also seen all runs up to the last that it names. That matters in a copy, whose times are all new.
    last_named: dict[str, tuple[float, int]] = {}
    for run in runs:
        if run["resolved"]:
            report = run["outcome_source"]
            last_named[report] = max(moment_of(run), last_named.get(report, (0.0, 0)))
    for run in unlisted:
        report = run["outcome_source"]
        is_older_than_report = moment_of(run)[0] <= clock.written_at(report)
        was_seen = is_older_than_report or moment_of(run) <= last_named.get(report, (0.0, 0))
        if run["agent_system"] in at_work and not was_seen:
            run["resolved"] = None
            run["outcome_reason"] = NOT_YET_GRADED
