"""What else differs between two systems, and what became of every task."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from data.exits import errored, was_cut_off
from data.health import SIGNS
from metrics.paired import sign_flip_p
from metrics.resampling import ALPHA, MIN_TASKS
from trajlab.lazy import np, pd
from trajlab.text import shorten

NO_VERDICT = "no verdict"
MAX_VALUES = 3  # a setting with more, such as an image's name, belongs to the task
SHARP = 0.25  # between two shares of runs

Settings = dict[str, set[Any]]


def differing_settings(first: Settings, second: Settings) -> Iterator[tuple[str, str, str]]:
    """Of those that both systems log."""
    for name in sorted(first.keys() & second.keys(), key=lambda name: (name not in ("scaffold", "model"), name)):
        if first[name] != second[name] and max(len(first[name]), len(second[name])) <= MAX_VALUES:
            a, b = (shorten(", ".join(sorted(map(str, side[name]))), 60) for side in (first, second))
            yield name, a, b


def differing_signs(first: pd.DataFrame, second: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    for column in (*(f"{sign}_steps" for sign in SIGNS), "unstarted_tests"):
        a, b = ((side[column] > 0).mean() for side in (first, second))
        if abs(a - b) >= SHARP:
            yield f"runs with {column.replace('_', ' ')}", f"{a:.0%}", f"{b:.0%}"


def with_states(runs: pd.DataFrame) -> pd.DataFrame:
    """Each run is in the first state that fits it."""
    states = {
        status: "cut_off" if was_cut_off(status) else "errored" if errored(status) else "complete"
        for status in set(runs["exit_status"])
    }
    return runs.assign(state=runs["exit_status"].map(states).where(runs["resolved"].notna(), "ungraded"))


def account(own: pd.DataFrame, other: pd.DataFrame) -> dict[str, int]:
    """Every task of either system. One with several attempts takes the best state among them."""
    order = ["complete", "cut_off", "errored", "ungraded"]
    states = own["state"].map(order.index).groupby(own["task_key"]).min()
    return {name: int((states == place).sum()) for place, name in enumerate(order)} | {
        "missing": len(set(other["task_key"]) - set(own["task_key"]))
    }


def verdict_of(difference: float, p_value: float) -> str:
    return "no clear difference" if not p_value < ALPHA else "B better" if difference > 0 else "A better"


def other_countings(first: pd.DataFrame, second: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    def rates(runs: pd.DataFrame, outcomes: pd.Series[float]) -> pd.Series[float]:
        return outcomes.groupby(runs["task_key"]).mean()

    sides = first, second
    countings = {
        "graded runs of shared tasks": [rates(side, side["resolved"]) for side in sides],
        "ungraded as failed": [rates(side, side["resolved"].fillna(0)) for side in sides],
        "ungraded as resolved": [rates(side, side["resolved"].fillna(1)) for side in sides],
        "without errored and cut-off runs": [
            rates(side, side["resolved"].where(side["state"] == "complete")) for side in sides
        ],
    }
    differences = {name: (b - a).dropna() for name, (a, b) in countings.items()}
    a, b = countings["ungraded as failed"]
    differences["missing and ungraded as failed"] = b.sub(a, fill_value=0)
    for name, own in differences.items():
        is_enough = len(own) >= MIN_TASKS
        p_value = sign_flip_p(np.asarray(own, float), seed) if is_enough else np.nan
        yield {
            "counting": name,
            "tasks": len(own),
            "difference": own.mean(),
            "p_value": p_value,
            "verdict": verdict_of(own.mean(), p_value) if is_enough else NO_VERDICT,
        }
