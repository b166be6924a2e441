"""The figures and tables in the sections of the shipped stages. Each function yields one section's."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean, median

from data.health import replies_of
from figures.report import evidence
from figures.report.changes import causes_tables, changes_table
from figures.report.excerpts import link
from figures.report.markup import Content, folded, note, table
from figures.report.results import Results, Row
from graphs.anti_patterns import ANTI_PATTERNS
from metrics.resampling import CONFIDENCE, success_rate, success_rate_by_task
from trajlab.log import percent, with_interval
from trajlab.text import count

PAIR_DETAILS = ("comparison_fairness.csv", "comparison_countings.csv", "flipped_tasks.csv", "behaviour_differences.csv")
MAX_ROWS = 300  # of a table that has a row for each system


def _share(runs: list[Row], part: str, whole: str) -> str:
    return percent(sum(run[part] for run in runs) / max(1, sum(run[whole] for run in runs)))


def health(results: Results) -> Iterator[Content]:
    yield table(
        [
            {
                "system": system,
                "runs": len(runs),
                "ungraded": sum(math.isnan(run["resolved"]) for run in runs),
                "calls unrecognised": _share(runs, "unclassified_calls", "executed_calls"),
                "turns rejected": percent(
                    sum(run["rejected_turns"] for run in runs) / max(1, sum(map(replies_of, runs)))
                ),
                "tests that could not start": _share(runs, "unstarted_tests", "test_runs"),
                "runs with a missing module": percent(fmean(run["missing_module_steps"] > 0 for run in runs)),
            }
            for system, runs in results.runs_by_system().items()
        ],
        MAX_ROWS,
    )
    skipped = [{name: row[name] for name in ("source", "line", "reason")} for row in results.rows("skipped.csv")]
    if skipped:
        yield folded(f"Skipped files or lines: {len(skipped):,}", table(skipped))


def _system_row(system: str, runs: list[Row]) -> Row:
    tasks = [run["task_key"] for run in runs]
    outcomes = [run["resolved"] for run in runs]
    rate, low, high = success_rate_by_task(outcomes, tasks)
    resolved = percent(rate)
    if not math.isnan(low):
        resolved += f" [{percent(low)}, {percent(high)}]"
    costs = [run["cost"] for run in runs if run["cost"] > 0]
    return {
        "system": system,
        "scaffold": ", ".join(sorted({run["scaffold"] for run in runs})),
        "model": ", ".join(sorted({run["model"] for run in runs})),
        "tasks": len(set(tasks)),
        "resolved, by task": resolved,
        "by run": percent(success_rate(outcomes, tasks)[0]),
        "median steps": round(median(run["total_steps"] for run in runs)),
        "mean cost": fmean(costs) if costs else None,
    }


def _rate_by_task(runs: list[Row]) -> float:
    """Return the success by which systems are ordered. One without a graded run goes last."""
    rate, _, _ = success_rate_by_task([run["resolved"] for run in runs], [run["task_key"] for run in runs])
    return -1 if math.isnan(rate) else rate


def systems(results: Results) -> Iterator[Content]:
    best_first = sorted(results.runs_by_system().items(), key=lambda system: -_rate_by_task(system[1]))
    yield table([_system_row(system, runs) for system, runs in best_first], MAX_ROWS)
    yield note(
        "The rate by task counts each graded task once, however often it was tried, and sets the order. The rate by "
        f"run counts every graded run. Brackets are {CONFIDENCE} intervals. A system that ran other tasks may be "
        "higher only because they were easier."
    )
    if figure := results.picture("feature_means.png"):
        yield folded("Their behaviour, feature by feature", figure)


def comparison(results: Results) -> Iterator[Content]:
    yield results.picture("leaderboard.png")
    for title, name in (
        ("Success against cost", "success_against_cost.png"),
        ("The gap in each pair", "comparison.png"),
    ):
        if figure := results.picture(name):
            yield folded(title, figure)
    yield evidence.comparison(results.rows("comparison.csv"), {name: results.rows(name) for name in PAIR_DETAILS})


def failures(results: Results) -> Iterator[Content]:
    yield results.picture("failures.png")
    yield evidence.failures(results.store, results.rows("failures.csv"))
    disagreements = results.rows("disagreements.csv")
    if disagreements:
        rows = [{"run": link(row["run_id"]), "disagreement": row["disagreement"]} for row in disagreements]
        yield folded(f"Log and report disagree: {count(len(rows), 'run')}", table(rows))


def fingerprints(results: Results) -> Iterator[Content]:
    yield results.picture("extended_auc.png")
    yield results.picture("bcm.png")
    rows = [{"run": link(row["run_id"]), "system": row["agent_system"]} for row in results.rows("flagged_runs.csv")]
    if rows:
        yield folded(f"{count(len(rows), 'run')} that thrash", table(rows, evidence.MAX_LISTED))


def patterns(results: Results) -> Iterator[Content]:
    yield results.picture("phase_flow.png")
    if not results.has_marks("21_patterns"):
        yield evidence.patterns(results.rows("graph_metrics.csv"), ANTI_PATTERNS)


def waste(results: Results) -> Iterator[Content]:
    yield results.picture("waste.png")
    if not results.has_marks("30_judge"):
        yield evidence.waste(results.store, results.rows("redundant_steps.csv"))


def integrity(results: Results) -> Iterator[Content]:
    def success(row: Row, column: str) -> str:
        return with_interval(row[column], row[f"{column}_low"], row[f"{column}_high"])

    yield table(
        [
            {
                "system": row["agent_system"],
                "runs with a possible shortcut": row["flagged"],
                "of them resolved": row["flagged_resolved"],
                "success": success(row, "success"),
                "success without them": success(row, "success_without_flagged"),
                "broke a rule of the prompt": row.get("broke_rule"),  # A table of an earlier release lacks it.
            }
            for row in results.rows("integrity_success.csv")
            if row["flagged"] or row.get("broke_rule")
        ],
        MAX_ROWS,
    )
    if not results.has_marks("52_integrity"):
        yield evidence.integrity(results.store, results.rows("integrity.csv"))


def causes(results: Results) -> Iterator[Content]:
    yield results.picture("causes.png")
    yield causes_tables(results.rows("causes.csv"), results.runs)


def changes(results: Results) -> Iterator[Content]:
    yield changes_table(results.rows("changes.csv"))
    yield results.picture("obstacles.png")
    broken = [
        {"task": task["task_key"], "why": task["evidence"], "run": link(task["examples"].split()[0])}
        for task in results.rows("broken_tasks.csv")
    ]
    if broken:
        yield folded(f"Tasks that look broken: {len(broken):,}", table(broken, evidence.MAX_LISTED))


def questions(results: Results) -> Iterator[Content]:
    rates = [
        {
            "question": rate["question"],
            "asked of": rate["model"],
            "system": rate["agent_system"],
            "outcome": rate["outcome"],
            "answer": rate["answer"],
            "runs": rate["runs"],
            "share, or mean": with_interval(rate["value"], rate["ci_low"], rate["ci_high"]),
        }
        for rate in results.rows("answer_rates.csv")
    ]
    if rates:
        yield folded("The answers, by system and outcome", table(rates, MAX_ROWS))


def curation(results: Results) -> Iterator[Content]:
    reasons = Counter(run["reason"] for run in results.rows("curation.csv") if run["reason"])
    yield table([{"left out for": reason.replace("_", " "), "runs": runs} for reason, runs in reasons.most_common()])


def validation(results: Results) -> Iterator[Content]:
    rows = [
        {
            "what was rated": row["name"],
            "run": link(row["run_id"], int(row["step"]) if row["step"] >= 0 else None),
            "label": row["label"],
            "answer": row["answer"],
        }
        for row in results.rows("label_disagreements.csv")
    ]
    if rows:
        yield folded(f"Label and answer disagree: {count(len(rows), 'case')}", table(rows, evidence.MAX_LISTED))
