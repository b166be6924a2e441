"""Read every input file into the store, and give each run its system and outcome.

python data/01_load.py [[NAME=]PATH ...] [--eval_report FILE] [--task_table FILE] [--outcome_column NAME] [--tools FILE]
"""

import argparse
import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data.doubts import doubt_findings
from data.health import SIGNS, log_caveats
from data.loading.all_inputs import Loaded, listed, load
from data.loading.in_progress import NOT_YET_GRADED, Clock, half_written, runs_in_progress
from data.loading.inputs import choose_inputs, watch_inputs
from data.outcomes.findings import MAX_LISTED as MAX_LISTED
from data.outcomes.findings import log_columns, log_reports
from data.outcomes.findings import log_outcomes as log_outcomes
from data.outcomes.findings import log_unmatched as log_unmatched
from data.outcomes.joining import unmatched_in
from data.outcomes.task_tables import JoinedTasks, join_tasks, plain_table, store_tasks
from data.rows import RunRow, SkipRow
from data.store import IN_PROGRESS_INDEX, INDEX, SHARDS, drop_unused, write_index
from trajlab.errors import NotEnoughData, not_enough
from trajlab.input_arguments import add_input_arguments
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.stage import Stage
from trajlab.text import count

# The columns of runs.csv. data/rows.py explains each of them.
RUN_COLUMNS = (
    *"run_id agent_system instance_id task_key scaffold model resolved total_steps source".split(),
    *"repository attempt batch variant format detail exit_status".split(),
    *"input_tokens output_tokens cost outcome_source outcome_reason copy_of".split(),
    *"executed_calls unclassified_calls rejected_turns test_runs unstarted_tests".split(),
    *(f"{sign}_steps" for sign in SIGNS),
    *"domain doubt cached_tokens seconds outcome_column replies".split(),
)
SKIP_COLUMNS = ("source", "reason", "line", "agent_system", "empty_run")
MAX_READER_ERRORS = 3  # places in the readers' code that get a finding each
# With --watch, a log without an ending is in progress until it has not changed for this many minutes. A slow model
# call and a slow test suite should fit into that time together.
QUIET_MINUTES = 10
IN_PROGRESS_COLUMNS = "run_id agent_system instance_id task_key attempt total_steps source detail cost".split()


def minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of minutes above 0")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "--in_progress",
        "--in-progress",
        type=minutes,
        nargs="?",
        const=QUIET_MINUTES,
        metavar="MINUTES",
        help="set aside the logs that have no ending and changed in the last MINUTES, as --watch does; "
        f"without a number, {QUIET_MINUTES}",
    )


def watched_files(job: Job) -> list[Path] | None:
    """What is in progress depends on the time as well as on the files, so such results are never reused."""
    files = watch_inputs(job)
    return None if job.args.in_progress else files


def file_roles(loaded: Loaded) -> Iterator[dict[str, Any]]:
    """Yield the rows of sources.csv: what each input file turned out to be."""
    runs_in_file = Counter(run["source"] for run in loaded.runs)
    growing_files = {row["source"] for row in (*loaded.in_progress, *loaded.half_written)}
    for summary in loaded.summaries:
        run_files = {run["source"] for run in summary.runs if runs_in_file[run["source"]]}
        # A file can have several roles, and a later one in this table overrules an earlier one.
        files_by_role = {
            "skipped": [skip["source"] for skip in summary.skipped],
            "in progress": [file for file in summary.files if file in growing_files],
            "side file": summary.side_files,
            "predictions": list(summary.patches),
            "report": [report["file"] for report in summary.reports],
            "runs": list(run_files),
        }
        roles = {file: role for role, files in files_by_role.items() for file in files}
        default_role = "part of a run" if summary.runs else "skipped"
        for file in summary.files:
            runs = runs_in_file[file] if file in run_files else 0
            yield {"source": file, "role": roles.get(file, default_role), "runs": runs}
    for archive in loaded.archives:
        yield {"source": str(archive), "role": "archive", "runs": 0}
    for folder in loaded.side_folders:
        role = "not entered" if folder.is_dir() else "side file"
        yield {"source": str(folder), "role": role, "runs": 0}


def attribute_skips(loaded: Loaded) -> None:
    """Count each skipped file against the system whose runs lie nearest to it, if there is just one such system."""
    systems_under: dict[str, set[str]] = {}
    for path, system in {(run["source"], run["agent_system"]) for run in loaded.runs}:
        # Climb from the log towards the root, and stop at a folder that is known to hold this system.
        while system not in systems_under.setdefault(path, set()):
            systems_under[path].add(system)
            path = os.path.dirname(path)
    for skip in loaded.skipped:
        path = skip["source"]
        while path not in systems_under and path != os.path.dirname(path):
            path = os.path.dirname(path)
        nearest = list(systems_under.get(path, ()))
        skip["agent_system"] = nearest[0] if len(nearest) == 1 else ""


