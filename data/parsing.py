"""Turn one source into runs, reports, side files and reasons for skipping. Nothing is lost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from data.actions.interpret import add_actions
from data.actions.tool_rules import ToolRules
from data.decoding import Entry, Unreadable, read_entries
from data.discovery import Skip, Source, has_side_name
from data.readers.registry import Reader, reader_for
from data.record import Grading, Run
from data.reports import Report, is_predictions, read_report
from trajlab.files import digest
from trajlab.text import encodable, shorten, slug

# What a reader raises when a log has the right outline and the wrong insides.
_MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError, RecursionError, Unreadable)


@dataclass(frozen=True)
class FoundRun:
    run: Run
    grading: Grading


@dataclass(frozen=True)
class FoundReport:
    file: Path
    report: Report


@dataclass(frozen=True)
class SideFile:
    file: Path


@dataclass(frozen=True)
class EmptyRun(Skip):
    """A transcript with no steps: listed, never analysed."""


Found = FoundRun | FoundReport | SideFile | Skip


def _run_id(instance_id: str, evidence: object) -> str:
    """From the logged values alone, so that it outlasts a move, a new name and a better reader."""
    return f"{slug(instance_id)}-{digest(orjson.dumps([instance_id, evidence]))[:12]}"


def _runs(reader: Reader, entries: Sequence[Entry], rules: ToolRules) -> Iterator[Found]:
    first = entries[0]
    line = None if reader.gathers else first.line
    try:
        for transcript in reader.read(entries):
            run = transcript.finish()
            run.instance_id, run.model = (encodable(run.instance_id), encodable(run.model))  # may come from file names
            file = str(transcript.file or first.file)
            if not run.steps and run.detail == "full":
                ending = f", which ended in {shorten(run.exit_status, 60)}" if run.exit_status else ""
                yield EmptyRun(file, f"no steps in the {reader.name} transcript of {run.instance_id}{ending}", line)
                continue
            run.format, run.source = reader.name, file
            run.run_id = _run_id(run.instance_id, transcript.evidence or [entry.value for entry in entries])
            add_actions(run, rules)
            yield FoundRun(run, transcript.grading)
    except _MALFORMED as error:
        problem = f"the field {error} is missing" if isinstance(error, KeyError) else f"{type(error).__name__}: {error}"
        yield Skip(str(first.file), f"malformed {reader.name} log: {shorten(problem, 200)}", line)


def _unknown(entry: Entry) -> Skip:
    value = entry.value
    outline = f"keys {', '.join(list(value)[:6])}" if isinstance(value, dict) and value else f"a {type(value).__name__}"
    return Skip(str(entry.file), f"unknown format: JSON with {shorten(outline, 120)}", entry.line)


def _spread(entries: Iterator[Entry]) -> Iterator[Entry]:
    """A list that is not itself a run is read item by item, like JSONL."""
    for entry in entries:
        value = entry.value
        if isinstance(value, list) and value and isinstance(value[0], dict) and not reader_for(value):
            yield from (Entry(item, entry.file, entry.line or number) for number, item in enumerate(value, 1))
        else:
            yield entry


def _parse_file(file: Path, rules: ToolRules, gathered: dict[Reader, list[Entry]]) -> Iterator[Found]:
    understood = is_side = False
    problems: list[Skip] = []
    try:
        for entry in _spread(read_entries(file)):
            if entry.problem:
                problems.append(Skip(str(file), entry.problem, entry.line))
                continue
            reader = reader_for(entry.value)
            if reader and reader.gathers:
                gathered.setdefault(reader, []).append(entry)
            elif reader:
                yield from _runs(reader, [entry], rules)
            elif report := read_report(entry.value, file):
                yield FoundReport(file, report)
            elif is_predictions(entry.value):
                is_side = True
            else:
                problems.append(_unknown(entry))
                continue
            understood = True
    except Unreadable as problem:
        problems.append(Skip(str(file), str(problem)))
    if is_side or (not understood and has_side_name(file)):
        yield SideFile(file)
    if understood:
        yield from problems
    elif problems and not has_side_name(file):  # one reason for the file, not one for each of its lines
        yield Skip(
            str(file), next((skip for skip in problems if skip.reason.startswith("unknown")), problems[0]).reason
        )


def parse_source(source: Source, rules: ToolRules) -> Iterator[Found]:
    gathered: dict[Reader, list[Entry]] = {}
    for file in source.files:
        yield from _parse_file(file, rules, gathered)
    for reader, entries in gathered.items():
        yield from _runs(reader, entries, rules)
