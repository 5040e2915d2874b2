"""Each piece of advice in a message about a table is applied here, and the message goes away."""

import ast
import io
import re
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor
from sklearn_pear.model_selection import ConsensusSearchCV

N_ROWS = 60
RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(1000, 9000, N_ROWS)
TABLE = pd.DataFrame({"x": AMOUNTS, "a": RNG.random(N_ROWS), "b": RNG.random(N_ROWS)}).round(3)
Y = RNG.normal(size=N_ROWS).round(3)
CSV = TABLE.assign(y=Y).to_csv(index=False)
DAYS = pd.Series(pd.date_range("2024-01-01 08:00", periods=N_ROWS, freq="25h"))


def make_model(**options):
    return PearRegressor(
        0, hidden_layer_sizes=(4,), teacher=None, max_epochs=1, random_state=0, **options
    )


def fit(column, **options):
    return make_model(**options).fit(TABLE.assign(x=column), Y)


def fit_file(text, **options):
    frame = pd.read_csv(io.StringIO(text), **options)
    return make_model().fit(frame.iloc[:, :-1], frame.iloc[:, -1])


def message_of(call, *arguments):
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises((ValueError, TypeError, UserWarning)) as caught,
    ):
        call(*arguments)
    return str(caught.value)


def repeated(*cells):
    return pd.Series(list(cells) * N_ROWS)[:N_ROWS]


def with_cells(cells, column=AMOUNTS):
    return TABLE.assign(x=[cells.get(row, each) for row, each in enumerate(column)], y=Y)


@pytest.fixture(scope="module")
def clean():
    return fit(AMOUNTS).predict(TABLE)


