"""Process metrics, phase strings and anti-patterns, and whether resolved runs differ in them.

    python graphs/21_patterns.py [--plan navigate,reproduce,patch,validate]

It reads the loaded runs, and writes a row for each run (graph_metrics.csv), the differences between resolved and
unresolved runs (graph_contrasts.csv), common sequences of phases, and a mark wherever an anti-pattern occurs.
"""

from __future__ import annotations

import argparse
import math
from collections import Counter
from itertools import pairwise
from typing import Any

from data.health import log_caveats
from data.phases import Phase
from data.record import Run
from data.store import INDEX, Store
from graphs import phase_strings
from graphs.anti_patterns import ANTI_PATTERNS, anti_pattern_marks, count_by_kind
from graphs.builder import Graph, build_graph
from graphs.drawing.phase_flow import MAX_DRAWN as MAX_DRAWN
from graphs.drawing.phase_flow import draw
from graphs.process import MAX_CYCLES, METRICS, process_metrics
from metrics.contrasts import contrast
from metrics.enough import MIN_TASKS_PER_OUTCOME, count_tasks
from metrics.resampling import ALPHA, CONFIDENCE, MIN_TASKS, holm, task_codes
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.lazy import np, pd
from trajlab.log import percent, with_interval
from trajlab.manifest import Rank
from trajlab.marks import Mark
from trajlab.stage import Stage
from trajlab.text import count

PLAN = "localize,patch,validate"
SHARED_BY = 0.30  # A sequence of phases is shared if this share of a system's runs contain it.
MIN_TASKS_EACH = MIN_TASKS_PER_OUTCOME  # A comparison needs this many tasks with each outcome.
BINS = 20  # The figure cuts each run into this many equal parts.
SHOWN = 3  # The log lists this many sequences for each system, and its finding names this many differences.
PATTERNS_PER_TABLE = 4  # The log's first table of anti-patterns has this many, and its second the rest.
PLAN_MEASURES = ("plan_compliant", "reproduced_first", "validated_last")
MEASURES = ("total_steps", *METRICS, *PLAN_MEASURES, *ANTI_PATTERNS)  # These are compared between the outcomes.
CONTRAST_COLUMNS = (
    *("agent_system", "measure", "n_resolved", "n_unresolved", "resolved_mean", "unresolved_mean"),
    *("difference", "ci_low", "ci_high", "p_corrected"),
    *("adjusted_difference", "adjusted_ci_low", "adjusted_ci_high", "adjusted_p_corrected"),
)
SEQUENCE_COLUMNS = ("agent_system", "kind", "sequence", "share", "share_of_resolved", "share_of_unresolved")


def plan_parts(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    are_known = set(parts) <= set(phase_strings.PLAN_PARTS)
    if not are_known or len(set(parts)) < len(parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(phase_strings.PLAN_PARTS)}, each once")
    return parts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plan",
        type=plan_parts,
        default=PLAN,
        help=f"parts in order, of {', '.join(phase_strings.PLAN_PARTS)}; default: {PLAN}",
    )


def progress(graph: Graph) -> list[list[float]]:
    """Return a row for each of the run's BINS parts, with the share of that part's actions in each phase."""
    all_phases = list(Phase)
    phase_numbers = [all_phases.index(visit.phase) for visit in graph.visits if not visit.is_leading_cd]
    shares = []
    for part in range(BINS):
        # An action that straddles two parts counts in both, so that no part of a short run is empty.
        start = part * len(phase_numbers) // BINS
        end = math.ceil((part + 1) * len(phase_numbers) / BINS)
        row = [0.0] * len(all_phases)
        for number in phase_numbers[start:end]:
            row[number] += 1 / (end - start)
        shares.append(row)
    return shares


