"""A cell that a file has retyped, rounded or stripped is read rightly, or with a message."""

import datetime as dt
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor, explain
from sklearn_pear._tables._schema import Schema
from sklearn_pear.inspection import numeric_view

BIG = 2**53


def fit(X, y=None, **options):
    y = np.arange(len(X)) % 3 if y is None else y
    model = PearRegressor(0, hidden_layer_sizes=(4,), teacher=None, max_epochs=1, random_state=0)
    return model.set_params(**options).fit(X, y)


def read(trained, later, named=False):
    five_of_each = pd.concat([pd.DataFrame({"x": trained})] * 5)
    schema = Schema.infer(five_of_each, ["x"] if named else "auto")
    return schema.read(pd.DataFrame({"x": later}))[:, 0]


def test_a_few_rows_are_read_as_they_are_among_many():
    X = pd.DataFrame(
        {
            "amount": [0.5, np.nan, -2.0, 1e300],
            "count": [1, 2, 3, 2**60],
            "town": ["Oslo", " Lima ", "", "Pune"],
            "code": pd.Categorical([7, 8, 9, 7]),
            "flag": [True, False, True, True],
        }
    )
    schema = Schema.infer(pd.concat([X[:3]] * 5), "auto")
    np.testing.assert_array_equal(schema.read(X), schema.read(pd.concat([X] * 5))[:4])


class TestCodesStayApart:
    def test_versions(self):
        X = pd.DataFrame({"version": ["3.1", "3.10", "3.2"] * 30})
        with pytest.warns(UserWarning, match=r"\['3.1', '3.10'\].*as categories"):
            model = fit(X, 10.0 * (X.version == "3.10"))
        np.testing.assert_allclose(model.predict(X[:3]), [0, 10, 0], atol=0.5)

    def test_many_amounts_with_two_spellings_are_still_numbers(self):
        texts = [str(n / 8) for n in range(200)] + ["0.50"]
        with pytest.warns(UserWarning, match="as numbers"):
            assert read(texts, ["0.5", "0.50"]).tolist() == [0.5, 0.5]

    def test_a_new_text_is_not_the_known_one_with_the_same_number(self):
        assert read(["3.1", "07"], ["3.10", "7", "3.1"], named=True).tolist() == [-1, -1, 1]
        assert read(["3.1", "3.10"], [3.1], named=True).tolist() == [-1]

    @pytest.mark.parametrize(
        "convert",
        [
            lambda codes: np.array([codes, [1] * len(codes)]).T,
            lambda codes: [[code, 0.5] for code in codes],
            lambda codes: [{"a": code} for code in codes] + [{"a": None}],
            lambda codes: pl.DataFrame({"a": [*codes, None]}),
            lambda codes: pd.DataFrame({"a": [*map(str, codes), " "]}),
        ],
    )
    def test_long_codes(self, convert):
        X = convert([BIG, BIG + 1, BIG + 2] * 20)
        model = fit(X, categorical_features=[0])
        expected = model.predict(X)
        np.testing.assert_allclose(expected[:3], [0, 1, 2], atol=0.3)
        view = numeric_view(model, X)
        np.testing.assert_array_equal(view.predict(view.data), expected)

    def test_long_codes_as_floats_or_numbers(self):
        with pytest.raises(ValueError, match="as a float.*Int64"):
            read([BIG, BIG + 1], [float(BIG + 1)], named=True)
        far_apart = [10**18 + 1, 2 * 10**18 + 1]
        assert read(far_apart, np.array(far_apart, float), named=True).tolist() == [0, 1]
        assert read(np.array(far_apart, float), far_apart, named=True).tolist() == [0, 1]
        with pytest.warns(UserWarning, match="cannot be told apart.*categorical_features"):
            read([BIG, BIG + 1], [BIG])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fractional_codes_survive_rounding(dtype):
    frame = pd.DataFrame({"x": np.array([0.1, 1 / 3, 12.7], dtype)})
    for later in (
        [row["x"] for row in json.loads(frame.to_json(orient="records"))],
        pd.read_csv(io.StringIO(frame.to_csv())).x,
        frame.x.astype("float32"),
    ):
        assert read(frame.x, later, named=True).tolist() == [0, 1, 2]
    assert read(frame.x, [0.10001], named=True).tolist() == [-1]


def test_a_level_is_found_in_another_unicode_form():
    composed = "Z\u00fcrich"
    parted = "Zu\u0308rich"
    assert read(["Oslo", composed], [parted, "Zurich"]).tolist() == [1, -1]
    assert read(["Oslo", parted], [composed]).tolist() == [1]


