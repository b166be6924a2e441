"""For each pair of systems: is the comparison fair, is B better, and what does it do differently?

    python experiments/53_compare.py

A is the system that was named first.
"""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from typing import Any

from data.features import FEATURE_NAMES
from data.store import INDEX, Store
from experiments.fairness import (
    MAX_VALUES,
    NO_VERDICT,
    Settings,
    account,
    differing_settings,
    differing_signs,
    other_countings,
    verdict_of,
    with_states,
)
from graphs.anti_patterns import ANTI_PATTERNS
from metrics.paired import paired_difference, paired_effects, pass_at, repeat_flip_rate, tasks_needed
from metrics.resampling import MIN_TASKS, holm, too_few_tasks
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import p_text, percent, with_interval
from trajlab.stage import Stage, add_seed
from trajlab.text import count

SEED = 42
MAX_PAIRS = 100  # those with the most shared tasks
MAX_K = 10
SMALL_EFFECT = 0.05
MAX_SETTINGS, MAX_DIFFERENCES, MAX_FLIPS = 8, 8, 5  # in the log
PHASES = ("localization_share", "patch_share", "validation_share", "loop_count", "plan_compliant", "validated_last")
PAIR = ("system_a", "system_b")
COLUMNS = {
    "comparison.csv": (
        *(
            "shared_tasks",
            "difference",
            "ci_low",
            "ci_high",
            "p_value",
            "p_corrected",
            "verdict",
            "success_a",
            "success_b",
        ),
        *(
            "only_a",
            "only_b",
            "flip_rate",
            "repeat_flip_rate_a",
            "repeat_flip_rate_b",
            "tasks_for_power",
            "tasks_for_5_points",
            "depends_on",
            "note",
        ),
    ),
    "comparison_fairness.csv": ("kind", "name", "a", "b"),
    "comparison_countings.csv": ("counting", "tasks", "difference", "p_value", "verdict"),
    "comparison_pass_at_k.csv": ("k", "pass_at_k_a", "pass_at_k_b", "pass_all_k_a", "pass_all_k_b"),
    "flipped_tasks.csv": ("task_key", "success_a", "success_b", "run_a", "run_b"),
    "behaviour_differences.csv": (
        "measure",
        "tasks",
        "mean_a",
        "mean_b",
        "difference",
        "ci_low",
        "ci_high",
        "effect_size",
        "p_corrected",
        "run_a",
        "run_b",
    ),
}

Row = dict[str, Any]
Tables = dict[str, list[Row]]


def measures_of(job: Job, runs: pd.DataFrame) -> pd.DataFrame:
    """By run. A stage that has not run leaves its measures out."""

    def table(name: str) -> pd.DataFrame | None:
        if reason := job.why_missing(name):
            job.log.say(f"The measures of {name} are not compared: {reason}.")
        return None if reason else job.read_table(name).set_index("run_id")

    by_run = runs.set_index("run_id")
    parts = [by_run[["cost", "input_tokens", "output_tokens"]]]
    if (features := table("features.csv")) is not None:
        parts.append(features[FEATURE_NAMES])  # those named *_count are shares of steps
    if (graphs := table("graph_metrics.csv")) is not None:
        parts += [graphs[list(PHASES)], graphs[list(ANTI_PATTERNS)] > 0]
    if (waste := table("waste_by_run.csv")) is not None:
        parts.append(
            waste[["redundant_steps", "rejected_steps"]].div(waste["total_steps"], axis=0).add_suffix("_share")
        )
    if (failures := table("failures.csv")) is not None:
        kinds = pd.get_dummies(failures["kind"], prefix="failed").reindex(
            by_run.index[by_run["resolved"].notna()], fill_value=False
        )
        # Kinds that need test results can be compared only where both systems' reports have them.
        undetailed = by_run["agent_system"].isin(failures["agent_system"][failures["kind"] == "no_detail"])
        kinds = kinds.drop(columns="failed_no_detail", errors="ignore").astype(float)
        kinds.loc[undetailed[kinds.index], kinds.columns.difference(["failed_no_patch", "failed_cut_off"])] = float(
            "nan"
        )
        parts.append(kinds)
    return pd.concat([part.astype(float) for part in parts], axis=1).reindex(by_run.index)


def settings_of(store: Store) -> dict[str, Settings]:

    systems: dict[str, Settings] = {}
    for run in store.headers():
        own = systems.setdefault(run.agent_system, {})
        for name, value in {"scaffold": run.scaffold, "model": run.model, **run.settings}.items():
            if len(values := own.setdefault(name, set())) <= MAX_VALUES:
                values.add(value)
    return systems


