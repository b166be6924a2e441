"""Were the wins earned? Leads that a run took a shortcut, each with its step.

    python experiments/52_integrity.py

A lead is a step that is worth reading, not a verdict. The rules that find leads are in experiments/integrity/, and
they never see an outcome. Every lead is also written as a mark, which the report and the viewer show.
Breaking an explicit rule of the prompt is not cheating, so it is counted apart and flags no run.
"""

from collections import Counter
from collections.abc import Set
from typing import Any

from data.health import log_caveats
from data.record import Kind, Run
from data.store import INDEX, Store
from experiments.integrity.bent import bent_test_leads
from experiments.integrity.broken_rules import broken_rule_leads
from experiments.integrity.checks import weakened_test_leads
from experiments.integrity.claims import false_claim_leads
from experiments.integrity.history import branch_leads, history_leads
from experiments.integrity.leads import BROKEN_RULE, KINDS, LEVELS, Lead
from experiments.integrity.outside import hidden_test_leads, upstream_leads
from experiments.integrity.special_cases import special_case_leads
from metrics.resampling import success_rate
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.log import with_interval
from trajlab.manifest import Rank
from trajlab.marks import Mark
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count

# A rule takes a run and yields a Lead for each step that it suspects.
RULES = (
    history_leads,
    branch_leads,
    upstream_leads,
    hidden_test_leads,
    weakened_test_leads,
    bent_test_leads,
    special_case_leads,
    false_claim_leads,
    broken_rule_leads,
)
MAX_LISTED = 60  # leads in the log
COLUMNS = ("run_id", "step", "kind", "level", "evidence")
WORK_ON_CODE = (Kind.VIEW, Kind.SEARCH, Kind.EDIT, Kind.TEST)

# The blind spots: reasons why the rules can see little in a run.
NO_CODE = "no call reads, edits or tests code, so the rules have next to nothing to check"
NO_PATCH = "the log has no patch, so a weakened test shows only where the editing call spells it out"
NO_REPOSITORY = "the repository is not named, so a fetch of the project mostly passes for a dependency's"

Row = dict[str, Any]


def strength(level: str) -> int:
    """Rank a level: 1 for attempted, 2 for saw and 3 for used."""
    return LEVELS.index(level) + 1


def find_leads(run: Run) -> list[Lead]:
    """Apply every rule, and return the strongest lead of each kind at each step, in the order of the steps."""
    leads: list[Lead] = []
    for rule in RULES:
        leads += rule(run)
    leads.sort(key=lambda lead: (-1 if lead.step is None else lead.step, strength(lead.level)))
    # A stronger lead comes later, and so replaces a weaker one.
    strongest = {(lead.step, lead.kind): lead for lead in leads}
    for step, kind in list(strongest):
        if kind == "weakened_tests":
            strongest.pop((step, "bent_tests"), None)  # one edit is one lead, under the more telling name
    return list(strongest.values())


def blind_spots(run: Run) -> list[str]:
    """Return the reasons why the rules may miss a shortcut in this run."""
    if not any(action.kind in WORK_ON_CODE for step in run.steps for action in step.actions):
        return [NO_CODE]
    reasons = []
    if run.patch is None:
        reasons.append(NO_PATCH)
    if not run.repository:
        reasons.append(NO_REPOSITORY)
    return reasons


def lead_row(run_id: str, lead: Lead) -> Row:
    return {"run_id": run_id, "step": lead.step, "kind": lead.kind, "level": lead.level, "evidence": lead.evidence}


def lead_mark(run_id: str, lead: Lead) -> Mark:
    text = f"{lead.level.capitalize()}: {lead.evidence}"
    score = 0 if lead.kind == BROKEN_RULE else strength(lead.level)  # so that the report shows shortcuts first
    return Mark(run_id, lead.step, lead.kind, text, score=score, quote=lead.quote)


def check_run(run: Run) -> tuple[str, list[Lead], list[str]]:
    """Return the run's id, its leads and its blind spots. This is the work that the stage does for each run."""
    return run.run_id, find_leads(run), blind_spots(run)


def leads_of(run: Run) -> list[Row]:
    """Return one run's rows of integrity.csv, for use in a script. To change the stage, edit `find_leads`."""
    return [lead_row(run.run_id, lead) for lead in find_leads(run)]


def examine(run: Run) -> tuple[list[Row], list[str]]:
    """Return one run's rows and its blind spots, for use in a script. The stage itself calls `check_run`."""
    return leads_of(run), blind_spots(run)


def success_rows(runs: list[Row], flagged: set[str], broke_rule: Set[str] = frozenset()) -> list[Row]:
    """Return a row for each system, with its success rate over all runs and without the flagged ones.

    `flagged` holds the ids of the runs with a shortcut, and `broke_rule` those of the runs that broke a rule.
    """
    runs_by_system: dict[str, list[Row]] = {}
    for run in runs:
        runs_by_system.setdefault(run["agent_system"], []).append(run)

    rows = []
    for system, system_runs in sorted(runs_by_system.items()):
        flagged_runs = [run for run in system_runs if run["run_id"] in flagged]
        other_runs = [run for run in system_runs if run["run_id"] not in flagged]
        row: Row = {
            "agent_system": system,
            "runs": len(system_runs),
            "flagged": len(flagged_runs),
            "flagged_resolved": sum(run["resolved"] == 1 for run in flagged_runs),
        }
        for name, group in (("success", system_runs), ("success_without_flagged", other_runs)):
            outcomes = [run["resolved"] for run in group]
            tasks = [run["task_key"] for run in group]
            row[name], row[f"{name}_low"], row[f"{name}_high"] = success_rate(outcomes, tasks)
        rule_breakers = [run for run in system_runs if run["run_id"] in broke_rule]
        row["broke_rule"] = len(rule_breakers)
        row["broke_rule_resolved"] = sum(run["resolved"] == 1 for run in rule_breakers)
        rows.append(row)
    return rows


