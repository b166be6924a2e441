"""The marks and diagnoses of an output folder, arranged for the page. The marks may be any stage's."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from threading import Lock
from typing import Any

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.marks import Mark, all_marks, marks_place
from trajlab.tables import is_missing, read_rows
from trajlab.text import count, printable

_DIAGNOSES = "files/diagnosis.csv"
_CAUSES = "files/causes.csv"
# The stages that make marks take these colours in turn, starting from the stage with the lowest number.
_STAGE_COLOURS = ("#5d6773", "#9a6700", "#0b7a75", "#d1127a", "#1f62bd", "#7e4fc4", "#2b7a1f", "#c2410c")


@dataclass
class FolderMarks:
    by_run: dict[str, list[Mark]] = field(default_factory=dict)
    # For each stage and kind, the runs that have such a mark. The stage with the highest number comes first,
    # because a stage that a user adds usually has a higher number than the detectors that trajlab comes with.
    runs_by_kind: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # one sentence for each stage whose marks were left out
    flags_stage: str = ""  # the stage that wrote the table of redundancy flags, and whose marks repeat them
    colours: dict[str, str] = field(default_factory=dict)  # by stage
    diagnoses: dict[str, dict[str, Any]] = field(default_factory=dict)  # by run, for the runs that failed
    flags_are_stale: bool = False

    def only_of(self, run_ids: Container[str]) -> "FolderMarks":
        """Return what was said about these runs, and nothing of the others."""
        by_run = {run_id: marks for run_id, marks in self.by_run.items() if run_id in run_ids}
        runs_by_kind = _runs_by_kind(mark for marks in by_run.values() for mark in marks)
        diagnoses = {run_id: diagnosis for run_id, diagnosis in self.diagnoses.items() if run_id in run_ids}
        return FolderMarks(by_run, runs_by_kind, self.problems, self.flags_stage, self.colours, diagnoses)


def _runs_by_kind(marks: Iterable[Mark]) -> dict[str, dict[str, list[str]]]:
    runs_by_kind: dict[str, dict[str, list[str]]] = {}
    for stage, kind, run_id in sorted({(mark.source, mark.kind, mark.run_id) for mark in marks}):
        runs_by_kind.setdefault(stage, {}).setdefault(kind, []).append(run_id)
    return dict(reversed(runs_by_kind.items()))


def _diagnoses(out: Path, stage: str) -> dict[str, dict[str, Any]]:
    """Return each failed run's diagnosis. Raises UserError if the stage's tables are out of date."""
    for table in (_DIAGNOSES, _CAUSES):
        manifest.vouch_for(out, stage, table)
    words = {row["cause"]: row["words"] for row in read_rows(out / _CAUSES, text=("cause", "words"))}
    diagnoses = {}
    for row in read_rows(out / _DIAGNOSES, text=("cause", "evidence", "basis")):
        if row["cause"]:
            texts = {name: printable(row[name]) for name in ("cause", "evidence", "basis")}
            step = None if is_missing(row["step"]) else int(row["step"])
            diagnoses[row["run_id"]] = {**texts, "step": step, "words": printable(words.get(row["cause"], ""))}
    return diagnoses


def _marks_stand(out: Path, stage: str) -> bool:
    try:
        manifest.vouch_for(out, stage, marks_place(stage))
    except UserError:  # `all_marks` reports the reason.
        return False
    return True


def manifest_times(out: Path) -> dict[str, int]:
    """Return when each stage's manifest was written."""
    return {file.stem: file.stat().st_mtime_ns for file in (out / manifest.FOLDER).glob("*.json")}


def _is_amid_a_round(out: Path) -> bool:
    """Return whether --watch has loaded new runs, and has not yet come to the report, with which each round ends."""
    try:
        loading = manifest.load(out, "01_load")
        report = manifest.load(out, "90_report")
        is_watched = bool(loading and loading.arguments.get("in_progress"))
        return is_watched and bool(report and manifest.first_stale(out, report))
    except UserError:  # Reading the marks reports a damaged manifest.
        return False


class MarksReader:
    """Reads a folder's marks when they are first needed, and again after any stage has run."""

    def __init__(
        self, out: Path, run_ids: Container[str], flags_table: str, earlier: "MarksReader | None" = None
    ) -> None:
        """`earlier` is the reader for the runs that were loaded before these."""
        self._out = out
        self._run_ids = run_ids
        self._flags_table = flags_table
        self._marks: FolderMarks | None = earlier._marks if earlier else None
        self._read_at: dict[str, int] = {}  # when each stage's manifest was written, as of the last reading
        self._lock = Lock()  # The page sends several requests at once, and only one of them should read.

    def __call__(self) -> FolderMarks:
        with self._lock:
            written_at = manifest_times(self._out)
            # Amid a round all marks are out of date. The last round's are kept, or they would vanish and come back.
            if self._marks is None or (written_at != self._read_at and not _is_amid_a_round(self._out)):
                self._marks = self._read(stages=written_at)
            self._read_at = written_at
            return self._marks

    def _read(self, stages: Iterable[str]) -> FolderMarks:
        marks, problems = all_marks(self._out)
        arranged = FolderMarks(problems=problems)
        placed = [mark for mark in marks if mark.run_id in self._run_ids]
        for mark in placed:
            arranged.by_run.setdefault(mark.run_id, []).append(mark)
        arranged.runs_by_kind = _runs_by_kind(placed)
        arranged.colours = dict(zip(sorted(arranged.runs_by_kind), cycle(_STAGE_COLOURS)))
        strays = Counter(mark.source for mark in marks if mark.run_id not in self._run_ids)
        for stage, number in strays.items():
            arranged.problems.append(f"{stage} has {count(number, 'mark')} on runs that are not in this list")
        for stage in stages:
            outputs = manifest.outputs_of(self._out, stage)
            if self._flags_table in outputs:
                arranged.flags_stage = stage
                arranged.flags_are_stale = not _marks_stand(self._out, stage)
            if _DIAGNOSES in outputs and _CAUSES in outputs:
                try:
                    arranged.diagnoses = _diagnoses(self._out, stage)
                except UserError as problem:
                    arranged.problems.append(str(problem))
        return arranged
