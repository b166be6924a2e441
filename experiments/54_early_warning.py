"""How early can failure be seen, and what would stopping save?

python experiments/54_early_warning.py [--max-loss 0.05]
"""

from __future__ import annotations

import argparse
from itertools import accumulate
from typing import Any

from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from experiments.stopping import Prefixes, Runs, by_prediction, by_step_cap
from judge.costs import step_costs
from metrics.auc import bootstrap_auc
from metrics.folds import assign_folds
from metrics.predictor_scores import too_few_outcomes
from metrics.resampling import RESAMPLES, interval, ratio, sample_of_tasks, task_codes, task_weights
from model.anchored import Table, out_of_fold
from model.extended_features import step_features
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough, share_of_one
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.log import percent, with_interval
from trajlab.stage import Stage, add_seed

SEED = 42
FOLDS = 5
KS = (3, 5, 10, 15, 20, 30, 50)
MAX_LOSS = 0.05
BUDGETS = (10, 25, 50, 75, 90, 100)  # percentiles of a system's own runs
MAX_RUNS = 20_000  # more are sampled by task: the rule is fitted 175 times
MAX_DRAWN = 8  # systems

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-loss",
        type=share_of_one,
        default=MAX_LOSS,
        metavar="SHARE",
        help="of the successes; default: %(default)s",
    )
    add_seed(parser, SEED)


def prefix_features(run: Run) -> dict[int, dict[str, float]]:
    return {k: step_features(run.steps[:k]) for k in KS if len(run.steps) > k}


def examine(run: Run, _: object) -> tuple[dict[int, dict[str, float]], list[float]]:
    """And the tokens that each number of steps has used."""
    return prefix_features(run), list(accumulate(step_costs(run).tokens, initial=0.0))


def auc_rows(table: pd.DataFrame, runs: Runs, k: int, own: Prefixes, lengths: Floats, seed: int) -> Row:

    outcomes, systems, tasks = (
        runs.outcomes[own.rows],
        runs.systems[own.rows],
        table["task_key"].to_numpy(str)[own.rows],
    )
    row: Row = {"k": k, "n": len(own.rows), "resolved": int(outcomes.sum())}
    for name, scores in (
        ("auc", out_of_fold(own.table, outcomes, runs.folds[own.rows])[0]),
        ("text_length_auc", -lengths),
    ):
        found = bootstrap_auc(outcomes, scores, tasks, systems, seed)
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), (found.value, *interval(found.resampled)), strict=True))
    return row


def budget_rows(table: pd.DataFrame) -> list[Row]:
    """A run that needed more than the budget counts as failed."""

    rows = []
    for system, own in table.groupby("agent_system"):
        for unit, column in (("steps", "total_steps"), ("cost", "cost")):
            known = own[own[column] > 0]
            for percentile in BUDGETS if len(known) else ():
                budget = float(np.percentile(known[column], percentile, method="higher"))
                success = (known["resolved"] * (known[column] <= budget)).mean()
                rows.append(
                    {
                        "agent_system": system,
                        "unit": unit,
                        "percentile": percentile,
                        "budget": budget,
                        "n": len(known),
                        "success": success,
                    }
                )
    return rows


def stopping_row(
    rule: str, stopped: Floats, runs: Runs, table: pd.DataFrame, used: list[list[float]], seed: int
) -> Row:

    tasks, is_stopped = task_codes(table["task_key"]), stopped < runs.steps
    tokens, kept = (
        np.array([own[int(step)] for own, step in zip(used, ends, strict=True)]) for ends in (runs.steps, stopped)
    )
    shares = {
        "steps_saved": (runs.steps - stopped, runs.steps),
        "tokens_saved": (tokens - kept, tokens),
        "successes_lost": (runs.outcomes * is_stopped, runs.outcomes),
    }
    sums = np.column_stack([np.bincount(tasks, side) for pair in shares.values() for side in pair])
    resampled = np.vstack([weights @ sums for weights in task_weights(len(sums), RESAMPLES, seed)])
    row: Row = {"rule": rule, "n": len(stopped), "stopped": int(is_stopped.sum())}
    for place, (name, (part, whole)) in enumerate(shares.items()):
        low, high = interval(ratio(resampled[:, 2 * place], resampled[:, 2 * place + 1]))
        row |= {name: float(ratio(part.sum(), whole.sum())), f"{name}_low": low, f"{name}_high": high}
    return row


