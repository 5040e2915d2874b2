"""The additive model against independent solvers, and the network that starts as it."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit
from sklearn.linear_model import BayesianRidge, LogisticRegression, TweedieRegressor

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._teaching import _additive, _basis
from sklearn_pear._teaching._additive import FIRST_VARIANCE, BayesianFit
from sklearn_pear._teaching._basis import Basis, Block
from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._objective import Objective
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Classification, Regression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 6))
SIGNAL = X @ [0.6, -0.4, 0.2, 0, 0, 0.1]
NOISE = RNG.normal(size=600)


def bayesian_fit(task, targets, signs=None, n_blocks=1):
    """All columns share a penalty."""
    signs = np.zeros(6) if signs is None else np.array(signs)
    parts = np.array_split(np.arange(6), n_blocks)
    blocks = [Block([], np.zeros(len(each), int), np.append(0, signs[each])) for each in parts]
    designs = [np.column_stack([np.ones(600), X[:, each]]) for each in parts]
    basis = Basis(None, blocks, np.zeros(1, dtype=bool))
    return BayesianFit(Objective(task), basis, designs, targets, np.ones(600), None)


def slopes_of(estimate):
    return np.concatenate([each[1:, 0] for each in estimate.coefficients])


@pytest.mark.parametrize("n_blocks", [1, 3])
def test_the_penalty_is_that_of_bayesian_ridge(n_blocks):
    y = SIGNAL / 4 + NOISE
    rows = bayesian_fit(Regression.plain(1), y[:, None], n_blocks=n_blocks)
    found = rows.improve(rows.constant(), 30)
    expected = BayesianRidge(tol=1e-9).fit(X, y)
    np.testing.assert_allclose(slopes_of(found), expected.coef_, atol=2e-4)
    assert found.variances[0] == pytest.approx(1 / expected.lambda_, rel=0.01)


def test_two_classes_equal_logistic_regression():
    y = (expit(SIGNAL) > RNG.random(600)).astype(int)
    rows = bayesian_fit(Classification(np.arange(2)), y)
    found = rows.improve(rows.constant(), 8, sets_penalties=False)
    spread = FIRST_VARIANCE**0.5  # in these units, the penalty is scikit-learn's default
    expected = LogisticRegression(tol=1e-10).fit(spread * X, y)
    np.testing.assert_allclose(slopes_of(found), spread * expected.coef_[0], atol=1e-5)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_deviance_nearly_equals_the_unpenalised_model(name, power):
    y = np.exp(SIGNAL + NOISE / 5)
    task = Regression(Link(np.zeros(1), np.ones(1), 0.5), make_regression_loss(name, None))
    rows = bayesian_fit(task, y[:, None])
    expected = TweedieRegressor(power=power, alpha=0, tol=1e-9).fit(X, y)
    found = rows.improve(rows.constant(), 15)
    np.testing.assert_allclose(0.5 * slopes_of(found), expected.coef_, atol=1e-3)


def test_a_fold_that_inherits_the_gram_matrix_equals_a_fresh_fit():
    y = (SIGNAL + NOISE > 0).astype(int)
    inherits, fresh = (bayesian_fit(Classification(np.arange(2)), y) for _ in range(2))
    estimate = inherits.improve(inherits.constant(), 10)
    found, expected = (
        slopes_of(each.take(np.arange(480)).improve(estimate, 2)) for each in (inherits, fresh)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert np.abs(found - slopes_of(estimate)).max() > 0.02


def test_signs_equal_bounded_least_squares():
    y = SIGNAL + NOISE / 100
    rows = bayesian_fit(Regression.plain(1), y[:, None], signs=[1, 1, -1, 0, 0, 0])
    bounds = [-np.inf, 0, 0, *[-np.inf] * 4], [*[np.inf] * 3, 0, *[np.inf] * 3]
    expected = lsq_linear(rows.designs[0], y, bounds).x[1:]
    found = slopes_of(rows.improve(rows.constant(), 10))
    np.testing.assert_allclose(found, expected, atol=5e-3)
    assert found[1] == found[2] == 0


@pytest.fixture
def additive_of(monkeypatch):
    """Fits a model that stays at its start, and gives the additive model's scores too."""
    found = []
    as_model = _additive._as_model
    monkeypatch.setattr(_additive, "_as_model", lambda *a: found.append(as_model(*a)) or found[-1])
    # Boosting would move the network's main effects to those of the whole teacher.
    monkeypatch.setattr(Boosting, "fit", lambda *arguments: None)

    def fit(model, table, y):
        options = {"consensus_lambda": 0, "lr": 1e-12, "max_epochs": 1, "random_state": 0}
        fitted = model.set_params(**options).fit(table, y)._model
        additive = found[-1]
        scores = additive.scores(fitted.inputs.read(table))
        return fitted, additive.objective.by_output(scores)

    return fit


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (PearClassifier(), 2),
        (PearClassifier(), 3),
        (PearRegressor(monotonic_cst={"income": -1}), 0),
        (PearRegressor(loss="poisson", teacher=None), 0),
    ],
)
def test_the_network_starts_as_the_additive_model(model, n_classes, mixed, additive_of):
    table = mixed[0]
    signal = (
        np.sin(table.age / 8) - (table.income.fillna(0) > 25_000) + table.member + NOISE[:400] / 4
    )
    y = pd.qcut(signal, n_classes, labels=False) if n_classes else np.exp(signal)
    fitted, expected = additive_of(model, table, y)
    misses = fitted.scores(table) - expected
    if n_classes:  # adding the same to every class changes no probability
        misses -= misses.mean(axis=1, keepdims=True)
    assert misses.std(axis=0).max() < 0.01 * expected.std()


def test_a_column_without_effect_gets_next_to_none_and_a_bend_is_found(additive_of):
    y = np.abs(X[:, 0]) + NOISE / 2
    fitted, _ = additive_of(PearRegressor(), X, y)
    grid = np.linspace(-1.5, 1.5, 30)
    curves = [fitted.task.serve(fitted.scores(np.outer(grid, each)))[:, 0] for each in np.eye(6)]
    assert np.std(curves[0] - np.abs(grid)) < 0.1
    assert max(map(np.ptp, curves[1:])) < 0.15


def test_the_terms_of_a_wide_table_are_bounded():
    n_ramped = _basis._count_ramped(10**6, 1), _basis._count_ramped(3000, 200)
    assert n_ramped[0] * _basis.N_RAMPS <= _basis.BLOCK_TERMS
    assert n_ramped[1] <= 1


@pytest.mark.parametrize("consensus_lambda", [0, 0.5])
def test_two_seeds_give_nearly_the_same_model(consensus_lambda):
    y = expit(3 * SIGNAL) > RNG.random(600)
    first, second = (
        PearClassifier(consensus_lambda, random_state=seed).fit(X, y).predict_proba(X)[:, 1]
        for seed in (0, 1)
    )
    assert np.std(first - second) < 0.08 * first.std()


def test_two_seeds_give_nearly_the_same_rates_for_overdispersed_counts():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4000, 5))
    rates = np.exp(1 + 0.4 * table[:, 0] + 0.2 * table[:, 1] * table[:, 2])
    counts = rng.poisson(rates * rng.gamma(1, 1, len(rates)))
    first, second = (
        PearRegressor(0, loss="poisson", random_state=seed).fit(table, counts).predict(table)
        for seed in (0, 1)
    )
    assert np.mean(np.abs(np.log(first / second)) > np.log(1.1)) < 0.15
