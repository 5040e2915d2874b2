"""Effects of one column that are too sharp or too fine for gradient descent to learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_pear import PearRegressor
from sklearn_pear._training import _fit, _main_effects


def seasons(n_rows, rng):
    day = rng.uniform(0, 20 * 365, n_rows)
    return day, np.sin(2 * np.pi * day / 365)


def store_numbers(n_rows, rng):
    store = rng.integers(60, size=n_rows)
    return 1000 + store, rng.normal(size=60)[store]


def survey_codes(n_rows, rng):
    """The codes 97 to 99 are kinds of refusal, each with an effect of its own."""
    is_code = rng.random(n_rows) < 0.1
    kind = rng.integers(3, size=n_rows)
    age = rng.integers(18, 90, n_rows)
    return np.where(is_code, 97 + kind, age), np.where(is_code, 2 - 4 * (kind % 2), age / 50)


@pytest.mark.parametrize("make", [seasons, store_numbers, survey_codes])
def test_a_fine_effect_is_learned_about_as_well_as_by_boosting(make):
    rng = np.random.default_rng(0)
    values, effect = make(2400, rng)
    X = pd.DataFrame({"fine": values, "a": rng.normal(size=2400), "b": rng.normal(size=2400)})
    y = effect + 0.3 * X.a + 0.2 * rng.normal(size=2400)
    models = PearRegressor(0, random_state=0), HistGradientBoostingRegressor(random_state=0)
    ours, theirs = (each.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) for each in models)
    assert ours > theirs - 0.05


def test_a_small_amount_among_zeros_has_its_full_effect():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    is_owed = rng.random(1500) < 0.04
    X["arrears"] = is_owed * rng.lognormal(5, 2, 1500)
    model = PearRegressor(random_state=0).fit(X, 5 * is_owed + X.a + 0.3 * rng.normal(size=1500))
    small = X[is_owed].nsmallest(20, "arrears")
    effects = model.predict(small) - model.predict(small.assign(arrears=0.0))
    assert effects.mean() == pytest.approx(5, abs=1)


def test_a_newton_step_is_penalised_weighted_least_squares():
    rng = np.random.default_rng(0)
    knots = np.array([-2, -1, 0, 0.1, 0.2, 0.3, 2])
    values = rng.normal(scale=1.5, size=80)
    values = values[(values < 0.1) | (values > 0.3)]  # one knot has no rows, and some lie outside
    slopes, curvatures = rng.normal(size=len(values)), rng.uniform(0.1, 1, len(values))
    identity = np.eye(len(knots))
    design = np.column_stack([np.interp(values, knots, heights) for heights in identity])
    ties = np.sqrt(_main_effects.SMOOTHING * curvatures.mean()) * np.diff(identity, axis=0)
    roots = np.sqrt(curvatures)
    expected, *_ = np.linalg.lstsq(
        np.vstack([roots[:, None] * design, ties]), np.r_[-slopes / roots, np.zeros(len(ties))]
    )
    basis = _main_effects._HatBasis(knots, values)
    np.testing.assert_allclose(basis.newton_step(slopes, curvatures), expected)
    np.testing.assert_allclose(basis.at_rows(expected[:, None])[:, 0], design @ expected)


@pytest.fixture(scope="module")
def additive_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    return X, X[:, 0] + np.tanh(X[:, 1]) + rng.normal(size=500)


def test_an_additive_teacher_is_taken_over_as_it_is(additive_table, monkeypatch):
    X, y = additive_table
    fit_teacher = _fit.fit_teacher
    teachers = []

    def record(data):
        teachers.append(fit_teacher(data))
        return teachers[0]

    monkeypatch.setattr(_fit, "fit_teacher", record)
    model = PearRegressor(0, random_state=0).fit(X, y)
    assert model.n_iter_ == 1
    assert not model.net_.module_.layers[-1].weight.any()
    # The teacher works in the standardised target, and the fit then matches the total.
    found = (model.predict(X) - y.mean()) / y.std()
    expected = teachers[0].soft_targets[:, 0]
    np.testing.assert_allclose(found, expected - expected.mean(), atol=1e-4)


@pytest.mark.parametrize("options", [{"max_epochs": 3}, {"lr": 0.01}])
def test_a_users_epochs_or_rate_still_train(options, additive_table):
    model = PearRegressor(0, hidden_layer_sizes=8, random_state=0, **options).fit(*additive_table)
    assert model.n_iter_ >= 3
    assert model.net_.module_.layers[-1].weight.any()


def test_many_idle_columns_do_not_take_up_an_interaction_as_noise(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 120))
    y = 2 * X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=1500) / 2
    model = PearRegressor(0, max_epochs=10, random_state=0)
    guarded = model.fit(X[:500], y[:500]).score(X[500:], y[500:])
    monkeypatch.setattr(_main_effects, "ROWS_PER_HEIGHT", 0)
    assert guarded > model.fit(X[:500], y[:500]).score(X[500:], y[500:]) + 0.02
