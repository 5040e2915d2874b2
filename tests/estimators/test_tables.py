import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sklearn_pear import PearClassifier, PearRegressor, explain


def test_frames_go_straight_in(as_frame, mixed, mixed_classifier):
    X, y = mixed
    model = PearClassifier(hidden_layer_sizes=(32,), random_state=0).fit(as_frame(X), y)
    np.testing.assert_array_equal(
        model.predict_proba(as_frame(X)), mixed_classifier.predict_proba(X)
    )
    assert explain(model, as_frame(X[:3]), "lime").feature_names == list(X)
    assert model.net_.criterion_._reference.n_columns == 6


def memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, _: X.tolist(),
        lambda X, _: X.astype(np.uint8),
        lambda X, _: X.astype(np.float16),
        lambda X, _: X.astype(">f8"),
        lambda X, _: X.astype(object),
        lambda X, _: np.asfortranarray(X),
        lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X, _: sparse.csc_matrix(X),
        lambda X, _: sparse.coo_array(X),
        lambda X, _: pd.DataFrame(X).astype("Float64"),
        memory_map,
    ],
)
def test_every_container_gives_the_same_model(convert, tmp_path, quick):
    X = np.random.default_rng(0).integers(0, 9, size=(60, 4)).astype(float)
    plain = PearRegressor(0, teacher=None, **quick).fit(X, X[:, 0])
    converted = convert(X, tmp_path)
    model = PearRegressor(0, teacher=None, **quick).fit(converted, X[:, 0])
    np.testing.assert_array_equal(model.predict(converted), plain.predict(X))
    np.testing.assert_array_equal(
        explain(model, converted, "grad").values, explain(plain, X, "grad").values
    )


def test_lists_may_mix_text_and_numbers(mixed, quick):
    X, y = mixed[0][["age", "plan", "income"]], mixed[1]
    rows = X.to_numpy().tolist()
    expected = PearClassifier(0, **quick).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(
        PearClassifier(0, **quick).fit(rows, y).predict_proba(rows), expected
    )


@pytest.fixture(scope="module")
def with_constants(_mixed):
    X, y = _mixed
    model = PearClassifier(hidden_layer_sizes=(8,), max_epochs=2, random_state=0)
    return model.fit(X.assign(k=0.1, text="same", empty=np.nan), y), X


@pytest.mark.parametrize("name", ["grad", "intgrad_x_input", "lime", "shap", "lime_package"])
def test_a_constant_column_gets_zero(name, with_constants):
    model, X = with_constants
    rows = X[:3].assign(k=[0.1, 5, -1e9], text="same", empty=[np.nan, 1, 2])
    assert not explain(model, rows, name).values[:, -3:].any()
    as_trained = rows.assign(k=0.1, empty=np.nan)
    np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(as_trained))


def test_news_at_predict_time_warn_once(as_frame, mixed_classifier, mixed):
    X = mixed[0][:5].assign(city="Kyiv", age=[np.nan, 30, 30, 30, 30])
    with pytest.warns(UserWarning, match="'city'.*Kyiv.*'age' has missing") as caught:
        assert np.isfinite(mixed_classifier.predict_proba(as_frame(X))).all()
    assert len(caught) == 1
    with pytest.warns(UserWarning):
        slopes = explain(mixed_classifier, as_frame(X), "grad").to_frame()
    assert not slopes.city.any()


def test_renamed_or_reordered_columns_raise(as_frame, mixed_classifier, mixed):
    X = mixed[0]
    with pytest.raises(ValueError, match="years"):
        mixed_classifier.predict(as_frame(X.rename(columns={"age": "years"})))
    with pytest.raises(ValueError, match="same order"):
        explain(mixed_classifier, as_frame(X.iloc[:, ::-1]))


