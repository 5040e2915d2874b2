import pickle
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import TweedieRegressor
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor, explain
from sklearn_pear.export import onnx_inputs, to_onnx
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Regression

LOSSES = [
    ({"loss": "absolute_error"}, metrics.mean_absolute_error),
    ({"loss": "quantile", "quantile": 0.9}, partial(metrics.mean_pinball_loss, alpha=0.9)),
    ({"loss": "poisson"}, metrics.mean_poisson_deviance),
    ({"loss": "gamma"}, metrics.mean_gamma_deviance),
    ({"loss": "tweedie", "power": 1.01}, partial(metrics.mean_tweedie_deviance, power=1.01)),
    ({"loss": "tweedie", "power": 1.8}, partial(metrics.mean_tweedie_deviance, power=1.8)),
]


@pytest.fixture(scope="module")
def amounts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    mean = 100 * np.exp(0.6 * X[:, 0] - 0.3 * X[:, 1])
    return X, mean * rng.exponential(size=6000), mean


@pytest.fixture(scope="module")
def far_group():
    """One row in fifteen is a wholesale order, of ten thousand times the usual amount."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["a", "b", "c"])
    X["wholesale"] = 1.0 * (rng.random(500) < 1 / 15)
    y = np.where(X.wholesale, 500_000, 50) + 2 * X.a + rng.normal(size=500)
    return X, y, PearRegressor(loss="absolute_error", max_epochs=10, random_state=0).fit(X, y)


@pytest.mark.parametrize(("options", "metric"), LOSSES)
def test_each_loss_is_scikit_learns_up_to_a_factor(options, metric, amounts):
    y = amounts[1][:, None].clip(max=900)
    if options["loss"] in ("poisson", "tweedie"):
        y[::2] = 0
    loss = make_regression_loss(options["loss"], options.get("quantile"), options.get("power"))
    task = Regression.fit(y, None, loss)
    ratios = [
        task.mean_loss(s, task.encode(y), None) / metric(y, task.serve(s))
        for s in amounts[0].T[..., None]
    ]
    np.testing.assert_allclose(ratios, ratios[0])
    start = np.tile(task.start(task.encode(y), None), (len(y), 1))
    assert 0.5 < task.mean_loss(start, task.encode(y), None) < 3


@pytest.mark.parametrize("options", [options for options, _ in LOSSES])
def test_a_saved_model_goes_on_with_its_loss(options, amounts, quick):
    X, y = amounts[0][:100], amounts[1][:100]
    model = PearRegressor(0, teacher=None, **options, **quick).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.net_.lr == model.net_.lr
    np.testing.assert_array_equal(
        loaded.partial_fit(X, y).predict(X), model.partial_fit(X, y).predict(X)
    )


def test_tweedie_matches_a_tweedie_regressor_on_claims():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 4))
    exposure = rng.uniform(0.1, 1, 9000)
    n_claims = rng.poisson(exposure * 0.3 * np.exp(0.7 * X[:, 0]))
    y = rng.gamma(2 * n_claims, 400 * np.exp(0.3 * X[:, 1])) / exposure
    deviances = []
    for model in (
        PearRegressor(loss="tweedie", max_epochs=8, random_state=0),
        TweedieRegressor(power=1.5, alpha=0),
    ):
        found = model.fit(X[:3000], y[:3000], exposure[:3000]).predict(X[3000:])
        deviances.append(
            metrics.mean_tweedie_deviance(y[3000:], found, sample_weight=exposure[3000:], power=1.5)
        )
    assert deviances[0] < 1.02 * deviances[1]


def test_the_median_reaches_a_far_group_and_keeps_the_rest(far_group):
    X, _, model = far_group
    found = model.predict(X)
    is_far = X.wholesale == 1
    assert np.median(found[is_far]) == pytest.approx(500_000, rel=0.1)
    assert np.abs(found - 50 - 2 * X.a)[~is_far].mean() < 0.4


@pytest.mark.parametrize(
    ("options", "share", "amount"),
    [
        ({"loss": "absolute_error", "teacher": None}, 0.05, -1e5),
        ({"loss": "quantile", "quantile": 0.9}, 0.3, 1e8),
    ],
)
def test_other_far_groups(options, share, amount):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(600) < share, rng.normal(size=600)])
    y = np.where(X[:, 0], amount, 100) + rng.normal(size=600)
    found = PearRegressor(0, max_epochs=10, random_state=0, **options).fit(X, y).predict(X)
    assert np.median(found[X[:, 0] == 1]) == pytest.approx(amount, rel=0.1)
    assert np.median(found[X[:, 0] == 0]) == pytest.approx(100, abs=3)


def test_a_far_group_is_explained_saved_and_exported_in_the_units_of_y(far_group):
    X, _, model = far_group
    rows = X.sort_values("wholesale").iloc[[0, 1, -2, -1]]
    expected = model.predict(rows)
    shap = explain(model, rows, "shap")
    np.testing.assert_allclose(shap.values.sum(axis=1) + shap.base_values, expected, rtol=1e-8)
    rise = model.predict(rows.assign(a=rows.a + 1e-6)) - model.predict(rows.assign(a=rows.a - 1e-6))
    slopes = explain(model, rows, "grad").values[:, 0]
    np.testing.assert_allclose(slopes, rise / 2e-6 * X.a.std(ddof=0), rtol=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), expected)
    graph = to_onnx(model)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(session.run(None, onnx_inputs(graph, rows))[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("quantile", "sign"), [(0.5, 1), (0.7, 1), (0.5, -1)])
def test_a_quantile_leaves_a_floor_of_zeros(quantile, sign):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(1000, 3))
    is_paid = np.abs(X[:, 0]) > 0.8
    y = sign * is_paid * rng.normal(10, 0.5, 1000)
    model = PearRegressor(0, loss="quantile", quantile=quantile, max_epochs=10, random_state=0)
    found = model.fit(X, y).predict(X)
    assert np.median(found[is_paid]) == pytest.approx(10 * sign, abs=1)
    assert np.median(found[~is_paid]) == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_log_link_is_explained_in_the_units_of_y(wrapped, amounts, quick):
    X, y = amounts[0][:300], amounts[1][:300]
    model = PearRegressor(loss="gamma", **quick)
    if wrapped:
        model = TransformedTargetRegressor(model, transformer=StandardScaler(with_mean=False))
    model.fit(X, y)
    with pytest.warns(UserWarning, match="far outside its training range"):
        assert (model.predict(1e6 * X) > 0).all()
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
        ({"loss": "tweedie"}, [1, -2, 0, 3], "never negative; got -2"),
        ({"loss": "tweedie", "power": 2}, [1, 2, 0, 3], r"in \(1, 2\); got 2.*loss='gamma'"),
        ({"loss": "tweedie", "power": "1.5"}, [1, 2, 0, 3], r"in \(1, 2\); got '1.5'"),
        ({"power": 1.2}, [1, 2, 0, 3], "needs loss='tweedie'"),
        ({"quantile": 0.9}, [1, 2, 0, 3], "needs loss='quantile'"),
    ],
)
def test_bad_loss_or_target(options, y, message):
    with pytest.raises(ValueError, match=message):
        PearRegressor(**options).fit(np.eye(4), y)
