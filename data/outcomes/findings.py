"""What stage 01 says about outcomes: where each came from, which were lost, and which rest on an assumption."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from data.outcomes.joining import shared_verdicts
from data.outcomes.reports import NOT_LISTED
from data.readers.outcome_columns import COLUMNS_DISAGREE, MINUS_ONE, PARTIAL_REWARD, UNKNOWN_SCALE
from data.rows import ReportRow, RunRow, SkipRow
from trajlab.job import Job
from trajlab.text import count

MAX_LISTED = 200  # rows of a table in the log; the files have them all
_MAX_OF_A_KIND = 3  # findings; the tables in the log and in files/ have the rest
_LARGEST_REPORT = 16 << 20  # bytes. A larger skipped file is not opened again to look for outcomes.
_REPORT_NAME = re.compile(r"report|result|outcome|verdict|reward|grade|\.xlsx?$", re.IGNORECASE)
_REPORT_KEY = re.compile(r'"(?:un)?resolved(?:_ids)?"\s*:')
_TRANSCRIPT_KEY = re.compile(r'"(?:messages|trajectory|history|steps|traj)"\s*:')


def _by_system(runs: Sequence[RunRow]) -> list[tuple[str, list[RunRow]]]:
    """Return the runs of the systems that have the most of them."""
    systems: dict[str, list[RunRow]] = {}
    for run in runs:
        systems.setdefault(run["agent_system"], []).append(run)
    return sorted(systems.items(), key=lambda item: -len(item[1]))[:_MAX_OF_A_KIND]


def _column_findings(runs: Sequence[RunRow]) -> Iterator[str]:
    """Yield a finding for each way in which a column left a choice that only the user can make."""
    for system, affected in _by_system([run for run in runs if run["disagreeing"]]):
        run = affected[0]
        column = run["outcome_column"]
        decision = "Their outcomes are unknown" if run["outcome_reason"] == COLUMNS_DISAGREE else f"`{column}` was used"
        yield (
            f"`{column}` and `{run['disagreeing'][0]}` disagree on {count(len(affected), 'run')} of {system}, such as "
            f"{run['instance_id']} in {run['outcome_source']}. {decision}; --outcome_column NAME chooses a column."
        )
    for system, affected in _by_system([run for run in runs if run["outcome_reason"] == UNKNOWN_SCALE]):
        column = affected[0]["outcome_column"]
        yield (
            f"The scale of `{column}` in {affected[0]['outcome_source']} is unknown, since it has values outside 0 to "
            f"1, so {count(len(affected), 'run')} of {system} got no outcome. "
            f"Say what counts as a success with --outcome_column '{column}>=NUMBER'."
        )
    for system, affected in _by_system([run for run in runs if run["outcome_reason"] == MINUS_ONE]):
        column = affected[0]["outcome_column"]
        yield (
            f"`{column}` is -1 for {count(len(affected), 'run')} of {system}, which was read as not graded. "
            f"If it means a failure, pass --outcome_column '{column}>=1'."
        )
    for system, affected in _by_system([run for run in runs if run["outcome_reason"].startswith(PARTIAL_REWARD)]):
        column = affected[0]["outcome_column"]
        yield (
            f"`{column}` lies between 0 and 1 for {count(len(affected), 'run')} of {system}, which counts as failed. "
            f"For a lower pass mark, pass --outcome_column '{column}>=NUMBER'."
        )
    for system, affected in _by_system([run for run in runs if run["overruled"]]):
        run = affected[0]
        yield (
            f"Two sources give opposite outcomes for {count(len(affected), 'run')} of {system}. For "
            f"{run['instance_id']}, {run['outcome_source']} overrules {run['overruled']}. "
            "To let another file decide, pass it with --eval_report."
        )


def stray_reports(reports: Sequence[ReportRow]) -> dict[str, ReportRow]:
    """Return the reports that have verdicts but match no run, by their file."""
    matched = {report["file"] for report in reports if report["matches"]}
    return {report["file"]: report for report in reports if report["file"] not in matched and report["verdicts"]}


def stray_report_warning(report: ReportRow, example_run: RunRow, remark: str = "") -> str:
    graded_id = next(iter(report["verdicts"]))
    return (
        f"{report['file']} matches no run, so it grades none: it has ids such as {graded_id!r}, and the runs such as "
        f"{example_run['instance_id']!r}.{remark} Its logs may be missing, or it may be the wrong file."
    )


def _report_findings(reports: Sequence[ReportRow], runs: Sequence[RunRow]) -> Iterator[str]:
    """Yield findings on reports that match no run, and on those that were read under an assumption."""
    strays = stray_reports(reports)
    if strays:
        report = max(strays.values(), key=lambda stray: len(stray["verdicts"]))
        others = f" Nor do {count(len(strays) - 1, 'other report')}." if len(strays) > 1 else ""
        ungraded = [run for run in runs if run["resolved"] is None]
        folders = set(Path(report["file"]).parents)
        nearest = max(ungraded or runs, key=lambda run: len(folders.intersection(Path(run["source"]).parents)))
        yield stray_report_warning(report, nearest, others)
    notes = []
    for report in reports:
        if report["note"]:
            notes.append(f"{report['file']}: {report['note']}")
    respelled = {report["file"]: report["respelled"][0] for report in reports if report["respelled"]}
    for file, name in respelled.items():
        notes.append(f"{file}: ids such as {name!r} were matched to runs whose ids differ only in letter case.")
    yield from notes[:_MAX_OF_A_KIND]
    if len(notes) > _MAX_OF_A_KIND:
        yield f"The like holds for {count(len(notes) - _MAX_OF_A_KIND, 'more report')}."


def _text_of(file: str) -> str:
    """Return a skipped file's text. It is empty for a large file, a member of an archive, or one that is locked."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK) or os.path.getsize(file) > _LARGEST_REPORT:
        return ""
    return Path(file).read_text(encoding="utf-8-sig", errors="replace")


