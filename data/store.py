"""The store: every loaded run, for stages and for your own scripts.

    from data.store import Store

    for run in Store.open("results").runs():
        print(run.run_id, len(run.steps))

Runs lie in Parquet files, called shards. The index lists every run with its shard, system and outcome.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self, TypeVar

from data.readers.task_columns import add_task_row
from data.record import Grading, Run
from trajlab import manifest
from trajlab.errors import UserError
from trajlab.job import Job
from trajlab.kept import kept_or_new
from trajlab.parallel import parallel_map
from trajlab.roots import script_of

# Version 2 added Action.input_digest, and 3 added time, cached tokens, doubts, content keys and task rows.
# Earlier ones are read as they are.
FORMAT_VERSION = 3
INDEX = "store/index.json"
IN_PROGRESS_INDEX = "store/in_progress.json"  # of the runs that are still being written, which no later stage reads
SHARDS = "store/shards"
_RUNS_PER_BATCH = 64
_RUN_COLUMNS = ("run", "steps", "results", "messages")
_COLUMNS_WITHOUT_TEXT = ("run", "steps")
_SHARD_FILE = re.compile(
    r"""
    \.? (?P<key>[0-9a-f]{32})
    \. (?: parquet | json | attached\.json | lines\.json )
    (?: \.\d+\.part )?  # An unfinished file is called .KEY.parquet.PID.part.
    """,
    re.VERBOSE,
)

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Listed:
    """A run's line in the index: where it lies, and what was joined to it after parsing."""

    run_id: str
    shard: str
    row: int
    agent_system: str
    attempt: int
    batch: str
    source: str
    detail: str
    resolved: bool | None
    reason: str
    tests_shard: str = ""  # the shard of the report that holds its per-test results
    tests_row: int = 0
    patch_shard: str = ""  # the shard of the predictions file that holds the patch that its log lacks
    patch_row: int = 0
    content_key: str = ""  # the task's key, where it is not the logged one
    task_shard: str = ""  # the key of the file that holds its task's row of the task tables
    task_row: int = 0
    digest: str = ""  # of the run's row in its shard; empty in a store of format 1 or 2


def write_index(path: Path, listed: Sequence[Listed]) -> None:
    rows = [{name: getattr(entry, name) for name in Listed.__slots__} for entry in listed]
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, "runs": rows}))


def drop_unused(out: Path, used: set[str]) -> None:
    """Delete the shards and unpacked archives whose keys are not in use."""
    for folder in (out / "store").glob("unpacked/" + "[0-9a-f]" * 32):
        if folder.name not in used:
            shutil.rmtree(folder)
    for file in (out / SHARDS).iterdir():
        ours = _SHARD_FILE.fullmatch(file.name)
        if ours and (ours["key"] not in used or file.suffix == ".part"):  # A killed run leaves unfinished files.
            file.unlink()


def _rows(folder: Path, batch: Sequence[Listed], columns: Sequence[str]) -> Iterator[tuple[Listed, dict[str, Any]]]:
    """Yield each entry of a batch with its row of the batch's shard."""
    from data.files.shards import read_rows

    path = folder / f"{batch[0].shard}.parquet"
    try:
        yield from zip(batch, read_rows(path, [entry.row for entry in batch], columns), strict=True)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is missing or damaged: run `{script_of('01_load', folder.parent.parent)}` again"
        ) from error


@lru_cache(maxsize=4)
def _attached(folder: Path, shard: str) -> list[Any]:
    attached: list[Any] = json.loads((folder / f"{shard}.attached.json").read_bytes())
    return attached


def _run_in(row: dict[str, Any], entry: Listed, folder: Path) -> Run:
    from data.files.shards import decode_run

    run = decode_run(row)
    run.run_id = entry.run_id
    run.agent_system = entry.agent_system
    run.source = entry.source
    run.attempt = entry.attempt
    run.batch = entry.batch
    run.content_key = entry.content_key
    if entry.patch_shard:
        run.patch = _attached(folder, entry.patch_shard)[entry.patch_row]
    return run


def _load(batch: Sequence[Listed], folder: Path, text: bool) -> Iterator[Run]:
    for entry, row in _rows(folder, batch, _RUN_COLUMNS if text else _COLUMNS_WITHOUT_TEXT):
        yield _run_in(row, entry, folder)


def _grading_in(row: dict[str, Any], entry: Listed, folder: Path) -> Grading:
    grading = Grading(**row["grading"])
    if entry.tests_shard:
        grading.tests = _attached(folder, entry.tests_shard)[entry.tests_row]
    if entry.task_shard:
        add_task_row(grading, _attached(folder, entry.task_shard)[entry.task_row])
    grading.resolved = entry.resolved
    grading.reason = entry.reason
    return grading


def _gradings(batch: Sequence[Listed], folder: Path) -> Iterator[Grading]:
    for entry, row in _rows(folder, batch, ["grading"]):
        yield _grading_in(row, entry, folder)


def _apply(
    item: tuple[Sequence[Listed], Sequence[tuple[Any, ...]]],
    folder: Path,
    columns: Sequence[str],
    function: Callable[..., Result],
    *shared: Any,
) -> list[Result]:
    """Return the function's results on one batch. Beside the batch, `item` has the arguments for each run alone."""
    batch, arguments = item
    results = []
    for (entry, row), run_arguments in zip(_rows(folder, batch, columns), arguments, strict=True):
        grading = [_grading_in(row, entry, folder)] if "grading" in columns else []
        results.append(function(_run_in(row, entry, folder), *grading, *run_arguments, *shared))
    return results


