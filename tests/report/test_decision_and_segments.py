import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import FixedThresholdClassifier

from sklearn_pear._rows import Rows
from sklearn_pear.report import make_report
from sklearn_pear.report._segments import read_segments

FAST = {"max_samples": 2, "verbose": False}


@pytest.fixture(scope="module")
def loans():
    """One column, so that no time goes on agreement."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.normal(size=600)})
    y = np.where(rng.random(600) < expit(2 * X.debt - 1), "bad", "good")
    return LogisticRegression().fit(X, y), X, y


def test_the_reasons_are_those_of_the_rows_above_the_cut_off(claims):
    is_above = claims.ours >= 15
    reasons = claims.found["reasons"]
    assert reasons["n_rows"] == reasons["n_explained_rows"] == is_above.sum()
    expected = claims.our_reasons[is_above].value_counts(normalize=True)
    assert reasons["first"] == pytest.approx(expected.to_dict())
    assert 0.9 < min(reasons["refits"].values()) < 1
    shown = [row["row"] for row in claims.found["disputed"]]
    assert len(shown) == 3 and is_above[shown].all()


def test_calibration_near_the_cut_off_and_in_the_riskiest_tenth(claims):
    parts = {
        "near the cut-off": np.argsort(np.abs(claims.ours - 15))[:30],
        "riskiest tenth": np.argsort(claims.ours)[-30:],
    }
    for name, rows in parts.items():
        found = claims.found["reasons"]["calibration"][name]
        for key, values in [("predicted", claims.ours), ("observed", claims.y)]:
            expected = np.average(values[rows], weights=claims.weights[rows])
            assert found[key] == pytest.approx(expected)


def test_a_compared_model_may_take_some_of_the_columns(claims):
    found = claims.found["compare"]["in use"]
    is_above = claims.ours >= 15
    assert found["decisions_changed"] == np.mean(is_above != (claims.theirs >= 15))
    # Of its two columns' one pair, and not of the pairs with a column that it lacks.
    assert 90 * found["pairs"] == pytest.approx(round(90 * found["pairs"])) and found["pairs"] < 0.9
    is_same = claims.our_reasons == claims.their_reasons
    assert found["same_first_reason_above"] == is_same[is_above].mean()
    assert found["same_first_reason"] == pytest.approx(is_same.mean(), abs=0.12)


def test_the_paired_interval_is_that_of_a_bootstrap(claims):
    def difference(y, theirs, ours, weights, axis=-1):
        errors = [np.average((y - each) ** 2, axis, weights) ** 0.5 for each in (theirs, ours)]
        return errors[0] - errors[1]

    rows = claims.y, claims.theirs, claims.ours, claims.weights
    resamples = np.random.default_rng(0).integers(300, size=(4000, 300))
    low, high = np.quantile(difference(*(each[resamples] for each in rows)), [0.025, 0.975])
    found = claims.found["compare"]["in use"]["difference"]
    assert found["mean"] == pytest.approx(difference(*rows))
    assert [found["low"], found["high"]] == pytest.approx([low, high], abs=0.1 * (high - low))


def test_each_segments_figures(claims):
    assert list(claims.found["segments"]) == ["north", "south", "west"]
    for name, found in claims.found["segments"].items():
        rows = claims.region == name
        y, said, weights = claims.y[rows], claims.ours[rows], claims.weights[rows]
        assert found["n_rows"] == rows.sum()
        assert found["above_threshold"] == np.mean(said >= 15)
        assert found["observed"] == pytest.approx(np.average(y, weights=weights))
        assert found["predicted"] == pytest.approx(np.average(said, weights=weights))
        error = root_mean_squared_error(y, said, sample_weight=weights)
        assert found["loss"] == pytest.approx(error)
        assert found["miscalibrated"] == (name == "west")
    west = claims.found["segments"]["west"]
    expected = claims.our_reasons[claims.region == "west"].value_counts(normalize=True)
    # Two reasons tie for the third place.
    assert west["reasons"] == pytest.approx(expected[list(west["reasons"])].to_dict())
    assert list(west["reasons"].values()) == pytest.approx(expected[:3].tolist())
    assert {"loss", "above_threshold", "reasons"} <= set(west["differs"])
    assert "problem: The model is miscalibrated in the segment “west”" in repr(claims.report)


def test_a_segment_with_nine_times_its_risk_is_a_problem():
    X = np.linspace(-1, 1, 2000)[:, None]
    model = LogisticRegression().fit(X, np.arange(2000) % 100 == 50)
    y = np.where(np.arange(2000) < 100, np.arange(2000) < 9, np.arange(2000) % 100 == 50)
    segments = np.where(np.arange(2000) < 100, "new", "old")
    (finding,) = make_report(model, X, y, segments=segments, **FAST).to_dict()["findings"][-1:]
    assert "“new”: it predicts 1.0% for “True” on average, where 9.0% (4.8% to" in finding["text"]


def test_a_minor_class_is_judged_too():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    y = (np.c_[1 + X, -X, 0 * X] + rng.gumbel(size=(2000, 3))).argmax(axis=1)
    model = LogisticRegression().fit(X, y)
    is_new = np.arange(2000) < 1000
    report = make_report(model, X, np.where(is_new & (y == 2), 1, y), segments=is_new, **FAST)
    found = report.to_dict()
    classes = found["task"]["classes"]
    assert [label for label in classes if classes[label]["mean"]["is_off"]] == ["1", "2"]
    assert [each["miscalibrated"] for each in found["segments"].values()] == [False, True]
    said = model.predict_proba(X[is_new])[:, 2].mean()
    assert f"it predicts {said:.1%} for “2” on average, where 0.0% (0.0% to" in repr(report)
    assert "Each class" in report.to_html()


def test_groups_reach_every_interval(loans):
    model, X, y = loans
    groups = np.arange(1200) // 20
    options = {
        "threshold": 0.5,
        "compare": {"old": LogisticRegression().fit(X[:30], y[:30])},
        **FAST,
    }
    once = make_report(model, X[:60], y[:60], segments=np.arange(60) % 2, **options).to_dict()
    rows = X.iloc[groups], y[groups]
    repeated = make_report(model, *rows, groups=groups, segments=groups % 2, **options).to_dict()
    assert repeated["task"]["gain"] == pytest.approx(once["task"]["gain"])
    differences = [each["compare"]["old"]["difference"] for each in (once, repeated)]
    assert differences[1] == pytest.approx(differences[0])
    for figure in ("observed", "loss", "above_threshold"):
        intervals = [each["segments"]["0"]["intervals"][figure] for each in (once, repeated)]
        # A share's interval allows for the error of the estimated correlation too.
        assert np.ptp(intervals[1]) / np.ptp(intervals[0]) == pytest.approx(1.04, abs=0.05)


def test_quarters_keep_their_order_and_only_the_one_that_drifted_is_flagged(loans):
    model, X, y = loans
    quarters = pd.period_range("2023Q3", periods=4, freq="Q")[np.arange(600) % 4][::-1]
    drifted = np.where((quarters == "2024Q2") & (X.debt > -0.5), "bad", y)
    for labels, expected in [(y, []), (drifted, ["2024Q2"])]:
        found = make_report(model, X, labels, segments=quarters, **FAST).to_dict()["segments"]
        assert list(found) == ["2023Q3", "2023Q4", "2024Q1", "2024Q2"]
        assert [name for name in found if found[name]["miscalibrated"]] == expected


def test_segments_that_are_too_small_to_test_are_named(loans):
    model, X, y = loans
    report = make_report(model, X[:20], y[:20], segments=np.arange(20) % 4, **FAST)
    assert "note: These segments are too small to test: “0”, “1” and 2 more" in repr(report)


@pytest.mark.parametrize("response_method", ["predict_proba", "decision_function"])
def test_a_threshold_wrapper_gives_the_cut_off_and_its_class(response_method, loans):
    model, X, y = loans

    def wrapped(threshold):
        options = {"pos_label": "bad", "response_method": response_method}
        return FixedThresholdClassifier(FrozenEstimator(model), threshold=threshold, **options)

    ours, theirs = wrapped(0.3).fit(X, y), wrapped(0.6).fit(X, y)
    found = make_report(ours, X, y, compare={"old": theirs}, **FAST).to_dict()
    assert found["about"]["target"] == "bad"
    assert found["reasons"]["n_rows"] == np.sum(ours.predict(X) == "bad")
    changed = np.mean(ours.predict(X) != theirs.predict(X))
    assert found["compare"]["old"]["decisions_changed"] == changed > 0


def test_rows_on_the_line_keep_their_decision_for_the_other_class(loans):
    _, X, y = loans
    forest = RandomForestClassifier(10, random_state=0).fit(X[:300], y[:300])
    model = FixedThresholdClassifier(FrozenEstimator(forest), threshold=0.8).fit(X, y)
    assert (forest.predict_proba(X)[:, 1] == 0.8).any()
    found = make_report(model, X, y, target="bad", compare={"bare": forest}, **FAST).to_dict()
    assert found["reasons"]["n_rows"] == np.sum(model.predict(X) == "bad")
    assert found["compare"]["bare"]["decisions_changed"] == 0


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([2.0, np.nan, 10.0, 2.0], ["2", "10", "(missing)"]),
        ([True, False, True, True], ["False", "True"]),
        (pd.Series(["b", "a ", "a", ""], index=[7, 5, 3, 1]), ["(missing)", "a", "b"]),
        (pd.Categorical(["low", "high"] * 2, ["low", "unused", "high"]), ["low", "high"]),
        ("plan", ["basic", "plus"]),
    ],
)
def test_labels_as_people_hold_them(labels, names, as_frame):
    X = as_frame(pd.DataFrame({"plan": ["plus", "basic", "plus", "plus"]}))
    members = read_segments(labels, Rows.of(X, np.zeros(4)), 1)
    assert list(members) == names
    assert (sum(members.values()) == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": "region"}, "one of the columns"),
        ({"segments": "debt"}, "at most 120 labels; got 600"),
        ({"segments": [1, 2]}, "each of the 600 rows; got 2"),
        ({"threshold": 40}, "threshold must be"),
        ({"compare": [LogisticRegression()]}, "dict of fitted models"),
        ({"compare": {"old": LogisticRegression()}}, "must be a fitted model"),
        ({"compare": {"old": LinearRegression().fit([[0], [1]], [0, 1])}}, "a classifier too"),
        ({"compare": {"old": LogisticRegression().fit([[0], [1]], [0, 1])}}, "have the classes"),
    ],
)
def test_a_wrong_option_is_named(options, message, loans):
    with pytest.raises(ValueError, match=message):
        make_report(*loans, **options, **FAST)


def test_copies_of_held_out_rows_add_no_evidence(loans):
    _, X, y = loans
    X = X.assign(age=np.sin(X.index), income=np.cos(X.index))
    model = LogisticRegression().fit(X, y)
    compare = {"old": LogisticRegression().fit(X[:30], y[:30])}
    found = []
    for rows in (np.arange(60), np.arange(60).repeat(10)):
        report = make_report(model, X.iloc[rows], y[rows], compare=compare, **FAST).to_dict()
        found.append(report["compare"]["old"]["difference"])
        assert report["about"]["target"] == "bad"
    assert found[1] == pytest.approx(found[0])
