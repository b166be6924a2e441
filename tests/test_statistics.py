"""Each statistic equals its definition, finds a planted effect, and finds nothing in noise with repeated attempts."""

from importlib import import_module
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from metrics.auc import auc, bootstrap_auc
from metrics.bcm import bcm, bcm_cross_task, bcm_difference, bcm_within_tasks, bootstrap_bcm, spread
from metrics.difficulty import difficulty
from metrics.folds import assign_folds
from metrics.resampling import holm, interval, shuffle_outcomes, success_rate, task_weights

TRIALS = 200
TOLERATED = 0.09  # of 200 trials at a true rate of 5%, more than this happens about once in 170


def repeated(chance, tasks=40, attempts=3, shift=0.0, width=12):
    """Attempts at one task are near copies; different tasks share only `shift`."""
    codes = np.repeat(np.arange(tasks), attempts)
    return shift + chance.normal(size=(tasks, width))[codes] + 0.2 * chance.normal(size=(len(codes), width)), codes


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def excludes(bounds, value):
    return not bounds[0] <= value <= bounds[1]


def test_bcm_and_spread_equal_the_pairwise_means():
    chance = np.random.default_rng(0)
    points, tasks = chance.normal(0.4, 1, (70, 12)), chance.integers(20, size=70)
    pairs = list(combinations(range(70), 2))
    apart = [(a, b) for a, b in pairs if tasks[a] != tasks[b]]
    assert bcm(points) == pytest.approx(np.mean([cosine(points[a], points[b]) for a, b in pairs]), abs=1e-12)
    assert bcm_cross_task(points, tasks) == pytest.approx(
        np.mean([cosine(points[a], points[b]) for a, b in apart]), abs=1e-12
    )
    assert spread(points, tasks) ** 2 == pytest.approx(
        np.mean([((points[a] - points[b]) ** 2).sum() for a, b in apart])
    )


def test_bcm_is_undefined_without_a_pair_and_ignores_zero_vectors():
    assert np.isnan([bcm(np.ones((1, 3))), bcm(np.ones((0, 3))), bcm_cross_task(np.ones((4, 3)), ["t"] * 4)]).all()
    assert bcm([[1, 0], [0, 0], [0, 0], [-1, 0]]) == -1


def test_a_resample_never_pairs_a_task_with_itself():
    points, tasks = repeated(np.random.default_rng(1), tasks=12)
    for weights, value in zip(next(task_weights(12, 5, 3)), bootstrap_bcm(points, tasks, 3, 5), strict=True):
        drawn = np.repeat(np.arange(len(tasks)), weights[tasks].astype(int))
        assert value == pytest.approx(
            np.mean([cosine(points[a], points[b]) for a, b in combinations(drawn, 2) if tasks[a] != tasks[b]])
        )


def test_bcm_finds_a_common_direction_and_is_not_fooled_by_repeats():
    chance = np.random.default_rng(2)
    assert interval(bootstrap_bcm(*repeated(chance, shift=1), 0))[0] > 0.3
    assert np.mean([excludes(interval(bootstrap_bcm(*repeated(chance), 0)), 0) for _ in range(TRIALS)]) <= TOLERATED
    points, tasks = repeated(chance, tasks=10, attempts=10)
    assert bcm(points) - bcm_cross_task(points, tasks) > 0.05


def test_within_task_bcm():
    chance = np.random.default_rng(3)
    points, tasks = repeated(chance)
    assert bcm_within_tasks(points, tasks, 3).mean() > 0.9
    assert abs(bcm_within_tasks(chance.normal(size=points.shape), tasks, 3).mean()) < 0.08
    assert len(bcm_within_tasks(points, tasks, 4)) == 0


def test_a_difference_in_bcm():
    chance = np.random.default_rng(4)
    assert bcm_difference(repeated(chance), repeated(chance, shift=1), 0)[1] > 0.3
    false = [
        excludes(bcm_difference(repeated(chance, shift=0.6), repeated(chance, shift=0.6), 0)[1:], 0)
        for _ in range(TRIALS)
    ]
    assert np.mean(false) <= TOLERATED


