"""trajlab's TreeSHAP against LightGBM's own."""

import lightgbm
import numpy as np
import pytest

from model.leaf_shap import RUNS_PER_BLOCK, explain
from model.small_trees import read_small_trees

SETTINGS = {"objective": "binary", "max_depth": 6, "min_data_in_leaf": 3, "num_threads": 1, "verbose": -1}


def runs(seed, count, missing):
    """Continuous, whole, mostly zero and constant features. Column 1 has no gaps unless all have."""
    chance = np.random.default_rng(seed)
    features = chance.normal(size=(count, 10))
    features[:, 2] = chance.integers(4, size=count)
    features[:, 3] *= chance.random(count) < 0.2
    features[:, 4] = 7
    outcomes = features[:, 0] * features[:, 1] + features[:, 2] + features[:, 3] + chance.normal(size=count) > 1.5
    features[:, missing] = np.where(chance.random((count, len(missing))) < 0.2, np.nan, features[:, missing])
    return features, outcomes


def trained(categorical="auto", **settings):
    data = lightgbm.Dataset(*runs(0, 600, missing=[0, 3]), categorical_feature=categorical)
    return lightgbm.train(SETTINGS | settings, data, 20, keep_training_booster=True)


def assert_equals_lightgbms(model, features):
    expected = model.predict(features, pred_contrib=True, num_threads=1)
    np.testing.assert_allclose(explain(model, features), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_depth": 1},
        {"max_depth": 8, "num_leaves": 100},
        {"max_bin": 15},
        {"use_missing": False},
        {"bagging_fraction": 0.5, "bagging_freq": 1, "lambda_l2": 3},
    ],
    ids=str,
)
def test_small_trees_get_lightgbms_values(settings):
    model = trained(**settings)
    assert read_small_trees(model) is not None
    # Every feature has gaps here, also those that had none in training.
    features, _ = runs(1, RUNS_PER_BLOCK + 1, missing=list(range(10)))
    assert_equals_lightgbms(model, features)


def test_a_value_on_a_threshold_goes_lightgbms_way():
    model = trained()
    trees = read_small_trees(model)
    features, _ = runs(1, len(trees.thresholds), missing=[])
    features[np.arange(len(features)), trees.split_features] = trees.thresholds
    assert_equals_lightgbms(model, features)


@pytest.mark.parametrize(
    "settings",
    [{"max_depth": 20, "num_leaves": 100}, {"zero_as_missing": True}, {"categorical": [2]}, {"min_gain_to_split": 1e9}],
    ids=str,
)
def test_other_trees_are_left_to_lightgbm(settings):
    model = trained(**settings)
    assert read_small_trees(model) is None
    assert_equals_lightgbms(model, runs(1, 30, missing=[0])[0])


def test_equal_runs_get_the_same_bits_wherever_they_stand():
    features, _ = runs(1, 3, missing=[0])
    # The last block holds a single run.
    copies = np.resize(features, (RUNS_PER_BLOCK * 2 + 1, 10))
    assert len(np.unique(explain(trained(), copies), axis=0)) == 3
