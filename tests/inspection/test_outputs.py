"""Factors, several classes at once, and what comes back of the user's labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import shap
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.inspection import (
    agreement_matrix,
    faithfulness,
    junk_feature_rate,
    linearity_error,
    numeric_view,
    reason_codes,
    stability,
)
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics import rank_agreement

QUICK = {"teacher": None, "hidden_layer_sizes": (8,), "max_epochs": 2, "random_state": 0}
CLASSES = ["high", "low", "middle"]


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 3)), columns=["a", "b", "c"])
    return X, 1 + rng.poisson(5 * np.exp(X.a / 3 - X.b / 4))


@pytest.fixture(scope="module")
def poisson(counts):
    return PearRegressor(0, loss="poisson", **QUICK).fit(*counts)


@pytest.fixture(scope="module")
def three_classes(counts):
    X = counts[0].assign(c=np.where(counts[0].c > 0, "yes", "no"))
    y = pd.qcut(X.a, 3, ["low", "middle", "high"]).astype(str)
    return PearClassifier(0, **{**QUICK, "max_epochs": 20}).fit(X, y), X[:12]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(PolynomialFeatures(), model),
        lambda model: TransformedTargetRegressor(model, transformer=MinMaxScaler()),
        lambda model: TransformedTargetRegressor(
            model.set_params(loss="squared_error"), func=np.log, inverse_func=np.exp
        ),
    ],
)
def test_factors_multiply_up_to_the_prediction(wrap, counts):
    X, y = counts
    model = wrap(PearRegressor(0, loss="poisson", **QUICK)).fit(X, y)
    found = explain(model, X[:4], output="log", background=X[:20])
    assert found.output == "log"
    np.testing.assert_allclose(found.base_values, np.log(model.predict(X[:20])).mean())
    product = np.exp(found.base_values) * np.exp(found.values).prod(axis=1)
    np.testing.assert_allclose(product, model.predict(X[:4]))


def test_the_slope_of_the_logarithm_is_the_relative_slope(poisson, counts):
    rows = counts[0][:4]
    relative = explain(poisson, rows, "grad").values / poisson.predict(rows)[:, None]
    np.testing.assert_allclose(explain(poisson, rows, "grad", output="log").values, relative)


def test_a_glm_is_linear_in_the_logarithm_for_all_of_explains_kin(counts):
    X, y = counts
    model = PoissonRegressor().fit(X, y)
    options = {"output": "log", "background": X}
    pushes = model.coef_ * (X[:5] - X.mean())
    np.testing.assert_allclose(explain(model, X[:5], **options).values, pushes, atol=1e-12)
    codes = reason_codes(model, X[:5], k=1, explainers="shap", **options)
    largest = pushes.max(axis=1)
    np.testing.assert_allclose(codes.factor_1, np.exp(largest.where(largest > 0)))
    assert linearity_error(model, X, output="log") < 1e-12 < linearity_error(model, X)
    assert make_agreement_scorer(max_samples=2, **options)(model, X) > 0.6


def test_an_output_that_the_model_lacks_is_refused(poisson, three_classes, counts):
    X, y = counts
    for call in (explain, reason_codes, agreement_matrix, faithfulness, linearity_error):
        with pytest.raises(ValueError, match="regressor's output must be.*got 'log_odds'"):
            call(poisson, X[:3], output="log_odds")
    with pytest.raises(ValueError, match="classifier's output must be.*got 'log'"):
        explain(*three_classes, output="log")
    with pytest.raises(ValueError, match="log link.*got loss='squared_error'"):
        explain(PearRegressor(0, **QUICK).fit(X, y), X[:3], output="log")
    with pytest.raises(ValueError, match="above zero, but LinearRegression gave -"):
        explain(LinearRegression().fit(X, X.a), X[:3], output="log", background=X)


def test_all_classes_lie_along_a_last_axis(three_classes):
    model, X = three_classes
    found = pickle.loads(pickle.dumps(explain(model, X, target="all")))
    totals = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_proba(X), atol=1e-12)
    assert found.target.tolist() == CLASSES and "12 x 3 x 3" in repr(found)
    for label in CLASSES:
        one = explain(model, X, target=label)
        pd.testing.assert_frame_equal(found.to_frame()[label], one.to_frame())
        np.testing.assert_array_equal(found.to_shap()[:, :, label].values, one.values)

    codes = reason_codes(model, X, explainers="shap", k=1, target="all")
    one = reason_codes(model, X, explainers="shap", k=1, target="low")
    pd.testing.assert_frame_equal(codes[codes.target == "low"], one)
    by_class = [faithfulness(model, X, target=label).top for label in CLASSES]
    assert faithfulness(model, X, target="all").top == pytest.approx(np.mean(by_class))


def test_a_class_called_all_is_that_class(counts):
    X = counts[0]
    model = LogisticRegression().fit(X, np.where(X.a > 0, "all", "none"))
    assert explain(model, X[:2], target="all", background=X[:9]).target.tolist() == ["all", "all"]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore:The NumPy global RNG")
def test_shap_draws_several_classes_with_their_labels(three_classes):
    model, X = three_classes
    every = explain(model, X, target="all").to_shap()
    assert every.output_names == CLASSES
    shap.plots.waterfall(every[0, :, "low"], show=False)
    shap.plots.beeswarm(every[:, :, "high"], show=False)
    shap.plots.bar({label: every[:, :, label] for label in CLASSES}, show=False)

    with pytest.warns(UserWarning, match="different targets"):
        mixed = explain(model, X).to_shap()
    assert mixed.instance_names == model.predict(X).tolist()
    row = mixed[3]
    assert row.base_values == pytest.approx(every[3, :, row.instance_names].base_values)
    shap.plots.waterfall(row, show=False)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([2019, 2020, 2021], name="year"),
        pd.RangeIndex(3),
        pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)]),
    ],
)
def test_column_labels_come_back_as_they_went_in(labels, counts):
    X = counts[0].set_axis(labels, axis=1)
    model = LinearRegression().fit(X, X.iloc[:, 0] + X.iloc[:, 1] / 10)
    rows = X[:2] * 0 + 1
    found = explain(model, rows, background=X)
    pd.testing.assert_index_equal(found.to_frame().columns, labels)
    assert rank_agreement(found, found.to_frame()) == 1
    groups = {"the rest": list(labels[1:])}
    codes = reason_codes(model, rows, explainers="shap", k=2, groups=groups, background=X)
    assert codes.reason_1[0] == labels[0] and list(codes.value_2[0]) == list(labels[1:])


def test_a_series_is_one_row(three_classes):
    model, X = three_classes
    expected = explain(model, X[4:5]).to_frame()
    pd.testing.assert_frame_equal(explain(model, X.iloc[4]).to_frame(), expected)
    assert reason_codes(model, X.iloc[4], explainers="shap").index.tolist() == [4]
    view = numeric_view(model, X)
    np.testing.assert_array_equal(view.encode(X.iloc[4]), view.data[4:5])


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_a_multilabel_model_is_refused_as_such(wrapper, counts):
    X = counts[0]
    model = wrapper(LogisticRegression()).fit(X, 1 * (X > 0))
    with pytest.raises(ValueError, match="several labels per row"):
        explain(model, X[:2], target=1, background=X[:9])


def test_a_fixed_cut_off_around_a_frozen_model_needs_no_fit(mixed_classifier, mixed):
    rows = mixed[0][:3]
    model = FixedThresholdClassifier(FrozenEstimator(mixed_classifier), threshold=0.2)
    expected = explain(mixed_classifier, rows, "grad").values
    np.testing.assert_array_equal(explain(model, rows, "grad").values, expected)
    view = numeric_view(model, rows)
    np.testing.assert_array_equal(view.predict(view.data), model.predict(rows))
    with pytest.raises(ValueError, match="not fitted"):
        explain(FixedThresholdClassifier(PearClassifier()), rows)


def test_size_limits_come_before_any_fit_or_explanation(monkeypatch):
    monkeypatch.setattr("sklearn_pear.explainers._lime.MAX_COLUMNS", 4)
    X = np.random.default_rng(0).normal(size=(12, 5))
    y = X[:, 0]
    linear = LinearRegression().fit(X, y)
    selecting = make_pipeline(SelectKBest(f_regression, k=3), PearRegressor(0, **QUICK)).fit(X, y)
    check_limits(selecting, X, [Lime()])
    monkeypatch.setattr(Shap, "attribute", None)
    monkeypatch.setattr(PearRegressor, "fit", None)
    for call in (
        lambda: reason_codes(linear, X[:2], background=X),
        lambda: agreement_matrix(linear, X[:2], explainers=["shap", "lime"], background=X),
        lambda: stability(PearRegressor(), X, y, "lime"),
        lambda: junk_feature_rate(PearRegressor(), X[:, :3], y, "lime"),
    ):
        with pytest.raises(ValueError, match="LIME's limit is 4"):
            call()
    large = sparse.eye(30_000, 10_000, format="csr"), np.arange(30_000.0)
    with pytest.raises(ValueError, match="too large to make dense"):
        junk_feature_rate(PearRegressor(), *large)
    with pytest.raises(ValueError, match="too large to make dense"):
        stability(PearRegressor(), sparse.hstack([large[0]] * 2), large[1])


def test_reasons_follow_the_outcome_that_must_be_explained(counts):
    X = counts[0]
    model = LinearRegression().fit(X, X.a - X.b)
    contributions = model.coef_ * (X[:6] - X.mean())
    options = {"explainers": "shap", "k": 1, "background": X}
    low = reason_codes(model, X[:6], target="low", **options)
    lowest = contributions.min(axis=1)
    np.testing.assert_allclose(low.contribution_1, lowest.where(lowest < -1e-9))
    model = PearRegressor(0, reasons_for="low", **QUICK).fit(X, X.a - X.b)
    low = reason_codes(model, X[:6], target="low", **options)
    pd.testing.assert_frame_equal(reason_codes(model, X[:6], **options), low)
    assert low.contribution_1.max() < 0

    y = np.where(X.a > -1, "bad", "good")
    classifier = LogisticRegression().fit(X, y)
    assert reason_codes(classifier, X[:1], **options).target[0] == "good"
    classifier = PearClassifier(0, reasons_for="bad", **QUICK).fit(X, y)
    assert reason_codes(classifier, X[:1], **options).target[0] == "bad"


def test_slopes_have_no_first_reason(counts):
    found = stability(PearRegressor(0, **QUICK), *counts, "grad", n_fits=2, max_samples=5)
    assert np.isnan(found.first_reason) and 0 <= found.score <= 1


def test_the_reasons_for_all_classes_keep_the_number_of_their_row(mixed, quick):
    X = mixed[0].to_numpy()
    model = PearClassifier(0, **quick).fit(X, mixed[1])
    codes = reason_codes(model, X[:2], explainers="shap", target="all")
    assert codes.index.tolist() == [0, 0, 1, 1]
