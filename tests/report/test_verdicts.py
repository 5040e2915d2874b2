from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
)

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.metrics import first_reason_agreement
from sklearn_pear.report import make_report
from sklearn_pear.report._agreement import split_disagreement
from sklearn_pear.report._verdicts._rules import find

FAST = {"max_samples": 2, "verbose": False}
TINY = {"hidden_layer_sizes": 4, "teacher": None, "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def finding(summary, words):
    (found,) = [each for each in find(summary) if words in each["text"]]
    return found


def problems(report):
    return [each["text"] for each in report.to_dict()["findings"] if each["level"] == "problem"]


@pytest.mark.parametrize(
    ("own", "level", "lost"),
    [(0.341, "fine", "5%"), (0.344, "caution", "20%"), (0.347, "problem", "35%")],
)
def test_a_loss_is_judged_by_the_best_models_gain_over_a_constant(own, level, lost, claims):
    """Each of these is within about 2% of the best loss."""
    summary = deepcopy(claims.found)
    summary["task"]["blind_loss"] = 0.36
    summary["trade"]["model"]["loss"] = own
    best = summary["trade"]["alternatives"]["gradient boosting"]
    best |= {"loss": 0.34, "difference": {"low": -0.01, "high": -0.0001}}
    found = finding(summary, "the best alternative, which is gradient boosting")
    assert found["level"] == level and f"gives up {lost}" in found["text"]


@pytest.mark.parametrize(
    ("first", "main", "levels"),
    [
        (0.9, 0.8, ["fine", "fine"]),
        (0.9, 0.12, ["fine", "caution"]),
        (0.6, 0.8, ["caution", "fine"]),
    ],
)
def test_agreement_on_pairs_alone_is_not_fine(first, main, levels, claims):
    summary = deepcopy(claims.found)
    summary["agreement"]["agreed_reasons"] = main
    summary["trade"]["model"]["first_reasons"]["own"]["agree"] = first
    for pair in summary["agreement"]["pairs"].values():
        pair["metrics"]["pairwise_rank_agreement"] = {"mean": 0.95, "low": 0.9, "high": 1}
    topics = ["SHAP name the same first reason", "the same main reasons"]
    assert [finding(summary, words)["level"] for words in topics] == levels


def test_each_source_of_disagreement_is_counted_in_its_own_rows():
    def naming(other_column, rows):
        values = np.tile([1.0, 0, 0], (100, 1))
        values[rows, other_column] = 2
        return values

    shap = [naming(1, slice(0))] * 2
    centred = [naming(1, slice(10))] * 2
    # The two runs differ in 8 rows, in each of which one of them is right.
    lime = [naming(1, np.r_[:30, 90:94]), naming(1, np.r_[:30, 94:98])]
    found = split_disagreement(first_reason_agreement, lime, centred, shap)
    assert found == pytest.approx({"total": 0.34, "noise": 0.04, "definitions": 0.2, "model": 0.1})


def test_a_column_that_the_lime_package_cannot_see_is_not_blamed_on_the_model(rng):
    X = pd.DataFrame({"age": rng.normal(size=200), "cover": rng.uniform(0, 1000, 200).clip(0, 150)})
    y = X.age - X.cover / 10
    report = make_report(LinearRegression().fit(X, y), X, y, max_samples=10, verbose=False)
    found = report.to_dict()["agreement"]
    assert found["package_faults"] == {"blind": ["cover"], "misplaced": []}
    assert found["sources"]["first_reason"]["model"] < 0.1
    assert "gives no weight to “cover”" in repr(report)


def test_rows_of_one_class_are_not_held_against_a_constant(rng):
    X = rng.normal(size=(300, 1))
    y = X[:, 0] + rng.logistic(size=300) > 0
    report = make_report(LogisticRegression().fit(X, y), X[y], y[y], **FAST)
    assert not problems(report) and "All rows have the same outcome" in repr(report)


def test_actual_against_expected_by_tenth(rng):
    X = rng.normal(size=(400, 1))
    exposure = rng.uniform(0.2, 1, 400)
    y = rng.poisson(exposure * np.exp(X[:, 0])) / exposure
    model = PoissonRegressor().fit(X, y, exposure)
    report = make_report(model, X, y, sample_weight=exposure, **FAST)
    totals = pd.DataFrame({"actual": y * exposure, "expected": model.predict(X) * exposure})
    totals = totals.groupby(pd.qcut(model.predict(X), 10, labels=False)).sum()
    ratios = [each["ratio"] for each in report.to_dict()["task"]["tenths"]]
    assert ratios == pytest.approx((totals.actual / totals.expected).tolist())
    assert f"<td>{ratios[-1]:.2f}" in report.to_html()


class Seeded(RegressorMixin, BaseEstimator):
    def __init__(self, random_state):
        self.random_state = random_state

    def fit(self, X, y):
        self.shift_ = 0 if self.random_state == 1 else 3
        return self

    def predict(self, X):
        return X[:, 0] + self.shift_


def test_refits_that_keep_the_reasons_may_still_move_the_predictions(rng):
    X = rng.normal(size=(60, 1))
    report = make_report(Seeded(1).fit(X, None), X, X[:, 0], train=(X, X[:, 0]), **FAST)
    found = report.to_dict()["refits"]["stability"]
    assert found["first_reason"] == 1
    # Two of the three pairs of fits differ by 3.
    assert [found["predictions"][key] for key in ("mean", "large")] == pytest.approx([2, 3])
    assert "caution: Refits move a row's prediction by 2.00 on average" in repr(report)


class Formula(RegressorMixin, BaseEstimator):
    def __init__(self, slopes):
        self.slopes = slopes

    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return np.asarray(X) @ self.slopes


def test_an_erased_a_reversed_and_an_invented_effect_are_each_named(rng):
    X = pd.DataFrame(rng.normal(size=(400, 4)), columns=["kept", "erased", "reversed", "invented"])
    y = X @ [1, 1, 1, 0] + 0.3 * rng.normal(size=400)
    report = make_report(Formula([1, 0, -1, 1]).fit(X), X, y, train=(X, y), **FAST)
    (change,) = report.to_dict()["refits"]["changes"]
    for key, name in [("faded", "erased"), ("reversals", "reversed"), ("jumps", "invented")]:
        assert [each["column"] for each in change[key]] == [name]
        assert f"“{name}”" in repr(report)


def test_the_loss_of_a_large_effect_does_not_make_the_others_invented(rng):
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["large", "small"])
    y = X @ [5, 1] + 0.3 * rng.normal(size=400)
    report = make_report(Formula([0, 1]).fit(X), X, y, train=(X, y), **FAST)
    assert "find for “large” (0% is left)" in repr(report) and "“small”" not in repr(report)