def measure_and_mark(run: Run, plan: list[str]) -> tuple[dict[str, Any], list[list[float]], list[Mark]]:
    """Return the run's row of graph_metrics.csv, its `progress`, and a mark for each anti-pattern that occurs."""
    graph = build_graph(run)
    marks = anti_pattern_marks(graph)
    fine_letters = phase_strings.fine_letters(graph)
    letters = phase_strings.coarse(fine_letters)  # L is localization, P patch and V validation
    violation = phase_strings.violation(fine_letters, plan)
    phase_changes = Counter(before + after for before, after in pairwise(phase_strings.route(letters)))
    actions = max(len(letters), 1)
    row = {
        "run_id": run.run_id,
        "agent_system": run.agent_system,
        "total_steps": len(run.steps),
        **process_metrics(graph),
        **count_by_kind(marks),
        "plan_compliant": int(not violation),
        "plan_violation": violation,
        "reproduced_first": int("R" in fine_letters),
        "validated_last": int(phase_strings.validated_last(graph)),
        "shortcut_count": phase_changes["LV"],
        "rework_count": phase_changes["VP"],
        "backtrack_count": phase_changes["VL"] + phase_changes["PL"],
        "localization_share": letters.count("L") / actions,
        "patch_share": letters.count("P") / actions,
        "validation_share": letters.count("V") / actions,
        "phase_string": phase_strings.run_lengths(letters),
        "fine_phase_string": phase_strings.run_lengths(fine_letters),
    }
    return row, progress(graph), marks


def measure(run: Run, plan: list[str]) -> tuple[dict[str, Any], list[list[float]]]:
    """Return a run's row and progress without its marks. The stage itself calls `measure_and_mark`: edit that."""
    row, shares, _ = measure_and_mark(run, plan)
    return row, shares


def route_of(phase_string: str) -> str:
    """Return the phases without their lengths: `L3 P V2` gives `LPV`."""
    return "".join(part[0] for part in phase_string.split())


