"""Exact TreeSHAP values from a table for each leaf. They equal LightGBM's own to rounding, and take far less time.

A model is a sum of leaves, and SHAP values add up, so each leaf is explained alone. The path to a leaf tests only a
few features, and all that matters about a run is which of them *miss*, that is, would send it off the path. With six
features there are 64 such cases. So the leaf's SHAP values are worked out once for each case, and every run looks
its case up.

A set of a leaf's features is written as a number, in which bit i stands for the i-th of them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from model.small_trees import Trees, read_small_trees
from trajlab.lazy import Floats, Ints, Mask, np

RUNS_PER_BLOCK = 200  # A block holds a number for each run and leaf, and should fit in the processor's cache.


@dataclass(frozen=True)
class _Leaves:
    """The leaves whose paths test the same number of features, which is called their size."""

    paths: Ints  # (leaves, depth)
    path_bits: Any  # (leaves, depth): the bit of the feature that each branch of the path tests, or 0 past its end
    tables: Floats  # (size, leaves, sets of misses): the SHAP value of each leaf's first feature, its second, ...
    credits: list[Any]  # for each of those places, a sparse (features, leaves) with a 1 for the feature that holds it

    def shap(self, turned_away: Mask) -> Floats:
        """Return, as (features, runs), the SHAP values that these leaves add up to."""
        _, leaf_count, set_count = self.tables.shape
        misses = np.zeros((leaf_count, turned_away.shape[1]), np.uint8)
        for branches, bits in zip(self.paths.T, self.path_bits.T, strict=True):
            misses |= turned_away[branches].view(np.uint8) * bits[:, None]
        cells = set_count * np.arange(leaf_count)[:, None] + misses
        # A sparse product adds in one fixed order, so runs with equal features get equal values to the last bit.
        by_place = [credit @ table.take(cells) for credit, table in zip(self.credits, self.tables, strict=True)]
        shap: Floats = np.sum(by_place, axis=0)
        return shap


@cache
def _shapley_weights(size: int) -> Floats:
    """Return what the leaf's expected value, given a set of known features, counts towards each SHAP value.

    The shape is (features, known sets, sets of misses). By Shapley's formula, a feature's value is a weighted sum of
    the expected values with it, minus those without it. If a known feature misses, the leaf is out of reach.
    """
    sets = np.arange(2**size)
    is_member = (sets >> np.arange(size)[:, None]) % 2 == 1  # (features, sets)
    other_members = is_member.sum(axis=0) - is_member
    weight_by_others = np.array([1 / (size * math.comb(size - 1, others)) for others in range(size)])
    signed_weights = np.where(is_member, 1, -1) * weight_by_others[other_members]
    is_in_reach = (sets[:, None] & sets) == 0
    return np.where(is_in_reach, signed_weights[:, :, None], 0.0)


def _expected_values(leaf_values: Floats, shares: Floats) -> Floats:
    """Return, as (leaves, known sets), what each leaf is expected to add if no known feature misses.

    An unknown feature lets through the share of the training runs that it let through, which `shares` holds.
    """
    expected = leaf_values[:, None]
    for feature_shares in shares.T:
        expected = np.hstack([expected * feature_shares[:, None], expected])
    return expected


def _credit(feature_of_leaf: Ints, feature_count: int) -> Any:
    from scipy.sparse import csc_array

    leaf_count = len(feature_of_leaf)
    return csc_array((np.ones(leaf_count), feature_of_leaf, np.arange(leaf_count + 1)), (feature_count, leaf_count))


def _leaves_by_size(trees: Trees, feature_count: int) -> tuple[list[_Leaves], float]:
    """Return the leaves with their tables, and the log-odds that the model expects before it sees any feature."""
    leaves, levels = np.nonzero(trees.paths >= 0)
    branches = trees.paths[leaves, levels]
    features = trees.split_features[branches // 2]
    is_tested = np.zeros((len(trees.paths), feature_count), bool)
    is_tested[leaves, features] = True
    # A path may test one feature several times, and then its shares multiply.
    shares = np.ones(is_tested.size)
    np.multiply.at(shares, leaves * feature_count + features, trees.branch_shares[branches])
    shares = shares.reshape(is_tested.shape)
    place_in_leaf = np.cumsum(is_tested, axis=1) - 1
    path_bits = np.zeros(trees.paths.shape, np.uint8)
    path_bits[leaves, levels] = 1 << place_in_leaf[leaves, features]

    sizes = is_tested.sum(axis=1)
    groups = []
    base = 0.0
    for size in np.unique(sizes).tolist():
        group = np.flatnonzero(sizes == size)
        tested = np.nonzero(is_tested[group])[1].reshape(len(group), size)
        expected = _expected_values(trees.leaf_values[group], shares[group[:, None], tested])
        credits = [_credit(feature_of_leaf, feature_count) for feature_of_leaf in tested.T]
        groups.append(_Leaves(trees.paths[group], path_bits[group], expected @ _shapley_weights(size), credits))
        base += expected[:, 0].sum()
    return groups, base


def explain(model: Any, features: Floats) -> Floats:
    """Return, for each run, its SHAP values under a LightGBM model and then the base, all in log-odds."""
    trees = read_small_trees(model)
    if trees is None:  # Other settings can make trees that need LightGBM's own TreeSHAP.
        return np.asarray(model.predict(features, pred_contrib=True, num_threads=1))
    run_count, feature_count = features.shape
    groups, base = _leaves_by_size(trees, feature_count)
    contributions = np.full((run_count, feature_count + 1), base)
    for start in range(0, run_count, RUNS_PER_BLOCK):
        block = slice(start, start + RUNS_PER_BLOCK)
        turned_away = trees.turned_away(features[block])
        contributions[block, :-1] = np.sum([leaves.shap(turned_away) for leaves in groups], axis=0).T
    return contributions
