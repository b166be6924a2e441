"""How records lie in a Parquet shard: a row for each run, and each part of it as JSON in a column of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from data.record import Action, Grading, Kind, Message, Run, Status, Step

# Apart, so that a stage reads only what it needs. Results and messages are most of the bytes.
COLUMNS = ("run", "steps", "results", "messages", "grading")
_SCHEMA = pa.schema([(name, pa.large_string()) for name in COLUMNS])
_ROW_GROUP_BYTES = 16 << 20  # the most that a writer or a reader holds at once
_HEADER_FIELDS = [field.name for field in fields(Run) if field.name not in ("messages", "steps", "source")]
_KINDS = {kind.value: kind for kind in Kind}
_STATUSES = {status.value: status for status in Status}


def encode(run: Run | None, grading: Grading) -> list[bytes]:
    """A report's verdict is a row without a run."""
    if run is None:
        return [b"null"] * 4 + [orjson.dumps(grading)]
    results = [step.result for step in run.steps]
    for step in run.steps:
        step.result = None
    steps = orjson.dumps(run.steps)
    for step, result in zip(run.steps, results, strict=True):
        step.result = result
    header = {name: getattr(run, name) for name in _HEADER_FIELDS}
    return [
        orjson.dumps(header),
        steps,
        orjson.dumps(results),
        orjson.dumps(run.messages),
        orjson.dumps(grading),
    ]


def _decode_step(stored: dict[str, Any]) -> Step:
    step = Step(**stored)
    step.actions = [Action(**action) for action in stored["actions"]]
    for action in step.actions:
        action.kind, action.status = _KINDS[action.kind], _STATUSES[action.status]
        action.lines = [(start, end) for start, end in action.lines]
    return step


def decode_run(row: dict[str, Any]) -> Run:
    run = Run(**row["run"])
    if run.declared_context:
        run.declared_context = {
            path: [(a, b) for a, b in spans] for path, spans in run.declared_context.items()
        }
    run.steps = [_decode_step(step) for step in row["steps"]]
    run.messages = [Message(**message) for message in row.get("messages", ())]
    for step, result in zip(run.steps, row.get("results", ()), strict=False):
        step.result = result
    return run


def _column(cells: Sequence[bytes]) -> Any:
    # From buffers, because `pa.array` imports pandas, which costs more than all the writing.
    ends = b"".join(end.to_bytes(8, "little") for end in accumulate(map(len, cells), initial=0))
    return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(b"".join(cells)))


class ShardWriter:
    """Makes its file only if it is given a row."""

    def __init__(self, path: Path) -> None:
        self.rows = 0
        self._path = path
        self._pending: list[list[bytes]] = []
        self._size = 0
        self._writer: Any = None

    def add(self, row: list[bytes]) -> int:
        self._pending.append(row)
        self._size += sum(map(len, row))
        if self._size >= _ROW_GROUP_BYTES:
            self._flush()
        self.rows += 1
        return self.rows - 1

    def _flush(self) -> None:
        if self._writer is None:
            self._writer = pq.ParquetWriter(
                self._path,
                _SCHEMA,
                compression="zstd",
                compression_level=1,
                use_dictionary=False,
                write_statistics=False,
            )
        columns = [_column(cells) for cells in zip(*self._pending, strict=True)]
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))
        self._pending, self._size = [], 0

    def close(self) -> None:
        if self._pending:
            self._flush()
        if self._writer is not None:
            self._writer.close()


def read_rows(path: Path, rows: Sequence[int], columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """`rows` must be in rising order."""
    with pq.ParquetFile(path) as shard:
        group, first, end, table = -1, 0, 0, None
        for row in rows:
            while row >= end:
                group += 1
                first, end, table = end, end + shard.metadata.row_group(group).num_rows, None
            if table is None:
                table = shard.read_row_group(group, columns=columns, use_threads=False)
            yield {name: orjson.loads(memoryview(table[name][row - first].as_buffer())) for name in columns}
