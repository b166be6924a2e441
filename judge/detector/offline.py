"""The offline detector: it follows the flow of information through a run, and needs no model.

It makes two passes. `repeats.py` finds calls that repeat others or fail. Among the rest, `lookups.py` finds the lookups
that nothing later uses. Each rule gives its suspicion a fixed confidence, which ranks it and is no probability.
"""

from data.events import Done, events, is_candidate
from data.record import Run
from judge.detector.calls import call_of
from judge.detector.lookups import Happening, find_unused
from judge.detector.repeats import find_repeats
from judge.verdicts import Category, Flag, Judgement

FLAGGED = 0.5  # a suspicion with this confidence or more is a flag
UNCERTAIN = (0.3, 0.75)  # `hybrid` asks an LLM about suspicions from the first confidence to just under the second
_WASTED = (Category.DUPLICATED, Category.ABNORMAL)  # what such a step does is not counted as a use of a lookup


def suspicions(run: Run, least: float = 0) -> list[Flag]:
    """Return every suspicion with a confidence of at least `least`, in the steps' order. A step has at most one."""
    happenings: list[Happening] = [
        call_of(event.number, event.step, run.root) if isinstance(event, Done) and is_candidate(event.step) else event
        for event in events(run)
    ]
    repeats = find_repeats(event for event in happenings if not isinstance(event, Done))
    settled = repeats.flags.keys() | repeats.rechecks
    wasted = {step for step, flag in repeats.flags.items() if flag.category in _WASTED}

    by_step = dict(repeats.flags)
    for flag in find_unused(happenings, settled, wasted, least):
        by_step[flag.step] = flag
    return [flag for _, flag in sorted(by_step.items()) if (flag.confidence or 0) >= least]


def detect(run: Run) -> Judgement:
    calls = sum(map(is_candidate, run.steps))
    return Judgement(run.run_id, calls, suspicions(run, FLAGGED))
