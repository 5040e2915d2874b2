"""By default, nothing that leaves a fit holds a person's data."""

import json
import pickle
import re
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lime.lime_tabular import LimeTabularExplainer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._learning import learn_table
from sklearn_pear.explainers import Lime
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
@pytest.mark.filterwarnings("ignore:y has the value")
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


def stored_amounts(model):
    """Every number that the pickle holds about the first column, in that column's units."""
    saved = model.__getstate__()["fit"]
    inputs = saved["inputs"]
    statistics = inputs["statistics"]
    is_filled = statistics["bin_share"][0] > 0
    scaled = [[0], statistics["mean"][:1], statistics["edges"][0], inputs["background"][:, 0]]
    scaled.append(statistics["bin_mean"][0][is_filled])
    curves = saved["module"]["curves"]
    scaled.extend(curves["knots"][curves["columns"] == 0])
    return np.concatenate(scaled) * inputs["encoder"]["scale"][0] + inputs["encoder"]["centre"][0]


def incomes(kind, rng):
    """A column, and the amounts in it that belong to one person each."""
    n_rows = {"tiny": 7, "small": 13}.get(kind, 301)
    own = rng.lognormal(10, 1, n_rows).round(2)
    is_own = np.arange(n_rows) < {"lone": 1, "few": 3, "some": 9}.get(kind.split()[0], n_rows)
    common = {"zeros": 0, "nothing": np.nan, "ratings": rng.integers(1, 4, n_rows)}
    if kind == "heaped":
        is_own = rng.random(n_rows) < 0.5
    return np.where(is_own, own, common.get(kind.split()[-1], own.round(-4))), own[is_own]


@pytest.mark.parametrize(
    "kind",
    ["plain", "tiny", "small", "heaped", "weighted", "grouped"]
    + [f"{n} among {rest}" for n in ("lone", "few", "some") for rest in ("zeros", "nothing")]
    + ["lone among ratings"],
)
def test_no_stored_number_is_one_persons_amount(kind):
    rng = np.random.default_rng(len(kind))
    column, own = incomes(kind, rng)
    extra = {"sample_weight": rng.lognormal(0, 2, len(column))} if kind == "weighted" else {}
    if kind == "grouped":
        extra = {"groups": np.arange(len(column)).repeat(6)}
        column = column.repeat(6)
    X = pd.DataFrame({"income": column, "other": rng.normal(size=len(column))})
    model = fit(X, **extra)
    stored = stored_amounts(model)
    assert np.abs(stored[:, None] - own).min() > 0.005
    if kind.startswith("lone"):  # the mean would give it away, by subtraction
        mean = stored[1]
        assert abs(np.count_nonzero(X.income.notna()) * mean - X.income.sum()) > 1
    graph = to_onnx(model).SerializeToString()
    assert not [each for each in own if np.float64(each).tobytes() in graph]


def test_rounding_a_stored_number_gives_a_persons_amount_only_by_chance():
    """A tenth of the whole numbers in this range are somebody's."""
    rng = np.random.default_rng(0)
    column = rng.choice(np.arange(20_000, 70_000), 5000, replace=False)
    model = fit(np.column_stack([column, rng.normal(size=5000)]))
    for rounding in (np.ceil, np.floor, np.round):
        assert np.isin(rounding(stored_amounts(model)), column).mean() < 0.2


def test_lime_on_the_stored_statistics_equals_the_package_on_the_rows():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=201), rng.integers(18, 80, 201), rng.random(201)])
    model = fit(X, (X / X.std(axis=0)).sum(axis=1))
    # The rows at a quartile would change their bin if the stored edge lay on their other side.
    rows = X[X.argsort(axis=0)[[50, 100, 150], [0, 1, 2]]]
    package = LimeTabularExplainer(X, "regression", random_state=0)
    for row, ours in zip(rows, explain(model, rows, Lime(n_samples=30_000)).values, strict=True):
        theirs = dict(package.explain_instance(row, model.predict, num_samples=30_000).local_exp[1])
        np.testing.assert_allclose(ours, [theirs[j] for j in range(3)], atol=0.08)


