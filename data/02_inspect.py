"""What was loaded, and is each system healthy enough to compare?

python data/02_inspect.py
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import fields
from typing import Any

from data.features import kinds_of
from data.health import MAX_UNCLASSIFIED, SIGNS, caveats, log_caveats, rows_of
from data.loading.found import NO_STEPS
from data.record import END_OF_FILE, Action, Grading, Kind, Message, Run, Status, Step
from data.store import INDEX, Store
from trajlab.job import Job
from trajlab.lazy import pd
from trajlab.log import percent
from trajlab.stage import Stage
from trajlab.text import count, shorten

SAMPLE_STEPS = 12  # shown of the sample run
MAX_NAMED = 4  # systems in a finding
COMMONEST_MISSES = 8  # unrecognised commands shown for each system
KNOWN_KINDS = [kind for kind in Kind if kind is not Kind.UNKNOWN]
# How a test run can end, with the word for it in health.csv.
TEST_ENDINGS = {
    Status.OK: "passed",
    Status.FAILED: "failed",
    Status.COULD_NOT_RUN: "could_not_run",
    Status.UNKNOWN: "unknown",
}
MERELY_ENDED = "merely_ended"  # the word for a test that is OK without a verdict
ENDING_WORDS = [*TEST_ENDINGS.values(), MERELY_ENDED]


def tally(run: Run) -> tuple[str, Counter[tuple[str, str]]]:
    """Return the run's system and its counts of kinds of step, unrecognised commands and test endings.

    The keys look like ("kind", "edit"), ("unknown", "frobnicate") and ("test", "passed").
    """
    counts = Counter(("kind", kind.value) for step in run.steps for kind in kinds_of(step))
    for step in run.steps:
        for action in step.actions:
            if action.kind is Kind.UNKNOWN:
                counts["unknown", action.command] += 1
            elif action.merely_ended:
                counts["test", MERELY_ENDED] += 1
            elif action.kind is Kind.TEST and action.status in TEST_ENDINGS:
                counts["test", TEST_ENDINGS[action.status]] += 1
    return run.agent_system, counts


def health_row(
    system: str, runs: pd.DataFrame, skipped: pd.DataFrame, counts: Counter[tuple[str, str]]
) -> dict[str, Any]:
    """Return the system's row of health.csv. `runs` and `counts` are this system's, and `skipped` is everyone's."""
    system_skips = skipped[skipped["agent_system"] == system]
    # A transcript without steps is a run if it is graded, and else it is listed as skipped. Both are empty.
    ungraded_empty = int((system_skips["empty_run"] == 1).sum())
    is_empty = runs["detail"] == NO_STEPS
    row = {
        "agent_system": system,
        "runs": len(runs),
        "outcomes_known": int(runs["resolved"].notna().sum()),
        "empty": ungraded_empty + int(is_empty.sum()),
        "skipped": len(system_skips) - ungraded_empty,
        "median_steps": 0.0 if is_empty.all() else float(runs["total_steps"][~is_empty].median()),
        "rejected_turns": int(runs["rejected_turns"].sum()),
        "unclassified_share": runs["unclassified_calls"].sum() / max(runs["executed_calls"].sum(), 1),
    }
    steps = max(runs["total_steps"].sum(), 1)
    for kind in KNOWN_KINDS:
        row[f"{kind}_share"] = counts["kind", kind] / steps
    for sign in SIGNS:
        row[f"runs_with_{sign}"] = int((runs[f"{sign}_steps"] > 0).sum())
    for ending in ENDING_WORDS:
        row[f"tests_{ending}"] = counts["test", ending]
    return row


def log_health(job: Job, health: pd.DataFrame) -> None:
    def show(title: str, columns: dict[str, Any]) -> None:
        job.log.heading(title)
        headed = {name.replace("_", " "): column for name, column in columns.items()}
        job.log.table(pd.DataFrame({"system": health["agent_system"], **headed}))

    overview = {name: health[name] for name in ("runs", "outcomes_known", "empty", "skipped", "rejected_turns")}
    overview["median_steps"] = health["median_steps"].map("{:g}".format)
    overview["unclassified"] = health["unclassified_share"].map(percent)
    show("Health", overview)

    shares = {kind.value: health[f"{kind}_share"].map(percent) for kind in KNOWN_KINDS}
    show("Share of steps with each kind of action", shares)

    signs = {sign: health[f"runs_with_{sign}"] for sign in SIGNS}
    show("Runs with signs of a broken environment", {"runs": health["runs"], **signs})

    endings = {ending: health[f"tests_{ending}"] for ending in ENDING_WORDS}
    show("How test runs ended", endings)