def test_dates_as_categories_are_found_as_a_file_writes_them():
    days = pd.to_datetime(["2024-01-31", "2024-02-29"])
    later = ["2024-02-29", "2024-01-31T00:00:00.000", "2024-01-31 09:00", "2024-13-45"]
    assert read(days, later, named=True).tolist() == [1, 0, -1, -1]


def test_round_prices_as_text_are_numbers():
    assert read(["85.00", "120.00"], ["99.50"]).tolist() == [99.5]


@pytest.mark.parametrize("container", ["pyarrow", "structured"])
def test_other_containers_with_names_keep_them(container):
    def convert(frame):
        if container == "structured":
            return frame.to_records(index=False)
        return pytest.importorskip("pyarrow").table(frame)

    X = pd.DataFrame({"a": np.arange(60.0), "b": np.arange(60) % 7, "town": ["A", "B"] * 30})
    model = fit(convert(X))
    np.testing.assert_array_equal(model.predict(convert(X)), fit(X).predict(X))
    assert explain(model, convert(X[:2]), background=convert(X)).feature_names == list(X)
    with pytest.raises(ValueError, match="same order"):
        model.predict(convert(X[["b", "a", "town"]]))


def test_polars_types_that_numpy_lacks():
    X = pl.DataFrame({"a": np.arange(60)})
    model = fit(X)
    np.testing.assert_array_equal(model.predict(X.cast(pl.Int128)), model.predict(X))
    with pytest.raises(TypeError, match="column 'a' holds another kind"):
        fit(X.select(pl.struct("a")))


class TestDurations:
    trained = pd.to_timedelta([1, 2], "D")

    def test_each_writers_text(self):
        rng = np.random.default_rng(0)
        seconds = (rng.normal(size=40) * 10.0 ** rng.integers(0, 8, 40)).round(3)
        lengths = pd.to_timedelta((seconds * 1000).round().astype(int), "ms")
        for write in (str, pd.Timedelta.isoformat, lambda each: str(each.to_pytimedelta())):
            found = read(self.trained, [write(each) for each in lengths])
            np.testing.assert_allclose(found * 86_400, seconds, atol=1e-6)
        found = read(self.trained, ["1.5h", "1h 30min", "PT90M", " "])
        np.testing.assert_allclose(found * 24, [1.5, 1.5, 1.5, np.nan])

    @pytest.mark.parametrize(
        "text", ["P3M", "P1Y", "P1.5D", "PT2.5H", "PT1.5M", "45", "2,5h", "1m"]
    )
    def test_forms_that_pandas_misreads_are_refused(self, text):
        with pytest.raises(ValueError, match=f"'x' held durations.*got '{text}'"):
            read(self.trained, [text])


class TestTimeZones:
    naive = pd.Series(pd.date_range("2024-03-01 08:00", periods=3))
    local = naive.dt.tz_localize("Asia/Tokyo")

    def test_the_same_instant_in_any_form(self):
        expected = (self.naive - pd.Timestamp(0)) / pd.Timedelta(days=1) - 9 / 24
        for later in (
            self.local.dt.tz_convert("America/Lima"),
            self.local.astype(object),
            self.local.map(pd.Timestamp.isoformat),
            ["2024-02-29T23:00:00Z", "2024-03-02T00:00:00+01:00", "2024-03-03T08:00:00+09:00"],
        ):
            np.testing.assert_allclose(read(self.local, later), expected, rtol=1e-14)

    def test_a_zone_that_comes_or_goes(self):
        for later in (self.naive, self.naive.astype(str), self.naive.dt.date):
            with pytest.raises(ValueError, match="had a time zone.*tz_localize"):
                read(self.local, later)
        with pytest.raises(ValueError, match="had no time zone.*tz_convert"):
            read(self.naive, self.local)
        with pytest.raises(ValueError, match="mixes dates"):
            read(self.local, ["2024-03-01T08:00:00+09:00", "2024-03-01T08:00:00"])
        with pytest.warns(UserWarning, match="taken as UTC"):
            found = read(self.naive, self.naive.dt.tz_localize("UTC"))
        np.testing.assert_array_equal(found, read(self.naive, self.naive))

    def test_today_is_no_date(self):
        with pytest.raises(ValueError, match="got 'today'.*format=, dayfirst="):
            read(self.naive, ["today"])
        with pytest.raises(ValueError, match="dates or times as text.*format=.*dayfirst="):
            read(["31/01/2024", "01/02/2024"], [])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, 2000),
            "income": rng.lognormal(10, 1, 2000),
            "share": rng.random(2000),
            "serial": np.arange(2000),
            "day": pd.date_range("2020-01-01", periods=2000),
        }
    )
    return X, fit(X[:1000])


