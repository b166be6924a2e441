"""Class balance, and each feature's histogram by outcome.

python figures/12_distributions.py
"""

from __future__ import annotations

import math
from typing import Any

from data.feature_checks import show_value
from data.features import FEATURE_NAMES
from data.health import log_caveats
from metrics.fingerprints import by_system, outcome_names, show_success, success, with_tasks
from metrics.resampling import CONFIDENCE, MIN_TASKS
from trajlab import plots
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.stage import Stage

BINS = 25
LONG_TAILED = ("total_steps", "mean_action_length", "max_action_length")  # these may get a logarithmic axis
LONG_TAIL = 20  # they get it if the largest value is over this many times the smallest
HISTOGRAMS_PER_ROW = 4
FINEST_RANGE = 1e-12  # of the values' size; floating point cannot cut a narrower range into bins
OUTCOMES = tuple(plots.OUTCOME_COLOURS)


def class_balance(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each system, with its number of runs of each outcome and its success rate."""
    rows = []
    for system, system_runs in by_system(table):
        counts = {f"{outcome}_runs": int((system_runs["outcome"] == outcome).sum()) for outcome in OUTCOMES}
        rows.append({"agent_system": system, **counts, **success(system_runs)})
    return pd.DataFrame(rows)


def bin_edges(values: Floats, logarithmic: bool) -> Floats:
    """Return the edges of the bins. Whole numbers get whole bins, or the histogram would show false gaps."""
    if not len(values):
        return np.array([0.0, 1.0])
    low = values.min()
    high = values.max()
    width = (high - low) or 1  # NumPy gives a constant a range of 1
    if width < FINEST_RANGE * abs(high):
        return np.array([low - abs(low) / 100, high + abs(high) / 100])
    edges: Floats = np.geomspace(low, high, BINS + 1) if logarithmic else np.histogram_bin_edges(values, BINS)
    if np.array_equal(values, values.round()):
        edges = np.unique(np.append(edges.round(), high + 1)) - 0.5
    return edges


def draw_histogram(axis: Any, table: pd.DataFrame, name: str) -> None:
    """Draw one feature. Runs that have no value are left out, and counted in the title."""
    values = table[name].dropna().to_numpy(dtype=float)
    logarithmic = name in LONG_TAILED and len(values) > 0 and 0 < LONG_TAIL * values.min() < values.max()
    edges = bin_edges(values, logarithmic)
    for outcome, outcome_runs in table.groupby("outcome"):
        known = outcome_runs[name].dropna()
        shares = np.histogram(known, edges)[0] / max(len(known), 1)
        colour = plots.OUTCOME_COLOURS[str(outcome)]
        axis.stairs(shares, edges, fill=True, color=colour, alpha=0.45, label=f"{outcome} ({len(outcome_runs):,} runs)")
    title = name
    if len(values) < len(table):
        title += f"\n(no value for {len(table) - len(values):,} of {len(table):,} runs)"
    axis.set(title=title, xscale="log" if logarithmic else "linear")
    if logarithmic:
        axis.xaxis.set_major_formatter("{x:,.0f}")
        axis.minorticks_off()


def draw_histograms(job: Job, table: pd.DataFrame) -> None:
    rows = math.ceil(len(FEATURE_NAMES) / HISTOGRAMS_PER_ROW)
    height = 3 * rows + 0.5  # inches
    # The margins are fixed, since an automatic layout of so many axes takes longer than drawing them.
    figure, axes = plots.new_figure("Features by outcome", rows, HISTOGRAMS_PER_ROW, (14, height), layout=None)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.8 / height, top=1 - 1 / height, wspace=0.24, hspace=0.36)
    for axis, name in zip(axes.flat, FEATURE_NAMES, strict=False):
        draw_histogram(axis, table, name)
    for unused_axis in axes.flat[len(FEATURE_NAMES) :]:
        unused_axis.set_axis_off()
    figure.supylabel("share of the outcome's runs", fontsize=10)
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="lower center", ncols=3)
    job.write_figure("feature_histograms.png", figure)


def draw_balance(job: Job, balance: pd.DataFrame) -> None:
    title = plots.title_for("Outcomes of each system", len(balance))
    sizes = balance[[f"{outcome}_runs" for outcome in OUTCOMES]].sum(axis=1)
    balance = balance.loc[plots.largest(sizes.to_dict())]
    figure, axis = plots.new_figure(title, size=(9, plots.height_for(len(balance))))
    parts = [(outcome, balance[f"{outcome}_runs"], colour) for outcome, colour in plots.OUTCOME_COLOURS.items()]
    totals = plots.stacked_bars(axis, parts, height=0.6)
    plots.name_rows(axis, balance["agent_system"])
    axis.set(xlabel="runs", xlim=(0, max(totals) * 1.03))
    figure.legend(loc="outside lower center", ncols=3)
    job.write_figure("class_balance.png", figure)


def log_balance(job: Job, table: pd.DataFrame, balance: pd.DataFrame) -> None:
    overall = class_balance(table.assign(agent_system="(all)"))
    lines = []
    for row in balance.to_dict("records") + overall.to_dict("records"):
        counts = {outcome: row[f"{outcome}_runs"] for outcome in OUTCOMES}
        lines.append({"system": row["agent_system"], **counts, f"success [{CONFIDENCE} interval]": show_success(row)})
    job.log.heading("Class balance")
    job.log.table(lines)


def run(job: Job) -> None:
    runs = job.read_table("runs.csv")
    table = with_tasks(job.read_table("features.csv"), runs)
    table["outcome"] = outcome_names(table)

    balance = class_balance(table)
    medians = table.groupby("outcome")[FEATURE_NAMES].median().T
    job.write_table("class_balance.csv", balance)

    log_balance(job, table, balance)
    job.log.heading("Median of each feature")
    job.log.table(medians.map(show_value).rename_axis("feature").reset_index())
    job.log.heading("How to read this")
    job.log.bullets(
        [
            f"Success is over the graded runs. Its interval allows for repeated attempts, and needs {MIN_TASKS} tasks.",
            "The histograms pool all systems. A gap between outcomes may be a gap between a strong system and a "
            "weak one; stage 04 compares runs within a system.",
        ]
    )
    log_caveats(job.log, runs)
    draw_histograms(job, table)
    draw_balance(job, balance)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "03_features": ("features.csv",)},
    writes=("class_balance.csv", "class_balance.png", "feature_histograms.png"),
)

if __name__ == "__main__":
    STAGE.main()