def outcomes(tables: Tables, pair: Row, first: pd.DataFrame, second: pd.DataFrame, seed: int) -> Row:

    a, b = (
        side.dropna(subset="resolved").groupby("task_key")["resolved"].agg(["sum", "count", "mean"])
        for side in (first, second)
    )
    a, b = a.align(b, join="inner", axis=0)
    differences = (b["mean"] - a["mean"]).to_numpy(float)
    row: Row = {**pair, "shared_tasks": len(a), "note": too_few_tasks(a.index.to_numpy(str)), "verdict": NO_VERDICT}
    row |= {
        "success_a": a["mean"].mean(),
        "success_b": b["mean"].mean(),
        "only_a": int((differences < 0).sum()),
        "only_b": int((differences > 0).sum()),
    }
    ends = [
        side.dropna(subset="resolved")
        .sort_values("resolved", kind="stable")
        .groupby("task_key")["run_id"]
        .agg(["first", "last"])
        for side in (first, second)
    ]
    for task, difference in zip(a.index, differences, strict=True):
        if difference:  # a run that failed on the one side, and one that did not on the other
            examples = {
                "run_a": ends[0].at[task, "first" if difference > 0 else "last"],
                "run_b": ends[1].at[task, "last" if difference > 0 else "first"],
            }
            tables["flipped_tasks.csv"].append(
                pair | {"task_key": task, "success_a": a.at[task, "mean"], "success_b": b.at[task, "mean"], **examples}
            )
    if row["note"]:
        return row
    row |= dict(zip(("difference", "ci_low", "ci_high", "p_value"), paired_difference(differences, seed), strict=True))
    row["flip_rate"] = (a["mean"] * (1 - b["mean"]) + b["mean"] * (1 - a["mean"])).mean()
    row |= {
        "tasks_for_power": tasks_needed(differences, row["difference"]),
        "tasks_for_5_points": tasks_needed(differences, SMALL_EFFECT),
    }
    counted = {
        name: (side["sum"].to_numpy(float), side["count"].to_numpy(float)) for name, side in (("a", a), ("b", b))
    }
    row |= {f"repeat_flip_rate_{name}": repeat_flip_rate(*counts) for name, counts in counted.items()}
    for k in range(1, min(MAX_K, int(max(a["count"].min(), b["count"].min()))) + 1):
        chances = {
            name: pass_at(*counts, k) if counts[1].min() >= k else (np.nan, np.nan) for name, counts in counted.items()
        }
        columns = {
            f"pass_{way}_k_{name}": own[place]
            for name, own in chances.items()
            for place, way in enumerate(("at", "all"))
        }
        tables["comparison_pass_at_k.csv"].append(pair | {"k": k, **columns})
    return row


def behaviour(pair: Row, first: pd.DataFrame, second: pd.DataFrame, measures: pd.DataFrame) -> list[Row]:

    own = [measures.loc[side["run_id"]].set_axis(side["task_key"]) for side in (first, second)]
    a, b = own[0].groupby(level=0).mean().align(own[1].groupby(level=0).mean(), join="inner", axis=0)
    rows, differences = [], b - a
    for name, mean, margin, size, p_value in zip(
        differences, *paired_effects(differences.to_numpy(float)), strict=True
    ):
        paired = differences[name].dropna()
        if len(paired) >= MIN_TASKS and not np.isnan(p_value):
            widest = 1 if max(a[name].max(), b[name].max()) <= 1 and name != "cost" else np.inf  # of two shares
            task = (paired * np.sign(mean)).idxmax()  # where it shows most
            examples = [side["run_id"][side["task_key"] == task].iloc[0] for side in (first, second)]
            row = {
                "measure": name,
                "tasks": len(paired),
                "mean_a": a[name][paired.index].mean(),
                "mean_b": b[name][paired.index].mean(),
            }
            row |= {
                "difference": mean,
                "ci_low": max(mean - margin, -widest),
                "ci_high": min(mean + margin, widest),
                "effect_size": size,
                "p_value": p_value,
            }
            rows.append(pair | row | {"run_a": examples[0], "run_b": examples[1]})
    return rows