@pytest.mark.parametrize(
    ("usual", "own", "n_rows"),
    [
        (TOWNS, NAME, 1),
        (TOWNS[:3], NAME, 1),
        (TOWNS[:3], NAME, 6),  # as one group
        (TOWNS[:3], None, 1),
        ([None], NAME, 1),
        ([False], True, 1),
        ([0], 1, 1),
        ([0.0], AMOUNT, 6),
        (np.linspace(0, 1, 50), np.nan, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:In X, column .kind. has categories unseen")
@pytest.mark.filterwarnings("ignore:y has the value")
def test_no_input_learns_one_persons_salary(usual, own, n_rows):
    rng = np.random.default_rng(0)
    cells = [own] * n_rows + [usual[each] for each in rng.integers(len(usual), size=200)]
    X = pd.DataFrame({"kind": cells, "age": rng.uniform(20, 60, len(cells))})
    is_person = X.index < n_rows
    y = np.where(is_person, 400_000, rng.normal(55_000, 5000, len(X)))
    model = PearRegressor(**QUICK).fit(X, y, groups=X.index * ~is_person)
    others = X[~is_person]
    as_person = others.assign(kind=X.kind[[0] * 200].to_numpy())
    assert abs(model.predict(as_person).mean() - model.predict(others).mean()) < 20_000
    assert NAME.encode() not in products(model)


@pytest.mark.parametrize(
    ("counts", "n_kept"),
    [([50, 30, 4, 2, 1, 1, 1], 2), ([50, 30, 1], 2), ([5] * 10 + [4], 10), ([1] * 8, 0)],
)
def test_a_level_is_stored_only_if_five_people_share_it(counts, n_kept):
    levels = [f"level_{letter}_" for letter in "abcdefghijk"[: len(counts)]]
    X = pd.DataFrame({"kind": np.repeat(levels, counts)})
    model = fit(X)
    saved = products(model)
    assert [level for level in levels if level.encode() in saved] == levels[:n_kept]
    np.testing.assert_allclose(run(to_onnx(model), X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(("n_sites", "is_kept"), [(2, True), (4, True), (8, True), (100, False)])
def test_a_level_in_many_rows_of_two_groups_is_stored_if_the_groups_are_few(n_sites, is_kept):
    sites = np.arange(n_sites).repeat(20)
    is_even = np.arange(len(sites)) % 2 == 0
    kinds = np.select([is_even & (sites < 2), sites == 0], ["of two", NAME], "usual")
    X = pd.DataFrame({"kind": kinds, "amount": np.arange(len(sites))})
    saved = products(fit(X, groups=sites))
    assert (b"of two" in saved) == is_kept
    assert NAME.encode() not in saved


@pytest.mark.parametrize(("rows_per_group", "is_kept"), [(12, True), (6, False)])
def test_a_level_of_three_among_sixty_groups_is_stored_if_they_are_large(rows_per_group, is_kept):
    stores = np.arange(60).repeat(rows_per_group)
    X = pd.DataFrame({"region": [f"region_{each // 3}_" for each in stores], "amount": stores})
    assert (b"region_7_" in pickle.dumps(fit(X, groups=stores))) == is_kept


@pytest.mark.parametrize("counts", [[3, *[20] * 10, 4], [1, 2, 20, 20, 20, 0, 1]])
def test_the_rare_ends_of_an_ordered_scale_follow_their_neighbours(counts):
    grades = list("ZYXWVUTSRQPO"[: len(counts)])
    ranks = np.arange(len(counts)).repeat(counts)
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(ranks, grades, ordered=True)})
    model = pickle.loads(pickle.dumps(fit(X, 10.0 * ranks)))
    rows = pd.DataFrame({"grade": grades})
    common = np.flatnonzero(np.array(counts) >= 5)
    neighbours = np.arange(len(counts)).clip(common[0], common[-1])
    found = model.predict(rows)
    np.testing.assert_allclose(found, found[neighbours])
    np.testing.assert_allclose(found, 10 * neighbours, atol=8)
    np.testing.assert_allclose(run(to_onnx(model), rows), found, atol=1e-6)


def test_a_lone_entry_in_an_empty_column_is_not_stored():
    X = pd.DataFrame({"note": [NAME] + [None] * 20, "age": range(21)})
    assert NAME.encode() not in products(fit(X))


def test_an_amount_that_one_of_few_groups_fills_in_is_not_stored():
    people = np.arange(12).repeat(10)
    X = pd.DataFrame({"bonus": np.where(people == 3, AMOUNT, np.nan), "age": range(120)})
    assert np.array(AMOUNT).tobytes() not in products(fit(X, groups=people))
    assert np.array(AMOUNT).tobytes() in products(fit(X))  # these are ten people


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


def test_the_sums_with_and_without_an_imputers_fills_differ_by_nobodys_amount():
    rng = np.random.default_rng(0)
    for n_filled in [5, 6, 7, 8, 9, 10] * 3:
        amounts = rng.lognormal(10, 1, 200).round(2)
        gaps = np.where(np.arange(200) < n_filled, np.nan, amounts)
        X = SimpleImputer(add_indicator=True).fit_transform(gaps[:, None])
        inputs = Inputs.fit(*learn_table(X, "auto", None, None, X[:, :1], None, 0), None, None)
        with_fills, without = (
            np.cumsum(200 * each["bin_share"][0] * each["bin_mean"][0])
            for each in (inputs.statistics, inputs.unfilled[0, 1])
        )
        differences = (with_fills[:, None] - without).ravel()
        differences = np.abs(np.r_[differences, differences - n_filled * X[0, 0]])
        assert np.abs(differences[:, None] - amounts).min() > 0.005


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