def test_categories_are_matched_by_value(mixed_classifier, mixed):
    X = mixed[0]
    changed = X.assign(
        plan=X.plan.cat.reorder_categories(["plus", "basic"]),
        city=X.city.astype("category"),
        member=X.member.astype(int),
    )
    np.testing.assert_array_equal(
        mixed_classifier.predict_proba(changed), mixed_classifier.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25"], "numbers as text.*decimal="),
        (["1 200", "1\u00a0300"], "numbers as text"),
        (["12%", "7.5 %"], "numbers as text"),
        (["$1,200.50", "(30)", "\u22124"], "numbers as text"),
        (["1", "2", "3", "?"], r"numbers as text.*\['\?'\]"),
        (["1", "2", "3", "about 4", "#DIV/0!"], "beside.*about 4.*#DIV/0!"),
        (["1", "2", "3", "\uff14"], "\uff14.*full-width"),
        ([1.5, 2.5, "n/a"], "numbers as text"),
        ([f"{n} kg" for n in range(20)], "numbers as text"),
        (["2024-01-31", "2024-02-01"], "dates or times"),
        (["31/01/2024 10:00", "1.2.2024"], "dates or times"),
        (["Jan 5, 2024", "5 March 2023", "05-Mar-23"], "dates or times"),
        (["Jan-24", "Feb-24", "5-Mar"], "dates or times"),
        (["10:30", "01:15:20"], "dates or times"),
        (["0012", "0013"], "if they are IDs, drop"),
        ([f"USD {n}.50" for n in range(20)], "numbers as text"),
        ([1.0, np.inf], "infinity: inf"),
    ],
)
def test_columns_that_are_not_what_they_seem(values, message, mixed, quick):
    X, y = mixed
    X["odd"] = pd.Series(values).iloc[np.arange(len(X)) % len(values)].to_numpy()
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        PearClassifier(**quick).fit(X, y)


@pytest.mark.parametrize(
    "values",
    [
        ["36 months", "60 months"],
        ["10-19", "20-29"],
        ["1st", "2nd"],
        ["may", "jun"],
        ["1. Market", "3. Junior"],
        ["1 hour", "2 hours"],
        ["2010-2014", "2015-2019"],
        ["<10", "10+"],
        ["Zone 1", "Zone 2"],
        ["1/2 day", "3 sessions"],
        ["0", "1", "2", "3+"],
        ["<1", "1", "2", "3", ">3"],
        ["none", "none", "none", "none", "none", "1", "2", "3"],
    ],
)
def test_real_categories_with_digits_pass(values, mixed, quick):
    X, y = mixed
    model = PearClassifier(0, teacher=None, **quick)
    model.fit(X.assign(odd=np.resize(values, len(X))), y)
    assert model._model.inputs.schema.categories[-1] == sorted(set(values))


def test_naming_a_column_makes_it_categorical(mixed, quick):
    X, y = mixed
    X = X.assign(zip_code=["01234", "56789"] * 200, store=[3, 7] * 200)
    model = PearClassifier(0, categorical_features=["zip_code", 7], **quick).fit(X, y)
    assert model._model.inputs.schema.categories[-2:] == [["01234", "56789"], [3, 7]]
    with pytest.raises(ValueError, match="'nope', which is not a column"):
        model.set_params(categorical_features=["nope"]).fit(X, y)


@pytest.mark.parametrize("name", ["categorical_features", "keep_effects"])
@pytest.mark.parametrize("mask", [[False, False, True], np.ones(5, bool), [True, 2, 3, 0]])
def test_a_mask_must_have_one_boolean_for_each_column(name, mask, quick):
    X = np.random.default_rng(0).integers(3, size=(100, 4))
    with pytest.raises(ValueError, match=f"{name} must hold one boolean for each of the 4"):
        PearRegressor(**{name: mask}, **quick).fit(X, X[:, 0])


def test_text_in_a_numeric_column_at_predict_time(mixed_classifier, mixed):
    with pytest.raises(ValueError, match="'income' held numbers in training; got '1,5'"):
        mixed_classifier.predict(mixed[0].assign(income="1,5"))


