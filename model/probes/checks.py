"""The study of one site: its two probes under shuffled labels, their controls, and the tensors that are saved."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model.logistic import l1_regression
from model.probes.design import Design
from model.probes.design import Site as Site
from model.probes.fitting import (
    Matrix,
    Scaled,
    dense_out_of_fold,
    fit_logistic,
    grouped_auc,
    mean_differences,
    out_of_fold,
    ridge_weights,
    top_dimensions,
)
from model.probes.fitting import held_out_scores as held_out_scores
from model.probes.gain import MIN_COVERAGE as MIN_COVERAGE
from model.probes.gain import beside_baselines as beside_baselines
from trajlab.lazy import Floats

K_SWEEP = (1, 5, 10, 20, 50, 100, 200)
L1_SWEEP = (0.01, 0.1, 1.0)
PCA_SWEEP = (5, 10, 20, 50)
MAX_HELD_OUT = 20  # repositories are held out in at most this many parts
SHUFFLED_DIRECTIONS = 20  # are saved with each probe, as controls for steering
MIN_CALIBRATION_WEIGHT = 0.01  # a probe that does no better than chance stays near 0.5, and keeps its order
RANDOM_QUANTILE = 0.95  # of the random dimensions' AUCs, for the column random_95


def permuted_aucs(site: Site, design: Design, shuffles: Floats, k: int) -> Floats:
    """Fit the whole probe anew for each line of labels in `shuffles`, and return the out-of-fold AUCs."""
    labels = shuffles[:, site.rows]
    scores = out_of_fold(site.vectors, labels, design.folds[site.rows], k)
    return grouped_auc(labels, scores, design.groups()[site.rows])


def dense_permuted_aucs(site: Site, design: Design, shuffles: Floats) -> Floats:
    """Like `permuted_aucs`, for the dense probe."""
    labels = shuffles[:, site.rows]
    scores = dense_out_of_fold(site.vectors, labels, design.folds[site.rows])
    return grouped_auc(labels, scores, design.groups()[site.rows])


def controls(site: Site, design: Design, k: int, draws: int, seed: int) -> dict[str, float]:
    """Return the AUC of probes on K random dimensions, and that of the probe with each repository held out."""
    chance = np.random.default_rng([seed, 2])
    width = site.vectors.shape[1]
    dimensions = np.array([chance.choice(width, min(k, width), replace=False) for _ in range(draws)])
    labels = np.tile(design.labels[site.rows], (draws, 1))
    random_scores = out_of_fold(site.vectors, labels, design.folds[site.rows], k, dimensions)
    random_aucs = design.auc(site.rows, random_scores)

    parts = design.repositories % MAX_HELD_OUT
    held_out_auc = np.nan
    if len(set(parts[site.rows])) > 1:
        scores = out_of_fold(site.vectors, labels[:1], parts[site.rows], k)
        held_out_auc = design.auc(site.rows, scores, parts)[0]
    return {
        "random_mean": random_aucs.mean(),
        "random_95": float(np.quantile(random_aucs, RANDOM_QUANTILE)),
        "loro_auc": held_out_auc,
    }


def _l1_scores(scaled: Matrix, labels: Floats, train: NDArray[np.bool_], c: float, seed: int) -> Floats:
    """Return the held-out scores of an L1 logistic regression on all dimensions."""
    from sklearn.exceptions import ConvergenceWarning

    model = l1_regression(c, class_weight="balanced", tol=0.01, random_state=seed)
    # An AUC needs only the ranking, which settles long before the weights do.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(scaled[train], labels[train])
        scores: Floats = model.decision_function(scaled[~train])
    return scores


def _principal_components(scaled: Matrix, train: NDArray[np.bool_], size: int, seed: int) -> Matrix:
    from sklearn.decomposition import PCA

    with np.errstate(invalid="ignore"):  # constant vectors have no share of variance
        pca = PCA(size, svd_solver="randomized", random_state=seed).fit(scaled[train])
        components: Matrix = pca.transform(scaled)
    return components


def capacity(site: Site, design: Design, seed: int) -> list[dict[str, Any]]:
    """Return a row with the AUC of each other kind of probe: another K, an L1 penalty, or principal components."""
    labels = design.labels[site.rows]
    folds = design.folds[site.rows]
    width = site.vectors.shape[1]
    training_sets = [folds != fold for fold in np.unique(folds)]
    most_components = min(width, *(train.sum() - 1 for train in training_sets))
    pca_sizes = [size for size in PCA_SWEEP if size <= most_components]

    scores: dict[tuple[str, float], Floats] = {}
    for k in K_SWEEP:
        if k <= width:
            scores["top_k", float(k)] = out_of_fold(site.vectors, labels[None], folds, k)[0]
    for c in L1_SWEEP:
        scores["l1", c] = np.zeros(len(folds))
    for size in pca_sizes:
        scores["pca", size] = np.zeros(len(folds))
    for train in training_sets:
        if len(set(labels[train])) < 2:
            continue
        scaled = Scaled.by(site.vectors, train).columns[:-1].T
        for c in L1_SWEEP:
            scores["l1", c][~train] = _l1_scores(scaled, labels, train, c, seed)
        if pca_sizes:
            components = _principal_components(scaled, train, max(pca_sizes), seed)
            for size in pca_sizes:
                scores["pca", size][~train] = held_out_scores(components[:, :size], labels, train)

    rows = []
    for (method, setting), setting_scores in scores.items():
        auc = design.auc(site.rows, setting_scores[None])[0]
        rows.append({"layer": site.layer, "position": site.position, "method": method, "setting": setting, "auc": auc})
    return rows


def of_length_one(directions: Matrix) -> Matrix:
    lengths = np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
    return np.asarray(directions / lengths, np.float32)


def true_and_control_labels(shuffles: Floats) -> Floats:
    """Return the true labels, and then the shuffles from which the control directions are made.

    A shuffle that happens to agree with the true labels more often than not gives a share of the true direction.
    Once scaled to length one it may be nearly that direction, above all in contrast pairs, and so no control.
    The chosen shuffles agree as much as the average one does, which is what the repository alone accounts for.
    """
    if len(shuffles) == 1:
        return shuffles
    agreements = shuffles[1:] @ (shuffles[0] - shuffles[0].mean())
    most_typical = np.argsort(np.abs(agreements - agreements.mean()), kind="stable")[:SHUFFLED_DIRECTIONS]
    return np.vstack([shuffles[:1], shuffles[1 + most_typical]])


def final_probe(site: Site, shuffles: Floats, k: int) -> dict[str, NDArray[Any]]:
    """Fit the probe on all rows, and return the tensors of its file.

    Its direction is the difference of the class means in the top K dimensions, scaled to length one.
    The same recipe on shuffled labels gives the control directions.
    """
    labels = true_and_control_labels(shuffles[:, site.rows])
    dimensions = top_dimensions(site.vectors, labels, k)
    differences = mean_differences(site.vectors, labels)
    directions = np.zeros(differences.shape, np.float32)
    np.put_along_axis(directions, dimensions, np.take_along_axis(differences, dimensions, axis=1), axis=1)
    unit_directions = of_length_one(directions)
    scaled = Scaled.by(site.vectors[:, dimensions[0]], np.ones(len(site.rows), bool))
    fitted = fit_logistic(scaled.columns[None], labels[:1])[0]
    return {
        "direction": unit_directions[0],
        "shuffled": unit_directions[1:],
        "dimensions": dimensions[0],
        "mean": scaled.mean,
        "scale": scaled.scale,
        "weights": fitted[:-1],
        "intercept": fitted[-1:],
    }


def dense_calibration(site: Site, design: Design) -> Floats:
    """Return the slope and the offset that turn the dense probe's score into log-odds.

    They are fitted on held-out scores (Platt's method), since the probe separates its own training rows too well.
    """
    labels = design.labels[None, site.rows]
    held_out = dense_out_of_fold(site.vectors, labels, design.folds[site.rows])
    scaled = Scaled.by(held_out.T, np.ones(len(site.rows), bool))
    weight, intercept = fit_logistic(scaled.columns[None], labels)[0]
    slope = max(weight, MIN_CALIBRATION_WEIGHT) / scaled.scale[0]
    return np.array([slope, intercept - slope * scaled.mean[0]])


def dense_tensors(
    unit_directions: NDArray[Any], scaled: Scaled, weights: NDArray[Any], intercept: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return the tensors of a probe on all dimensions. The first direction is its own, and the rest are controls."""
    return {
        "direction": unit_directions[0],
        "shuffled": unit_directions[1:],
        "dimensions": np.arange(unit_directions.shape[1]),
        "mean": scaled.mean,
        "scale": scaled.scale,
        "weights": np.ascontiguousarray(weights),
        "intercept": intercept,
    }


def final_dense_probe(site: Site, shuffles: Floats) -> dict[str, NDArray[Any]]:
    """Like `final_probe`, for the dense probe. Its direction is the difference of the class means in all dimensions."""
    labels = true_and_control_labels(shuffles[:, site.rows])
    # Centring first keeps rounding errors from making a direction out of vectors that are all the same.
    unit_directions = of_length_one(mean_differences(site.vectors - site.vectors[0], labels))
    scaled = Scaled.by(site.vectors, np.ones(len(site.rows), bool))
    weights = ridge_weights(scaled.columns[:-1].T, labels[:1])[0]
    return dense_tensors(unit_directions, scaled, weights, intercept=np.zeros(1))
