"""How good is a judge? Against step labels, or on stand-ins where there are none.

python judge/31_evaluate.py                             the offline detector, on stand-ins
python judge/31_evaluate.py --annotations labels.json   a judge's flags on the loaded runs
python judge/31_evaluate.py --strategy all_all --model gpt-4o --domain airline --data data/domain

Stand-ins are steps whose right verdict is known, because they were planted in copies of the loaded runs.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import orjson

from data.events import positions
from data.health import log_caveats
from data.record import Grading, Run
from data.store import INDEX, Store
from judge import ledger
from judge.detector.offline import detect
from judge.evaluation import benchmark, scoring
from judge.evaluation.benchmark import Prediction, Trajectory
from judge.evaluation.labels import Labels, astray, join, read_labels
from judge.evaluation.planting import PLANTERS, is_coding
from judge.evaluation.scoring import Case
from judge.evaluation.stand_ins import changes_state, planted_scores, unplanted_scores
from judge.tables import COVERAGE, FLAGS, read_judgements
from judge.verdicts import Category, Judgement
from metrics.resampling import CONFIDENCE, MIN_TASKS
from trajlab.errors import NotEnoughData, UserError, not_enough, positive_int
from trajlab.files import write_atomically
from trajlab.job import Job
from trajlab.log import cell, percent, with_interval
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed
from trajlab.tables import read_rows
from trajlab.text import count

PLANTS = 100  # steps planted of each kind, in each group of runs
SAMPLED_RUNS = 500  # the stand-ins use at most this many runs, which are held in memory
# Larger runs get no plants, because each plant has its whole run judged again.
MAX_STEPS = 400
MAX_CHARACTERS = 3_000_000
MAX_SHELL_WORDS = 10_000
# The log shows these scores, as two tables.
SHOWN_SCORES = (
    ("micro_precision", "micro_recall", "micro_f1"),
    ("macro_precision", "macro_recall", "macro_f1", "trajectory_accuracy"),
)

Row = dict[str, Any]
# For each labelled trajectory: its domain, its labels, itself, and the judge's prediction if there is one.
Labelled = list[tuple[str, Labels, Trajectory, Prediction | None]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    benchmark.add_judge_arguments(parser)
    parser.add_argument(
        "--annotations", type=Path, metavar="FILE", help=f"with --data, DOMAIN/{benchmark.ANNOTATIONS} by default"
    )
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help=f"with --data, where the results lie; default: OUT/{ledger.FOLDER}"
    )
    parser.add_argument("--system", metavar="NAME", help="only this loaded system's runs")
    parser.add_argument(
        "--plants", type=positive_int, default=PLANTS, metavar="N", help="of each kind; default: %(default)s"
    )
    add_seed(parser, 0)


def chosen_ids(job: Job, store: Store) -> list[str]:
    """Return the ids of the runs that --system and --domain choose, among those whose logs hold every call."""
    args = job.args
    run_ids = [
        run_id
        for run_id, entry in store.listed.items()
        if entry.detail == "full" and args.system in (None, entry.agent_system)
    ]
    if args.domain != "all":
        in_domain = {run.run_id for run in store.headers() if run.domain == args.domain}
        run_ids = [run_id for run_id in run_ids if run_id in in_domain]
    if not run_ids and (args.system or args.domain != "all"):
        raise UserError("no loaded run is of that --domain and --system: leave them out, or use --data DIR")
    return run_ids


# Scores against labels


def labelled_benchmark(job: Job) -> tuple[Labelled, int]:
    """Return the labelled trajectories under --data, and the number of those without labels."""
    args = job.args
    folders = benchmark.domain_folders(args.data, args.domain)
    if args.annotations and len(folders) > 1:
        raise UserError("--annotations labels one domain: name it with --domain")
    results_folder = args.results or job.out / ledger.FOLDER

    labelled: Labelled = []
    unlabelled = 0
    for domain, folder in folders.items():
        results = results_folder / f"{benchmark.file_stem(args, domain)}_results.json"
        if not results.is_file():
            raise UserError(
                f"{results} has not been made: run stage 30 first, with the same --data, --strategy and --model"
            )
        trajectories, _ = benchmark.trajectories(folder)
        predictions = benchmark.read_predictions(results, trajectories)
        labels_file = args.annotations or folder / benchmark.ANNOTATIONS
        pairs = join(labels_file, read_labels(labels_file), trajectories)
        for labels, trajectory in pairs:
            labelled.append((domain, labels, trajectory, predictions.get(trajectory.index)))
        unlabelled += len(trajectories) - len(pairs)
    return labelled, unlabelled


def labelled_runs(job: Job, judge: str) -> tuple[Labelled, int]:
    """Return the loaded runs that --annotations labels, and the number of those without labels."""
    args = job.args
    store = Store(job.input(INDEX))
    by_judge = read_judgements(job)
    if judge not in by_judge:
        raise UserError(f"the judge {judge} has not run here: run stage 30 first, with the same --strategy and --model")
    all_labels = read_labels(args.annotations)
    domain_labels = [labels for labels in all_labels if not labels.domain or args.domain in ("all", labels.domain)]
    labelled_ids = {labels.id for labels in domain_labels}
    run_ids = set(chosen_ids(job, store))

    # Only the runs that a label may name are loaded with their text.
    trajectories = []
    for header in store.headers():
        names = {header.run_id, header.instance_id, header.task_key, header.logged_key, header.session_id}
        if header.run_id in run_ids and names & labelled_ids:
            trajectories.append(Trajectory(store.run(header.run_id), store.grading(header.run_id), header.session_id))

    labelled: Labelled = []
    for labels, trajectory in join(args.annotations, domain_labels, trajectories):
        domain = labels.domain or trajectory.run.domain or "all"
        judgement = by_judge[judge].get(trajectory.run.run_id)
        prediction = benchmark.prediction_of(trajectory.run, judgement) if judgement else None
        labelled.append((domain, labels, trajectory, prediction))
    return labelled, len(run_ids) - len(labelled)


def case_to_score(run: Run, domain: str, labels: Labels, prediction: Prediction | None) -> Case | None:
    """Return a run's labels and prediction as a case, or None if the judge gave no verdict on any of its calls."""
    if prediction is None:
        return None
    case = scoring.case_of(run, domain, labels.gold, prediction)
    call_indices = {index for step in scoring.every_call(run) for index in positions(run, step)}
    if call_indices and call_indices <= case.unjudged:
        return None
    return case


