"""A LightGBM model as arrays, read from the text in which LightGBM saves it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from trajlab.lazy import Floats, Ints, Mask, np

MAX_DEPTH = 8  # a leaf's table in model/leaf_shap.py doubles in size with each level
# The bits of a split's `decision_type`. Any other bit means a categorical feature, or zero counted as missing.
_MISSING_GOES_LEFT = 2
_TRAINED_WITH_MISSING = 8
_AS_GOOD_AS_ZERO = 1e-35  # LightGBM reads a value no larger than this as 0.


@dataclass(frozen=True)
class Trees:
    """All trees together. A branch is one side of a split: branch 2s is the left of split s, and 2s + 1 its right."""

    split_features: Ints
    thresholds: Floats  # a value up to this goes left
    missing_goes_left: Mask
    branch_shares: Floats  # of the training runs at its split, the share that took the branch
    leaf_values: Floats  # in log-odds
    paths: Ints  # (leaves, depth): the branches from each leaf up to its root, and then -1

    def turned_away(self, features: Floats) -> Mask:
        """Return, as (branches, runs), whether the run would take the other side of the branch's split."""
        columns = np.where(np.abs(features) <= np.float32(_AS_GOOD_AS_ZERO), 0, features).T.copy()
        goes_left = columns[self.split_features] <= self.thresholds[:, None]
        goes_left |= np.isnan(columns)[self.split_features] & self.missing_goes_left[:, None]
        return np.stack([~goes_left, goes_left], axis=1).reshape(-1, len(features))


def _field(text: str, name: str, kind: type) -> Any:
    """Return the numbers in the line `name=...` of every tree, end to end."""
    lines = re.findall(f"\n{name}=(.*)", text)
    return np.fromstring(" ".join(lines), kind, sep=" ")


def _children(text: str, leaf_counts: Ints) -> Ints:
    """Return the node to which each branch leads. The splits of all trees are numbered first, and then their leaves."""
    split_counts = leaf_counts - 1
    first_split = np.cumsum(split_counts) - split_counts
    first_leaf = split_counts.sum() + np.cumsum(leaf_counts) - leaf_counts
    tree = np.repeat(np.arange(len(leaf_counts)), 2 * split_counts)
    # LightGBM numbers the nodes within each tree, and writes leaf n as -n - 1.
    children = np.column_stack([_field(text, "left_child", int), _field(text, "right_child", int)]).ravel()
    nodes: Ints = np.where(children >= 0, first_split[tree] + children, first_leaf[tree] - children - 1)
    return nodes


def _paths(children: Ints, leaves: int) -> Ints:
    splits = len(children) // 2
    branch_into = np.full(splits + leaves, -1)
    branch_into[children] = np.arange(len(children))
    levels = []
    branches = branch_into[splits:]
    while (branches >= 0).any():
        levels.append(branches)
        branches = np.where(branches >= 0, branch_into[branches // 2], -1)
    return np.column_stack(levels)


def read_small_trees(model: Any) -> Trees | None:
    """Return the model's trees, or None unless each has 1 to MAX_DEPTH levels of plain splits on numbers."""
    text = model.model_to_string()
    leaf_counts = _field(text, "num_leaves", int)
    decisions = _field(text, "decision_type", int)
    has_other_splits = (decisions & ~(_MISSING_GOES_LEFT | _TRAINED_WITH_MISSING)).any()
    if leaf_counts.min() == 1 or has_other_splits or _field(text, "is_linear", int).any():
        return None
    children = _children(text, leaf_counts)
    paths = _paths(children, leaf_counts.sum())
    if paths.shape[1] > MAX_DEPTH:
        return None

    thresholds = _field(text, "threshold", float)
    # A split that met no missing value in training reads one as 0.
    missing_goes_left = np.where(decisions & _TRAINED_WITH_MISSING, decisions & _MISSING_GOES_LEFT, thresholds >= 0)
    runs_at_split = _field(text, "internal_count", int)
    runs_at_node = np.concatenate([runs_at_split, _field(text, "leaf_count", int)])
    return Trees(
        split_features=_field(text, "split_feature", int),
        thresholds=thresholds,
        missing_goes_left=missing_goes_left.astype(bool),
        branch_shares=runs_at_node[children] / np.repeat(runs_at_split, 2),
        leaf_values=_field(text, "leaf_value", float),
        paths=paths,
    )