@pytest.mark.parametrize(
    ("text", "advice", "options"),
    [
        (CSV.replace(",", ";"), "sep=';'", {"sep": ";"}),
        (CSV.replace(",", "\t"), r"sep='\t'", {"sep": "\t"}),
        ("sep=,\n" + CSV, "skiprows=1", {"skiprows": 1}),
        ("Sales,,,\n" + CSV, "skiprows=", {"skiprows": 1}),
        ("Sales,,,\n" + CSV, "header=", {"header": 1}),
        ("Sales\n" + CSV, "skiprows=", {"skiprows": 1}),
        (CSV.replace("\n", "\nEUR,m,kg,EUR\n", 1), "skiprows=[1]", {"skiprows": [1]}),
        (CSV.replace("\n", "\nEUR,m,kg,\n", 1), "skiprows=[1]", {"skiprows": [1]}),
        (CSV.partition("\n")[2], "header=None", {"header": None}),
        (TABLE.assign(y=Y).to_csv(), "index_col=0", {"index_col": 0}),
        (TABLE.assign(y=Y).to_csv(index=False, decimal=","), "decimal=", {"decimal": ","}),
        (re.sub(r"\n(\d)(\d+)", r'\n"\1,\2"', CSV), "thousands=", {"thousands": ","}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_option_of_read_csv(text, advice, options, clean):
    assert advice in message_of(fit_file, text)
    rows = TABLE.to_numpy() if advice == "header=None" else TABLE
    np.testing.assert_allclose(fit_file(text, **options).predict(rows), clean)


@pytest.mark.parametrize(
    ("markers", "column"),
    [
        ({59: "\t?"}, AMOUNTS),
        ({0: " - "}, AMOUNTS),
        (dict(enumerate(["?", " ?", "n.a.", "unknown", "#DIV/0!"], 5)), AMOUNTS),
        (dict.fromkeys(range(45), "Vacant now"), AMOUNTS),
        (dict.fromkeys(range(45), "Vacant now"), DAYS.dt.strftime("%Y-%m-%d")),
    ],
)
def test_the_quoted_cells_work_as_na_values(markers, column):
    text = with_cells(markers, column).to_csv(index=False)
    advised = ast.literal_eval(re.search(r"na_values=(\[.*?\])", message_of(fit_file, text))[1])
    assert set(advised) == set(markers.values())
    found = pd.read_csv(io.StringIO(text), na_values=advised).x
    assert found.isna().sum() == len(markers)
    fit(found if found.dtype.kind == "f" else pd.to_datetime(found))


@pytest.mark.parametrize(
    ("column", "n_values"),
    [
        (repeated("book keeper", "bookkeeper", "Book\u00a0Keeper.", "nurse"), 2),
        (repeated("STRASSE", "Stra\u00dfe", "Z\u00fcrich", "Zu\u0308rich . "), 2),
        (repeated("\uff11\uff12", "13", 14), 3),
        (repeated("\u00a012", "13 ", 14), 3),
    ],
)
def test_the_quoted_code_runs(column, n_values):
    code = re.search(r"(pd\.to_numeric\(column|\.str\.).*\)", message_of(fit, column))[0]
    cured = eval(code if code.startswith("pd") else "column" + code)
    assert cured.nunique() == n_values and cured.notna().all()
    fit(cured)


@pytest.mark.parametrize(
    ("column", "advice", "cure"),
    [
        (
            DAYS.dt.strftime("%d/%m/%Y"),
            "'%d/%m/%Y'",
            lambda x: pd.to_datetime(x, format="%d/%m/%Y"),
        ),
        (DAYS.dt.strftime("%d.%m.%Y"), "dayfirst=True", lambda x: pd.to_datetime(x, dayfirst=True)),
        (DAYS.dt.strftime("%H:%M"), "'%H:%M'", lambda x: pd.to_datetime(x, format="%H:%M")),
        (DAYS.dt.strftime("%H:%M:%S"), "pd.to_timedelta", pd.to_timedelta),
        (repeated("3.1", "3.10", "3.2"), "call pd.to_numeric", pd.to_numeric),
        (repeated("12%", "-7.5%"), "strip the symbols", lambda x: pd.to_numeric(x.str.strip("%"))),
        (repeated(1.0, 2.0, np.inf), "with NaN", lambda x: x.replace(np.inf, np.nan)),
        (
            repeated(DAYS[0], DAYS[1].tz_localize("UTC")),
            "tz_localize",
            lambda x: x.map(lambda day: day if day.tz else day.tz_localize("UTC")),
        ),
    ],
)
def test_a_conversion_of_the_column(column, advice, cure):
    assert advice in message_of(fit, column)
    fit(cure(column))


@pytest.mark.parametrize(
    "column",
    [
        repeated("01234", "56789"),
        repeated("2024-01-31", "2024-02-29"),
        repeated("3.1", "3.10"),
        repeated(2**53, 2**53 + 1),
    ],
)
def test_naming_the_column_in_categorical_features(column):
    assert "categorical_features" in message_of(fit, column)
    model = fit(column, categorical_features=["x"])
    assert len(set(model.predict(TABLE.assign(x=column, a=0.5, b=0.5)).round(9))) == 2


@pytest.mark.parametrize(
    ("dtype", "marker"), [("float32", np.finfo("float32").min), ("float64", np.finfo(float).max)]
)
def test_a_no_data_value_is_named_and_can_be_replaced(dtype, marker):
    column = TABLE.x.astype(dtype).mask(TABLE.index % 4 == 0, marker)
    quoted = re.search(r"'x' has the value (\S+), .* with NaN", message_of(fit, column))[1]
    fit(column.replace(float(quoted), np.nan))


def test_the_logarithm_of_a_column_that_spans_too_much():
    column = 10.0 ** -(3.0 * np.arange(N_ROWS))
    assert "logarithm" in message_of(fit, column)
    fit(np.log(column))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("x,a,b,y\n", "Row 60 repeats the header"),
        ("Source: ours,,,1\n", "first in row 60.*drop the row"),
        (f"{AMOUNTS.sum()},,,1\n", "Row 60 holds the totals"),
        (",,,\n", r"row 60.*dropna\(how='all'\)"),
    ],
)
def test_the_row_to_drop_is_the_one_that_is_named(line, advice, clean):
    assert re.search(advice, message_of(fit_file, CSV + line))
    frame = pd.read_csv(io.StringIO(CSV + line))
    frame = frame.dropna(how="all") if "dropna" in advice else frame.drop(index=60)
    frame = frame.apply(pd.to_numeric)
    np.testing.assert_allclose(make_model().fit(frame[list(TABLE)], frame.y).predict(TABLE), clean)


@pytest.mark.parametrize(
    ("trained", "later", "advice", "cure"),
    [
        (
            DAYS.dt.tz_localize("Asia/Tokyo"),
            DAYS,
            ".dt.tz_localize(zone)",
            lambda x: x.dt.tz_localize("Asia/Tokyo"),
        ),
        (
            DAYS,
            DAYS.dt.tz_localize("Asia/Tokyo"),
            ".dt.tz_convert(zone).dt.tz_localize(None)",
            lambda x: x.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None),
        ),
        (
            DAYS,
            DAYS.dt.strftime("%d/%m/%Y %H:%M"),
            "dayfirst=True",
            lambda x: pd.to_datetime(x, dayfirst=True),
        ),
        (pd.to_timedelta(AMOUNTS, "s"), AMOUNTS, "unit=", lambda x: pd.to_timedelta(x, unit="s")),
        (
            repeated(2**53, 2**53 + 1),
            repeated(2.0**53),
            "dtype='Int64'",
            lambda _: repeated(2**53, 2**53 + 1).astype("Int64"),
        ),
        (
            repeated(2**53, 2**53 + 1),
            repeated(2.0**53),
            "dtype=str",
            lambda _: repeated(2**53, 2**53 + 1).astype(str),
        ),
    ],
)
def test_a_conversion_of_new_rows(trained, later, advice, cure):
    model = fit(trained, categorical_features=["x"] if "dtype" in advice else "auto")
    assert advice in message_of(model.predict, TABLE.assign(x=later))
    found, right = (model.predict(TABLE.assign(x=each)) for each in (cure(later), trained))
    np.testing.assert_allclose(found, right)


