"""From a file's bytes to JSON values or text. A JSONL file is streamed line by line."""

import codecs
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from data.files import limits
from data.files.limits import Unreadable
from data.files.long_reads import read_line, read_rest
from trajlab.errors import UserError
from trajlab.text import encodable

# The start of a line that Python's logging wrote, such as "2025-01-31 09:30:00,123 - ".
LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+ - ")
_JSON_START = re.compile(rb"\{|\[(?![A-Za-z])")  # "{" or "[", but not "[INFO]"
_HALF_A_WORD = re.compile(r"[\\\w.+-]{0,6}")  # what is left where JSON was cut, such as "tru" or nothing
_LOOKAHEAD = 20  # this many lines are searched for a whole JSON object after a bad first line
_TEXT_HEAD_BYTES = 1 << 16
_FIRST_LINE_BYTES = 5000
# What `json.detect_encoding` may answer, and is recoded. UTF-32 without a byte-order mark is left out on purpose:
# that is its answer for any file that starts with zeros, as a UTF-8 log does after a crash or a rotation.
_WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A text file is UTF-8, or what spreadsheets on Windows write. Latin-1 takes any bytes, so one of the three always
# fits. A wider choice would often go wrong, since a table has too few accented letters to tell encodings apart.
_TEXT_ENCODINGS = ["utf_8", "cp1252", "latin_1"]

_Line = tuple[int, bytes]  # a line's number, from 1, and its content


class Text:
    """A file that is not JSON. Only its head is read until a reader wants the whole."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._raw = head + rest.read(_TEXT_HEAD_BYTES)
        self._rest = rest
        self._whole: str | None = None
        self.head = self._raw.decode(errors="replace")

    def whole(self) -> str:
        if self._whole is None:
            from charset_normalizer import from_bytes  # Most inputs hold no text file, and so never import it.

            raw = self._raw + read_rest(self._rest)
            self._whole = str(from_bytes(raw, cp_isolation=_TEXT_ENCODINGS, threshold=math.inf).best())
        return self._whole


@dataclass(frozen=True, slots=True)
class Entry:
    """One JSON value of a file, or the reason why a line holds none."""

    value: Any
    file: Path
    line: int | None = None  # from 1; None for a whole file
    problem: str = ""


def _storable(value: Any) -> Any:
    """Return the value without what the store cannot hold: lone surrogates, and integers beyond 64 bits."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {encodable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return value


