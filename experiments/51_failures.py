"""What does the grader say of each failed run?

    python experiments/51_failures.py

Each failed run gets one of KINDS. The stage also lists the runs on which the log and the grading report disagree.
"""

from collections import Counter
from typing import Any

from data.exits import errored, was_cut_off
from data.health import log_caveats
from data.outcomes.breakdown import breakdown_words
from data.outcomes.harbor import REQUIRED_TESTS
from data.outcomes.reports import BREAKS_OTHERS, FAILS_TARGETS, NO_TEST_LOG
from data.record import Grading, Kind, Run, Status
from data.store import INDEX, Store
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.stage import Stage
from trajlab.text import count, shorten

KINDS = {
    "no_patch": "it ended without a change, or with one that does not apply",
    "cut_off": "a limit on the agent's steps, cost, time, context or malformed replies ended it",
    "no_target_passed": "none of the target tests, which the fix should mend, passes",
    "partial_fix": "only some of the target tests pass",
    "regression": "all target tests pass, but a test that passed before now fails",
    "target_failed": "at least one target test fails, and the report does not say how many",
    "no_test_log": "its patch applied, but the tests left no log",
    "failed_check": "the grader names another check that failed, such as the final state or a required answer",
    "no_detail": "its report says nothing but that it failed",
}
# How the finding words each kind that gives a reason. Each completes "12 ...".
IN_FINDING = {
    "no_patch": "left no usable patch",
    "cut_off": "hit a limit",
    "no_target_passed": "passed no target test",
    "partial_fix": "passed only some target tests",
    "regression": "broke another test",
    "target_failed": "failed a target test",
    "no_test_log": "left no test log",
    "failed_check": "failed a check of their result",
}
# The values of `Grading.reason` which mean that there was no patch to grade.
NO_PATCH = ("empty patch", "no patch", "patch not applied", "the patch does not apply")
# A report groups the tests. The fix should mend the target tests, and the kept tests passed before it.
TARGET_TESTS = "FAIL_TO_PASS"
KEPT_TESTS = "PASS_TO_PASS"
UNGROUPED_TESTS = "ALL"
MAX_NAMED = 20  # failing tests in a run's row
MAX_LISTED = 15  # rows in a table of the log
COLUMNS = (
    "run_id",
    "agent_system",
    "kind",
    "targets_passed",
    "targets",
    "broken",
    "failing_tests",
    "exit_status",
    "reason",
    "last_step",
)

Row = dict[str, Any]


def passing_tests(grading: Grading, group: str) -> list[str]:
    return grading.tests.get(group, {}).get("success", [])


def failing_tests(grading: Grading, group: str) -> list[str]:
    return grading.tests.get(group, {}).get("failure", [])


def target_group(grading: Grading) -> str:
    """Return the group of the target tests. Harbor's verifier has one group, in which every test should pass."""
    return REQUIRED_TESTS if REQUIRED_TESTS in grading.tests else TARGET_TESTS


def has_empty_patch(run: Run) -> bool:
    """Whether the log holds a patch that changes nothing. A log that records no patch does not count."""
    return run.patch is not None and not run.patch.strip()


def has_working_edit(run: Run) -> bool:
    return any(action.kind is Kind.EDIT and action.status is Status.OK for step in run.steps for action in step.actions)


def kind_of(run: Run, grading: Grading) -> str:
    """Return the first kind of failure that holds. The tests that were run outrank a log that shows no patch."""
    passed_targets = passing_tests(grading, target_group(grading))
    if was_cut_off(run.exit_status):
        return "cut_off"
    if grading.reason in NO_PATCH:
        return "no_patch"
    if failing_tests(grading, target_group(grading)):
        return "partial_fix" if passed_targets else "no_target_passed"
    if grading.reason == BREAKS_OTHERS or (passed_targets and failing_tests(grading, KEPT_TESTS)):
        return "regression"
    if has_empty_patch(run):
        return "no_patch"
    if grading.reason == FAILS_TARGETS:
        return "target_failed"
    if grading.reason == NO_TEST_LOG:
        return "no_test_log"
    if breakdown_words(grading) or failing_tests(grading, UNGROUPED_TESTS):
        return "failed_check"
    return "no_detail"


def disagreement(run: Run, grading: Grading) -> str:
    """Say how the report contradicts the log or itself. Returns "" if it does not."""
    if has_empty_patch(run):
        if grading.reason not in NO_PATCH and (grading.resolved or grading.tests):
            return "the log's patch is empty, but the report grades one"
    elif grading.reason == "empty patch":
        if run.patch:
            return "the report has no patch, but the log has one"
        if has_working_edit(run):
            return "the report has no patch, but the log has edits that worked"

    failing = len(failing_tests(grading, target_group(grading))) + len(failing_tests(grading, KEPT_TESTS))
    if grading.resolved and failing:
        return f"it is reported as resolved, with {count(failing, 'failing test')}"
    if grading.resolved is False and passing_tests(grading, target_group(grading)) and not failing:
        return "it is reported as unresolved, though every named test passes"
    return ""


def listed(names: list[str]) -> str:
    text = "; ".join(names[:MAX_NAMED])
    if len(names) > MAX_NAMED:
        text += f"; and {len(names) - MAX_NAMED} more"
    return text


