"""Take values of a known type out of logs that may hold anything."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from trajlab.files import digest

_SECRET_KEY = re.compile(
    r"key|secret|passw|credential|auth|cookie|bearer|headers|(?<![a-z])token(?![a-z])|accesstoken|^env(?:_variables)?$|_pat$",
    re.IGNORECASE,
)
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?\S*")
_EXTENSIONS = re.compile(r"(?:\.(?:traj|events|json|jsonl|ndjson|txt|log|out|gz|zst|xz|bz2|parquet))+$")
# A file of such a name is told from its like by its folder.
_GENERIC_NAMES = frozenset(
    {"events", "trajectory", "traj", "messages", "transcript", "history", "log", "stdout", "codex"}
)
_NUMBERS = (int, float)
_LONGEST_SETTING = 200


def dig(value: Any, *keys: str | int) -> Any:
    """`value[key][key]...`, or None where the path ends."""
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
            value = value[key]
        else:
            return None
    return value


def has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def as_text(value: Any) -> str:
    """Text from a string, a list of content parts, or any other JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        return "\n".join(as_text(part["text"]) if "text" in part else f"[{part['type']}]" for part in value)
    return orjson.dumps(value).decode()


def as_int(value: Any) -> int | None:
    return int(value) if isinstance(value, _NUMBERS) and abs(value) < 2**53 else None


def as_float(value: Any) -> float | None:
    return float(value) if isinstance(value, _NUMBERS) and math.isfinite(value) else None


def total(values: Any) -> Any:
    """The sum of those that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def id_from_name(file: Path) -> str:
    name = _EXTENSIONS.sub("", file.name)
    return file.parent.name or name if name in _GENERIC_NAMES else name or file.name


@lru_cache(maxsize=1024)
def _is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _flatten(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if _is_secret(key):
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            long = len(value) > _LONGEST_SETTING or "\n" in value
            yield prefix + key, f"text:{digest(value.encode())[:12]}" if long else _URL_SECRETS.sub("", value)
        elif isinstance(value, int | float):
            yield prefix + key, value


def settings_of(config: Any) -> dict[str, Any]:
    """A configuration without credentials: flat, with prompts as digests.

    Lists are dropped too, since command lines such as `-e KEY=...` hide in them.
    """
    return dict(_flatten(config, "")) if isinstance(config, dict) else {}
