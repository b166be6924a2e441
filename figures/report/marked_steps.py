"""The marks of any one stage, as a part of the report. Nothing here knows which stage made them."""

from collections.abc import Iterator, Sequence

from data.store import Store
from figures.report.excerpts import excerpt, link
from figures.report.markup import Content, Html, folded, table, tag
from trajlab.marks import Mark
from trajlab.text import count, shorten

MAX_OPEN = 40  # With more pairs of run and kind than this, the marks are folded away by kind.
EXAMPLES = 3  # excerpts for each kind that is folded away
MAX_RUNS = 100  # in the table of one kind
MAX_STEPS = 40  # in one row of that table
MAX_TEXT = 300  # characters


def _score(mark: Mark) -> float:
    return mark.score or 0.0


def _by_run_and_kind(marks: Sequence[Mark]) -> list[list[Mark]]:
    """Return the marks in groups, each with its strongest mark first. The strongest and largest groups lead."""
    groups: dict[tuple[str, str], list[Mark]] = {}
    for mark in sorted(marks, key=_score, reverse=True):
        groups.setdefault((mark.run_id, mark.kind), []).append(mark)
    return sorted(groups.values(), key=lambda group: (_score(group[0]), len(group)), reverse=True)


def _excerpt(store: Store, mark: Mark) -> Html:
    kind = tag("b", f"{mark.kind.replace('_', ' ')}: ")
    step = -1 if mark.step is None else mark.step
    return excerpt(store, mark.run_id, step, kind, shorten(mark.text, 4 * MAX_TEXT), around=mark.quote)


def _row(store: Store, group: Sequence[Mark]) -> dict[str, str]:
    strongest = group[0]
    steps = sorted({mark.step for mark in group if mark.step is not None})
    listed_steps = ", ".join(map(str, steps[:MAX_STEPS]))
    if len(steps) > MAX_STEPS:
        listed_steps += f" and {len(steps) - MAX_STEPS:,} more"
    return {
        "run": link(strongest.run_id, strongest.step),
        "system": store.listed[strongest.run_id].agent_system,
        "marked steps": listed_steps,
        "what was noted": shorten(strongest.text, MAX_TEXT),
    }


def marked_steps(store: Store, marks: Sequence[Mark]) -> Iterator[Content]:
    """Yield a few marks in the open, each with its step's text, or many as examples and a table for each kind."""
    groups = _by_run_and_kind([mark for mark in marks if mark.run_id in store.listed])
    is_few = len(groups) <= MAX_OPEN
    if is_few:
        yield [_excerpt(store, group[0]) for group in groups]
    for kind in sorted({group[0].kind for group in groups}):
        runs = [group for group in groups if group[0].kind == kind]
        summary = f"{kind.replace('_', ' ')}: {count(sum(map(len, runs)), 'mark')} in {count(len(runs), 'run')}"
        examples = [] if is_few else [_excerpt(store, group[0]) for group in runs[:EXAMPLES]]
        rows = [_row(store, group) for group in runs[:MAX_RUNS]]
        yield folded(summary, examples, table(rows, MAX_RUNS, all_rows=len(runs)))
    strays = [mark for mark in marks if mark.run_id not in store.listed]
    if strays:
        problem = f"Left out: {count(len(strays), 'mark')} whose run_id is no loaded run's, such as {strays[0].run_id}."
        yield tag("p", problem, class_="warning")