def test_spread_sees_scatter_but_not_distance_from_the_mean():
    points, tasks = repeated(np.random.default_rng(5))
    assert spread(points + 50, tasks) == pytest.approx(spread(points, tasks))
    assert spread(points * 2, tasks) == pytest.approx(2 * spread(points, tasks))
    assert bcm(points + 50) > 0.99 > 0.1 > bcm(points)


def test_auc_equals_scikit_learns_and_weighs_systems_by_their_pairs():
    chance = np.random.default_rng(6)
    outcomes, scores, systems = (
        chance.integers(2, size=300),
        chance.integers(9, size=300),
        chance.choice(3, 300, p=(0.7, 0.2, 0.1)),
    )
    assert auc(outcomes, scores) == pytest.approx(roc_auc_score(outcomes, scores))
    each = [roc_auc_score(outcomes[systems == system], scores[systems == system]) for system in range(3)]
    pairs = [outcomes[systems == system].sum() * (1 - outcomes[systems == system]).sum() for system in range(3)]
    assert auc(outcomes, scores, systems) == pytest.approx(np.average(each, weights=pairs))
    assert np.isnan(auc([1, 1], [0.2, 0.4]))
    assert np.isnan(auc([0, 0], [0.2, 0.4]))


def test_each_resampled_auc_equals_scikit_learns_with_the_tasks_as_weights():
    chance = np.random.default_rng(6)
    tasks, systems = np.divmod(np.arange(400), 4)
    scores = chance.integers(9, size=400)
    # System 0 resolves nothing and system 2 everything, so neither has a pair.
    outcomes = np.choose(systems, [0, chance.integers(2, size=400), 1, chance.integers(2, size=400)])
    resampled = bootstrap_auc(outcomes, scores, tasks, systems, 0).resampled
    weights = np.concatenate(list(task_weights(100, len(resampled), 0)))
    for number in (0, 499, 999):
        each, pairs = [], []
        for rows in (systems == 1, systems == 3):
            each.append(roc_auc_score(outcomes[rows], scores[rows], sample_weight=weights[number]))
            pairs.append((weights[number] @ outcomes[rows]) * (weights[number] @ (1 - outcomes[rows])))
        assert resampled[number] == pytest.approx(np.average(each, weights=pairs))


def test_auc_intervals():
    chance = np.random.default_rng(7)

    def bounds(signal):
        noise, tasks = repeated(chance, tasks=60, width=2)
        outcomes = noise[:, 0] > 0
        return interval(bootstrap_auc(outcomes, noise[:, 1] + signal * outcomes, tasks, None, 0).resampled)

    assert bounds(2)[0] > 0.75
    assert np.mean([excludes(bounds(0), 0.5) for _ in range(TRIALS)]) <= TOLERATED


def test_success_intervals_allow_for_repeats():
    chance = np.random.default_rng(8)
    tasks = np.repeat(np.arange(40), 5)
    assert (
        np.mean([excludes(success_rate((chance.random(40) < 0.3)[tasks], tasks)[1:], 0.3) for _ in range(TRIALS)])
        <= TOLERATED
    )
    assert success_rate((chance.random(40) < 0.9)[tasks], tasks)[1] > 0.5
    assert success_rate(np.zeros(200), tasks)[2] == pytest.approx(0.0881, abs=1e-4)  # the exact bound for 0 of 40
    assert success_rate([1, 0, np.nan], list("abc")) == pytest.approx((0.5, np.nan, np.nan), nan_ok=True)


def test_a_shuffle_moves_whole_tasks_and_forgets_their_size():
    chance = np.random.default_rng(9)
    sizes = np.repeat([1, 4], 200)
    tasks = np.repeat(np.arange(400), sizes)
    outcomes = (sizes == 4)[tasks].astype(float)
    outcomes[0] = np.nan
    shuffled = shuffle_outcomes(outcomes, tasks, chance)
    assert list(np.flatnonzero(np.isnan(shuffled))) == [0]
    assert pd.Series(shuffled).groupby(tasks).nunique().max() == 1
    assert auc(shuffled[1:], sizes[tasks][1:]) == pytest.approx(0.5, abs=0.07)


