"""Find the keys and passwords in the runs, and keep them out of the report."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from data.record import Run
from figures.report.excerpts import link
from figures.report.markup import Content, Html, folded, markup, note, table
from trajlab.masking import MASK, distinctive_secrets, mask
from trajlab.text import count

COLUMNS = ("run_id", "agent_system", "secrets", "kinds", "first_step")
MAX_LISTED = 300  # runs
_OPENING = 7  # characters by which a known secret is looked up; none that is distinctive is shorter
_TEXT_BETWEEN_TAGS = re.compile(r"(?<=>)[^<]+")


@dataclass
class RunSecrets:
    run_id: str
    agent_system: str
    kinds: Counter[str] = field(default_factory=Counter)  # A secret counts each time that the run shows it.
    first_step: int | None = None  # None if they are only in the prompts or the patch
    values: set[str] = field(default_factory=set)  # those that are distinctive enough to be hidden without a name

    def row(self) -> dict[str, object]:
        """Return its row of secrets.csv, which holds no secret."""
        cells = (self.run_id, self.agent_system, self.kinds.total(), "; ".join(sorted(self.kinds)), self.first_step)
        return dict(zip(COLUMNS, cells, strict=True))


def _texts_of(run: Run) -> Iterator[tuple[int | None, str]]:
    """Yield each text of a run once, with its step if it has one."""
    for number, step in enumerate(run.steps):
        for text in (step.thought, step.arguments or step.command, step.result or ""):
            yield number, text
    in_steps = {index for step in run.steps for index in (step.call_message, step.result_message)}
    for index, message in enumerate(run.messages):
        if index not in in_steps:
            yield None, message.text
    yield None, run.patch or ""


def secrets_of(run: Run) -> RunSecrets:
    secrets = RunSecrets(run.run_id, run.agent_system)
    for number, text in _texts_of(run):
        kinds = mask(text).kinds
        if not kinds:
            continue
        if not secrets.kinds:
            secrets.first_step = number
        secrets.kinds.update(kinds)
        secrets.values |= distinctive_secrets(text)
    return secrets


def secrets_finding(exposed: Sequence[RunSecrets]) -> str:
    secrets = count(sum(run.kinds.total() for run in exposed), "possible secret")
    return f"{secrets} (keys, passwords) in {count(len(exposed), 'run')}: masked in the report, but not in the store."


def secrets_table(exposed: Sequence[RunSecrets]) -> Iterator[Content]:
    """Yield the runs that hold secrets, those with the most first."""
    rows = [
        {
            "run": link(run.run_id, run.first_step),
            "system": run.agent_system,
            "secrets": run.kinds.total(),
            "kinds": ", ".join(sorted(run.kinds)),
        }
        for run in sorted(exposed, key=lambda run: -run.kinds.total())
    ]
    if rows:
        yield folded(f"The {count(len(rows), 'run')}, as in files/secrets.csv", table(rows, MAX_LISTED))
    yield note(
        f"{MASK} stands for a secret in this page and in the logs and tables. Each repeat is counted, and so is an "
        "invented password in a test. Rules find them, and can miss one. The store, the graph export and the viewer "
        "keep the original text. Replace any real key that an agent has seen."
    )


def _without_known(text: str, by_opening: dict[str, list[str]]) -> str:
    """Mask the secrets that recur without their names, and the starts of those that a stage has cut short."""
    pieces = []
    copied_until = 0
    for start in range(len(text)):
        candidates = by_opening.get(text[start : start + _OPENING])
        if not candidates or start < copied_until:
            continue
        for secret in candidates:
            end = start + _OPENING
            while end - start < len(secret) and text.startswith(secret[end - start], end):
                end += 1
            if end - start == len(secret) or text.startswith("...", end):
                pieces += [text[copied_until:start], MASK]
                copied_until = end
                break
    return "".join(pieces) + text[copied_until:]


def without_secrets(content: Content, known: Iterable[str]) -> Html:
    """Return content with its secrets masked. All of the page goes through here, whoever wrote the text."""
    by_opening: dict[str, list[str]] = {}
    for secret in sorted(known, key=lambda secret: (-len(secret), secret)):
        by_opening.setdefault(secret[:_OPENING], []).append(secret)

    @cache  # Most cells of the page's tables repeat another.
    def masked(escaped: str) -> str:
        text = html.unescape(escaped)
        if by_opening:
            text = _without_known(text, by_opening)
        return markup(mask(text).text)

    return Html(_TEXT_BETWEEN_TAGS.sub(lambda text: masked(text[0]), markup(content)))