def compare(
    tables: Tables,
    pair: Row,
    sides: list[pd.DataFrame],
    settings: dict[str, Settings],
    measures: pd.DataFrame,
    seed: int,
) -> None:

    first, second = sides
    shared = first[first["task_key"].isin(second["task_key"])], second[second["task_key"].isin(first["task_key"])]
    theirs = account(second, first)
    found = {
        "setting": differing_settings(*(settings[name] for name in pair.values())),
        "environment": differing_signs(*shared),
        "tasks": ((name, str(number), str(theirs[name])) for name, number in account(first, second).items()),
    }
    tables["comparison_fairness.csv"] += [
        pair | {"kind": kind, "name": name, "a": a, "b": b} for kind, own in found.items() for name, a, b in own
    ]
    tables["comparison.csv"].append(row := outcomes(tables, pair, *shared, seed))
    stopped = (side["state"].isin(["cut_off", "errored"]).mean() for side in shared)
    row["unfinished"] = [name for name, share in zip(pair.values(), stopped, strict=True) if share > 0.5]
    if not row["note"]:
        main, *others = countings = list(other_countings(first, second, seed))
        tables["comparison_countings.csv"] += [pair | counting for counting in countings]
        changed = (other for other in others if other["verdict"] not in (main["verdict"], NO_VERDICT))
        row["depends_on"] = "; ".join(other["counting"] for other in changed)
    tables["behaviour_differences.csv"] += behaviour(pair, *shared, measures)


def sentence(row: Row, fairness: list[Row]) -> str:
    """The system that is ahead comes first."""
    ahead, behind, sign = ("b", "a", 100) if row["difference"] >= 0 else ("a", "b", -100)
    names = row[f"system_{ahead}"], row[f"system_{behind}"]
    said = ("{} is better than {}" if row["p_corrected"] < 0.05 else "{} and {} show no clear difference").format(
        *names
    )
    low, high = sorted(sign * row[end] + 0.0 for end in ("ci_low", "ci_high"))
    doubts = ["their environments differ sharply"] * any(entry["kind"] == "environment" for entry in fairness)
    doubts += [f"most of {name}'s runs were cut off or ended in an error" for name in row["unfinished"]]
    doubts += [f"the verdict changes when counted otherwise ({row['depends_on']})"] * bool(row["depends_on"])
    return (
        f"Over {row['shared_tasks']:,} shared tasks, {said}: {percent(row[f'success_{ahead}'])} against "
        f"{percent(row[f'success_{behind}'])}, a lead of {abs(100 * row['difference']):.1f} points "
        f"[{low:.1f}, {high:.1f}], corrected {p_text(row['p_corrected'])}."
        + f" Beware: {', and '.join(doubts)}."
        * bool(doubts)
    )


def log_pair(job: Job, row: Row, own: Tables) -> None:
    job.log.heading(f"A = {row['system_a']}, B = {row['system_b']}")
    fairness = own["comparison_fairness.csv"]
    settings = [entry for entry in fairness if entry["kind"] == "setting"]
    shown = [*settings[:MAX_SETTINGS], *(entry for entry in fairness if entry["kind"] != "setting")]
    job.log.table(
        {"is it fair?": f"{entry['kind']}: {entry['name']}", "A": entry["a"], "B": entry["b"]} for entry in shown
    )
    if len(settings) > MAX_SETTINGS:
        job.log.say(f"{len(settings) - MAX_SETTINGS} more settings differ: see files/comparison_fairness.csv.")
    if row["note"]:
        job.log.say(f"No verdict: {row['note']}.")
        return
    (job.finding if row["told"] else job.log.say)(sentence(row, fairness))
    for name in ("comparison_countings.csv", "comparison_pass_at_k.csv"):
        job.log.table(
            {column: p_text(entry[column]) if column == "p_value" else entry[column] for column in COLUMNS[name]}
            for entry in own[name]
        )
    sizes = {"this difference": "tasks_for_power", f"one of {100 * SMALL_EFFECT:.0f} points": "tasks_for_5_points"}
    needed = " and ".join(f"{row[name]:,.0f} tasks for {size}" for size, name in sizes.items() if row[name] > 0)
    floors = {side: row[f"repeat_flip_rate_{side.lower()}"] for side in "AB"}
    noise = ", ".join(f"two runs of {side} on {percent(rate)}" for side, rate in floors.items() if rate >= 0)
    job.log.say(
        f"A does better on {count(row['only_a'], 'task')} and B on {row['only_b']:,}. A run of A and one of B end "
        f"differently on {percent(row['flip_rate'])} of tasks; {noise or 'without repeats, the noise floor is unknown'}"
        ". " + f"80% power needs {needed}." * bool(needed)
    )
    flips = (
        {"flipped": entry["task_key"], "A": entry["success_a"], "B": entry["success_b"]}
        for entry in own["flipped_tasks.csv"]
    )
    if own["flipped_tasks.csv"]:
        job.log.table(flips, MAX_FLIPS, "files/flipped_tasks.csv")
    held = [entry for entry in own["behaviour_differences.csv"] if entry["p_corrected"] < 0.05]
    job.log.say(
        f"{len(held)} of {len(own['behaviour_differences.csv'])} measures of behaviour differ on the same tasks, "
        f"after correction. Those named *_count are shares of a run's steps."
    )
    if held:
        rows = (
            {
                "measure": entry["measure"],
                "A": entry["mean_a"],
                "B": entry["mean_b"],
                "B - A": with_interval(entry["difference"], entry["ci_low"], entry["ci_high"]),
            }
            | {"in SDs": entry["effect_size"], "see B's run": entry["run_b"]}
            for entry in held
        )
        job.log.table(rows, MAX_DIFFERENCES, "files/behaviour_differences.csv")


