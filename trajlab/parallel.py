"""The one parallel map: in this process, in several, or on a Dask cluster."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from trajlab.errors import UserError
from trajlab.lending import Neighbours, answer_offers
from trajlab.roots import ROOT, put_on_path
from trajlab.shipping import call, pack, run_batch

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH = 64  # runs
AHEAD = 4  # batches for each worker; more would pile up in memory behind a slow one
_BATCHES_PER_WORKER = 16  # With many small batches, the workers finish at about the same time.
MAX_STAGES = 4  # side by side. Each holds its tables in memory, so further workers only help with their maps.
_LENT_PER_WORKER = 2  # A spare worker has its next batch waiting while the stage's own worker is busy.


class Crew(Protocol):
    """The workers of a map: local processes, or a Dask cluster."""

    @property
    def size(self) -> int: ...

    def submit(self, task: bytes, items: bytes) -> Any: ...

    def result(self, future: Any) -> bytes: ...

    def close(self) -> None: ...


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


_pipes: list[Connection] = []  # in a worker: its ends of the pipes to the main process


def _start_worker(pipes: list[Connection]) -> None:
    """Leave Ctrl-C to the parent, and end with it, so that an orphaned worker cannot write beside the next run."""
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()
    _pipes.extend(pipes)


def _run_with_neighbours(root: str, size: int, pipe_number: int, task: bytes) -> bytes:
    put_on_path(root)
    function, arguments = pickle.loads(task)
    with _employed(Neighbours(size, _pipes[pipe_number])):
        return pack(function(*arguments))


class Processes:
    """Local workers. Each does a batch of some map, or a whole stage."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool: ProcessPoolExecutor | None = None
        self._workers_ends: list[Connection] = []  # of a pipe for each stage that may run
        self._stages: dict[Future[bytes], int] = {}  # each running stage, with the number of its pipe
        self._lent: list[Future[bytes]] = []  # the batches of those stages that other workers have taken
        self._lock = Lock()

    @contextmanager
    def _alive(self) -> Iterator[None]:
        from concurrent.futures.process import BrokenProcessPool

        try:
            yield
        except BrokenProcessPool as error:
            raise UserError("a worker died, perhaps out of memory: run again with fewer --workers") from error

    def _new_pool(self) -> ProcessPoolExecutor:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        # Spawned, since forking after LightGBM or Arrow have started threads can hang.
        context = get_context("spawn")
        for _ in range(MAX_STAGES):
            main_end, workers_end = context.Pipe()
            self._workers_ends.append(workers_end)
            Thread(target=answer_offers, args=(main_end, self._lend), daemon=True).start()
        return ProcessPoolExecutor(self.size, context, _start_worker, (self._workers_ends,))

    def _submit(self, function: Callable[..., bytes], *arguments: Any) -> Future[bytes]:
        self._pool = self._pool or self._new_pool()
        # A new worker inherits the mask, so Ctrl-C cannot reach it before it has started.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self._alive():
                return self._pool.submit(function, str(ROOT), *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, task: bytes, items: bytes) -> Future[bytes]:
        return self._submit(run_batch, task, items)

    def result(self, future: Future[bytes]) -> bytes:
        with self._alive():
            return future.result()

    def has_room_for_a_stage(self) -> bool:
        return len(self._stages) < min(self.size, MAX_STAGES)

    def start_stage(self, function: Callable[..., Any], *arguments: Any) -> Future[bytes]:
        """Call the function in a worker, where its maps get help from the spare workers."""
        with self._lock:
            pipe_number = min(set(range(MAX_STAGES)) - set(self._stages.values()))
            future = self._submit(_run_with_neighbours, self.size, pipe_number, pack((function, arguments)))
            self._stages[future] = pipe_number
        return future

    def end_stage(self, future: Future[bytes]) -> Any:
        with self._lock:
            del self._stages[future]
        return pickle.loads(self.result(future))

    def _lend(self, task: bytes, items: bytes) -> Future[bytes] | None:
        """Give a stage's batch to a spare worker, if there is one.

        Work starts in the order of its submission, so a later stage cannot take the worker for which a batch waits.
        """
        with self._lock:
            self._lent = [future for future in self._lent if not future.done()]
            spare_workers = self.size - len(self._stages)
            if len(self._lent) >= _LENT_PER_WORKER * spare_workers:
                return None
            try:
                self._lent.append(self.submit(task, items))
            except (UserError, RuntimeError):  # The pool is broken or closed, and the main thread says why.
                return None
            return self._lent[-1]

    def close(self) -> None:
        if self._pool:
            from multiprocessing import active_children

            if isinstance(sys.exception(), KeyboardInterrupt):
                for worker in active_children():
                    worker.kill()  # It may be minutes from the end of a large file.
            self._pool.shutdown(cancel_futures=True)
        for end in self._workers_ends:
            end.close()