class Shrunk(PearRegressor):
    def predict(self, X):
        slopes = [1.85, 0.7, 0.4] if self.consensus_lambda else [1, 1, 1]
        return X.to_numpy() @ slopes


def test_an_effect_that_lost_half_of_its_size_or_nearly_doubled_is_named(rng):
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["more", "most", "less"])
    y = X.sum(axis=1)
    model = Shrunk(max_epochs=1, **TINY).fit(X, y)
    report = make_report(model, X, y, train=(X, y), **FAST)
    assert "removed most of the effect of “less” (40% is left)." in repr(report)
    own = report.to_dict()["trade"]["model"]
    assert (own["kept"], own["kept_column"]) == (pytest.approx(0.4), "less")
    assert (own["grown"], own["grown_column"]) == (pytest.approx(1.85), "more")
    assert "caution: The consensus term has inflated the effect of “more” (1." in repr(report)


@pytest.mark.parametrize("model", [LinearRegression(), QuantileRegressor(quantile=0.9, alpha=0)])
def test_a_biased_regression_is_a_problem(model, rng):
    X = rng.normal(size=(600, 1))
    y = 100 + 20 * X[:, 0] + 5 * rng.normal(size=600)
    model.fit(X[:300], y[:300])
    assert not problems(make_report(model, X[300:], y[300:], **FAST))
    assert "is biased" in problems(make_report(model, X[300:], y[300:] + 6, **FAST))[0]


@pytest.mark.parametrize("class_weight", ["balanced", {"no": 1, "yes": 30}])
def test_class_weights_are_no_fault_and_reach_the_rivals(class_weight, rng):
    X = rng.normal(size=(1500, 1))
    y = np.where(rng.random(1500) < expit(2 * X[:, 0] - 4.5), "yes", "no")
    train = X[:1000], y[:1000]
    model = LogisticRegression(class_weight=class_weight).fit(*train)
    report = make_report(model, X[1000:], y[1000:], train=train, **FAST)
    found = report.to_dict()
    assert found["task"]["scores"]["log loss"] > found["task"]["blind_loss"]
    assert not problems(report) and "has class weights" in repr(report)
    rival = found["refits"]["scores"]["a linear model"]["log loss"]
    assert rival == pytest.approx(found["task"]["scores"]["log loss"], rel=0.15)


def test_refits_get_the_weights_or_the_report_says_that_they_did_not(rng):
    X = rng.normal(size=(200, 1))
    weights = np.where(np.arange(200) % 4 == 0, 1, 0.001)
    y = np.where(weights == 1, 2, -2) * X[:, 0] + rng.normal(size=200)
    model = PearRegressor(0, max_epochs=5, **TINY).fit(X, y, weights)
    weighted = make_report(model, X, y, sample_weight=weights, train=(X, y, weights), **FAST)
    assert not problems(weighted) and "reversed or invented" in repr(weighted)
    with pytest.warns(UserWarning, match="fitted with sample_weight"):
        forgetful = make_report(model, X[::4], y[::4], train=(X, y), **FAST)
    assert "caution: The effect of “x0” is reversed" in repr(forgetful)
    assert "its refits and rivals got none" in repr(forgetful)


def test_labels_held_as_objects_and_numbers_held_as_text(rng):
    values = rng.normal(size=80)
    X = pd.DataFrame({"charges": [f"{v:.3f}" if i % 20 else " " for i, v in enumerate(values)]})
    y = pd.Series(values > 0, dtype=object)
    model = PearClassifier(0, max_epochs=1, **TINY).fit(X, y)
    found = make_report(model, X, y, train=(X, y), **FAST).to_dict()
    assert not found["columns"][0]["is_category"]
    assert found["refits"]["scores"]["a linear model"]["accuracy"] > 0.9
