"""Read every input file into the store, and give each run its system and outcome.

python data/01_load.py [[NAME=]PATH ...] [--eval_report FILE] [--tools FILE]
"""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from data.health import SIGNS, log_caveats
from data.inputs import choose_inputs
from data.loading import Loaded, load
from data.outcomes import CONFLICT, shared_verdicts
from data.store import INDEX, SHARDS, Listed, drop_unused_shards, write_index
from data.systems import RunRow
from trajlab.input_arguments import add_input_arguments
from trajlab.job import Job
from trajlab.stage import Stage
from trajlab.text import count

RUN_COLUMNS = (
    *("run_id", "agent_system", "instance_id", "task_key", "scaffold", "model", "resolved", "total_steps", "source"),
    *("repository", "attempt", "batch", "variant", "format", "detail", "exit_status"),
    *("input_tokens", "output_tokens", "cost", "outcome_source", "outcome_reason", "copy_of"),
    *("executed_calls", "unclassified_calls", "rejected_turns", *(f"{sign}_steps" for sign in SIGNS)),
)
SKIP_COLUMNS = ("source", "reason", "line", "agent_system", "empty_run")
MAX_LISTED = 200  # in the log; the tables have them all


def listed(run: RunRow) -> Listed:
    shard, row = run["tests"] or ("", 0)
    place = {
        name: run[name] for name in ("run_id", "shard", "row", "agent_system", "attempt", "batch", "source", "detail")
    }
    return Listed(**place, resolved=run["resolved"], reason=run["outcome_reason"], tests_shard=shard, tests_row=row)


def file_roles(loaded: Loaded) -> Iterator[dict[str, Any]]:
    for summary in loaded.summaries:
        runs = Counter(run["source"] for run in summary.runs)
        roles = dict.fromkeys((skip["source"] for skip in summary.skipped), "skipped")
        roles |= dict.fromkeys(summary.side_files, "side file")
        roles |= dict.fromkeys((report["file"] for report in summary.reports), "report") | dict.fromkeys(runs, "runs")
        for file in summary.files:
            yield {"source": file, "role": roles.get(file, "part of a run" if runs else "skipped"), "runs": runs[file]}
    yield from ({"source": str(folder), "role": "side folder", "runs": 0} for folder in loaded.side_folders)


def attribute_skips(loaded: Loaded) -> None:
    """A skipped file counts against the system whose runs lie nearest to it, if there is just one."""
    systems_under: dict[str, set[str]] = {}
    for path, system in {(run["source"], run["agent_system"]) for run in loaded.runs}:
        while system not in systems_under.setdefault(path, set()):
            systems_under[path].add(system)
            path = os.path.dirname(path)
    for skip in loaded.skipped:
        path = skip["source"]
        while path not in systems_under and path != os.path.dirname(path):
            path = os.path.dirname(path)
        near = systems_under.get(path, set())
        skip["agent_system"] = min(near) if len(near) == 1 else ""


def log_systems(job: Job, runs: list[RunRow]) -> None:
    rows = []
    for system in sorted({run["agent_system"] for run in runs}):
        own = [run for run in runs if run["agent_system"] == system]
        outcomes = Counter(run["resolved"] for run in own)
        rows.append(
            {
                "system": system,
                "scaffold": ", ".join(sorted({run["scaffold"] for run in own})),
                "model": ", ".join(sorted({run["model"] or "(not logged)" for run in own})),
                "runs": len(own),
                "tasks": len({run["task_key"] for run in own}),
                "resolved": outcomes[True],
                "unresolved": outcomes[False],
                "unknown": outcomes[None],
            }
        )
    job.log.table(rows)


def log_outcomes(job: Job, runs: list[RunRow]) -> None:
    unknown = [run for run in runs if run["resolved"] is None]
    if unknown:
        job.log.heading("Unknown outcomes")
        reasons = Counter((run["agent_system"], run["outcome_reason"]) for run in unknown)
        job.log.table(
            (
                {"system": system, "runs": number, "reason": reason}
                for (system, reason), number in sorted(reasons.items())
            ),
            MAX_LISTED,
            "files/runs.csv",
        )
        job.log.say("They never count as failed. Put a report beside the runs, or pass --eval_report FILE.")
    if conflicts := [run["instance_id"] for run in unknown if run["outcome_reason"].startswith(CONFLICT)]:
        job.finding(f"Reports disagree on {count(len(conflicts), 'run')}, such as {', '.join(conflicts[:5])}.")
    for file, number in shared_verdicts(runs).items():
        job.finding(
            f"{file} has one verdict for each task, but grades {number} runs that share tasks. "
            "If it was made for only one of them, give each batch its own report, or use --eval_report NAME=FILE."
        )


def run(job: Job) -> None:
    inputs = choose_inputs(job)
    loaded = load(job, inputs)
    runs, files = loaded.runs, list(file_roles(loaded))
    attribute_skips(loaded)
    if inputs.demo:  # so that its tables do not depend on where the output folder lies
        for row in (*runs, *files):
            for column in row.keys() & {"source", "outcome_source"}:
                row[column] = row[column].removeprefix(str(inputs.paths[0].path.parent) + os.sep)

    write_index(job.output(INDEX), [listed(run) for run in runs])
    job.write_table("runs.csv", runs, RUN_COLUMNS)
    job.write_table("skipped.csv", loaded.skipped, SKIP_COLUMNS)
    job.write_table("sources.csv", files)
    job.after_commit(lambda: drop_unused_shards(job.out / SHARDS, {summary.key for summary in loaded.summaries}))

    systems, graded = {run["agent_system"] for run in runs}, sum(run["resolved"] is not None for run in runs)
    job.finding(
        f"Loaded {count(len(runs), 'run')} of {count(len(systems), 'system')}, {graded:,} with a known outcome; "
        f"{len(loaded.skipped):,} files or lines skipped."
    )
    log_systems(job, runs)
    log_outcomes(job, runs)
    job.log.heading("Input files")
    job.log.table(
        {"role": role, "files": number} for role, number in sorted(Counter(file["role"] for file in files).items())
    )
    reused = sum(summary.reused for summary in loaded.summaries)
    job.log.say(
        f"files/sources.csv names each. {reused:,} of {count(len(loaded.summaries), 'source')} "
        f"were in the store already."
    )
    if loaded.skipped:
        job.log.heading("Skipped")
        shown = ({name: skip.get(name) for name in ("source", "line", "reason")} for skip in loaded.skipped)
        job.log.table(shown, MAX_LISTED, "files/skipped.csv")
        job.log.say(
            "None of these is in any result. If they failed more often than the rest, success rates are too high."
        )
    log_caveats(job.log, runs)


STAGE = Stage(
    __file__, run, writes=(INDEX, "runs.csv", "skipped.csv", "sources.csv"), add_arguments=add_input_arguments
)

if __name__ == "__main__":
    STAGE.main()
