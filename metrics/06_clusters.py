"""Which kinds of run are there? K-Means on the fingerprints.

python metrics/06_clusters.py [--k 3]
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import Any

from data.feature_checks import show_value
from data.features import FEATURE_NAMES, FEATURES
from data.health import log_caveats
from metrics.auc import bootstrap_auc
from metrics.contrasts import contrast
from metrics.fingerprints import RUN_COLUMNS, consistency, show_bcm, show_success, success, vectors, with_tasks
from metrics.heat_map import draw_cells
from metrics.predictor_scores import CHANCE, auc_interval
from metrics.resampling import ALPHA, CONFIDENCE, MIN_TASKS
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough, positive_int
from trajlab.job import Job
from trajlab.lazy import Floats, Ints, np, pd
from trajlab.manifest import Rank
from trajlab.stage import Stage, add_seed

SEED = 42
SWEEP = range(2, 9)  # the numbers of clusters that are tried
FINAL_K = 3
STARTS = 10  # K-Means keeps the best of this many random starts
SILHOUETTE_SAMPLE = 3000  # runs; the silhouette compares all pairs, so it is computed on a sample
NOTABLE = 0.4  # standard deviations from the mean of all runs, for a feature to be put into words
MAX_TRAITS = 4  # features in the description of a cluster


def cluster(points: Floats, k: int, seed: int) -> tuple[Ints, float]:
    """Return each run's cluster, with 0 for the largest, and the inertia (the squared distances to the centres)."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # one thread sums in a fixed order, and so gives the same result on any machine
        model = KMeans(k, n_init=STARTS, random_state=seed).fit(points)
    by_size = np.argsort(-np.bincount(model.labels_, minlength=k), kind="stable")
    return np.argsort(by_size)[model.labels_], float(model.inertia_)


def sweep(points: Floats, seed: int) -> pd.DataFrame:
    """Return the silhouette, which says how well the clusters are separated, for each number of clusters in SWEEP.

    K-Means splits anything, so each silhouette stands beside that of one Gaussian cloud of the same shape.
    """
    from sklearn.metrics import silhouette_score

    chance = np.random.default_rng(seed)
    sample = chance.permutation(len(points))[:SILHOUETTE_SAMPLE]
    cloud = chance.multivariate_normal(points.mean(axis=0), np.cov(points.T), len(sample), check_valid="ignore")
    distinct = len(np.unique(points, axis=0))
    rows = []
    for k in SWEEP:
        if k >= distinct:
            continue
        labels, inertia = cluster(points, k, seed)
        cloud_labels, _ = cluster(cloud, k, seed)
        real = silhouette_score(points[sample], labels[sample])
        baseline = silhouette_score(cloud, cloud_labels)
        rows.append({"k": k, "inertia": inertia, "silhouette": float(real), "silhouette_of_one_cloud": float(baseline)})
    return pd.DataFrame(rows, columns=["k", "inertia", "silhouette", "silhouette_of_one_cloud"])


def deviations_of(profiles: pd.DataFrame, raw: pd.DataFrame) -> pd.DataFrame:
    """Return each cluster's mean features, in standard deviations from the mean of all runs.

    A constant feature deviates by 0. The result is NaN where no run of a cluster has a value.
    """
    features = raw[FEATURE_NAMES]
    deviations = profiles.sub(features.mean(), axis=0).div(features.std(), axis=0)
    is_constant = features.nunique() <= 1
    deviations.loc[is_constant] = 0.0  # the division above would blow up their rounding errors
    return deviations.where(profiles.notna())


def in_words(deviations: pd.Series[float]) -> str:
    """Describe a cluster by the features in which it differs most from the average run."""
    notable = deviations[deviations.abs() >= NOTABLE]
    strongest = notable.sort_values(key=abs, ascending=False).head(MAX_TRAITS)
    traits = []
    for name, deviation in strongest.items():
        _, when_low, when_high = FEATURES[str(name)]
        traits.append(when_high if deviation > 0 else when_low)
    return ", ".join(traits) or "close to the average run"


@dataclass(frozen=True)
class Weakest:
    """The least successful cluster of one fit."""

    runs: int
    success: float
    deviations: pd.Series[float]  # of its mean features, in standard deviations from the average run


