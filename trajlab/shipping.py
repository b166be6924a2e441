"""A batch of work as bytes, which another process can run though the stage folders are not on its path."""

import gc
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

from trajlab.roots import FOLDERS, ROOT, module_name, put_on_path

Result = TypeVar("Result")


def _find(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def importable_module(value: FunctionType | type) -> str:
    """Return the name of its module. A stage that was started as a script is `__main__` only in this process."""
    if value.__module__ == "__main__":
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
        if script.parent.parent == ROOT and script.parent.name in FOLDERS:
            return module_name(script)
    return value.__module__


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and importable_module(value) != value.__module__:
            return _find, (importable_module(value), value.__qualname__)
        return NotImplemented


def pack(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def call(function: Callable[..., Result], item: Any, shared: Sequence[Any]) -> Result:
    """Call with the garbage collector off: parsing makes millions of objects and no cycles, so it only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return function(item, *shared)
    finally:
        if was_enabled:
            gc.enable()


def run_batch(root: str, task: bytes, items: bytes) -> bytes:
    put_on_path(root)  # before unpickling: the function and the items' classes live there
    function, shared = pickle.loads(task)
    return pack([call(function, item, shared) for item in pickle.loads(items)])
