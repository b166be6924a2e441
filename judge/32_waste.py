"""What the redundant steps cost, in steps, tokens and money.

python judge/32_waste.py [--judge NAME] [--prune]
"""

from __future__ import annotations

import argparse
from typing import Any

import orjson

from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from judge.costs import step_costs
from judge.ledger import OFFLINE
from judge.pruning import chat_messages
from judge.tables import COVERAGE, FLAGS, read_judgements
from judge.verdicts import Category, Flag, Judgement
from metrics.resampling import RESAMPLES, interval, ratio, task_weights, too_few_tasks
from trajlab import plots
from trajlab.errors import NotEnoughData, UserError, not_enough, share_of_one
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import percent
from trajlab.stage import Stage, add_seed
from trajlab.text import count

CONFIDENT = 0.8
WORST = 10
REDUNDANT, REJECTED, UNJUDGED = "all redundant", "rejected turns", "unjudged"
LINES = (*map(str, Category), REDUNDANT, REJECTED)
UNITS = ("steps", "tokens", "cost")
MAX_DRAWN = 40  # systems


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


def column(line: str, unit: str) -> str:
    return f"{line.removeprefix('all ').removesuffix(' turns')}_{unit}"


def waste_of(run: Run, judgement: Judgement) -> dict[str, Any]:
    costs = step_costs(run)
    members = {line: [flag.step for flag in judgement.flags if line in (flag.category, REDUNDANT)] for line in LINES}
    members[REJECTED] = [number for number, step in enumerate(run.steps) if step.rejected]
    # A call without a verdict is neither redundant nor needed, so it is in no total.
    members[UNJUDGED], members["total"] = judgement.unjudged, sorted({*range(len(run.steps))} - {*judgement.unjudged})
    row: dict[str, Any] = {"run_id": run.run_id, "agent_system": run.agent_system, "task_key": run.task_key}
    for line, steps in members.items():
        for unit, amounts in zip(UNITS, ([1] * len(run.steps), costs.tokens, costs.cost), strict=True):
            row[column(line, unit)] = None if amounts is None else round(sum(amounts[step] for step in steps), 8)
    return row | {
        "dropped_turns": run.dropped_turns,
        "tokens_estimated": costs.tokens_estimated,
        "cost_estimated": costs.cost_estimated,
    }


def by_system(runs: pd.DataFrame, seed: int) -> list[dict[str, Any]]:

    rows = []
    for system, own in runs.groupby("agent_system"):
        tasks = own.groupby("task_key").sum(numeric_only=True)
        blocks = task_weights(len(tasks), RESAMPLES, seed)
        resampled = np.vstack([weights @ tasks.to_numpy(float) for weights in blocks])
        for line in LINES:
            row = {
                "agent_system": system,
                "category": line,
                "runs": len(own),
                "runs_with_cost": own["total_cost"].count(),
            }
            for unit in UNITS:
                part, whole = (column(name, unit) for name in (line, "total"))
                shares = ratio(*(resampled[:, list(tasks).index(name)] for name in (part, whole)))
                low, high = (np.nan, np.nan) if too_few_tasks(own["task_key"]) else interval(shares)
                row |= {
                    unit: own[part].sum(min_count=1),
                    f"{unit}_share": float(ratio(tasks[part].sum(), tasks[whole].sum())),
                }
                row |= {f"{unit}_low": low, f"{unit}_high": high}
            rows.append(row | {name: bool(own[name].any()) for name in ("tokens_estimated", "cost_estimated")})
    return rows


def log_waste(job: Job, rows: list[dict[str, Any]], runs: pd.DataFrame) -> None:
    def shown(row: dict[str, Any], unit: str) -> str:
        share, low = percent(row[f"{unit}_share"]), percent(row[f"{unit}_low"])
        mark = "~" if row.get(f"{unit}_estimated") and share != "-" else ""
        return mark + share + (f" [{low}, {percent(row[f'{unit}_high'])}]" if low != "-" else "")

    job.log.table(
        {"system": row["agent_system"], "category": row["category"], "steps": int(row["steps"])}
        | {f"of {unit}": shown(row, unit) for unit in UNITS}
        for row in rows
        if row["steps"] or row["category"] in (REDUNDANT, REJECTED)
    )
    job.log.bullets(
        [
            "~ marks an estimate. Where a log has no tokens for each turn, each request is taken to hold the whole "
            "history, at four characters a token. Where it has only a total cost, that is shared out by tokens. "
            "Shares of cost are over the runs that log one. Brackets are 95% intervals over tasks.",
            "A step is charged its share of its own turn. Its result also lengthens every later request, which is not "
            "charged here; but a call that shares its turn with a needed one saves less than its share.",
            "Rejected turns are replies that the scaffold refused to execute. No judge sees them as calls.",
            *(
                f"{system}: {count(int(number), 'more rejected turn')} are not stored in its logs, so they are in no "
                f"share."
                for system, number in runs.groupby("agent_system")["dropped_turns"].sum().items()
                if number
            ),
        ]
    )
    job.log.heading("The runs with the most redundant steps")
    worst = (
        runs[runs["redundant_steps"] > 0]
        .sort_values(["redundant_steps", "run_id"], ascending=[False, True])
        .head(WORST)
    )
    job.log.table(
        {
            "run": row["run_id"],
            "system": row["agent_system"],
            "redundant": row["redundant_steps"],
            "of steps": row["total_steps"],
        }
        | {"mostly": max(Category, key=lambda category: row[column(category, "steps")]).value}
        for row in worst.to_dict("records")
    )


