"""Which system is better, and at what cost?

    python figures/80_leaderboard.py [--prices FILE] [--by COLUMN]

Success is a mean over tasks. Systems are ranked only in groups that were graded on the same tasks, and two ranks differ
only where stage 53's paired test tells them apart. The parts are in figures/leaderboard/, and docs/leaderboard.md
explains the tables and the price file.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from data.health import log_caveats
from figures.leaderboard import breakdowns, drawing, shown_tables, wording
from figures.leaderboard.costs import settle_costs
from figures.leaderboard.price_files import read_prices
from figures.leaderboard.ranking import Contest
from figures.leaderboard.scores import MIN_COVERAGE, Row, System, score, systems_of
from metrics.resampling import MIN_TASKS
from trajlab import manifest
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed
from trajlab.tables import read_columns, read_rows
from trajlab.text import count

SEED = 42  # of the intervals of cost and time; success and ranks do not depend on it
MAX_RANKED = 100  # Every pair is tested, so only this many systems are ranked: those with the most graded tasks.
MAX_POOLED = 2  # systems of which a finding says that their success hides unlike parts
MAX_LOGGED = 120  # rows of a table

SCORE_COLUMNS = """
    agent_system tasks success ci_low ci_high cost_per_resolved cost_per_resolved_low cost_per_resolved_high
    cost_per_attempt seconds_per_resolved seconds_per_resolved_low seconds_per_resolved_high seconds_per_attempt
    graded_runs runs_with_cost priced_runs runs_with_seconds""".split()
# Each table is written as CSV with these columns, and in a shorter form as Markdown and LaTeX.
TABLES = {
    "leaderboard": [*SCORE_COLUMNS, "ungraded_runs", "copied_runs"],
    "leaderboard_ranks": ["group", "rank_best", "rank_worst", *SCORE_COLUMNS],
    "leaderboard_breakdown": "by value agent_system tasks success ci_low ci_high".split(),
}


def checked_price_file(text: str) -> str:
    """Return the file's absolute path. It is read here so that a mistake is told before any stage has run."""
    if not text:
        return ""
    path = os.path.abspath(os.path.expanduser(text))
    read_prices(Path(path))
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prices",
        type=checked_price_file,
        metavar="FILE",
        help='prices of tokens, for runs whose logs lack a cost: CSV, TOML or JSON; remembered until --prices ""',
    )
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="break success down by this column of the task table or of runs.csv; may be repeated; "
        "default: domain, repository and the task table's columns with few values",
    )
    add_seed(parser, SEED)


def price_files(job: Job) -> list[Path]:
    """Return the price file that was named, or else the last run's, and record it for the next run."""
    file = job.args.prices
    if file is None:
        with suppress(manifest.Damaged):  # This run replaces it, and its log says that no prices were given.
            last = manifest.load(job.out, job.stage.name)
            file = last.arguments.get("prices") if last else None
    job.manifest.arguments["prices"] = file or ""
    return [Path(file)] if file else []


def overall_rows(systems: dict[str, System], seed: int) -> list[Row]:
    """Return each system's score on all of its own tasks. The order is alphabetical, since it is no ranking."""
    rows = []
    for name in sorted(systems, key=str.casefold):
        system = systems[name]
        row = score(system, system.graded, seed)
        row["ungraded_runs"] = len(system.runs) - row["graded_runs"]
        row["copied_runs"] = sum(bool(run["copy_of"]) for run in system.runs)
        rows.append(row)
    return rows


def hold_contest(job: Job, systems: dict[str, System]) -> Contest:
    most_tasks_first = sorted(systems.values(), key=lambda system: (-len(system.graded), system.name))
    contest = Contest(most_tasks_first[:MAX_RANKED])
    has_comparisons = not job.why_missing("comparison.csv")
    contest.test_pairs(read_rows(job.input("comparison.csv")) if has_comparisons else [])
    return contest


def boards_of(contest: Contest, systems: dict[str, System], seed: int) -> list[list[Row]]:
    """Return each group's scores on its shared tasks, the highest success first."""
    boards = []
    for number, group in enumerate(contest.groups(), 1):
        board = [
            {"group": number, **contest.possible_ranks(name, group), **score(systems[name], group.tasks, seed)}
            for name in group.systems
        ]
        boards.append(sorted(board, key=lambda row: (-row["success"], row["agent_system"])))
    return boards


def publish(job: Job, name: str, rows: Sequence[Row], shown: Sequence[Row]) -> None:
    """Write a table in its three formats, and show it in the log."""
    job.write_table(f"{name}.csv", rows, TABLES[name])
    job.log.table(shown, MAX_LOGGED, f"files/{name}.csv")
    if shown:
        job.output(f"{name}.md").write_text(shown_tables.markdown(shown), encoding="utf-8")
        job.output(f"{name}.tex").write_text(shown_tables.latex(shown), encoding="utf-8")


