import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Lime
from sklearn_pear.explainers._registry import resolve_explainers

EFFECTS = {"plan": {"basic": 0, "plus": 5}, "city": {"Lima": -2, "Oslo": 1, "Pune": 4}}


@pytest.fixture(scope="module")
def levels():
    """Independent columns, and each cell's effect less its column's mean."""
    plans = ["basic"] * 9 + ["plus"]
    cities = ["Lima"] * 5 + ["Oslo"] * 3 + ["Pune"] * 2
    X = pd.DataFrame(product(plans, cities), columns=list(EFFECTS))
    effects = pd.DataFrame({name: X[name].map(EFFECTS[name]) for name in X})
    return X, effects - effects.mean()


def own_shares(X):
    return X.apply(lambda column: column.map(column.value_counts(normalize=True)))


@pytest.mark.parametrize("lime", ["lime_centered", Lime(centered=True, backend="lime")])
def test_it_is_shap_for_an_additive_model_of_categories(lime, levels):
    X, effects = levels
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(X, effects.sum(axis=1))
    rows = X.drop_duplicates()
    expected = effects.loc[rows.index]
    np.testing.assert_allclose(explain(model, rows, background=X).values, expected, atol=1e-4)
    np.testing.assert_allclose(explain(model, rows, lime, background=X).values, expected, atol=0.2)


@pytest.mark.parametrize("encoder", [None, OneHotEncoder(), OneHotEncoder(drop="first")])
def test_the_share_is_that_of_the_users_level(encoder, levels, quick):
    X, effects = levels
    model = PearRegressor(0, teacher=None, **quick)
    if encoder is not None:
        model = make_pipeline(make_column_transformer((encoder, list(X))), model)
    model.fit(X, effects.sum(axis=1))
    expected = explain(model, X, "lime").values * (1 - own_shares(X))
    np.testing.assert_allclose(explain(model, X, "lime_centered").values, expected, rtol=1e-5)


def test_quartiles_gaps_and_unseen_levels_behind_a_calibrator(quick):
    X = pd.DataFrame({"a": np.arange(100.0), "b": ["x"] * 70 + ["y"] * 30})
    X.loc[80:, "a"] = np.nan
    y = np.arange(100) % 3 == 0
    model = PearClassifier(0, teacher=None, **quick).fit(X, y)
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X, y)
    for each in (model, calibrated):
        plain, centered = (
            explain(each, X.iloc[[0, 99]], name, background=X[:70]).values
            for name in ("lime", "lime_centered")
        )
        # The background has 18 rows in its first quartile, no gap, and only the level "x".
        np.testing.assert_allclose(centered, plain * [[1 - 18 / 70, 0], [1, 1]], atol=1e-12)
        plain, centered = (
            explain(each, X.iloc[[0, 99]], name, background=X).values
            for name in ("lime", "lime_centered")
        )
        np.testing.assert_allclose(centered, plain * [[0.8, 0.3], [0.8, 0.7]])


def test_it_can_be_trained_and_saved(mixed, quick):
    X, y = mixed
    plain, centered = (
        PearClassifier(explainers=(name, "shap"), teacher=None, **quick).fit(X, y)
        for name in ("lime", Lime(centered=True))
    )
    assert not np.array_equal(plain.predict_proba(X), centered.predict_proba(X))
    assert pickle.loads(pickle.dumps(centered)).explainers[0].centered


def test_names_and_refusals():
    labels = resolve_explainers([Lime(), Lime(centered=True), Lime(centered=True, backend="lime")])
    assert list(labels) == ["lime", "lime_centered", "lime_centered_package"]
    with pytest.raises(ValueError, match="centered=True needs"):
        resolve_explainers([Lime(centered=True, method="mask")])
    with pytest.raises(ValueError, match="centered must be.*got 'yes'"):
        resolve_explainers([Lime(centered="yes")])
