"""Walk an input folder and account for everything in it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from data.readers import openhands_completions
from trajlab.stage import WORK_FOLDER

_SIDE_FOLDERS = frozenset({".git", ".hg", ".svn", "__pycache__", "__MACOSX", ".ipynb_checkpoints"})
# Names excuse a file only once its content has proved to be no log.
_SIDE_NAMES = re.compile(
    r"(?:LICEN[SC]E|README|NOTICE|COPYING|SYNTHETIC)\b.*|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.git\w+"
    r"|.*\.(?:md|pred|patch|diff|ya?ml|toml|sh|(?:trace|debug|info)\.log)"
    r"|(?:run_instance|minisweagent|run_batch\w*|instance_.*)\.log|test_output\.txt|(?:args|metadata|config)\.json"
)


@dataclass(frozen=True)
class Skip:
    source: str
    reason: str
    line: int | None = None


@dataclass(frozen=True)
class Source:
    """The files that are parsed together: one file, or all that a scaffold spreads a run over."""

    files: tuple[Path, ...]


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    side_folders: list[Path] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)


def has_side_name(file: Path) -> bool:
    return bool(_SIDE_NAMES.fullmatch(file.name))


def _walk(folder: Path, listing: Listing, above: frozenset[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in above:
        listing.skipped.append(Skip(str(folder), "a link to a folder above it"))
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        listing.skipped.append(Skip(str(folder), f"unreadable folder: {error.strerror}"))
        return
    for entry in entries:
        path = folder / entry.name
        if os.path.isfile(path):
            yield path
        elif not os.path.isdir(path):
            listing.skipped.append(Skip(str(path), "not a regular file: a broken link, a pipe or a device"))
        elif entry.name in _SIDE_FOLDERS or os.path.isdir(path / WORK_FOLDER):
            listing.side_folders.append(path)
        else:
            yield from _walk(path, listing, above | {real})


def discover(path: Path) -> Listing:
    listing = Listing()
    if not path.is_dir() and not path.is_file():
        listing.skipped.append(Skip(str(path), "not a regular file: save the stream to a file first"))
        return listing
    bundles: dict[Path, list[Path]] = {}
    for file in _walk(path, listing, frozenset()) if path.is_dir() else [path]:
        bundles.setdefault(file.parent if openhands_completions.shares_folder(file) else file, []).append(file)
    listing.sources = [Source(tuple(files)) for files in bundles.values()]
    return listing