class TestValuesFarOutside:
    def test_ordinary_new_rows_pass(self, table):
        X, model = table
        assert np.isfinite(model.predict(X)).all()
        model.predict(X[1000:])
        for row in (X.income.idxmax(), X.income.idxmin(), X.share.idxmin(), 1999):
            model.predict(X.loc[[row]])
        model.predict(X[:9].assign(age=[9999, 9998, *range(30, 37)]))

    @pytest.mark.parametrize(("factor", "n_rows"), [(12, 50), (1e-3, 50), (365, 1), (1e-4, 1)])
    def test_other_units(self, factor, n_rows, table):
        X, model = table
        rows = X[:n_rows].assign(age=factor * X.age)
        for call in (model.predict, lambda rows: explain(model, rows, "grad")):
            with pytest.warns(UserWarning, match="'age' has values around.*range of 17.9.* to 80"):
                call(rows)

    def test_sparse_rows(self, table):
        X = table[0].iloc[:200, :3].to_numpy()
        with pytest.warns(UserWarning, match="column 2 has values around"):
            fit(X).predict(sparse.csr_matrix(X * [1, 1, 100]))

    @pytest.mark.parametrize(("centre", "spread"), [(500, 100), (5, 1), (0.01, 0.001)])
    def test_validation_rows_that_missed_the_pipelines_steps(self, centre, spread):
        X = np.random.default_rng(0).normal(centre, spread, size=(200, 3))
        # From scikit-learn 1.10, a Pipeline transforms X_val unless it is told not to.
        pipeline = make_pipeline(StandardScaler(), fit(X), transform_input=None)
        with pytest.warns(UserWarning, match="In X_val.*transform_input"):
            pipeline.fit(X, X[:, 0], pearregressor__X_val=X[:30], pearregressor__y_val=X[:30, 0])


class TestLostHeader:
    @pytest.mark.parametrize("columns", ["abc", "kl", "akt", "tu"])
    def test_it_is_noticed(self, columns):
        rng = np.random.default_rng(0)
        table = pd.DataFrame(rng.normal(size=(80, 3)).round(2), columns=list("abc"))
        table = table.assign(k=np.arange(80) % 2, l=np.arange(80) % 3)
        table = table.assign(t=["yes", "no"] * 40, u=["yes"] * 40 + ["no"] * 40)
        text = table[list(columns)].to_csv(header=False, index=False)
        with pytest.warns(UserWarning, match="header=None"):
            fit(pd.read_csv(io.StringIO(text)))

    @pytest.mark.parametrize(
        "names", [["0", "1", "2"], ["2019", "2021", "2024"], ["450.5", "9", "x"]]
    )
    def test_numbers_as_real_names_pass(self, names):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=names)
        assert list(fit(X).feature_names_in_) == names


def test_a_key_that_a_record_lacks_is_missing():
    rows = [{"a": n, "b": n % 7, "town": "AB"[n % 2]} for n in range(60)]
    del rows[0]["b"], rows[0]["town"]
    model = fit(rows)
    np.testing.assert_allclose(model.predict(rows[:1]), model.predict(rows)[:1])
    np.testing.assert_allclose(explain(model, rows[:1]).values, explain(model, rows[:2]).values[:1])
    with pytest.raises(ValueError, match=r"lack the keys \['a'\]"):
        explain(model, [{"b": 1, "town": "A"}])
    with pytest.raises(ValueError, match="twon"):
        model.predict([{"a": 1, "b": 1, "twon": "A"}])


def test_to_shap_keeps_the_order_of_values():
    order = np.tile([2, 0, 1], 20)
    X = pd.DataFrame(
        {
            "size": pd.Categorical.from_codes(order, ["small", "medium", "large"], ordered=True),
            "amount": np.array(["9.5", "10.5", "100.5"])[order],
            "wait": pd.to_timedelta(np.array([9, 10, 100])[order], "D"),
            "day": [dt.date(2024, 1 + each, 1) for each in order],
        }
    )
    model = fit(X)
    for rows in (X[:3], X[:3].astype(str)):
        data = explain(model, rows).to_shap().data
        np.testing.assert_array_equal(data.argsort(axis=0).T, [[1, 2, 0]] * 4)