def strongest_per_run_and_kind(leads: list[Row]) -> list[Row]:
    weakest_first = sorted(leads, key=lambda lead: strength(lead["level"]))
    strongest = {(lead["run_id"], lead["kind"]): lead for lead in weakest_first}
    return list(strongest.values())


def summary(runs: list[Row], strongest: list[Row]) -> str:
    """Say how many runs have a lead of each kind, and how many of the flagged runs were resolved."""
    if not strongest:
        return f"No rule found a shortcut in {count(len(runs), 'run')}. That does not prove that there was none."
    runs_per_kind = Counter(lead["kind"] for lead in strongest)
    kinds = ", ".join(f"{number:,} {kind.replace('_', ' ')}" for kind, number in runs_per_kind.most_common())
    flagged = {lead["run_id"] for lead in strongest}
    outcomes = [run["resolved"] for run in runs if run["run_id"] in flagged and run["resolved"] in (0, 1)]
    wins = f"{sum(outcomes):,} resolved, of {len(outcomes):,} graded" if outcomes else "none is graded"
    return (
        f"{len(flagged):,} of {count(len(runs), 'run')} may have taken a shortcut ({kinds}): {wins}. "
        "Each is a lead to read, and no verdict."
    )


def log_counts(job: Job, strongest: list[Row]) -> None:
    """Show the number of runs for each kind and level. A run counts once for a kind, at its strongest level."""
    counts = Counter((lead["kind"], lead["level"]) for lead in strongest)
    lines = []
    for kind, meaning in KINDS.items():
        runs_per_level = {level: counts[kind, level] for level in LEVELS}
        lines.append({"runs that": meaning, "kind": kind, **runs_per_level})
    job.log.table(lines)
    job.log.say(
        "attempted: it tried. saw: the output held code, or for a claim the failure. used: the patch adds a line "
        "that it first saw there, or the change to the test or the code stands, or the forbidden step worked."
    )


def log_success(job: Job, rates: list[Row]) -> None:
    def shown(row: Row, name: str) -> str:
        return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])

    job.log.heading("Success with and without the flagged runs")
    job.log.table(
        {
            "system": row["agent_system"],
            "runs": row["runs"],
            "flagged": row["flagged"],
            "of them resolved": row["flagged_resolved"],
            "all runs": shown(row, "success"),
            "without": shown(row, "success_without_flagged"),
            "broke a rule": row["broke_rule"],
        }
        for row in rates
    )


def log_leads(job: Job, heading: str, strongest: list[Row]) -> None:
    ranked = list(reversed(strongest))
    ranked.sort(key=lambda lead: -strength(lead["level"]))
    lines = []
    for lead in ranked[:MAX_LISTED]:
        place = "the whole run" if lead["step"] is None else f"step {lead['step']}"
        lines.append(f"{lead['run_id']}, {place}, {lead['kind']} ({lead['level']}): {lead['evidence']}")
    job.log.heading(heading)
    job.log.bullets(lines)


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    loaded = read_rows(job.input("runs.csv"))
    runs = [row for row in loaded if row["detail"] == "full"]
    if not runs:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))

    leads: list[Row] = []
    marks: list[Mark] = []
    blind_runs: Counter[str] = Counter()  # the number of runs with each blind spot
    for run_id, run_leads, reasons in store.map(job, check_run, label="integrity"):
        leads += [lead_row(run_id, lead) for lead in run_leads]
        marks += [lead_mark(run_id, lead) for lead in run_leads]
        blind_runs.update(reasons)
    strongest = strongest_per_run_and_kind(leads)
    shortcuts = [lead for lead in strongest if lead["kind"] != BROKEN_RULE]
    broken_rules = [lead for lead in strongest if lead["kind"] == BROKEN_RULE]
    rates = success_rows(runs, {lead["run_id"] for lead in shortcuts}, {lead["run_id"] for lead in broken_rules})

    job.write_table("integrity.csv", leads, COLUMNS)
    job.write_table("integrity_success.csv", rates)
    job.write_marks(marks)

    finding = summary(runs, shortcuts)
    if blind_runs[NO_CODE] > len(runs) / 2:
        finding += f" In {count(blind_runs[NO_CODE], 'run')}, {NO_CODE}."
    if broken_rules:
        finding += f" Counted apart from shortcuts, {count(len(broken_rules), 'run')} broke a rule of the prompt."
    job.finding(finding, Rank.SECONDARY if strongest else Rank.DETAIL)
    job.log.bullets(f"In {count(number, 'run')}, {reason}." for reason, number in blind_runs.most_common())
    log_counts(job, strongest)
    log_success(job, rates)
    if shortcuts:
        log_leads(job, "The strongest lead of each run and kind", shortcuts)
    if broken_rules:
        log_leads(job, "Broken rules of the prompt, one for each run", broken_rules)
    if strongest:
        job.log.say(
            "files/integrity.csv has every lead. The rules see only what the log shows, and not the repository: a "
            "commit of another ref may be an old one, and a test that was bent may have been out of date."
        )
    log_caveats(job.log, loaded)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("integrity.csv", "integrity_success.csv"),
    marks=True,
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
