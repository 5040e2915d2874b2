"""The blend, of two fake models whose scores are known."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy.stats import norm

from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching import _blend
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._regression_losses import Pinball
from sklearn_pear.nn._tasks import Regression

N_ROWS = 20_000
# The additive model answers with the first column, and boosting with the second.
X = np.random.default_rng(0).normal(size=(N_ROWS, 2))
NOISE = np.random.default_rng(1).normal(size=(N_ROWS, 1))
MEAN = Regression.plain(1)
QUANTILE = Regression(Link(np.zeros(1), np.ones(1)), Pinball(0.9))


def rows(y, weights=None):
    return EncodedRows(X[: len(y)], y, weights)


def additive_for(task):
    return SimpleNamespace(objective=Objective(task), scores=lambda matrix: matrix[:, :1].copy())


def blend(task, data, validation=None, has_boosting=True):
    rng = np.random.default_rng(0)
    folds = TeacherFolds.split(task, data, validation, rng)
    by_fold = np.tile(folds.matrix[:, :1], (len(folds.held_out), 1, 1))
    boosting = SimpleNamespace(
        fold_of_bag=np.arange(2) % len(folds.held_out),
        fold_scores=np.tile(folds.matrix[:, 1:], (2, 1, 1)),
        scores=lambda matrix, _: matrix[:, 1:],
    )
    with (
        mock.patch.object(_blend, "fit_additive", return_value=(additive_for(task), by_fold)),
        mock.patch.object(_blend.Boosting, "fit", return_value=boosting if has_boosting else None),
    ):
        return Blend.fit(SimpleNamespace(inputs=None), folds, rng, print)


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_it_finds_the_best_weight_with_its_loss_and_gain(weight):
    signal = X @ [[1 - weight], [weight]]
    found = blend(MEAN, rows(signal + NOISE))
    assert found.weight == pytest.approx(weight, abs=1e-3)
    np.testing.assert_allclose(found.expected(X), signal, atol=5e-3)
    assert found.loss == pytest.approx(1, rel=0.05)
    assert found.gain == pytest.approx(1 - 1 / (1 + 2 * weight**2), abs=0.02)


def test_a_weight_that_noise_explains_is_not_taken():
    noises = 3 * NOISE[:8000].reshape(40, 200, 1)
    weights = np.array([blend(MEAN, rows(X[:200, :1] + noise)).weight for noise in noises])
    # Half of the best weights are above zero, but few of them by two standard errors.
    assert np.mean(weights > 0) < 0.1


def test_it_follows_the_sample_weights_or_else_the_validation_rows():
    likes_boosting = np.arange(N_ROWS) % 2 == 0
    y = np.where(likes_boosting, X[:, 1], X[:, 0])[:, None]
    weighted = blend(MEAN, rows(y, np.where(likes_boosting, 4.0, 1)))
    assert weighted.weight == pytest.approx(0.8, abs=1e-3)
    validated = blend(MEAN, rows(X[:, :1]), validation=rows(X[:, 1:]))
    assert validated.weight == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("shift", [None, 2])
def test_a_quantile_is_offset_by_held_out_training_rows_alone(shift):
    y = X[:, :1] + NOISE
    validation = None if shift is None else rows(y + shift)
    found = blend(QUANTILE, rows(y), validation)
    spread = np.sqrt(1 + 2 * found.weight**2)
    assert found.offset == pytest.approx(spread * norm.ppf(0.9), abs=0.06)
    assert np.mean(y <= found.expected(X)) == pytest.approx(0.9, abs=0.01)
    assert np.mean(found.residuals <= 0) == pytest.approx(0.9, abs=0.01)


def test_without_boosting_it_is_the_additive_model():
    found = blend(QUANTILE, rows(NOISE), has_boosting=False)
    np.testing.assert_array_equal(found.expected(X), X[:, :1])
