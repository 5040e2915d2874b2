"""Kinds of column that once gave a wrong model in silence."""

import io
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._training import _data


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    return X, 3 * X.a - 2 * X.b, rng


def test_what_the_sample_misses_is_still_learned(table, monkeypatch):
    monkeypatch.setattr(_data, "SAMPLE_ROWS", 5)
    X, y, _ = table
    X["flag"], X["city"] = 1 * (X.index < 6), np.where(X.index >= 294, "Lima", "Oslo")
    y = y + 20 * X.flag - 20 * (X.city == "Lima")
    errors = PearRegressor(0, random_state=0).fit(X, y).predict(X) - y
    assert errors[:6].abs().mean() < 5 and errors[294:].abs().mean() < 5


def test_rare_levels_are_pooled(table, quick):
    X, y, _ = table
    X["name"] = [f"person {n}" for n in range(300)]
    X["town"] = ["Oslo"] * 100 + ["Lima"] * 100 + [f"village {n // 2}" for n in range(100)]
    with pytest.warns(UserWarning, match="'name' has a different value"):
        model = PearRegressor(**quick).fit(X, y + 5 * (X.index >= 200))
    new = X[-3:].assign(name="someone", town="village 999")
    np.testing.assert_array_equal(model.predict(new), model.predict(X[-3:]))
    found = explain(model, new).to_frame()
    assert not found["name"].any() and (found["town"] > 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scaling", ["auto", "standard", "minmax"])
def test_a_column_that_is_constant_up_to_rounding(dtype, scaling, table, quick):
    X, y, rng = table
    X["total"] = rng.dirichlet(np.ones(5), 300).astype(dtype).sum(axis=1)
    assert X.total.nunique() > 1
    model = PearRegressor(0, scaling=scaling, **quick).fit(X, y)
    np.testing.assert_array_equal(model.predict(X.assign(total=1.001)), model.predict(X))


def test_small_real_differences_in_a_large_number_count(table, quick):
    X, y, _ = table
    X["a"] += 1e10
    assert PearRegressor(**quick).fit(X, y).score(X, y) > 0.9


@pytest.mark.filterwarnings("ignore:In X.*far outside")
def test_a_two_valued_column_goes_flat(table, quick):
    X, y, rng = table
    X["claims"] = rng.integers(0, 2, 300)
    model = PearRegressor(**quick).fit(X, y + X.claims)
    np.testing.assert_array_equal(
        model.predict(X.assign(claims=9999)), model.predict(X.assign(claims=5))
    )
    assert not explain(model, X[:3].assign(claims=9999), "grad").to_frame().claims.any()


def test_a_stream_that_leaves_its_first_range_warns(table, quick):
    X, y, _ = table
    model = PearRegressor(0, **quick).partial_fit(X, y)
    with pytest.warns(UserWarning, match=r"\['a'\] have left the range"):
        model.partial_fit(X.assign(a=X.a + 5), y)


@pytest.mark.parametrize("value", [0.3, -1e9 / 7, 0.0])
def test_a_stream_of_a_constant_target(value, table, quick):
    X = table[0]
    model = PearRegressor(0, **quick)
    for n_rows in (300, 200, 7):
        model.partial_fit(X[:n_rows], np.full(n_rows, value))
    np.testing.assert_allclose(model.predict(X), value, rtol=1e-12)


def test_labels_that_are_not_strings_keep_their_order(table, quick):
    X, y, _ = table
    for labels in ([2019, 2020, 2021], [0, 1, 2], pd.MultiIndex.from_product([["x"], list("abc")])):
        model = PearRegressor(0, **quick).fit(X.set_axis(labels, axis=1), y)
        with pytest.raises(ValueError, match="same order"):
            model.predict(X.set_axis(labels, axis=1).iloc[:, ::-1])
    with pytest.warns(UserWarning, match="taken as a position: the column 2"):
        PearRegressor(0, categorical_features=[1], **quick).fit(
            X.round().set_axis([1, 2, 3], axis=1), y
        )


@pytest.mark.parametrize("later", ["late", 5.0, np.inf, pd.Timestamp("2024-01-01")])
def test_a_column_that_was_empty_is_ignored(later, table, quick):
    X, y, _ = table
    model = PearRegressor(0, **quick).fit(X.assign(note=np.nan), y)
    np.testing.assert_array_equal(
        model.predict(X.assign(note=later)), model.predict(X.assign(note=None))
    )


def test_levels_survive_being_read_as_numbers(table, quick):
    X, y, rng = table
    X["doors"], X["open"] = rng.choice(["2", "04", "5more"], 300), rng.choice(["TRUE", "?"], 300)
    model = PearRegressor(0, categorical_features=["doors"], **quick).fit(X, y)
    rows = X[(X.doors != "5more") & (X.open == "TRUE")]
    later = pd.read_csv(io.StringIO(rows.to_csv(index=False)))
    assert later.doors.dtype == int and later.open.dtype == bool
    np.testing.assert_allclose(model.predict(later), model.predict(rows))


def test_numbers_beside_blank_cells_are_numbers(table, quick):
    X, y, _ = table
    clean = X.assign(a=X.a.round(2).mask(X.index < 5))
    blank = clean.assign(a=[" " if np.isnan(value) else str(value) for value in clean.a])
    expected = PearRegressor(0, **quick).fit(clean, y).predict(clean)
    np.testing.assert_array_equal(PearRegressor(0, **quick).fit(blank, y).predict(blank), expected)


def test_a_row_of_units_is_named(table):
    lines = table[0].assign(y=table[1]).to_csv(index=False).splitlines()
    for units in ("m,kg,s,EUR", "m,kg,s,"):
        frame = pd.read_csv(io.StringIO("\n".join([lines[0], units, *lines[1:]])))
        with pytest.raises(ValueError, match=r"units.*skiprows=\[1\]"):
            PearRegressor().fit(frame.iloc[:, :3], frame.y)


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda dates: dates.astype("datetime64[s]"),
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.to_period("D"),
        lambda dates: dates - pd.Timestamp(0),
    ],
)
def test_a_date_or_duration_is_its_number_of_days(convert, table, quick):
    X, y, rng = table
    days = pd.Series(rng.integers(18_000, 19_000, 300)).mask(X.index < 9)
    dated, plain = X.assign(day=convert(pd.to_datetime(days, unit="D"))), X.assign(day=days)
    model = PearRegressor(0, **quick).fit(dated, y)
    np.testing.assert_array_equal(
        model.predict(dated), PearRegressor(0, **quick).fit(plain, y).predict(plain)
    )
    assert explain(model, dated[:12]).to_shap().data.shape == (12, 4)
    with pytest.raises(ValueError, match="'day' held (date|duration)s"):
        model.predict(plain)


