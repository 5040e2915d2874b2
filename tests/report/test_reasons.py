"""The first reasons of the riskiest rows, against the closed forms of a model of flags."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from sklearn_pear.inspection import reason_codes
from sklearn_pear.report import make_report

# Four fifths of the rows have the first flag, and half have each of the others.
X = pd.DataFrame(
    product([True] * 4 + [False], [True, False], [True, False]), columns=["usual", "even", "guard"]
)
X = pd.concat([X] * 2, ignore_index=True)


@pytest.fixture(autouse=True)
def few_rows_for_the_slow_packages(monkeypatch):
    monkeypatch.setattr("sklearn_pear.report._explanations.PACKAGE_ROWS", (2, 2))


def linear(slopes):
    return LinearRegression().fit(X, X @ slopes)


@pytest.fixture(scope="module")
def guarded():
    """With both flags on, LIME gives 3 and 2, and SHAP 0.6 and 1. The guard is larger in both."""
    model = linear([3, 2, -9])
    compare = {"old": linear([1, 6, -9])}
    report = make_report(
        model,
        X,
        model.predict(X),
        threshold=-4.5,
        compare=compare,
        background=X[:20],
        verbose=False,
    )
    return report.to_dict()


def test_each_model_is_judged_on_the_contributions_in_its_own_rows_above_the_cut_off(guarded):
    # All 20 rows without the guard name its absence. Of those with it, 8 have both flags.
    own = guarded["trade"]["model"]
    assert own["reasons_agree"] == pytest.approx(20 / 28)
    wilson = stats.binomtest(20, 28).proportion_ci(method="wilson")
    for each in own["first_reasons"].values():
        assert each["n_rows"] == 28 and each["interval"] == pytest.approx(wilson)
    old = guarded["compare"]["old"]
    assert old["reasons_agree"] == 1 and old["first_reasons"]["own"]["n_rows"] == 30


def test_first_reason_means_a_positive_contribution_wherever_it_stands(guarded):
    pair = guarded["agreement"]["pairs"]["LIME and SHAP"]
    assert pair["first_reason"]["mean"] == guarded["trade"]["model"]["first_reason"] == 32 / 40
    assert guarded["reasons"]["first_disputed"] == pytest.approx(8 / 28)


def test_an_additive_model_of_flags_disagrees_by_definition_only(guarded):
    expected = {"total": 8 / 28, "noise": 0, "definitions": 8 / 28, "model": 0}
    assert guarded["agreement"]["sources"]["first_reason"] == pytest.approx(expected)


def test_the_disputed_columns_are_named_without_rows(guarded):
    assert guarded["disputed"] is None
    assert {each["name"]: each["first"] for each in guarded["disputed_columns"]} == {
        "usual": {"only_shap": 0, "only_lime": pytest.approx(8 / 28)},
        "even": {"only_shap": pytest.approx(8 / 28), "only_lime": 0},
    }


def test_reasons_for_a_low_prediction_push_down_below_the_cut_off():
    model = linear([3, 2, -9])
    options = {"target": "low", "threshold": -5, "background": X[:20], "verbose": False}
    report = make_report(model, X, model.predict(X), max_samples=5, **options)
    reasons = report.to_dict()["reasons"]
    assert reasons["n_rows"] == 12 and reasons["first"] == {"guard": 1}
    assert "at or below the cut-off" in report.to_html() and "at or above" not in report.to_html()


def test_the_decision_compares_each_models_own_rows(guarded):
    found = guarded["decision"]["compare"]["old"]
    assert found["reasons_agree"]["mean"] == pytest.approx(20 / 28 - 1)
    assert (found["loss"]["verdict"], found["reasons_agree"]["verdict"]) == ("better", "worse")
    assert "on which LIME and SHAP agree: worse, -29 points (" in guarded["decision"]["lines"][1]


@pytest.mark.parametrize(("n_copies", "verdict"), [(1, "cannot tell"), (20, "better")])
def test_it_takes_enough_rows_to_tell_a_gain(n_copies, verdict):
    """In two of each 14 rows at risk, only the old model's explainers differ."""
    rows = pd.concat([X[:20]] * n_copies, ignore_index=True)
    rows.loc[rows.index % 20 == 0, "usual"] = False
    rows.loc[rows.index % 20 == 4, "usual"] = False
    model = linear([1, 6, -9])
    options = {"compare": {"old": linear([3, 2, -9]), "same": model}, "background": X[:20]}
    report = make_report(model, rows, model.predict(rows), threshold=-4.5, verbose=False, **options)
    found = report.to_dict()["decision"]["compare"]
    assert found["old"]["reasons_agree"]["mean"] > 0.1
    assert found["old"]["reasons_agree"]["verdict"] == verdict
    assert [each["verdict"] for each in found["same"].values()] == ["cannot tell"] * 4


def test_the_decision_has_the_leading_reasons_and_the_packages_on_the_same_rows(guarded):
    old = guarded["compare"]["old"]["first_reasons"]
    found = guarded["decision"]["compare"]["old"]
    assert old["packages"]["n_rows"] == 28 and old["packages"]["agree"] == 1
    assert found["packages_agree"]["mean"] == pytest.approx(20 / 28 - 1)
    assert found["packages_agree"]["verdict"] == "worse"
    # Each flag has one sign in both explainers, so they list the same reasons in another order.
    assert old["own"]["leading"] == 1 and found["leading_reasons_agree"]["mean"] == 0
    assert "the lime and shap packages agree: worse, -29 points" in guarded["decision"]["lines"][3]


def test_a_constant_model_agrees_on_nothing():
    constant = DummyRegressor().fit(X, X.even)
    found = make_report(constant, X, X.even, max_samples=5, verbose=False).to_dict()
    for each in found["trade"]["model"]["first_reasons"].values():
        assert each["agree"] == each["leading"] == 0
    assert found["agreement"]["agreed_reasons"] == 0


@pytest.mark.parametrize("n_given", [None, 150])
def test_the_reasons_are_those_of_reason_codes(n_given, mixed, mixed_classifier):
    rows, y = mixed[0][:60], mixed[1][:60]
    background = n_given and mixed[0][-n_given:]
    options = {"target": "yes", "background": background}
    report = make_report(mixed_classifier, rows, y, threshold=0.5, verbose=False, **options)
    codes = reason_codes(mixed_classifier, rows[mixed_classifier.predict(rows) == "yes"], **options)
    found = report.to_dict()
    expected = codes.reason_1.value_counts(normalize=True).to_dict()
    assert found["reasons"]["first"] == pytest.approx(expected)
    assert found["trade"]["model"]["first_reasons"]["own"]["leading"] == codes.agreed.mean()
    assert found["about"]["background"] == ("given" if n_given else "saved")


def test_the_explained_rows_depend_on_neither_the_seed_nor_their_order():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)))
    model = LinearRegression().fit(rows, rows.sum(axis=1))
    options = {"threshold": 0, "background": rows[:9], "max_samples": 20, "verbose": False}
    found = [
        make_report(model, each, each.sum(axis=1), random_state=seed, **options).to_dict()
        for seed, each in enumerate([rows, rows[::-1]])
    ]
    assert found[0]["reasons"]["first"] == found[1]["reasons"]["first"]
