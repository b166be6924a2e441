"""From input paths to runs with their systems and outcomes. The runs' text goes straight to the store."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from data.actions.tool_rules import ToolRules, load_rules
from data.loading.bundles import Source
from data.loading.discovery import discover
from data.loading.found import NO_STEPS
from data.loading.grading import grade_runs
from data.loading.in_progress import Clock, as_in_progress, half_written, runs_in_progress, wait_for_verdicts
from data.loading.inputs import Inputs, Named
from data.loading.second_logs import drop_second_logs
from data.loading.shard_cache import HeldSummary
from data.loading.summaries import Hold, summarise
from data.loading.systems import assign_systems, join_single_logs, number_attempts
from data.loading.task_identity import identify_tasks
from data.loading.user_parser import load_parser, reads_whole_paths
from data.loading.without_steps import adopt_models, keep_if_graded
from data.rows import ReportRow, RunRow, SkipRow, Summary
from data.store import INDEX, Listed, Store, write_index
from trajlab.errors import UserError


class NoLogs(UserError):
    """The input holds no log, not even a damaged one. With --watch, that is a reason to wait."""


@dataclass
class Loaded:
    runs: list[RunRow] = field(default_factory=list)
    skipped: list[SkipRow] = field(default_factory=list)
    side_folders: list[Path] = field(default_factory=list)  # folders that were not entered, such as .git
    archives: dict[Path, Path] = field(default_factory=dict)  # each archive, with its folder in the store
    empty_paths: list[Path] = field(default_factory=list)  # input paths that gave no run
    summaries: list[Summary] = field(default_factory=list)
    reports: list[ReportRow] = field(default_factory=list)  # each as it was fitted to the runs
    findings: list[str] = field(default_factory=list)  # what the user should know of how the runs were sorted
    # If `load` is given a clock, what is still being written is here, and in neither `runs` nor `skipped`.
    in_progress: list[RunRow] = field(default_factory=list)
    half_written: list[SkipRow] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        """Return a line for each thing that was skipped."""
        lines = []
        for skip in self.skipped:
            place = f"{skip['source']}:{skip['line']}" if skip.get("line") else skip["source"]
            lines.append(f"{place}: {skip['reason']}")
        return lines

    @property
    def reader_failures(self) -> list[SkipRow]:
        """Return the skips that come from an error in a reader."""
        return [skip for skip in self.skipped if "failed_at" in skip]

    @property
    def parser_failures(self) -> list[SkipRow]:
        """Return the errors of the user's parser on files for which the built-in readers then accounted."""
        return [failure for summary in self.summaries for failure in summary.parser_failures]


def _identity(file: Path) -> object:
    """Return what tells the file from all others: its real folder and its name.

    The file's own inode would not do, because caches link the equal reports of different tasks to one blob.
    """
    try:
        status = file.parent.stat()
    except OSError:  # it lies inside an archive
        return file
    return (status.st_dev, status.st_ino, file.name) if status.st_ino else file


def _list_sources(inputs: Inputs, out: Path, loaded: Loaded) -> dict[Named, list[Source]]:
    """Return the sources of each input path, and note in `loaded` what is left out.

    A file to which two paths or a linked folder lead is read once, unless the user names it as two systems.
    """
    first_seen: dict[tuple[str, object], Path] = {}
    sources: dict[Named, list[Source]] = {}
    for given in inputs.paths:
        listing = discover(given.path, out, reads_whole_paths(inputs.parser))
        loaded.archives |= listing.archives
        loaded.side_folders += listing.side_folders
        for skip in listing.skipped:
            loaded.skipped.append({"source": skip.source, "reason": skip.reason, "line": skip.line})
        sources[given] = []
        for source in listing.sources:
            file = source.top or source.named[0]
            identity = (given.name, _identity(file))
            if identity not in first_seen:
                first_seen[identity] = file
                sources[given].append(source)
            elif first_seen[identity] != file:
                loaded.skipped.append({"source": str(file), "reason": f"the same file as {first_seen[identity]}"})
    return sources


