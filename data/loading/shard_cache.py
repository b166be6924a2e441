"""Parse one source into its shard (a file of the store), unless the store already holds it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from data.actions.tool_rules import ToolRules
from data.doubts import SEPARATOR
from data.health import health_counts
from data.loading.bundles import Source
from data.loading.found import EmptyRun, FoundPatches, FoundReport, FoundRun, SideFile, Skip
from data.loading.task_content import task_content
from data.loading.user_parser import parse_with
from data.outcomes.reports import Report
from data.readers.outcome_columns import check_reward, choosing
from data.record import Grading, Run
from data.rows import ParsedRow, ReportRow, SkipRow, StoredVerdict
from data.rows import Summary as Summary
from data.store import FORMAT_VERSION
from trajlab.files import digest, file_digest, write_atomically
from trajlab.imports import Code
from trajlab.reuse import versions_of
from trajlab.roots import PACKAGE

_MACHINERY_THAT_READERS_USE = ("text.py", "files.py")


@dataclass
class HeldSummary(Summary):
    """The summary for a command that keeps its runs in memory and needs no store."""

    held: list[Any] = field(default_factory=list)  # what the command made of each run, by row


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


def _state(file: Path) -> tuple[object, ...]:
    try:
        status = file.stat()
    except OSError as error:  # it has gone since it was listed, and the parse will report that
        return str(file), error.errno
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _key(source: Source, code: str) -> str:
    return digest(ascii([code, source.kind, source.files, *map(_state, source.stored_at)]).encode())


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
        **health_counts(run),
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


def _parse_into(
    summary: Summary, keep: Callable[[Run, Grading], int], source: Source, rules: ToolRules, parser: Path | None
) -> list[Any]:
    """Fill the summary, and hand each run to `keep`, which returns its row.

    Return what belongs to the runs of other sources: per-test results and patches.
    """
    attached: list[Any] = []
    parser_failures: list[Skip] = []
    names = dict(zip(map(str, source.files), summary.files, strict=True))

    def shown(file: object) -> str:
        """Return the file's name as the user knows it, with any `.gz`."""
        return names.get(str(file), str(file))

    for item in parse_with(source, rules, parser, parser_failures):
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


def _stored(summary_file: Path) -> Summary | None:
    """Return the stored summary, or None if it or one of its files is missing or damaged."""
    try:
        fields = json.loads(summary_file.read_bytes())
        for suffix, expected in fields.pop("digests").items():
            if file_digest(summary_file.with_suffix(suffix)) != expected:
                return None
    except (FileNotFoundError, ValueError, KeyError):  # the source is simply parsed again
        return None
    fields["reused"] = True
    return Summary(**fields)


def _lost_to_an_error(summary: Summary) -> bool:
    """Return whether an error in a reader may have cost this source a run."""
    if summary.parser_failures and not summary.runs and not summary.reports:
        return True
    return any("failed_at" in skip for skip in summary.skipped)


def ingest_to_memory(
    source: Source, rules: ToolRules, parser: Path | None, hold: Callable[[Run], Any], outcome_column: str = ""
) -> HeldSummary:
    """Parse the source, and keep `hold(run)` for each run instead of writing a shard."""
    summary = HeldSummary(_key(source, ""), _file_names(source))

    def keep(run: Run, grading: Grading) -> int:
        summary.held.append(hold(run))
        return len(summary.held) - 1

    with choosing(outcome_column):
        _parse_into(summary, keep, source, rules, parser)
    return summary


def _parse_to_store(source: Source, key: str, folder: Path, rules: ToolRules, parser: Path | None) -> Summary:
    from data.files.shards import ShardWriter, encode  # Arrow is slow to import

    summary = Summary(key, _file_names(source))
    shard = folder / f"{key}.parquet"
    row_digests = []

    def keep(run: Run, grading: Grading) -> int:
        cells = encode(run, grading)
        row_digests.append(digest("".join(map(digest, cells)).encode()))
        return writer.add(cells)

    with ShardWriter(shard) as writer:
        attached = _parse_into(summary, keep, source, rules, parser)
        writer.flush()
    for run_row in summary.runs:
        run_row["digest"] = row_digests[run_row["row"]]
    digests = {}
    if writer.rows:
        digests[".parquet"] = file_digest(shard)
    if attached:
        content = orjson.dumps(attached)
        write_atomically(folder / f"{key}.attached.json", content)
        digests[".attached.json"] = digest(content)
    # The summary is written last, since a shard is used only if its summary is whole.
    write_atomically(folder / f"{key}.json", json.dumps({**vars(summary), "digests": digests}).encode())
    return summary


def ingest(
    source: Source,
    folder: Path,
    rules: ToolRules,
    parser: Path | None,
    code: str,
    force: bool = False,
    outcome_column: str = "",
) -> Summary:
    """Return the source's summary, from the store in `folder` if possible. `code` is the result of `code_key`."""
    key = _key(source, code + outcome_column)
    stored = None if force else _stored(folder / f"{key}.json")
    # A parser's failure is never reused: its cure may lie where the key cannot see it, such as in a library.
    if stored is None or (parser and _lost_to_an_error(stored)):
        with choosing(outcome_column):
            return _parse_to_store(source, key, folder, rules, parser)
    return stored
