"""Class balance, and each feature's histogram by outcome.

python figures/12_distributions.py
"""

from __future__ import annotations

from data.features import FEATURE_NAMES
from data.health import log_caveats
from metrics.fingerprints import by_system, outcome_names, show_success, success, with_tasks
from trajlab import plots
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.stage import Stage

BINS = 25
LONG_TAILED = ("total_steps", "mean_action_length", "max_action_length")  # drawn on a log axis
OUTCOMES = tuple(plots.OUTCOME_COLOURS)


def class_balance(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"agent_system": system}
        | {f"{outcome}_runs": int((own["outcome"] == outcome).sum()) for outcome in OUTCOMES}
        | success(own)
        for system, own in by_system(table)
    )


def bin_edges(values: Floats, logarithmic: bool) -> Floats:
    """Whole numbers get whole bins, or the histogram would show gaps that are not there."""
    low, high = values.min(), values.max()
    edges: Floats = np.geomspace(low, high, BINS + 1) if logarithmic else np.histogram_bin_edges(values, BINS)
    if np.array_equal(values, values.round()):
        edges = np.unique(np.append(edges.round(), high + 1)) - 0.5
    return edges


def draw_histograms(job: Job, table: pd.DataFrame) -> None:
    figure, axes = plots.new_figure("Features by outcome", -(-len(FEATURE_NAMES) // 4), 4, (14, 9))
    for axis, name in zip(axes.flat, FEATURE_NAMES, strict=False):
        values = table[name].to_numpy(dtype=float)
        logarithmic = name in LONG_TAILED and values.min() > 0 and values.max() > 20 * values.min()
        edges = bin_edges(values, logarithmic)
        for outcome, own in table.groupby("outcome"):
            shares, colour = np.histogram(own[name], edges)[0] / len(own), plots.OUTCOME_COLOURS[str(outcome)]
            axis.stairs(shares, edges, fill=True, color=colour, alpha=0.45, label=f"{outcome} ({len(own):,} runs)")
        axis.set(title=name, xscale="log" if logarithmic else "linear")
        if logarithmic:
            axis.xaxis.set_major_formatter("{x:,.0f}")
            axis.tick_params(axis="x", which="minor", labelbottom=False)
    figure.supylabel("share of the outcome's runs", fontsize=10)
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    job.write_figure("feature_histograms.png", figure)


def draw_balance(job: Job, balance: pd.DataFrame) -> None:
    figure, axis = plots.new_figure("Outcomes of each system", size=(9, plots.height_for(len(balance))))
    before = np.zeros(len(balance))
    for outcome, colour in plots.OUTCOME_COLOURS.items():
        axis.barh(range(len(balance)), balance[f"{outcome}_runs"], left=before, height=0.6, color=colour, label=outcome)
        before = before + balance[f"{outcome}_runs"].to_numpy()
    plots.name_rows(axis, balance["agent_system"])
    axis.set(xlabel="runs", xlim=(0, before.max() * 1.03))
    figure.legend(loc="outside lower center", ncols=3)
    job.write_figure("class_balance.png", figure)


def run(job: Job) -> None:
    runs = job.read_table("runs.csv")
    table = with_tasks(job.read_table("features.csv"), runs)
    table["outcome"] = outcome_names(table)
    balance = class_balance(table)
    job.write_table("class_balance.csv", balance)

    job.log.heading("Class balance")
    rows = [*balance.to_dict("records"), *class_balance(table.assign(agent_system="(all)")).to_dict("records")]
    job.log.table(
        {"system": row["agent_system"]}
        | {outcome: row[f"{outcome}_runs"] for outcome in OUTCOMES}
        | {"success [95% interval]": show_success(row)}
        for row in rows
    )
    job.log.heading("Median of each feature")
    job.log.table(table.groupby("outcome")[FEATURE_NAMES].median().T.rename_axis("feature").reset_index())
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "Success is over the graded runs. Its interval allows for repeated attempts, and needs 10 tasks.",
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
