"""Outputs say what they mean: the class, the direction, the scale, and a reason that is split."""

import ast
import pickle
import warnings
from importlib import metadata

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sklearn_pear
from sklearn_pear import PearRegressor, explain
from sklearn_pear.inspection import EffectsDisplay, Explanation, reason_codes, refit_on_halves
from sklearn_pear.report import make_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=list("abc"))
SIZES = pd.cut(X.a + X.b / 2 + RNG.normal(size=400), 3, labels=["small", "medium", "large"])


def test_an_explanation_prints_its_first_rows():
    data = pd.DataFrame(np.arange(24.0).reshape(4, 6), list("wxyz"), list("abcdef"))
    data = data.assign(b=["own\n\x1b[2J", "rent", "own", "rent"], c=np.nan)
    values = np.tile([0.01, -0.2, 0.3, 0.02, 0.1, -0.05], (4, 1))
    labels = np.array(["bad", "good", "bad", "bad"])
    found = Explanation(values, list(data), "contribution", data, labels, "log_odds", np.ones(4))
    lines = repr(pickle.loads(pickle.dumps(found))).splitlines()
    assert [line.strip() for line in lines[:8]] == [
        "Explanation: contributions to the log-odds, 4 x 6",
        "Row w: the log-odds of class bad is 1.18, from a base of 1",
        "+0.3  c = (missing)",
        r"-0.2  b = own\n\x1b[2J",
        "+0.1  e = 4",
        "-0.05  f = 5",
        "+0.03  all other columns (2)",
        "Row x: the log-odds of class good is 1.18, from a base of 1",
    ]
    assert lines[-1] == "The rest is in to_frame()." and "Row z" not in repr(found)


def test_the_printed_prediction_and_class_are_the_models(classifier, numbers):
    model = LogisticRegression().fit(X, SIZES)
    rows = X.loc[[X.a.idxmin(), X.a.idxmax()]]
    for explainer in ("shap", "lime"):
        found = explain(model, rows, explainer, background=X[:20])
        for label, chance in zip(model.predict(rows), model.predict_proba(rows), strict=True):
            assert f"the probability of class {label} is {chance.max():.4g}," in repr(found)
    assert "each row's class" in found.to_frame().to_string()
    assert found.to_frame().index.equals(rows.index)
    every = explain(model, rows[:1], target="all", background=X[:20])
    assert all(f"class {label} is" in repr(every) for label in model.classes_)
    assert "per standard deviation" in repr(explain(classifier, numbers[0][:1], "grad"))


def test_a_regressors_reasons_name_their_direction_and_output(quick):
    model = PearRegressor(0, reasons_for="low", **quick).fit(X, X.a)
    codes = [reason_codes(model, X[:1], target=each) for each in (None, "high")]
    assert [each.target[0] for each in codes] == ["low", "high"] and "output" not in codes[0]
    two = LinearRegression().fit(X, X[["a", "b"]])
    codes = reason_codes(two, X[:1].abs() + 1, k=1, target="all", background=X[:9])
    found = codes[["target", "output", "reason_1"]].to_numpy().tolist()
    assert found == [["high", 0, "a"], ["high", 1, "b"]]


def test_odds_ratios_are_a_logistic_regressions_with_walds_band():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.normal(60, 10, 1500), "treated": rng.random(1500) < 0.7})
    y = rng.random(1500) < expit((rows.age - 60) / 20 - rows.treated)
    model = LogisticRegression(solver="newton-cholesky").fit(rows, y)
    options = {"refits": refit_on_halves(model, rows, y, n_fits=30), "compare": {"same": model}}
    display = EffectsDisplay.from_estimator(model, rows, output="odds_ratio", **options)
    design = rows.assign(constant=1).to_numpy(dtype=float)
    information = design.T * model.predict_proba(rows).prod(axis=1) @ design
    errors = np.sqrt(np.linalg.inv(information).diagonal())
    for j, name in enumerate(rows):
        frame = display.to_frame().query("column == @name")
        (reference,) = frame.value[frame.is_reference]
        assert reference == pytest.approx(rows[name].median(), abs=0.05)
        steps = frame.value.astype(float) - reference
        for ratios in (frame.odds_ratio, frame.effect_same):
            np.testing.assert_allclose(ratios, np.exp(model.coef_[0, j] * steps))
        widths = np.log(frame.high / frame.low)
        np.testing.assert_allclose(widths, 2 * 1.96 * errors[j] * steps.abs(), 0.4, 1e-12)
    assert {ax.get_yscale() for ax in display.axes_} == {"log"}
    with pytest.raises(ValueError, match="'odds_ratio' needs a classifier"):
        EffectsDisplay.from_estimator(Ridge().fit(X, X.a), X, output="odds_ratio")
    tree = DecisionTreeClassifier().fit(X, X.a > 0)
    with pytest.raises(ValueError, match="probability of 0, so their odds have no ratio"):
        EffectsDisplay.from_estimator(tree, X, output="odds_ratio")


