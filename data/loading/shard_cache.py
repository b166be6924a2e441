"""Parse parts of the input into a shard of the store, and name each by a key that changes when its result may."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.actions.tool_rules import ToolRules
from data.doubts import SEPARATOR
from data.files.jsonl_lines import Line, NotByLine
from data.health import health_counts
from data.loading.bundles import Source
from data.loading.by_line import parse_line
from data.loading.found import EmptyRun, Found, FoundPatches, FoundReport, FoundRun, SideFile, Skip
from data.loading.shard_files import Shard, StoredPart, attach, name_of, read_shard, seal
from data.loading.task_content import task_content
from data.loading.user_parser import parse_with
from data.outcomes.reports import Report
from data.readers.outcome_columns import check_reward, choosing
from data.record import Grading, Run
from data.rows import ParsedRow, ReportRow, SkipRow, StoredVerdict
from data.rows import Summary as Summary
from data.store import FORMAT_VERSION
from trajlab.files import digest
from trajlab.imports import Code
from trajlab.reuse import versions_of
from trajlab.roots import PACKAGE

if TYPE_CHECKING:
    from data.files.shards import ShardWriter

_MACHINERY_THAT_READERS_USE = ("text.py", "files.py")


@dataclass
class HeldSummary(Summary):
    """The summary for a command that keeps its runs in memory and needs no store."""

    held: list[Any] = field(default_factory=list)  # what the command made of each run, by row


@dataclass(frozen=True, slots=True)
class Part:
    """What is parsed, stored and reused as one: a source, or one line of a JSONL file of runs."""

    key: str
    source: Source
    size: int  # in bytes
    line: Line | None = None

    def of_line(self, line: Line, code: str) -> "Part":
        # A run that states no task is named after its file and its line's number.
        key = digest(ascii([code, self.source.files, self.source.named, line.number, line.digest]).encode())
        return Part(key, self.source, line.size, line)


def code_key(rules: ToolRules, parser: Path | None) -> str:
    """Return a digest of all that could change a parse: the code and grammars that read, the rules and the parser."""
    code = Code().behind(Path(__file__))
    if parser:
        code |= Code(parser.parent).behind(parser)
    digests = [code_digest for file, code_digest in code.items() if _can_change_a_parse(file)]
    return digest(" ".join([f"{FORMAT_VERSION} {rules}", *digests, *versions_of(("tree_sitter",))]).encode())


def _can_change_a_parse(file: Path) -> bool:
    """All code counts, wherever it lies, except the runner's machinery: a new plot colour should reparse nothing."""
    is_machinery = file.parent == PACKAGE
    return not is_machinery or file.name in _MACHINERY_THAT_READERS_USE


def whole_part(source: Source, code: str) -> Part:
    """Return the source as one part. Its key comes from its files' sizes and times, so none of them is opened."""
    states: list[tuple[object, ...]] = []
    size = 0
    for file in source.stored_at:
        try:
            status = file.stat()
        except OSError as error:  # it has gone since it was listed, and the parse will report that
            states.append((str(file), error.errno))
        else:
            states.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            size += status.st_size
    return Part(digest(ascii([code, source.kind, source.files, *states]).encode()), source, size)


def _file_names(source: Source) -> list[str]:
    return [str(file) for file in source.named or source.files]


def _run_row(run: Run, grading: Grading, row: int) -> ParsedRow:
    return {
        "run_id": run.run_id,
        "instance_id": run.instance_id,
        "logged_key": run.logged_key,
        "task_key": run.task_key,
        "content": task_content(run, grading),
        "repository": run.repository,
        "scaffold": run.scaffold,
        "model": run.model,
        "variant": run.variant,
        "format": run.format,
        "detail": run.detail,
        "exit_status": run.exit_status,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "cached_tokens": run.cached_tokens,
        "cost": run.cost,
        "seconds": run.seconds,
        "domain": run.domain,
        "doubts": run.doubts,
        "doubt": SEPARATOR.join(sorted(run.doubts)),
        "source": run.source,
        "session_id": run.session_id,
        # mypy wants the optional keys among these too, although they are set only once the run is stored.
        **health_counts(run),  # type: ignore[typeddict-item]
        "empty_patch": None if run.patch is None else not run.patch.strip(),
        "row": row,
        "resolved": grading.resolved,
        "reason": grading.reason,
        "outcome_column": grading.column,
        "disagreeing": grading.disagreeing,
        "has_reference": bool(grading.reference_patch or grading.reference_actions),
    }