def _content_of(entry: Listed, folder: Path, graded: bool) -> list[Any]:
    """Return what decides the run as a function gets it. Its place in the store is left out, since that may shift."""
    content: list[Any] = [entry.digest or [entry.shard, entry.row]]
    content += [entry.run_id, entry.agent_system, entry.source, entry.attempt, entry.batch, entry.content_key]
    attachments = [(entry.patch_shard, entry.patch_row)]
    if graded:
        content += [entry.resolved, entry.reason]
        attachments += [(entry.tests_shard, entry.tests_row), (entry.task_shard, entry.task_row)]
    return content + [_attached(folder, shard)[row] if shard else None for shard, row in attachments]


def _batches(listed: Sequence[Listed]) -> Iterator[list[Listed]]:
    """Yield groups of neighbouring runs that can be read in one pass over one shard."""
    for _, neighbours in groupby(listed, key=lambda entry: entry.shard):
        batch: list[Listed] = []
        for entry in neighbours:
            if batch and (len(batch) == _RUNS_PER_BATCH or entry.row <= batch[-1].row):
                yield batch
                batch = []
            batch.append(entry)
        yield batch


class Store:
    def __init__(self, index: Path) -> None:
        stored = json.loads(index.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{index} was written by a newer trajlab: upgrade, or choose another --out")
        self._folder = index.absolute().parent / "shards"
        self.listed = {entry["run_id"]: Listed(**entry) for entry in stored["runs"]}

    @classmethod
    def open(cls, out: str | Path = "results") -> Self:
        if INDEX not in manifest.vouch_for(Path(out), "01_load", INDEX).outputs:
            raise UserError(f"all runs in {out} are still in progress: try again when one has finished")
        return cls(Path(out) / INDEX)

    def run(self, run_id: str) -> Run:
        return next(_load([self.listed[run_id]], self._folder, text=True))

    def runs(self, text: bool = True) -> Iterator[Run]:
        """Yield every run, one at a time. `text=False` is faster, but leaves out all messages and results."""
        for batch in _batches(list(self.listed.values())):
            yield from _load(batch, self._folder, text)

    def runs_of(self, run_ids: Set[str]) -> Iterator[Run]:
        """Yield these runs with their text, in the store's order."""
        for batch in _batches([entry for entry in self.listed.values() if entry.run_id in run_ids]):
            yield from _load(batch, self._folder, text=True)

    def headers(self) -> Iterator[Run]:
        """Yield every run without its steps and messages."""
        for batch in _batches(list(self.listed.values())):
            for entry, row in _rows(self._folder, batch, ["run"]):
                joined = {"run_id": entry.run_id, "agent_system": entry.agent_system, "content_key": entry.content_key}
                yield Run(**row["run"] | joined)

    def grading(self, run_id: str) -> Grading:
        return next(_gradings([self.listed[run_id]], self._folder))

    def _map(
        self,
        function: Callable[..., Result],
        listed: Sequence[Listed],
        columns: Sequence[str],
        values: Mapping[str, Any] | None,
        shared: Sequence[Any],
        workers: int,
        label: str,
    ) -> Iterator[Result]:
        """Yield the function's result for each listed run. Inside a stage, those of its last run are used again."""

        def arguments_of(entry: Listed) -> tuple[Any, ...]:
            return () if values is None else (values.get(entry.run_id),)

        def describe(entry: Listed) -> tuple[Any, Any]:
            return arguments_of(entry), _content_of(entry, self._folder, graded="grading" in columns)

        def work_on(entries: Sequence[Listed]) -> Iterator[Result]:
            batches = list(_batches(entries))
            items = [(batch, list(map(arguments_of, batch))) for batch in batches]
            common = (self._folder, columns, function, *shared)
            sizes = list(map(len, batches))
            return chain.from_iterable(parallel_map(_apply, items, *common, workers=workers, label=label, sizes=sizes))

        return kept_or_new(function, [columns, list(shared)], listed, describe, work_on)

    def map_graded(
        self,
        job: Job,
        function: Callable[..., Result],
        label: str,
        shared: Sequence[Any] = (),
        values: Mapping[str, Any] | None = None,
        text: bool = True,
    ) -> Iterator[Result]:
        """Yield `function(run, grading, *shared)` for every run. Features, detectors and judges must not use this.

        With `values`, it is `function(run, grading, values.get(run_id), *shared)`. `text` is as in `map`.
        """
        listed = list(self.listed.values())
        columns = _RUN_COLUMNS if text else _COLUMNS_WITHOUT_TEXT
        return self._map(function, listed, (*columns, "grading"), values, shared, job.args.workers, label)

    def map(
        self,
        job: Job,
        function: Callable[..., Result],
        *shared: Any,
        label: str,
        text: bool = True,
        only_full: bool = True,
    ) -> Iterator[Result]:
        """Yield `function(run, *shared)` for each run, in parallel and in order.

        `text=False` is faster, but leaves out the messages and makes every `step.result` None, as if none was logged.
        """
        listed = [entry for entry in self.listed.values() if entry.detail == "full" or not only_full]
        columns = _RUN_COLUMNS if text else _COLUMNS_WITHOUT_TEXT
        return self._map(function, listed, columns, None, shared, job.args.workers, label)

    def map_headers(self, job: Job, function: Callable[[Run], Result], label: str) -> Iterator[Result]:
        """Yield `function(run)` for every run, which comes without its steps and messages."""
        return self._map(function, list(self.listed.values()), ["run"], None, (), job.args.workers, label)

    def map_pairs(
        self, function: Callable[..., Result], values: Mapping[str, Any], *shared: Any, workers: int, label: str
    ) -> Iterator[Result]:
        """Yield `function(run, values[run_id], *shared)` for the runs in `values`, in the store's order."""
        listed = [entry for entry in self.listed.values() if entry.run_id in values]
        return self._map(function, listed, _RUN_COLUMNS, values, shared, workers, label)
