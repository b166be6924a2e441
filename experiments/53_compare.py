"""For each pair of systems: is the comparison fair, is B better, and what does it do differently?

    python experiments/53_compare.py

A is the system that was named first. The two are compared task by task, on the tasks that both ran. The significance
level is ALPHA, in metrics/resampling.py. The checks of fairness are in experiments/fairness.py, and the log's wording
and the figure in experiments/comparison/.
"""

from __future__ import annotations

import math
from collections import Counter
from itertools import combinations
from typing import Any

from data.features import FEATURE_NAMES
from data.health import log_caveats
from data.record import CONTENT_KEY
from data.store import INDEX, Store
from experiments import fairness
from experiments.comparison import wording
from experiments.comparison.drawing import draw as draw
from experiments.comparison.wording import sentence as sentence
from experiments.fairness import NO_VERDICT, Settings, tally, verdict_of
from experiments.fairness import settings_of as settings_of
from graphs.anti_patterns import ANTI_PATTERNS
from metrics.paired import (
    Repeats,
    bounded_interval,
    paired_effects,
    pass_at,
    repeat_flip_rate,
    success_difference,
    tasks_needed,
)
from metrics.resampling import ALPHA, MIN_TASKS, holm, too_few_tasks
from trajlab.errors import NotEnoughData, UserError, not_enough
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed
from trajlab.text import count

SEED = 42  # no test here is random, so the seed has no effect
MAX_PAIRS = 100  # the pairs with the most shared tasks are compared
MAX_K = 10  # the largest k of pass@k
SMALL_EFFECT = 0.05  # a difference in success for which the log also gives the number of tasks needed
MAX_NAMED = 3  # pairs that the findings name for having no clear difference, or for not being paired
MAX_SETTINGS = 8  # this and the next two limit a pair's tables in the log
MAX_DIFFERENCES = 8
MAX_FLIPS = 5

# The earlier stages' tables that hold measures of behaviour. The stage does without those that are missing.
MEASURES = {
    "03_features": "features.csv",
    "21_patterns": "graph_metrics.csv",
    "32_waste": "waste_by_run.csv",
    "51_failures": "failures.csv",
}
# The columns of graph_metrics.csv that are compared, besides the anti-patterns.
PHASES = ("localization_share", "patch_share", "validation_share", "loop_count", "plan_compliant", "validated_last")

# Every table starts with the columns of PAIR, and goes on with its own.
PAIR = ("system_a", "system_b")
_COLUMN_WORDS = {
    "comparison.csv": """
        shared_tasks difference ci_low ci_high p_value p_corrected verdict success_a success_b only_a only_b
        flip_rate repeat_flip_rate_a repeat_flip_rate_b tasks_for_power tasks_for_5_points depends_on note""",
    "comparison_fairness.csv": "kind name a b",
    "comparison_countings.csv": "counting tasks difference p_value verdict p_corrected",
    "comparison_pass_at_k.csv": "k pass_at_k_a pass_at_k_b pass_all_k_a pass_all_k_b",
    "flipped_tasks.csv": "task_key success_a success_b run_a run_b",
    "behaviour_differences.csv": """
        measure tasks mean_a mean_b difference ci_low ci_high effect_size p_corrected run_a run_b""",
}
COLUMNS = {name: tuple(words.split()) for name, words in _COLUMN_WORDS.items()}

Row = dict[str, Any]
Tables = dict[str, list[Row]]  # the rows of each file in COLUMNS


def tables_of_measures(job: Job) -> dict[str, pd.DataFrame]:
    """Return those tables of MEASURES that are up to date, indexed by run. The log names the others."""
    tables = {}
    not_run = []
    for stage, name in MEASURES.items():
        try:
            lack_of_data = job.why_lacking(name)
        except UserError:  # The table is unmade or out of date, as after --quick.
            not_run.append(stage)
            continue
        if lack_of_data:
            job.log.say(f"The measures of {name} are not compared: {lack_of_data}.")
        else:
            tables[name] = job.read_table(name).set_index("run_id")
    if not_run:
        job.log.say(
            f"Not compared: the measures of behaviour from {', '.join(not_run)}, whose results are missing or out of "
            "date. The verdicts on success do not need them. A run without --quick and --stages adds them."
        )
    return tables


