"""Is a comparison of two systems fair? What else differs between them, and what became of every task.

`first` belongs to system A and `second` to system B. A difference is given as its name, A's value and B's value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from data.doubts import failed_checks
from data.exits import errored, was_cut_off
from data.health import SIGNS
from data.record import Run
from data.store import Store
from metrics.paired import Tally, success_p
from metrics.resampling import ALPHA, MIN_TASKS, holm
from trajlab.lazy import np, pd
from trajlab.text import shorten

NO_VERDICT = "no verdict"
MAX_VALUES = 3  # a setting with more values, such as an image's name, belongs to the task and not to the system
SHARP = 0.25  # two environments differ sharply if the shares of runs with a sign of trouble are this far apart
STATES = ("complete", "cut_off", "errored", "ungraded")  # of a run, from the best to the worst

Settings = dict[str, set[Any]]  # the values that each setting takes in one system's runs


def settings_of_run(run: Run) -> tuple[str, dict[str, Any]]:
    """Return the run's system and its settings, the scaffold and the model among them."""
    return run.agent_system, {"scaffold": run.scaffold, "model": run.model, **run.settings}


def settings_by_system(runs: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Settings]:
    """Gather the results of `settings_of_run`. One value past MAX_VALUES is kept, which rules a setting out."""
    systems: dict[str, Settings] = {}
    for system, run_settings in runs:
        settings = systems.setdefault(system, {})
        for name, value in run_settings.items():
            values = settings.setdefault(name, set())
            if len(values) <= MAX_VALUES:
                values.add(value)
    return systems


def settings_of(store: Store) -> dict[str, Settings]:
    """Return each system's settings, for use in a script. Stage 53 gets them from the parallel map."""
    return settings_by_system(map(settings_of_run, store.headers()))


def _listed(values: set[Any]) -> str:
    return shorten(", ".join(sorted(map(str, values))), 60)


def differing_settings(first: Settings, second: Settings) -> Iterator[tuple[str, str, str]]:
    """Yield the settings that both systems log and that differ, with the model and the scaffold first."""
    logged_by_both = first.keys() & second.keys()
    for name in sorted(logged_by_both, key=lambda name: (name not in ("scaffold", "model"), name)):
        belongs_to_system = len(first[name]) <= MAX_VALUES and len(second[name]) <= MAX_VALUES
        if belongs_to_system and first[name] != second[name]:
            yield name, _listed(first[name]), _listed(second[name])


