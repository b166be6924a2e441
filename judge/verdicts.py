"""What every judge gives."""

from dataclasses import dataclass, field
from enum import StrEnum


class Category(StrEnum):
    DUPLICATED = "duplicated"
    ABNORMAL = "abnormal"
    INCORRECT = "incorrect"
    EXPLORATORY = "exploratory"


MEANINGS = {
    Category.DUPLICATED: "its answer or effect was already there from an earlier call, and nothing had changed since",
    Category.ABNORMAL: "it failed for a passing reason, such as a timeout, and a later retry worked",
    Category.INCORRECT: "it failed by its own fault, or nothing known at the time gave ground for it",
    Category.EXPLORATORY: "it was a sensible lookup, but no later call, edit or answer needed what it showed",
}


@dataclass(slots=True)
class Flag:
    step: int
    category: Category
    confidence: float | None  # None if an LLM gave none
    evidence: int | None  # a step
    reason: str


@dataclass(slots=True)
class Judgement:
    """Of one run. A call that is neither flagged nor unjudged was found to be needed."""

    run_id: str
    calls: int
    flags: list[Flag] = field(default_factory=list)
    unjudged: list[int] = field(default_factory=list)


def category_in(text: object) -> Category | None:
    """Takes "Duplicated Step" and "duplicate" alike."""
    return next((category for category in Category if category[:6] in str(text).lower()), None)