def test_records_from_json(mixed, quick):
    X = mixed[0].assign(day=pd.date_range("2020-01-01", periods=400))
    model = PearClassifier(**quick).fit(X, mixed[1])
    rows = json.loads(X[:30].iloc[:, ::-1].to_json(orient="records", date_format="iso"))
    expected = model.predict_proba(X[:30])
    np.testing.assert_allclose(model.predict_proba(rows), expected)
    np.testing.assert_allclose([model.predict_proba([row])[0] for row in rows], expected)
    np.testing.assert_allclose(
        explain(model, rows[:2]).values, explain(model, X[:2]).values, atol=1e-9
    )
    with pytest.raises(ValueError, match="ISO 8601"):
        model.predict([{**rows[0], "day": "01/02/2020"}])
    with pytest.raises(ValueError, match="age"):
        model.predict([{key: value for key, value in rows[0].items() if key != "age"}])


def test_a_masked_target_is_missing(table):
    with pytest.raises(ValueError, match="missing value in 1 rows"):
        PearRegressor().fit(table[0], np.ma.masked_equal(np.arange(300), 7))


def test_limits_are_refused_before_memory_is_taken(quick):
    huge = sparse.eye(50_000, 100_000, format="csr")
    wide = np.random.default_rng(0).normal(size=(20, 2001))
    model = PearRegressor(0, teacher=None, scaling="standard", **quick).fit(wide, wide[:, 0])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit is 500,000,000 cells"):
            PearRegressor().fit(huge, np.arange(50_000))
        with pytest.raises(ValueError, match="limit is 2,000"):
            explain(model, wide[:1], "lime")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
