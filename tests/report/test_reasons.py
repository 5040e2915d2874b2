"""The first reasons of the riskiest rows, against the closed forms of a model of flags."""

from copy import deepcopy
from itertools import product

import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from sklearn_pear.report import make_report
from sklearn_pear.report._refits import PLAIN
from sklearn_pear.report._verdicts._rules import find

# Four fifths of the rows have the first flag, and half have each of the others.
X = pd.DataFrame(
    product([True] * 4 + [False], [True, False], [True, False]), columns=["usual", "even", "guard"]
)
X = pd.concat([X] * 2, ignore_index=True)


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


def test_each_model_is_judged_on_the_pushes_in_its_own_rows_above_the_cut_off(guarded):
    # All 20 rows without the guard name its absence. Of those with it, 8 have both flags.
    own = guarded["trade"]["model"]
    assert own["reasons_agree"] == pytest.approx(20 / 28)
    wilson = stats.binomtest(20, 28).proportion_ci(method="wilson")
    for each in own["first_reasons"].values():
        assert each["n_rows"] == 28 and each["interval"] == pytest.approx(wilson)
    old = guarded["compare"]["old"]
    assert old["reasons_agree"] == 1 and old["first_reasons"]["own"]["n_rows"] == 30


def test_first_reason_means_a_push_wherever_it_stands(guarded):
    pair = guarded["agreement"]["pairs"]["LIME and SHAP"]
    assert pair["metrics"]["first_reason_agreement"]["mean"] == 1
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
    assert "at or below the cut-off" in repr(report) and "at or above" not in report.to_html()


@pytest.mark.parametrize(
    ("reasons", "pairs", "level", "words"),
    [
        ((0.01, -0.05, 0.07), (0.0, -0.01, 0.01), "caution", "bought next to nothing"),
        ((0.10, -0.05, 0.25), (0.0, -0.01, 0.01), "caution", "may be chance"),
        ((-0.2, -0.3, -0.1), (0.05, 0.03, 0.07), "caution", "lost in the other"),
        ((0.20, 0.10, 0.30), (0.0, -0.01, 0.01), "fine", "on the first reason"),
        ((0.00, -0.1, 0.10), (0.05, 0.03, 0.07), "fine", "on pairs"),
    ],
)
def test_a_term_is_fine_only_if_lime_and_shap_gained(reasons, pairs, level, words, claims):
    summary = deepcopy(claims.found)
    trade = summary["trade"]
    trade["alternatives"][PLAIN] = trade["model"] | {"trained_pairs": 0.6}
    trade["model"]["trained_pairs"] = 0.95
    trade["gains"] = {
        name: dict(zip(["mean", "low", "high"], gain, strict=True))
        for name, gain in [("reasons_agree", reasons), ("pairs", pairs)]
    }
    (verdict,) = [each for each in find(summary) if "Against lambda 0" in each["text"]]
    assert verdict["level"] == level and words in verdict["text"]