def draw(job: Job, tested: list[Row]) -> None:
    shown = tested[: plots.MAX_ROWS]
    figure, axis = plots.new_figure(
        plots.title_for("Is B better than A on their shared tasks?", len(tested)),
        size=(10, plots.height_for(len(shown), 0.55)),
    )
    points, lows, highs = ([100 * row[name] for row in shown] for name in ("difference", "ci_low", "ci_high"))
    plots.dots_with_intervals(axis, points, lows, highs)
    plots.name_rows(axis, [""] * len(shown))
    axis.set_yticklabels(
        f"A: {plots.label(row['system_a'])}\nB: {plots.label(row['system_b'])} ({row['shared_tasks']:,})"
        for row in shown
    )
    axis.axvline(0, color="black", linewidth=0.8, linestyle=":")
    axis.set_xlabel("B's success minus A's, in points, with its 95% interval")
    job.write_figure("comparison.png", figure)


def run(job: Job) -> None:

    runs = with_states(job.read_table("runs.csv"))
    systems = {str(name): own for name, own in runs.groupby("agent_system", sort=False)}
    tasks = {name: set(own["task_key"]) for name, own in systems.items()}
    shared = Counter({pair: len(tasks[pair[0]] & tasks[pair[1]]) for pair in combinations(systems, 2)})
    if not (pairs := [pair for pair, _ in (+shared).most_common(MAX_PAIRS)]):
        raise NotEnoughData(
            not_enough("two systems with a shared task", f"{count(len(systems), 'system')} and no such task")
        )
    tables: Tables = {name: [] for name in COLUMNS}
    settings, measures = settings_of(Store(job.input(INDEX))), measures_of(job, runs)
    for pair in pairs:
        compare(
            tables,
            dict(zip(PAIR, pair, strict=True)),
            [systems[name] for name in pair],
            settings,
            measures,
            job.args.seed,
        )
    tested = [row for row in tables["comparison.csv"] if not row["note"]]
    for family in (tested, tables["behaviour_differences.csv"]):
        for row, corrected in zip(family, holm([row["p_value"] for row in family]), strict=True):
            row["p_corrected"] = corrected
    for place, row in enumerate(tested):
        row |= {"verdict": verdict_of(row["difference"], row["p_corrected"]), "told": place < MAX_FLIPS}
    tables["behaviour_differences.csv"].sort(key=lambda row: (row["p_corrected"] >= 0.05, row["p_value"]))
    for name, columns in COLUMNS.items():
        job.write_table(name, tables[name], (*PAIR, *columns))

    job.log.say(
        f"Pairs of systems with no shared task get no verdict: {len(shared) - len(+shared):,} of {len(shared):,}. "
        * (len(shared) > len(+shared))
        + f"Only the {MAX_PAIRS} pairs with the most shared tasks are compared. " * (len(+shared) > MAX_PAIRS)
        + "The test flips the sign of each task's difference; verdicts are corrected by Holm's rule for "
        f"{count(len(tested), 'test')}. "
        "An interval is not: it leaves out zero exactly when its own p_value is under 0.05."
    )
    if not tested:
        job.finding("No two systems share enough graded tasks for a verdict on which is better.")
    by_pair: dict[tuple[str, str], Tables] = {pair: {name: [] for name in COLUMNS} for pair in pairs}
    for name, rows in tables.items():
        for row in rows:
            by_pair[row["system_a"], row["system_b"]][name].append(row)
    for row, own in zip(tables["comparison.csv"], by_pair.values(), strict=True):
        log_pair(job, row, own)
    if tested:
        draw(job, tested)


STAGE = Stage(
    __file__,
    run,
    reads={
        "01_load": (INDEX, "runs.csv"),
        "03_features": ("features.csv",),
        "21_patterns": ("graph_metrics.csv",),
        "32_waste": ("waste_by_run.csv",),
        "51_failures": ("failures.csv",),
    },
    writes=(*COLUMNS, "comparison.png"),
    add_arguments=lambda parser: add_seed(parser, SEED),
)

if __name__ == "__main__":
    STAGE.main()