def _line_to_mend(text: str) -> int | None:
    """Return the line at which a JSON text goes wrong."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        # A comma too many is noticed only at the bracket after it, which may stand on a later line.
        before = text[: error.pos].rstrip()
        is_trailing_comma = before.endswith(",") and text[error.pos : error.pos + 1] in ("]", "}")
        return before.count("\n") + 1 if is_trailing_comma else error.lineno
    except (RecursionError, ValueError):  # Its depth or a number's length is at fault, and no one line.
        return None
    return None


def _held_outcomes(file: str, is_damaged: bool, lacks_outcomes: bool) -> bool:
    """Return whether a file that could not be read is likely to be a report."""
    if not is_damaged and not lacks_outcomes:
        return False
    is_named_like_a_report = _REPORT_NAME.search(Path(file).name) or file.lower().endswith((".csv", ".tsv"))
    if not is_named_like_a_report and ".json" not in file.lower():
        return False
    text = _text_of(file)
    return bool(is_named_like_a_report or _REPORT_KEY.search(text)) and not _TRANSCRIPT_KEY.search(text)


def _lost_outcomes(skipped: Sequence[SkipRow], reports: Sequence[ReportRow], runs: Sequence[RunRow]) -> Iterator[str]:
    """Yield a finding for each report that could not be read, or of which some lines could not."""
    report_files = {report["file"] for report in reports}
    run_files = {run["source"] for run in runs}
    lacks_outcomes = any(run["resolved"] is None for run in runs)
    skips_by_file: dict[str, list[SkipRow]] = {}
    for skip in skipped:
        if skip["source"] not in run_files and not skip.get("empty_run"):
            skips_by_file.setdefault(skip["source"], []).append(skip)

    lost = []
    for file, skips in skips_by_file.items():
        is_damaged = not skips[0]["reason"].startswith(("unknown format", "the same file"))
        is_partly_read = file in report_files
        if is_damaged if is_partly_read else _held_outcomes(file, is_damaged, lacks_outcomes):
            lost.append((file, skips, is_damaged))

    for file, skips, is_damaged in lost[:_MAX_OF_A_KIND]:
        reason = skips[0]["reason"]
        if not is_damaged:
            yield (
                f"Outcomes may have been lost: {file} was not read ({reason}). If it holds outcomes, give it an "
                "`instance_id` column, and name the outcomes' column with --outcome_column."
            )
            continue
        line = skips[0].get("line")
        if not line and "JSON" in reason and (text := _text_of(file)):
            line = _line_to_mend(text)
        what = f"{count(len(skips), 'line')} of {file}" if file in report_files else file
        cure = f"Mend line {line}" if line else "Mend or replace it"
        yield f"Outcomes were lost: {what} could not be read ({reason}). {cure}, and run again."
    if len(lost) > _MAX_OF_A_KIND:
        yield f"{count(len(lost) - _MAX_OF_A_KIND, 'more report')} could not be read: see files/skipped.csv."


def log_columns(job: Job, runs: Sequence[RunRow], reports: Sequence[ReportRow]) -> None:
    """Log the columns and keys from which each system's outcomes were read."""
    id_columns = {report["file"]: report["id_column"] for report in reports}
    files_by_reading: dict[tuple[str, str, str], list[str]] = {}
    for run in runs:
        if run["outcome_column"]:
            file = run["outcome_source"]
            ids = "(its own log)" if file == run["source"] else id_columns.get(file, "")
            files_by_reading.setdefault((run["agent_system"], ids, run["outcome_column"]), []).append(file)
    if not files_by_reading:
        return
    rows = []
    for (system, ids, column), files in sorted(files_by_reading.items()):
        rows.append({"system": system, "runs": len(files), "id from": ids, "outcome from": column, "in": files[0]})
    job.log.heading("Columns and keys that gave the outcomes")
    job.log.table(rows, MAX_LISTED, "files/runs.csv")
    job.log.say("Each row names the first of its files. To use another column or key, pass --outcome_column NAME.")


