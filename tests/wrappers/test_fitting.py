"""Weights and groups reach the model inside any wrapper, or the user is told."""

from functools import partial

import numpy as np
import pytest
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import (
    Lasso,
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeClassifier,
    RidgeCV,
)
from sklearn.metrics import f1_score, make_scorer, r2_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_pear import PearRegressor
from sklearn_pear._wrappers._fitting import fit_with, models_without_weights
from sklearn_pear._wrappers._unwrap import Threshold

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
    assert not models_without_weights(fitted)
    clone(fitted).fit(X, Y)  # needs no groups

    without = wrap(KNeighborsRegressor())
    assert models_without_weights(without)
    with pytest.warns(UserWarning, match="KNeighborsRegressor takes no sample_weight"):
        fit_with(without, X, Y, METADATA, {})


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Ridge(), True),
        (AdaBoostRegressor(KNeighborsRegressor()), True),
        (LassoCV(), True),
        (GridSearchCV(KNeighborsRegressor(), {}), False),
        (make_pipeline(StandardScaler(), PearRegressor()), True),
    ],
)
def test_whether_a_model_takes_weights(model, expected):
    assert (not models_without_weights(model)) == expected


def test_ridge_cv_takes_weights_though_its_routing_may_call_itself():
    assert not models_without_weights(RidgeCV())


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
@pytest.mark.parametrize(
    "scoring", [["r2", "neg_mean_squared_error"], {"r2": make_scorer(r2_score), "other": "r2"}]
)
def test_each_of_several_scorers_is_weighted(scoring, wrap, is_routed):
    weights = METADATA["sample_weight"]
    train, test = np.arange(40), np.arange(40, 60)
    model = Ridge().fit(X[train], Y[train], weights[train])
    search = GridSearchCV(wrap(Ridge()), {}, scoring=scoring, refit="r2", cv=[(train, test)])
    with config_context(enable_metadata_routing=is_routed):
        fitted = fit_with(clone(search), X, Y, {"sample_weight": weights}, {})
    assert fitted.best_score_ == pytest.approx(model.score(X[test], Y[test], weights[test]))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # its defaults are about to change
