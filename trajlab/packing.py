"""Results as MessagePack bytes, and back with the same types. Unlike a pickle, such bytes cannot run code.

A value that MessagePack lacks, such as a tuple or a dataclass, becomes a list that opens with the name of its type.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import cache, partial
from typing import Any

import msgpack

from trajlab.lazy import np
from trajlab.shipping import importable_module

_TYPE_NAME = 1  # MessagePack's number for our one extension
_COLLECTIONS = {kind.__name__: kind for kind in (int, float, str, list, dict, tuple, set, frozenset, Counter)}


class Unpackable(Exception):
    """The value holds something that could not be restored as it is, such as a path or a function."""


@dataclass(frozen=True, slots=True)
class _Builder:
    """Stands first in a list that is being read, and makes a value of the list's other items."""

    build: Callable[[list[Any]], Any]


def _named(name: str) -> Any:
    return msgpack.ExtType(_TYPE_NAME, name.encode())


@cache
def _name_of(kind: type) -> Any:
    if "<locals>" in kind.__qualname__:
        raise Unpackable(kind.__qualname__)
    return _named(f"{importable_module(kind)}:{kind.__qualname__}")


def _state_of(record: Any) -> dict[str, Any]:
    state = {field.name: getattr(record, field.name) for field in fields(record)}
    return state | getattr(record, "__dict__", {})


def _as_list(value: Any) -> list[Any]:
    kind: Any = type(value)
    if kind is tuple:
        return [_TUPLE, *value]
    if isinstance(value, Enum):
        return [_name_of(kind), value.value]
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return [_name_of(kind), *value]
    if is_dataclass(type(value)):
        return [_name_of(kind), _state_of(value)]
    if kind in (set, frozenset):
        # Equal sets must give equal bytes, whatever their order in this process.
        return [_named(kind.__name__), *sorted(value, key=repr)]
    if kind is Counter:
        return [_named("Counter"), dict(value)]
    if kind is defaultdict and value.default_factory in _COLLECTIONS.values():
        return [_named("defaultdict"), value.default_factory.__name__, dict(value)]
    # NumPy's kinds of boolean, integer and floating-point numbers.
    if kind.__module__ == "numpy" and isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        name = "array" if kind is np.ndarray else "number"
        return [_named(name), value.dtype.str, list(value.shape), value.tobytes()]
    raise Unpackable(kind.__qualname__)


_TUPLE = _named("tuple")


def _array(parts: list[Any]) -> Any:
    dtype, shape, content = parts
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _record(kind: type, parts: list[Any]) -> Any:
    # The fields are set directly, since `__post_init__` has already had its effect on them.
    record: Any = object.__new__(kind)
    for name, value in parts[0].items():
        object.__setattr__(record, name, value)
    return record


_BUILDERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "Counter": lambda parts: Counter(parts[0]),
    "defaultdict": lambda parts: defaultdict(_COLLECTIONS[parts[0]], parts[1]),
    "array": _array,
    "number": lambda parts: _array(parts)[()],
}


@cache
def _builder(_extension: int, type_name: bytes) -> _Builder:
    name = type_name.decode()
    if name in _BUILDERS:
        return _Builder(_BUILDERS[name])
    module, _, qualified_name = name.partition(":")
    kind: Any = sys.modules.get(module)  # Stored bytes must not decide what is imported.
    for part in qualified_name.split("."):
        kind = getattr(kind, part, None)
    if isinstance(kind, type):
        if issubclass(kind, Enum):
            return _Builder(lambda parts: kind(parts[0]))
        if issubclass(kind, tuple):
            return _Builder(partial(tuple.__new__, kind))
        if is_dataclass(kind):
            return _Builder(partial(_record, kind))
    raise Unpackable(name)


def _built(items: list[Any]) -> Any:
    if items and type(items[0]) is _Builder:
        return items[0].build(items[1:])
    return items


def to_bytes(value: Any) -> bytes:
    try:
        content: bytes = msgpack.packb(value, default=_as_list, strict_types=True, unicode_errors="surrogatepass")
    except (ValueError, RecursionError) as error:  # The value holds itself, or is nested too deeply.
        raise Unpackable(str(error)) from error
    return content


def from_bytes(content: bytes) -> Any:
    return msgpack.unpackb(
        content, ext_hook=_builder, list_hook=_built, strict_map_key=False, unicode_errors="surrogatepass"
    )