@pytest.mark.parametrize(("n_rows", "named"), [(50, "auto"), (1001, "auto"), (1001, ["id"])])
def test_ids(n_rows, named, quick):
    X = pd.DataFrame({"id": [f"user{n}" for n in range(n_rows)], "x": range(n_rows)})
    with pytest.warns(UserWarning, match="'id' has a different value in nearly every row"):
        model = PearRegressor(0.0, categorical_features=named, **quick).fit(X, X.x)
    assert not explain(model, X[:3]).to_frame()["id"].any()


class TestFilesAsPeopleSaveThem:
    @pytest.fixture
    def table(self, mixed):
        return mixed[0][["age", "income", "city", "plan"]].assign(label=mixed[1]).round(2)

    @pytest.fixture
    def run(self, quick):
        def run(text, **options):
            frame = pd.read_csv(io.StringIO(text), **options)
            X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
            return PearClassifier(0, teacher=None, **quick).fit(X, y).predict_proba(X)

        return run

    def test_same_result(self, table, run):
        text = table.to_csv(index=False)
        padded = table.assign(city=[" ", ""] * 200 + table.city.fillna("") + " ")
        for variant in (text.replace("\n", "\r\n\r\n"), padded.to_csv(index=False)):
            np.testing.assert_array_equal(run(variant), run(text))

    def test_message_names_the_cause(self, table, run, quick):
        text = table.to_csv(index=False)
        semicolons = table.to_csv(index=False, sep=";")
        for variant, options, message in [
            (semicolons, {}, "sep=';'"),
            (table.to_csv(index=False, sep=";", decimal=","), {"sep": ";"}, "'income'.*decimal="),
            (text + ",,,,\n", {}, "row is empty"),
            ("Customers,,,,\n" + text, {}, "title.*skiprows"),
            ("Customers\n" + text, {}, "title"),
            ("sep=,\n" + text, {}, "skiprows=1"),
            (text.replace("\n", ",\n"), {}, "separator that ends each line"),
            (text + text, {}, "'age'.*header row"),
        ]:
            with pytest.raises(ValueError, match=message):
                run(variant, **options)
        with pytest.raises(ValueError, match="several columns in one.*sep=';'"):
            PearClassifier(**quick).fit(pd.read_csv(io.StringIO(semicolons)), table.label)

    def test_warning_names_the_cause(self, table, run):
        text = table.to_csv(index=False)
        for variant, message in [
            (text.replace("Oslo", "OSLO", 5), "'city'.*letter case"),
            (text.replace("yes", " Yes", 5), "y has values that differ"),
            (text.replace("yes", "yes.", 5), "y has values that differ"),
            (text.replace("Oslo", "\u00d6", 5).replace("Oslo", "O\u0308"), "'city'.*Unicode"),
            (table.to_csv(), "index_col=0"),
        ]:
            with pytest.warns(UserWarning, match=message):
                run(variant)


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (PearClassifier, ["a", None, "b", "a"], "missing value.*row 1"),
        (PearClassifier, ["a", "b", np.nan, "a"], "missing value.*row 2"),
        (PearClassifier, ["a"] * 4, r"one class, \['a'\]"),
        (PearClassifier, [0.1, 0.2, 0.3, 0.4], "continuous"),
        (PearClassifier, np.array([1, "a", 1, "a"], dtype=object), "all text or all numbers"),
        (PearRegressor, pd.array([1, None, 2, 3], dtype="Int64"), "missing value.*row 1"),
        (PearRegressor, [1, 2, np.inf, 3], "inf in row 2"),
        (PearRegressor, ["1,5", "2", "3", "4"], "1,5.*decimal="),
    ],
)
def test_bad_target(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(np.eye(4), y)


def test_values_beyond_float32(numbers, quick):
    X, _, y = numbers
    huge = X * [1e300, 1, 1, 1, 1]
    expected = PearClassifier(0.0, **quick).fit(X, y).predict_proba(X)
    found = PearClassifier(0.0, **quick).fit(huge, y).predict_proba(huge)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(ValueError, match="Column 0 .* too large for torch.float32"):
        PearClassifier(scaling=None, **quick).fit(huge, y)