def clearly_weakest(table: pd.DataFrame, labels: Ints, k: int) -> Weakest | None:
    """Return the least successful cluster, or None if its runs do not clearly fail more often than the others.

    `table` has each run's task, outcome and raw features. Some cluster is always last, so p is corrected for k.
    """
    graded = table.assign(cluster=labels).dropna(subset="resolved")
    clusters = graded.groupby("cluster").agg(success=("resolved", "mean"), tasks=("task_key", "nunique"))
    clusters = clusters[clusters["tasks"] >= MIN_TASKS]
    if len(clusters) < 2:
        return None
    last = clusters["success"].idxmin()
    gap = contrast(graded["resolved"], graded["cluster"] == last, graded["task_key"])
    if not (gap.difference[0] < 0 and gap.p_value[0] * k < ALPHA):
        return None
    members = table[labels == last]
    deviations = deviations_of(members[FEATURE_NAMES].mean().to_frame(), table)[0]
    return Weakest(len(members), float(clusters["success"].min()), deviations)


def predicts_anything(table: pd.DataFrame, points: Floats, seed: int) -> bool:
    """Return whether the model behind these fingerprints tells resolved runs from the others better than chance.

    K-Means splits along whichever feature the models leaned on. In noise that is the one that goes with success by
    luck, so a cluster then seems to fail more in about one data set of six, unless this test comes first.
    """
    is_graded = table["resolved"].notna().to_numpy()
    graded = table[is_graded]
    result = bootstrap_auc(graded["resolved"], points[is_graded].sum(axis=1), graded["task_key"], None, seed)
    low, _ = auc_interval(result, "behaviour")
    return low > CHANCE


def weakest_of_each_fit(table: pd.DataFrame, fits: Floats, k: int, seed: int) -> list[Weakest]:
    """Cluster each of stage 04's fits. Return their weakest clusters, or nothing unless every fit has a clear one."""
    if not predicts_anything(table, fits[0], seed):
        return []
    weakest_clusters = []
    for points in fits:
        labels, _ = cluster(points, k, seed)
        weakest = clearly_weakest(table, labels, k)
        if weakest is None:
            return []
        weakest_clusters.append(weakest)
    return weakest_clusters


def finding_on(weakest_clusters: list[Weakest], k: int) -> str:
    if not weakest_clusters:
        return f"Of {k} clusters of runs that behave alike, no cluster is clearly less successful than the rest."
    main = weakest_clusters[0]
    sizes = [weakest.runs for weakest in weakest_clusters]
    deviations = pd.DataFrame([weakest.deviations for weakest in weakest_clusters])  # (fits, features)
    always_notable = (deviations >= NOTABLE).all() | (deviations <= -NOTABLE).all()
    trait = "No one trait marks it each time"
    if always_notable.any():
        # Only the strongest is named, since the weaker ones change places with the seed.
        means = deviations.mean()[always_notable]
        trait = f"Its strongest trait: {in_words(means.sort_values(key=abs).tail(1))}"
    return (
        f"Of {k} clusters of runs that behave alike, the least successful has {main.runs:,} runs ({min(sizes):,} to "
        f"{max(sizes):,} when the analysis is repeated), {main.success:.0%} resolved, clearly below the rest each "
        f"time. {trait}."
    )


def log_clusters(job: Job, summary: list[dict[str, Any]], k: int) -> None:
    job.log.heading(f"The {k} clusters, with {CONFIDENCE} intervals")
    job.log.table(
        {
            "cluster": row["cluster"],
            "runs": row["n"],
            "success by run": show_success(row),
            "BCM across tasks": show_bcm(row),
        }
        for row in summary
    )
    job.log.bullets(f"Cluster {row['cluster']}: {row['profile']}." for row in summary)


def log_how_to_read(job: Job, k: int) -> None:
    job.log.heading("How to read this")
    job.log.bullets(
        [
            f"k = {k} is a choice, not a finding. Where the silhouette is no higher than that of one cloud, the "
            "clusters are slices of a continuum.",
            "Fingerprints come from a model of success, so clusters differ in success wherever that model predicts "
            "anything. They have a high BCM by design, since K-Means groups similar fingerprints.",
            "The tables are of stage 04's main fit. The finding holds for the clusters of each of its refits too.",
            "A cluster that holds mostly one system may describe its scaffold rather than a way of working.",
            f"The silhouette uses at most {SILHOUETTE_SAMPLE:,} runs, drawn at random.",
        ]
    )


