"""Which attempt at a task is best, and what sets the winners apart?

    python experiments/57_attempts.py

Each run gets a score from its own log and those of its system's other attempts at the task, and the highest is chosen.
The weights are fixed, so no outcome reaches a score. Outcomes serve only to judge the choice, and to compare a task's
resolved attempts with its failed ones. It writes the scores, the chosen patches, two tables and a figure.
"""

import argparse
import json
import math
from collections import Counter
from statistics import median
from typing import Any

from data.health import log_caveats
from data.store import INDEX, Store
from experiments.attempts import contrasts, success, summary
from experiments.attempts.agreement import agreements
from experiments.attempts.work import Attempt, attempt_of
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.marks import Mark
from trajlab.stage import Stage, add_seed
from trajlab.tables import read_rows
from trajlab.text import count, safe_name

# A score is the sum of these signals, each times its weight. docs/attempts.md says how well they do.
WEIGHTS = {
    "agreement": 4.0,  # from 0 to 1. There are many ways to be wrong, so attempts that agree tend to be right.
    "length": -1.0,  # the log of its length over its system's median. An agent in trouble writes more.
    "unfinished": -2.0,  # 1 if it was stopped, gave up or handed in nothing, and else 0
    "last_check": 0.25,  # 1, 0 or -1. It counts little, because most failures end on a passing test too.
}
PREDICTIONS = "files/predictions/"
SCORE_COLUMNS = ("run_id", "agent_system", "task_key", "attempts", "score", "chosen", *WEIGHTS)

Row = dict[str, Any]
Task = list[Attempt]  # one system's attempts at one task, in order


def log_lengths(tasks: list[Task]) -> dict[str, float]:
    """Return the log of each run's length over the median of its system, whose tasks these are.

    Length is in output tokens, which include hidden reasoning. If a task's attempt lacks them, its task counts steps.
    """
    attempts = [attempt for task in tasks for attempt in task]
    usual_tokens = median([attempt.output_tokens for attempt in attempts if attempt.output_tokens] or [1])
    usual_steps = median([attempt.steps for attempt in attempts if attempt.steps] or [1])
    lengths = {}
    for task in tasks:
        has_tokens = all(attempt.output_tokens for attempt in task if attempt.steps)
        for attempt in task:
            if has_tokens and attempt.output_tokens:
                length = math.log1p(attempt.output_tokens) - math.log1p(usual_tokens)
            elif attempt.steps:
                length = math.log1p(attempt.steps) - math.log1p(usual_steps)
            else:
                length = 0.0
            # A run that broke off at once is short too, and must gain nothing by it.
            lengths[attempt.run_id] = max(length, 0.0) if attempt.unfinished else length
    return lengths


def score_system(tasks: list[Task], agreement_of: dict[str, float]) -> list[list[Row]]:
    """Return the rows of attempt_scores.csv for each task of one system."""
    lengths = log_lengths(tasks)
    # A task's only attempt has nothing to agree with, so it is given what is usual for its system.
    known = [agreement_of[attempt.run_id] for task in tasks if len(task) > 1 for attempt in task]
    usual_agreement = median(known or [0.0])
    scored = []
    for task in tasks:
        rows = []
        for attempt in task:
            row: Row = {"run_id": attempt.run_id, "agent_system": attempt.agent_system, "task_key": attempt.task_key}
            row.update(attempts=len(task), steps=attempt.steps, chosen=0)
            row["agreement"] = agreement_of.get(attempt.run_id, usual_agreement)
            row["length"] = lengths[attempt.run_id]
            row["unfinished"] = int(bool(attempt.unfinished))
            row["last_check"] = attempt.last_check
            row["score"] = sum(weight * row[signal] for signal, weight in WEIGHTS.items())
            rows.append(row)
        success.best_of(rows)["chosen"] = 1
        scored.append(rows)
    return scored


def score_attempts(job: Job, tasks: list[Task]) -> list[list[Row]]:
    """Return the rows of each task. Nothing that this function is given holds an outcome."""
    repeated = [task for task in tasks if len(task) > 1]
    works = [[attempt.work for attempt in task] for task in repeated]
    agreement_of: dict[str, float] = {}
    for task, values in zip(repeated, job.map(agreements, works, label="agreement"), strict=True):
        agreement_of.update(zip((attempt.run_id for attempt in task), values, strict=True))
    by_system: dict[str, list[Task]] = {}
    for task in tasks:
        by_system.setdefault(task[0].agent_system, []).append(task)
    return [rows for system_tasks in by_system.values() for rows in score_system(system_tasks, agreement_of)]


def write_predictions(job: Job, chosen: list[Attempt]) -> None:
    """Write each system's chosen patches in the form that SWE-bench's grader reads."""
    by_system: dict[str, list[Attempt]] = {}
    for attempt in chosen:
        by_system.setdefault(attempt.agent_system, []).append(attempt)
    folder = job.output(PREDICTIONS)
    folder.mkdir(exist_ok=True)
    spellings = Counter(system.casefold() for system in by_system)  # Some disks ignore the case of a file's name.
    notes = []
    for system, attempts in by_system.items():
        without_patch = sum(attempt.patch is None for attempt in attempts)
        if without_patch == len(attempts):
            notes.append(f"{system}: no file, since the logs of its chosen runs hold no patch.")
            continue
        name = safe_name(system, clashes=spellings[system.casefold()] > 1) + ".jsonl"
        with (folder / name).open("w", encoding="utf-8") as stream:
            for attempt in attempts:
                prediction = {"instance_id": attempt.instance_id, "model_name_or_path": system}
                stream.write(json.dumps(prediction | {"model_patch": attempt.patch or ""}) + "\n")
        empty = f", {without_patch:,} of them empty because the log holds no patch" if without_patch else ""
        notes.append(f"{system}: {PREDICTIONS}{name} has {count(len(attempts), 'prediction')}{empty}.")
    job.log.heading("The chosen patches")
    job.log.bullets(notes)


