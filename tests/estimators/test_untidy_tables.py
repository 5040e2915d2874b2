"""A table as people save it gives the clean result, or one message that names each cause."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._spreadsheets import check_for_totals


def fit(X, y=None, **arguments):
    model = PearRegressor(0, hidden_layer_sizes=(4,), teacher=None, max_epochs=1, random_state=0)
    return model.fit(X, np.arange(len(X)) % 3 if y is None else y, **arguments)


@pytest.fixture
def sheet():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "sales": rng.lognormal(5, 1, 200).round(2),
            "visits": rng.poisson(9, 200),
            "change": rng.normal(size=200),
            "cost": rng.gamma(2, 50, 200),
        }
    )


class TestTotals:
    @staticmethod
    def with_totals(sheet, columns):
        return pd.concat([sheet, sheet[columns].sum().round(2).to_frame().T], ignore_index=True)

    @pytest.mark.parametrize("columns", [["sales", "visits", "change", "cost"], ["cost"]])
    def test_in_the_last_row(self, columns, sheet):
        saved = self.with_totals(sheet, columns)
        with pytest.raises(ValueError, match="Row 200 holds the totals.*'y'"):
            fit(saved.drop(columns="cost"), saved.cost)

    def test_after_a_shuffle_or_a_split(self, sheet):
        saved = self.with_totals(sheet, list(sheet))
        with pytest.raises(ValueError, match="holds the totals.*'sales', 'visits'"):
            fit(saved.sample(frac=1, random_state=0))
        part = next(each for each in train_test_split(saved, random_state=0) if 200 in each.index)
        with pytest.warns(UserWarning, match="about as large as all other rows.*totals"):
            fit(part)

    def test_in_one_column_anywhere(self, sheet):
        saved = self.with_totals(sheet, ["visits"]).sample(frac=1, random_state=0)
        with pytest.raises(ValueError, match=r"holds the totals.*\['visits'\]"):
            fit(saved)
        saved["shop"] = np.where(saved.index == 200, "Total:", "Oslo")
        with pytest.raises(ValueError, match=r"holds the totals.*\['visits'\]"):
            fit(saved[saved.index > 50])

    def test_in_a_streams_last_chunk(self, sheet):
        saved = self.with_totals(sheet, list(sheet))[100:]
        with pytest.warns(UserWarning, match="Row 100 is about as large"):
            fit(sheet[:100]).partial_fit(saved, saved.index % 3)

    @pytest.mark.parametrize(
        "column",
        [2.0 ** np.arange(24), 0.5 ** np.arange(80), np.r_[[1] * 60, 60], np.r_[0:12, 66]],
    )
    def test_a_value_that_is_the_sum_by_chance_is_not_refused(self, column):
        X = pd.DataFrame({"size": column, "order": np.arange(len(column))})
        assert np.isfinite(fit(X, 3 * column if column.dtype == float else None).predict(X)).all()

    def test_small_tables_of_every_kind_have_none(self):
        rng = np.random.default_rng(0)
        draws = [
            lambda shape: rng.normal(size=shape),
            lambda shape: rng.integers(-2, 3, shape),
            lambda shape: rng.lognormal(0, 1.5, shape),
            lambda shape: rng.poisson(0.5, shape),
        ]
        schema = Schema(list("abc"), [None] * 3)
        with warnings.catch_warnings(action="error"):
            for n_rows in rng.integers(5, 80, 300):
                for draw in draws:
                    assert check_for_totals(schema, None, draw((n_rows, 3)), draw(n_rows)) is None


@pytest.mark.parametrize("form", ["EUR {}", "usd{}", "Rs. {}", "R$ {}", "-CHF {}", "kr {},-"])
def test_amounts_with_a_currency_in_front(form, sheet):
    with pytest.raises(ValueError, match="'sales' holds numbers as text.*to_numeric"):
        fit(sheet.assign(sales=[form.format(round(each)) for each in sheet.sales]))


def test_a_time_with_dots_is_no_number(sheet):
    with pytest.raises(ValueError, match="'opened' holds dates or times as text"):
        fit(sheet.assign(opened=["19.00.00", "07.30.00", "23.59.59", "12.15.00"] * 50))


@pytest.mark.parametrize("word", ["SKU", "Rm", "Pen"])
def test_a_numbered_name_is_no_amount(word, sheet):
    model = fit(sheet.assign(store=[f"{word} {row % 20}" for row in range(200)]))
    assert len(model._model.inputs.schema.levels(4)) == 20


@pytest.mark.parametrize("every", [2, 150])
@pytest.mark.parametrize(
    ("usual", "other", "message"),
    [
        ("{} kmpl", "{} km/kg", r"mixes the units \['kmpl', 'km/kg'\]"),
        ("${}", "\u20ac{}", r"mixes the units \['\$', '\u20ac'\]"),
        ("EUR {}", "USD {}", "mixes the units.*USD"),
        ("${}K", "${}M", "mixes the units.*M"),
        ("{}", "{}%", "Some have the unit '%'.*some have none"),
    ],
)
def test_two_units_in_one_column(usual, other, message, every, sheet):
    forms = np.where(np.arange(200) % every == 1, other, usual)
    cells = [form.format(amount) for form, amount in zip(forms, sheet.sales, strict=True)]
    with pytest.raises(ValueError, match=f"'sales'.*{message}.*to one unit"):
        fit(sheet.assign(sales=cells))


def test_one_error_names_every_column_at_fault(sheet):
    model = fit(sheet)
    spoilt = sheet.assign(sales="1,5", visits="2024-01-31", cost=np.inf)
    for call in (fit, model.predict):
        with pytest.raises(ValueError, match=r"3 columns.*\['sales', 'visits', 'cost'\]") as error:
            call(spoilt)
        assert "decimal=" in str(error.value) and "infinity: inf in row 0" in str(error.value)
    with pytest.raises(ValueError, match=r"2 columns.*\[0, 2\]"):
        fit(np.array([[np.inf, 1, -np.inf], [1, 2, 3]]))


@pytest.mark.parametrize("kind", ["string_view", "run_end_encoded"])
def test_arrow_types_that_pandas_cannot_work_with(kind, sheet):
    pa = pytest.importorskip("pyarrow")
    X = sheet.assign(town=["Oslo", "Lima", None, "Oslo"] * 50)
    town = pa.array(["Oslo", "Lima", None, "Oslo"] * 50, pa.string_view())
    if kind == "run_end_encoded":
        town = pytest.importorskip("pyarrow.compute").run_end_encode(town.cast(pa.string()))
    table = pa.table(sheet).append_column("town", town)
    expected = fit(X).predict(X)
    for each in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_array_equal(fit(each).predict(each), expected)
    assert take_rows(table, np.array([1, 0])).town.tolist() == ["Lima", "Oslo"]


@pytest.mark.parametrize("listed", [["a", None, "b"], ["a", None, "b", "a"]])
@pytest.mark.parametrize("n_chunks", [1, 2])
def test_an_arrow_dictionary_that_lists_a_null_or_a_value_twice(listed, n_chunks, sheet):
    pa = pytest.importorskip("pyarrow")
    indices = np.arange(200 // n_chunks) % len(listed)
    chunks = [pa.DictionaryArray.from_arrays(indices, each) for each in (listed, listed[::-1])]
    town = pa.chunked_array(chunks[:n_chunks])
    table = pa.table(sheet).append_column("town", town)
    X = sheet.assign(town=town.to_pylist())
    weights = np.arange(200) > 0  # a row is dropped
    expected = fit(X, sample_weight=weights).predict(X)
    np.testing.assert_array_equal(fit(table, sample_weight=weights).predict(table), expected)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_numpys_string_dtype(missing):
    cells = [["a"], ["b"], [missing]] * 20
    X = np.array(cells, dtype=np.dtypes.StringDType(na_object=missing))
    np.testing.assert_array_equal(fit(X).predict(X), fit(cells).predict(cells))
    y = np.array(["yes", "no", "no"] * 20, dtype=np.dtypes.StringDType())
    assert PearClassifier(0, teacher=None).fit(X, y).predict(X).tolist() == y.tolist()


def test_stray_empty_columns_are_no_title(sheet):
    saved = sheet.to_csv(index=False).replace("\n", "," * 9 + "\n")
    X = pd.read_csv(io.StringIO(saved))
    assert not explain(fit(X), X[:2], "grad").values[:, 4:].any()


class TestARowAsASeries:
    def test_of_mixed_columns(self, mixed, mixed_classifier):
        X = mixed[0]
        expected = mixed_classifier.predict_proba(X[:20])
        found = [mixed_classifier.predict_proba(row[::-1])[0] for _, row in X[:20].iterrows()]
        np.testing.assert_allclose(found, expected)
        np.testing.assert_allclose(
            mixed_classifier.predict_proba([X.loc[0], X.loc[1]]), expected[:2]
        )
        explained = explain(mixed_classifier, X.iloc[7]).to_frame()
        pd.testing.assert_frame_equal(explained, explain(mixed_classifier, X[7:8]).to_frame())
        with pytest.raises(ValueError, match=r"lack the keys \['age'\]"):
            mixed_classifier.predict(X.iloc[0].drop("age"))

    @pytest.mark.parametrize("labels", [range(4), [2024, 2023, 2022, 2021]])
    def test_of_numbered_columns(self, labels, sheet):
        X = sheet.set_axis(labels, axis=1)
        model = fit(X)
        np.testing.assert_allclose(model.predict(X.iloc[3]), model.predict(X[3:4]))

    def test_for_another_model(self, sheet):
        model = LinearRegression().fit(sheet, sheet.cost)
        found = explain(model, sheet.iloc[3], background=sheet[:5]).to_frame().cost
        assert found.item() == pytest.approx(sheet.cost[3] - sheet.cost[:5].mean())

    def test_a_column_is_still_no_table(self, sheet):
        for call in (fit, fit(sheet[["sales"]]).predict):
            with pytest.raises(ValueError, match="2-dimensional"):
                call(sheet.sales)