def draw(job: Job, swept: pd.DataFrame, deviations: pd.DataFrame, composition: pd.DataFrame) -> None:
    systems_title = plots.title_for("Where each system's runs fall", len(composition))
    composition = composition.loc[plots.largest(composition.sum(axis=1).to_dict())]
    rows = max(len(composition), round(0.6 * len(deviations)))  # a feature needs less height than a system
    figure, (left, middle, right) = plots.new_figure("Clusters of fingerprints", 1, 3, (15, plots.height_for(rows)))
    left.plot(swept["k"], swept["silhouette"], "o-", color=plots.BLUE, label="fingerprints")
    left.plot(swept["k"], swept["silhouette_of_one_cloud"], "o--", color=plots.GREY, label="one cloud, no clusters")
    left.set(xlabel="k", ylabel="silhouette", title="How well separated", ylim=(0, None))
    left.legend()

    cells = deviations.to_numpy(float)
    draw_cells(middle, cells, lambda row, column: f"{cells[row, column]:+.1f}", cmap="RdBu_r", vmin=-2, vmax=2)
    middle.set_xticks(range(len(deviations.columns)), deviations.columns)
    middle.set_yticks(range(len(deviations)), deviations.index)
    middle.set(xlabel="cluster", title="Raw features, in SD from the mean")

    shares = composition.div(composition.sum(axis=1), axis=0)
    parts = [(f"cluster {number}", shares[number], plots.colour(int(number))) for number in shares.columns]
    plots.stacked_bars(right, parts, height=0.6)
    plots.name_rows(right, shares.index)
    right.set(xlabel="share of the system's runs", title=systems_title, xlim=(0, 1))
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3)
    job.write_figure("clusters.png", figure)


def run(job: Job) -> None:
    seed = job.args.seed
    k = job.args.k
    runs = job.read_table("runs.csv")
    table = with_tasks(job.read_table("shap_fingerprints.csv"), runs)
    points = vectors(table)
    distinct = len(np.unique(points, axis=0))
    if distinct < k:
        raise NotEnoughData(not_enough(f"{k} different fingerprints", distinct))

    swept = sweep(points, seed)
    labels, _ = cluster(points, k, seed)
    table["cluster"] = labels
    # The clusters come from the fingerprints, but are described by the raw features, which are easier to read.
    raw = job.read_table("features.csv").merge(table[["run_id", "cluster"]], on="run_id")
    profiles = raw.groupby("cluster")[FEATURE_NAMES].mean().T  # (features, clusters)
    deviations = deviations_of(profiles, raw)
    composition = pd.crosstab(table["agent_system"], table["cluster"])
    summary: list[dict[str, Any]] = []
    for number, members in table.groupby("cluster"):
        profile = in_words(deviations[number])
        summary.append({"cluster": number, **consistency(members, seed), **success(members), "profile": profile})

    profiles = profiles.rename(columns=str).rename_axis("feature")
    job.write_table("clustered_fingerprints.csv", table[[*RUN_COLUMNS, *FEATURE_NAMES, "cluster"]])
    job.write_table("raw_cluster_profiles.csv", profiles.reset_index())
    job.write_table("cluster_summary.csv", summary)
    job.write_table("cluster_sweep.csv", swept)

    job.log.heading("Number of clusters")
    job.log.table(swept)
    log_clusters(job, summary, k)
    fits = job.read_array("reseeded_shap_matrices.npy")
    described = table[["run_id", "task_key", "resolved"]].merge(raw[["run_id", *FEATURE_NAMES]], on="run_id")
    job.finding(finding_on(weakest_of_each_fit(described, fits, k, seed), k), Rank.DETAIL)
    job.log.heading("Runs of each system in each cluster")
    job.log.table(composition.rename(columns="cluster {}".format).rename_axis("system").reset_index())
    job.log.heading("Mean raw features of each cluster")
    job.log.table(profiles.map(show_value).reset_index())
    log_how_to_read(job, k)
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
    reads={
        "01_load": ("runs.csv",),
        "03_features": ("features.csv",),
        "04_fingerprints": ("shap_fingerprints.csv", "reseeded_shap_matrices.npy"),
    },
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
