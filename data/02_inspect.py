"""What was loaded, and is each system healthy enough to compare?

python data/02_inspect.py
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import fields
from typing import Any

from data.features import kinds_of
from data.health import MAX_UNCLASSIFIED, SIGNS, caveats, log_caveats
from data.record import Action, Grading, Kind, Message, Run, Status, Step
from data.store import INDEX, Store
from trajlab.job import Job
from trajlab.lazy import pd
from trajlab.log import percent
from trajlab.stage import Stage
from trajlab.text import shorten

SAMPLE_STEPS = 12
COMMONEST_MISSES = 8
KNOWN_KINDS = [kind for kind in Kind if kind is not Kind.UNKNOWN]
TEST_ENDINGS = {
    Status.OK: "passed",
    Status.FAILED: "failed",
    Status.COULD_NOT_RUN: "could_not_run",
    Status.UNKNOWN: "unknown",
}


def tally(run: Run) -> tuple[str, Counter[tuple[str, str]]]:
    counts = Counter(("kind", kind.value) for step in run.steps for kind in kinds_of(step))
    for action in (action for step in run.steps for action in step.actions):
        if action.kind is Kind.UNKNOWN:
            counts["unknown", action.command] += 1
        elif action.kind is Kind.TEST and action.status in TEST_ENDINGS:
            counts["test", TEST_ENDINGS[action.status]] += 1
    return run.agent_system, counts


def health_row(
    system: str, runs: pd.DataFrame, skipped: pd.DataFrame, counts: Counter[tuple[str, str]]
) -> dict[str, Any]:
    own_skips = skipped[skipped["agent_system"] == system]
    empty = int((own_skips["empty_run"] == 1).sum())
    return {
        "agent_system": system,
        "runs": len(runs),
        "outcomes_known": int(runs["resolved"].notna().sum()),
        "empty": empty,
        "skipped": len(own_skips) - empty,
        "median_steps": float(runs["total_steps"].median()),
        "rejected_turns": int(runs["rejected_turns"].sum()),
        "unclassified_share": runs["unclassified_calls"].sum() / max(runs["executed_calls"].sum(), 1),
        **{f"{kind}_share": counts["kind", kind] / max(runs["total_steps"].sum(), 1) for kind in KNOWN_KINDS},
        **{f"runs_with_{sign}": int((runs[f"{sign}_steps"] > 0).sum()) for sign in SIGNS},
        **{f"tests_{ending}": counts["test", ending] for ending in TEST_ENDINGS.values()},
    }


def log_health(job: Job, health: pd.DataFrame) -> None:
    def show(title: str, columns: dict[str, Any]) -> None:
        job.log.heading(title)
        job.log.table(pd.DataFrame({"system": health["agent_system"], **columns}))

    show(
        "Health",
        {
            **{
                name.replace("_", " "): health[name]
                for name in ("runs", "outcomes_known", "empty", "skipped", "rejected_turns")
            },
            "median steps": health["median_steps"].map("{:g}".format),
            "unclassified": health["unclassified_share"].map(percent),
        },
    )
    show(
        "Share of steps with each kind of action", {kind: health[f"{kind}_share"].map(percent) for kind in KNOWN_KINDS}
    )
    show(
        "Runs with signs of a broken environment",
        {"runs": health["runs"]} | {sign.replace("_", " "): health[f"runs_with_{sign}"] for sign in SIGNS},
    )
    show("How test runs ended", {name.replace("_", " "): health[f"tests_{name}"] for name in TEST_ENDINGS.values()})


def log_sample(job: Job, run: Run) -> None:
    job.log.heading("A sample run")
    job.log.say(
        f"{run.run_id} of {run.agent_system}: {len(run.steps)} steps, {len(run.messages)} messages, "
        f"exit status {run.exit_status or 'not logged'}. From {run.source}."
    )
    rows = [
        {
            "step": number,
            "call": shorten(" ".join(step.command.split()), 50) or ("(rejected)" if step.rejected else "(no call)"),
            "actions": shorten("; ".join(describe(action) for action in step.actions), 110),
        }
        for number, step in enumerate(run.steps)
    ]
    job.log.table(rows, SAMPLE_STEPS)


def describe(action: Action) -> str:
    lines = ",".join(f"{start}-{'end' if end == -1 else end}" for start, end in action.lines)
    return " ".join(filter(None, (action.kind, *action.paths[:1], lines, f"({action.status})")))


def run(job: Job) -> None:
    runs, skipped, store = job.read_table("runs.csv"), job.read_table("skipped.csv"), Store(job.input(INDEX))
    counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for system, tallied in store.map(job, tally, label="inspecting", only_full=False):
        counts[system].update(tallied)
    health = pd.DataFrame(
        [health_row(str(system), own, skipped, counts[str(system)]) for system, own in runs.groupby("agent_system")]
    )
    job.write_table("health.csv", health)

    log_health(job, health)
    job.log.heading("Commonest unrecognised commands and tools")
    job.log.table(
        {"system": system, "name": shorten(name, 50), "calls": number}
        for system in sorted(counts)
        for name, number in Counter(
            {name: n for (what, name), n in counts[system].items() if what == "unknown"}
        ).most_common(COMMONEST_MISSES)
    )
    job.log.heading("The record")
    job.log.bullets(
        f"{part.__name__}: {', '.join(field.name for field in fields(part))}"
        for part in (Run, Message, Step, Action, Grading)
    )
    log_sample(job, store.run(runs.sort_values(["total_steps", "run_id"])["run_id"].iloc[len(runs) // 2]))
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "A step can do several things and a rejected one does nothing, so the shares need not add up to 100%.",
            f"Unclassified is the share of executed calls with an unrecognised part. Above {MAX_UNCLASSIFIED:.0%}, "
            "a caveat follows the system through the later logs; --tools FILE cures it.",
            "Missing modules, installs and timeouts in most of a system's runs point to its environment. "
            "The extra steps and errors would pass for the model's behaviour.",
            "A test's ending is unknown where its exit code was hidden or not logged, and it printed no summary.",
        ]
    )
    log_caveats(job.log, runs)
    if doubtful := caveats(runs.to_dict("records")):
        job.manifest.findings.append(f"Read the caveats in 02_inspect.txt before comparing {', '.join(doubtful)}.")


STAGE = Stage(__file__, run, reads={"01_load": (INDEX, "runs.csv", "skipped.csv")}, writes=("health.csv",))

if __name__ == "__main__":
    STAGE.main()
