"""Whether a stage's last results still stand: the same recipe, and its files as it left them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.files import digest, file_digest
from trajlab.folder import WORK_FOLDER
from trajlab.ownership import without_outputs

if TYPE_CHECKING:
    from trajlab.job import Job

NO_EFFECT = ("out", "workers", "scheduler", "force")  # These arguments change no result.
_HASHED_BYTES = 1 << 22  # a larger file is known by its size and times


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError as error:
        return f"error {error.errno}"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _stamps(folder: str, above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    is_loop = real in above
    try:
        names = [] if is_loop else sorted(os.listdir(folder))
    except OSError as error:
        yield f"error {error.errno}"
        return
    if WORK_FOLDER in names:
        inputs, _ = without_outputs(Path(folder), names)
        names = [str(path.relative_to(folder)) for path in inputs]
    for name in names:
        path = os.path.join(folder, name)
        yield name
        if os.path.isdir(path):
            yield from _stamps(path, above | {real})
        else:
            yield _stamp(path)
    yield "/"


def state_of(paths: Iterable[Path]) -> str:
    """Return a digest that changes when a file is changed, or is added to a folder or removed from it."""
    parts: list[str] = []
    for path in paths:
        if os.path.isdir(path):
            parts.append(digest(os.fsencode("\0".join(_stamps(str(path), frozenset())))))
        elif os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size <= _HASHED_BYTES:
            parts.append(file_digest(path))
        else:
            parts.append(_stamp(str(path)))
    return digest("\0".join(parts).encode())


def versions_of(libraries: tuple[str, ...]) -> list[str]:
    """Return the versions of Python and of these libraries, from their folders' names: imports would take seconds."""
    installed = []
    for folder in sys.path:
        with suppress(OSError):  # not every entry is a folder
            installed += [name for name in os.listdir(folder) if name.endswith(".dist-info")]
    return [sys.version, *sorted({name for name in installed if name.lower().startswith(libraries)})]


def _state_of_earlier_stages(job: Job) -> str:
    """Return a digest of all that the stages before this one have to show."""
    parts: list[object] = []
    for name, earlier in job.earlier_stages().items():
        file_digests = [earlier.manifest.outputs[place] for place in earlier.shown_files]
        log_state = state_of([job.out / f"{name}.txt"])
        parts.append([name, earlier.problem, manifest.ranked_findings([earlier.manifest]), file_digests, log_state])
    return digest(json.dumps(parts).encode())


def _digest_of_method(job: Job, code: Iterable[str], watched: Iterable[Path]) -> str:
    arguments = {name: value for name, value in job.manifest.arguments.items() if name not in NO_EFFECT}
    if not job.vector_places:  # A stage without figures need not run again for their format.
        arguments.pop("figure_format", None)
    named_files = [
        Path(value) for value in arguments.values() if isinstance(value, str | Path) and os.path.isfile(value)
    ]
    parts = [arguments, state_of([*watched, *named_files]), list(code), versions_of(manifest.DISTRIBUTIONS)]
    return digest(json.dumps(parts, sort_keys=True, default=str).encode())


def watched_by(job: Job) -> Iterable[Path] | None:
    """Return the undeclared files on which the stage's results depend, or None if they can never be reused."""
    return job.stage.watches(job) if job.stage.by_default else None


def method_of(job: Job, code: Iterable[str]) -> str:
    """Return a digest of the code, options and files that could change a run's result, or nothing if it is unknown."""
    watched = watched_by(job) if job.stage.reads else None  # A stage that reads no store has no per-run results.
    if watched is None:
        return ""
    # The report watches the logs, which change with every new run.
    logs = set(job.out.glob("[0-9][0-9]_*.txt"))
    return _digest_of_method(job, code, [path for path in watched if path.exists() and path not in logs])


def recipe_of(job: Job, code: Iterable[str]) -> str:
    """Return a digest of all that decides the stage's results, or nothing if that cannot be known."""
    watched = watched_by(job)
    if watched is None:
        return ""
    reads = [job.state_of_input(name) for names in job.stage.reads.values() for name in names]
    if job.stage.reads_all:
        reads.append(_state_of_earlier_stages(job))
    return digest(json.dumps([_digest_of_method(job, code, watched), reads, job.manifest.synthetic]).encode())


def kept_state(job: Job) -> str:
    """Return a digest of the stage's log and folders, whose files have no digests in the manifest."""
    folders = (name for name in (*job.stage.writes, *job.stage.keeps) if name.endswith("/"))
    return state_of(job.out / name for name in (f"{job.stage.name}.txt", *folders))


def standing(job: Job, recipe: str) -> manifest.Manifest | None:
    """Return the stage's last manifest if its results can be reused."""
    try:
        last = manifest.load(job.out, job.stage.name)
    except UserError:  # running the stage reports that
        return None
    if not last or not recipe or last.recipe != recipe or last.kept != kept_state(job):
        return None
    files = {job.out / place: expected for place, expected in last.outputs.items()}
    return last if all(file.is_file() and file_digest(file) == expected for file, expected in files.items()) else None