def draw(job: Job, aucs: list[Row], table: pd.DataFrame) -> None:
    figure, (early, *budgets) = plots.new_figure("Early warning, and success within a budget", 1, 3, (13, 4.8))
    ks = [row["k"] for row in aucs]
    for name, colour, label in (
        ("auc", plots.BLUE, "all features"),
        ("text_length_auc", plots.GREY, "text length so far"),
    ):
        early.plot(ks, [row[name] for row in aucs], "o-", color=colour, label=label)
        early.fill_between(
            ks, *([row[f"{name}_{end}"] for row in aucs] for end in ("low", "high")), color=colour, alpha=0.15
        )
    early.axhline(0.5, color="black", linewidth=0.8, linestyle=":")
    early.set(xlabel="steps seen", ylabel="AUC within a system, of runs still going")
    early.legend()
    for index, system in enumerate(sorted(table["agent_system"].value_counts().index[:MAX_DRAWN])):
        for axis, column in zip(budgets, ("total_steps", "cost"), strict=True):
            own = table[(table["agent_system"] == system) & (table[column] > 0)].sort_values(column)
            axis.step(
                own[column],
                100 * np.cumsum(own["resolved"]) / max(len(own), 1),
                where="post",
                color=plots.colour(index),
                label=plots.label(system),
            )
    for axis, name in zip(budgets, ("step budget", "cost budget, where logged"), strict=True):
        axis.set(xlabel=name, ylabel="% resolved within it", ylim=(0, 100))
    figure.legend(*budgets[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    job.write_figure("early_warning.png", figure)
    if (systems := table["agent_system"].nunique()) > MAX_DRAWN:
        job.log.say(f"early_warning.png shows the budgets of the {MAX_DRAWN} largest of {systems:,} systems.")


def log_results(job: Job, aucs: list[Row], rules: list[Row], chosen: list[int]) -> None:
    def shown(row: Row, name: str) -> str:
        return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])

    job.log.heading("From the first k steps, among the runs still going")
    job.log.table(
        {name: row[name] for name in ("k", "n", "resolved")}
        | {"AUC within a system": shown(row, "auc"), "text length so far": shown(row, "text_length_auc")}
        for row in aucs
    )
    job.log.say(
        "Each k has other runs, so the rows are no curve of one group. Brackets are 95% intervals over tasks, each "
        "on its own."
    )
    job.log.heading("Stopping")
    job.log.table(
        {"rule": row["rule"], "stopped": row["stopped"]}
        | {name: shown(row, name) for name in ("steps_saved", "tokens_saved", "successes_lost")}
        for row in rules
    )
    job.log.say(
        f"Each rule was chosen on training folds to lose at most {percent(job.args.max_loss)} of the successes, and "
        f"is scored on the other "
        f"runs. The folds chose to look at step {', '.join(map(str, chosen))}. Both rules judge a run against its own "
        "system's. Tokens are estimated where a log has none. A stopped run is taken to fail."
    )
    predicted, capped = rules
    usual = max(aucs, key=lambda row: chosen.count(row["k"]))
    verdict = "failure is predicted" if usual["auc_low"] > 0.5 else "failure cannot clearly be predicted"
    job.finding(
        f"After {usual['k']} steps, {verdict}: the AUC within a system is {shown(usual, 'auc')}. Stopping on a "
        f"prediction would save {percent(predicted['steps_saved'])} of steps and lose "
        f"{percent(predicted['successes_lost'])} of successes; a plain step cap saves "
        f"{percent(capped['steps_saved'])} and loses {percent(capped['successes_lost'])}."
        + f" The rule was to lose {percent(job.args.max_loss)} at most, so do not use it."
        * bool(predicted["successes_lost"] > 2 * job.args.max_loss)
    )


def run(job: Job) -> None:

    seed, loaded = job.args.seed, job.read_table("runs.csv")
    graded = loaded[loaded["resolved"].notna() & (loaded["detail"] == "full")]
    table = graded[sample_of_tasks(graded["task_key"], MAX_RUNS, seed)].reset_index(drop=True)
    outcomes, tasks = table["resolved"].to_numpy(float), task_codes(table["task_key"])
    if reason := too_few_outcomes(outcomes, tasks):
        raise NotEnoughData(reason)
    if len(table) < len(graded):
        job.log.say(f"Random whole tasks with {len(table):,} of the {len(graded):,} graded runs are used.")
    job.write_table("success_by_budget.csv", budgets := budget_rows(graded))
    job.log.heading("Success within a budget, set at a percentile of the system's own runs")
    cells: dict[tuple[str, str], Row] = {}
    for row in budgets:
        line = cells.setdefault(
            (row["agent_system"], row["unit"]), {"system": row["agent_system"], "budget": row["unit"]}
        )
        line[f"{row['percentile']}%"] = f"{row['budget']:.3g}: {row['success']:.0%}"
    job.log.table(cells.values())

    examined = list(
        Store(job.input(INDEX)).map_pairs(
            examine, dict.fromkeys(table["run_id"]), workers=job.args.workers, label="prefixes"
        )
    )
    runs = Runs(
        outcomes,
        table["total_steps"].to_numpy(float),
        task_codes(table["agent_system"]),
        assign_folds(outcomes, tasks, FOLDS, seed),
    )
    prefixes, aucs = {}, []
    for k in KS:
        rows = np.flatnonzero(runs.steps > k)
        if not too_few_outcomes(outcomes[rows], tasks[rows]):
            features = pd.DataFrame([examined[row][0][k] for row in rows])
            prefixes[k] = Prefixes(rows, Table.of(features, runs.systems[rows]))
            aucs.append(auc_rows(table, runs, k, prefixes[k], features["text_length"].to_numpy(float), seed))
    if not aucs:
        raise NotEnoughData(not_enough(f"resolved and unresolved runs of over {KS[0]} steps, in 5 tasks each", "fewer"))
    predicted, chosen = by_prediction(runs, prefixes, job.args.max_loss)
    used = [own for _, own in examined]
    rules = [
        stopping_row(*rule, runs, table, used, seed)
        for rule in (("predictor", predicted), ("step cap", by_step_cap(runs, job.args.max_loss)))
    ]
    job.write_table("early_warning.csv", aucs)
    job.write_table("stopping_rules.csv", rules)
    log_results(job, aucs, rules, chosen)
    log_caveats(job.log, loaded)
    draw(job, aucs, graded)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("early_warning.csv", "success_by_budget.csv", "stopping_rules.csv", "early_warning.png"),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
