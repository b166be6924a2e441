"""The runs that the viewer shows: those of an output folder, or raw logs held in memory.

A library's list of runs is fixed. When stage 01 has run again, `newer` gives the next library.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from data.doubts import failed_checks
from data.exits import errored, was_cut_off
from data.files.shards import pack, unpack
from data.loading.all_inputs import Loaded, load
from data.loading.inputs import given_inputs
from data.outcomes.findings import stray_report_warning, stray_reports
from data.record import Grading, Run
from data.store import IN_PROGRESS_INDEX, INDEX, Store
from graphs.graph_files import status_of
from graphs.viewer.run_marks import FolderMarks, MarksReader, manifest_times
from trajlab import manifest
from trajlab.errors import UserError
from trajlab.files import digest
from trajlab.folder import WORK_FOLDER
from trajlab.tables import is_missing, read_rows
from trajlab.text import count, printable

_KEPT_OPEN = 8  # The runs that were opened last stay in memory.
_FLAGS = "files/redundant_steps.csv"
_LOADING_STAGE = "01_load"
IN_PROGRESS = "in progress"  # the outcome of a run that is still being written

Flags = dict[str, dict[int, list[dict[str, Any]]]]  # the rows of that table, by run and step


@dataclass
class Library:
    listing: dict[str, dict[str, Any]]  # what the page's list shows, by run id
    run: Callable[[str], Run]
    synthetic: bool
    problems: list[str] = field(default_factory=list)  # why inputs were skipped
    # These two are functions, so that their files are read only when the page first asks for them.
    flags: Callable[[], Flags] = dict
    marks: Callable[[], FolderMarks] = FolderMarks
    grading: Callable[[str], Grading] | None = None  # Raw logs are held without their tests and references.
    read_many: Callable[[Set[str]], Iterable[Run]] | None = None  # a faster way than `run` to go through many runs
    warnings: list[str] = field(default_factory=list)  # what the user should know about the outcomes
    # These two follow an output folder. Raw logs are read only once.
    newer: Callable[[], "Library | None"] = lambda: None
    edition: Callable[[], str] = str  # a text that changes whenever a stage has run


def _outcome(row: Mapping[str, Any]) -> str:
    """Return "resolved" or "unresolved", or without a verdict "ungraded", unless the run never came to submit."""
    if not is_missing(row["resolved"]):
        return status_of(dict(row))
    exit_status = row["exit_status"]
    was_stopped = was_cut_off(exit_status) or errored(exit_status)
    return "unsubmitted" if was_stopped and "submit" not in exit_status.lower() else "ungraded"


def _listing(rows: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        row["run_id"]: {
            "id": row["run_id"],
            "task": row["task_key"],
            "system": row["agent_system"],
            "attempt": row["attempt"],
            "steps": row["total_steps"],
            "outcome": _outcome(row),
            "reason": row["outcome_reason"],
            "detail": row["detail"],
            "cost": None if is_missing(row["cost"]) else row["cost"],
            "doubts": [printable(check) for check in failed_checks(row)],
        }
        for row in rows
    }


def _listing_in_progress(rows: Iterable[Mapping[str, Any]], store: Store) -> dict[str, dict[str, Any]]:
    no_verdict = {"resolved": None, "exit_status": "", "outcome_reason": ""}
    listing = _listing({**row, **no_verdict} for row in rows)
    for run_id, listed in listing.items():
        # Such a run keeps its id as it grows, so the page tells by the digest that it has changed.
        listed.update(outcome=IN_PROGRESS, digest=store.listed[run_id].digest)
    return listing


def _flags(out: Path, marks: MarksReader) -> Flags:
    """Return the redundancy flags, unless their stage is out of date: the page then says that it left its marks out."""
    table = out / _FLAGS
    if not table.is_file() or marks().flags_are_stale:
        return {}
    return _read_flags(table, table.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _read_flags(table: Path, written_at: int) -> Flags:
    flags: Flags = {}
    for row in read_rows(table):
        run_flags = flags.setdefault(row["run_id"], {})
        run_flags.setdefault(row["step"], []).append(row)
    return flags


def _kept_open(read: Callable[[str], Run]) -> Callable[[str], Run]:
    """Return `read` with a cache. The page asks for several parts of a run at once, and it is read only once."""
    cached = lru_cache(_KEPT_OPEN)(read)
    lock = Lock()

    def read_once(run_id: str) -> Run:
        with lock:
            return cached(run_id)

    return read_once


def _vouched(out: Path, place: str) -> Path | None:
    """Return a file of stage 01 once it is certain to be whole, or None if the stage had nothing to put there."""
    return out / place if place in manifest.vouch_for(out, _LOADING_STAGE, place).outputs else None


def _before_the_first_run(out: Path) -> Library:
    """Return the empty library of a folder in which --watch is still waiting."""

    def no_run(run_id: str) -> Run:
        raise KeyError(run_id)

    return Library(
        {},
        run=no_run,
        synthetic=False,
        warnings=[f"No run has been loaded into {out} yet. The page fills when stage 01 or --watch has read one."],
        newer=lambda: of_folder(out) if (out / manifest.FOLDER).is_dir() else None,
        edition=lambda: "empty",
    )


def of_folder(out: Path, earlier_marks: MarksReader | None = None) -> Library:
    """Return the runs of an output folder. Only the index and runs.csv are read now; a run's text when it is opened."""
    if not (out / manifest.FOLDER).is_dir():
        if (out / WORK_FOLDER).is_dir():
            return _before_the_first_run(out)
        raise UserError(f"{out} is not an output folder of trajlab: name one, or pass raw logs with --trajs PATH")
    loaded_at = manifest_times(out).get(_LOADING_STAGE)
    load_manifest = manifest.vouch_for(out, _LOADING_STAGE, INDEX)
    stores = []
    listing: dict[str, dict[str, Any]] = {}
    if table := _vouched(out, "files/runs.csv"):
        stores.append(Store(out / INDEX))
        listing |= _listing(read_rows(table))
    if (index := _vouched(out, IN_PROGRESS_INDEX)) and (table := _vouched(out, "files/in_progress.csv")):
        stores.append(Store(index))
        rows = [row for row in read_rows(table) if row["run_id"] in stores[-1].listed]  # The rest are half written.
        listing |= _listing_in_progress(rows, stores[-1])
    store_of = {run_id: store for store in stores for run_id in store.listed}
    if store_of.keys() != listing.keys():
        raise UserError(f"stage 01 is writing to {out}: try again in a moment")
    marks = MarksReader(out, listing, _FLAGS, earlier_marks)

    def read_many(run_ids: Set[str]) -> Iterator[Run]:
        for store in stores:
            yield from store.runs_of(run_ids)

    def newer() -> Library | None:
        return None if manifest_times(out).get(_LOADING_STAGE) == loaded_at else of_folder(out, marks)

    return Library(
        listing,
        run=_kept_open(lambda run_id: store_of[run_id].run(run_id)),
        synthetic=load_manifest.synthetic,
        flags=partial(_flags, out, marks),
        marks=marks,
        grading=lru_cache(_KEPT_OPEN)(lambda run_id: store_of[run_id].grading(run_id)),
        read_many=read_many,
        newer=newer,
        edition=lambda: digest(ascii([loaded_at, sorted(manifest_times(out).items())]).encode()),
    )


