"""Weights and groups reach the model inside any wrapper, or the user is told."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor
from sklearn.linear_model import LassoCV, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor
from sklearn_pear._wrappers._routing import fit_with, taken_by

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = RNG.normal(size=(60, 1))
METADATA = {"sample_weight": RNG.uniform(0, 9, 60), "groups": np.arange(60) % 12}
WRAPPERS = [
    lambda model: make_pipeline(StandardScaler(with_std=False), model),
    lambda model: GridSearchCV(model, {}, scoring="r2"),
    lambda model: GridSearchCV(make_pipeline(StandardScaler(with_std=False), model), {}),
    MultiOutputRegressor,
    TransformedTargetRegressor,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_weights_reach_the_model_or_are_said_to_be_lost(wrap):
    expected = Ridge().fit(X, Y, METADATA["sample_weight"]).predict(X)
    fitted = fit_with(wrap(Ridge()), X, Y, METADATA, {})
    np.testing.assert_allclose(fitted.predict(X).ravel(), expected.ravel())
    assert taken_by(fitted, ["sample_weight"]) == ["sample_weight"]
    clone(fitted).fit(X, Y)  # needs no groups

    without = wrap(KNeighborsRegressor())
    assert taken_by(without, ["sample_weight"]) == []
    with pytest.warns(UserWarning, match="KNeighborsRegressor takes no sample_weight"):
        fit_with(without, X, Y, METADATA, {})


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Ridge(), ["sample_weight"]),
        (AdaBoostRegressor(KNeighborsRegressor()), ["sample_weight"]),
        (LassoCV(), ["sample_weight", "groups"]),
        (GridSearchCV(KNeighborsRegressor(), {}), ["groups"]),
        (make_pipeline(StandardScaler(), PearRegressor()), ["sample_weight", "groups"]),
    ],
)
def test_what_a_model_takes(model, expected):
    assert taken_by(model, list(METADATA)) == expected


def test_ridge_cv_takes_weights_though_its_routing_may_call_itself():
    assert "sample_weight" in taken_by(RidgeCV(), list(METADATA))
