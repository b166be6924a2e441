"""Parse a JSONL file of runs one line at a time, with the very results that parsing it whole gives.

A stored line then need not be parsed again when the file grows, and several workers can share one file.
"""

from contextlib import closing
from itertools import chain, islice

from data.actions.tool_rules import ToolRules
from data.files.json_values import Entry, is_whole, jsonl_entry
from data.files.jsonl_lines import Line, NotByLine, content_of, lines_of
from data.files.limits import MEGABYTE, Unreadable
from data.loading.bundles import Source
from data.loading.found import Found, FoundPatches, FoundReport, Skip
from data.loading.one_reader import find_reader
from data.loading.one_source import Gathered, parse_entry, spread

_SUFFIXES = (".jsonl", ".ndjson")
_WORTH_A_LOOK = 8 * MEGABYTE  # A file of this size is opened whatever it is called, since it may be JSONL.


def _entry(line: Line, source: Source) -> Entry:
    return jsonl_entry(content_of(line, source.stored_at[0]), source.files[0], line.number)


def _is_a_run(line: Line, source: Source) -> bool:
    """Return whether the line alone is a run. As a first line, it settles that the file is JSONL and is understood."""
    if not is_whole(content_of(line, source.stored_at[0])):
        return False
    reader = find_reader(_entry(line, source).value)
    return reader is not None and not reader.gathers


def lines_to_parse(source: Source, size: int) -> list[Line]:
    """Return the lines of a source that opens like a file of runs, and none for any other. `size` is in bytes."""
    if source.kind or len(source.files) != 1:
        return []
    if source.files[0].suffix.lower() not in _SUFFIXES and size < _WORTH_A_LOOK:
        return []
    try:
        with closing(lines_of(source.stored_at[0])) as lines:
            opening = list(islice(lines, 2))
            # A single line is read as a document, whose run may get another id.
            if len(opening) < 2 or not _is_a_run(opening[0], source):
                return []
            return list(chain(opening, lines))
    except (NotByLine, MemoryError):
        return []


def parse_line(line: Line, source: Source, rules: ToolRules) -> tuple[list[Found], list[Skip]]:
    """Return what the line holds, and apart from that the skips for what no reader takes.

    Raise NotByLine for a line that has to be seen with the others: a part of a session, a verdict or a patch.
    """
    finds: list[Found] = []
    problems = []
    gathered: Gathered = {}
    try:
        for entry in spread([_entry(line, source)]):
            parsed = parse_entry(entry, rules, gathered)
            if isinstance(parsed, Skip):
                problems.append(parsed)
            else:
                finds += parsed
    except (Unreadable, MemoryError) as error:
        raise NotByLine from error
    if gathered or any(isinstance(item, FoundReport | FoundPatches) for item in finds):
        raise NotByLine
    return finds, problems
