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
from sklearn_pear.inspection import reason_codes, refit_on_halves
from sklearn_pear.metrics import first_reason_agreement
from sklearn_pear.report import make_report
from sklearn_pear.report._explanations import split_disagreement

FAST = {"max_samples": 2, "verbose": False}
TINY = {"hidden_layer_sizes": 4, "teacher": None, "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def problems(report):
    return [each["text"] for each in report.to_dict()["findings"]]


@pytest.mark.parametrize(("n_rows", "is_problem"), [(12, False), (600, True)])
def test_a_larger_loss_is_a_problem_only_if_the_rows_show_it(n_rows, is_problem, rng):
    X = rng.normal(size=(n_rows, 1))
    y = X[:, 0] + rng.normal(size=n_rows)
    compare = {"right": Formula([1]).fit(X)}
    report = make_report(Formula([0.5]).fit(X), X, y, compare=compare, **FAST)
    assert any("worse than the model “right”" in text for text in problems(report)) == is_problem
    verdict = "worse" if is_problem else "cannot tell"
    assert repr(report).startswith(
        f"Against the model “right”, in root mean squared error: {verdict}"
    )
    assert "fine" not in repr(report).lower() and "Fine" not in report.to_html()


@pytest.mark.parametrize(("signal", "low", "high"), [(0, 0, 0.3), (3, 0.7, 1)])
def test_the_sure_reasons_are_those_of_reason_codes(signal, low, high, rng):
    X = rng.normal(size=(150, 6))
    y = signal * X[:, 0] + rng.normal(size=150)
    model = LinearRegression().fit(X, y)
    rows = X[:36]
    report = make_report(
        model, rows, y[:36], train=(X, y), background=X[:5], max_samples=12, verbose=False
    )
    riskiest = rows[np.argsort(model.predict(rows))[-12:]]
    refits = refit_on_halves(model, X, y)
    codes = reason_codes(model, riskiest, explainers="shap", background=X[:5], refits=refits)
    found = report.to_dict()["decision"]["sure_reasons"]
    assert low <= found["share"] == np.mean(codes.confidence_1 >= 0.9) <= high
    assert found["interval"][0] < found["share"] + 1e-9 < found["interval"][1] + 1e-6
    assert not problems(report)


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


def test_rescaling_an_effect_also_lowers_the_part_of_the_definitions(rng):
    X = np.c_[rng.normal(size=(200, 2)), rng.random(200) < 0.2]
    weak, strong = (
        make_report(Formula([1, 1, slope]).fit(X), X, X[:, 0], max_samples=40, verbose=False)
        for slope in (1.5, 20)
    )
    before, after = (each.to_dict()["agreement"]["sources"]["pairs"] for each in (weak, strong))
    assert after["definitions"] < before["definitions"] / 2
    assert "Training for agreement can lower the last two parts" in weak.to_html()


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


class Shifted(RegressorMixin, BaseEstimator):
    """Its predictions are 3 higher if the target 100 is among its training rows."""

    def fit(self, X, y):
        self.shift_ = 3 * (100 in y)
        return self

    def predict(self, X):
        return X[:, 0] + self.shift_


def test_refits_that_keep_the_reasons_may_still_move_the_predictions(rng):
    X = rng.normal(size=(60, 1))
    y = np.r_[100, X[1:, 0]]
    report = make_report(Shifted().fit(X, y), X, y, train=(X, y), **FAST)
    found = report.to_dict()["refits"]["stability"]
    assert found["first_reason"] == 1
    # Five of the ten halves have that row, so 25 of the 45 pairs of refits differ by 3.
    assert [found["predictions"][key] for key in ("mean", "large")] == pytest.approx([5 / 3, 3])
    assert "differs between two fits by 1.67 on average" in report.to_html()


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
        assert f"problem: The effect of “{name}”" in repr(report)
    assert "“invented” may be invented" in repr(report)


def test_an_effect_that_rescaling_could_have_made_is_not_called_invented(rng, few_refits):
    X = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("abcdef"))
    y = X.sum(axis=1) + 0.3 * rng.normal(size=200)
    report = make_report(Formula([1.9] + 5 * [0.55]).fit(X), X, y, train=(X, y), **FAST)
    assert [each["column"] for each in report.to_dict()["refits"]["changes"][0]["jumps"]] == ["a"]
    assert "“a” is inflated" in repr(report) and "invented" not in repr(report)


def test_the_loss_of_a_large_effect_does_not_make_the_others_invented(rng):
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["large", "small"])
    y = X @ [5, 1] + 0.3 * rng.normal(size=400)
    report = make_report(Formula([0, 1]).fit(X), X, y, train=(X, y), **FAST)
    assert "“large” has faded: it has 0% of its size" in repr(report) and "“small”" not in repr(
        report
    )


class Shrunk(PearRegressor):
    def predict(self, X):
        slopes = [1.85, 0.7, 0.4] if self.consensus_lambda else [1, 1, 1]
        return X.to_numpy() @ slopes


def test_an_effect_that_lost_half_of_its_size_or_nearly_doubled_is_named(rng, few_refits):
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["more", "most", "less"])
    y = X.sum(axis=1)
    model = Shrunk(max_epochs=1, **TINY).fit(X, y)
    report = make_report(model, X, y, train=(X, y), **FAST)
    assert "problem: The effect of “less” has faded: it has 40% of its size in the same" in repr(
        report
    )
    own = report.to_dict()["trade"]["model"]
    assert (own["kept"], own["kept_column"]) == (pytest.approx(0.4), "less")
    assert (own["grown"], own["grown_column"]) == (pytest.approx(1.85), "more")
    assert "problem: The effect of “more” is inflated: it has 185%" in repr(report)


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
    assert not problems(weighted) and "reversed" not in repr(weighted)
    with pytest.warns(UserWarning, match="fitted with sample_weight"):
        forgetful = make_report(model, X[::4], y[::4], train=(X, y), **FAST)
    assert "note: The effect of “x0” is reversed" in repr(forgetful)
    assert "its refits and rivals got none" in repr(forgetful)


def test_labels_held_as_objects_and_numbers_held_as_text(rng):
    values = rng.normal(size=80)
    X = pd.DataFrame({"charges": [f"{v:.3f}" if i % 20 else " " for i, v in enumerate(values)]})
    y = pd.Series(values > 0, dtype=object)
    model = PearClassifier(0, max_epochs=1, **TINY).fit(X, y)
    found = make_report(model, X, y, train=(X, y), **FAST).to_dict()
    assert not found["columns"][0]["is_category"]
    assert found["refits"]["scores"]["a linear model"]["accuracy"] > 0.9


def test_training_rows_that_are_not_independent_get_a_note(rng, few_refits):
    X = rng.normal(size=(200, 1))
    y = X[:, 0] + rng.normal(size=40).repeat(5) + rng.normal(size=200) / 9
    report = make_report(LinearRegression().fit(X, y), X[:20], y[:20], train=(X, y), **FAST)
    assert "note: The model's errors follow the order of the training rows" in repr(report)
