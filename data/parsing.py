"""Turn one source into runs, reports, side files and reasons for skipping. Nothing is lost."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from data import bundles
from data.actions.interpret import add_actions
from data.actions.tool_rules import ToolRules
from data.bundles import Source
from data.containers import read_entries
from data.decoding import Entry, Text, parse_json
from data.discovery import has_side_name
from data.found import EmptyRun, Found, FoundPatches, FoundReport, FoundRun, SideFile, Skip
from data.limits import Unreadable
from data.merging import merge_harbor, merge_swe_agent
from data.outcome_tables import read_outcome_table
from data.readers.registry import Reader, reader_for
from data.readers.transcript import Transcript
from data.reports import is_bookkeeping, predicted_patches, read_report
from data.user_parser import load_parser
from trajlab.files import digest
from trajlab.text import encodable, shorten, slug

# What a reader raises when a log has the right outline and the wrong insides.
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError, Unreadable)
_HOPELESS_LINES = 1000  # a file that opens with this many unknown lines is not read on

Gathered = dict[Reader, list[Entry]]


def _problem(error: Exception) -> str:
    return shorten(
        f"the field {error} is missing" if isinstance(error, KeyError) else f"{type(error).__name__}: {error}", 200
    )


def _complete(transcript: Transcript, name: str, entries: Sequence[Entry], line: int | None, rules: ToolRules) -> Found:
    run = transcript.finish()
    run.instance_id, run.model = encodable(run.instance_id), encodable(run.model)  # may come from file names
    run.format, run.source = name, str(transcript.file or entries[0].file)
    if not run.steps and run.detail == "full":
        ending = f", which ended in {shorten(run.exit_status, 60)}" if run.exit_status else ""
        return EmptyRun(run.source, f"no steps in the {name} transcript of {run.instance_id}{ending}", line)
    # From the logged values alone, so that the id outlasts a move, a new name and a better reader.
    evidence = orjson.dumps([run.instance_id, transcript.evidence or [entry.value for entry in entries]])
    run.run_id = f"{slug(run.instance_id)}-{digest(evidence)[:12]}"
    add_actions(run, rules)
    return FoundRun(run, transcript.grading)


def _runs(reader: Reader, entries: Sequence[Entry], rules: ToolRules) -> Iterator[Found]:
    first = entries[0]
    line = None if reader.gathers else first.line
    found: Found | None = None
    try:
        if reader.split:
            for number, value in enumerate(reader.split(first.value), 1):
                for found in _runs(replace(reader, split=None), [Entry(value, first.file, line or number)], rules):
                    yield found
        else:
            for transcript in reader.read(entries):
                yield (found := _complete(transcript, reader.name, entries, line, rules))
    except _MALFORMED as error:
        yield (found := Skip(str(first.file), f"malformed {reader.name} log: {_problem(error)}", line))
    if found is None:
        yield (
            SideFile(first.file)
            if has_side_name(first.file)
            else EmptyRun(str(first.file), f"no run in this {reader.name} log", line)
        )


def _unknown(entry: Entry) -> Skip:
    value = entry.value
    if isinstance(value, Text):
        columns = ", or a table with an id column and an outcome column" * (
            entry.file.suffix.lower() in (".csv", ".tsv")
        )
        return Skip(str(entry.file), f"unknown format: not JSON{columns}")
    outline = f"keys {', '.join(list(value)[:6])}" if isinstance(value, dict) and value else f"a {type(value).__name__}"
    return Skip(str(entry.file), f"unknown format: JSON with {shorten(outline, 120)}", entry.line)


def _spread(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A list that is not itself a run is read item by item, like JSONL."""
    for entry in entries:
        value = entry.value
        if isinstance(value, list) and value and isinstance(value[0], dict | list) and not reader_for(value):
            yield from (Entry(item, entry.file, entry.line or number) for number, item in enumerate(value, 1))
        else:
            yield entry


def _not_a_run(entry: Entry) -> list[Found]:
    """Empty if the entry is nothing that is known."""
    file, value = entry.file, entry.value
    if isinstance(value, Text):
        table = None if has_side_name(file) else read_outcome_table(value)
        return (
            [FoundReport(file, table[0]), *(Skip(str(file), reason, line) for line, reason in table[1])]
            if table
            else []
        )
    if report := read_report(value, file):
        return [FoundReport(file, report)]
    if is_bookkeeping(value):
        return [SideFile(file)]
    patches = predicted_patches(value)
    return [FoundPatches(file, patches)] if patches else []