def write_evaluation(job: Job, judge: str, domain: str, cases: list[Case], left_out: int) -> list[Row]:
    """Write a domain's evaluation file, and return its rows of redundancy_scores.csv.

    `left_out` is the number of the domain's labelled trajectories that have no verdict.
    """
    seed = job.args.seed
    judge_scores = scoring.scores(cases, "", seed)
    labelled_categories = {category for case in cases for category in case.gold.values()}
    category_scores = {}
    for category in Category:
        if category in labelled_categories:
            category_scores[category.value] = scoring.scores(cases, category, seed)
    baseline_scores = {}
    for baseline in scoring.BASELINES:
        baseline_cases = [scoring.with_baseline(case, baseline) for case in cases]
        baseline_scores[baseline] = scoring.scores(baseline_cases, "", seed)

    tasks = [scoring.per_task(case) for case in cases]
    summary = scoring.summary(tasks, judge_scores)
    summary["unjudged_trajectories"] = left_out
    summary["unjudged_indices"] = sum(len(case.unjudged) for case in cases)
    content = {
        "judge": judge,
        "summary": summary,
        "scores": judge_scores,
        "by_category": category_scores,
        "baselines": baseline_scores,
        "per_task": tasks,
    }
    place = f"{ledger.FOLDER}/evaluation_{benchmark.file_stem(job.args, domain)}.json"
    write_atomically(job.out / place, orjson.dumps(content, option=orjson.OPT_INDENT_2))
    job.log.say(f"Wrote {place}.")

    rows = [{"domain": domain, "judge": judge, "category": "all", **judge_scores}]
    for baseline, scores in baseline_scores.items():
        rows.append({"domain": domain, "judge": baseline, "category": "all", **scores})
    for category_name, scores in category_scores.items():
        rows.append({"domain": domain, "judge": judge, "category": category_name, **scores})
    return rows