def test_another_container(clean):
    model = fit(AMOUNTS)
    row = TABLE.iloc[0].to_dict()
    assert "Pass [X] for one row, or pd.DataFrame(X)" in message_of(model.predict, row)
    np.testing.assert_allclose(model.predict([row]), clean[:1])
    np.testing.assert_allclose(model.predict(pd.DataFrame(TABLE.to_dict("list"))), clean)
    lazy = pl.LazyFrame(TABLE.to_dict("list"))
    assert "X.collect()" in message_of(model.predict, lazy)
    np.testing.assert_allclose(model.predict(lazy.collect()), clean)
    assert "pass None" in message_of(model.predict, [{"a": 0.5, "b": 0.5}])
    with pytest.warns(UserWarning, match="'x' has missing values"):
        assert np.isfinite(model.predict([{"x": None, "a": 0.5, "b": 0.5}]))


def test_an_order_for_a_constraint():
    column = repeated("low", "high")
    options = {"monotonic_cst": {"x": 1}}
    assert "ordered=True" in message_of(lambda: fit(column, **options))
    fit(pd.Categorical(column, categories=["low", "high"], ordered=True), **options)


def test_options_of_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), make_model(monotonic_cst={"x": 1}))
    assert "set_output(transform='pandas')" in message_of(pipeline.fit, TABLE, Y)
    pipeline.set_output(transform="pandas").set_params(transform_input=None)
    validation = {"pearregressor__X_val": TABLE, "pearregressor__y_val": Y}
    assert "transform_input=['X_val']" in message_of(lambda: pipeline.fit(TABLE, Y, **validation))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline[-1].set_fit_request(X_val=True, y_val=True)
        pipeline.set_params(transform_input=["X_val"]).fit(TABLE, Y, X_val=TABLE, y_val=Y)


def test_the_quickstart_says_how_to_save_a_file_from_excel(tmp_path, monkeypatch):
    text = TABLE.assign(town=repeated("Z\u00fcrich", "Oslo"), y=Y).to_csv(index=False)
    path = tmp_path / "table.csv"
    monkeypatch.setattr(sys, "argv", ["quickstart.py", str(path)])
    script = str(Path(__file__).parents[2] / "examples" / "quickstart.py")
    path.write_text(text, encoding="cp1252", newline="\r\n")
    with pytest.raises(SystemExit, match="save it as .CSV UTF-8"):
        runpy.run_path(script)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")  # as Excel writes that
    with (
        mock.patch.object(ConsensusSearchCV, "fit", side_effect=StopIteration) as fit_search,
        pytest.raises(StopIteration),
    ):
        runpy.run_path(script)
    X = fit_search.call_args.args[0]
    assert list(X) == [*TABLE, "town"] and set(X.town) == {"Z\u00fcrich", "Oslo"}


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_one_target_that_outweighs_all_others_is_named(loss, numbers, quick):
    X = numbers[0]
    claims = np.random.default_rng(0).lognormal(7, 1, len(X))
    model = PearRegressor(0, loss=loss, teacher=None, **quick).fit(X, claims)  # a long tail is fine
    claims[5] = 600_000
    with pytest.warns(UserWarning, match="the value 600000, which outweighs") as caught:
        model.fit(X, claims)
    assert caught[0].filename == __file__
    # It does no harm with a tiny weight, or to a median.
    model.fit(X, claims, sample_weight=np.where(claims > 1e5, 1e-6, 1))
    model.set_params(loss="absolute_error").fit(X, claims)
