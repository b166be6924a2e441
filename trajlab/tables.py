"""The one way to write and read CSV tables."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trajlab.files import atomic
from trajlab.masking import mask

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]

_LARGEST_WHOLE = 1e15  # a smaller whole float is written without its ".0"
_ROWS_AT_ONCE = 5000  # of a frame that is being written; this bounds the memory

# These hold users' text, so an id `0` or `NA` stays a string. Any other column is read as numbers
# if all its cells are numbers or empty, and as text if not.
TEXT_COLUMNS = frozenset(
    """
    run_id copy_of run_a run_b instance_id task_key domain repository batch
    agent_system agent system_a system_b scaffold model variant exit_status name judge prompts_from
    source file reason outcome_source outcome_reason doubt note phase_string fine_phase_string plan_violation
    """.split()
)
# Tables are joined on these columns, and files are opened by them, so they are never masked.
_NAMING_COLUMNS = frozenset(
    """
    run_id copy_of run_a run_b example_run examples instance_id task_key domain repository batch question
    agent_system agent system_a system_b scaffold model variant judge source file outcome_source
    """.split()
)
# A cell that starts like this gets a quote before it, or a spreadsheet might run it as a formula.
_ACTIVE = re.compile(
    r"""
      [\t\r\n']                                   # the quote is among these to keep escaping reversible
    | [\s\x00-\x1f\u200b-\u200f\u2060\ufeff]*+    # white space and invisible characters, which an import may trim,
      [=+\-@\uff1d\uff0b\uff0d\uff20]             # and then a formula's sign, in its plain or its full-width form
    """,
    re.VERBOSE,
)


def as_rows(table: pd.DataFrame | Iterable[Row]) -> tuple[list[str], Sequence[Row]]:
    """Return the column names and the rows. Plain rows spare the per-run stages the import of pandas."""
    if hasattr(table, "to_dict"):
        frame: Any = table
        return list(frame.columns), frame.astype(object).where(frame.notna(), None).to_dict("records")
    rows = list(table)
    return list(dict.fromkeys(name for row in rows for name in row)), rows


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def spreadsheet_cell(value: object) -> object:
    if isinstance(value, str):
        return "'" + value if _ACTIVE.match(value) else value
    if is_missing(value):
        return ""
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_WHOLE):
        return int(value)
    return value


@lru_cache(maxsize=256)  # Most cells repeat one of the last rows'.
def _masked(text: str) -> str:
    return mask(text).text


def _without_secret(column: str, value: object) -> object:
    return _masked(value) if isinstance(value, str) and column not in _NAMING_COLUMNS else value


def _float_cells(column: pd.Series[float]) -> list[object]:
    """Return `spreadsheet_cell` of each value, for the whole column at once."""
    values = column.to_numpy()
    cells = values.astype(object)
    is_whole = (values == values.round()) & (abs(values) < _LARGEST_WHOLE)
    cells[is_whole] = values[is_whole].astype("int64")
    cells[column.isna().to_numpy()] = ""
    return list(cells)


def _masked_lines_of_frame(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[Sequence[object]]:
    """Yield the finished cells of each row. A large frame is mostly floats, which need no look at each cell."""
    floats = {name for name, kind in frame.dtypes.items() if kind == "float64"}
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        # Rows of no columns would not be listed at all.
        rows = as_rows(part.drop(columns=list(floats)))[1] or [{}] * len(part)
        columns = []
        for name in names:
            if name in floats:
                columns.append(_float_cells(part[name]))
            else:
                columns.append([spreadsheet_cell(_without_secret(name, row.get(name))) for row in rows])
        yield from zip(*columns, strict=True)


def write_masked_table(path: Path, table: pd.DataFrame | Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Like `write_table`, with keys and passwords masked. A stage's tables and marks may quote any text of a run."""
    if hasattr(table, "to_dict"):
        frame: Any = table
        names = list(columns) or list(frame.columns)
        _write_cells(path, names, _masked_lines_of_frame(frame, names))
        return
    all_columns, rows = as_rows(table)
    names = list(columns) or all_columns
    lines = ([spreadsheet_cell(_without_secret(name, row.get(name))) for name in names] for row in rows)
    _write_cells(path, names, lines)


def write_table(path: Path, table: pd.DataFrame | Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Write a frame or rows. Give `columns` where there may be no rows, so that the header survives."""
    all_columns, rows = as_rows(table)
    names = list(columns) or all_columns
    _write_cells(path, names, ([spreadsheet_cell(row.get(name)) for name in names] for row in rows))


def _write_cells(path: Path, names: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(spreadsheet_cell, names))
        writer.writerows(lines)


def _typed(cells: Sequence[str], is_text: bool) -> list[Any]:
    if not is_text:
        for number in (int, float):
            try:
                return [number(cell) if cell else math.nan for cell in cells]
            except ValueError:
                continue
    return [cell.removeprefix("'") for cell in cells]


def read_columns(path: Path, text: Iterable[str] = ()) -> dict[str, list[Any]]:
    csv.field_size_limit(2**31 - 1)
    with path.open(newline="", encoding="utf-8-sig") as stream:
        header, *rows = csv.reader(stream)
    declared = TEXT_COLUMNS | set(text)
    return {
        name.removeprefix("'"): _typed([row[index] for row in rows], name in declared)
        for index, name in enumerate(header)
    }


def read_table(path: Path, text: Iterable[str] = ()) -> pd.DataFrame:
    """Read what `write_table` wrote. `text` declares more columns to be text. An empty number is NaN."""
    import pandas as pd

    return pd.DataFrame(read_columns(path, text))


def read_rows(path: Path, text: Iterable[str] = ()) -> list[dict[str, Any]]:
    """Like `read_table`, without the import of pandas."""
    columns = read_columns(path, text)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
