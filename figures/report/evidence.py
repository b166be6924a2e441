"""The runs behind the claims that a stage makes in a table of its own: failures and comparisons.

`integrity`, `waste` and `patterns` serve an output folder whose stages ran before they wrote marks.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from data.store import Store
from figures.report.excerpts import VIEWER as VIEWER
from figures.report.excerpts import excerpt as excerpt
from figures.report.excerpts import link as link
from figures.report.marked_steps import EXAMPLES as EXAMPLES
from figures.report.marked_steps import MAX_OPEN, marked_steps
from figures.report.markup import Content, folded, note, table, tag
from figures.report.results import grouped
from metrics.resampling import ALPHA
from trajlab.log import percent, with_interval
from trajlab.marks import Mark
from trajlab.text import count, shorten

MAX_LISTED = 300  # runs of one claim
MAX_LEADS = MAX_OPEN
MAX_PAIRS = 10
_MAX_HABITUAL_RUNS = 10
_FEW_MEASURES = 5  # With no more, as when only costs and tokens are known, a pair's measures are named.
_LEVEL_SCORES = {"attempted": 1, "saw": 2, "used": 3}

Row = dict[str, Any]


def failures(store: Store, failed: Sequence[Row]) -> Iterator[Content]:
    """Yield examples and a table for each kind of failure, the commonest first."""
    by_kind = grouped(failed, "kind")
    for kind in sorted(by_kind, key=lambda kind: -len(by_kind[kind])):
        runs = by_kind[kind]
        examples = [
            excerpt(store, run["run_id"], run["last_step"], f"Its last step. {shorten(run['failing_tests'], 200)}")
            for run in runs[:EXAMPLES]
        ]
        rows = [
            {
                "run": link(run["run_id"]),
                "system": run["agent_system"],
                "ended": run["exit_status"],
                "failing tests": shorten(str(run["failing_tests"]), 160),
            }
            for run in runs
        ]
        yield folded(f"{kind.replace('_', ' ')}: {count(len(runs), 'run')}", examples, table(rows, MAX_LISTED))


def _fairness(differences: Sequence[Row], countings: Sequence[Row]) -> Iterator[Content]:
    yield tag("h3", "Is it fair?")
    yield table([{"what": f"{row['kind']}: {row['name']}", "A": row["a"], "B": row["b"]} for row in differences])
    columns = ("counting", "tasks", "difference", "p_value", "verdict")
    yield table([{name: row[name] for name in columns} for row in countings])


def _behaviour(differences: Sequence[Row]) -> Iterator[Content]:
    rows = [
        {
            "measure": row["measure"],
            "A": row["mean_a"],
            "B": row["mean_b"],
            "B - A": with_interval(row["difference"], row["ci_low"], row["ci_high"]),
            "in SDs": row["effect_size"],
            "example": link(row["run_a"], versus=row["run_b"]),
        }
        for row in differences
        if row["p_corrected"] < ALPHA
    ]
    yield tag("h3", "What B does differently, after correction")
    if not differences:
        yield tag("p", "No measure could be compared.")
        return
    yield table(rows) if rows else tag("p", "Nothing clear.")
    if len(differences) <= _FEW_MEASURES:
        yield note(f"Only these measures were compared: {', '.join(sorted(row['measure'] for row in differences))}.")


def _flipped(tasks: Sequence[Row]) -> Iterator[Content]:
    rows = [
        {
            "task": task["task_key"],
            "A": percent(task["success_a"]),
            "B": percent(task["success_b"]),
            "runs": link(task["run_a"], versus=task["run_b"]),
        }
        for task in tasks
    ]
    if rows:
        yield tag("h3", "Tasks that flipped")
        yield table(rows, MAX_LISTED)


def _about_pair(pair: Row, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if (row["system_a"], row["system_b"]) == (pair["system_a"], pair["system_b"])]


def comparison(pairs: Sequence[Row], details: dict[str, list[Row]]) -> Iterator[Content]:
    """Yield the details of each pair of systems. `details` has the tables of stage 90's PAIR_DETAILS, in that order."""
    for pair in pairs[:MAX_PAIRS]:
        fairness, countings, flips, differences = [_about_pair(pair, rows) for rows in details.values()]
        shared_tasks = count(pair["shared_tasks"], "shared task")
        summary = f"A = {pair['system_a']}, B = {pair['system_b']}: {pair['verdict']} ({shared_tasks})"
        yield folded(summary, _fairness(fairness, countings), _behaviour(differences), _flipped(flips))
    if len(pairs) > MAX_PAIRS:
        yield note(f"The log of stage 53 has the other {count(len(pairs) - MAX_PAIRS, 'pair')}.")


def integrity(store: Store, leads: Sequence[Row]) -> Iterator[Content]:
    """Yield the rows of integrity.csv as marks."""
    marks = []
    for lead in leads:
        step = lead["step"] if lead["step"] >= 0 else None
        text = f"({lead['level']}) {lead['evidence']}"
        marks.append(Mark(lead["run_id"], step, lead["kind"], text, _LEVEL_SCORES[lead["level"]]))
    return marked_steps(store, marks)


def waste(store: Store, flags: Sequence[Row]) -> Iterator[Content]:
    """Yield the rows of redundant_steps.csv as marks, without those about a benchmark's runs."""
    marks = [
        Mark(flag["run_id"], flag["step"], f"{flag['category']}, by {flag['judge']}", f"{flag['reason']}.")
        for flag in flags
        if flag["run_id"] in store.listed
    ]
    return marked_steps(store, marks)


def patterns(metrics: Sequence[Row], names: dict[str, str]) -> Iterator[Content]:
    """Yield the runs of graph_metrics.csv that show each anti-pattern most often."""
    for name, meaning in names.items():
        runs = sorted((run for run in metrics if run[name]), key=lambda run: -run[name])
        rows = [
            {
                "run": link(run["run_id"]),
                "system": run["agent_system"],
                "times": run[name],
                "phases": run["phase_string"][:90],
            }
            for run in runs[:_MAX_HABITUAL_RUNS]
        ]
        if rows:
            summary = f"{name.replace('_', ' ')}: {count(len(runs), 'run')}"
            yield folded(summary, tag("p", f"The most {meaning}:"), table(rows))