def test_folds_keep_a_task_together_ungraded_runs_included():
    chance = np.random.default_rng(10)
    tasks, outcomes = np.repeat(np.arange(50), 4), chance.choice([0, 1, np.nan], 200)
    assert pd.Series(assign_folds(outcomes, tasks, 5, 0)).groupby(tasks).nunique().max() == 1
    assert pd.Series(assign_folds(outcomes, tasks, 5, 0, grouped=False)).groupby(tasks).nunique().max() > 1


def test_the_predictor_learns_a_signal_and_no_task_identity():
    stage = import_module("model.04_fingerprints")
    chance = np.random.default_rng(11)
    features, tasks = repeated(chance, tasks=150, attempts=4)
    by_task = (chance.random(150) < 0.5)[tasks].astype(float)

    def score(outcomes, grouped):
        return auc(outcomes, stage.cross_fit((0, False), stage.Data(features, outcomes, tasks, grouped)).probability)

    assert score((features[:, 0] > 0).astype(float), True) > 0.95
    assert score(by_task, True) < 0.62
    assert score(by_task, False) > 0.8  # the leak that grouping closes


def test_a_threshold_never_sees_its_own_fold():
    stage = import_module("model.04_fingerprints")
    features, tasks = repeated(np.random.default_rng(12))
    outcomes, folds = (features[:, 0] > 0).astype(float), tasks % 5

    def threshold(flipped_fold):
        return stage.fit_threshold(
            0, stage.Data(features, np.where(folds == flipped_fold, 1 - outcomes, outcomes), tasks, True), folds, 0
        )

    assert threshold(None) == threshold(0) != threshold(1)


def test_difficulty_never_uses_the_runs_own_outcome():
    tasks, resolved = list("aabbbcdd"), [1, 0, 1, 1, 0, 0, 1, np.nan]
    runs = pd.DataFrame({"run_id": range(8), "task_key": tasks, "resolved": resolved})
    assert list(difficulty(runs)) == ["hard", "easy", "medium", "medium", "easy", "unknown", "unknown", "easy"]
    assert list(difficulty(runs, "pooled")) == ["hard", "hard", "medium", "medium", "medium", "hard", "easy", "easy"]


def test_correlations_over_systems():
    correlate = import_module("experiments.09_inconsistency").correlate
    chance = np.random.default_rng(13)
    pearson, spearman = correlate(np.arange(6.0), np.arange(6.0) + chance.normal(0, 0.1, 6), 0)
    assert (pearson["p_value"] < 0.001, spearman["p_value"]) == (True, pytest.approx(2 / 720))
    p_values = [[row["p_value"] for row in correlate(*chance.normal(size=(2, 5)), 0)] for _ in range(TRIALS)]
    assert (np.mean(np.array(p_values) < 0.05, axis=0) <= TOLERATED).all()
    assert correlate(np.arange(3.0), np.arange(3.0), 0)[0]["note"] == "not enough data: needs 4 systems, has 3"


def test_success_variance_between_repositories():
    variance = import_module("experiments.09_inconsistency").success_variance
    chance = np.random.default_rng(14)
    tasks = np.repeat(np.arange(600), 3)

    def excess(rates):
        runs = pd.DataFrame(
            {
                "repository": (tasks % 60).astype(str),
                "task_key": tasks,
                "resolved": (chance.random(600) < rates)[tasks] * 1.0,
            }
        )
        result = variance(runs)
        return result["success_variance"] / result["variance_by_chance"]

    assert excess(np.where(np.arange(600) % 2, 0.9, 0.1)) > 4
    assert 0.6 < excess(0.5) < 1.5


def test_the_silhouette_beats_one_cloud_only_for_real_clusters():
    sweep = import_module("metrics.06_clusters").sweep
    points, tasks = repeated(np.random.default_rng(15), tasks=150, attempts=2)
    planted, noise = sweep(points + 12 * np.eye(12)[tasks % 3], 0).set_index("k"), sweep(points, 0)
    assert planted["silhouette"].idxmax() == 3
    assert planted["silhouette"][3] > planted["silhouette_of_one_cloud"][3] + 0.2
    assert (noise["silhouette"] - noise["silhouette_of_one_cloud"]).max() < 0.05


def test_holm():
    assert holm([0.04, np.nan, 0.01, 0.03]) == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)
