"""The results of a stage's per-run work, kept so that its next run works only on the runs that are new.

A result is kept under a key: a digest of the stage's code and options, the function, its arguments and the run.
A function that is handed a path may read or write a file, which no key can see, so its results are never kept.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO, TypeVar

from xxhash import xxh3_128_digest

from trajlab.packing import Unpackable, from_bytes, to_bytes
from trajlab.shipping import importable_module

FOLDER = "store/per_run"  # It lies in the store, because results may quote a run's text without masking it.
_HEAD = struct.Struct("<16s16sQ")  # of each result in a stage's file: its key, its checksum and its length

Result = TypeVar("Result")


def file_of(out: Path, stage: str) -> Path:
    return out / FOLDER / f"{stage}.bin"


def _whole_results(stream: BinaryIO) -> dict[bytes, tuple[int, int]]:
    """Return the start and length of each result, by its key. Those from a damaged one on are worked out again."""
    size = os.fstat(stream.fileno()).st_size
    places = {}
    while len(head := stream.read(_HEAD.size)) == _HEAD.size:
        key, checksum, length = _HEAD.unpack(head)
        start = stream.tell()
        if length > size - start or xxh3_128_digest(stream.read(length)) != checksum:
            break
        places[key] = (start, length)
    return places


class _Shelf(ExitStack):
    """One stage's results. Each that is used goes to a new file, so those of removed runs and old code fall away."""

    def __init__(self, out: Path, method: str, new_file: Path) -> None:
        super().__init__()
        self.out = out
        self.method = method
        self.places: dict[bytes, tuple[int, int]] = {}
        self._new_file = new_file
        self._new: BinaryIO | None = None

    def open_old(self, file: Path) -> None:
        with suppress(FileNotFoundError):
            self._old = self.enter_context(file.open("rb"))
            self.places = _whole_results(self._old)

    def _write(self, key: bytes, content: bytes) -> None:
        if self._new is None:
            self._new_file.parent.mkdir(parents=True, exist_ok=True)
            self._new = self.enter_context(self._new_file.open("wb"))
        self._new.write(_HEAD.pack(key, xxh3_128_digest(content), len(content)))
        self._new.write(content)

    def take(self, key: bytes) -> Any:
        start, length = self.places[key]
        self._old.seek(start)
        content = self._old.read(length)
        result = from_bytes(content)
        self._write(key, content)
        return result

    def put(self, key: bytes, result: Any) -> None:
        with suppress(Unpackable):  # It is worked out again each time.
            self._write(key, to_bytes(result))

    def key(self, prefix: bytes, arguments: Any, run: Any = None) -> bytes | None:
        """Return None if the arguments do not decide the result, as when one of them is a path."""
        try:
            packed = to_bytes(arguments)
            packed_run = to_bytes(run)
        except Unpackable:
            return None
        names_an_output = os.fsencode(self.out) + b"/" in packed
        return None if names_an_output else xxh3_128_digest(prefix + packed + packed_run)


_open: list[_Shelf] = []


@contextmanager
def keeping(out: Path, stage: str, method: str, scratch: Path, reuse: bool) -> Iterator[None]:
    """Keep the results of the maps in this block. `method` is a digest of the code; if it is empty, none are kept."""
    if not method:
        yield
        return
    file = file_of(out, stage)
    new_file = file_of(scratch, stage)
    with _Shelf(out, method, new_file) as shelf:
        if reuse:
            shelf.open_old(file)
        _open.append(shelf)
        try:
            yield
        finally:
            _open.pop()
    if new_file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        new_file.replace(file)


def _call_key(function: Callable[..., Any], shared: Any) -> bytes | None:
    """Return the part of the key that all runs of one map share, or None if its results cannot be kept."""
    # The name of a lambda or an inner function does not tell what it does.
    if not _open or not isinstance(function, FunctionType) or "<" in function.__qualname__:
        return None
    shelf = _open[-1]
    return shelf.key(shelf.method.encode(), [importable_module(function), function.__qualname__, shared])


def kept_or_new(
    function: Callable[..., Result],
    shared: Any,
    runs: Sequence[Any],
    describe: Callable[[Any], tuple[Any, Any]],
    work_on: Callable[[Sequence[Any]], Iterable[Result]],
) -> Iterator[Result]:
    """Yield a result for each of `runs`, in order. Those that were not kept come from `work_on(their runs)`.

    `describe(run)` returns the arguments that only this run gets, and a value that changes whenever the run does.
    """
    call_key = _call_key(function, shared)
    if call_key is None:
        yield from work_on(runs)
        return
    shelf = _open[-1]
    keys = [shelf.key(call_key, *describe(run)) for run in runs]
    new_results = iter(work_on([run for run, key in zip(runs, keys, strict=True) if key not in shelf.places]))
    for run, key in zip(runs, keys, strict=True):
        if key not in shelf.places:
            result = next(new_results)
            if key:
                shelf.put(key, result)
        else:
            try:
                result = shelf.take(key)
            except Unpackable:  # Its class lies in a module that only the function itself imports.
                (result,) = work_on([run])
        yield result
    next(new_results, None)  # This ends the map, and with it its progress bar.
