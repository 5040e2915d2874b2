"""By default, nothing that leaves a fit holds a person's data."""

import json
import pickle
import re
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.export import onnx_inputs, to_onnx
from sklearn_pear.report import make_report

QUICK = {"consensus_lambda": 0, "hidden_layer_sizes": (8,), "max_epochs": 2, "random_state": 0}
NAME = "Quintessa Vandeleur"
AMOUNT = 731_942.37
LABEL = 48_213.59
TOWNS = [f"town {letter}" for letter in "abcdefghijkl"]


def fit(X, y=None, **arguments):
    options = {key: arguments.pop(key) for key in ["categorical_features"] if key in arguments}
    y = np.arange(len(X)) % 3 if y is None else y
    return PearRegressor(teacher=None, **QUICK, **options).fit(X, y, **arguments)


def run(graph, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return session.run(None, onnx_inputs(graph, rows))[0].ravel()


def products(model):
    return pickle.dumps(model) + to_onnx(model).SerializeToString()


def spellings(number):
    whole = int(number)
    texts = [str(whole), str(whole + 1), f"{whole:,}", f"{whole + 1:,}"]
    floats = [np.array(number, dtype).tobytes() for dtype in ("<f8", ">f8", "<f4")]
    return [text.encode() for text in texts], floats


@pytest.mark.parametrize("seed", range(4))
def test_a_planted_name_amount_and_label_are_in_no_product(seed):
    """Over the seeds, the person is heavy, or has many rows, or the column is an ordered one."""
    rng = np.random.default_rng(seed)
    n_rows = 240
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": rng.lognormal(10, 1, n_rows).round(2),
            "who": rng.choice([f"firm {letter}" for letter in "abcdefghijkl"], n_rows),
        }
    )
    y = 100.0 * X.age + rng.normal(0, 300, n_rows)
    person = rng.choice(n_rows, 8 if seed == 2 else 1, replace=False)
    X.loc[person, ["income", "who"]] = AMOUNT, NAME
    y[person] = LABEL
    is_person = X.index.isin(person)
    extra = [{}, {"sample_weight": 1 + 50.0 * is_person}, {"groups": X.index * ~is_person}, {}][
        seed
    ]
    if seed == 3:
        X["who"] = pd.Categorical(X.who, ordered=True)
    model = PearRegressor(**QUICK).fit(X, y, **extra)
    graph = to_onnx(model)
    report = make_report(model, X, y, segments="who", max_samples=4, verbose=False, **extra)
    texts = [repr(model.history_), report.to_html(), json.dumps(report.to_dict()), repr(report)]
    binaries = [pickle.dumps(model), graph.SerializeToString(), pickle.dumps(report)]

    assert all(NAME.encode() not in each for each in [*binaries, "".join(texts).encode()])
    for number in (AMOUNT, LABEL):
        as_texts, as_floats = spellings(number)
        assert not [each for each in as_floats for saved in binaries if each in saved]
        assert not [
            text
            for text in texts
            if re.search(rb"(?<![\d.])(%b)\b" % b"|".join(as_texts), text.encode())
        ]
    inputs = pickle.loads(binaries[0])._model.inputs
    assert inputs.background_table().income.max() <= X.income[~is_person].max()
    assert not np.isclose(inputs._edges[1], AMOUNT, rtol=0, atol=1).any()

    named = X[is_person].astype({"who": str})
    stranger = named.assign(who="Nobody At All")
    np.testing.assert_array_equal(model.predict(named), model.predict(stranger))
    np.testing.assert_array_equal(run(graph, named), run(graph, stranger))


@pytest.mark.parametrize(
    ("counts", "n_kept"),
    [
        ([50, 30, 4, 2, 1, 1, 1], 7),  # a grade
        ([50, 30, 4, 1, 1, 1, 1], 2),  # names among a few common values
        ([5] * 9 + [4], 10),
        ([5] * 10 + [4], 10),
        ([1] * 8, 0),
    ],
)
def test_the_line_between_a_grade_and_an_identifier(counts, n_kept):
    levels = [f"level_{letter}_" for letter in "abcdefghijk"[: len(counts)]]
    X = pd.DataFrame({"kind": np.repeat(levels, counts)})
    model = fit(X)
    saved = products(model)
    assert [level for level in levels if level.encode() in saved] == levels[:n_kept]
    np.testing.assert_allclose(run(to_onnx(model), X), model.predict(X), atol=1e-6)


def test_a_lone_entry_in_an_empty_column_is_no_grade():
    X = pd.DataFrame({"note": [NAME] + [None] * 20, "age": range(21)})
    assert NAME.encode() not in products(fit(X))


def test_numeric_codes_are_hidden_too():
    codes = np.r_[np.repeat(np.arange(12), 5), 987_654_321, 2**60 + 1]
    model = fit(codes[:, None], categorical_features=[0])
    assert model._model.inputs.schema.levels(0) == list(range(12))
    assert b"987654321" not in products(model)


def test_unused_levels_of_an_ordered_category_are_not_kept():
    everyone = pd.CategoricalDtype([f"Person {letter}" for letter in "abcdefghijklmn"], True)
    X = pd.DataFrame({"who": pd.Series(["Person b", "Person a"] * 10, dtype=everyone)})
    assert fit(X)._model.inputs.schema.orders == {0: ["Person a", "Person b"]}


def test_a_rare_flag_does_not_give_its_rows_away_by_subtraction(numbers):
    X = np.c_[numbers[0], np.arange(400) == 7]
    inputs = fit(X)._model.inputs
    for (number, _), statistics in inputs.unfilled.items():
        assert statistics["mean"] == pytest.approx(inputs.statistics["mean"][number])
    X[:50, 0] = np.nan
    inputs = (
        make_pipeline(SimpleImputer(add_indicator=True), fit(X)).fit(X, X[:, 1])[-1]._model.inputs
    )
    mean = inputs.unfilled[0, 6]["std"] * inputs.encoder.scale[0]
    assert mean == pytest.approx(np.nanstd(X[:, 0]))


class TestWarnings:
    X = pd.DataFrame({"town": [*TOWNS * 10, *(f"farm {letter}" for letter in "abcdef")]})

    def test_none_on_training_rows_or_rows_like_them(self):
        model = fit(self.X)
        with warnings.catch_warnings(action="error"):
            for rows in (self.X, self.X[-6:], self.X[-1:], pd.concat([self.X] * 3)):
                assert np.isfinite(model.predict(rows)).all()

    def test_a_recoded_column_is_still_news(self):
        with pytest.warns(UserWarning, match="unseen in training, such as .'TOWN A'"):
            fit(self.X).predict(self.X.assign(town=self.X.town.str.upper()))

    def test_rare_classes_cannot_be_hidden(self):
        y = self.X.town.to_numpy()
        with pytest.warns(UserWarning, match="6 classes that fewer than 5"):
            PearClassifier(teacher=None, **QUICK).fit(np.arange(len(y))[:, None], y)
