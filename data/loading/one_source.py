"""Turn one source into runs, reports, side files and reasons for skipping. Every file is accounted for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from data.actions.tool_rules import ToolRules
from data.files.containers import read_entries
from data.files.json_values import Entry, Text
from data.files.limits import UnknownFormat, Unreadable
from data.loading import bundles
from data.loading.bundles import Source
from data.loading.discovery import has_side_name
from data.loading.found import Found, FoundPatches, FoundReport, SideFile, Skip
from data.loading.merging import merge_swe_agent, patch_only_runs
from data.loading.one_reader import Reader, find_reader, read_runs, unknown_format
from data.loading.trials import merge_harbor
from data.outcomes.reports import is_bookkeeping, predicted_patches, read_report
from data.outcomes.tables import read_outcome_table

_HOPELESS_LINES = 1000  # a file that opens with this many unknown lines is not read any further
# These spread one run over the files of a folder.
_FOLDER_FORMATS = ("atif", "openhands-completions", "openhands-sdk", "cline")

# The entries that wait until the whole source is read, because one run spans them.
Gathered = dict[Reader, list[Entry]]


def spread(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the entries. A list that is not itself a run is read item by item, like JSONL."""
    for entry in entries:
        value = entry.value
        if isinstance(value, list) and value and isinstance(value[0], dict | list) and not find_reader(value):
            for number, item in enumerate(value, 1):
                yield Entry(item, entry.file, entry.line or number)
        else:
            yield entry


def _as_outcome_table(text: Text, file: Path) -> list[Found]:
    table = None if has_side_name(file) else read_outcome_table(text)
    if table is None:
        return []
    report, bad_lines = table
    skips = [Skip(str(file), reason, line) for line, reason in bad_lines]
    return [FoundReport(file, report), *skips]


def _not_a_run(entry: Entry) -> list[Found]:
    """Return the entry as a report, a side file or predictions. The list is empty if it is none of these."""
    if isinstance(entry.value, Text):
        return _as_outcome_table(entry.value, entry.file)
    if report := read_report(entry.value, entry.file):
        return [FoundReport(entry.file, report)]
    if is_bookkeeping(entry.value):
        return [SideFile(entry.file)]
    if patches := predicted_patches(entry.value):
        return [FoundPatches(entry.file, patches)]
    return []


def _skip_of_whole_file(file: Path, problems: list[Skip]) -> Skip:
    """Return one reason for a file of which nothing was understood, and not one for each of its lines."""
    if not problems:
        return Skip(str(file), "empty file")
    chosen = next((problem for problem in problems if problem.unknown_format), problems[0])
    return Skip(str(file), chosen.reason, unknown_format=chosen.unknown_format)


def parse_entry(entry: Entry, rules: ToolRules, gathered: Gathered, gather_all: bool = False) -> Iterable[Found] | Skip:
    """Return what the entry holds, or the problem if it is not understood. A part of a run is added to `gathered`."""
    if entry.problem:
        return Skip(str(entry.file), entry.problem, entry.line)
    reader = find_reader(entry.value)
    if reader is None:
        return _not_a_run(entry) or unknown_format(entry)
    if reader.gathers or gather_all:
        gathered.setdefault(reader, []).append(entry)
        return []
    return read_runs(reader, [entry], rules)


def _parse_entries(
    file: Path, entries: Iterable[Entry], rules: ToolRules, gathered: Gathered, gather_all: bool = False
) -> Iterator[Found]:
    """Yield what one file holds. Entries that are only a part of a run are added to `gathered` instead."""
    understood = False
    problems: list[Skip] = []
    try:
        for entry in spread(entries):
            parsed = parse_entry(entry, rules, gathered, gather_all)
            if isinstance(parsed, Skip):
                problems.append(parsed)
            else:
                understood = True
                yield from parsed
            if not understood and len(problems) >= _HOPELESS_LINES:
                break
    except Unreadable as problem:
        problems.append(Skip(str(file), str(problem), unknown_format=isinstance(problem, UnknownFormat)))
    if understood:
        yield from problems
    elif has_side_name(file):
        yield SideFile(file)
    else:
        yield _skip_of_whole_file(file, problems)


def _is_continued(source: Source, file: Path) -> bool:
    """Return whether the file is a part of an ATIF trajectory that may go on in further files."""
    if source.kind == bundles.HARBOR:
        return file.name.startswith(("trajectory.json", "trajectory.cont-"))
    return source.kind == bundles.CONTINUED


def _by_run(source: Source, reader: Reader, entries: list[Entry]) -> list[list[Entry]]:
    """Split gathered entries by run. The steps and sub-agents of a Harbor trial have their own folders or files."""
    if source.kind != bundles.HARBOR:
        return [entries]
    groups: dict[Path, list[Entry]] = {}
    for entry in entries:
        place = entry.file.parent if reader.name in _FOLDER_FORMATS else entry.file
        groups.setdefault(place, []).append(entry)
    return list(groups.values())


def _built_in(source: Source, rules: ToolRules) -> Iterator[Found]:
    gathered: Gathered = {}
    for file, stored_at in zip(source.files, source.stored_at, strict=True):
        yield from _parse_entries(file, read_entries(file, stored_at), rules, gathered, _is_continued(source, file))
    for reader, entries in gathered.items():
        for group in _by_run(source, reader, entries):
            yield from read_runs(reader, group, rules)


def parse_source(source: Source, rules: ToolRules) -> Iterator[Found]:
    """Return what the registered readers find in the source, with several files of one run merged."""
    if source.kind == bundles.JOB_FILE:
        return map(SideFile, source.files)
    finds = _built_in(source, rules)
    if source.kind == bundles.HARBOR and source.top:
        return merge_harbor(list(finds), source, source.top)
    if source.kind == bundles.PATCH_ONLY:
        return patch_only_runs(list(finds), rules)
    if source.kind == bundles.SWE_AGENT and len(source.files) > 1:
        return merge_swe_agent(list(finds))
    return finds