def _report_row(report: Report, file: str, attached: list[Any]) -> ReportRow:
    """Return the report's row, and add its per-test results to `attached`."""
    verdicts: dict[str, StoredVerdict] = {}
    for name, verdict in report.verdicts.items():
        tests_index = None
        if verdict.tests:
            tests_index = len(attached)
            attached.append(verdict.tests)
        verdicts[name] = (verdict.resolved, verdict.reason, tests_index)
    return {
        "file": file,
        "verdicts": verdicts,
        "per_instance": report.per_instance,
        "only_successes": report.only_successes,
        "conflicts": sorted(report.conflicts),
        "id_column": report.id_column,
        "columns": {name: verdict.column for name, verdict in report.verdicts.items()},
        "disagreeing": {name: verdict.disagreeing for name, verdict in report.verdicts.items() if verdict.disagreeing},
        "by_other_ids": [_report_row(reading, file, attached) for reading in report.by_other_ids],
        "note": report.note,
        "is_trajlabs_table": report.is_trajlabs_table,
        "matches": 0,
        "respelled": [],
    }


def _skip_row(skip: Skip, file: str) -> SkipRow:
    row: SkipRow = {"source": file, "reason": skip.reason, "line": skip.line, "empty_run": isinstance(skip, EmptyRun)}
    if skip.failed_at:
        row["failed_at"] = skip.failed_at
    return row


def _fill(
    summary: Summary,
    source: Source,
    finds: Iterable[Found],
    parser_failures: list[Skip],
    keep: Callable[[Run, Grading], int],
) -> list[Any]:
    """Fill the summary, and hand each run to `keep`, which returns its row. `finds` may add to `parser_failures`.

    Return what belongs to the runs of other sources: per-test results and patches.
    """
    attached: list[Any] = []
    names = dict(zip(map(str, source.files), summary.files, strict=True))

    def shown(file: object) -> str:
        """Return the file's name as the user knows it, with any `.gz`."""
        return names.get(str(file), str(file))

    for item in finds:
        match item:
            case FoundRun(run, grading):
                run.source = shown(run.source)
                check_reward(grading)
                row = keep(run, grading)
                summary.runs.append(_run_row(run, grading, row))
            case FoundReport(file, report):
                summary.reports.append(_report_row(report, shown(file), attached))
            case FoundPatches(file, patches):
                for name, patch in patches.items():
                    summary.patches.setdefault(shown(file), {})[name] = (not patch.strip(), len(attached))
                    attached.append(patch)
            case SideFile(file):
                summary.side_files.append(shown(file))
            case EmptyRun(if_graded=FoundRun(run, grading)):
                run.source = shown(run.source)
                summary.runs.append(_run_row(run, grading, keep(run, grading)))
                skip_row = _skip_row(item, run.source)
                skip_row["run_id"] = run.run_id
                summary.skipped.append(skip_row)
            case Skip():
                summary.skipped.append(_skip_row(item, shown(item.source)))
    summary.parser_failures = [_skip_row(skip, shown(skip.source)) for skip in parser_failures]
    return attached


def _lost_to_an_error(summary: Summary) -> bool:
    """Return whether an error in a reader may have cost this source a run."""
    if summary.parser_failures and not summary.runs and not summary.reports:
        return True
    return any("failed_at" in skip for skip in summary.skipped)


