"""Weights, groups and other arguments reach the right fits, scorers and splitters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, make_scorer, max_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedKFold,
    cross_validate,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils import Bunch

from sklearn_pear import PearClassifier, PearRegressor, make_agreement_scorer
from sklearn_pear._estimators._base import BasePear
from sklearn_pear.model_selection import ConsensusSearchCV, make_agreement_scoring, tradeoff_curve

TINY = {"hidden_layer_sizes": (4,), "max_epochs": 1, "teacher": None, "random_state": 0}
RNG = np.random.default_rng(0)
ROWS = np.arange(90)
X = np.column_stack([ROWS, RNG.normal(size=(90, 2))])
Y = X[:, 1] + RNG.normal(size=90)
WEIGHTS = RNG.uniform(1, 9, 90)
GROUPS = RNG.permutation(ROWS // 5)


def agree(model, X, y, sample_weight=None):
    return 1.0


def search_of(model, **options):
    return ConsensusSearchCV(model, lambdas=[0], **{"agreement": agree, **options})


def scaled(model, **options):
    return Pipeline([("scale", StandardScaler()), ("pear", model)], **options)


@pytest.fixture
def fits(monkeypatch):
    """The arguments that each Pear estimator is fitted with."""
    seen = []
    read_data = BasePear._read_data

    def record(model, X, y, **arguments):
        seen.append(Bunch(y=y, **arguments))
        return read_data(model, X, y, **arguments)

    monkeypatch.setattr(BasePear, "_read_data", record)
    return seen


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def assert_groups_are_whole(fits):
    for each in fits:
        assert (pd.Series(each.groups).value_counts() == 5).all()
        assert len(each.groups) == len(each.y)


def assert_scores_as_grid_search(model, options, metadata):
    search = search_of(model, **options).fit(X, Y, **metadata)
    key = "pear__consensus_lambda" if isinstance(model, Pipeline) else "consensus_lambda"
    grid = GridSearchCV(model, {key: [0]}, **options).fit(X, Y, **metadata)
    assert search.best_score_ == pytest.approx(grid.best_score_, abs=1e-12)
    np.testing.assert_array_equal(search.predict(X), grid.predict(X))


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, scaled])
@pytest.mark.parametrize("cv", [2, None, GroupKFold(2)])
def test_groups_and_weights_reach_every_fit(cv, wrap, is_routed, fits):
    with config_context(enable_metadata_routing=is_routed):
        search_of(wrap(PearRegressor(0, **TINY)), cv=cv).fit(X, Y, WEIGHTS, groups=GROUPS)
    assert_groups_are_whole(fits)
    for each in fits:
        np.testing.assert_array_equal(each.sample_weight, WEIGHTS[np.isin(Y, each.y)])


@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
def test_groups_reach_a_search_inside_cross_validate(cv, fits, routing):
    search = search_of(PearRegressor(0, **TINY), cv=cv)
    cross_validate(search, X, Y, cv=GroupKFold(2), params={"groups": GROUPS}, error_score="raise")
    assert len(fits) == 2 * 3
    assert_groups_are_whole(fits)


@pytest.mark.parametrize("name", ["customer", "pear__groups"])
def test_groups_that_are_addressed_to_the_estimator_decide_the_folds_too(name, fits):
    is_routed = name == "customer"
    with config_context(enable_metadata_routing=is_routed):
        model = PearRegressor(0, **TINY)
        if is_routed:
            model.set_fit_request(groups=name)
        search_of(scaled(model), cv=2).fit(X, Y, **{name: GROUPS})
    assert len(fits) == 3
    assert_groups_are_whole(fits)


def test_a_saved_search_holds_no_row_rare_name_or_group():
    table = pd.DataFrame(X[:, 1:], columns=["a", "b"])
    table["shop"] = [f"Shop {row % 12}" for row in ROWS]
    table.loc[7, "shop"] = "Zebedee"
    model = Pipeline([("nothing", "passthrough"), ("pear", PearRegressor(0, **TINY))])
    search = search_of(model, agreement=make_agreement_scorer(max_samples=2), cv=2)
    with pytest.warns(UserWarning, match="unseen in training"):
        search.fit(table, Y, WEIGHTS, groups=[f"Customer {each}" for each in GROUPS])
    saved = pickle.dumps(search)
    assert b"Shop 3" in saved
    assert b"Zebedee" not in saved
    assert b"Customer" not in saved
    for values in (Y, WEIGHTS):
        assert not any(value.tobytes() in saved for value in values)
    for a, b in X[:, 1:]:
        assert a.tobytes() + b.tobytes() not in saved


def test_grid_search_routes_groups_to_the_estimator(fits, routing):
    scoring = make_agreement_scoring(explainers=("grad", "intgrad"))
    options = {"scoring": scoring, "refit": "task", "cv": GroupKFold(2)}
    GridSearchCV(scaled(PearRegressor(0, **TINY)), {}, **options).fit(X, Y, groups=GROUPS)
    assert len(fits) == 3
    assert_groups_are_whole(fits)


def test_routed_steps_are_fitted_once_for_each_fold(routing):
    weights = []

    class Watched(StandardScaler):
        def fit(self, X, y=None, sample_weight=None):
            weights.append(sample_weight)
            return super().fit(X, y, sample_weight)

    model = scaled(PearRegressor(0, **TINY)).set_params(scale=Watched())
    model["scale"].set_fit_request(sample_weight=True)
    tradeoff_curve(
        model, X, Y, lambdas=[0, 0], agreement=agree, baselines=False, sample_weight=WEIGHTS
    )
    assert [len(each) for each in weights] == [60, 60, 60]


def test_a_step_with_folds_of_its_own_can_be_fitted_again_without_groups(fits):
    model = Pipeline([("encode", TargetEncoder()), ("pear", PearRegressor(0, **TINY))])
    search = search_of(model, cv=2).fit(X.round(), Y, groups=GROUPS)
    assert_groups_are_whole(fits)
    assert search.best_estimator_["encode"].cv == model["encode"].cv


@pytest.mark.parametrize(
    ("for_fit", "for_score"), [(True, True), (True, False), (False, True), ("other", True)]
)
@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_requests_for_weights_count_as_in_grid_search(for_fit, for_score, in_a_pipeline, routing):
    model = PearRegressor(0, **TINY).set_fit_request(sample_weight=for_fit)
    if in_a_pipeline:
        model = scaled(model)
        model["scale"].set_fit_request(sample_weight=True)
    scorer = get_scorer("r2").set_score_request(sample_weight=for_score)
    metadata = {"sample_weight": WEIGHTS}
    if for_fit == "other":
        metadata["other"] = WEIGHTS[::-1] ** 2
    assert_scores_as_grid_search(model, {"scoring": scorer, "cv": KFold(2)}, metadata)


@pytest.mark.parametrize("for_score", [True, False])
def test_the_default_score_has_the_estimators_requests(for_score, routing):
    model = PearRegressor(0, **TINY).set_fit_request(sample_weight=True)
    model.set_score_request(sample_weight=for_score)
    assert_scores_as_grid_search(model, {"cv": KFold(2)}, {"sample_weight": WEIGHTS})


def test_a_curve_declines_weights_as_the_search_does(routing):
    model = PearRegressor(0, **TINY).set_score_request(sample_weight=False)
    options = {"lambdas": [0], "cv": [(ROWS[:80], ROWS[80:])]}
    results = ConsensusSearchCV(model, **options).fit(X, Y, WEIGHTS).cv_results_
    curve = tradeoff_curve(model, X, Y, sample_weight=WEIGHTS, baselines=False, **options)
    assert curve.task[0] == results["mean_test_task"][0]
    assert curve.agreement[0] == results["mean_test_agreement"][0]


def test_other_metadata_is_routed_through_an_outer_loop(routing):
    def profit(y, predicted, prices):
        return float(np.sum(prices * predicted))

    scorer = make_scorer(profit).set_score_request(prices=True)
    options = {"scoring": scorer, "cv": KFold(2)}
    model = PearRegressor(0, **TINY)
    outer = {"cv": 2, "params": {"prices": WEIGHTS}, "error_score": "raise"}
    try:
        theirs = cross_validate(GridSearchCV(model, {}, **options), X, Y, **outer)
    except TypeError:
        pytest.skip("This scikit-learn does not route to the score of its own search.")
    ours = cross_validate(search_of(model, **options), X, Y, **outer)
    np.testing.assert_array_equal(ours["test_score"], theirs["test_score"])
    with pytest.raises(TypeError, match=r"\['price'\], which are not routed"):
        search_of(model, **options).fit(X, Y, price=WEIGHTS)


def test_fit_parameters_go_to_their_steps():
    metadata = {"scale__sample_weight": WEIGHTS, "pear__sample_weight": list(WEIGHTS[::-1])}
    assert_scores_as_grid_search(scaled(PearRegressor(0, **TINY)), {"cv": KFold(2)}, metadata)


def test_routed_validation_rows_are_transformed(routing):
    pear = PearRegressor(0, **TINY).set_fit_request(X_val=True, y_val=True)
    model = scaled(pear, transform_input=["X_val"])
    assert_scores_as_grid_search(model, {"cv": KFold(2)}, {"X_val": X[::3], "y_val": Y[::3]})


def test_validation_rows_stay_whole_even_if_there_are_as_many(fits):
    search_of(PearRegressor(0, **TINY), cv=2).fit(X, Y, X_val=X, y_val=Y)
    assert [len(each.X_val) for each in fits] == [90, 90, 90]


def test_a_scorer_can_look_rows_up_by_their_index():
    y = pd.Series(Y, index=ROWS + 1000)
    search = search_of(
        PearRegressor(0, **TINY), scoring=lambda model, X, y: y.index[0], cv=KFold(2)
    )
    assert search.fit(X, y).best_score_ == (1000 + 1045) / 2


@pytest.mark.parametrize("kind", ["number", "groups", "positions", "stratified"])
def test_rows_of_weight_zero_are_as_good_as_dropped(kind):
    kept = ROWS % 4 > 0
    labels = pd.Series(np.where(Y > 0, "yes", "no")).where(kept)
    groups = pd.Series(GROUPS).where(kept)
    weights = WEIGHTS * kept

    def fit(rows):
        cv = {"positions": PredefinedSplit(ROWS[rows] % 3), "stratified": StratifiedKFold(2)}
        search = search_of(PearClassifier(**TINY), scoring="neg_log_loss", cv=cv.get(kind, 2))
        chosen = groups[rows] if kind == "groups" else None
        return search.fit(X[rows], labels[rows], weights[rows], groups=chosen)

    with_zeros = fit(ROWS)
    without = fit(kept)
    if kind != "stratified":  # whose folds are those of all the rows
        assert with_zeros.best_score_ == without.best_score_
    assert with_zeros.score(X, labels, weights) == without.score(
        X[kept], labels[kept], weights[kept]
    )


def test_a_scorer_without_weights_goes_without_them():
    search = search_of(PearRegressor(0, **TINY), scoring="neg_max_error", cv=2)
    with pytest.warns(UserWarning, match="max_error.*does not support sample_weight") as caught:
        search.fit(X, Y, WEIGHTS)
    assert len(caught) == 1
    expected = -max_error(Y, search.predict(X))
    scoring = make_agreement_scoring("neg_max_error", explainers=("grad", "intgrad"))
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        assert search.score(X, Y, WEIGHTS) == expected
        assert scoring(search, X, Y, WEIGHTS)["task"] == expected


def test_a_curve_keeps_groups_whole_inside_wrappers_and_baselines(fits):
    model = CalibratedClassifierCV(PearClassifier(**TINY), cv=2)
    options = {"lambdas": [0], "cv": 2, "groups": GROUPS}
    agreement = make_agreement_scorer(max_samples=2)
    tradeoff_curve(model, X, Y > 0, agreement=agreement, baselines=False, **options)
    assert len(fits) == 2 * 2
    assert_groups_are_whole(fits)

    def share_of_its_groups(model, X, y):
        return len(X) / np.isin(GROUPS, GROUPS[X[:, 0].astype(int)]).sum()

    baselines = {"tuned": GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=GroupKFold(2))}
    curve = tradeoff_curve(
        PearRegressor(0, **TINY),
        X,
        Y,
        agreement=share_of_its_groups,
        baselines=baselines,
        **options,
    )
    assert curve.agreement.tolist() == [1, 1, 1, 1]


def test_a_curve_weighs_its_fits_and_scores():
    weights = np.where(ROWS % 9 == 0, 0, WEIGHTS)
    model = PearRegressor(0, **TINY)
    options = {"lambdas": [0], "cv": KFold(2), "agreement": agree, "baselines": {"ridge": Ridge()}}
    y = np.where(weights > 0, Y, np.nan)
    curve = tradeoff_curve(model, X, y, sample_weight=weights, **options)
    test = ROWS < 45
    expected = [
        each.fit(X[~test], Y[~test], weights[~test]).score(X[test], Y[test], weights[test])
        for each in (model, Ridge())
    ]
    np.testing.assert_allclose(curve.task[curve.fold == 0], expected)
