"""The one parallel map."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from trajlab.errors import UserError
from trajlab.roots import ROOT, module_name, put_on_path

Item = TypeVar("Item")
Result = TypeVar("Result")


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


def _address(function: Callable[..., Any]) -> tuple[str, str, str]:
    """Where another process finds the function, even one of a stage that was started as a script."""
    module = function.__module__
    if module == "__main__":
        module = module_name(Path(str(sys.modules[module].__file__)).resolve())
    return str(ROOT), module, function.__name__


def _call(function: Callable[..., Result], item: Any, shared: Sequence[Any]) -> Result:
    """Parsing makes millions of objects and no cycles, so collecting while it runs only wastes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return function(item, *shared)
    finally:
        if was_enabled:
            gc.enable()


def _run_batch(address: tuple[str, str, str], payload: bytes) -> list[Any]:
    import pickle

    root, module, name = address
    put_on_path(root)  # before unpickling: the items' classes live under the root too
    items, shared = pickle.loads(payload)
    function = getattr(import_module(module), name)
    return [_call(function, item, shared) for item in items]


def _in_processes(function: Callable[..., Result], items: Sequence[Any], shared: Any, workers: int) -> Iterator[Result]:
    import pickle
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from functools import partial
    from multiprocessing import get_context

    size = max(1, min(32, len(items) // (workers * 8)))
    payloads = (pickle.dumps((items[start : start + size], shared)) for start in range(0, len(items), size))
    # Spawned, since forking after LightGBM or Arrow have started threads can hang. Ctrl-C is the parent's.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        for batch in pool.map(partial(_run_batch, _address(function)), payloads):
            yield from batch
    except BrokenProcessPool as error:
        raise UserError("a worker died, perhaps out of memory: run again with fewer --workers") from error
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(
    function: Callable[..., Result], items: Sequence[Item], *shared: Any, workers: int, label: str
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order. The function must be pure and top-level."""
    from tqdm import tqdm

    workers = min(workers, len(items))
    if workers > 1:
        results = _in_processes(function, items, shared, workers)
    else:
        results = (_call(function, item, shared) for item in items)
    # disable=None shows the bar only on a terminal.
    yield from tqdm(results, desc=label, total=len(items), leave=False, disable=None, delay=0.3)