def examine(run: Run, grading: Grading) -> Row:
    """Return a run's row. Only a run that is known to have failed gets a `kind` and the other columns of COLUMNS."""
    row: Row = {"run_id": run.run_id, "agent_system": run.agent_system, "disagreement": disagreement(run, grading)}
    if grading.resolved is not False:
        return row

    passed_targets = passing_tests(grading, target_group(grading))
    failed_targets = failing_tests(grading, target_group(grading))
    broken = failing_tests(grading, KEPT_TESTS)
    if passed_targets or failed_targets:
        row["targets_passed"] = len(passed_targets)
        row["targets"] = len(passed_targets) + len(failed_targets)
        row["broken"] = len(broken)
    row["kind"] = kind_of(run, grading)
    row["failing_tests"] = listed([*failed_targets, *broken, *failing_tests(grading, UNGROUPED_TESTS)])
    row["exit_status"] = run.exit_status
    row["reason"] = breakdown_words(grading) or grading.reason
    row["last_step"] = len(run.steps) - 1 if run.steps else None
    return row


def is_near_miss(failure: Row) -> bool:
    """Whether a single failing test kept the run from being resolved."""
    if failure["kind"] not in ("partial_fix", "regression"):
        return False
    failed_targets = failure.get("targets", 0) - failure.get("targets_passed", 0)
    return bool(failed_targets + failure.get("broken", 0) == 1)


def draw(job: Job, by_system: dict[str, Counter[str]]) -> None:
    """Draw the share of each kind among a system's failures, for the systems with the most failures."""
    most_failures_first = sorted(by_system, key=lambda system: -by_system[system].total())
    shown = {system: by_system[system] for system in sorted(most_failures_first[: plots.MAX_ROWS])}
    title = plots.title_for("What the grader says of the failed runs", len(by_system))
    figure, axis = plots.new_figure(title, size=(9, plots.height_for(len(shown))))

    parts = []
    for index, kind in enumerate(KINDS):
        percentages = [100 * kinds[kind] / kinds.total() for kinds in shown.values()]
        colour = plots.GREY if kind == "no_detail" else plots.colour(index)
        if any(percentages):
            parts.append((kind.replace("_", " "), percentages, colour))
    plots.stacked_bars(axis, parts)
    plots.name_rows(axis, (f"{system} ({kinds.total():,})" for system, kinds in shown.items()))
    axis.set(xlabel="% of its failed runs", xlim=(0, 100))
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1)
    job.write_figure("failures.png", figure)


def kinds_finding(failures: list[Row]) -> str:
    """Say how the runs failed, the commonest way first, and for how many that is not known."""
    kinds = Counter(row["kind"] for row in failures)
    unexplained = kinds.pop("no_detail", 0)
    failed_runs = count(len(failures), "failed run")
    if not kinds:
        return f"No reason is known for {failed_runs}: the reports have no results by test."
    ways = [f"{number:,} {IN_FINDING.get(kind, kind.replace('_', ' '))}" for kind, number in kinds.most_common()]
    text = f"Of {failed_runs}, {', '.join(ways)}."
    if unexplained:
        text += f" For the other {unexplained:,}, the reports have no results by test."
    return text


def log_kinds(job: Job, failures: list[Row], by_system: dict[str, Counter[str]]) -> None:
    job.finding(kinds_finding(failures), Rank.SECONDARY)

    occurring = [kind for kind in KINDS if any(kinds[kind] for kinds in by_system.values())]
    lines = []
    for system, kinds in sorted(by_system.items()):
        runs_per_kind = {kind: kinds[kind] for kind in occurring}
        lines.append({"system": system, "failed": kinds.total(), **runs_per_kind})
    job.log.table(lines)
    job.log.bullets(f"{kind}: {KINDS[kind]}." for kind in occurring)

    checks = Counter(row["reason"] for row in failures if row["kind"] == "failed_check" and row["reason"])
    if checks:
        job.log.table({"failed check": words, "runs": runs} for words, runs in checks.most_common(MAX_LISTED))

    crashed = sum(errored(row["exit_status"]) for row in failures)
    if crashed:
        job.log.say(f"Of the failed runs, {crashed:,} ended in an error, which may be no fault of the agent's.")


def log_near_misses(job: Job, failures: list[Row]) -> None:
    lines = [
        {"run": row["run_id"], "kind": row["kind"], "test": shorten(row["failing_tests"], 70)}
        for row in failures
        if is_near_miss(row)
    ]
    job.log.heading("Near misses: one failing test")
    job.log.table(lines, MAX_LISTED, "files/failures.csv")
    job.log.say(
        "files/failures.csv names each run's failing tests. For fewer no_detail on SWE-bench, keep the per-instance "
        "report.json files beside the runs."
    )


def log_disagreements(job: Job, disagreeing: list[Row]) -> None:
    if disagreeing:
        runs = count(len(disagreeing), "run")
        job.finding(f"In {runs}, the grader's report contradicts the log or itself.", Rank.SECONDARY)
        lines = [{"run_id": row["run_id"], "disagreement": row["disagreement"]} for row in disagreeing]
        job.log.table(lines, MAX_LISTED, "files/disagreements.csv")


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    rows = list(store.map_graded(job, examine, label="failures", text=False))
    failures = [row for row in rows if "kind" in row]
    disagreeing = [row for row in rows if row["disagreement"]]

    job.write_table("failures.csv", failures, COLUMNS)
    job.write_table("disagreements.csv", disagreeing, ("run_id", "agent_system", "disagreement"))
    if not failures:
        log_disagreements(job, disagreeing)
        raise NotEnoughData(not_enough("a run that is known to have failed", "none"))

    by_system: dict[str, Counter[str]] = {}  # each system's number of failures of each kind
    for row in failures:
        kinds = by_system.setdefault(row["agent_system"], Counter())
        kinds[row["kind"]] += 1
    log_kinds(job, failures, by_system)
    log_near_misses(job, failures)
    log_disagreements(job, disagreeing)
    log_caveats(job.log, job.read_table("runs.csv"))
    draw(job, by_system)


STAGE = Stage(
    __file__, run, reads={"01_load": (INDEX, "runs.csv")}, writes=("failures.csv", "disagreements.csv", "failures.png")
)

if __name__ == "__main__":
    STAGE.main()
