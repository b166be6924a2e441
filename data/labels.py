"""Labels that people give to runs and steps, and the random sample that they are asked to label.

`labels.csv` lies at the top of the output folder and belongs to no stage, so no rerun replaces it. Labels are only
ever added to its end. Stage 59 writes the sample. docs/validate.md describes both files.
"""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from data.outcomes.tables import read_named_rows
from data.readers.outcome_columns import ID_COLUMNS, column_name
from trajlab.errors import UserError
from trajlab.files import digest, write_durably
from trajlab.folder import WORK_FOLDER
from trajlab.job import place_of
from trajlab.tables import Row, spreadsheet_cell, write_table
from trajlab.text import shorten

LABELS = "labels.csv"
LABEL_COLUMNS = ("run_id", "step", "name", "value")
SAMPLE = "label_sample.csv"
SAMPLE_COLUMNS = (*LABEL_COLUMNS, "decisive_step", "choices", "labelled", "agent_system", "instance_id")
# A step with this value is the one that decides its run's label of the same name.
DECISIVE = "decisive"

# What other people's tables call the columns, the likeliest first.
_STEP_COLUMNS = ("step", "step_index", "step_number", "step_id")
_NAME_COLUMNS = ("name", "label_name", "question")
_VALUE_COLUMNS = ("value", "label", "answer", "cause", "class", "category")
_SYSTEM_COLUMNS = ("agent_system", "system")
_CHOICE_SEPARATOR = " | "
_NO_STEP = ("", "-", "na", "n/a", "nan", "none", "null")  # how R, pandas and people write an empty cell
_STEP = re.compile(r"\d{1,9}(?:[.,]\d{1,2})?(?:e\+?0\d)?", re.IGNORECASE)  # Step 3 may be saved as 3,0 or 3E+00.


@dataclass(frozen=True, slots=True)
class Label:
    run_id: str  # In a table from elsewhere, this may be the id of the run's task.
    step: int | None  # counted from 0; None for a label on the whole run
    name: str  # what was asked: a question of stage 33, a source or kind of marks, or any other name
    value: str  # An empty value takes an earlier label back.
    system: str = ""  # In a table from elsewhere, this tells apart the runs of one task.


@dataclass(frozen=True, slots=True)
class ToLabel:
    """A row of the sample. It does not hold the machine's answer, which would sway the person who labels."""

    run_id: str
    step: int | None
    name: str
    choices: tuple[str, ...]  # the values to offer; empty if the answer is a number or free text


def labels_path(out: Path) -> Path:
    return out / LABELS


def sample_path(out: Path) -> Path:
    return out / place_of(SAMPLE)


def _first_filled(row: dict[str, str], columns: Sequence[str]) -> str:
    return next((row[column] for column in columns if row.get(column)), "")


def _step_in(cell: str, run_id: str, file: Path) -> int | None:
    if cell.lower() in _NO_STEP:
        return None
    if _STEP.fullmatch(cell):
        number = float(cell.replace(",", "."))
        if number.is_integer():
            return int(number)
    raise UserError(f"{file} gives {shorten(run_id, 60)} the step {shorten(cell, 40)!r}: write a whole number from 0")


def read_label_table(file: Path, name: str = "") -> list[Label]:
    """Return every row of a labels table, however it was saved, with those whose value is empty.

    Rows without a name get `name`, or else the title of the column that holds the values.
    """
    rows = read_named_rows(file, ID_COLUMNS)
    if not rows:
        return []
    value_columns = [column for column in (column_name(name), *_VALUE_COLUMNS) if column and column in rows[0]]
    if not value_columns and "decisive_step" not in rows[0]:
        raise UserError(f"{file} has no column of labels: call it value or label, or give its title with --name")
    value_column = value_columns[0] if value_columns else "decisive_step"

    labels = []
    for row in rows:
        run_id = _first_filled(row, ID_COLUMNS)
        row_name = _first_filled(row, _NAME_COLUMNS) or name or value_column
        system = _first_filled(row, _SYSTEM_COLUMNS)
        if value_columns:
            step = _step_in(_first_filled(row, _STEP_COLUMNS), run_id, file)
            labels.append(Label(run_id, step, row_name, row[value_column], system))
        if row.get("decisive_step"):
            labels.append(Label(run_id, _step_in(row["decisive_step"], run_id, file), row_name, DECISIVE, system))
    return labels


