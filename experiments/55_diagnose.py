"""What caused each failure, and at which step?

    python experiments/55_diagnose.py

Each graded run is searched for signs, such as a file of the reference patch that it never opened. A failed run's
cause is that of its strongest sign. Resolved runs are searched too, since a sign that is as common among them is no
cause. It reads the store, and writes diagnosis.csv, causes.csv, a figure, and a mark at each decisive step.
"""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from data.changes import changes_of, solution_of
from data.health import log_caveats
from data.record import Grading, Run
from data.store import INDEX, Store
from experiments.diagnosis import reference_actions, reference_patch, run_alone, submission
from experiments.diagnosis.reference_patch import Comparison, Location
from experiments.diagnosis.references import PassingRuns, Reference, Solution, from_patch, solution_of_run
from experiments.diagnosis.signs import Cause, Sign, Strength
from experiments.diagnosis.stops import OUT_OF_STEPS
from experiments.diagnosis.summary import UNKNOWN, draw, log_causes, log_locations
from experiments.diagnosis.tally import Examined, Shares, Tally
from experiments.diagnosis.tool_causes import UNFINISHED_TALK
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.marks import Mark
from trajlab.stage import Stage
from trajlab.tables import read_rows

EXAMPLES = 3  # runs to read, for each system and cause
CAUSES = (*submission.CAUSES, *reference_patch.CAUSES, *reference_actions.CAUSES, *run_alone.CAUSES)
# The names of the causes that can be looked for only with a reference.
NEED_A_PATCH = tuple(cause.name for cause in reference_patch.CAUSES)
NEED_ACTIONS = tuple(cause.name for cause in reference_actions.CAUSES)
DIAGNOSIS_COLUMNS = ("run_id", "agent_system", "resolved", "location", "cause", "step", "evidence", "basis", "signs")
CAUSE_COLUMNS = (
    *("agent_system", "cause", "words", "mend", "advice", "strength", "caused"),
    *("failures_with_sign", "failures", "wins_with_sign", "wins", "cost", "examples"),
)

Row = dict[str, Any]


def solution_of_winner(run: Run, task_key: str) -> tuple[str, Solution]:
    return task_key, solution_of_run(run)


def passing_runs_of(job: Job, store: Store, runs: list[Row]) -> dict[str, PassingRuns]:
    """Return, by run, what its task's passing runs have in common, if the task has several runs and no reference."""
    graded = [run for run in runs if run["resolved"] in (0, 1)]
    attempts = Counter(run["task_key"] for run in graded)
    winners = [run for run in graded if run["resolved"] == 1 and attempts[run["task_key"]] > 1 and not run["copy_of"]]
    one_of_each_task = set({run["task_key"]: run["run_id"] for run in winners}.values())
    # They are read in the store's order, so that a report which grades many runs is opened only once.
    samples = [run for run in winners if run["run_id"] in one_of_each_task]
    without_patch = {run["task_key"] for run in samples if not store.grading(run["run_id"]).reference_patch}
    task_of = {run["run_id"]: run["task_key"] for run in winners if run["task_key"] in without_patch}
    solutions: dict[str, list[Solution]] = {}
    for task, solution in store.map_pairs(solution_of_winner, task_of, workers=job.args.workers, label="passing runs"):
        if solution.files:
            solutions.setdefault(task, []).append(solution)
    by_task = {task: PassingRuns(its_solutions) for task, its_solutions in solutions.items()}
    return {run["run_id"]: by_task[run["task_key"]] for run in graded if run["task_key"] in by_task}


def reference_for(run: Run, grading: Grading, passing: PassingRuns | None) -> Reference | None:
    """Return the task's reference patch, or else what its other passing runs agree on."""
    if grading.reference_patch:
        return from_patch(grading.reference_patch)
    # Only a repository's task is known to be solved by changing certain files. A terminal's has many ways.
    is_repository_task = run.patch is not None or run.repository or "FAIL_TO_PASS" in grading.tests
    if passing is None or not is_repository_task:
        return None
    solution = solution_of_run(run) if grading.resolved else Solution()
    return passing.reference(leave_out=solution if solution.files else None)


def examine(run: Run, grading: Grading, passing: PassingRuns | None) -> Examined | None:
    """Return the signs of a graded run. Among signs of equal strength, an earlier one is preferred as the cause."""
    if grading.resolved is None:
        return None
    examined = Examined(run.run_id, run.agent_system, run.task_key, grading.resolved, run.cost)
    changes = changes_of(run)
    solution = solution_of(run, changes)
    shows_changes = run.patch is not None or run.detail == "full"
    reference = reference_for(run, grading, passing) if shows_changes else None
    if reference:
        solution = reference.attempt_in(changes, solution)

    # A run that passes the target tests has missed no site, whatever the reference changes.
    examined.signs += submission.regression_signs(grading, solution)
    if reference:
        comparison = Comparison(run, grading, solution, reference)
        location = comparison.location(reference.solution.files)
        # A log that omits calls cannot show that a file was never opened.
        if location is not Location.NEVER_OPENED or run.detail == "full":
            examined.location = location
            examined.signs += comparison.signs()
    if not examined.location:
        examined.unchecked += NEED_A_PATCH

    examined.signs += reference_actions.signs(run, grading)
    if not grading.reference_actions and not grading.checks.get("reference_known"):
        examined.unchecked += NEED_ACTIONS

    alone = run_alone.signs(run, grading)
    if any(sign.cause is UNFINISHED_TALK for sign in examined.signs):  # That is the same limit, in a talk's words.
        alone = [sign for sign in alone if sign.cause is not OUT_OF_STEPS]
    examined.signs += alone
    # A missing patch comes last, since it is often only the result of a limit or a loop.
    examined.signs += submission.signs(run, grading, solution, needs_a_change=reference is not None)
    return examined


