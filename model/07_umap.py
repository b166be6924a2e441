"""A map of the fingerprints in two dimensions, by UMAP.

python model/07_umap.py
"""

from __future__ import annotations

import sys
import warnings
from functools import partial

from data.health import log_caveats
from metrics.fingerprints import RUN_COLUMNS, outcome_names, vectors
from model.umap_import import import_umap
from trajlab import plots
from trajlab.errors import NotEnoughData, not_enough
from trajlab.job import Job
from trajlab.lazy import Floats, np, pd
from trajlab.stage import Stage, add_seed

SEED = 42
NEIGHBOURS = 15
MIN_DISTANCE = 0.1
METRIC = "euclidean"
START = "pca"  # the default, spectral, ignores the seed when repeated fingerprints split the graph into islands
MAX_RUNS = 15_000  # more are sampled: the plot could not show them
MAX_SYSTEMS = 12  # with a colour of their own
TRUST_SAMPLE = 2000  # trustworthiness needs all pairs


def project(points: Floats, seed: int) -> Floats:
    if sys.stderr.isatty():
        print("07_umap: mapping (after an install, UMAP first compiles for some seconds) ...", file=sys.stderr)
    from sklearn.neighbors import NearestNeighbors

    distances, nearest = NearestNeighbors(n_neighbors=NEIGHBOURS, metric=METRIC).fit(points).kneighbors(points)
    # The compatible layout is that of the UMAP releases that tbf-eval used.
    mapper = import_umap()(
        precomputed_knn=(nearest, distances.astype(np.float32)),
        n_neighbors=NEIGHBOURS,
        min_dist=MIN_DISTANCE,
        metric=METRIC,
        init=START,
        random_state=seed,
        n_jobs=1,
        compatibility_layout=True,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "precomputed_knn")  # that it cannot place further points
        return np.asarray(mapper.fit_transform(points), dtype=np.float64)


def faithfulness(points: Floats, projection: Floats, seed: int) -> tuple[float, float]:
    """The map's trustworthiness, and that of the same dots dealt out at random."""
    from sklearn.manifold import trustworthiness

    sample = np.random.default_rng(seed).permutation(len(points))[:TRUST_SAMPLE]
    neighbours = min(NEIGHBOURS, (len(sample) - 1) // 2)
    real, dealt = (
        trustworthiness(points[sample], projection[rows], n_neighbors=neighbours) for rows in (sample, np.sort(sample))
    )
    return float(real), float(dealt)


def draw(job: Job, table: pd.DataFrame) -> None:
    outcomes = outcome_names(table)
    largest = table["agent_system"].isin(table["agent_system"].value_counts().index[:MAX_SYSTEMS])
    colourings = {"system": table["agent_system"].where(largest, "(all smaller systems)"), "outcome": outcomes}
    if "cluster" in table:
        colourings["cluster"] = table["cluster"].map("cluster {}".format)
    figure, axes = plots.new_figure("Fingerprints, mapped by UMAP", 1, len(colourings), (5 * len(colourings), 6))
    for axis, (title, groups) in zip(axes, colourings.items(), strict=True):
        sizes = groups.value_counts()
        for index, (name, own) in enumerate(table.groupby(groups)):
            colour = plots.OUTCOME_COLOURS[str(name)] if title == "outcome" else plots.colour(index)
            on_top = 2 - sizes[str(name)] / len(table)  # small groups would vanish under large ones
            axis.scatter(
                own["x"],
                own["y"],
                12,
                colour,
                marker=plots.marker(index),
                alpha=0.75,
                linewidths=0,
                label=plots.label(name),
                zorder=on_top,
            )
        axis.set(title=f"by {title}", xticks=[], yticks=[])
        axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.02), ncols=2, fontsize=9, markerscale=1.8)
    job.write_figure("umap.png", figure)


def run(job: Job) -> None:
    fingerprints = job.read_table("shap_fingerprints.csv")
    points = vectors(fingerprints)
    if len(points) <= NEIGHBOURS:
        raise NotEnoughData(not_enough(f"{NEIGHBOURS + 1} runs", len(points)))
    mapped = np.sort(np.random.default_rng(job.args.seed).permutation(len(points))[:MAX_RUNS])
    projection = np.full((len(points), 2), np.nan)
    projection[mapped] = project(points[mapped], job.args.seed)
    if len(mapped) < len(points):
        job.log.say(f"A random {len(mapped):,} of the {len(points):,} runs are mapped; the others have no x and y.")
    table = fingerprints[RUN_COLUMNS].assign(x=projection[:, 0], y=projection[:, 1])
    if not job.why_lacking("clustered_fingerprints.csv"):
        table = table.merge(job.read_table("clustered_fingerprints.csv")[["run_id", "cluster"]], on="run_id")
    job.write_array("umap_2d_projection.npy", projection)  # in the rows of shap_fingerprints.csv
    job.write_table("umap.csv", table)

    real, dealt = faithfulness(points[mapped], projection[mapped], job.args.seed)
    job.log.table(
        [
            {
                "runs": len(mapped),
                "n_neighbors": NEIGHBOURS,
                "min_dist": MIN_DISTANCE,
                "metric": METRIC,
                "seed": job.args.seed,
            }
        ]
    )
    job.log.say(
        f"Trustworthiness is {real:.3f}, against {dealt:.3f} for a random map (on at most {TRUST_SAMPLE:,} runs)."
    )
    job.log.heading("How to read this")
    job.log.bullets(
        [
            "Trustworthiness is 1 if every run's neighbours on the map are also its neighbours among the fingerprints.",
            "Only nearness means something. The axes, the sizes of islands and the gaps between them do not.",
            "Trees give many runs the same SHAP values, and each fold has its own trees. "
            "Some islands are no more than that.",
        ]
    )
    log_caveats(job.log, job.read_table("runs.csv"))
    draw(job, table.dropna(subset="x"))


STAGE = Stage(
    __file__,
    run,
    reads={
        "01_load": ("runs.csv",),
        "04_fingerprints": ("shap_fingerprints.csv",),
        "06_clusters": ("clustered_fingerprints.csv",),
    },
    writes=("umap_2d_projection.npy", "umap.csv", "umap.png"),
    add_arguments=partial(add_seed, default=SEED),
    after_findings=True,
)

if __name__ == "__main__":
    STAGE.main()
