import json
import pickle
import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear.report import make_report

FAST = {"max_samples": 6, "verbose": False}
MARKUP = "<script>alert(1)</script> {{ 7 * 7 }} & $x$"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def key_paths(value, path=""):
    if isinstance(value, list):
        return {path}.union(*(key_paths(each, path) for each in value))
    if isinstance(value, dict):
        return {path}.union(*(key_paths(each, f"{path}/{key}") for key, each in value.items()))
    return {path}


@pytest.fixture(scope="module")
def credit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 4)), columns=["income", "debt", "age", "year"])
    return X, rng.random(2000) < expit(X.debt - 1.5 * X.income + X.age / 2)


class Bent(PearClassifier):
    """Distorted only where there is a consensus term."""

    def _scores(self, X):
        planted = 0.8 * X.year - 2.5 * X.debt.clip(0) * (X.age > 0.6)
        return super()._scores(X) + (self.consensus_lambda > 0) * np.outer(planted, [0, 1])


@pytest.mark.parametrize("kind", [PearClassifier, Bent])
def test_planted_distortions_are_flagged_and_a_sound_model_is_not(kind, credit, few_refits):
    X, y = credit
    cheap = {"teacher": None, "random_state": 0}
    model = kind(hidden_layer_sizes=16, max_epochs=10, **cheap).fit(X[:1500], y[:1500])
    options = {"train": (X[:1500], y[:1500]), "background": X[:20], "include_rows": True, **FAST}
    found = make_report(model, X[1500:], y[1500:], **options).to_dict()
    change = found["refits"]["changes"][0]
    flagged = [[each["column"] for each in change[key]] for key in ("jumps", "reversals")]
    levels = [each["level"] for each in found["findings"]]
    if kind is Bent:  # the planted interaction may turn age round as well
        assert flagged[0] == ["year"] and "debt" in flagged[1] and "income" not in flagged[1]
    else:
        assert flagged == [[], []]
    assert ("problem" in levels) == (kind is Bent) and set(levels) <= {"problem"}
    if kind is PearClassifier:  # the other has no gradients, since it serves another function
        released = json.loads(Path(__file__).with_name("released_report.json").read_text("utf-8"))
        assert key_paths(released | {"findings": []}) <= key_paths(found)
    assert list(found["refits"]["scores"]) == [
        "the same model at lambda 0",
        "a linear model",
        "gradient boosting",
    ]


def test_another_model_is_held_against_the_rivals(credit):
    X, y = credit
    wrong = LogisticRegression().fit(X.assign(debt=-X.debt), y)
    report = make_report(wrong, X[1500:], y[1500:], train=(X[:1500], y[:1500]), **FAST)
    assert "problem: The effect of “debt” is reversed" in repr(report)
    assert "is not shown to beat a constant" in repr(report)


def test_figures_page_and_text(mixed, quick, tmp_path, monkeypatch, capsys):
    X = mixed[0].rename(columns={"age": MARKUP}).replace({"city": {"Lima": "<b>Lima"}})
    y = mixed[1].replace("yes", "<i>yes").replace("no", "0")
    model = PearClassifier(monotonic_cst={MARKUP: 1}, **quick).fit(X, y)
    calls = Counter()
    explain = ExplanationSubject.explain

    def counted(subject, method, targets, seed, verbose=False):
        background = subject.reference.background_rows.sum()
        calls.update((repr(method), seed, background, row) for row in subject.data.index)
        return explain(subject, method, targets, seed)

    monkeypatch.setattr(ExplanationSubject, "explain", counted)
    report = make_report(model, X, y, max_samples=6, include_rows=True, title=MARKUP)
    assert "100%" in capsys.readouterr().err
    source = pickle.loads(pickle.dumps(report)).to_html(tmp_path / "report.html")
    # Only faithfulness explains rows a second time.
    assert set(calls.values()) == {1, 2} and list(calls.values()).count(2) == 6
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert found["task"]["scores"]["log loss"] == pytest.approx(log_loss(y, model.predict_proba(X)))
    for metric in found["agreement"]["pairs"]["the lime and shap packages"]["metrics"].values():
        assert metric["low"] <= metric["mean"] <= metric["high"]
    age = next(each for each in found["columns"] if each["name"] == MARKUP)
    assert age["constraint"] == 1 and (np.diff(age["effect"]) >= 0).all()
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "link", "img", "src", "href"} and not re.search(
        "https?:|url\\(", source
    )
    for text in (MARKUP, "<b>Lima", "<i>yes", "never falls", "holds rows of data"):
        assert text in page.text
    assert Page(report._repr_html_()).tags == {"iframe", "sandbox", "style", "srcdoc"}