def draw(job: Job, judge: str, rows: list[dict[str, Any]]) -> None:
    systems = list(dict.fromkeys(row["agent_system"] for row in rows))[:MAX_DRAWN]
    found = {(row["agent_system"], row["category"]): row for row in rows}
    title = f"Wasted work, by the judge {plots.label(judge)}" + f" (the first {MAX_DRAWN} systems)" * (
        len(rows) > MAX_DRAWN * len(LINES)
    )
    figure, axes = plots.new_figure(title, 1, 2, (11, plots.height_for(len(systems))), sharey=True, sharex=True)
    for axis, unit in zip(axes, UNITS, strict=False):
        left = [0.0] * len(systems)
        for line, colour in zip((*Category, REJECTED), (*plots.PALETTE[:4], plots.GREY), strict=True):
            widths = [100 * found[system, line][f"{unit}_share"] for system in systems]
            axis.barh(range(len(systems)), widths, left=left, color=colour, label=line if unit == "steps" else None)
            left = [start + width for start, width in zip(left, widths, strict=True)]
        for place, system in enumerate(systems):
            if found[system, REDUNDANT].get(f"{unit}_estimated"):
                axis.text(left[place], place, " estimated", va="center", color=plots.GREY, fontsize=9)
        plots.name_rows(axis, systems)
        axis.set_xlabel(f"% of {unit}")
    axes[0].set_xlim(0, 1.2 * axes[0].get_xlim()[1])
    figure.legend(loc="outside lower center", ncols=5)
    job.write_figure("waste.png", figure)


def pruned_line(
    run: Run, verdict: tuple[list[Flag], bool | None], least: float, as_logged: bool
) -> tuple[bytes, int, bool]:
    flags, resolved = verdict
    dropped = {flag.step for flag in flags if flag.confidence is not None and flag.confidence >= least}
    about = {
        "instance_id": run.instance_id,
        "run_id": run.run_id,
        "model": run.model,
        "agent_system": run.agent_system,
        "resolved": resolved,
    }
    messages = chat_messages(run, dropped, as_logged)
    line = {"messages": messages, **about, "domain": run.domain, "pruned_steps": sorted(dropped)}
    return (
        orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE),
        len(dropped),
        any(message["role"] == "user" for message in messages),
    )


def prune(job: Job, store: Store, judged: dict[str, Judgement]) -> None:
    verdicts = {run_id: (one.flags, store.listed[run_id].resolved) for run_id, one in judged.items()}
    least, dropped, taskless = job.args.min_confidence, 0, 0
    with job.output("pruned.jsonl").open("wb") as stream:
        for line, number, has_task in store.map_pairs(
            pruned_line, verdicts, least, job.args.as_logged, workers=job.args.workers, label="pruning"
        ):
            stream.write(line)
            dropped, taskless = dropped + number, taskless + (not has_task)
    if taskless:
        job.finding(f"{count(taskless, 'pruned run')} have no user message, since their logs omit the task.")
    job.finding(
        f"files/pruned.jsonl has {count(len(judged), 'run')} without their rejected turns and {count(dropped, 'call')} "
        f"flagged with a confidence of {least} or more. Failed runs are among them: filter on `resolved`."
    )


def run(job: Job) -> None:

    store, judges = Store(job.input(INDEX)), read_judgements(job)
    if not judges:
        raise NotEnoughData(not_enough("a judged run", "none"))
    judge = job.args.judge or (OFFLINE if len(judges) > 1 and OFFLINE in judges else min(judges))
    if judge not in judges:
        raise UserError(f"the judge {judge!r} has not run here: use --judge {' or '.join(judges)}")
    judged = {run_id: one for run_id, one in judges[judge].items() if run_id in store.listed}
    unjudged = sum(len(one.unjudged) for one in judged.values())
    judged = {run_id: one for run_id, one in judged.items() if len(one.unjudged) < max(one.calls, 1)}
    if not judged:
        raise NotEnoughData(not_enough(f"a loaded run that {judge} has judged", "none"))
    runs = pd.DataFrame(store.map_pairs(waste_of, judged, workers=job.args.workers, label="waste"))
    runs = runs.astype({name: float for name in runs if str(name).endswith("_cost")})
    rows = by_system(runs, job.args.seed)
    job.write_table("waste_by_run.csv", runs.assign(judge=judge))
    job.write_table("waste.csv", [{"judge": judge, **row} for row in rows])

    shares = [percent(runs[f"redundant_{unit}"].sum() / max(runs[f"total_{unit}"].sum(), 1)) for unit in UNITS[:2]]
    job.finding(
        f"By the judge {judge}, {shares[0]} of the steps of {count(len(runs), 'run')} were redundant, with "
        f"{shares[1]} of their "
        f"tokens{' (partly estimated)' * bool(runs['tokens_estimated'].any())}."
    )
    if unjudged:
        job.finding(
            f"{count(unjudged, 'call')} without a verdict are in no share, and runs without any verdict are left out."
        )
    if others := [name for name in judges if name != judge]:
        job.log.say(f"For another judge, use --judge {' or '.join(others)}.")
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