def may_reuse(stored: Summary, parser: Path | None) -> bool:
    """A parser's failure is never reused: its cure may lie where the key cannot see it, such as in a library."""
    return not (parser and _lost_to_an_error(stored))


def ingest_to_memory(
    source: Source, rules: ToolRules, parser: Path | None, hold: Callable[[Run], Any], outcome_column: str = ""
) -> HeldSummary:
    """Parse the source, and keep `hold(run)` for each run instead of writing a shard."""
    summary = HeldSummary(whole_part(source, "").key, _file_names(source))

    def keep(run: Run, grading: Grading) -> int:
        summary.held.append(hold(run))
        return len(summary.held) - 1

    failures: list[Skip] = []
    with choosing(outcome_column):
        _fill(summary, source, parse_with(source, rules, parser, failures), failures, keep)
    return summary


def _store_part(
    part: Part, name: str, writer: "ShardWriter", folder: Path, rules: ToolRules, parser: Path | None
) -> StoredPart:
    from data.files.shards import encode

    failures: list[Skip] = []
    problems: list[Skip] = []
    finds: Iterable[Found]
    if part.line:
        finds, problems = parse_line(part.line, part.source, rules)
    else:
        finds = parse_with(part.source, rules, parser, failures)
    summary = Summary(part.key, _file_names(part.source))
    stored = StoredPart(summary, name, writer.rows, [_skip_row(skip, summary.files[0]) for skip in problems])
    row_digests = []

    def keep(run: Run, grading: Grading) -> int:
        cells = encode(run, grading)
        row_digests.append(digest("".join(map(digest, cells)).encode()))
        return writer.add(cells) - stored.first_row

    attach(stored, _fill(summary, part.source, finds, failures, keep), folder)
    for run_row in summary.runs:
        run_row["digest"] = row_digests[run_row["row"]]
    return stored


def store_parts(
    parts: Sequence[Part],
    folder: Path,
    rules: ToolRules,
    parser: Path | None,
    code: str,
    outcome_column: str,
    name: str = "",
) -> Shard:
    """Parse the parts into one shard. A line that cannot be parsed by itself is left out."""
    from data.files.shards import ShardWriter  # Arrow is slow to import

    name = name or name_of(part.key for part in parts)
    shard = []
    with choosing(outcome_column), ShardWriter(folder / f"{name}.parquet") as writer:
        for part in parts:
            with suppress(NotByLine):
                shard.append(_store_part(part, name, writer, folder, rules, parser))
            writer.allow_break()
        writer.flush()
    if shard:
        seal(shard, folder, code)
    return shard


def joined(key: str, parts: Sequence[StoredPart]) -> Summary:
    """Return the summary of the source that consists of these parts, as if it had been parsed whole."""
    summaries = [part.summary for part in parts]
    runs: list[ParsedRow] = []
    for part in parts:
        for run in part.summary.runs:
            runs.append(run | {"row": len(runs), "stored_at": (part.shard, part.first_row + run["row"])})
    skipped = [skip for summary in summaries for skip in summary.skipped]
    # A line has no reports, patches or parser's failures, so the first part has all that there are.
    return replace(
        summaries[0],
        key=key,
        runs=runs,
        side_files=[file for summary in summaries for file in summary.side_files],
        skipped=skipped + [skip for part in parts for skip in part.bad_lines],
        reused=all(summary.reused for summary in summaries),
        shards=sorted({part.shard for part in parts}),
    )


def ingest(
    source: Source,
    folder: Path,
    rules: ToolRules,
    parser: Path | None,
    code: str,
    force: bool = False,
    outcome_column: str = "",
) -> Summary:
    """Return the summary of one source, whose shard in `folder` has its key. `code` is the result of `code_key`."""
    code += outcome_column
    part = whole_part(source, code)
    shard = [] if force else read_shard(folder / f"{part.key}.json", code)
    if not shard or not may_reuse(shard[0].summary, parser):
        shard = store_parts([part], folder, rules, parser, code, outcome_column, name=part.key)
    return joined(part.key, shard)