def make_paths_relative(rows: list[Any], folder: Path) -> None:
    for row in rows:
        for column in ("source", "outcome_source", "overruled", "file"):
            if column in row:
                row[column] = row[column].removeprefix(str(folder) + os.sep)


def log_totals(job: Job, loaded: Loaded) -> None:
    systems = {run["agent_system"] for run in loaded.runs}
    graded = sum(run["resolved"] is not None for run in loaded.runs)
    skipped = "1 file or line" if len(loaded.skipped) == 1 else f"{len(loaded.skipped):,} files or lines"
    job.finding(
        f"Loaded {count(len(loaded.runs), 'run')} of {count(len(systems), 'system')}, "
        f"{graded:,} with a known outcome; {skipped} skipped."
    )
    for path in loaded.empty_paths:
        job.finding(f"No run was read from {path}, so it is in no result.")


def write_in_progress(job: Job, loaded: Loaded) -> None:
    """Write and log what is still being written. When there is none, the results are those of a plain run."""
    files = sorted({skip["source"] for skip in loaded.half_written} - {run["source"] for run in loaded.in_progress})
    if loaded.in_progress or files:
        write_index(job.output(IN_PROGRESS_INDEX), [listed(run) for run in loaded.in_progress])
        rows = [*loaded.in_progress, *({"source": file} for file in files)]
        job.write_table("in_progress.csv", rows, IN_PROGRESS_COLUMNS)
        numbers = {"run": len(loaded.in_progress), "half-written file": len(files)}
        what = " and ".join(count(number, noun) for noun, number in numbers.items() if number)
        job.finding(
            f"In progress, and in no result yet: {what} (files/in_progress.csv). "
            "Short runs finish first, so the rates so far may be off."
        )
    if waiting := sum(run["outcome_reason"] == NOT_YET_GRADED for run in loaded.runs):
        job.finding(f"Not graded yet: {count(waiting, 'run')} that ended after the report of successes was written.")


def hint_at_watching(loaded: Loaded) -> str:
    """Return a remark if a failure or a damaged file may only be unfinished. A fresh copy looks just the same."""
    clock = Clock(QUIET_MINUTES * 60)
    failed = [run for run in loaded.runs if run["resolved"] is False]
    unfinished = [*runs_in_progress(failed, loaded.summaries, clock), *half_written(loaded.skipped, clock)]
    if not unfinished:
        return ""
    return f"{count(len(unfinished), 'failed or skipped log')} may still be growing; --watch would set that aside"


def by_place_in_code(failures: list[SkipRow]) -> list[list[SkipRow]]:
    """Return the failures grouped by the line of code that raised them, the largest groups first."""
    groups: dict[str, list[SkipRow]] = {}
    for failure in failures:
        groups.setdefault(failure["failed_at"], []).append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def log_reader_errors(job: Job, loaded: Loaded) -> None:
    """Make findings of the readers' errors, since a typo in a reader looks just like a damaged log."""
    for failures in by_place_in_code(loaded.reader_failures)[:MAX_READER_ERRORS]:
        first = failures[0]
        job.finding(
            f"A reader failed {count(len(failures), 'time')} in the same place, "
            f"first on {first['source']}: {first['reason']}."
        )
    for failures in by_place_in_code(loaded.parser_failures)[:MAX_READER_ERRORS]:
        first = failures[0]
        job.finding(
            f"{count(len(failures), 'file')} went to the built-in readers after an error, such as {first['source']}: "
            f"{first['reason']}. For a file that is not in its format, `parse` should return None."
        )


def log_systems(job: Job, runs: list[RunRow]) -> None:
    rows = []
    for system in sorted({run["agent_system"] for run in runs}):
        system_runs = [run for run in runs if run["agent_system"] == system]
        outcomes = Counter(run["resolved"] for run in system_runs)
        rows.append(
            {
                "system": system,
                "scaffold": ", ".join(sorted({run["scaffold"] for run in system_runs})),
                "model": ", ".join(sorted({run["model"] or "(not logged)" for run in system_runs})),
                "runs": len(system_runs),
                "tasks": len({run["task_key"] for run in system_runs}),
                "resolved": outcomes[True],
                "unresolved": outcomes[False],
                "unknown": outcomes[None],
            }
        )
    job.log.table(rows)