def log_reports(job: Job, runs: Sequence[RunRow], reports: Sequence[ReportRow], skipped: Sequence[SkipRow]) -> None:
    """Make findings of the outcomes that were lost, and of the choices that reading the others took."""
    for finding in (*_lost_outcomes(skipped, reports, runs), *_report_findings(reports, runs), *_column_findings(runs)):
        job.finding(finding)


def log_outcomes(job: Job, runs: list[RunRow]) -> None:
    """Log the outcomes that are unknown, and those that rest on an assumption."""
    unknown = [run for run in runs if run["resolved"] is None]
    if unknown:
        job.log.heading("Unknown outcomes")
        reasons = Counter((run["agent_system"], run["outcome_reason"]) for run in unknown)
        rows = []
        for (system, reason), number in sorted(reasons.items()):
            rows.append({"system": system, "runs": number, "reason": reason})
        job.log.table(rows, MAX_LISTED, "files/runs.csv")
        job.log.say("They never count as failed. Put a report beside the runs, or pass --eval_report FILE.")

    conflicts = [run["instance_id"] for run in unknown if run["outcome_conflict"]]
    if conflicts:
        job.finding(f"Reports disagree on {count(len(conflicts), 'run')}, such as {', '.join(conflicts[:5])}.")

    not_listed = [run for run in runs if run["outcome_reason"] == NOT_LISTED]
    inferred_failures = Counter((run["agent_system"], run["outcome_source"]) for run in not_listed)
    job.log.bullets(
        f"{system}: {count(number, 'run')} counted as failed because {file} lists only successes."
        for (system, file), number in sorted(inferred_failures.items())
    )

    for file, number in shared_verdicts(runs).items():
        job.finding(
            f"{file} has one verdict for each task, but grades {number} runs that share tasks. "
            "If it was made for only one of them, give each batch its own report, or use --eval_report NAME=FILE."
        )


def log_unmatched(job: Job, unmatched: list[dict[str, str]]) -> None:
    if not unmatched:
        return
    by_report: dict[str, list[str]] = {}
    for row in unmatched:
        by_report.setdefault(row["source"], []).append(row["instance_id"])
    job.log.heading("Graded ids that match no run")
    rows = [{"report": file, "ids": len(names), "such as": ", ".join(names[:3])} for file, names in by_report.items()]
    job.log.table(rows, MAX_LISTED, "files/unmatched_ids.csv")
    job.log.say("files/unmatched_ids.csv has them all. Their logs are missing, or their ids are spelled another way.")