def _report_warnings(loaded: Loaded, has_eval_report: bool) -> list[str]:
    """Return a sentence for each report that grades no run, and one if --eval_report leaves runs without a verdict."""
    warnings = [stray_report_warning(report, loaded.runs[0]) for report in stray_reports(loaded.reports).values()]
    ungraded = [run for run in loaded.runs if run["resolved"] is None]
    if has_eval_report and ungraded:
        warnings.append(
            f"--eval_report leaves {len(ungraded):,} of {count(len(loaded.runs), 'run')} without a verdict, such as "
            f"{ungraded[0]['instance_id']} ({ungraded[0]['outcome_reason']})."
        )
    return warnings


def of_logs(args: argparse.Namespace) -> Library:
    """Return the runs of the raw logs in --trajs, which are parsed now and kept compressed in memory."""
    with tempfile.TemporaryDirectory(prefix="trajlab-") as unpacked:  # only archives and downloads are put there
        inputs = given_inputs(args.trajs, args.eval_report, args.tools, args.parser, Path(unpacked))
        loaded = load(inputs, Path(unpacked), args.workers, hold=pack)
    rows = {row["run_id"]: row for row in loaded.runs}

    @_kept_open
    def open_run(run_id: str) -> Run:
        row = rows[run_id]
        run = unpack(row["held"])
        run.run_id = run_id
        run.agent_system = row["agent_system"]
        run.source = row["source"]
        return run

    warnings = _report_warnings(loaded, bool(args.eval_report))
    return Library(_listing(loaded.runs), open_run, inputs.synthetic, loaded.problems, warnings=warnings)