def log_files(job: Job, files: list[dict[str, Any]], skipped: list[SkipRow]) -> None:
    job.log.heading("Input files")
    roles = Counter(file["role"] for file in files)
    job.log.table({"role": role, "files": number} for role, number in sorted(roles.items()))
    job.log.say("files/sources.csv names each.")
    if skipped:
        job.log.heading("Skipped")
        rows = [{"source": skip["source"], "line": skip.get("line"), "reason": skip["reason"]} for skip in skipped]
        job.log.table(rows, MAX_LISTED, "files/skipped.csv")
        job.log.say(
            "A skipped file is in no result. Where only a line is named, the rest of its file was read. "
            "If they failed more often than the rest, success rates are too high."
        )


def log_tasks(job: Job, tasks: JoinedTasks, runs: list[RunRow]) -> None:
    # A table that fits is routine. One that covers no task, or has unclear ids, is a mistake that must be seen.
    is_routine = len(tasks.findings) == 1 and bool(tasks.rows)
    for finding in tasks.findings:
        job.finding(finding, Rank.DETAIL if is_routine else Rank.NORMAL)
    if not tasks.findings and not all(run["has_reference"] for run in runs):
        job.log.say(
            "No --task_table was given. With a table of each task's reference patch, stage 55 says whether a failed "
            "run looked in the wrong place or changed the right one wrongly. For SWE-bench Verified, add "
            "--task_table hf:SWE-bench/SWE-bench_Verified:test."
        )


def run(job: Job) -> None:
    inputs = choose_inputs(job)
    clock = Clock(job.args.in_progress * 60) if job.args.in_progress and not inputs.demo else None
    loaded = load(inputs, job.out, job.args.workers, force=job.args.force, clock=clock)
    in_use = {summary.key for summary in loaded.summaries} | {folder.name for folder in loaded.archives.values()}
    in_use |= {shard for summary in loaded.summaries for shard in summary.shards}
    job.after_commit(lambda: drop_unused(job.out, in_use))
    if not loaded.runs:
        write_in_progress(job, loaded)
        raise NotEnoughData(not_enough("a finished run", f"{count(len(loaded.in_progress), 'run')} in progress"))
    hint = "" if clock or inputs.demo else hint_at_watching(loaded)

    runs = loaded.runs
    files = list(file_roles(loaded))
    unmatched = unmatched_in([*runs, *loaded.in_progress], loaded.reports)
    attribute_skips(loaded)
    if inputs.demo:  # so that the demo's tables do not depend on where the output folder lies
        make_paths_relative([*runs, *files, *unmatched, *loaded.reports], inputs.paths[0].path.parent)

    tasks = join_tasks(inputs.task_tables, runs)
    if tasks.rows:
        in_use.add(store_tasks(tasks.rows, runs, job.out / SHARDS))

    write_index(job.output(INDEX), [listed(run) for run in runs])
    job.write_table("runs.csv", runs, RUN_COLUMNS)
    job.write_table("skipped.csv", loaded.skipped, SKIP_COLUMNS)
    job.write_table("sources.csv", files)
    job.write_table("unmatched_ids.csv", unmatched, ("source", "instance_id"))
    job.write_table("tasks.csv", *plain_table(tasks.rows))

    log_totals(job, loaded)
    write_in_progress(job, loaded)
    for finding in doubt_findings(runs):
        job.finding(finding)
    log_reader_errors(job, loaded)
    for finding in (*inputs.findings, *loaded.findings):
        job.finding(finding)
    log_reports(job, runs, loaded.reports, loaded.skipped)
    log_tasks(job, tasks, runs)
    log_systems(job, runs)
    log_columns(job, runs, loaded.reports)
    log_outcomes(job, runs)
    log_unmatched(job, unmatched)
    log_files(job, files, loaded.skipped)
    log_caveats(job.log, runs)
    reused = sum(summary.reused for summary in loaded.summaries)
    reuse = f"{reused:,} of {count(len(loaded.summaries), 'source')} were in the store already" if reused else ""
    job.remark = "; ".join(filter(None, (reuse, hint)))


STAGE = Stage(
    __file__,
    run,
    writes=(
        INDEX,
        "runs.csv",
        "skipped.csv",
        "sources.csv",
        "unmatched_ids.csv",
        "tasks.csv",
        IN_PROGRESS_INDEX,
        "in_progress.csv",
    ),
    add_arguments=add_arguments,
    watches=watched_files,
    keeps=(f"{SHARDS}/",),
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
