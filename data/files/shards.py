"""How records lie in a Parquet shard: a row for each run, and each part of it as JSON in a column of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from itertools import accumulate, starmap
from operator import attrgetter
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from data.files.compression import zstd
from data.record import Action, Grading, Kind, Message, Run, Status, Step
from trajlab.files import atomic

# The parts lie apart, so that a stage reads only those that it needs. Results and messages are most of the bytes.
COLUMNS = ("run", "steps", "results", "messages", "grading")
_SCHEMA = pa.schema([(name, pa.large_string()) for name in COLUMNS])
_ROW_GROUP_BYTES = 16 << 20  # the most that a writer or a reader holds at once
_SMALL_GROUP_BYTES = 1 << 20  # A reader that wants one run must unpack its whole row group.
_HEADER_FIELDS = [field.name for field in fields(Run) if field.name not in ("messages", "steps", "source")]
_KINDS = {kind.value: kind for kind in Kind}
_STATUSES = {status.value: status for status in Status}


def _packed_result(step: Step, run: Run) -> str | tuple[int, int] | None:
    """Return the result as it is stored. Most results are a stretch of their message, so their bounds are enough."""
    if step.result and step.result_message is not None:
        text = run.messages[step.result_message].text
        start = text.find(step.result[:40])
        if start >= 0 and text.startswith(step.result, start):
            return start, start + len(step.result)
    return step.result


def _values_of(part: type) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(part)))


_step_values = _values_of(Step)
_action_values = _values_of(Action)
_message_values = _values_of(Message)
# The positions of these fields among a step's values.
_COMMAND = Step.__slots__.index("command")
_RESULT = Step.__slots__.index("result")
_ACTIONS = Step.__slots__.index("actions")


def _packed_step(step: Step) -> list[Any]:
    values = list(_step_values(step))
    values[_RESULT] = None  # results have a column of their own
    values[_ACTIONS] = list(map(_action_values, step.actions))
    if step.command == step.arguments:
        values[_COMMAND] = None
    return values


def encode(run: Run, grading: Grading) -> list[bytes]:
    """Return the cells of the run's row, in the order of COLUMNS.

    Steps, actions and messages are stored as lists of their fields' values, since the names would double their size.
    """
    header = {name: getattr(run, name) for name in _HEADER_FIELDS}
    steps = list(map(_packed_step, run.steps))
    results = [_packed_result(step, run) for step in run.steps]
    messages = list(map(_message_values, run.messages))
    return [orjson.dumps(part) for part in (header, steps, results, messages, grading)]


def _decode_step(values: list[Any]) -> Step:
    step = Step(*values)
    if values[_COMMAND] is None:
        step.command = step.arguments
    step.actions = list(starmap(Action, values[_ACTIONS]))
    for action in step.actions:
        action.kind = _KINDS[action.kind]
        action.status = _STATUSES[action.status]
        if action.lines:
            action.lines = [(start, end) for start, end in action.lines]
    return step


def decode_run(row: dict[str, Any]) -> Run:
    """Return the run in a shard's row. The row may lack the columns of the steps, results and messages."""
    run = Run(**row["run"])
    # JSON gives lists, where the record has tuples.
    for spans in (run.declared_context or {}, *run.declared_steps):
        spans.update({path: [(start, end) for start, end in ranges] for path, ranges in spans.items()})
    run.steps = [_decode_step(step) for step in row.get("steps", ())]
    run.messages = [Message(*message) for message in row.get("messages", ())]
    for step, result in zip(run.steps, row.get("results", ()), strict=False):
        if isinstance(result, list) and step.result_message is not None:
            start, end = result
            step.result = run.messages[step.result_message].text[start:end]
        else:
            step.result = result
    return run


def pack(run: Run) -> bytes:
    """Return the run compressed, for a command that holds many runs in memory."""
    return zstd.compress(b"\n".join(encode(run, Grading())), 1)


def unpack(packed: bytes) -> Run:
    cells = zstd.decompress(packed).split(b"\n")
    return decode_run({column: orjson.loads(cell) for column, cell in zip(COLUMNS, cells, strict=True)})


def _column(cells: Sequence[bytes]) -> Any:
    # The array is built from buffers, because `pa.array` imports pandas, which costs more than the writing.
    ends = b"".join(end.to_bytes(8, "little") for end in accumulate(map(len, cells), initial=0))
    return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(b"".join(cells)))


class ShardWriter(ExitStack):
    """Writes a shard. The file appears when the `with` block has ended well, and only if it was given a row."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.rows = 0
        self._path = path
        self._pending: list[list[bytes]] = []
        self._size = 0
        self._writer: Any = None

    def add(self, row: list[bytes]) -> int:
        """Add the cells that `encode` returned, and return the number of their row."""
        self._pending.append(row)
        self._size += sum(map(len, row))
        if self._size >= _ROW_GROUP_BYTES:
            self.flush()
        self.rows += 1
        return self.rows - 1

    def allow_break(self) -> None:
        """End the row group here, unless it is still small."""
        if self._size >= _SMALL_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        if self._writer is None:
            # An open file spares Arrow its search for a file system, and LZ4 takes half of Zstandard's time.
            scratch = self.enter_context(atomic(self._path))
            file = self.enter_context(scratch.open("wb"))
            settings = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
            self._writer = self.enter_context(pq.ParquetWriter(file, _SCHEMA, compression="lz4", **settings))
        columns = [_column(cells) for cells in zip(*self._pending, strict=True)]
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))
        self._pending = []
        self._size = 0


def read_cells(path: Path, rows: Sequence[int], columns: Sequence[str] = COLUMNS) -> Iterator[list[memoryview]]:
    """Yield these columns of these rows. `rows` must rise, so that each of Parquet's row groups is read once."""
    with pa.memory_map(str(path)) as file:
        shard = pq.ParquetFile(file, pre_buffer=False)
        group = -1
        group_start = 0
        group_end = 0
        group_columns = None
        for row in rows:
            while row >= group_end:
                group += 1
                group_start = group_end
                group_end += shard.metadata.row_group(group).num_rows
                group_columns = None
            if group_columns is None:
                table = shard.read_row_group(group, columns=columns, use_threads=False)
                group_columns = [table[name] for name in columns]
            yield [memoryview(column[row - group_start].as_buffer()) for column in group_columns]


def read_rows(path: Path, rows: Sequence[int], columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the values in these columns of these rows, which must rise."""
    for cells in read_cells(path, rows, columns):
        yield dict(zip(columns, map(orjson.loads, cells), strict=True))
