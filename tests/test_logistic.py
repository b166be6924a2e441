"""The logistic regressions mean the same, and raise no warning, in every release of scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit

from model.logistic import l1_regression, l2_regression

pytestmark = pytest.mark.filterwarnings("error")
C = 0.05


def weights_and_pull(model):
    """Return the fitted weights, and the data's pull on each, which the penalty must balance."""
    chance = np.random.default_rng(0)
    features = chance.normal(size=(300, 8))
    labels = features[:, 0] - features[:, 1] + chance.normal(size=300) > 0
    model.fit(features, labels)
    errors = labels - expit(model.decision_function(features))
    return model.coef_[0], C * features.T @ errors


def test_the_l2_penalty_has_the_strength_asked_for():
    weights, pull = weights_and_pull(l2_regression(C, tol=1e-9))
    assert pull == pytest.approx(weights, abs=1e-6)


def test_the_l1_penalty_has_the_strength_asked_for():
    weights, pull = weights_and_pull(l1_regression(C, tol=1e-7, random_state=0))
    assert np.flatnonzero(weights).tolist() == [0, 1]
    assert pull[:2] == pytest.approx([1, -1], abs=1e-3)