def report_ranks(job: Job, boards: list[list[Row]], contest: Contest, systems: int) -> None:
    job.log.heading("Ranks, on shared tasks")
    rows = [row for board in boards for row in board]
    publish(job, "leaderboard_ranks", rows, shown_tables.ranked(rows))
    job.log.say(
        f"A group's systems were all graded on the same tasks, {MIN_TASKS} or more. Compare only within a group. "
        "A rank such as 1-3 means that the data cannot tell those places apart. Each pair is tested as in stage 53, on "
        f"all tasks that the two share, with Holm's correction: {len(contest.wins):,} of "
        f"{count(len(contest.pairs), 'pair')} clearly differ. A paired test can tell two systems apart even where "
        "their intervals overlap. Stage 53 also says whether a comparison is fair."
    )
    if other_wins := wording.wins_between_groups(boards, contest.wins):
        job.log.table(other_wins, MAX_LOGGED)
    if systems > MAX_RANKED:
        job.finding(f"Only the {MAX_RANKED} of {systems:,} systems with the most graded tasks are ranked.")


def report_overall(job: Job, overall: list[Row]) -> None:
    job.log.heading("Each system on all of its own tasks (no ranking)")
    publish(job, "leaderboard", overall, shown_tables.overall(overall))
    job.log.say(
        "Each task counts once, however often it was tried. Ungraded runs count in neither success nor cost. Graded "
        "runs without steps count, and so do copies, as in stage 53. Cost and time per resolved task include the "
        f"failed attempts. They need a resolved task, and a value for {MIN_COVERAGE:.0%} of the runs. ~ marks one that "
        "rests on prices, or on only the runs that have a value."
    )


def report_breakdowns(job: Job, overall: list[Row], systems: dict[str, System], runs: list[Row]) -> None:
    task_rows = []
    if not job.why_missing("tasks.csv"):  # An output folder of an earlier release has none.
        file = job.input("tasks.csv")
        # As numbers, the versions 3.1 and 3.10 would be one value.
        task_rows = read_rows(file, text=read_columns(file))
    columns = breakdowns.choose_columns(job.args.by, runs, task_rows)
    by_name = {row["agent_system"]: row for row in overall}
    splits = [breakdowns.breakdown(column, columns[column], systems[name]) for column in columns for name in by_name]
    rows = [part for parts in splits for part in parts]

    job.log.heading("Breakdowns, each system on its own tasks")
    clearest: dict[str, list[Row]] = {}
    for parts in breakdowns.uneven(splits):
        clearest.setdefault(parts[0]["agent_system"], parts)
    for name in list(clearest)[:MAX_POOLED]:
        job.finding(wording.pooling(by_name[name], clearest[name]), Rank.SECONDARY)
    publish(job, "leaderboard_breakdown", rows, shown_tables.broken_down(rows))
    job.log.say("--by COLUMN chooses any column of the task table or of runs.csv.")


def report_costs(job: Job, accounts: list[Row], price_file: Path | None) -> None:
    if not accounts:
        return
    job.log.heading("Runs whose logs lack a cost")
    if price_file:
        priced = sum(account["priced"] for account in accounts)
        lacking = sum(account["runs without cost"] for account in accounts)
        sentence = f"{price_file.name} prices {priced:,} of the {count(lacking, 'graded run')} whose logs lack a cost."
        job.finding(sentence, Rank.DETAIL if priced == lacking else Rank.NORMAL)
    job.log.table(accounts, MAX_LOGGED)
    if price_file:
        job.log.say(
            "Prices are for a million tokens. Where cached tokens are not logged or have no price, all input is "
            "charged in full, which may be several times the real bill. A logged cost is never replaced."
        )
    else:
        job.log.say(
            "A logged cost of 0 counts as none. --prices FILE fills in costs from tokens (docs/leaderboard.md)."
        )


def run(job: Job) -> None:
    runs = read_rows(job.input("runs.csv"))
    price_file = next(iter(price_files(job)), None)
    systems = systems_of(runs)
    graded = [run for system in systems.values() for run in system.runs_on(system.graded)]
    if not graded:
        raise NotEnoughData(not_enough("a run with a known outcome", 0))
    accounts = settle_costs(graded, read_prices(price_file) if price_file else [])

    overall = overall_rows(systems, job.args.seed)
    contest = hold_contest(job, systems)
    boards = boards_of(contest, systems, job.args.seed)
    warnings = {name: warning for name, system in systems.items() if (warning := wording.warning_on(system))}

    job.finding(wording.answer(overall, boards, contest.wins, warnings), Rank.HEADLINE)
    report_ranks(job, boards, contest, len(systems))
    report_overall(job, overall)
    report_breakdowns(job, overall, systems, runs)
    report_costs(job, accounts, price_file)
    if warnings:
        job.log.heading("Marked † in the figure")
        job.log.bullets(f"{warning}." for warning in warnings.values())
    log_caveats(job.log, runs)

    ranked = {row["agent_system"] for board in boards for row in board}
    unranked = [row for row in overall if row["agent_system"] not in ranked]
    job.write_figure("leaderboard.png", drawing.leaderboard(boards, unranked, set(warnings)))
    if cost_figure := drawing.success_against_cost(boards, overall):
        job.write_figure("success_against_cost.png", cost_figure)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv", "tasks.csv"), "53_compare": ("comparison.csv",)},
    writes=(
        *(f"{name}.{suffix}" for name in TABLES for suffix in ("csv", "md", "tex")),
        "leaderboard.png",
        "success_against_cost.png",
    ),
    add_arguments=add_arguments,
    watches=price_files,
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
