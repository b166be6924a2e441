"""Replies on disk, a file each, so that each is paid for once."""

import json
from pathlib import Path
from typing import Any

from trajlab.files import digest, sync, write_durably

# Version 2 added "finish_reason". An entry of version 1 is taken to be a whole reply.
CACHE_VERSION = 2
_FOLDERS_ABOVE = 4  # An entry lies in OUT/judgements/cache/ab/, and another thread may have just made any of these.


def entry_file(folder: Path, asked: list[Any]) -> Path:
    """Return where a reply is kept. `asked` lists all that decides the reply."""
    key = digest(json.dumps(asked).encode())
    return folder / key[:2] / f"{key}.json"


def read_entry(file: Path) -> dict[str, Any] | None:
    """Return the entry, or None if it is missing, is damaged or holds no reply. Its request is then sent again."""
    try:
        entry: dict[str, Any] = json.loads(file.read_bytes())
        return entry if isinstance(entry["reply"], str) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write_entry(file: Path, entry: dict[str, Any]) -> None:
    write_durably(file, json.dumps({"format_version": CACHE_VERSION, **entry}).encode())
    for folder in file.parents[1:_FOLDERS_ABOVE]:
        sync(folder)