def as_measures(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the MEASURES as they are compared.

    An anti-pattern is compared by whether a run shows it at all, and a run without loops has no loop length.
    """
    values = {name: runs[name].to_numpy(float) for name in MEASURES}
    for name in ANTI_PATTERNS:
        values[name] = (values[name] > 0).astype(float)
    values["avg_loop_length"] = np.where(values["loop_count"] > 0, values["avg_loop_length"], np.nan)
    return pd.DataFrame(values, index=runs.index)


def lack_of_tasks(runs: pd.DataFrame) -> str:
    """Return why these graded runs are too few to compare their outcomes, or "" if there are enough."""
    tasks = count_tasks(runs["resolved"], runs["task_key"])
    if tasks.are_enough(MIN_TASKS_EACH):
        return ""
    needs = f"{MIN_TASKS} graded tasks, {MIN_TASKS_EACH} with a resolved run and as many with a failed one"
    return not_enough(needs, f"{tasks.resolved} and {tasks.unresolved}")


def contrast_row(runs: pd.DataFrame, values: pd.Series[float]) -> dict[str, Any]:
    """Return how resolved and unresolved runs differ in one measure: as they are, and adjusted to equal length.

    The p-values are not corrected yet. `compare_outcomes` does that once it has them all.
    """
    is_resolved = runs["resolved"].to_numpy() == 1
    numbers = values.to_numpy()
    steps = runs["total_steps"].to_numpy()
    row: dict[str, Any] = {
        "n_resolved": is_resolved.sum(),
        "n_unresolved": (~is_resolved).sum(),
        "resolved_mean": numbers[is_resolved].mean(),
        "unresolved_mean": numbers[~is_resolved].mean(),
    }
    lengths = np.column_stack([steps, np.log(steps)])
    for prefix, covariates in (("", None), ("adjusted_", lengths)):
        estimate = contrast(numbers, is_resolved, runs["task_key"], covariates)
        row[f"{prefix}difference"] = estimate.difference[0]
        row[f"{prefix}ci_low"] = estimate.low[0]
        row[f"{prefix}ci_high"] = estimate.high[0]
        row[f"{prefix}p_corrected"] = estimate.p_value[0]
    return row


def compare_outcomes(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return a contrast for each system and measure, and a note for each system that has too few runs for them."""
    rows = []
    notes = []
    for system, system_runs in runs.groupby("agent_system"):
        graded = system_runs.dropna(subset="resolved")
        if lack := lack_of_tasks(graded):
            notes.append(f"{system}: {lack}.")
            continue
        values = as_measures(graded)
        # Where every step is one action, the edges only repeat the steps, and one finding must not count twice.
        if (graded["temporal_edge_count"] == graded["total_steps"] - 1).all():
            del values["temporal_edge_count"]
        # Every measure groups the runs by task, which is much faster with numbers than with names.
        outcomes = graded[["resolved", "total_steps"]].assign(task_key=task_codes(graded["task_key"]))
        for name in values:
            measured = outcomes[values[name].notna()]
            if not lack_of_tasks(measured):
                rows.append({"agent_system": system, "measure": name, **contrast_row(measured, values[name].dropna())})
    contrasts = pd.DataFrame(rows, columns=CONTRAST_COLUMNS)
    for name in ("p_corrected", "adjusted_p_corrected"):
        contrasts[name] = holm(contrasts[name])
    return contrasts, notes


def sequences(runs: pd.DataFrame) -> list[dict[str, Any]]:
    """Return, for each system, its commonest whole routes and the longest sequences that many of its runs share."""
    rows = []
    for system, system_runs in runs.groupby("agent_system"):
        routes = system_runs["phase_string"].map(route_of)
        matching_runs = {}
        for route, number in Counter(filter(None, routes)).most_common(SHOWN):
            if number > 1:
                matching_runs["whole", route] = routes == route
        for pattern in phase_strings.shared_sequences(routes, SHARED_BY)[:SHOWN]:
            containing = [route for route in set(routes) if phase_strings.follows(pattern, route)]
            matching_runs["shared", pattern] = routes.isin(containing)
        for (kind, letters), matches in matching_runs.items():
            rows.append(
                {
                    "agent_system": system,
                    "kind": kind,
                    "sequence": " ".join(letters),
                    "share": matches.mean(),
                    "share_of_resolved": matches[system_runs["resolved"] == 1].mean(),
                    "share_of_unresolved": matches[system_runs["resolved"] == 0].mean(),
                }
            )
    return rows


def systems_with_phases(runs: pd.DataFrame) -> set[str]:
    """Return the systems that read, edit or run code at all. A booking agent, for example, does not."""
    return set(runs["agent_system"][runs["phase_string"] != ""])


def log_medians(job: Job, runs: pd.DataFrame) -> None:
    rows = []
    for system, system_runs in runs.groupby("agent_system"):
        row = {"system": system, "runs": len(system_runs)}
        medians = as_measures(system_runs).median()
        for name in METRICS:
            row[name.removesuffix("_count")] = "-" if math.isnan(medians[name]) else f"{medians[name]:.1f}"
        rows.append(row)
    job.log.heading("Process metrics: the median run")
    job.log.table(rows)
    job.log.bullets(f"{name}: {meaning}." for name, meaning in METRICS.items())


def log_anti_patterns(job: Job, runs: pd.DataFrame) -> None:
    job.log.heading("Anti-patterns: the share of runs with at least one")
    all_names = list(ANTI_PATTERNS)
    for names in (all_names[:PATTERNS_PER_TABLE], all_names[PATTERNS_PER_TABLE:]):
        rows = []
        for system, system_runs in runs.groupby("agent_system"):
            shares = {name: percent((system_runs[name] > 0).mean()) for name in names}
            rows.append({"system": system, **shares})
        job.log.table(rows)
    job.log.bullets(f"{name}: {meaning}." for name, meaning in ANTI_PATTERNS.items())


def log_plan(job: Job, runs: pd.DataFrame) -> None:
    rows = []
    for system, system_runs in runs.groupby("agent_system"):
        violations = Counter(filter(None, system_runs["plan_violation"]))
        commonest = ""
        if violations:
            violation, number = violations.most_common(1)[0]
            commonest = f"{violation} ({percent(number / len(system_runs))})"
        rows.append(
            {
                "system": system,
                "compliant": percent(system_runs["plan_compliant"].mean()),
                "ran code before a patch": percent(system_runs["reproduced_first"].mean()),
                "and after the last patch": percent(system_runs["validated_last"].mean()),
                "commonest violation": commonest,
            }
        )
    job.log.heading(f"The plan: {', '.join(job.args.plan)}")
    job.log.table(rows)
    job.log.say(
        "Reading a test or trying to run one is enough for the plan. For the last patch, the code had to start."
    )


def log_overview(job: Job, runs: pd.DataFrame) -> None:
    log_medians(job, runs)
    coding_runs = runs[runs["agent_system"].isin(systems_with_phases(runs))]
    log_anti_patterns(job, coding_runs)
    log_plan(job, coding_runs)


def shown_difference(row: dict[Any, Any], prefix: str) -> str:
    """Return a contrast's difference and interval for the log, with a star if it holds after correction."""
    estimate = with_interval(row[f"{prefix}difference"], row[f"{prefix}ci_low"], row[f"{prefix}ci_high"])
    star = "*" if row[f"{prefix}p_corrected"] < ALPHA else " "
    return f"{estimate} {star}"


def contrasts_finding(contrasts: pd.DataFrame) -> str:
    """Say whether resolved runs work differently. A difference that holds at equal length matters most."""
    tests = count(int(contrasts["p_corrected"].count()), "check")
    differing = (contrasts["p_corrected"] < ALPHA).sum()
    adjusted = contrasts[contrasts["adjusted_p_corrected"] < ALPHA].sort_values("adjusted_p_corrected", kind="stable")
    if len(adjusted):
        examples = [
            f"{'higher' if row['adjusted_difference'] > 0 else 'lower'} {row['measure'].replace('_', ' ')} "
            f"in {row['agent_system']}"
            for row in adjusted.head(SHOWN).to_dict("records")
        ]
        return (
            f"A system's resolved runs differ from its failed runs of equal length in {len(adjusted)} of {tests} "
            "of habits such as looping and rereading: "
            f"{', '.join(examples)}{', and more' if len(adjusted) > SHOWN else ''}."
        )
    if differing:
        return (
            "At equal length, a system's resolved and failed runs show no clear difference in habits such as looping "
            f"and rereading. With length ignored, they differ in {differing} of {tests}."
        )
    return f"A system's resolved and failed runs show no clear difference in habits such as looping ({tests})."


def log_contrasts(job: Job, contrasts: pd.DataFrame, notes: list[str]) -> None:
    job.log.heading("Resolved against unresolved runs")
    job.log.say(
        "Resolved minus unresolved, in means; for the plan and the anti-patterns, in shares of runs. Measures that "
        f"are always zero, or defined for too few runs, are left out. Brackets are {CONFIDENCE} intervals that respect "
        "tasks. * marks a difference that holds after Holm's correction for all "
        f"{contrasts['p_corrected'].count()} tests of its column. Nearly every measure grows with a run's length, so "
        "the last column compares runs of equal length."
    )
    for system, system_contrasts in contrasts.groupby("agent_system"):
        rows = system_contrasts.to_dict("records")
        job.log.say(f"{system}: {rows[0]['n_resolved']:,} resolved and {rows[0]['n_unresolved']:,} unresolved runs")
        job.log.table(
            {
                "measure": row["measure"],
                "resolved": row["resolved_mean"],
                "unresolved": row["unresolved_mean"],
                "difference": shown_difference(row, ""),
                "at equal length": "-" if row["measure"] == "total_steps" else shown_difference(row, "adjusted_"),
            }
            for row in rows
            if row["resolved_mean"] or row["unresolved_mean"]
        )
    job.log.bullets(notes)
    if len(contrasts):
        is_clear = (contrasts["adjusted_p_corrected"] < ALPHA).any()
        job.finding(contrasts_finding(contrasts), Rank.SECONDARY if is_clear else Rank.DETAIL)


def log_sequences(job: Job, rows: list[dict[str, Any]]) -> None:
    titles = {
        "shared": f"The longest phase sequences that {SHARED_BY:.0%} of a system's runs share, gaps allowed",
        "whole": "The commonest whole routes",
    }
    for kind, title in titles.items():
        job.log.heading(title)
        job.log.table(
            {
                "system": row["agent_system"],
                "of runs": percent(row["share"]),
                "of resolved": percent(row["share_of_resolved"]),
                "of unresolved": percent(row["share_of_unresolved"]),
                "sequence": row["sequence"],
            }
            for row in rows
            if row["kind"] == kind
        )
    job.log.say(
        "L is localization, P patch and V validation; a letter stands for a stay of any length. "
        "These shares are descriptions, not tests: a longer run contains more sequences."
    )


def log_coverage(job: Job, runs: pd.DataFrame, loaded: pd.DataFrame) -> None:
    """Say which runs were left out, and for which systems most measures mean nothing."""
    job.log.say(
        f"Graphs of {count(len(runs), 'run')}; "
        f"{len(loaded) - len(runs):,} left out because their logs omit calls or have no steps. "
        f"{(runs['simple_cycle_count'] >= MAX_CYCLES).sum():,} reach the cap of {MAX_CYCLES:,} on simple_cycle_count."
    )
    without_phases = sorted(set(runs["agent_system"]) - systems_with_phases(runs))
    if without_phases:
        job.finding(
            f"{', '.join(without_phases)}: no action reads, edits or runs code, so phases, the plan and the "
            "anti-patterns do not apply. Only nodes, edges and loops mean anything there, unless --tools says what the "
            "tools do.",
            Rank.DETAIL,
        )


def log_limits(job: Job, loaded: pd.DataFrame) -> None:
    job.log.heading("How far to trust this")
    job.log.bullets(
        [
            "Compare within a system. Only an editor tool refuses an edit, so the last three anti-patterns are "
            "always zero for an agent that edits through the shell, where a `sed` that matches nothing is silent.",
            "A difference is no cause: hard tasks make runs longer and messier, and also make them fail.",
            "The names are Graphectory's. An anti-pattern is not always a mistake: reading a file that needs no edit "
            "can be the right thing to do.",
        ]
    )
    log_caveats(job.log, loaded)


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    loaded = job.read_table("runs.csv")

    rows: list[dict[str, Any]] = []
    marks: list[Mark] = []
    flows: dict[str, Any] = {}  # for each system, the sum of its runs' `progress`
    # No measure reads a result or a message. For one that does, leave out `text=False`.
    for row, shares, run_marks in store.map(job, measure_and_mark, job.args.plan, label="patterns", text=False):
        rows.append(row)
        marks += run_marks
        system = row["agent_system"]
        flows[system] = flows.get(system, 0) + np.array(shares)
    if not rows:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))
    runs = pd.DataFrame(rows).merge(loaded[["run_id", "task_key", "resolved"]], on="run_id")
    contrasts, notes = compare_outcomes(runs)
    common_sequences = sequences(runs)

    job.write_table("graph_metrics.csv", runs)
    job.write_table("graph_contrasts.csv", contrasts, CONTRAST_COLUMNS)
    job.write_table("phase_sequences.csv", common_sequences, SEQUENCE_COLUMNS)
    job.write_marks(marks)
    draw(job, flows, Counter(runs["agent_system"]))

    log_coverage(job, runs, loaded)
    log_overview(job, runs)
    log_contrasts(job, contrasts, notes)
    log_sequences(job, common_sequences)
    log_limits(job, loaded)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("graph_metrics.csv", "graph_contrasts.csv", "phase_sequences.csv", "phase_flow.png"),
    add_arguments=add_arguments,
    marks=True,
)

if __name__ == "__main__":
    STAGE.main()
