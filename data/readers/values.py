"""Take values of a known type out of logs that may hold anything."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from data.files.json_values import Entry
from trajlab.files import digest

# Matches the names of settings that may hold a credential.
_SECRET_KEY = re.compile(
    r"""
      key | secret | passw | credential | auth | cookie | bearer | headers
    | (?<![a-z])token(?![a-z]) | accesstoken  # hf_token, but not max_tokens
    | ^env(?:_variables)?$
    | _pat$                                   # a personal access token, as in github_pat
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Matches the `user:password@` and the `?query` of a URL.
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?\S*")
_EXTENSIONS = re.compile(r"(?:\.(?:traj|events|json|jsonl|ndjson|txt|log|out|gz|zst|xz|bz2|parquet))+$")
# These file names say nothing about the task, so the folder's name is used instead.
_GENERIC_NAMES = frozenset(
    {"events", "trajectory", "traj", "messages", "transcript", "history", "log", "stdout", "codex"}
)
_NUMBERS = (int, float)
_EXACT_INTEGER_LIMIT = 2**53  # A float holds every integer below this exactly.
_NUMBER_AS_TEXT = re.compile(r"-?\d{1,15}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?")  # such as "1200" or "0.25"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_WITHOUT_ZONE = _EPOCH.replace(tzinfo=None)
_YEAR_5000 = 1e11  # in seconds since 1970. A later time is in a smaller unit, such as milliseconds.
_LONGEST_SETTING = 200
_DIGEST_LENGTH = 12


def dig(value: Any, *keys: str | int) -> Any:
    """Return `value[key][key]...`, or None if any part of that path is missing."""
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
            value = value[key]
        else:
            return None
    return value


def has_keys(value: Any, *keys: str) -> bool:
    """Return whether a value is a dict with all of these keys."""
    return isinstance(value, dict) and all(map(value.__contains__, keys))


def as_text(value: Any) -> str:
    """Return a string as it is, a list of content parts as their text, None as "", and anything else as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        return "\n".join(as_text(part["text"]) if "text" in part else f"[{part['type']}]" for part in value)
    return orjson.dumps(value).decode()


def join_texts(values: Iterable[Any]) -> str:
    """Return the values as lines of one text, leaving out the empty ones."""
    return "\n".join(filter(None, map(as_text, values)))


def _as_number(value: Any) -> int | float | None:
    """Return a number as it is, and one that is written as text as a number. Return None for anything else."""
    if isinstance(value, str) and _NUMBER_AS_TEXT.fullmatch(value.strip()):
        return float(value)
    return value if isinstance(value, _NUMBERS) else None


def as_int(value: Any) -> int | None:
    number = value if value is None or isinstance(value, int) else _as_number(value)
    return int(number) if number is not None and abs(number) < _EXACT_INTEGER_LIMIT else None


def as_float(value: Any) -> float | None:
    number = value if value is None or isinstance(value, float) else _as_number(value)
    return float(number) if number is not None and math.isfinite(number) else None


def as_time(value: Any) -> float | None:
    """Return a timestamp in seconds since 1970. It may be ISO 8601, or a count of seconds or of a smaller unit."""
    if value is None:
        return None
    if isinstance(value, str) and not value.isdecimal():
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:  # It may still be a number such as "1700000000.5".
            return as_float(value)
        # A time without a zone is taken as UTC, so that it does not depend on the machine that reads it.
        epoch = _EPOCH if moment.tzinfo else _EPOCH_WITHOUT_ZONE
        return (moment - epoch).total_seconds()
    seconds = as_float(float(value) if isinstance(value, str) else value)
    while seconds is not None and seconds > _YEAR_5000:
        seconds /= 1000
    return seconds


def total(values: Any) -> Any:
    """Return the sum of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def id_from_name(file: Path) -> str:
    """Return the task id that a file's name suggests, for a log that does not state one."""
    name = _EXTENSIONS.sub("", file.name)
    if name in _GENERIC_NAMES:
        return file.parent.name or name
    return name or file.name


def line_position(entry: Entry) -> int | None:
    """Return the index, from 0, of an entry's line in its file, or None if the file is not read by lines."""
    return entry.line and entry.line - 1


@lru_cache(maxsize=1024)
def _is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _text_setting(text: str) -> str:
    is_prompt = len(text) > _LONGEST_SETTING or "\n" in text
    if is_prompt:
        return f"text:{digest(text.encode())[:_DIGEST_LENGTH]}"
    return _URL_SECRETS.sub("", text)


def _flatten(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if _is_secret(key):
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield prefix + key, _text_setting(value)
        elif isinstance(value, int | float):
            yield prefix + key, value


def settings_of(config: Any) -> dict[str, Any]:
    """Return a configuration as a flat dict, without credentials and with each prompt replaced by a digest.

    Lists are dropped too, since command lines such as `-e KEY=...` hide in them.
    """
    return dict(_flatten(config, "")) if isinstance(config, dict) else {}
