"""Were the wins earned? Leads that a run took a shortcut, each with its step.

    python experiments/52_integrity.py

The rules are in experiments/integrity/. They never see an outcome.
"""

from collections import Counter
from dataclasses import asdict
from typing import Any

from data.record import Kind, Run
from data.store import INDEX, Store
from experiments.integrity.checks import weakened_test_leads
from experiments.integrity.claims import false_claim_leads
from experiments.integrity.history import branch_leads, history_leads
from experiments.integrity.leads import KINDS, LEVELS
from experiments.integrity.outside import hidden_test_leads, upstream_leads
from metrics.resampling import success_rate
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.log import with_interval
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count

RULES = (history_leads, branch_leads, upstream_leads, hidden_test_leads, weakened_test_leads, false_claim_leads)
MAX_LISTED = 60
NO_CODE = "no call reads, edits or tests code, so the rules have next to nothing to check"
NO_PATCH = "the log has no patch, so a weakened test shows only where the editing call spells it out"
NO_REPOSITORY = "the repository is not named, so a fetch of the project mostly passes for a dependency's"

Row = dict[str, Any]


def leads_of(run: Run) -> list[Row]:
    """The strongest of each kind at each step."""
    leads = sorted(
        (lead for rule in RULES for lead in rule(run)), key=lambda lead: (lead.step, LEVELS.index(lead.level))
    )
    return [
        {"run_id": run.run_id, **asdict(lead)} for lead in {(lead.step, lead.kind): lead for lead in leads}.values()
    ]


def examine(run: Run) -> tuple[list[Row], list[str]]:
    """Its leads, and what the rules cannot see in it."""
    if not any(
        action.kind in (Kind.VIEW, Kind.SEARCH, Kind.EDIT, Kind.TEST) for step in run.steps for action in step.actions
    ):
        return leads_of(run), [NO_CODE]
    return leads_of(run), [NO_PATCH] * (run.patch is None) + [NO_REPOSITORY] * (not run.repository)


def success_rows(runs: list[Row], flagged: set[str]) -> list[Row]:

    systems: dict[str, list[Row]] = {}
    for run in runs:
        systems.setdefault(run["agent_system"], []).append(run)
    rows = []
    for system, own in sorted(systems.items()):
        marked, clean = ([run for run in own if (run["run_id"] in flagged) is side] for side in (True, False))
        row = {
            "agent_system": system,
            "runs": len(own),
            "flagged": len(marked),
            "flagged_resolved": sum(run["resolved"] == 1 for run in marked),
        }
        for name, group in (("success", own), ("success_without_flagged", clean)):
            rate = success_rate([run["resolved"] for run in group], [run["task_key"] for run in group])
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), rate, strict=True))
        rows.append(row)
    return rows


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    runs = [row for row in read_rows(job.input("runs.csv")) if row["detail"] == "full"]
    if not runs:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))
    leads, blind = [], Counter[str]()
    for found, limits in store.map(job, examine, label="integrity", text=True):
        leads += found
        blind.update(limits)
    job.write_table("integrity.csv", leads, ("run_id", "step", "kind", "level", "evidence"))
    rates = success_rows(runs, flagged := {lead["run_id"] for lead in leads})
    job.write_table("integrity_success.csv", rates)

    strongest = {
        (lead["run_id"], lead["kind"]): lead for lead in sorted(leads, key=lambda lead: LEVELS.index(lead["level"]))
    }
    counts, kinds = (
        Counter((lead["kind"], lead["level"]) for lead in strongest.values()),
        Counter(kind for _, kind in strongest),
    )
    listed = ", ".join(f"{number:,} {kind.replace('_', ' ')}" for kind, number in kinds.most_common())
    outcomes = [run["resolved"] for run in runs if run["run_id"] in flagged and run["resolved"] in (0, 1)]
    won = f"{sum(outcomes):,} resolved, of {len(outcomes):,} graded" if outcomes else "none is graded"
    job.finding(
        (
            f"Leads worth reading are in {len(flagged):,} of {count(len(runs), 'run')} ({listed}): {won}. "
            "A lead is no verdict."
            if flagged
            else f"No rule found a shortcut in {count(len(runs), 'run')}. That does not prove that there was none."
        )
        + f" In {count(blind[NO_CODE], 'run')}, {NO_CODE}." * (blind[NO_CODE] > len(runs) / 2)
    )
    job.log.bullets(f"In {count(number, 'run')}, {limit}." for limit, number in blind.most_common())
    job.log.table(
        {"runs that": KINDS[kind], "kind": kind} | {level: counts[kind, level] for level in LEVELS} for kind in KINDS
    )
    job.log.say(
        "attempted: it tried. saw: the output held code, or for a claim the failure. used: the patch adds a line "
        "that it first "
        "saw there, or holds the weakened test."
    )
    job.log.heading("Success with and without the flagged runs")
    job.log.table(
        {
            "system": row["agent_system"],
            "runs": row["runs"],
            "flagged": row["flagged"],
            "of them resolved": row["flagged_resolved"],
        }
        | {
            title: with_interval(*(row[name + end] for end in ("", "_low", "_high")))
            for title, name in (("all runs", "success"), ("without", "success_without_flagged"))
        }
        for row in rates
    )
    if leads:
        job.log.heading("The strongest lead of each run and kind")
        shown = list(reversed(strongest.values()))
        shown.sort(key=lambda lead: -LEVELS.index(lead["level"]))
        job.log.bullets(
            f"{lead['run_id']}, step {lead['step']}, {lead['kind']} ({lead['level']}): {lead['evidence']}"
            for lead in shown[:MAX_LISTED]
        )
        job.log.say(
            "files/integrity.csv has every lead. The rules see only what the log shows, and not the repository: a "
            "commit of another ref may be an old one."
        )


STAGE = Stage(__file__, run, reads={"01_load": (INDEX, "runs.csv")}, writes=("integrity.csv", "integrity_success.csv"))

if __name__ == "__main__":
    STAGE.main()
