import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from sklearn_pear import PearClassifier
from sklearn_pear.inspection import EffectsDisplay
from sklearn_pear.inspection._effects import Probe

PLANS = {"basic": 0.0, "$5 to $9": 3.0, "gold": -2.0}


class Formula(RegressorMixin, BaseEstimator):
    """Only a and b interact. Each person adds 1, and a gap in c adds 4."""

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def predict(self, X):
        by_plan = X.plan.map(PLANS).astype(float).fillna(1)
        return 2 * X.a + X.a * X.b + (X.c**2).fillna(4) + by_plan


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["a", "b", "c"])
    X.loc[:49, "c"] = np.nan
    X["plan"] = rng.choice(list(PLANS), 500, p=[0.6, 0.3, 0.1])
    X.loc[:19, "plan"] = [f"Person {i // 4}" for i in range(20)]
    X["day"] = pd.date_range("2021-01-01", periods=500)
    return X


@pytest.fixture(scope="module")
def display(table):
    return EffectsDisplay.from_estimator(Formula().fit(table), table)


def texts(figure):
    figure.canvas.draw()
    return {each.get_text() for each in figure.findobj(plt.Text)}


def test_effects_and_shares_are_those_of_the_formula(display, table):
    frame = display.to_frame()
    np.testing.assert_allclose(frame.groupby("column").share.sum(), 1)
    formulas = {
        "a": lambda values: (2 + table.b.mean()) * values.astype(float),
        "c": lambda values: (values.astype(float) ** 2).fillna(4),
        "plan": lambda values: values.map({**PLANS, "(other)": 1}),
        "day": lambda values: np.zeros(len(values)),
    }
    for column, formula in formulas.items():
        rows = frame[frame.column == column]
        expected = formula(rows.value)
        np.testing.assert_allclose(rows.effect, expected - expected @ rows.share, atol=1e-9)
    plans = frame[frame.column == "plan"].set_index("value").share
    assert plans["gold"] == np.mean(table.plan == "gold") and plans["(other)"] == 0.04
    assert frame[frame.kind == "missing"][["column", "share"]].to_numpy().tolist() == [["c", 0.1]]


def test_interactions_are_measured_and_named(display, table):
    # Along a, the rows' slopes are 2 + b.
    expected = table.b.var(ddof=0) / np.mean((2 + table.b) ** 2)
    assert display.interactions["a"] == pytest.approx(expected)
    assert display.interactions["c"] == pytest.approx(0, abs=1e-12)
    ((first, second, strength),) = display.pairs.to_numpy()
    assert {first, second} == {"a", "b"} and strength == pytest.approx(1, abs=0.15)
    top = display.to_frame().query("column == 'a'").iloc[-1]
    slopes = np.quantile(2 + table.b, [0.1, 0.9])
    expected = slopes * top.effect / (2 + table.b.mean())
    np.testing.assert_allclose([top.rows_low, top.rows_high], expected)
    assert "low" not in top and not any(ax.collections for ax in display.axes_)


def test_the_picture_keeps_text_as_typed_and_names_nobody(display, table):
    shown = texts(display.figure_)
    assert {"a", "plan", r"\$5 to \$9", "(missing)", "(other)", "2022-01-01"} <= shown
    assert any(text.startswith("Strongest interactions: a with b") for text in shown)
    assert "Person" not in str(shown) + display.to_frame().to_csv()
    assert not table.a.isin(display.to_frame().value).any()
    drawn = display.axes_[0].lines[1].get_ydata()
    np.testing.assert_array_equal(drawn, display.to_frame().query("column == 'a'").effect)


def test_a_level_of_one_group_is_not_named(table):
    groups = np.where(table.plan == "gold", 0, np.arange(500))
    grid = Probe.of(Formula().fit(table), table, 0, groups=groups).grids[3]
    assert grid.labels == ["basic", "$5 to $9"]