def judge_choices(job: Job, graded: list[list[Row]]) -> None:
    """Compare the choice by score with its baselines, on tasks with several graded attempts."""
    by_system: dict[str, list[list[Row]]] = {}
    for rows in graded:
        by_system.setdefault(rows[0]["agent_system"], []).append(rows)
    table = [row for system, tasks in by_system.items() for row in success.success_rows(system, tasks)]
    job.write_table("attempt_success.csv", table, success.COLUMNS)
    summary.log_success(job, table, success.auc_rows(graded, job.args.seed))
    summary.draw(job, table)


def contrast_outcomes(job: Job, graded: list[list[Row]], attempts: dict[str, Attempt]) -> list[Mark]:
    """Say what sets the winners apart in each task that has both outcomes, and return a mark for each trait."""
    flipping = []
    for rows in graded:
        winners = [attempts[row["run_id"]] for row in rows if row["resolved"]]
        losers = [attempts[row["run_id"]] for row in rows if not row["resolved"]]
        if winners and losers:
            flipping.append((winners, losers))
    table = [row for rows in job.map(contrasts.contrast, flipping, label="contrasts") for row in rows]
    job.write_table("attempt_contrasts.csv", table, contrasts.COLUMNS)
    if table:
        summary.log_contrasts(job, table)
    marks = []
    for row in table:
        if row["side"] != "neither":
            text = f"At this task, {contrasts.in_words(row)}."
            # The more attempts a trait splits, the less likely it is to do so by chance.
            pairs = row["winners"] * row["losers"]
            marks.append(Mark(row["example_run"], row["example_step"], f"{row['side']}_have", text, score=pairs))
    return marks


def chosen_mark(rows: list[Row]) -> Mark:
    best = success.best_of(rows)
    text = (
        f"Chosen from {len(rows):,} attempts without a look at their outcomes: it scores {best['score']:z.2f}, "
        f"and its agreement with the others is {best['agreement']:.2f}."
    )
    return Mark(best["run_id"], None, "chosen_attempt", text, score=0)


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    runs = read_rows(job.input("runs.csv"))
    runs_per_task = Counter((row["agent_system"], row["task_key"]) for row in runs)
    repeated = {key for key, number in runs_per_task.items() if number > 1}
    is_repeated = {row["run_id"]: (row["agent_system"], row["task_key"]) in repeated for row in runs}
    described = store.map_pairs(attempt_of, is_repeated, workers=job.args.workers, label="attempts")
    attempts = {attempt.run_id: attempt for attempt in described}
    tasks: dict[tuple[str, str], Task] = {key: [] for key in sorted(runs_per_task)}
    for attempt in sorted(attempts.values(), key=lambda attempt: attempt.number):
        tasks[attempt.agent_system, attempt.task_key].append(attempt)

    scored = score_attempts(job, list(tasks.values()))
    job.write_table("attempt_scores.csv", [row for rows in scored for row in rows], SCORE_COLUMNS)
    if not repeated:
        raise NotEnoughData(not_enough("a task that one system tried twice (give repeats one NAME=)", "none"))
    marks = [chosen_mark(rows) for rows in scored if len(rows) > 1]

    # Only from here on are outcomes read.
    outcomes = {row["run_id"]: row["resolved"] for row in runs if row["resolved"] in (0, 1)}
    graded = []
    for rows in scored:
        graded_rows = [row | {"resolved": outcomes[row["run_id"]]} for row in rows if row["run_id"] in outcomes]
        if len(graded_rows) > 1:
            graded.append(graded_rows)
    if graded:
        judge_choices(job, graded)
        marks += contrast_outcomes(job, graded, attempts)
    else:
        job.finding(
            f"An attempt was chosen for each of {count(len(repeated), 'repeated task')}. "
            "None has two graded attempts, so the choice cannot be judged.",
            Rank.DETAIL,
        )
    job.write_marks(marks)
    write_predictions(job, [attempts[success.best_of(rows)["run_id"]] for rows in scored])

    job.log.heading("How to read this")
    job.log.say(
        "A run scores higher if what it made agrees with its system's other attempts at the task, if it is short, if "
        "it finished, and if its last test passed. files/attempt_scores.csv has each of these signals. A score is no "
        "probability, but scores of one system can be compared between tasks. Attempts that share a mistake agree "
        "too, and two attempts always agree equally, so agreement needs three to choose."
    )
    log_caveats(job.log, runs)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_seed(parser, 0)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("attempt_scores.csv", "attempt_success.csv", "attempt_contrasts.csv", "attempts.png", PREDICTIONS),
    add_arguments=add_arguments,
    marks=True,
)

if __name__ == "__main__":
    STAGE.main()