def parse_json(raw: bytes | str) -> Any:
    """Return the JSON value, or raise Unreadable with the reason."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass  # Python's own writer emits NaN and lone surrogates, which only its own reader takes
    try:
        text = raw if isinstance(raw, str) else raw.decode()
        return _storable(json.loads(text.lstrip("\ufeff"), parse_constant=lambda name: None))
    except UnicodeDecodeError as error:
        fault = "truncated" if error.reason == "unexpected end of data" else "undecodable"
        raise Unreadable(f"{fault}: not UTF-8 at byte {error.start}") from error
    except json.JSONDecodeError as error:
        unread = error.doc[error.pos : error.pos + 20].strip()
        if _HALF_A_WORD.fullmatch(unread) or error.msg.startswith("Unterminated"):
            raise Unreadable("truncated: the JSON ends early") from error
        raise Unreadable(f"invalid JSON: {error.msg.removesuffix(' at')} at character {error.pos}") from error
    except (RecursionError, ValueError) as error:
        raise Unreadable("invalid JSON: nested too deeply, or a number is too long") from error


class _Recoder(io.RawIOBase):
    """A stream of the UTF-8 bytes of a text stream."""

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


def as_utf8(stream: BinaryIO, head: bytes) -> BinaryIO:
    """Return the stream without its byte-order mark, and recoded if it is UTF-16 or UTF-32.

    `head` is its first four bytes. UTF-8 is passed on undecoded, so that a bad byte costs only its own line.
    """
    encoding = json.detect_encoding(head)
    if encoding in _WIDE_ENCODINGS:
        return io.BufferedReader(_Recoder(io.TextIOWrapper(stream, encoding, newline="")))
    if encoding == "utf-8-sig":
        stream.read(len(codecs.BOM_UTF8))
    return stream


@contextmanager
def open_as_utf8(file: Path) -> Iterator[BinaryIO]:
    with file.open("rb") as stream:
        head = stream.read(4)
        stream.seek(0)
        yield as_utf8(stream, head)


def _line_after(number: int, stream: BinaryIO) -> bytes:
    try:
        return read_line(stream)
    except Unreadable as problem:
        if not number:
            raise
        raise Unreadable(f"{problem} (nothing after line {number:,} was read)") from problem


class _Lines:
    """The lines of a stream that are not blank. It keeps those at which it has peeked, so that none is lost."""

    def __init__(self, stream: BinaryIO) -> None:
        self.peeked: list[_Line] = []
        self.peeked_bytes: list[bytes] = []  # with the blank lines
        self._unread = self._numbered(stream)

    @staticmethod
    def _numbered(stream: BinaryIO) -> Iterator[_Line]:
        number = 0
        blank_in_a_row = 0
        while line := _line_after(number, stream):
            number += 1
            blank_in_a_row = blank_in_a_row + 1 if line.isspace() else 0
            if blank_in_a_row > limits.MAX_BLANK_LINES:
                raise Unreadable(f"too large: over {limits.MAX_BLANK_LINES:,} blank lines in a row")
            yield number, line

    def peek(self) -> bytes:
        """Return the next line, or nothing at the end of the stream."""
        for number, line in self._unread:
            self.peeked_bytes.append(line)
            if not line.isspace():
                self.peeked.append((number, line))
                return line
        return b""

    def from_the_start(self) -> Iterator[_Line]:
        rest = ((number, line) for number, line in self._unread if not line.isspace())
        return chain(self.peeked, rest)


def is_whole(line: bytes) -> bool:
    """Return whether the line alone is a JSON object, or a list of objects."""
    if not line.startswith((b"{", b"[{")) or not line.rstrip().endswith((b"}", b"}]")):
        return False
    try:
        parse_json(line)
    except Unreadable:
        return False
    return True


def _is_jsonl(first_line: bytes, start: bytes, lines: _Lines) -> bool:
    """Return whether the file has a JSON value on each line. `start` is the first line, shortened and stripped."""
    if start in (b"{", b"[") or LOG_LINE.match(start.decode(errors="replace")):
        return False
    line = lines.peek()
    if not line:  # a single line is read as one document
        return False
    if is_whole(first_line):
        return True
    # Programs print warnings before their JSON lines, and a file may start with a cut line.
    # After a "[", though, whole objects are the items of one list.
    may_be_jsonl = not start.startswith(b"[")
    while line:
        if may_be_jsonl and is_whole(line):
            return True
        if len(lines.peeked) >= _LOOKAHEAD:
            break
        line = lines.peek()
    return False


def jsonl_entry(line: bytes, file: Path, number: int) -> Entry:
    try:
        return Entry(parse_json(line), file, number)
    except Unreadable as problem:
        return Entry(None, file, number, str(problem))


def _is_binary(start: bytes) -> bool:
    text = start.decode(errors="replace")
    return "\0" in text or text.count("\ufffd") > len(text) / 10


def _entries(stream: BinaryIO, file: Path, size: int) -> Iterator[Entry]:
    lines = _Lines(stream)
    first_line = lines.peek()
    if not first_line:
        raise Unreadable("empty file")
    start = first_line[:_FIRST_LINE_BYTES].strip()
    if start.startswith(b"version https://git-lfs"):
        raise Unreadable("Git LFS pointer, not the data: run `git lfs pull`")
    if _is_jsonl(first_line, start, lines):
        yield from (jsonl_entry(line, file, number) for number, line in lines.from_the_start())
    elif _JSON_START.match(start):
        limits.check_value_size(size)
        rest = stream.read() if size else read_rest(stream)
        # Empty parts are left out, because joining a single part does not copy it.
        parts = [part for part in (*lines.peeked_bytes, rest) if part]
        yield Entry(parse_json(b"".join(parts)), file)
    elif _is_binary(start):
        raise Unreadable("undecodable: binary data, not text")
    else:
        yield Entry(Text(b"".join(lines.peeked_bytes), stream), file)


def text_entries(stream: BinaryIO, file: Path, size: int = 0) -> Iterator[Entry]:
    """Yield an entry for each line of JSONL, or one for a whole JSON document or other text.

    `size` is the file's size where that is known, so that a file that is too large is refused unread.
    """
    try:
        yield from _entries(stream, file, size)
    except MemoryError as error:
        # The file is not skipped, because the store would remember that where there is memory enough.
        raise UserError(f"out of memory while reading {file}: allow more memory, or move that file away") from error


def read_json(file: Path) -> Any:
    """Return the value in a file that the user names in an option. For JSONL, return the list of its values."""
    where = str(file)
    try:
        with open_as_utf8(file) as stream:
            raw = read_rest(stream)
        if file.suffix.lower() != ".jsonl":
            return parse_json(raw)
        values = []
        for number, line in enumerate(raw.splitlines(), 1):
            where = f"line {number} of {file}"
            if line.strip():
                values.append(parse_json(line))
        return values
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}): name a file that exists") from error
    except Unreadable as error:
        raise UserError(f"cannot read {where} ({error}): mend or replace it") from error