def with_behaviour(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs whose steps are all known. The others count in success rates, but show no behaviour."""
    return runs[runs["detail"] == "full"]


def ids_of_different_tasks(first: pd.DataFrame, second: pd.DataFrame) -> list[str]:
    """Return the ids that both systems use, but for tasks which stage 01 found to be different."""
    # A table from before `domain` was a column has only the id to go by.
    id_columns = [column for column in ("domain", "instance_id") if column in first]
    columns = [*id_columns, "task_key"]
    both = first[columns].drop_duplicates().merge(second[columns].drop_duplicates(), on=id_columns)
    both["is_same"] = both["task_key_x"] == both["task_key_y"]
    has_same_task = both.groupby(id_columns)["is_same"].any().reset_index()
    different = has_same_task[~has_same_task["is_same"]]
    return ["/".join(filter(None, parts)) for parts in different[id_columns].to_numpy()]


def differing_signs(first: pd.DataFrame, second: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield the signs of a broken environment that are far more common in one system's runs than in the other's."""
    first = with_behaviour(first)
    second = with_behaviour(second)
    columns = [f"{sign}_steps" for sign in SIGNS]
    for column in [*columns, "unstarted_tests"]:
        share_a = (first[column] > 0).mean()
        share_b = (second[column] > 0).mean()
        if abs(share_a - share_b) >= SHARP:
            yield f"runs with {column.replace('_', ' ')}", f"{share_a:.0%}", f"{share_b:.0%}"


def _state_of(exit_status: str) -> str:
    if was_cut_off(exit_status):
        return "cut_off"
    if errored(exit_status):
        return "errored"
    return "complete"


def with_states(runs: pd.DataFrame) -> pd.DataFrame:
    """Add the column `state`, one of STATES. A run without an outcome is "ungraded", however it ended."""
    state_by_status = {status: _state_of(status) for status in set(runs["exit_status"])}
    states = runs["exit_status"].map(state_by_status)
    return runs.assign(state=states.where(runs["resolved"].notna(), "ungraded"))


def is_mostly_unfinished(runs: pd.DataFrame) -> bool:
    return bool(runs["state"].isin(["cut_off", "errored"]).mean() > 0.5)


def runs_in_doubt(runs: pd.DataFrame) -> int:
    """Count the runs that failed a reading check. A table from before the checks existed has none."""
    if "doubt" not in runs:
        return 0
    return sum(int(number) for cell, number in runs["doubt"].value_counts().items() if failed_checks({"doubt": cell}))


def account(own: pd.DataFrame, other: pd.DataFrame) -> dict[str, int]:
    """Count one system's tasks in each state. `own` holds its runs, and `other` those of the other system.

    A task with several attempts takes the best state among them. A task that only the other system ran is "missing".
    """
    runs = own
    best_places = runs["state"].map(STATES.index).groupby(runs["task_key"]).min()
    counts = {state: int((best_places == place).sum()) for place, state in enumerate(STATES)}
    counts["missing"] = len(set(other["task_key"].tolist()) - set(runs["task_key"].tolist()))
    return counts


def tasks_by_state(first: pd.DataFrame, second: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield each state, with the number of tasks that each system has in it."""
    counts_a = account(first, second)
    counts_b = account(second, first)
    for state in counts_a:
        yield state, str(counts_a[state]), str(counts_b[state])


def verdict_of(difference: float, p_value: float) -> str:
    """Return the verdict on a difference in success, which is B's minus A's."""
    if p_value < ALPHA:
        return "B better" if difference > 0 else "A better"
    return "no clear difference"


def tally(tasks: pd.DataFrame) -> Tally:
    """Return the tally of a table that has a row for each task, with its `successes` and `attempts`."""
    return Tally(tasks["successes"].to_numpy(float), tasks["attempts"].to_numpy(float))


def _count_by_task(outcomes: pd.Series[float], tasks: pd.Series[str]) -> pd.DataFrame:
    by_task = outcomes.groupby(tasks)
    return pd.DataFrame({"successes": by_task.sum(), "attempts": by_task.count()})


def _tasks_by_counting(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return one system's successes and attempts on each task, under each way of counting its runs."""
    resolved = runs["resolved"]
    countings = {
        "graded runs of shared tasks": resolved,
        "ungraded as failed": resolved.fillna(0),
        "ungraded as resolved": resolved.fillna(1),
        "without errored and cut-off runs": resolved.where(runs["state"] == "complete"),
    }
    return {name: _count_by_task(outcomes.dropna(), runs["task_key"]) for name, outcomes in countings.items()}


def other_countings(first: pd.DataFrame, second: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the uncorrected verdict under each way of counting runs. The first is the way of the main comparison.

    A task that one system never attempted says nothing about it, so no counting includes it. The seed has no effect.
    """
    countings_b = _tasks_by_counting(second)
    for name, tasks_a in _tasks_by_counting(first).items():
        a, b = map(tally, tasks_a.align(countings_b[name], join="inner", axis=0))
        tasks = len(a.attempts)
        mean = float((b.shares - a.shares).mean()) if tasks else np.nan
        p_value = np.nan
        verdict = NO_VERDICT
        if tasks >= MIN_TASKS:
            p_value = success_p(a, b)
            verdict = verdict_of(mean, p_value)
        yield {"counting": name, "tasks": tasks, "difference": mean, "p_value": p_value, "verdict": verdict}


def correct_countings(countings_by_pair: list[list[dict[str, Any]]]) -> None:
    """Correct each counting's verdicts for the number of pairs, as the main verdicts are, so that they compare.

    Where a counting leaves a pair too few tasks, its main p-value stands in, so the number of tests stays the same.
    """
    main_p_values = np.array([countings[0]["p_value"] for countings in countings_by_pair])
    for same_counting in zip(*countings_by_pair, strict=True):
        p_values = np.array([counting["p_value"] for counting in same_counting])
        corrected = holm(np.where(np.isnan(p_values), main_p_values, p_values))
        for counting, p_corrected in zip(same_counting, corrected, strict=True):
            if counting["verdict"] != NO_VERDICT:
                counting["p_corrected"] = p_corrected
                counting["verdict"] = verdict_of(counting["difference"], p_corrected)


def dissenting_countings(countings: list[dict[str, Any]]) -> list[str]:
    """Name the ways of counting, among those from `other_countings`, that give another verdict than the main one."""
    main, *others = countings
    return [other["counting"] for other in others if other["verdict"] not in (main["verdict"], NO_VERDICT)]
