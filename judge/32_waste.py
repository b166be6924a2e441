"""What the redundant steps cost, in steps, tokens and money.

python judge/32_waste.py [--judge NAME] [--prune]

It reads one judge's flags from stage 30, and charges each step its share of its turn (see judge/costs.py).
"""

from __future__ import annotations

import argparse
import math
from functools import cache
from typing import Any

import orjson

from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from judge.certainty import SURE, is_sure, judge_in_words, precision_note
from judge.costs import step_costs
from judge.ledger import OFFLINE
from judge.pruning import chat_messages
from judge.tables import COVERAGE, FLAGS, read_judgements
from judge.verdicts import Category, Flag, Judgement
from metrics.resampling import CONFIDENCE, bootstrap, interval, ratio, too_few_tasks
from trajlab import plots
from trajlab.errors import NotEnoughData, UserError, not_enough, share_of_one
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import percent
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed
from trajlab.text import count

CONFIDENT = SURE  # by default, --prune drops the calls that are flagged with this confidence or more
WORST = 10  # how many of the most wasteful runs the log lists
MAX_DRAWN = 40  # how many systems the figure shows

# A "line" is a group of steps that the tables add up, such as a category.
REDUNDANT = "all redundant"
SURE_WASTE = "sure waste"
POSSIBLE_WASTE = "possible waste"
REJECTED = "rejected turns"
UNJUDGED = "unjudged"
LINES = (*map(str, Category), REDUNDANT, REJECTED, SURE_WASTE, POSSIBLE_WASTE)
# These stand for the lines in the names of columns.
SHORT_NAMES = {REDUNDANT: "redundant", REJECTED: "rejected", SURE_WASTE: "sure", POSSIBLE_WASTE: "possible"}
UNITS = ("steps", "tokens", "cost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--judge", metavar="NAME", help="offline, or MODEL/STRATEGY; default: offline, or the only judge"
    )
    parser.add_argument(
        "--prune", action="store_true", help="write files/pruned.jsonl: the runs without their surest flags"
    )
    parser.add_argument(
        "--min-confidence", type=share_of_one, default=CONFIDENT, metavar="C", help="for --prune; default: %(default)s"
    )
    parser.add_argument("--as-logged", action="store_true", help="for --prune: commands written as text stay text")
    add_seed(parser, 0)


def chosen_judge(job: Job, judges: list[str]) -> str:
    if not judges:
        raise NotEnoughData(not_enough("a judged run", "none"))
    default = OFFLINE if OFFLINE in judges else min(judges)
    judge = job.args.judge or default
    if judge not in judges:
        raise UserError(f"the judge {judge!r} has not run here: use --judge {' or '.join(judges)}")
    return judge


def has_verdict(judgement: Judgement) -> bool:
    """Return whether any call of a run got a verdict. A run without calls needs none."""
    return not judgement.unjudged or len(judgement.unjudged) < judgement.calls


@cache  # Every run's row then shares one copy of each name.
def column(line: str, unit: str) -> str:
    """Return the name of a column of waste_by_run.csv, such as `redundant_tokens`."""
    return f"{SHORT_NAMES.get(line, line)}_{unit}"


def steps_by_line(run: Run, judgement: Judgement) -> dict[str, list[int]]:
    steps: dict[str, list[int]] = {line: [] for line in LINES}
    for flag in judgement.flags:
        steps[flag.category].append(flag.step)
    steps[REDUNDANT] = [flag.step for flag in judgement.flags]
    steps[SURE_WASTE] = [flag.step for flag in judgement.flags if is_sure(flag)]
    steps[POSSIBLE_WASTE] = [flag.step for flag in judgement.flags if not is_sure(flag)]
    steps[REJECTED] = [number for number, step in enumerate(run.steps) if step.rejected]
    steps[UNJUDGED] = judgement.unjudged
    # A call without a verdict is neither redundant nor needed, so it is not in the total.
    steps["total"] = sorted(set(range(len(run.steps))) - set(judgement.unjudged))
    return steps