def rules_for(inputs: Inputs) -> ToolRules:
    """Return the built-in rules for tools, with those of --tools and of the parser's `TOOLS`."""
    parsers_tools = getattr(load_parser(inputs.parser), "TOOLS", {}) if inputs.parser else {}
    return load_rules(inputs.tools, parsers_tools)


def _gather_runs(summaries: list[Summary]) -> list[RunRow]:
    """Return the runs of one input path. Each gets a row of its own, which the later steps of `load` fill in."""
    runs = []
    for summary in summaries:
        for parsed in summary.runs:
            run = cast(RunRow, dict(parsed))
            run["shard"] = summary.key
            if isinstance(summary, HeldSummary):
                run["held"] = summary.held[run["row"]]
            runs.append(run)
    adopt_models(runs)
    # An empty log must not displace another log of the same run that has steps.
    kept = {id(run) for run in drop_second_logs([run for run in runs if run["detail"] != NO_STEPS])}
    return [run for run in runs if id(run) in kept or run["detail"] == NO_STEPS]


def _no_runs(inputs: Inputs, loaded: Loaded) -> UserError:
    where = ", ".join(str(given.path) for given in inputs.paths)
    # An error in a reader is the likeliest cause, so it is named first.
    causes = loaded.reader_failures or loaded.parser_failures or loaded.skipped
    if not causes:
        return NoLogs(f"no agent logs in {where}: name a folder of runs (docs/formats.md lists the formats)")
    cause = f"{Path(causes[0]['source']).name}: {causes[0]['reason']}"
    if len(loaded.skipped) > 1:
        cause += f", and {len(loaded.skipped) - 1} more skipped"
    return UserError(f"no readable run in {where} ({cause}): docs/formats.md lists the formats")


def _number_copies(runs: list[RunRow]) -> None:
    """Exact copies of a log share its run id, so the second gets ".2" added, and so on."""
    seen: Counter[str] = Counter()
    for run in runs:
        original = run["run_id"]
        seen[original] += 1
        run["copy_of"] = ""
        if seen[original] > 1:
            run["copy_of"] = original
            run["run_id"] = f"{original}.{seen[original]}"


def _empty_paths(runs_of: dict[Named, list[RunRow]], all_runs: list[RunRow]) -> list[Path]:
    """Return the input paths that gave no run. A path whose runs were read through another path is not empty."""
    empty = []
    for given, runs in runs_of.items():
        if not any(run["source"].startswith(str(given.path)) for run in runs or all_runs):
            empty.append(given.path)
    return empty


def _set_aside_files(loaded: Loaded, clock: Clock) -> None:
    loaded.half_written = half_written(loaded.skipped, clock)
    set_aside = set(map(id, loaded.half_written))
    loaded.skipped = [skip for skip in loaded.skipped if id(skip) not in set_aside]


def _whole_reports(reports: dict[Named, list[Summary]], loaded: Loaded) -> dict[Named, list[Summary]]:
    """Return the reports of --eval_report, without those of which nothing can be read yet."""
    waiting = {skip["source"] for skip in loaded.half_written if not skip.get("line")}
    return {
        given: summaries
        for given, summaries in reports.items()
        if not all(waiting.issuperset(summary.files) for summary in summaries)
    }


def _set_aside_runs(loaded: Loaded, clock: Clock) -> None:
    wait_for_verdicts(loaded.runs, loaded.summaries, clock)
    unfinished = runs_in_progress(loaded.runs, loaded.summaries, clock)
    loaded.in_progress = as_in_progress(unfinished, loaded.summaries)
    set_aside = set(map(id, unfinished))
    loaded.runs = [run for run in loaded.runs if id(run) not in set_aside]
    # A transcript that has no step yet is also among the skips.
    places = {(run["source"], run["copy_of"] or run["run_id"]) for run in unfinished}
    loaded.skipped = [skip for skip in loaded.skipped if (skip["source"], skip.get("run_id")) not in places]