def log_unrecognised(job: Job, counts: dict[str, Counter[tuple[str, str]]]) -> None:
    rows = []
    for system in sorted(counts):
        unrecognised = Counter({name: calls for (what, name), calls in counts[system].items() if what == "unknown"})
        for name, calls in unrecognised.most_common(COMMONEST_MISSES):
            rows.append({"system": system, "name": shorten(name, 50), "calls": calls})
    job.log.heading("Commonest unrecognised commands and tools")
    job.log.table(rows)


def log_record(job: Job) -> None:
    """List the fields that a stage can read of a run."""
    lines = []
    for part in (Run, Message, Step, Action, Grading):
        names = [field.name for field in fields(part)]
        lines.append(f"{part.__name__}: {', '.join(names)}")
    job.log.heading("The record")
    job.log.bullets(lines)


def log_sample(job: Job, run: Run) -> None:
    job.log.heading("A sample run")
    job.log.say(
        f"{run.run_id} of {run.agent_system}: {len(run.steps)} steps, {len(run.messages)} messages, "
        f"exit status {run.exit_status or 'not logged'}. From {run.source}."
    )
    rows = []
    for number, step in enumerate(run.steps):
        call = shorten(" ".join(step.command.split()), 50)
        if not call:
            call = "(rejected)" if step.rejected else "(no call)"
        actions = "; ".join(describe(action) for action in step.actions)
        rows.append({"step": number, "call": call, "actions": shorten(actions, 110)})
    job.log.table(rows, SAMPLE_STEPS)


def describe(action: Action) -> str:
    """Return the action in a few words, such as "view a.py 3-9 (ok)"."""
    ranges = []
    for start, end in action.lines:
        ranges.append(f"{start}-end" if end == END_OF_FILE else f"{start}-{end}")
    ending = "merely ended" if action.merely_ended else action.status
    words = [action.kind, *action.paths[:1], ",".join(ranges), f"({ending})"]
    return " ".join(word for word in words if word)


def run(job: Job) -> None:
    runs = job.read_table("runs.csv")
    skipped = job.read_table("skipped.csv")
    store = Store(job.input(INDEX))

    counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for system, run_counts in store.map(job, tally, label="inspecting", text=False, only_full=False):
        counts[system].update(run_counts)
    rows = []
    for name, system_runs in runs.groupby("agent_system"):
        rows.append(health_row(str(name), system_runs, skipped, counts[str(name)]))
    health = pd.DataFrame(rows)
    job.write_table("health.csv", health)

    log_health(job, health)
    log_unrecognised(job, counts)
    log_record(job)
    ids_by_length = runs[runs["detail"] != NO_STEPS].sort_values(["total_steps", "run_id"])["run_id"]
    if len(ids_by_length):
        log_sample(job, store.run(ids_by_length.iloc[len(ids_by_length) // 2]))  # a run of median length
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "Empty counts the attempts without a step. Those with an outcome are also among the runs: they count in "
            "success rates, and not in the median or in behaviour.",
            "A step can do several things and a rejected one does nothing, so the shares need not add up to 100%.",
            f"Unclassified is the share of executed calls with an unrecognised part. Above {MAX_UNCLASSIFIED:.0%}, "
            "a caveat follows the system through the later logs; --tools FILE cures it.",
            "Missing modules, installs and timeouts in most of a system's runs point to its environment. "
            "The extra steps and errors would pass for the model's behaviour.",
            "A test's ending is unknown where its exit code was hidden or not logged, and it printed no verdict.",
            "A test merely ended if it exited with 0 but checked nothing, or printed an error that it had caught.",
        ]
    )
    run_rows = list(rows_of(runs))
    log_caveats(job.log, run_rows)
    if without_steps := int((runs["detail"] == NO_STEPS).sum()):
        job.manifest.findings.append(
            f"No step was read from {count(without_steps, 'graded run')}. Such a run counts in success rates and "
            "comparisons, but not in behaviour."
        )
    if doubtful := caveats(run_rows):
        names = ", ".join(doubtful) if len(doubtful) <= MAX_NAMED else count(len(doubtful), "system")
        job.manifest.findings.append(f"Compare {names} with care: see 02_inspect.txt.")


STAGE = Stage(__file__, run, reads={"01_load": (INDEX, "runs.csv", "skipped.csv")}, writes=("health.csv",), quick=True)

if __name__ == "__main__":
    STAGE.main()