def waste_of(run: Run, judgement: Judgement) -> dict[str, Any]:
    """Return a run's row of waste_by_run.csv, which has a column for each line and unit."""
    costs = step_costs(run)
    amounts_by_unit: dict[str, list[float] | None] = {
        "steps": [1] * len(run.steps),
        "tokens": costs.tokens,
        "cost": costs.cost,
    }
    row: dict[str, Any] = {"run_id": run.run_id, "agent_system": run.agent_system, "task_key": run.task_key}
    for line, steps in steps_by_line(run, judgement).items():
        for unit, amounts in amounts_by_unit.items():
            row[column(line, unit)] = None if amounts is None else round(sum([amounts[step] for step in steps]), 8)
    row["dropped_turns"] = run.dropped_turns
    row["tokens_estimated"] = costs.tokens_estimated
    row["cost_estimated"] = costs.cost_estimated
    return row


def with_certainty_last(runs: pd.DataFrame) -> pd.DataFrame:
    """Put the columns of sure and possible waste last, so that the others stay where scripts expect them."""
    last = [column(line, unit) for line in (SURE_WASTE, POSSIBLE_WASTE) for unit in UNITS]
    return runs[[*runs.columns.drop(last), *last]]


def rows_of_system(system: str, system_runs: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    """Return a row for each line, with its sum, its share of the total and that share's interval, in each unit."""
    task_sums = system_runs.groupby("task_key").sum(numeric_only=True)
    task_matrix = task_sums.to_numpy(float)  # shape (tasks, columns)
    resampled_matrix = bootstrap(lambda weights: weights @ task_matrix, len(task_sums), seed)
    resampled_sums = dict(zip(task_sums.columns, resampled_matrix.T, strict=True))
    has_intervals = not too_few_tasks(system_runs["task_key"])
    runs_with_cost = system_runs["total_cost"].count()
    tokens_estimated = bool(system_runs["tokens_estimated"].any())
    cost_estimated = bool(system_runs["cost_estimated"].any())
    totals = {name: sums.sum() for name, sums in task_sums.items()}

    rows = []
    for line in LINES:
        row: dict[str, Any] = {
            "agent_system": system,
            "category": line,
            "runs": len(system_runs),
            "runs_with_cost": runs_with_cost,
        }
        for unit in UNITS:
            part = column(line, unit)
            whole = column("total", unit)
            resampled_shares = ratio(resampled_sums[part], resampled_sums[whole])
            low, high = interval(resampled_shares) if has_intervals else (np.nan, np.nan)
            row[unit] = system_runs[part].sum(min_count=1)
            row[f"{unit}_share"] = float(ratio(totals[part], totals[whole]))
            row[f"{unit}_low"] = low
            row[f"{unit}_high"] = high
        row["tokens_estimated"] = tokens_estimated
        row["cost_estimated"] = cost_estimated
        rows.append(row)
    return rows


def by_system(runs: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    """Return the rows of waste.csv."""
    rows = []
    for system, system_runs in runs.groupby("agent_system"):
        rows += rows_of_system(str(system), system_runs, seed)
    return rows


def overall_share(runs: pd.DataFrame, line: str, unit: str) -> str:
    return percent(runs[column(line, unit)].sum() / max(runs[column("total", unit)].sum(), 1))


def log_finding(job: Job, judge: str, runs: pd.DataFrame) -> None:
    caveat = " (partly estimated)" if runs["tokens_estimated"].any() else ""
    job.finding(
        f"Waste is a step that a run could have done without. According to {judge_in_words(judge)}, "
        f"{overall_share(runs, SURE_WASTE, 'steps')} of the steps of {count(len(runs), 'run')} "
        f"were sure waste and {overall_share(runs, POSSIBLE_WASTE, 'steps')} possible waste, "
        f"with {overall_share(runs, SURE_WASTE, 'tokens')} and {overall_share(runs, POSSIBLE_WASTE, 'tokens')} "
        f"of their tokens{caveat}. {precision_note(judge)}",
        Rank.SECONDARY,
    )


def share_text(row: dict[str, Any], unit: str) -> str:
    """Return a share as the log shows it, such as `~4.2% [3.0%, 5.5%]`."""
    share = row[f"{unit}_share"]
    text = percent(share)
    if row.get(f"{unit}_estimated") and not math.isnan(share):
        text = "~" + text
    if not math.isnan(row[f"{unit}_low"]):
        text += f" [{percent(row[f'{unit}_low'])}, {percent(row[f'{unit}_high'])}]"
    return text


def log_worst_runs(job: Job, runs: pd.DataFrame) -> None:
    wasteful = runs[runs["redundant_steps"] > 0]
    worst = wasteful.sort_values(["redundant_steps", "run_id"], ascending=[False, True]).head(WORST)
    table = []
    for row in worst.to_dict("records"):
        steps_by_category = {category.value: row[column(category, "steps")] for category in Category}
        table.append(
            {
                "run": row["run_id"],
                "system": row["agent_system"],
                "redundant": row["redundant_steps"],
                "of steps": row["total_steps"],
                "mostly": max(steps_by_category, key=lambda category: steps_by_category[category]),
            }
        )
    job.log.heading("The runs with the most redundant steps")
    job.log.table(table)


def log_waste(job: Job, rows: list[dict[str, Any]], runs: pd.DataFrame) -> None:
    table = []
    for row in rows:
        if row["steps"] or row["category"] in (REDUNDANT, REJECTED):
            shares = {f"of {unit}": share_text(row, unit) for unit in UNITS}
            table.append(
                {"system": row["agent_system"], "category": row["category"], "steps": int(row["steps"]), **shares}
            )
    job.log.table(table)

    notes = [
        "~ marks an estimate. Where a log has no tokens for each turn, each request is taken to hold the whole "
        "history, at four characters a token. Where it has only a total cost, that is shared out by tokens. "
        f"Shares of cost are over the runs that log one. Brackets are {CONFIDENCE} intervals over tasks.",
        "A step is charged its share of its own turn. Its result also lengthens every later request, which is not "
        "charged here; but a call that shares its turn with a needed one saves less than its share.",
        f"Sure waste is flagged with a confidence of {SURE} or more, and possible waste with less. "
        "Together they are all redundant steps, as the four categories are.",
        "Rejected turns are replies that the scaffold refused to execute. No judge sees them as calls.",
    ]
    for system, dropped_turns in runs.groupby("agent_system")["dropped_turns"].sum().items():
        if dropped_turns:
            turns = count(int(dropped_turns), "more rejected turn")
            notes.append(f"{system}: {turns} are not stored in its logs, so they are in no share.")
    job.log.bullets(notes)
    log_worst_runs(job, runs)


def draw(job: Job, judge: str, rows: list[dict[str, Any]]) -> None:
    """Draw a stacked bar for each system, in one panel for steps and one for tokens."""
    sizes = {row["agent_system"]: row["runs"] for row in rows}
    title = f"Wasted work, by the judge {plots.label(judge)}"
    title = plots.title_for(title, len(sizes), MAX_DRAWN)
    systems = plots.largest(sizes, MAX_DRAWN)
    row_of = {(row["agent_system"], row["category"]): row for row in rows}
    colours = {category.value: plots.colour(index) for index, category in enumerate(Category)}
    colours[REJECTED] = plots.GREY

    figure, axes = plots.new_figure(title, 1, 2, (11, plots.height_for(len(systems))), sharey=True, sharex=True)
    for axis, unit in zip(axes, ("steps", "tokens"), strict=True):
        parts = []
        for line, colour in colours.items():
            legend_name = line if unit == "steps" else None  # both panels share one legend
            widths = [100 * row_of[system, line][f"{unit}_share"] for system in systems]
            parts.append((legend_name, widths, colour))
        bar_ends = plots.stacked_bars(axis, parts)
        for place, system in enumerate(systems):
            if row_of[system, REDUNDANT].get(f"{unit}_estimated"):
                axis.text(bar_ends[place], place, " estimated", va="center", color=plots.GREY, fontsize=9)
        plots.name_rows(axis, systems)
        axis.set_xlabel(f"% of {unit}")
    axes[0].set_xlim(0, 1.2 * axes[0].get_xlim()[1])  # this leaves room for the word "estimated"
    figure.legend(loc="outside lower center", ncols=len(colours))
    job.write_figure("waste.png", figure)


def pruned_line(
    run: Run, verdict: tuple[list[Flag], bool | None], least: float, as_logged: bool
) -> tuple[bytes, int, bool]:
    """Return a run's line of pruned.jsonl, the number of calls dropped from it, and whether it has a user message.

    `verdict` holds the run's flags and its outcome. `least` is the confidence from which a flagged call is dropped.
    """
    flags, resolved = verdict
    dropped = {flag.step for flag in flags if flag.confidence is not None and flag.confidence >= least}
    messages = chat_messages(run, dropped, as_logged)
    record = {
        "messages": messages,
        "instance_id": run.instance_id,
        "run_id": run.run_id,
        "model": run.model,
        "agent_system": run.agent_system,
        "resolved": resolved,
        "domain": run.domain,
        "pruned_steps": sorted(dropped),
    }
    has_task = any(message["role"] == "user" for message in messages)
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE), len(dropped), has_task


def prune(job: Job, store: Store, judged: dict[str, Judgement]) -> None:
    args = job.args
    verdicts = {run_id: (judgement.flags, store.listed[run_id].resolved) for run_id, judgement in judged.items()}
    pruned_runs = store.map_pairs(
        pruned_line, verdicts, args.min_confidence, args.as_logged, workers=args.workers, label="pruning"
    )
    dropped_calls = 0
    runs_without_task = 0
    with job.output("pruned.jsonl").open("wb") as stream:
        for line, dropped, has_task in pruned_runs:
            stream.write(line)
            dropped_calls += dropped
            if not has_task:
                runs_without_task += 1
    if runs_without_task:
        job.finding(f"{count(runs_without_task, 'pruned run')} have no user message, since their logs omit the task.")
    job.finding(
        f"files/pruned.jsonl has {count(len(judged), 'run')} without their rejected turns and "
        f"{count(dropped_calls, 'call')} flagged with a confidence of {args.min_confidence} or more. "
        "Failed runs are among them: for runs to fine-tune on, use stage 58."
    )


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    by_judge = read_judgements(job)
    judge = chosen_judge(job, list(by_judge))
    judgements = [judgement for judgement in by_judge[judge].values() if judgement.run_id in store.listed]
    judged = {judgement.run_id: judgement for judgement in judgements if has_verdict(judgement)}
    if not judged:
        raise NotEnoughData(not_enough(f"a loaded run that {judge} has judged", "none"))

    runs = pd.DataFrame(store.map_pairs(waste_of, judged, workers=job.args.workers, label="waste"))
    # If no run logs a cost, these columns hold only None, which pandas would not take for numbers.
    runs = runs.astype({name: float for name in runs if str(name).endswith("_cost")})
    rows = by_system(runs, job.args.seed)
    job.write_table("waste_by_run.csv", with_certainty_last(runs.assign(judge=judge)))
    job.write_table("waste.csv", [{"judge": judge, **row} for row in rows])

    log_finding(job, judge, runs)
    unjudged_calls = sum(len(judgement.unjudged) for judgement in judgements)
    if unjudged_calls:
        job.finding(
            f"{count(unjudged_calls, 'call')} without a verdict are in no share, "
            "and runs without any verdict are left out."
        )
    other_judges = [name for name in by_judge if name != judge]
    if other_judges:
        job.log.say(f"For another judge, use --judge {' or '.join(other_judges)}.")
    log_waste(job, rows, runs)
    if job.args.prune:
        prune(job, store, judged)
    log_caveats(job.log, job.read_table("runs.csv"))
    draw(job, judge, rows)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv"), "30_judge": (FLAGS, COVERAGE)},
    writes=("waste.csv", "waste_by_run.csv", "pruned.jsonl", "waste.png"),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
