"""What the user's own teacher is given, and what becomes of its answers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_pear import PearRegressor

CALLS = []
N_ROWS = 300
# The first column is the row's number.
X = np.column_stack([np.arange(N_ROWS), np.random.default_rng(0).normal(size=(N_ROWS, 2))])
WEIGHTS = 1.0 + np.arange(N_ROWS) % 2


class Spy(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.rows_ = X[:, 0].astype(int)
        CALLS.append({"rows": self.rows_})
        return self

    def predict(self, X):
        return X[:, 1]


class WeightedSpy(Spy):
    def fit(self, X, y, sample_weight=None):
        super().fit(X, y)
        CALLS[-1]["weights"] = sample_weight
        return self


def searched(model):
    return GridSearchCV(model, {}, cv=KFold(3, shuffle=True, random_state=0))


def calls_of(teacher, y=X[:, 1], **arguments):
    CALLS.clear()
    model = PearRegressor(0, teacher=teacher, max_epochs=1, hidden_layer_sizes=(), random_state=0)
    model.fit(X, y, **arguments)
    return list(CALLS)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "teacher",
    [
        WeightedSpy(),
        searched(WeightedSpy()),
        make_pipeline(FunctionTransformer(), WeightedSpy()),
        searched(make_pipeline(FunctionTransformer(), WeightedSpy())),
    ],
)
def test_weights_reach_the_model_inside_and_no_row_is_repeated(teacher, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        calls = calls_of(teacher, sample_weight=WEIGHTS)
    np.testing.assert_array_equal(calls[-1]["rows"], np.arange(N_ROWS))
    for call in calls:
        np.testing.assert_allclose(call["weights"], WEIGHTS[call["rows"]] / WEIGHTS.mean())


@pytest.mark.parametrize("teacher", [Spy(), MultiOutputRegressor(Spy()), searched(Spy())])
def test_a_teacher_without_weights_gets_rows_in_proportion_to_them(teacher):
    y = X[:, [1, 1]] if isinstance(teacher, MultiOutputRegressor) else X[:, 1]
    rows = calls_of(teacher, y, sample_weight=WEIGHTS)[-1]["rows"]
    assert np.mean(rows % 2) == pytest.approx(2 / 3, abs=0.05)
    has_folds = isinstance(teacher, GridSearchCV)
    assert (len(np.unique(rows)) == len(rows)) == has_folds


def test_a_small_sample_by_weight_is_told():
    with pytest.warns(UserWarning, match=r"fitted on \d+ of the 300 rows"):
        calls_of(searched(Spy()), sample_weight=np.where(X[:, 0] < 30, 100, 1))


def test_groups_reach_a_teachers_own_folds():
    groups = np.arange(N_ROWS) % 30
    *folds, _ = calls_of(GridSearchCV(Spy(), {}, cv=3), groups=groups)
    assert len(folds) == 3
    for fold in folds:
        assert set(np.bincount(groups[fold["rows"]])) == {0, 10}


@pytest.fixture(scope="module")
def spreading():
    """The noise grows with the mean, so that no shift turns the mean into a quantile."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, size=(1200, 2))
    return X, X[:, 0] * rng.exponential(size=1200)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_teacher_of_means_is_brought_to_the_quantile(is_frozen, spreading):
    X, y = spreading
    teacher = FrozenEstimator(Ridge().fit(X, y)) if is_frozen else Ridge()
    model = PearRegressor(0, loss="quantile", quantile=0.9, teacher=teacher, max_epochs=3)
    with pytest.warns(UserWarning, match=r"0.9 quantile, but 6\d% of y"):
        is_covered = y <= model.set_params(random_state=0).fit(X, y).predict(X)
    for rows in (X[:, 0] < 2, X[:, 0] > 4):
        assert is_covered[rows].mean() == pytest.approx(0.9, abs=0.05)


def test_a_teacher_that_knows_its_rows_by_heart_is_judged_on_others(spreading):
    X, y = spreading
    model = PearRegressor(
        0, loss="quantile", quantile=0.9, teacher=DecisionTreeRegressor(), max_epochs=3
    )
    with pytest.warns(UserWarning, match="0.9 quantile"):
        model.set_params(random_state=0).fit(X[:600], y[:600])
    assert np.mean(y[600:] <= model.predict(X[600:])) > 0.83


def test_a_teacher_of_the_right_quantile_needs_no_warning_though_a_fold_lacks_a_level(spreading):
    X = pd.DataFrame(spreading[0][:400], columns=["a", "b"]).assign(shop=["new"] + ["old"] * 399)
    y = spreading[1][:400]
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    teacher = make_pipeline(columns, QuantileRegressor(quantile=0.8, alpha=0.01))
    model = PearRegressor(0, loss="quantile", quantile=0.8, teacher=teacher, max_epochs=3)
    found = model.set_params(random_state=0).fit(X, y).predict(X)
    assert np.mean(y <= found) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    "teacher",
    [
        HistGradientBoostingRegressor(loss="absolute_error", max_iter=10),
        TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
    ],
)
def test_a_teacher_that_falls_short_of_the_mean_is_told(teacher, spreading):
    model = PearRegressor(0, loss="gamma", teacher=teacher, max_epochs=1, random_state=0)
    with pytest.warns(
        UserWarning, match=f"asks for the mean.*y averages {spreading[1].mean():.4g}"
    ):
        model.fit(*spreading)
