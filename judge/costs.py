"""Each step's share of a run's tokens and cost."""

from dataclasses import dataclass
from itertools import groupby

from data.events import Said, events
from data.record import Run

CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Costs:
    """A turn's request and reply are shared equally by its calls."""

    tokens: list[float]
    cost: list[float] | None
    tokens_estimated: bool
    cost_estimated: bool


def _estimated_tokens(run: Run) -> list[float]:
    """On each turn's first step: the whole history as its request, and what the model wrote."""
    history, tokens, turn = 0, [], None
    for event in events(run):
        if isinstance(event, Said):
            history += len(event.text) * (event.role != "user_tool")
            continue
        step = event.step
        written = len(step.thought) + len(step.arguments)
        tokens.append(0 if step.by_scaffold else (history * (step.turn != turn) + written) / CHARACTERS_PER_TOKEN)
        history, turn = history + written + len(step.result or ""), step.turn
    return tokens


def _shared_in_turns(run: Run, amounts: list[float]) -> list[float]:
    shared: list[float] = []
    for _, turn in groupby(zip(run.steps, amounts, strict=True), key=lambda pair: pair[0].turn):
        own = [amount for _, amount in turn]
        shared += [sum(own) / len(own)] * len(own)
    return shared


def _scaled(amounts: list[float], total: float) -> list[float]:
    whole = sum(amounts) or 1
    return [amount * total / whole for amount in amounts]


def step_costs(run: Run) -> Costs:
    """Logged figures where most turns have them. Otherwise the run's totals, or its text, are shared out."""
    turns = len({step.turn for step in run.steps})
    logged = sum(step.input_tokens is not None for step in run.steps) > turns / 2
    if logged:
        tokens: list[float] = [(step.input_tokens or 0) + (step.output_tokens or 0) for step in run.steps]
    else:
        tokens = _estimated_tokens(run)
        tokens = _scaled(tokens, run.input_tokens + (run.output_tokens or 0)) if run.input_tokens else tokens
    tokens = _shared_in_turns(run, tokens)
    if sum(bool(step.cost) for step in run.steps) > turns / 2:
        return Costs(tokens, _shared_in_turns(run, [step.cost or 0 for step in run.steps]), not logged, False)
    return Costs(tokens, _scaled(tokens, run.cost) if run.cost else None, not logged, bool(run.cost))