def latest(labels: Iterable[Label]) -> list[Label]:
    """Return the last label of each run, step and name, unless it is empty."""
    last = {(label.run_id, label.system, label.step, label.name): label for label in labels}
    return [label for label in last.values() if label.value]


def read_labels(out: Path) -> list[Label]:
    """Return the labels that stand in an output folder. Reading writes nothing, not even a lock."""
    file = labels_path(out)
    if not file.exists() or file.stat().st_size == 0:
        return []
    return latest(read_label_table(file))


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_cell(value) for value in row] for row in rows)
    return text.getvalue().encode("utf-8", "backslashreplace")


def _lines_of(labels: Iterable[Label]) -> bytes:
    return _as_csv((label.run_id, label.step, label.name, label.value) for label in labels)


def _make_appendable(out: Path) -> None:
    """Make the labels file, or put it back into its own form if a spreadsheet has saved it in another."""
    file = labels_path(out)
    header = _as_csv([LABEL_COLUMNS])
    content = file.read_bytes() if file.exists() else b""
    is_utf8 = content.decode("utf-8", "replace").encode() == content
    if is_utf8 and content.startswith((header, header.rstrip() + b"\n")):
        return
    labels = read_labels(out)
    if content:
        # The copy keeps whatever else was added to the file, such as a column of notes.
        write_durably(out / f"labels-as-saved-{digest(content)[:8]}.csv", content)
    write_durably(file, header + _lines_of(labels))


def add_labels(out: Path, labels: Sequence[Label]) -> None:
    """Add labels to the output folder's file. When this returns they are on the disk, whoever else is writing."""
    from filelock import FileLock

    for label in labels:
        if not label.run_id.strip() or not label.name.strip():
            raise UserError("a label needs a run and a name: fill in both")
        if label.step is not None and not re.fullmatch(r"\d{1,9}", str(label.step)):
            raise UserError(f"a label has the step {shorten(repr(label.step), 40)}: give a whole number from 0")

    # This is not the folder's own lock, so people can go on labelling while stages run.
    with FileLock(out / WORK_FOLDER / "labels.lock"):
        _make_appendable(out)
        with labels_path(out).open("a+b") as stream:
            stream.seek(-1, os.SEEK_END)
            missing_line_end = b"" if stream.read(1) == b"\n" else b"\r\n"
            stream.write(missing_line_end + _lines_of(labels))
            stream.flush()
            os.fsync(stream.fileno())


def add_label(out: Path, run_id: str, step: int | None, name: str, value: str) -> None:
    """Label a step, or with None a whole run. An empty value takes the label back."""
    add_labels(out, [Label(run_id, step, name, value)])


def write_sample(file: Path, sample: Iterable[ToLabel], labels: Iterable[Label], runs: dict[str, Row]) -> None:
    """Write the sample as a table to fill in. `runs` has the rows of runs.csv by their id."""
    labelled = {(label.run_id, label.step, label.name) for label in labels}
    rows = [
        {
            "run_id": row.run_id,
            "step": row.step,
            "name": row.name,
            "choices": _CHOICE_SEPARATOR.join(row.choices),
            "labelled": "already" if (row.run_id, row.step, row.name) in labelled else "",
            "agent_system": runs[row.run_id]["agent_system"],
            "instance_id": runs[row.run_id]["instance_id"],
        }
        for row in sample
    ]
    write_table(file, rows, SAMPLE_COLUMNS)


def read_sample(out: Path) -> list[ToLabel]:
    """Return stage 59's sample in the order in which to label it, or nothing if none was drawn."""
    file = sample_path(out)
    if not file.exists():
        return []
    sample = []
    for row in read_named_rows(file, ["run_id"]):
        step = _step_in(row.get("step", ""), row["run_id"], file)
        choices = tuple(row["choices"].split(_CHOICE_SEPARATOR)) if row.get("choices") else ()
        sample.append(ToLabel(row["run_id"], step, row.get("name", ""), choices))
    return sample


def keep_filled_sample(out: Path) -> int:
    """Add what a person has typed into the sample to the labels, before it is written anew. Return how many."""
    file = sample_path(out)
    filled = [label for label in read_label_table(file) if label.value] if file.exists() else []
    if filled:
        add_labels(out, filled)
    return len(filled)
