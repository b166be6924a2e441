"""Where the lines of a plain JSONL file lie, so that each of them can be read by itself."""

import codecs
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from data.files import limits
from trajlab.files import digest

_LONGEST_LINE = 64 * limits.MEGABYTE  # A longer line needs the care of long_reads.py.


class NotByLine(Exception):
    """The file must be read from its start to its end, which also gives the reason if it is at fault."""


@dataclass(frozen=True, slots=True)
class Line:
    number: int  # from 1, with the blank lines counted
    start: int
    size: int  # with the line's ending
    digest: str


def lines_of(file: Path) -> Generator[Line]:
    """Yield the lines that are not blank. The file's byte-order mark is no part of its first line."""
    longest = min(_LONGEST_LINE, limits.MAX_VALUE_BYTES)
    number = 0
    blank_in_a_row = 0
    try:
        with file.open("rb", buffering=limits.MEGABYTE) as stream:
            start = len(codecs.BOM_UTF8) if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else 0
            stream.seek(start)
            while content := stream.readline(longest):
                number += 1
                blank_in_a_row = blank_in_a_row + 1 if content.isspace() else 0
                if len(content) == longest or blank_in_a_row > limits.MAX_BLANK_LINES:
                    raise NotByLine
                if not blank_in_a_row:
                    yield Line(number, start, len(content), digest(content))
                if not content.endswith(b"\n"):
                    return  # What a writer adds from now on is the rest of this line, and no new one.
                start += len(content)
    except (OSError, MemoryError) as error:
        raise NotByLine from error


def content_of(line: Line, file: Path) -> bytes:
    """Return the line's bytes, if the file has not been written anew since `lines_of` saw them."""
    try:
        with file.open("rb") as stream:
            stream.seek(line.start)
            content = stream.read(line.size)
    except (OSError, MemoryError) as error:
        raise NotByLine from error
    if digest(content) != line.digest:
        raise NotByLine
    return content