def log_what_is_scored(job: Job, labelled: Labelled, scored: list[Case], unlabelled: int) -> None:
    without_verdict = len(labelled) - len(scored)
    unjudged_indices = sum(len(case.unjudged) for case in scored)
    stray_indices = sum(astray(labels, trajectory) for _, labels, trajectory, _ in labelled)
    untyped_indices = sum(not category for case in scored for category in case.gold.values())
    job.log.say(
        f"{len(scored):,} labelled trajectories are scored. Left out: {unlabelled:,} without labels, "
        f"{without_verdict:,} without any verdict, and {unjudged_indices:,} unjudged indices of the others. "
        f"{stray_indices:,} labelled indices are no call of the agent, and count as missed. "
        f"{untyped_indices:,} have none of the four types."
    )


def shown_row(row: Row, score_names: tuple[str, ...]) -> Row:
    shown = {"judge": row["judge"] if row["category"] == "all" else f"  as {row['category']}"}
    for name in score_names:
        shown[name] = with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])
    return shown


def log_scores(job: Job, rows: list[Row]) -> None:
    for domain in dict.fromkeys(row["domain"] for row in rows):
        domain_rows = [row for row in rows if row["domain"] == domain]
        job.log.heading(f"{domain}: {domain_rows[0]['trajectories']:,} trajectories")
        for score_names in SHOWN_SCORES:
            job.log.table(shown_row(row, score_names) for row in domain_rows)
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "A step counts twice, as its call's message and its result's. Micro scores pool all steps. Macro scores "
            "average the trajectories, where a zero denominator gives 0: a clean trajectory left alone has F1 0.",
            "Trajectory accuracy asks only whether a trajectory has any redundant step.",
            "A category's row needs the step and its category right, and ignores labels without a type.",
            f"Brackets are {CONFIDENCE} intervals over tasks; under {MIN_TASKS} tasks there are none. Where most "
            "calls are labelled redundant, flagging every call scores well: read F1 with its precision.",
        ]
    )


def against_labels(job: Job, judge: str) -> None:
    labelled, unlabelled = labelled_benchmark(job) if job.args.data else labelled_runs(job, judge)
    by_domain: dict[str, list[Case | None]] = {}  # None stands for a trajectory without a verdict
    for domain, labels, trajectory, prediction in labelled:
        by_domain.setdefault(domain, []).append(case_to_score(trajectory.run, domain, labels, prediction))
    pooled = [case for cases in by_domain.values() for case in cases]
    scored = [case for case in pooled if case is not None]
    if not scored:
        raise NotEnoughData(not_enough("a labelled trajectory with a verdict", f"none of {len(pooled)}"))
    log_what_is_scored(job, labelled, scored, unlabelled)

    if len(by_domain) > 1 or job.args.domain == "all":
        by_domain.pop("all", None)  # these are the runs without a domain, which are scored only in the pool
        by_domain["all"] = pooled
    rows = []
    for domain, cases in by_domain.items():
        judged_cases = [case for case in cases if case is not None]
        if judged_cases:
            rows += write_evaluation(job, judge, domain, judged_cases, len(cases) - len(judged_cases))
    job.write_table("redundancy_scores.csv", rows)

    widest_domain = rows[-1]["domain"]  # the pool, if there is one
    overall = [row for row in rows if row["domain"] == widest_domain and row["category"] == "all"]
    results = [f"{row['judge']} {cell(row['micro_f1'])} ({cell(row['micro_precision'])})" for row in overall]
    job.finding(f"Micro F1 (and precision) against the labels: {'; '.join(results)}.")
    if len(by_domain) == 2:  # with one domain and the pool, the log shows only the domain
        rows = [row for row in rows if row["domain"] != "all"]
    log_scores(job, rows)


# Scores on stand-ins


def why_too_large(run: Run) -> str:
    """Return the limit that a run exceeds, or "" if it is small enough to get plants."""
    if len(run.steps) > MAX_STEPS:
        return f"{MAX_STEPS} steps"
    message_characters = sum(len(message.text) for message in run.messages)
    call_characters = sum(len(step.arguments) for step in run.steps)  # A message's text leaves out its calls.
    if message_characters + call_characters > MAX_CHARACTERS:
        return f"{MAX_CHARACTERS:,} characters"
    if sum(1 + len(action.args) for step in run.steps for action in step.actions) > MAX_SHELL_WORDS:
        return f"{MAX_SHELL_WORDS:,} words in its commands"
    return ""