@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, OneVsRestClassifier])
def test_a_model_with_a_default_scorer_takes_weights(wrap, is_routed):
    labels = Y[:, 0] > 0
    weights = np.where(labels, 9.0, 1.0)
    expected = LogisticRegressionCV(Cs=2, cv=2).fit(X, labels, weights).predict_proba(X)
    with config_context(enable_metadata_routing=is_routed):
        model = wrap(LogisticRegressionCV(Cs=2, cv=2))
        fit_with(model, X, labels, {"sample_weight": weights}, {})
    np.testing.assert_allclose(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        TransformedTargetRegressor,
        lambda model: GridSearchCV(model, {}),
        lambda model: VotingRegressor([("one", model)]),
        lambda model: make_pipeline(StandardScaler(), StackingRegressor([("one", model)])),
    ],
)
def test_routing_stays_off_where_plain_arguments_arrive(wrap):
    seen = set()

    class Watched(Ridge):
        def fit(self, X, y, sample_weight=None):
            seen.add((get_config()["enable_metadata_routing"], sample_weight is not None))
            return super().fit(X, y, sample_weight)

    fit_with(wrap(Watched()), X, Y[:, 0], METADATA, {})
    assert seen == {(False, True)}


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=2, ensemble=False),
        lambda model: CalibratedClassifierCV(model, cv=GroupKFold(2), ensemble=False),
        lambda model: make_pipeline("passthrough", CalibratedClassifierCV(model, cv=2)),
        lambda model: TunedThresholdClassifierCV(model, cv=0.25),
        lambda model: GridSearchCV(CalibratedClassifierCV(model, cv=2), {}, cv=2),
        lambda model: OneVsRestClassifier(CalibratedClassifierCV(model, cv=2, ensemble=False)),
        lambda model: FixedThresholdClassifier(CalibratedClassifierCV(model, ensemble=False)),
        lambda model: GridSearchCV(
            CalibratedClassifierCV(model, cv=GroupKFold(2), ensemble=False),
            {"estimator__max_iter": [200]},
            cv=2,
        ),
        lambda model: TunedThresholdClassifierCV(
            CalibratedClassifierCV(GridSearchCV(model, {}, cv=2), cv=2, ensemble=False), cv=0.25
        ),
    ],
)
def test_groups_stay_whole_in_the_folds_of_any_wrapper(wrap, is_routed):
    groups = METADATA["groups"]
    sizes = set()

    class Watched(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            sizes.update(np.unique(X[:, 0], return_counts=True)[1])
            return super().fit(X, y, sample_weight)

    model = wrap(Watched())
    before = repr(model)
    with config_context(enable_metadata_routing=is_routed):
        fit_with(model, np.column_stack([groups, X]), Y[:, 0] > 0, {"groups": groups}, {})
    assert sizes == {5}
    assert repr(model) == before


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("search", [GridSearchCV, partial(RandomizedSearchCV, n_iter=1)])
@pytest.mark.parametrize("swapped", [Lasso(0.01), make_pipeline("passthrough", Lasso(0.01))])
def test_weights_reach_a_model_that_a_search_swaps_in(swapped, search, is_routed):
    grid = {"scale": [StandardScaler(with_std=False)], "model": [swapped]}
    steps = Pipeline([("scale", "passthrough"), ("model", Ridge())])
    with config_context(enable_metadata_routing=is_routed):
        fitted = fit_with(clone(search(steps, grid, error_score="raise")), X, Y, METADATA, {})
    expected = Lasso(0.01).fit(X, Y, METADATA["sample_weight"]).predict(X)
    np.testing.assert_allclose(fitted.predict(X), expected)


def test_a_search_with_a_candidate_that_takes_no_weights_still_fits_them_all():
    grid = [{"model": [Ridge()]}, {"model": [KNeighborsRegressor()]}]
    search = GridSearchCV(Pipeline([("model", Ridge())]), grid, error_score="raise")
    assert models_without_weights(search)
    with pytest.warns(UserWarning, match="KNeighborsRegressor.*whole search is fitted without"):
        fit_with(search, X, Y, METADATA, {})
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_a_teacher_whose_search_swaps_the_model_is_weighted_and_seeded():
    seen = set()

    class Watched(DecisionTreeRegressor):
        def fit(self, X, y, sample_weight=None, check_input=True):
            seen.add((sample_weight is not None, self.random_state is not None))
            return super().fit(X, y, sample_weight)

    teacher = GridSearchCV(Pipeline([("model", Ridge())]), {"model": [Ridge(), Watched()]}, cv=2)
    PearRegressor(0, teacher=teacher, max_epochs=1).fit(X, Y[:, 0], METADATA["sample_weight"])
    assert seen == {(True, True)}
    assert teacher.param_grid["model"][1].random_state is None


@pytest.mark.parametrize(
    "wrapper",
    [
        FixedThresholdClassifier(LogisticRegression()),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.52, pos_label="a"),
        FixedThresholdClassifier(RidgeClassifier(), threshold=0.1, pos_label="a"),
        TunedThresholdClassifierCV(LogisticRegression(), response_method="decision_function"),
        TunedThresholdClassifierCV(
            LogisticRegression(), scoring=make_scorer(f1_score, pos_label="a")
        ),
    ],
)
def test_the_cut_off_gives_the_wrappers_own_predictions(wrapper):
    wrapper = clone(wrapper).fit(X, np.where(Y[:, 0] > 0, "a", "b"))
    found = Threshold.of(wrapper)
    if found.is_on_scores:
        response = wrapper.decision_function(X) * (1 if found.position else -1)
    else:
        response = wrapper.predict_proba(X)[:, found.position]
    is_positive = wrapper.predict(X) == wrapper.classes_[found.position]
    np.testing.assert_array_equal(response >= found.value, is_positive)