def test_the_record_sees_through_a_calibrator(classifier, numbers):
    X, _, y = numbers
    model = CalibratedClassifierCV(FrozenEstimator(classifier), method="isotonic").fit(X, y)
    about = make_report(model, X, y, background=X[:5], **FAST).to_dict()["about"]
    assert (about["model"], about["wrapper"]) == ("PearClassifier", "CalibratedClassifierCV")
    assert about["model_seed"] == 0 and about["parameters"]["consensus_lambda"] == "0.0"
    assert about["parameters"]["CalibratedClassifierCV: method"] == "'isotonic'"


def test_a_search_over_a_pipeline_with_two_outputs(numbers, quick, few_refits):
    X, y = numbers[0], numbers[0][:, :2]
    pear = PearRegressor(loss="quantile", quantile=0.8, teacher=None, **quick)
    search = GridSearchCV(make_pipeline(SimpleImputer(), StandardScaler(), pear), {}, cv=2).fit(
        X, y
    )
    report = make_report(
        search, X, y, target=1, train=(X[:100], y[:100]), background=X[:20], **FAST
    )
    found, expected = (
        report.to_dict(),
        mean_pinball_loss(y[:, 1], search.predict(X)[:, 1], alpha=0.8),
    )
    assert found["task"]["scores"]["pinball loss"] == pytest.approx(expected)
    assert found["columns"][0]["name"] == "x1" and "What consensus changed" in report.to_html()


def test_bad_arguments(classifier, numbers):
    X, _, y = numbers
    for options, message in [
        ({"train": X}, "train must be the pair"),
        ({"target": 7}, "got 7"),
        ({"target": "all"}, "one class or output"),
        ({"groups": [1, 2]}, "groups must have"),
        ({"y": y[:5]}, "inconsistent"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_report(classifier, **{"X": X, "y": y, **FAST, **options})


def test_a_table_past_a_limit_is_refused_before_any_prediction():
    class Unasked(LinearRegression):
        def predict(self, X):
            raise AssertionError("The limit comes first.")

    for X in (np.eye(6, 2001), sparse.eye(400_000, 1500, format="csr")):
        model = Unasked().fit(X[:6], np.arange(6))
        with pytest.raises(ValueError, match="limit"):
            make_report(model, X, np.zeros(X.shape[0]), **FAST)


def test_a_model_that_came_in_steps_meets_only_the_rivals(numbers, quick):
    X = numbers[0][:100, :3]
    y = numbers[1][:100]
    model = PearRegressor(**quick).partial_fit(X, y)
    report = make_report(model, X, y, train=(X, y), threshold=0, background=X[:5], **FAST)
    found = report.to_dict()
    assert list(found["trade"]["alternatives"]) == ["a linear model", "gradient boosting"]
    assert found["refits"]["stability"] is None and found["reasons"]["refits"] is None
    assert "cannot be fitted again as it was, since it was trained in steps" in report.to_html()


def test_the_effects_are_mean_predictions_with_missing_values_shown(mixed, mixed_classifier):
    X = mixed[0][:200]
    report = make_report(
        mixed_classifier, X, mixed[1][:200], target="yes", background=X[:5], **FAST
    )
    columns = {each["name"]: each for each in report.to_dict()["columns"]}

    def mean_risk(**cells):
        return mixed_classifier.predict_proba(X.assign(**cells))[:, 1].mean()

    expected = {city: mean_risk(city=city) for city in ("Oslo", "Lima", "Pune")}
    expected["(missing)"] = mean_risk(city=None)
    found = dict(zip(columns["city"]["grid"], columns["city"]["effect"], strict=True))
    assert found == pytest.approx(expected, abs=1e-5)
    expected = mean_risk(income=np.nan)
    assert columns["income"]["effect_if_missing"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("reasons_for", "threshold", "target"),
    [("auto", None, "default"), ("auto", 0.5, "default"), ("repaid", 0.5, "repaid")],
)
def test_the_target_follows_the_models_reasons_for(reasons_for, threshold, target, numbers, quick):
    X = numbers[0][:60, :1]
    y = np.where(X[:, 0] > 0.5, "default", "repaid")
    model = PearClassifier(0, reasons_for=reasons_for, teacher=None, **quick).fit(X, y)
    found = make_report(model, X, y, threshold=threshold, **FAST).to_dict()
    assert found["about"]["target"] == target
    assert found["task"]["mean"]["observed"] == pytest.approx(np.mean(y == target))


class Blunt(PearClassifier):
    def _scores(self, X):
        return super()._scores(X.assign(debt=0.0) if self.consensus_lambda else X)


def test_an_effect_that_consensus_removed_is_a_problem(credit, few_refits):
    X, y = credit
    model = Blunt(hidden_layer_sizes=8, max_epochs=5, teacher=None, random_state=0).fit(X, y)
    report = make_report(model, X[:300], y[:300], train=(X, y), background=X[:20], **FAST)
    assert [each["column"] for each in report.to_dict()["refits"]["faded"]] == ["debt"]
    assert "problem: The effect of “debt” has faded" in repr(report)
