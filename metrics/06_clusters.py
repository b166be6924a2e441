"""Which kinds of run are there? K-Means on the fingerprints.

python metrics/06_clusters.py [--k 3]
"""

from __future__ import annotations

import argparse
from typing import Any

from data.features import FEATURE_NAMES, FEATURES
from data.health import log_caveats
from metrics.fingerprints import RUN_COLUMNS, consistency, show_bcm, show_success, success, vectors, with_tasks
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough, positive_int
from trajlab.job import Job
from trajlab.lazy import Floats, Ints, np, pd
from trajlab.stage import Stage, add_seed

SEED = 42
SWEEP = range(2, 9)
FINAL_K = 3
STARTS = 10
SILHOUETTE_SAMPLE = 3000  # the silhouette needs all pairs
NOTABLE = 0.4  # standard deviations from the mean of all runs, for a feature to be put into words
MAX_TRAITS = 4


def cluster(points: Floats, k: int, seed: int) -> tuple[Ints, float]:
    """Labels, with 0 for the largest cluster, and the inertia."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # sums in a fixed order, so the same result on any machine
        model = KMeans(k, n_init=STARTS, random_state=seed).fit(points)
    by_size = np.argsort(-np.bincount(model.labels_, minlength=k), kind="stable")
    return np.argsort(by_size)[model.labels_], float(model.inertia_)


def sweep(points: Floats, seed: int) -> pd.DataFrame:
    """K-Means splits anything, so each silhouette stands beside that of one Gaussian cloud of the same shape."""
    from sklearn.metrics import silhouette_score

    chance = np.random.default_rng(seed)
    sample = chance.permutation(len(points))[:SILHOUETTE_SAMPLE]
    cloud = chance.multivariate_normal(points.mean(axis=0), np.cov(points.T), len(sample), check_valid="ignore")
    rows = []
    for k in (k for k in SWEEP if k < len(np.unique(points, axis=0))):
        labels, inertia = cluster(points, k, seed)
        real, baseline = (
            silhouette_score(points[sample], labels[sample]),
            silhouette_score(cloud, cluster(cloud, k, seed)[0]),
        )
        rows.append({"k": k, "inertia": inertia, "silhouette": float(real), "silhouette_of_one_cloud": float(baseline)})
    return pd.DataFrame(rows, columns=["k", "inertia", "silhouette", "silhouette_of_one_cloud"])


def in_words(deviations: pd.Series[float]) -> str:
    notable = deviations[deviations.abs() >= NOTABLE].sort_values(key=abs, ascending=False).head(MAX_TRAITS)
    return (
        ", ".join(FEATURES[str(name)][2 if value > 0 else 1] for name, value in notable.items())
        or "close to the average run"
    )


def draw(job: Job, swept: pd.DataFrame, deviations: pd.DataFrame, composition: pd.DataFrame) -> None:
    import seaborn

    figure, (left, middle, right) = plots.new_figure(
        "Clusters of fingerprints", 1, 3, (15, plots.height_for(max(7, len(composition))))
    )
    left.plot(swept["k"], swept["silhouette"], "o-", color=plots.BLUE, label="fingerprints")
    left.plot(swept["k"], swept["silhouette_of_one_cloud"], "o--", color=plots.GREY, label="one cloud, no clusters")
    left.set(xlabel="k", ylabel="silhouette", title="How well separated", ylim=(0, None))
    left.legend()
    seaborn.heatmap(deviations, ax=middle, cmap="RdBu_r", vmin=-2, vmax=2, annot=True, fmt="+.1f", cbar=False)
    middle.set(xlabel="cluster", title="Raw features, in SD from the mean")
    shares = composition.div(composition.sum(axis=1), axis=0)
    for number in shares.columns:
        before = shares.iloc[:, : int(number)].sum(axis=1)
        right.barh(
            range(len(shares)),
            shares[number],
            left=before,
            height=0.6,
            color=plots.colour(int(number)),
            label=f"cluster {number}",
        )
    plots.name_rows(right, shares.index)
    right.set(xlabel="share of the system's runs", title="Where each system's runs fall", xlim=(0, 1))
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3)
    job.write_figure("clusters.png", figure)


def run(job: Job) -> None:
    runs, seed, k = job.read_table("runs.csv"), job.args.seed, job.args.k
    table = with_tasks(job.read_table("shap_fingerprints.csv"), runs)
    points = vectors(table)
    if (distinct := len(np.unique(points, axis=0))) < k:
        raise NotEnoughData(not_enough(f"{k} different fingerprints", distinct))
    swept = sweep(points, seed)
    table["cluster"] = cluster(points, k, seed)[0]

    raw = job.read_table("features.csv").merge(table[["run_id", "cluster"]], on="run_id")
    profiles = raw.groupby("cluster")[FEATURE_NAMES].mean().T
    deviations = profiles.sub(raw[FEATURE_NAMES].mean(), axis=0).div(raw[FEATURE_NAMES].std(), axis=0).fillna(0)
    composition = pd.crosstab(table["agent_system"], table["cluster"])
    summary: list[dict[str, Any]] = [
        {"cluster": number} | consistency(own, seed) | success(own) | {"profile": in_words(deviations[number])}
        for number, own in table.groupby("cluster")
    ]
    job.write_table("clustered_fingerprints.csv", table[[*RUN_COLUMNS, *FEATURE_NAMES, "cluster"]])
    profile_table = profiles.rename(columns=str).rename_axis("feature").reset_index()
    job.write_table("raw_cluster_profiles.csv", profile_table)
    job.write_table("cluster_summary.csv", summary)
    job.write_table("cluster_sweep.csv", swept)

    job.log.heading("Number of clusters")
    job.log.table(swept)
    job.log.heading(f"The {k} clusters, with 95% intervals")
    job.log.table(
        {"cluster": row["cluster"], "runs": row["n"], "success": show_success(row), "BCM across tasks": show_bcm(row)}
        for row in summary
    )
    job.log.bullets(f"Cluster {row['cluster']}: {row['profile']}." for row in summary)
    weakest = min((row for row in summary if row["graded"]), key=lambda row: row["success_rate"])
    job.finding(
        f"The least successful of {k} clusters has {weakest['n']:,} runs, {weakest['success_rate']:.0%} resolved: "
        f"{weakest['profile']}."
    )
    job.log.heading("Runs of each system in each cluster")
    job.log.table(composition.rename(columns="cluster {}".format).rename_axis("system").reset_index())
    job.log.heading("Mean raw features of each cluster")
    job.log.table(profile_table)
    job.log.heading("How to read this")
    job.log.bullets(
        [
            f"k = {k} is a choice, not a finding. Where the silhouette is no higher than that of one cloud, the "
            "clusters are slices of a continuum.",
            "Fingerprints come from a model of success, so clusters differ in success by design. They also have a "
            "high BCM by design, since K-Means groups similar fingerprints.",
            "A cluster that holds mostly one system may describe its scaffold rather than a way of working.",
            f"The silhouette uses at most {SILHOUETTE_SAMPLE:,} runs, drawn at random.",
        ]
    )
    log_caveats(job.log, runs)
    draw(job, swept, deviations, composition)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--k", type=positive_int, default=FINAL_K, help="the final number of clusters (default: %(default)s)"
    )
    add_seed(parser, SEED)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": ("runs.csv",), "03_features": ("features.csv",), "04_fingerprints": ("shap_fingerprints.csv",)},
    writes=(
        "clustered_fingerprints.csv",
        "raw_cluster_profiles.csv",
        "cluster_summary.csv",
        "cluster_sweep.csv",
        "clusters.png",
    ),
    add_arguments=add_arguments,
)

if __name__ == "__main__":
    STAGE.main()