_hired: list[Crew] = []


@contextmanager
def _employed(crew: Crew) -> Iterator[None]:
    _hired.append(crew)
    try:
        yield
    finally:
        _hired.pop()


def local_crew() -> Processes | None:
    """Return the hired workers, if they are processes of this machine that this process has started."""
    return _hired[-1] if _hired and isinstance(_hired[-1], Processes) else None


@contextmanager
def hire(workers: int, scheduler: str | None, out: os.PathLike[str]) -> Iterator[None]:
    """Every map inside the block uses the same workers, which therefore start and import only once."""
    from trajlab.cluster import Cluster

    with closing(Cluster(scheduler, out) if scheduler else Processes(workers)) as crew, _employed(crew):
        yield


def _batches(items: Sequence[Item], sizes: Sequence[int], workers: int) -> Iterator[Sequence[Item]]:
    runs_per_batch = min(MAX_BATCH, sum(sizes) // (workers * _BATCHES_PER_WORKER))
    start = 0
    runs_in_batch = 0
    for end, size in enumerate(sizes, 1):
        runs_in_batch += size
        if runs_in_batch >= runs_per_batch or end == len(items):
            yield items[start:end]
            start = end
            runs_in_batch = 0


def _by_crew(crew: Crew, task: bytes, items: Sequence[Any], sizes: Sequence[int]) -> Iterator[Any]:
    workers = crew.size
    waiting: deque[Any] = deque()
    for batch in _batches(items, sizes, workers):
        waiting.append(crew.submit(task, pack(batch)))
        if len(waiting) >= AHEAD * workers:
            yield from pickle.loads(crew.result(waiting.popleft()))
    while waiting:
        yield from pickle.loads(crew.result(waiting.popleft()))


def _results(
    function: Callable[..., Result], items: Sequence[Any], shared: Any, workers: int, sizes: Sequence[int]
) -> Iterator[Result]:
    is_local = not _hired or isinstance(_hired[-1], Processes | Neighbours)
    if is_local and min(workers, len(items)) <= 1:
        yield from (call(function, item, shared) for item in items)
        return
    with nullcontext(_hired[-1]) if _hired else closing(Processes(workers)) as crew:
        yield from _by_crew(crew, pack((function, shared)), items, sizes)


def parallel_map(
    function: Callable[..., Result],
    items: Sequence[Item],
    *shared: Any,
    workers: int,
    label: str,
    sizes: Sequence[int] = (),
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order. It must be pure and top-level, and paths absolute.

    `sizes` tells how many runs each item holds, so that no batch's results outgrow the memory.
    """
    results = _results(function, items, shared, workers, sizes or [1] * len(items))
    is_worker = bool(_pipes)  # The bars of several stages would overwrite each other.
    if is_worker or not sys.stderr.isatty():
        return results
    from tqdm import tqdm

    return iter(tqdm(results, desc=label, total=len(items), leave=False, delay=0.3))
