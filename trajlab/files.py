"""Atomic writes and content digests."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import xxhash

LISTING = ".written.json"  # in a folder of outputs: the files that are trajlab's to delete


def sync(path: Path) -> None:
    """Wait until a file's bytes, or the names in a folder, are on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(handle)


@contextmanager
def durable(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a file that must survive a power cut: first its bytes reach the disk, and then its name."""
    new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
    with atomic(path) as scratch:
        yield scratch
        sync(scratch)
    for named in (path, *new_folders):
        sync(named.parent)


def write_durably(path: Path, content: bytes) -> None:
    with durable(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def digest(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def listing_of(folder: Path) -> bytes:
    """Return the relative names of all files under a folder, as a JSON list."""
    prefix_length = len(str(folder)) + 1
    names = (os.path.join(parent, name)[prefix_length:] for parent, _, files in os.walk(folder) for name in files)
    return json.dumps(sorted(name.replace(os.sep, "/") for name in names)).encode()


def move_files(made: Path, target: Path) -> list[Path]:
    """Move a folder's files into `target`, in place of those moved there before. Return the files that are gone."""
    listing = listing_of(made)
    names = json.loads(listing)
    try:
        earlier = json.loads((target / LISTING).read_bytes())
    except (FileNotFoundError, ValueError):  # without a listing, nothing there is known to be ours
        earlier = []
    # If the move is cut short, the next one must know both the old and the new files to be ours.
    write_atomically(target / LISTING, json.dumps([*earlier, *names]).encode())
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (made / name).replace(target / name)
    removed = []
    for old in (target / name for name in set(earlier).difference(names)):
        if target.resolve() in old.resolve().parents:
            with suppress(FileNotFoundError):
                old.unlink()
                removed.append(old)
            with suppress(OSError):  # A folder that still holds files stays.
                old.parent.rmdir()
    write_atomically(target / LISTING, listing)
    return removed
