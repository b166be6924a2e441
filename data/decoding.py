"""From a file's bytes to JSON values. A JSONL file is streamed line by line."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from trajlab.text import encodable

_LOOKAHEAD = 20  # lines searched for a whole JSON object after a bad first line
_BOMS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class Unreadable(Exception):
    """The message is the reason to show the user."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One JSON value of a file, or the reason why a line holds none."""

    value: Any
    file: Path
    line: int | None = None  # from 1; None for a whole file
    problem: str = ""


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return [_encodable(item) for item in value] if isinstance(value, list) else value


def parse_json(raw: bytes | str) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass  # Python's own writer emits NaN and lone surrogates, which only its own reader takes
    try:
        text = raw if isinstance(raw, str) else raw.decode()
        return _encodable(json.loads(text.lstrip("\ufeff"), parse_constant=lambda name: None))
    except UnicodeDecodeError as error:
        cut = "truncated" if error.reason == "unexpected end of data" else "undecodable"
        raise Unreadable(f"{cut}: not UTF-8 at byte {error.start}") from error
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()) - 5 or error.msg.startswith("Unterminated"):
            raise Unreadable("truncated: the JSON ends early") from error
        raise Unreadable(f"invalid JSON: {error.msg.removesuffix(' at')} at character {error.pos}") from error
    except (RecursionError, ValueError) as error:
        raise Unreadable("invalid JSON: nested too deeply, or a number is too long") from error


class _Recoder(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = self._text.read(len(buffer) // 4).encode()  # a character takes up to four bytes
        except UnicodeError as error:
            raise Unreadable(f"undecodable: not valid {self._text.encoding.upper()}") from error
        buffer[: len(block)] = block
        return len(block)


def _encoding(head: bytes) -> str | None:
    """None for UTF-8."""
    for mark, name in _BOMS:
        if head.startswith(mark):
            return name
    if len(head) >= 4 and head[0] and head[2] and not head[1] and not head[3]:
        return "utf-16-le"
    return "utf-16-be" if len(head) >= 4 and head[1] and head[3] and not head[0] and not head[2] else None


def as_utf8(stream: BinaryIO) -> BinaryIO:
    """The stream without its byte-order mark, recoded if it is UTF-16."""
    head = stream.read(4)
    stream.seek(0)
    if encoding := _encoding(head):
        return io.BufferedReader(_Recoder(io.TextIOWrapper(stream, encoding, newline="")))
    if head.startswith(codecs.BOM_UTF8):
        stream.read(3)
    return stream


def _is_object(line: bytes) -> bool:
    if not (line.startswith(b"{") and line.rstrip().endswith(b"}")):
        return False
    try:
        parse_json(line)
    except Unreadable:
        return False
    return True


def _jsonl(lines: Iterable[tuple[int, bytes]], file: Path) -> Iterator[Entry]:
    for number, line in lines:
        try:
            yield Entry(parse_json(line), file, number)
        except Unreadable as problem:
            yield Entry(None, file, number, str(problem))


def _entries(stream: BinaryIO, file: Path) -> Iterator[Entry]:
    lines = ((number, line) for number, line in enumerate(stream, 1) if not line.isspace())
    head = list(islice(lines, 2))
    if not head:
        raise Unreadable("empty file")
    first = head[0][1].strip() if len(head) > 1 else head[0][1][:5000].lstrip()  # one line may be the whole file
    if first.startswith(b"version https://git-lfs"):
        raise Unreadable("Git LFS pointer, not the data: run `git lfs pull`")
    if len(head) > 1 and first not in (b"{", b"["):
        # Programs print warnings before their JSON lines, and a file may start with a cut line.
        while not (found := _is_object(head[-1][1]) or _is_object(first)) and len(head) < _LOOKAHEAD:
            if (following := next(lines, None)) is None:
                break
            head.append(following)
        if found and not first.startswith(b"[{"):
            yield from _jsonl(chain(head, lines), file)
            return
    if not first.startswith((b"{", b"[")):
        binary = b"\0" in first or "\ufffd" in first[:4000].decode(errors="replace")[:-1]
        raise Unreadable("undecodable: binary data, not text" if binary else "unknown format: not JSON")
    pieces = [*(line for _, line in head), stream.read()]
    yield Entry(parse_json(b"".join(filter(None, pieces))), file)


def read_entries(file: Path) -> Iterator[Entry]:
    """Raises Unreadable where the file as a whole is at fault."""
    try:
        with file.open("rb", buffering=1 << 18) as stream:
            yield from _entries(as_utf8(stream), file)
    except OSError as error:
        raise Unreadable(f"unreadable: {error.strerror or error}") from error
