"""With the defaults, a report gives nobody away."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_pear import PearRegressor
from sklearn_pear._rows import Rows
from sklearn_pear.report import make_report
from sklearn_pear.report._segments import SMALL_SEGMENTS, read_segments

FAST = {"max_samples": 2, "verbose": False}
AMOUNT = 48270


def everything_in(report):
    saved = pickle.dumps(report).decode("utf-8", errors="ignore")
    return report.to_html() + json.dumps(report.to_dict()) + repr(report) + saved


def customers(n_rows_each):
    """Forty customers, most of them from two towns. The first has a large payout."""
    rng = np.random.default_rng(0)
    towns = ["Oslo", "Lima"] * 14 + [f"Hamlet {letter}" for letter in "ABCDEFGHIJKL"]
    X = pd.DataFrame({"payout": [AMOUNT] + [0] * 39, "town": towns[::-1]})
    groups = np.repeat(np.arange(40), n_rows_each)
    X = X.iloc[groups].reset_index(drop=True)
    return X, X.payout / 1000 + 3 * (X.town == "Oslo") + rng.normal(size=len(X)), groups


def linear_model(X):
    encoder = OneHotEncoder(categories=[sorted(set(X.town))])
    steps = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    return make_pipeline(steps, LinearRegression())


@pytest.mark.parametrize("n_rows_each", [1, 6])
def test_no_part_names_a_rare_level_or_one_customers_amount(n_rows_each):
    X, y, groups = customers(n_rows_each)
    model = VotingRegressor([("linear", linear_model(X))]).fit(X, y)
    options = {"groups": groups, "threshold": 20, "segments": "town", "compare": {"old": model}}
    report = make_report(model, X, y, **options, **FAST)
    text = everything_in(report)
    assert "Oslo" in text
    for secret in ("Hamlet", f"{AMOUNT:,}", str(AMOUNT)):
        assert secret not in text
    found = report.to_dict()
    assert found["reasons"]["n_rows"] == n_rows_each and found["reasons"]["first"] == {}
    assert found["disputed"] is None
    old = found["compare"]["old"]
    assert old["same_first_reason_above"] is None and old["reasons_agree"] is None
    assert found["decision"]["compare"]["old"]["reasons_agree"] is None


def test_rows_are_shown_on_request():
    X, y, _ = customers(1)
    report = make_report(linear_model(X).fit(X, y), X, y, threshold=20, include_rows=True, **FAST)
    assert "Hamlet L" in report.to_html() and "holds rows of data" in report.to_html()


def test_a_level_that_was_rare_in_training_is_not_named_where_it_is_common(quick):
    X, y, groups = customers(6)
    model = PearRegressor(0, teacher=None, **quick).fit(X, y, groups=groups)
    report = make_report(model, X, y, **FAST)
    assert "Hamlet" not in everything_in(report) and "Oslo" in report.to_html()
    assert "fitted with groups" in repr(report)


def test_the_total_less_the_shown_segments_is_nobodys_target():
    X = np.random.default_rng(0).normal(size=(100, 1))
    y = X[:, 0] ** 2
    segments = np.repeat(["board", "north", "south"], [1, 49, 50])
    found = make_report(LinearRegression().fit(X, y), X, y, segments=segments, **FAST).to_dict()
    assert {name: each["n_rows"] for name, each in found["segments"].items()} == {
        "south": 50,
        SMALL_SEGMENTS: 50,
    }
    assert found["segments"][SMALL_SEGMENTS]["observed"] == pytest.approx(y[:50].mean())


def test_every_row_is_in_one_segment_of_five_groups_or_more():
    rng = np.random.default_rng(0)
    for _ in range(100):
        n_rows = rng.integers(10, 60)
        labels = rng.geometric(rng.uniform(0.1, 0.9), n_rows)
        groups = np.arange(n_rows) // rng.integers(1, 3)
        members = read_segments(labels, Rows.of(labels[:, None], labels, groups=groups), 5)
        assert (sum(members.values()) == 1).all()
        assert min(len(set(groups[each])) for each in members.values()) >= 5


def test_too_few_groups_to_hide_are_refused():
    X, y, _ = customers(1)
    with pytest.raises(ValueError, match="at least 5 groups .* got 4"):
        make_report(linear_model(X).fit(X, y), X, y, groups=np.arange(40) % 4, **FAST)