def is_no_cause(cause: Cause, in_system: Shares, in_all_systems: Shares) -> bool:
    """Return whether resolved runs show the sign as often as failed ones: in this system, or in all if it is small.

    A sign by elimination is spared this test, since it is found in resolved runs by its nature.
    """
    if cause.strength is Strength.BY_ELIMINATION:
        return False
    for shares in (in_system, in_all_systems):
        if shares.can_be_compared:
            return not shares.is_commoner_in_failures
    return False


def said_by_elimination(sign: Sign) -> Sign:
    """Return the sign with its weakness in its own words, since marks and reports quote it without the log."""
    evidence = f"By elimination: {sign.evidence[:1].lower()}{sign.evidence[1:]}"
    return replace(sign, evidence=evidence, basis=f"{sign.basis}, by elimination")


def choose_sign(run: Examined, system: Tally, all_systems: Tally) -> Sign | None:
    """Return the sign that gives a failed run its cause: the first of its strongest."""
    signs = [
        sign
        for sign in run.signs
        if not is_no_cause(sign.cause, system.shares(sign.cause), all_systems.shares(sign.cause))
    ]
    strongest = max(signs, key=lambda sign: sign.cause.strength, default=None)
    if strongest and strongest.cause.strength is Strength.BY_ELIMINATION:
        return said_by_elimination(strongest)
    return strongest


def diagnosis_row(run: Examined, sign: Sign | None) -> Row:
    row: Row = {"run_id": run.run_id, "agent_system": run.agent_system, "resolved": run.resolved}
    row["location"] = run.location
    row["signs"] = " ".join(dict.fromkeys(shown.cause.name for shown in run.signs))
    if sign:
        row.update(cause=sign.cause.name, step=sign.step, evidence=sign.evidence, basis=sign.basis)
    elif not run.resolved:
        row["cause"] = UNKNOWN
    return row


def examples_of(runs: list[Examined]) -> str:
    """Return the ids of some runs to read, of different tasks."""
    by_task = {run.task_key: run.run_id for run in reversed(runs)}
    return " ".join(sorted(by_task.values())[:EXAMPLES])


def cause_rows(system: str, runs: list[Examined], tally: Tally, chosen: dict[str, Sign]) -> list[Row]:
    """Return a row for each cause whose sign some failure of the system shows, the commonest cause first."""
    rows = []
    for cause in CAUSES:
        shares = tally.shares(cause)
        if not shares.failures_with_sign:
            continue
        caused = [run for run in runs if run.run_id in chosen and chosen[run.run_id].cause.name == cause.name]
        costs = [run.cost for run in caused if run.cost is not None]
        row: Row = {"agent_system": system, "cause": cause.name, "words": cause.words, "mend": cause.mend.value}
        row.update(advice=cause.advice, strength=cause.strength.name.lower(), caused=len(caused), **asdict(shares))
        row.update(cost=sum(costs) if costs else None, examples=examples_of(caused))
        rows.append(row)
    return sorted(rows, key=lambda row: -row["caused"])


def lacks_a_reference(run: Examined) -> bool:
    """Return whether it is a failure that could be compared with neither a patch nor reference actions."""
    return not run.resolved and {*NEED_A_PATCH, *NEED_ACTIONS} <= set(run.unchecked)


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    runs = read_rows(job.input("runs.csv"))
    # Each run is handed only its own task's passing runs, so that a new run outdates no other task's results.
    passing = passing_runs_of(job, store, runs)
    graded = [examined for examined in store.map_graded(job, examine, "diagnosis", values=passing) if examined]

    by_system: dict[str, list[Examined]] = {}
    for examined in graded:
        by_system.setdefault(examined.agent_system, []).append(examined)
    all_systems = Tally(graded)
    chosen: dict[str, Sign] = {}  # by the id of a failed run
    causes = []
    for system, system_runs in sorted(by_system.items()):
        tally = Tally(system_runs)
        for examined in system_runs:
            sign = None if examined.resolved else choose_sign(examined, tally, all_systems)
            if sign:
                chosen[examined.run_id] = sign
        causes += cause_rows(system, system_runs, tally, chosen)

    diagnoses = [diagnosis_row(examined, chosen.get(examined.run_id)) for examined in graded]
    job.write_table("diagnosis.csv", diagnoses, DIAGNOSIS_COLUMNS)
    job.write_table("causes.csv", causes, CAUSE_COLUMNS)
    job.write_marks(
        Mark(run_id, sign.step, sign.cause.name, sign.evidence, score=int(sign.cause.strength))
        for run_id, sign in chosen.items()
    )
    if all(examined.resolved for examined in graded):
        raise NotEnoughData(not_enough("a run that is known to have failed", "none"))

    pooled = cause_rows("all", graded, all_systems, chosen)
    log_causes(job, diagnoses, causes, pooled)
    log_locations(job, diagnoses, without_reference=sum(map(lacks_a_reference, graded)))
    log_caveats(job.log, runs)
    draw(job, pooled, unexplained=sum(row.get("cause") == UNKNOWN for row in diagnoses))


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("diagnosis.csv", "causes.csv", "causes.png"),
    marks=True,
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
