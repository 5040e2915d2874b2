import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor, explain
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Regression

LOSSES = [("absolute_error", None), ("quantile", 0.9), ("poisson", None), ("gamma", None)]


@pytest.fixture(scope="module")
def amounts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    mean = 100 * np.exp(0.6 * X[:, 0] - 0.3 * X[:, 1])
    return X, mean * rng.exponential(size=6000), mean


@pytest.mark.parametrize(("loss", "quantile"), LOSSES)
def test_each_loss_is_scikit_learns_up_to_a_factor(loss, quantile, amounts):
    y = amounts[1][:, None]
    task = Regression.fit(y, None, make_regression_loss(loss, quantile))
    metric = {
        "absolute_error": metrics.mean_absolute_error,
        "quantile": lambda y, found: metrics.mean_pinball_loss(y, found, alpha=0.9),
        "poisson": metrics.mean_poisson_deviance,
        "gamma": metrics.mean_gamma_deviance,
    }[loss]
    ratios = [
        task.mean_loss(s, task.encode(y), None) / metric(y, task.serve(s))
        for s in amounts[0].T[..., None]
    ]
    np.testing.assert_allclose(ratios, ratios[0])
    start = np.tile(task.start(task.encode(y), None), (len(y), 1))
    assert 0.5 < task.mean_loss(start, task.encode(y), None) < 3


@pytest.mark.parametrize("teacher", ["auto", None])
@pytest.mark.parametrize(("loss", "quantile"), LOSSES)
def test_each_loss_finds_its_own_summary(loss, quantile, teacher, amounts):
    X, y, mean = amounts
    model = PearRegressor(
        loss=loss, quantile=quantile, teacher=teacher, max_epochs=15, random_state=0
    )
    found = model.fit(X[:3000], y[:3000]).predict(X[3000:])
    factor = {"absolute_error": np.log(2), "quantile": np.log(10)}.get(loss, 1)
    assert np.median(found / mean[3000:]) == pytest.approx(factor, rel=0.12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[3000:]), found)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_log_link_is_explained_in_the_units_of_y(wrapped, amounts, quick):
    X, y = amounts[0][:300], amounts[1][:300]
    model = PearRegressor(loss="gamma", **quick)
    if wrapped:
        model = TransformedTargetRegressor(model, transformer=StandardScaler(with_mean=False))
    assert (model.fit(X, y).predict(1e6 * X) > 0).all()
    for name, tolerance in [("shap", 1e-9), ("intgrad_x_input", 0.01)]:
        found = explain(model, X[:9], name)
        np.testing.assert_allclose(
            found.values.sum(1) + found.base_values, model.predict(X[:9]), tolerance
        )
    step = np.array([1e-7, 0, 0])
    slope = (model.predict(X[:9] + step) - model.predict(X[:9] - step)) / 2e-7 * X[:, 0].std()
    np.testing.assert_allclose(explain(model, X[:9], "grad").values[:, 0], slope, rtol=1e-5)


def test_weights_serve_as_exposure():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(3000, 3)), rng.choice([0.01, 2], 3000)
    claims = rng.poisson(exposure * np.where(exposure < 1, 5, 0.2) * np.exp(X[:, 0] / 2))
    model = PearRegressor(loss="poisson", max_epochs=15, random_state=0).fit(
        X, claims / exposure, exposure
    )
    assert model.predict(X) @ exposure == pytest.approx(claims.sum(), rel=0.1)


def test_outliers_do_not_move_the_median(numbers):
    X, y = numbers[0], numbers[0][:, 0].copy()
    y[:5] = 1e9
    model = PearRegressor(loss="absolute_error", random_state=0).fit(X, y)
    assert model.score(X[5:], y[5:]) > 0.9


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -2, 0, 3], "never negative; got -2"),
        ({"loss": "poisson"}, [0, 0, 0, 0], "above zero in some row"),
        ({"loss": "gamma"}, [1, 2, 0, 3], "strictly positive; got 0"),
        ({"loss": "huber"}, [1, 2, 0, 3], "loss must be one of.*'huber'"),
        ({"loss": "quantile"}, [1, 2, 0, 3], r"in \(0, 1\); got None"),
        ({"loss": "quantile", "quantile": 1}, [1, 2, 0, 3], r"in \(0, 1\); got 1"),
        ({"quantile": 0.9}, [1, 2, 0, 3], "needs loss='quantile'"),
    ],
)
def test_bad_loss_or_target(options, y, message):
    with pytest.raises(ValueError, match=message):
        PearRegressor(**options).fit(np.eye(4), y)