def test_a_networks_curves_are_scikit_learns_partial_dependence(mixed, quick):
    model = PearClassifier(0, teacher=None, **quick).fit(*mixed)
    X = mixed[0][:100].astype({"age": float})
    probe = Probe.of(model, X, 0)
    effects = probe.effects_of(model)
    for j in (0, 2):
        values = {X.columns[j]: probe.grids[j].values}
        expected = partial_dependence(
            model,
            X,
            list(values),
            categorical_features=["city"],
            custom_values=values,
            kind="individual",
        )
        np.testing.assert_allclose(effects.curves[j][..., 1].T, expected.individual[0], atol=1e-9)


def test_a_compared_model_may_take_some_of_the_columns(table):
    line = LinearRegression().fit(table[["b", "a"]], 5 * table.a)
    model = Formula().fit(table)
    display = EffectsDisplay.from_estimator(model, table, columns=["a", 3], compare={"_old": line})
    frame = display.to_frame()
    along_a = frame[frame.column == "a"]
    slopes = along_a.effect__old.diff() / along_a.value.astype(float).diff()
    np.testing.assert_allclose(slopes[1:], 5)
    np.testing.assert_allclose(frame[frame.column == "plan"].effect__old, 0, atol=1e-12)
    assert "_old" in texts(display.figure_)
    other_task = LogisticRegression().fit(table[["a"]], table.a > 0)
    with pytest.raises(ValueError, match="'LogisticRegression' must predict the same thing"):
        EffectsDisplay.from_estimator(model, table, compare=other_task)


def test_factors_under_integer_labels(table):
    X = pd.DataFrame({2020: table.a > 0, 2021: table.b}, dtype=float)
    model = PoissonRegressor(alpha=0, tol=1e-10).fit(X, 3 ** X[2020])
    display = EffectsDisplay.from_estimator(model, X, columns=2020, output="log")
    frame = display.to_frame()
    assert frame.column.tolist() == [2020, 2020] and display.pairs.empty
    assert frame.factor[1] / frame.factor[0] == pytest.approx(3)
    axis = display.axes_[0].yaxis
    factors = [float(label.get_text()[1:]) for label in axis.get_ticklabels()]
    np.testing.assert_allclose(np.exp(axis.get_ticklocs()), factors)


def test_each_of_several_classes_has_its_curve(table):
    X = table[["a", "b"]]
    model = LogisticRegression().fit(X, pd.qcut(X.a, 3, ["low", "middle", "high"]))
    frame = EffectsDisplay.from_estimator(model, X, columns=["a"]).to_frame()
    by_class = frame.pivot(index="value", columns="target", values="effect")
    np.testing.assert_allclose(by_class.sum(axis=1), 0, atol=1e-9)
    one = EffectsDisplay.from_estimator(model, X, columns=["a"], target="high").to_frame()
    np.testing.assert_allclose(one.effect, by_class["high"])
    assert one.effect.is_monotonic_increasing


def test_it_is_drawn_from_numbers_alone_into_given_axes():
    figure, ax = plt.subplots()
    values = [1, 2, 3, np.nan]
    frame = pd.DataFrame({"column": "n", "value": values, "effect": [-1, 0, 1, 2], "share": 0.25})
    display = EffectsDisplay(frame).plot(ax)
    assert display.figure_ is figure and "(missing)" in texts(figure)
    assert [bar.get_height() for bar in display.share_axes_[0].patches] == [0.25] * 4


@pytest.mark.parametrize(
    ("n_rows", "options", "message"),
    [
        (50, {"columns": ["z"]}, "columns names 'z'"),
        (50, {"output": "log_odds"}, "regressor's output must be"),
        (50, {"target": [0, 0]}, "one label for all rows"),
        (3, {}, "nothing to show.*3 rows"),
    ],
)
def test_refusals(n_rows, options, message, table):
    with pytest.raises(ValueError, match=message):
        EffectsDisplay.from_estimator(Formula().fit(table), table[-n_rows:], **options)