def load(
    inputs: Inputs, out: Path, workers: int, hold: Hold | None = None, force: bool = False, clock: Clock | None = None
) -> Loaded:
    """Read the inputs into the store under `out`, and return a row for each run.

    With `hold`, no run is stored: its row gets `hold(run)` under the key "held". Archives are still unpacked in `out`.
    With `clock`, what is still being written is set aside, and then there may be no finished run.
    """
    loaded = Loaded()
    rules = rules_for(inputs)

    # List the sources, and parse each of them once.
    run_sources = _list_sources(inputs, out, loaded)
    report_sources = {given: discover(given.path, out).sources for given in inputs.reports}
    of_runs = [source for sources in run_sources.values() for source in sources]
    of_reports = [source for sources in report_sources.values() for source in sources]
    distinct_sources = list(dict.fromkeys(of_runs + of_reports))
    loaded.summaries = summarise(distinct_sources, inputs, rules, out, workers, hold, force)
    loaded.skipped += [skip for summary in loaded.summaries for skip in summary.skipped]
    summary_of = dict(zip(distinct_sources, loaded.summaries, strict=True))
    if clock:
        _set_aside_files(loaded, clock)

    # Gather the runs, and sort them into systems.
    summaries_of = {given: [summary_of[source] for source in sources] for given, sources in run_sources.items()}
    summaries_of, loaded.findings = join_single_logs(summaries_of)
    runs_of = {}
    for given, summaries in summaries_of.items():
        runs_of[given] = _gather_runs(summaries)
        loaded.runs += runs_of[given]
    if not loaded.runs:
        raise _no_runs(inputs, loaded)
    assign_systems(list(runs_of.items()))
    _number_copies(loaded.runs)
    if not inputs.trust_ids:
        loaded.findings += identify_tasks(loaded.runs)
        number_attempts(loaded.runs)

    # Grade them.
    given_reports = {given: [summary_of[source] for source in sources] for given, sources in report_sources.items()}
    if clock:
        given_reports = _whole_reports(given_reports, loaded)
    loaded.reports = grade_runs(runs_of, summaries_of, given_reports, inputs.outcome_column)
    if clock:
        _set_aside_runs(loaded, clock)

    # An empty transcript that turned out to be ungraded is no run, and must not name a system or count as an attempt.
    all_runs = loaded.runs
    loaded.runs, loaded.skipped = keep_if_graded(all_runs, loaded.skipped)
    if not loaded.runs and not loaded.in_progress:
        raise _no_runs(inputs, loaded)
    if len(loaded.runs) < len(all_runs):
        dropped = {run["run_id"] for run in all_runs} - {run["run_id"] for run in loaded.runs}
        runs_of = {given: [run for run in runs if run["run_id"] not in dropped] for given, runs in runs_of.items()}
        assign_systems(list(runs_of.items()))
    loaded.empty_paths = _empty_paths(runs_of, loaded.runs)
    return loaded


def listed(run: RunRow) -> Listed:
    """Return the run's line in the store's index."""
    shard, row = run["stored_at"]
    tests_shard, tests_row = run["tests"] or ("", 0)
    patch_shard, patch_row = run["patch"] or ("", 0)
    task_shard, task_row = run.get("task", ("", 0))
    return Listed(
        run_id=run["run_id"],
        shard=shard,
        row=row,
        agent_system=run["agent_system"],
        attempt=run["attempt"],
        batch=run["batch"],
        source=run["source"],
        detail=run["detail"],
        resolved=run["resolved"],
        reason=run["outcome_reason"],
        tests_shard=tests_shard,
        tests_row=tests_row,
        patch_shard=patch_shard,
        patch_row=patch_row,
        content_key="" if run["task_key"] == run["logged_key"] else run["task_key"],
        task_shard=task_shard,
        task_row=task_row,
        digest=run.get("digest", ""),
    )


def store_of(runs: list[RunRow], out: Path) -> Store:
    """Return a store of these runs, for a command that has loaded them into a folder of its own."""
    write_index(out / INDEX, [listed(run) for run in runs])
    return Store(out / INDEX)