def failure_measures(failures: pd.DataFrame, by_run: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each kind of failure and a row for each graded run, with 1 where it failed that way."""
    graded_ids = by_run.index[by_run["resolved"].notna()]
    kinds = pd.get_dummies(failures["kind"], prefix="failed").reindex(graded_ids, fill_value=False)
    kinds = kinds.drop(columns="failed_no_detail", errors="ignore").astype(float)

    # The kinds that need results by test are unknown for a system whose reports do not always have them.
    systems_without_detail = failures["agent_system"][failures["kind"] == "no_detail"]
    lacks_detail = by_run["agent_system"].isin(systems_without_detail)
    needs_detail = kinds.columns.difference(["failed_no_patch", "failed_cut_off"])
    kinds.loc[lacks_detail[kinds.index], needs_detail] = np.nan
    return kinds


def measures_of(job: Job, runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each run and a column for each measure of behaviour, from those stages that have run."""
    by_run = runs.set_index("run_id")
    tables = tables_of_measures(job)
    features = tables.get("features.csv")
    graphs = tables.get("graph_metrics.csv")
    waste = tables.get("waste_by_run.csv")
    failures = tables.get("failures.csv")

    parts = [by_run[["cost", "input_tokens", "output_tokens"]]]
    if features is not None:
        parts.append(features[FEATURE_NAMES])
    if graphs is not None:
        parts.append(graphs[list(PHASES)])
        parts.append(graphs[list(ANTI_PATTERNS)] > 0)
    if waste is not None:
        shares = waste[["redundant_steps", "rejected_steps"]].div(waste["total_steps"], axis=0)
        parts.append(shares.add_suffix("_share"))
    if failures is not None:
        parts.append(failure_measures(failures, by_run))
    return pd.concat([part.astype(float) for part in parts], axis=1).reindex(by_run.index)


def results_by_task(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each graded task of one system: successes, attempts, their ratio, and its worst and best run."""
    graded = runs[["task_key", "run_id", "resolved"]].dropna(subset="resolved")
    worst_first = graded.sort_values("resolved", kind="stable")
    by_task = worst_first.astype({"run_id": object}).groupby("task_key")  # Plain strings are quicker to pick from.
    columns = {
        "successes": by_task["resolved"].sum(),
        "attempts": by_task["resolved"].count(),
        "success": by_task["resolved"].mean(),
        "worst_run": by_task["run_id"].first(),
        "best_run": by_task["run_id"].last(),
    }
    return pd.DataFrame(columns)


def flipped_rows(pair: Row, a: pd.DataFrame, b: pd.DataFrame) -> list[Row]:
    """Return the tasks on which success differs, each with a win of the better system and a loss of the other."""
    is_b_better = b["success"] > a["success"]
    columns = {
        "task_key": a.index,
        "success_a": a["success"],
        "success_b": b["success"],
        "run_a": a["worst_run"].where(is_b_better, a["best_run"]),
        "run_b": b["best_run"].where(is_b_better, b["worst_run"]),
    }
    flipped = pd.DataFrame(columns)[a["success"] != b["success"]]
    return [pair | dict(zip(columns, cells, strict=True)) for cells in flipped.to_numpy()]


def pass_at_k_rows(pair: Row, a: pd.DataFrame, b: pd.DataFrame) -> list[Row]:
    """Return pass@k and pass^k for each k. A system has them only if it tried every task at least k times."""
    largest_k = min(MAX_K, int(max(a["attempts"].min(), b["attempts"].min())))
    rows = []
    for k in range(1, largest_k + 1):
        row = {**pair, "k": k}
        for side, tasks in (("a", a), ("b", b)):
            any_passes = all_pass = np.nan
            if tasks["attempts"].min() >= k:
                any_passes, all_pass = pass_at(*tally(tasks), k)
            row[f"pass_at_k_{side}"] = any_passes
            row[f"pass_all_k_{side}"] = all_pass
        rows.append(row)
    return rows


def outcomes(tables: Tables, pair: Row, first: pd.DataFrame, second: pd.DataFrame, seed: int) -> Row:
    """Return the pair's row of comparison.csv, and add its flipped tasks and its pass@k to `tables`.

    `first` and `second` are the runs of A and of B. The verdict is filled in later, once all pairs are tested.
    """
    a, b = results_by_task(first).align(results_by_task(second), join="inner", axis=0)
    differences = (b["success"] - a["success"]).to_numpy(float)
    row: Row = {
        **pair,
        "shared_tasks": len(a),
        "note": too_few_tasks(a.index.to_numpy(str)),
        "verdict": NO_VERDICT,
        "success_a": a["success"].mean(),
        "success_b": b["success"].mean(),
        "only_a": int((differences < 0).sum()),
        "only_b": int((differences > 0).sum()),
    }
    tables["flipped_tasks.csv"] += flipped_rows(pair, a, b)
    if row["note"]:
        return row

    row["difference"], row["ci_low"], row["ci_high"], row["p_value"] = success_difference(tally(a), tally(b))
    # This is the chance that a run of A and a run of B end differently on the same task.
    row["flip_rate"] = (a["success"] * (1 - b["success"]) + b["success"] * (1 - a["success"])).mean()
    row["tasks_for_power"] = tasks_needed(differences, row["difference"])
    row["tasks_for_5_points"] = tasks_needed(differences, SMALL_EFFECT)
    for side, tasks in (("a", a), ("b", b)):
        row[f"repeat_flip_rate_{side}"] = repeat_flip_rate(*tally(tasks))
    tables["comparison_pass_at_k.csv"] += pass_at_k_rows(pair, a, b)
    return row


def summary_by_task(
    runs: pd.DataFrame, measures: pd.DataFrame, tasks: list[str]
) -> tuple[pd.DataFrame, Floats, Floats]:
    """Return, for each task and measure, the mean, the number of runs, and their squared distances from the mean."""
    by_task = measures.loc[runs["run_id"]].set_axis(runs["task_key"]).groupby(level=0)
    counts = by_task.count().loc[tasks].to_numpy(float)
    variances = by_task.var(ddof=0).loc[tasks].to_numpy(float)
    return by_task.mean().loc[tasks], counts, counts * variances


def effect_interval(values: pd.Series[float], differences: pd.Series[float], margin: float) -> tuple[float, float]:
    """Return the interval of a measure's mean difference. `values` holds the measure for every run."""
    low = differences.mean() - margin
    high = differences.mean() + margin
    if values.isin([0, 1]).all():
        # An event may be so rare that the sample shows too little spread, as with success itself.
        padded_low, padded_high = bounded_interval(np.asarray(differences, float))
        low = min(low, padded_low)
        high = max(high, padded_high)
    is_share = values.name != "cost" and values.between(0, 1).all()
    bound = 1 if is_share else np.inf
    return max(low, -bound), min(high, bound)


def behaviour(pair: Row, first: pd.DataFrame, second: pd.DataFrame, measures: pd.DataFrame) -> list[Row]:
    """Return a row for each measure that varies between A and B, and that both have on enough of the same tasks."""
    first = fairness.with_behaviour(first)
    second = fairness.with_behaviour(second)
    tasks = sorted(set(first["task_key"].tolist()) & set(second["task_key"].tolist()))
    if not tasks:
        return []
    a, runs_a, squares_a = summary_by_task(first, measures, tasks)
    b, runs_b, squares_b = summary_by_task(second, measures, tasks)
    differences = b - a
    effects = paired_effects(differences.to_numpy(float), Repeats(runs_a, runs_b, squares_a + squares_b))
    values = measures.loc[pd.concat([first["run_id"], second["run_id"]])]
    rows = []
    for name, mean, margin, effect_size, p_value in zip(differences.columns, *effects, strict=True):
        paired = differences[name].dropna()
        if len(paired) < MIN_TASKS or np.isnan(p_value):
            continue
        low, high = effect_interval(values[name].dropna(), paired, margin)
        clearest_task = (paired * np.sign(mean)).idxmax()
        row = {
            **pair,
            "measure": name,
            "tasks": len(paired),
            "mean_a": a[name][paired.index].mean(),
            "mean_b": b[name][paired.index].mean(),
            "difference": mean,
            "ci_low": low,
            "ci_high": high,
            "effect_size": effect_size,
            "p_value": p_value,
            "run_a": first["run_id"][first["task_key"] == clearest_task].iloc[0],
            "run_b": second["run_id"][second["task_key"] == clearest_task].iloc[0],
        }
        rows.append(row)
    return rows


def compare(
    tables: Tables,
    pair: Row,
    sides: list[pd.DataFrame],
    settings: dict[str, Settings],
    measures: pd.DataFrame,
    seed: int,
) -> None:
    """Add one pair's rows to every table. `pair` names A and B, and `sides` holds all the runs of each."""
    first, second = sides
    tasks_a = first["task_key"].astype(object)  # On pandas' own strings, `isin` is many times slower.
    tasks_b = second["task_key"].astype(object)
    shared_a = first[tasks_a.isin(tasks_b)]
    shared_b = second[tasks_b.isin(tasks_a)]

    differences = {
        "setting": fairness.differing_settings(settings[pair["system_a"]], settings[pair["system_b"]]),
        "environment": fairness.differing_signs(shared_a, shared_b),
        "tasks": fairness.tasks_by_state(first, second),
    }
    for kind, entries in differences.items():
        for name, a, b in entries:
            tables["comparison_fairness.csv"].append({**pair, "kind": kind, "name": name, "a": a, "b": b})

    row = outcomes(tables, pair, shared_a, shared_b, seed)
    row["in_doubt"] = {
        pair["system_a"]: fairness.runs_in_doubt(first),
        pair["system_b"]: fairness.runs_in_doubt(second),
    }
    row["unfinished"] = []
    for system, runs in ((pair["system_a"], shared_a), (pair["system_b"], shared_b)):
        if fairness.is_mostly_unfinished(runs):
            row["unfinished"].append(system)
    if not row["note"]:
        row["countings"] = [{**pair, **counting} for counting in fairness.other_countings(shared_a, shared_b, seed)]
        tables["comparison_countings.csv"] += row["countings"]
    tables["comparison.csv"].append(row)
    tables["behaviour_differences.csv"] += behaviour(pair, shared_a, shared_b, measures)


def shared_task_counts(systems: dict[str, pd.DataFrame]) -> Counter[tuple[str, str]]:
    """Count the tasks that both systems of a pair ran. A pair without any is left out."""
    tasks = {system: set(runs["task_key"]) for system, runs in systems.items()}
    counts: Counter[tuple[str, str]] = Counter()
    for a, b in combinations(systems, 2):
        shared = tasks[a] & tasks[b]
        if shared:
            counts[a, b] = len(shared)
    return counts


def log_refused_pairings(job: Job, systems: dict[str, pd.DataFrame], shared: Counter[tuple[str, str]]) -> None:
    """Say where two systems use the same ids for different tasks, whose runs are therefore not paired."""
    ids = {system: set(runs["instance_id"]) for system, runs in systems.items()}
    renamed = {system for system, runs in systems.items() if runs["task_key"].str.contains(CONTENT_KEY).any()}
    suspects = [(a, b) for a, b in combinations(systems, 2) if {a, b} & renamed and not ids[a].isdisjoint(ids[b])]
    told = 0
    for a, b in suspects[:MAX_PAIRS]:
        different = fairness.ids_of_different_tasks(systems[a], systems[b])
        if different:
            say = job.finding if told < MAX_NAMED else job.log.say
            say(wording.refusal(a, b, different, shared[a, b]))
            told += 1


def add_corrected_p(rows: list[Row]) -> None:
    """Correct the rows' p-values by Holm's rule, as one family of tests."""
    corrected = holm([row["p_value"] for row in rows])
    for row, p_corrected in zip(rows, corrected, strict=True):
        row["p_corrected"] = p_corrected


def add_verdicts(tested: list[Row]) -> None:
    """Give each tested pair its corrected verdict, and name the ways of counting runs that would change it."""
    add_corrected_p(tested)
    fairness.correct_countings([row["countings"] for row in tested])
    for row in tested:
        row["verdict"] = verdict_of(row["difference"], row["p_corrected"])
        row["depends_on"] = "; ".join(fairness.dissenting_countings(row["countings"]))


def log_pair(job: Job, row: Row, own: Tables) -> None:
    """Write one pair's part of the log. `row` is its row of comparison.csv, and `own` its rows of every table."""
    pair_tables = own
    job.log.heading(f"A = {row['system_a']}, B = {row['system_b']}")
    wording.log_fairness(job.log, pair_tables["comparison_fairness.csv"], MAX_SETTINGS)
    if row["note"]:
        job.log.say(f"No verdict: {row['note']}.")
        return
    job.log.say(sentence(row, pair_tables["comparison_fairness.csv"]))
    for name in ("comparison_countings.csv", "comparison_pass_at_k.csv"):
        wording.log_columns(job.log, pair_tables[name], COLUMNS[name])
    wording.log_noise_and_power(job.log, row, SMALL_EFFECT)
    wording.log_flips(job.log, pair_tables["flipped_tasks.csv"], MAX_FLIPS)
    wording.log_behaviour(job.log, pair_tables["behaviour_differences.csv"], MAX_DIFFERENCES)


def log_pairs(job: Job, tables: Tables) -> None:
    tables_by_pair: dict[tuple[str, str], Tables] = {}
    for row in tables["comparison.csv"]:
        tables_by_pair[row["system_a"], row["system_b"]] = {name: [] for name in tables}
    for name, rows in tables.items():
        for row in rows:
            tables_by_pair[row["system_a"], row["system_b"]][name].append(row)
    for row in tables["comparison.csv"]:
        log_pair(job, row, tables_by_pair[row["system_a"], row["system_b"]])


def run(job: Job) -> None:
    runs = fairness.with_states(job.read_table("runs.csv"))
    systems = {str(system): system_runs for system, system_runs in runs.groupby("agent_system", sort=False)}
    shared = shared_task_counts(systems)
    if not shared:
        log_refused_pairings(job, systems, shared)
        has = f"{count(len(systems), 'system')} and no such task"
        raise NotEnoughData(not_enough("two systems with a shared task", has))
    store = Store(job.input(INDEX))
    settings = fairness.settings_by_system(store.map_headers(job, fairness.settings_of_run, label="settings"))
    measures = measures_of(job, runs)

    tables: Tables = {name: [] for name in COLUMNS}
    for (a, b), _ in shared.most_common(MAX_PAIRS):
        compare(tables, {"system_a": a, "system_b": b}, [systems[a], systems[b]], settings, measures, job.args.seed)

    # The verdicts are one family of tests, and the measures of behaviour, over all pairs, are another.
    tested = [row for row in tables["comparison.csv"] if not row["note"]]
    add_verdicts(tested)
    add_corrected_p(tables["behaviour_differences.csv"])
    tables["behaviour_differences.csv"].sort(key=lambda row: (row["p_corrected"] >= ALPHA, row["p_value"]))

    for name, columns in COLUMNS.items():
        job.write_table(name, tables[name], (*PAIR, *columns))

    for finding in wording.findings(tested, tables["comparison_fairness.csv"], MAX_NAMED):
        job.finding(finding, Rank.SECONDARY)  # Stage 80 sums the pairs up in one sentence.
    log_refused_pairings(job, systems, shared)
    wording.log_method(job.log, math.comb(len(systems), 2), len(shared), MAX_PAIRS, len(tested))
    log_pairs(job, tables)
    log_caveats(job.log, runs)
    if tested:
        draw(job, tested)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv"), **{stage: (name,) for stage, name in MEASURES.items()}},
    writes=(*COLUMNS, "comparison.png"),
    add_arguments=lambda parser: add_seed(parser, SEED),
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
