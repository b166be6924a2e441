"""How common each sign is among failed and among resolved runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from math import sqrt
from statistics import NormalDist
from typing import Any

from experiments.diagnosis.signs import Cause, Sign
from metrics.resampling import ALPHA

# To judge how common a sign is, this many failed and this many resolved runs are needed.
MIN_RUNS_PER_OUTCOME = 5


@dataclass
class Examined:
    """What was found in one graded run."""

    run_id: str
    agent_system: str
    task_key: str
    resolved: bool
    cost: float | None
    location: str = ""
    signs: list[Sign] = field(default_factory=list)
    # The names of the causes that could not be looked for, since they need a reference that this run's task lacks.
    unchecked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shares:
    """How many runs show a sign, of those in which it could be looked for."""

    failures_with_sign: int
    failures: int
    wins_with_sign: int
    wins: int

    @property
    def is_commoner_in_failures(self) -> bool:
        return self.failures_with_sign * self.wins > self.wins_with_sign * self.failures

    @property
    def can_be_compared(self) -> bool:
        return min(self.failures, self.wins) >= MIN_RUNS_PER_OUTCOME

    @property
    def may_be_chance(self) -> bool:
        """Return whether the failures' excess is within chance, by a one-sided test of two proportions.

        Repeated attempts count as fresh runs here. So True is a sound warning, but False proves nothing.
        """
        pooled = (self.failures_with_sign + self.wins_with_sign) / (self.failures + self.wins)
        standard_error = sqrt(pooled * (1 - pooled) * (1 / self.failures + 1 / self.wins))
        gap = self.failures_with_sign / self.failures - self.wins_with_sign / self.wins
        return gap <= NormalDist().inv_cdf(1 - ALPHA) * standard_error

    def in_words(self) -> str:
        if not self.can_be_compared:
            return "too few runs to compare failed with resolved ones"
        in_failures = self.failures_with_sign / self.failures
        text = f"seen in {in_failures:.0%} of failed and {self.wins_with_sign / self.wins:.0%} of resolved runs"
        if self.is_commoner_in_failures and self.may_be_chance:
            return f"{text}, a gap that may be chance"
        return text


def shares_in(cause: dict[str, Any]) -> Shares:
    """Return the counts that a row of causes.csv holds."""
    return Shares(*(cause[column.name] for column in fields(Shares)))


class Tally:
    def __init__(self, runs: Iterable[Examined]) -> None:
        self._runs: Counter[bool] = Counter()  # All three count by outcome.
        self._with_sign: Counter[tuple[str, bool]] = Counter()
        self._unchecked: Counter[tuple[str, bool]] = Counter()
        for run in runs:
            self._runs[run.resolved] += 1
            shown = {sign.cause.name for sign in run.signs}
            self._with_sign.update((name, run.resolved) for name in shown)
            self._unchecked.update((name, run.resolved) for name in run.unchecked if name not in shown)

    def shares(self, cause: Cause) -> Shares:
        return Shares(
            failures_with_sign=self._with_sign[cause.name, False],
            failures=self._runs[False] - self._unchecked[cause.name, False],
            wins_with_sign=self._with_sign[cause.name, True],
            wins=self._runs[True] - self._unchecked[cause.name, True],
        )