def _parse_entries(
    file: Path, entries: Iterable[Entry], rules: ToolRules, gathered: Gathered, gather_all: bool = False
) -> Iterator[Found]:
    understood = False
    problems: list[Skip] = []
    try:
        for entry in _spread(entries):
            reader = None if entry.problem else reader_for(entry.value)
            if reader and (reader.gathers or gather_all):
                gathered.setdefault(reader, []).append(entry)
            elif reader:
                yield from _runs(reader, [entry], rules)
            elif not entry.problem and (others := _not_a_run(entry)):
                yield from others
            else:
                problems.append(Skip(str(file), entry.problem, entry.line) if entry.problem else _unknown(entry))
                if not understood and len(problems) >= _HOPELESS_LINES:
                    break
                continue
            understood = True
    except Unreadable as problem:
        problems.append(Skip(str(file), str(problem)))
    if understood:
        yield from problems
    elif has_side_name(file):
        yield SideFile(file)
    else:  # one reason for the file, not one for each of its lines
        reasons = [skip.reason for skip in problems] or ["empty file"]
        yield Skip(str(file), next((reason for reason in reasons if reason.startswith("unknown")), reasons[0]))


def _built_in(source: Source, rules: ToolRules) -> Iterator[Found]:
    gathered: Gathered = {}
    for file, stored_at in zip(source.files, source.stored_at, strict=True):
        continued = source.kind == bundles.CONTINUED or (
            source.kind == bundles.HARBOR and file.name.startswith(("trajectory.json", "trajectory.cont-"))
        )
        yield from _parse_entries(file, read_entries(file, stored_at), rules, gathered, continued)
    for reader, entries in gathered.items():
        # The steps and sub-agents of a Harbor trial have folders or files of their own.
        groups: dict[Path | None, list[Entry]] = {}
        for entry in entries:
            apart = (
                entry.file.parent if reader.name in ("atif", "openhands-completions", "openhands-sdk") else entry.file
            )
            groups.setdefault(apart if source.kind == bundles.HARBOR else None, []).append(entry)
        for group in groups.values():
            yield from _runs(reader, group, rules)


def _by_user(function: Callable[[Any], Any], argument: Any, file: Path, rules: ToolRules) -> Iterator[Found]:
    """What the user's function returns is a Transcript, or a value in any built-in format."""
    try:
        result = function(argument)
        for number, value in enumerate([result] if isinstance(result, Transcript | dict) else result or (), 1):
            if isinstance(value, Transcript):
                value.evidence = value.evidence or [value.run.messages, [step.arguments for step in value.run.steps]]
                yield _complete(value, "custom", [Entry(None, file)], None, rules)
                continue
            entry = Entry(parse_json(orjson.dumps(value, default=str)), file, number)
            reader = reader_for(entry.value)
            yield from _runs(reader, [entry], rules) if reader else [_unknown(entry)]
    except Exception as error:  # noqa: BLE001 - the user's code may raise anything, and it is reported
        yield Skip(str(file), f"the parser failed: {_problem(error)}")


def _with_parser(source: Source, rules: ToolRules, parser: Path) -> Iterator[Found]:
    module = load_parser(parser)
    if source.kind == bundles.CUSTOM and source.top:
        yield from _by_user(module.parse_custom, str(source.top), source.top, rules)
        for file, stored_at in zip(source.files, source.stored_at, strict=True):
            yield from (
                one for one in _built_in(Source((file,), unpacked=(stored_at,)), rules) if isinstance(one, FoundReport)
            )
        return
    rest: dict[Path, Path] = {}
    failures: dict[str, Found] = {}
    for file, stored_at in zip(source.files, source.stored_at, strict=True):
        taken = False
        for found in _by_user(module.parse, stored_at, file, rules):
            if type(found) is Skip and found.line is None and not taken:  # perhaps a report, or another format
                failures[str(file)] = found
            else:
                taken = True
                yield found
        rest |= {} if taken else {file: stored_at}
    for found in parse_source(replace(source, files=tuple(rest), unpacked=tuple(rest.values())), rules) if rest else ():
        yield (
            failures.get(found.source, found)
            if isinstance(found, Skip) and found.reason.startswith("unknown")
            else found
        )


def parse_source(source: Source, rules: ToolRules, parser: Path | None = None) -> Iterator[Found]:
    if parser:
        return _with_parser(source, rules, parser)
    if source.kind == bundles.HARBOR and source.top:
        return merge_harbor(list(_built_in(source, rules)), source, source.top)
    if source.kind == bundles.SWE_AGENT and len(source.files) > 1:
        return merge_swe_agent(list(_built_in(source, rules)))
    return _built_in(source, rules)
