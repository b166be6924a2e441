"""The files of one shard: NAME.parquet has the runs of some parts of the input, and NAME.json their summaries.

A part is a source, or one line of a JSONL file of runs. Parts share a shard because opening a file costs more than
reading a short run. A part's per-test results and patches lie in KEY.attached.json, under its own key.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from data.rows import SkipRow, Summary
from trajlab.files import digest, file_digest, write_atomically

_SUMMARY_FILES = "[0-9a-f]" * 32 + ".json"


@dataclass
class StoredPart:
    summary: Summary  # The `row` of each of its runs counts from `first_row`.
    shard: str
    first_row: int
    bad_lines: list[SkipRow] = field(default_factory=list)  # for a line: the skips that its file lists last
    attached_digest: str = ""


Shard = list[StoredPart]


def name_of(keys: Iterable[str]) -> str:
    """Return the name for a shard of these parts, so that a name never comes to stand for other rows."""
    return digest(" ".join(keys).encode())


def attach(part: StoredPart, attached: list[Any], folder: Path) -> None:
    if attached:
        content = orjson.dumps(attached)
        write_atomically(folder / f"{part.summary.key}.attached.json", content)
        part.attached_digest = digest(content)


def seal(shard: Shard, folder: Path, code: str) -> None:
    """Write the summaries. They come last, since a shard is used only if they are whole."""
    name = shard[0].shard
    has_runs = any(part.summary.runs for part in shard)
    record = {
        "code": code,
        "digest": file_digest(folder / f"{name}.parquet") if has_runs else "",
        "parts": [vars(part) | {"summary": vars(part.summary)} for part in shard],
    }
    write_atomically(folder / f"{name}.json", json.dumps(record).encode())


def read_shard(summary_file: Path, code: str) -> Shard:
    """Return the shard's parts. There are none if other code made it, or if one of its files is missing or damaged."""
    try:
        record = json.loads(summary_file.read_bytes())
        if record["code"] != code:
            return []
        if record["digest"] and record["digest"] != file_digest(summary_file.with_suffix(".parquet")):
            return []
        shard = [StoredPart(**fields | {"summary": Summary(**fields["summary"])}) for fields in record["parts"]]
        for part in shard:
            part.summary.reused = True
            attached_name = f"{part.summary.key}.attached.json"
            if part.attached_digest and part.attached_digest != file_digest(summary_file.with_name(attached_name)):
                return []
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # Its parts are simply parsed again.
        return []
    return shard


def read_shards(folder: Path, code: str) -> Iterator[Shard]:
    for summary_file in sorted(folder.glob(_SUMMARY_FILES)):
        if shard := read_shard(summary_file, code):
            yield shard


def move_to_new_shard(parts: Shard, folder: Path, code: str) -> None:
    """Copy these parts of one shard, and note their new place in them. The old shard stays until the index is new."""
    name = name_of(part.summary.key for part in parts)
    if any(part.summary.runs for part in parts):
        from data.files.shards import ShardWriter, read_cells  # Arrow is slow to import

        rows = [part.first_row + run["row"] for part in parts for run in part.summary.runs]
        with ShardWriter(folder / f"{name}.parquet") as writer:
            for cells in read_cells(folder / f"{parts[0].shard}.parquet", rows):
                writer.add(list(map(bytes, cells)))
                writer.allow_break()
            writer.flush()
    first_row = 0
    for part in parts:
        part.shard = name
        part.first_row = first_row
        first_row += len(part.summary.runs)
    seal(parts, folder, code)


def write_line_keys(folder: Path, source_key: str, keys: Sequence[str]) -> None:
    """Note which parts a file consists of, so that it need not be read again while it stays as it is."""
    write_atomically(folder / f"{source_key}.lines.json", orjson.dumps(keys))


def read_line_keys(folder: Path, source_key: str) -> list[str]:
    try:
        keys: list[str] = orjson.loads((folder / f"{source_key}.lines.json").read_bytes())
    except (FileNotFoundError, ValueError):  # The file's lines are simply listed again.
        return []
    return keys
