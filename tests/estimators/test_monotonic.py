import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from sklearn_pear import PearClassifier, PearRegressor, explain

SIGNS = {"up": 1, "down": -1, "flag": 1}

# A constraint must hold out there too.
pytestmark = pytest.mark.filterwarnings("ignore:In X.*far outside its training range")


@pytest.fixture(scope="module")
def table():
    """The target runs against the constraints in places."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["up", "down", "free"])
    X["flag"], X["city"] = rng.integers(0, 2, 500), rng.choice(["a", "b"], 500)
    y = np.sin(3 * X.up) + X.up + X.down * X.free - X.flag + (X.city == "a")
    X.loc[:50, "up"], y[:51] = np.nan, -5
    return X, y


def assert_monotone(model, X):
    rng = np.random.default_rng(0)
    grid = np.sort([*np.linspace(-4, 4, 60), *rng.standard_cauchy(10), -1e9, 1e9])
    rows = X.sample(20, random_state=0)
    rows["free"] *= 10 ** rng.uniform(0, 3, 20)
    for name, sign in SIGNS.items():
        points = rows.loc[rows.index.repeat(len(grid))].assign(**{name: np.tile(grid, 20)})
        found = getattr(model, "decision_function", model.predict)(points).reshape(
            20, len(grid), -1
        )
        assert (sign * np.diff(found, axis=1) >= -1e-12 * np.abs(found).max()).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"consensus_lambda": 0.9, "explainers": ("lime", "shap")},
        {"teacher": None, "activation": "tanh"},
        {"activation": "logistic", "scaling": "minmax"},
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (1, 3), "early_stopping": True},
        {"recipe": "paper"},
    ],
)
@pytest.mark.parametrize("kind", [PearClassifier, PearRegressor])
def test_holds_through_all_training_and_loading(kind, options, table):
    X, y = table[0], table[1] > 0 if kind is PearClassifier else table[1]
    model = kind(monotonic_cst=SIGNS, max_epochs=3, lr=0.05, random_state=0, **options)
    assert_monotone(model.fit(X, y), X)
    model = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    if options:  # the first case covers a warm start's teacher, which is slow
        model.set_params(teacher=None)
    assert_monotone(model.fit(X, y[::-1]).partial_fit(X, y), X)


def test_holds_for_random_weights_within_the_bounds(table, quick):
    X, y = table
    model = PearRegressor(
        monotonic_cst=SIGNS, loss="poisson", **{**quick, "hidden_layer_sizes": (9, 6)}
    )
    network = model.fit(X, np.exp(np.column_stack([y, -y]) / 5)).net_.module_
    bounds = network.bounds(directions=np.ones(2))
    generator = torch.Generator().manual_seed(0)
    for _ in range(5):
        for name, weight in network.named_parameters():
            weight.detach().normal_(std=0.5, generator=generator).clamp_(*bounds.get(name, (-9, 9)))
        assert_monotone(model, X)


@pytest.mark.parametrize("kind", [PearClassifier, PearRegressor])
def test_holds_when_the_second_phase_pushes_against_it(kind, table, quick, random_correction):
    X, y = table[0], table[1] > 0 if kind is PearClassifier else table[1]
    model = kind(monotonic_cst=SIGNS, **quick)
    plain, *shaken = model._fit_path([0, 0.6, 0.7, 0.8, 0.9], X, y)
    method = "decision_function" if kind is PearClassifier else "predict"
    for each in shaken:
        assert np.std(getattr(each, method)(X) - getattr(plain, method)(X)) > 0.1
        assert_monotone(each, X)
        # The weights keep their signs too, from which a warm start goes on.
        network = each.net_.module_
        for name, (low, high) in network.bounds(each._model.task.directions).items():
            weight = network.get_parameter(name)
            assert ((low <= weight) & (weight <= high)).all()


def test_missing_values_and_the_other_columns_stay_free(table):
    X, y = table
    model = PearRegressor(0, monotonic_cst=[1, 0, 0, 0, 0], random_state=0).fit(X, y)
    assert model.score(X, y) > 0.8
    assert model.predict(X[:50]).mean() < model.predict(X[:50].assign(up=-2.0)).mean() - 1


def test_an_effect_that_levels_off_is_learned():
    X = np.random.default_rng(0).uniform(size=(1500, 3))
    y = np.minimum(X[:, 0], X[:, 1])  # concave, which ReLU units with positive weights are not
    model = PearRegressor(0, monotonic_cst=[1, 1, 0], random_state=0).fit(X, y)
    assert model.score(X, y) > 0.96  # an additive model gets 0.8
    step = np.array([1e-7, 0, 0])
    slope = (model.predict(X[:20] + step) - model.predict(X[:20] - step)) / 2e-7 * X[:, 0].std()
    np.testing.assert_allclose(explain(model, X[:20], "grad").values[:, 0], slope, atol=1e-6)


def test_a_true_constraint_keeps_an_effect_that_another_column_switches_off():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 3))
    signal = -X[:, 0] * np.where(X[:, 1] > 0.3, 0.1, 3)
    y = signal + 0.5 * rng.normal(size=3000)
    model = PearRegressor(0, monotonic_cst=[-1, 0, 0], random_state=0).fit(X[:1500], y[:1500])
    assert np.std(model.predict(X[1500:]) - signal[1500:]) < 0.3  # an additive model has 1.4


def test_a_boolean_can_be_constrained(table, quick):
    X = table[0].astype({"flag": bool})
    model = PearRegressor(monotonic_cst={"flag": 1}, **quick).fit(X, table[1])
    assert (model.predict(X.assign(flag=True)) >= model.predict(X.assign(flag=False))).all()


GRADES = ["poor", "fair", "unused", "good", "rare", "best"]


@pytest.fixture
def graded(table):
    """The target rises with the grade, but dips at "good"."""
    rng = np.random.default_rng(0)
    ranks = rng.choice([0, 1, 3, 5], 500)
    ranks[0] = 4
    grade = pd.Series(pd.Categorical.from_codes(ranks, GRADES, ordered=True))
    X = table[0][["down", "free"]].assign(grade=grade.mask(grade.index > 480))
    return X, X.down + np.array([0, 3, 0, 2, -9, 6])[ranks] * (1 + X.free / 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordered_category_is_constrained_along_its_order(sign, graded):
    X, y = graded
    model = PearRegressor(monotonic_cst={"grade": sign}, max_epochs=5, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(X, sign * y)))
    # The order is that of the fit, although these rows hold plain text.
    by_grade = sign * np.array([model.predict(X.assign(grade=grade)) for grade in GRADES])
    assert np.diff(by_grade, axis=0).min() >= -1e-9
    assert (by_grade[-1] - by_grade[0]).mean() > 4
    with pytest.warns(UserWarning, match="unseen.*superb"):
        unknown = sign * model.predict(X.assign(grade="superb"))
    assert by_grade[1].mean() <= unknown.mean() <= by_grade[3].mean()


def test_a_polars_enum_is_an_ordered_category(graded, quick):
    X, y = graded
    grades = [None if pd.isna(grade) else grade for grade in X.grade]
    frame = pl.DataFrame({name: X[name].to_numpy() for name in ("down", "free")})
    frame = frame.with_columns(pl.Series("grade", grades, pl.Enum(GRADES)))
    model = PearRegressor(monotonic_cst={"grade": 1}, teacher=None, **quick)
    np.testing.assert_array_equal(model.fit(frame, y).predict(frame), model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": {"city": 1}}, "'city', which is categorical.*ordered=True"),
        ({"monotonic_cst": {"Up": 1}}, r"names \['Up'\]"),
        ({"monotonic_cst": {"up": 2}}, "got 2 for 'up'"),
        ({"monotonic_cst": [1, 0]}, "each of the 5 columns"),
        ({"monotonic_cst": SIGNS}, "got 3 classes"),
        ({"monotonic_cst": SIGNS, "module": torch.nn.Linear}, "your own module"),
    ],
)
def test_bad_constraints(options, message, table):
    with pytest.raises(ValueError, match=message):
        PearClassifier(**options).fit(table[0], np.arange(500) % (3 if "classes" in message else 2))


def test_constraints_cannot_change_in_a_warm_start(table, quick):
    model = PearRegressor(0, warm_start=True, teacher=None, **quick).fit(*table)
    with pytest.raises(ValueError, match="monotonic_cst changed"):
        model.set_params(monotonic_cst=SIGNS).fit(*table)