@pytest.mark.parametrize(
    ("model", "y", "scale"),
    [
        (LogisticRegression(), X.a + X.b > 0, "log-odds"),
        (LogisticRegression(), SIZES, "log-odds"),
        (PoissonRegressor(), np.exp(X.a + X.b), "logarithm"),
        (TransformedTargetRegressor(func=np.log, inverse_func=np.exp), np.exp(X.a + X.b), "logar"),
        (DecisionTreeClassifier(), X.a > 0, "probability"),
    ],
)
def test_an_additive_model_has_no_interactions_whatever_is_drawn(model, y, scale):
    display = EffectsDisplay.from_estimator(model.fit(X, y), X, columns=["a"])
    assert display.pairs.empty and display.interactions["a"] == pytest.approx(0, abs=1e-9)
    texts = [each.get_text() for each in display.figure_.findobj(plt.Text)]
    assert any(text.startswith(f"No interactions were found in the {scale}") for text in texts)


def test_an_interaction_is_measured_in_the_log_odds():
    class Product(LogisticRegression):
        def predict_proba(self, X):
            return expit(np.outer(X.a * X.b / 2 + X.c, [-1, 1]))

    display = EffectsDisplay.from_estimator(Product().fit(X, X.a > 0), X, columns=["a"])
    ((first, second, strength),) = display.pairs.to_numpy()
    assert {first, second} == {"a", "b"} and strength == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("kind", ["missing together", "other units"])
def test_a_split_reason_is_told_with_the_groups_that_mend_it(kind):
    is_thin = np.arange(400) % 5 == 0
    if kind == "missing together":
        block = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 6))).mask(
            np.tile(is_thin[:, None], 6)
        )
    else:
        block = pd.DataFrame(np.outer(is_thin + np.arange(400) / 1e4, [1, -1, 1.2, 1, -1.1, 1]) + 7)
    table = X.join(block.add_prefix("part"))
    y = X.sum(axis=1) + 3 * is_thin
    model = make_pipeline(SimpleImputer(add_indicator=True), Ridge()).fit(table, y)
    rows = table[is_thin][:20]
    options = {"explainers": "shap", "k": 1, "background": table[:30]}
    with pytest.warns(UserWarning, match="6 columns split one reason") as caught:
        reason_codes(model, rows, **options)
    groups = ast.literal_eval(str(caught[0].message).partition("groups=")[2].rstrip("."))
    ((wording, columns),) = groups.items()
    assert columns == list(table.columns[3:])
    with warnings.catch_warnings(action="error"):
        mended = reason_codes(model, rows, groups=groups, **options)
        assert (mended.reason_1 == wording).mean() > 0.8
        reason_codes(model, table[~is_thin][:20], **options)
    options = {"background": table[:10], "max_samples": 8, "verbose": False}
    report = make_report(model, table[:60], y[:60], **options)
    assert report.to_dict()["split_reasons"][0]["columns"] == columns
    assert "note: 6 columns split one reason" in repr(report)


def test_a_report_needs_no_metadata_of_this_package(monkeypatch):
    def version(name):
        return metadata.version("not installed" if "pear" in name else name)

    monkeypatch.setattr("sklearn_pear.report._summary.version", version)
    report = make_report(Ridge().fit(X[["a"]], X.b), X[["a"]][:9], X.b[:9], verbose=False)
    assert report.to_dict()["about"]["versions"]["sklearn-pear"] == sklearn_pear.__version__
