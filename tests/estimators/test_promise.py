"""Training for agreement only rescales: checked through the predictions, on the model's own scale.

Each table is fitted at a high lambda, and also with factors that are thrown to their bounds.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from sklearn_pear import PearClassifier, PearRegressor

N_ROWS = 300
NUMBERS = ["wave", "debt", "age", "idle"]
LEVELS = ["home", "flag", "late"]
SIGNS = {"debt": 1, "late": 1, "age": -1}
# By name: the model, and its target from a signal, a second one, and noise.
CASES = {
    "two classes": (PearClassifier(), lambda a, b, noise: a + noise > 1),
    "three classes": (
        PearClassifier(),
        lambda a, b, noise: np.argmax([a - 1 + noise, b, np.roll(noise, 1)], axis=0),
    ),
    "twelve classes": (PearClassifier(), lambda a, b, noise: pd.qcut(a + noise, 12, labels=False)),
    "two outputs": (PearRegressor(), lambda a, b, noise: np.column_stack([a + noise, b - noise])),
    "log link": (PearRegressor(loss="gamma"), lambda a, b, noise: np.exp((a + noise) / 3)),
    "constraints": (PearRegressor(monotonic_cst=SIGNS), lambda a, b, noise: a + noise),
}


def make_table(seed):
    """A curve that rises and falls, a long tail, missing values, a rare flag and interactions."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=["wave", "age", "idle"])
    X["debt"] = np.where(rng.random(N_ROWS) < 0.3, rng.lognormal(7, 1, N_ROWS), 0)
    X["home"] = rng.choice(list("abcde"), N_ROWS, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    X["flag"] = rng.permutation(N_ROWS) < 8
    X["late"] = 1 * (rng.random(N_ROWS) < 0.3)
    by_home = X.home.map(dict(zip("abcde", rng.normal(size=5), strict=True)))
    a = np.sin(3 * X.wave) + X.debt.clip(0, 4000) / 2000 + by_home + 1.5 * X.flag + X.late
    a += X.wave * X.late - X.age * (1 + X.late) / 2
    b = X.age.abs() - X.late + X.wave * X.age / 2 - by_home
    X.loc[rng.random(N_ROWS) < 0.15, "age"] = np.nan
    return X, (a, b, rng.normal(size=N_ROWS) / 2)


def scores(model, X):
    """(rows, outputs): the log-odds, the logarithm or the prediction."""
    if isinstance(model, PearClassifier):
        logs = model.predict_log_proba(X)
        return logs - logs.mean(axis=1, keepdims=True)
    predicted = model.predict(X).reshape(len(X), -1)
    return np.log(predicted) if model.loss == "gamma" else predicted


def knots(model, name):
    fitted = model._model
    j = list(model.feature_names_in_).index(name)
    encoder = fitted.inputs.encoder
    curves = fitted.module.curves
    scaled = curves.knots[curves.columns.tolist().index(encoder.starts[j])].unique().double()
    return scaled.numpy() * encoder.scale[j] + encoder.centre[j]


def partial_dependence(model, X, name, values):
    rows = X.iloc[np.tile(np.arange(len(X)), len(values))]
    found = scores(model, rows.assign(**{name: np.repeat(values, len(X))}))
    return found.reshape(len(values), len(X), -1).mean(axis=1)


def assert_rescaled(before, after, rounding):
    """Each value keeps its sign, and between half and twice its size."""
    assert (np.minimum(before / 2, 2 * before) - rounding <= after).all()
    assert (after <= np.maximum(before / 2, 2 * before) + rounding).all()


def assert_promise(plain, model, X):
    rounding = 1e-5 * np.ptp(scores(plain, X))
    has_one_height = len(getattr(model, "classes_", ())) <= 2
    for name in NUMBERS + LEVELS:
        if name in NUMBERS:
            values = knots(plain, name)
            shares = np.mean(
                [np.interp(X[name].dropna(), values, e) for e in np.eye(len(values))], 1
            )
            if X[name].hasnans:
                values = np.append(values, np.nan)
                shares = np.append(shares * X[name].notna().mean(), X[name].isna().mean())
        else:
            counts = X[name].value_counts(normalize=True)
            values, shares = counts.index.to_numpy(), counts.to_numpy()
        effects = [partial_dependence(each, X, name, values) for each in (plain, model)]
        effects = [each - shares @ each for each in effects]
        assert_rescaled(*(np.sqrt(shares @ each**2) for each in effects), rounding)
        if has_one_height or name in LEVELS:
            assert_rescaled(*effects, rounding)
        if has_one_height:
            assert_rescaled(*(each[:, None] - each for each in effects), rounding)
        if name in NUMBERS:
            assert_rescaled(
                *(np.diff(each[~np.isnan(values)], axis=0) for each in effects), rounding
            )


def interactions(model, X):
    """Second differences, in which all main effects cancel."""
    rows, others = X[:40], X[40:80].set_axis(X.index[:40])
    found = []
    for a, b in combinations(["wave", "age", "late", "home"], 2):
        corners = [rows.assign(**others[names]) for names in ([], [a, b], [a], [b])]
        first, second, third, fourth = (scores(model, each) for each in corners)
        found.append(first + second - third - fourth)
    return np.ravel(found)


@pytest.mark.filterwarnings("ignore:In X.*far outside its training range")
@pytest.mark.parametrize("name", CASES)
def test_every_effect_is_only_rescaled(name, request):
    model, make_target = CASES[name]
    X, signals = make_table(seed=list(CASES).index(name))
    model = clone(model).set_params(hidden_layer_sizes=(16, 16), max_epochs=8, random_state=0)
    path = model._fit_path([0, 0.99, 0.5, 0.6], X, np.asarray(make_target(*signals)))
    plain, trained = next(path), next(path)
    request.getfixturevalue("random_correction")
    before = interactions(plain, X)
    assert np.abs(before).max() > 0.01
    for each in (trained, *path):
        assert np.std(scores(each, X) - scores(plain, X)) > 0.1 * np.std(scores(plain, X), 0).min()
        assert_promise(plain, each, X)
        after = interactions(each, X)
        weight = after @ before / (before @ before)
        assert 0.5 < weight < 1 + 1e-5
        np.testing.assert_allclose(after, weight * before, atol=1e-5)


def test_an_additive_curve_keeps_its_direction_between_the_knots_too(random_correction):
    X, (_, _, noise) = make_table(seed=0)
    y = np.sin(3 * X.wave) + X.debt.clip(0, 4000) / 2000 + X.late + noise
    plain, model = PearRegressor(hidden_layer_sizes=(), random_state=0)._fit_path([0, 0.9], X, y)
    for name in ("wave", "debt"):
        values = np.union1d(
            np.linspace(X[name].min(), X[name].max(), 200), knots(plain, name)[1:-1]
        )
        rises = [
            np.diff(partial_dependence(each, X[:1], name, values).T) for each in (plain, model)
        ]
        assert np.abs(rises[1] - rises[0]).max() > 0.005
        assert_rescaled(*rises, rounding=1e-5)


def test_a_listed_column_keeps_its_main_effect_exactly(random_correction):
    X, (a, _, noise) = make_table(seed=1)
    model = PearRegressor(keep_effects=["wave", "home"], max_epochs=8, random_state=0)
    plain, model = model._fit_path([0, 0.9], X, a + noise)
    cases = {"wave": knots(plain, "wave"), "home": list("abcde"), "late": [0, 1]}
    for name, values in cases.items():
        rises = [np.diff(partial_dependence(each, X, name, values).T) for each in (plain, model)]
        assert np.allclose(*rises, atol=1e-5) == (name != "late")
