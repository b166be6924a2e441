"""The twelve behavioural features of every run.

    python data/03_features.py

The definitions are in data/features.py, which later stages share.
"""

from statistics import fmean, median
from typing import Any

from data.features import FEATURE_NAMES, FEATURES, features, text_length
from data.health import log_caveats
from data.record import Run
from data.store import INDEX, Store
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.log import cell
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count


def feature_row(run: Run) -> dict[str, Any]:
    return features(run.steps) | {
        "run_id": run.run_id,
        "agent_system": run.agent_system,
        "text_length": text_length(run.steps),
    }


def draw(job: Job, means: dict[str, list[float]]) -> None:
    # Fixed margins: an automatic layout would double the time that this much-run stage spends drawing.
    figure, axis = plots.new_figure(
        "Mean of each feature, by system", size=(min(5 + 0.9 * len(means), 40), 7), layout=None
    )
    by_feature = list(zip(*means.values(), strict=True))
    shades = [[value / (max(values) or 1) for value in values] for values in by_feature]
    edges = ([place - 0.5 for place in range(length + 1)] for length in (len(means), len(shades)))
    axis.pcolormesh(*edges, shades, cmap="Blues", vmin=0, vmax=1.6)
    axis.invert_yaxis()
    for row, values in enumerate(by_feature):
        for column, value in enumerate(values):
            axis.text(column, row, cell(value), ha="center", va="center")
    axis.set_xticks(range(len(means)), map(plots.label, means), rotation=30, ha="right")
    axis.set_yticks(range(len(FEATURE_NAMES)), FEATURE_NAMES)
    axis.set_title("darker is larger within a row", y=1)
    figure.subplots_adjust(left=2.5 / figure.get_figwidth(), right=0.98, bottom=0.24, top=0.89)
    job.write_figure("feature_means.png", figure)


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    rows = list(store.map(job, feature_row, label="features"))
    if not rows:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))
    by_system: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        row["resolved"] = store.listed[row["run_id"]].resolved
        by_system.setdefault(row["agent_system"], []).append(row)
    job.write_table("features.csv", rows, ("run_id", "agent_system", "resolved", *FEATURE_NAMES))
    job.write_table("text_lengths.csv", rows, ("run_id", "text_length"))

    left_out = len(store.listed) - len(rows)
    job.log.say(f"Features of {count(len(rows), 'run')}; {left_out:,} left out because their logs omit calls.")
    table = []
    for name, (meaning, _, _) in FEATURES.items():
        values = [row[name] for row in rows]
        summary = {"min": min(values), "median": median(values), "mean": fmean(values), "max": max(values)}
        table.append({"feature": name, **summary, "meaning": meaning})
    job.log.table(table)
    means = {
        system: [fmean(row[name] for row in own) for name in FEATURE_NAMES] for system, own in sorted(by_system.items())
    }
    job.log.heading("Means by system")
    for start in (0, 4, 8):
        job.log.table(
            {"system": system} | dict(list(zip(FEATURE_NAMES, values, strict=True))[start : start + 4])
            for system, values in means.items()
        )
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "The five features named *_count are shares of a run's steps. A step that writes a test and runs it "
            "counts towards both editing and testing.",
            "Entropy, streaks and velocity give each step one category: the first of edit, test, view and search "
            "that it does, else other.",
            "Scaffolds shape the features too. Codex does not log the text of its edits, so its calls look short; "
            "SWE-agent logs no exit codes, so only the errors that show in the output count.",
        ]
    )
    log_caveats(job.log, read_rows(job.input("runs.csv")))
    draw(job, means)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=("features.csv", "text_lengths.csv", "feature_means.png"),
)

if __name__ == "__main__":
    STAGE.main()