def sampled_groups(job: Job, store: Store, run_ids: list[str]) -> dict[str, list[Run]]:
    """Return a random sample of the runs, grouped by their domain, or else as "coding" and "other"."""
    sample = random.Random(job.args.seed).sample(sorted(run_ids), min(len(run_ids), SAMPLED_RUNS))
    groups: dict[str, list[Run]] = {}
    for run in store.runs_of(frozenset(sample)):
        if excess := why_too_large(run):
            job.log.say(f"{run.run_id} is left out: it has over {excess}.")
            continue
        group = run.domain or ("coding" if is_coding(run) else "other")
        groups.setdefault(group, []).append(run)
    return groups


def pooled_rate(rows: list[Row], measures: list[str]) -> str:
    chosen = [row for row in rows if row["measure"] in measures]
    if not chosen:
        return "none"
    return percent(sum(row["hits"] for row in chosen) / sum(row["n"] for row in chosen))


def log_stand_ins(job: Job, rows: list[Row], runs_used: int, runs_chosen: int) -> None:
    job.log.say(
        "No labels were given (--annotations, --data), so these are stand-ins for the offline detector, on "
        f"{runs_used:,} of {count(runs_chosen, 'run')}. "
        "They show that it finds what its rules describe, not that people would agree."
    )
    table = []
    for row in rows:
        shown = {name: row[name] for name in ("domain", "measure", "counts", "hits", "n")}
        shown["rate"] = with_interval(row["rate"], row["ci_low"], row["ci_high"])
        table.append(shown)
    job.log.table(table)
    job.log.say(
        "unplanted_calls is the flag rate on the runs as they are. reference_changes are tau's state-changing calls "
        "that equal a reference action. The other rows are planted, one at a time: "
        "judge/evaluation/planting.py says how."
    )
    redundant_plants = [planter.__name__ for planter, category in PLANTERS.items() if category is not None]
    needed_plants = [planter.__name__ for planter, category in PLANTERS.items() if category is None]
    job.finding(
        f"In a self-test, the built-in rules for waste find {pooled_rate(rows, redundant_plants)} of the needless "
        f"steps planted in these runs, and wrongly mark {pooled_rate(rows, needed_plants)} of the needed ones that "
        "look like them.",
        Rank.DETAIL,
    )


def unplanted_judgement(run: Run, _: None) -> Judgement:
    return detect(run)


def on_stand_ins(job: Job) -> None:
    store = Store(job.input(INDEX))
    run_ids = chosen_ids(job, store)
    if not run_ids:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))
    groups = sampled_groups(job, store, run_ids)

    # The runs as they are go through the store's map, which keeps their verdicts. Plants are drawn anew each time.
    sampled = dict.fromkeys(run.run_id for runs in groups.values() for run in runs)
    judgements = store.map_pairs(unplanted_judgement, sampled, workers=job.args.workers, label="judging")
    judgement_of = {judgement.run_id: judgement for judgement in judgements}

    rows = []
    for group, runs in sorted(groups.items()):
        runs.sort(key=lambda run: run.run_id)
        gradings = [store.grading(run.run_id) if changes_state(run) else Grading() for run in runs]
        group_rows = list(planted_scores(runs, job.args.plants, job.args.seed))
        group_rows += unplanted_scores(runs, gradings, lambda runs: [judgement_of[run.run_id] for run in runs])
        rows += [{"domain": group, **row} for row in group_rows]
    if not rows:
        raise NotEnoughData(not_enough("a run of ordinary size with a tool call", "none"))

    job.write_table("detector_stand_ins.csv", rows)
    log_stand_ins(job, rows, len(sampled), len(run_ids))


def run(job: Job) -> None:
    args = job.args
    benchmark.check_model(args)
    if args.data or args.annotations:
        against_labels(job, ledger.judge_name(args.strategy, args.model))
    elif args.strategy == ledger.OFFLINE:
        on_stand_ins(job)
    else:
        raise UserError("an LLM judge is scored against labels: give --data DIR or --annotations FILE")
    if not args.data:
        log_caveats(job.log, read_rows(job.input("runs.csv")))


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv"), "30_judge": (FLAGS, COVERAGE)},
    writes=("redundancy_scores.csv", "detector_stand_ins.csv"),
    add_arguments=add_arguments,
    # The files under --data and --results are not tracked, so scores made from them are never reused.
    watches=lambda job: None if job.args.data or job.args.results else (),
)

if __name__ == "__main__":
    STAGE.main()
