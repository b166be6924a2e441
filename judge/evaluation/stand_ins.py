"""Measure the offline detector without human labels: on planted steps, and on tau-bench's reference actions."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from data.actions.interpret import named_arguments
from data.actions.tool_rules import load_rules
from data.record import Grading, Run
from judge.detector.offline import detect
from judge.evaluation.planting import PLANTERS, Ground, planted
from judge.verdicts import Category, Judgement
from metrics.resampling import success_rate

# The tools that change the database in tau-bench's airline and retail domains. The detector does not know these names.
STATE_CHANGING = frozenset(
    """book_reservation cancel_reservation send_certificate update_reservation_baggages update_reservation_flights
    update_reservation_passengers cancel_pending_order exchange_delivered_order_items modify_pending_order_address
    modify_pending_order_items modify_pending_order_payment modify_user_address
    return_delivered_order_items""".split()
)
_TRIES_PER_PLANT = 5  # since a run that is drawn may have no place for the plant

Judge = Callable[[Sequence[Run]], Iterable[Judgement]]


def _row(measure: str, what_counts: str, hits: Sequence[bool], tasks: Sequence[str]) -> dict[str, Any]:
    """Return a row of detector_stand_ins.csv. `what_counts` tells its reader what a hit is."""
    rate, low, high = success_rate(hits, tasks)
    return {
        "measure": measure,
        "counts": what_counts,
        "n": len(hits),
        "hits": sum(hits),
        "rate": rate,
        "ci_low": low,
        "ci_high": high,
    }


def _in_turn(runs: Sequence[Run]) -> Iterable[Judgement]:
    return map(detect, runs)


class _Trial(NamedTuple):
    kind: str  # the planter's name
    copy: Run
    step: int  # the planted step whose verdict counts


def _trials(runs: Sequence[Run], plants: int, seed: int) -> Iterator[_Trial]:
    """Yield up to `plants` of each kind. Each plant gets a fresh copy of a run, so that none disturbs another."""
    rules = load_rules()
    for planter in PLANTERS:
        chance = random.Random(f"{seed} {planter.__name__}")
        made = 0
        for _ in range(plants * _TRIES_PER_PLANT):
            run = chance.choice(runs)
            plant = planter(Ground(run, runs, chance, rules))
            if plant:
                made += 1
                yield _Trial(planter.__name__, planted(run, plant), plant.before + plant.judged)
            if made == plants:
                break


def planted_scores(runs: Sequence[Run], plants: int, seed: int, judge: Judge = _in_turn) -> Iterator[dict[str, Any]]:
    """Yield a row for each kind of plant."""
    # The copies of one run are judged one after another, while the detector still remembers how their texts split.
    trials = sorted(_trials(runs, plants, seed), key=lambda trial: trial.copy.run_id)
    flagged_as: dict[str, list[Category | None]] = defaultdict(list)  # by kind
    tasks: dict[str, list[str]] = defaultdict(list)
    for trial, judgement in zip(trials, judge([trial.copy for trial in trials]), strict=True):
        categories = {flag.step: flag.category for flag in judgement.flags}
        flagged_as[trial.kind].append(categories.get(trial.step))
        tasks[trial.kind].append(trial.copy.task_key)

    for planter, category in PLANTERS.items():
        kind = planter.__name__
        if kind not in flagged_as:
            continue
        if category is None:
            yield _row(kind, "wrongly flagged", [found is not None for found in flagged_as[kind]], tasks[kind])
        else:
            yield _row(kind, f"found as {category}", [found == category for found in flagged_as[kind]], tasks[kind])


def changes_state(run: Run) -> bool:
    """Return whether a run calls one of tau-bench's state-changing tools, so that its reference actions matter."""
    return any(step.tool in STATE_CHANGING for step in run.steps)


def _reference_changes(run: Run, grading: Grading) -> Iterator[int]:
    """Yield, for each state-changing action of the reference solution, the first call that equals it and works."""
    unmatched = [(action.get("name"), action.get("arguments")) for action in grading.reference_actions]
    for number, step in enumerate(run.steps):
        if step.tool not in STATE_CHANGING or step.is_error:
            continue
        call = (step.tool, named_arguments(step))
        if call in unmatched:
            unmatched.remove(call)
            yield number


def unplanted_scores(
    runs: Sequence[Run], gradings: Sequence[Grading], judge: Judge = _in_turn
) -> Iterator[dict[str, Any]]:
    """Yield the flag rate of all calls, and that of the calls which the reference solution shows to be needed."""
    call_hits: list[bool] = []
    call_tasks: list[str] = []
    reference_hits: list[bool] = []
    reference_tasks: list[str] = []
    for run, grading, judgement in zip(runs, gradings, judge(runs), strict=True):
        flagged = {flag.step for flag in judgement.flags}
        unflagged_calls = judgement.calls - len(flagged)
        call_hits += [True] * len(flagged)
        call_hits += [False] * unflagged_calls
        call_tasks += [run.task_key] * judgement.calls
        for step in _reference_changes(run, grading):
            reference_hits.append(step in flagged)
            reference_tasks.append(run.task_key)
    if call_hits:
        yield _row("unplanted_calls", "flagged", call_hits, call_tasks)
    if reference_hits:
        yield _row("reference_changes", "wrongly flagged", reference_hits, reference_tasks)
