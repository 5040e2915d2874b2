"""The saved background is synthetic, and stands for the training rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_pear import PearClassifier, PearRegressor, explain

QUICK = {"consensus_lambda": 0, "teacher": None, "max_epochs": 2, "random_state": 0}
QUICK["hidden_layer_sizes"] = (8,)


def saved(model):
    return pickle.loads(pickle.dumps(model))._model.inputs.background_table()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=list("abc"))
    X["b"] = 0.8 * X.a + 0.6 * X.b
    X["c"] = X.c.mask(X.a > 0.84)
    X["claims"] = rng.poisson(0.5, 1000)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=1000), "D")
    X["town"] = rng.choice(["Oslo", "Lima", None], 1000, p=[0.6, 0.3, 0.1])
    return X, 3 * X.a - 2 * X.b + X.claims + (X.town == "Lima")


def test_it_has_each_columns_distribution_and_their_correlations(table):
    X, y = table
    rows = saved(PearRegressor(**QUICK).fit(X, y))
    assert len(rows) == 100
    np.testing.assert_allclose(rows.isna().mean(), X.isna().mean(), atol=0.02)
    for name in ("claims", "town"):
        shares = [each[name].value_counts(normalize=True).head(2) for each in (rows, X)]
        np.testing.assert_allclose(*shares, atol=0.02)
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(rows.a.quantile(levels), X.a.quantile(levels), atol=0.07)
    assert abs(rows.day.median() - X.day.median()) < pd.Timedelta(days=15)
    assert (rows.day == rows.day.dt.normalize()).all()
    assert rows.a.corr(rows.b) == pytest.approx(0.8, abs=0.05)
    assert rows.a[rows.c.isna()].mean() == pytest.approx(X.a[X.c.isna()].mean(), abs=0.3)


@pytest.mark.parametrize("n_rows", [4, 6, 30, 1000])
@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_no_amount_in_it_is_anybodys(how, n_rows, table):
    X = table[0][["a", "b"]][:n_rows]
    model = getattr(PearRegressor(**QUICK), how)(X, X.a)
    rows = saved(model).to_numpy(float)
    assert len(rows) == (min(n_rows, 100) if n_rows >= 5 else 0)
    assert not np.isclose(rows[:, None], X.to_numpy(), rtol=0, atol=1e-9).any()
    found = explain(model, X[:2])
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X[:2]))


@pytest.mark.parametrize("n_alarms", [6, 14])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_base_value_is_the_mean_prediction(n_alarms, is_weighted, table):
    """A hundred rows hold one alarm, which is too many or too few."""
    X = table[0].assign(alarm=np.arange(1000) < n_alarms)
    Y = np.c_[table[1] + 40 * X.alarm, X.b]
    weights = np.exp(X.b / 2) if is_weighted else None
    model = PearRegressor(**QUICK).fit(X, Y, weights)
    for output, predictions in enumerate(model.predict(X).T):
        miss = explain(model, X[:1], target=output).base_values - np.average(
            predictions, 0, weights
        )
        assert abs(miss) < 0.03 * predictions.std()


def test_shap_values_are_near_those_against_the_whole_table(table):
    X = table[0][["a", "b", "claims"]]
    model = PearRegressor(**{**QUICK, "max_epochs": 10}).fit(X, table[1] + X.a * X.b)
    found, right = (explain(model, X[:10], background=each).values for each in (None, X))
    assert np.linalg.norm(found - right) < 0.04 * np.linalg.norm(right)


@pytest.mark.parametrize("drop", [None, "first"])
def test_the_steps_before_it_could_have_made_each_row(drop, table):
    X, y = table
    steps = make_column_transformer(
        (OneHotEncoder(drop=drop, sparse_output=False), ["town", "claims"]),
        (SimpleImputer(add_indicator=True), ["c"]),
    )
    pipeline = make_pipeline(steps, PearRegressor(**QUICK)).fit(X, y)
    rows = saved(pipeline[-1]).to_numpy()
    n_towns = 2 if drop else 3
    for block in (rows[:, :n_towns], rows[:, n_towns:-2]):
        assert set(block.sum(axis=1)) == ({0, 1} if drop else {1})
    np.testing.assert_array_equal(np.isclose(rows[:, -2], X.c.mean()), rows[:, -1] == 1)


def test_a_warm_start_renews_it_only_on_the_first_fits_rows(table):
    X, y = table
    model = PearRegressor(warm_start=True, **QUICK).fit(X, y)
    first = saved(model)
    pd.testing.assert_frame_equal(saved(model.fit(X[X.a > 0], y[X.a > 0])), first)
    predictions = model.fit(X[1:], (X.a * X.b)[1:]).predict(X)
    assert abs(explain(model, X[:1]).base_values - predictions.mean()) < 0.02 * predictions.std()


def test_an_older_models_rows_stay_marked_as_real():
    path = Path(__file__).parents[1] / "saved_models" / "format_3" / "regressor.pkl"
    model = pickle.loads(pickle.dumps(pickle.loads(path.read_bytes())))
    assert model._model.inputs.background_is_real


class TestWrappers:
    @pytest.fixture
    def names(self, table):
        X, y = table
        who = [f"name {row // 40 if row < 600 else row}" for row in range(1000)]
        return X.assign(who=who), y + 3 * (X.index >= 600) > 2

    @pytest.mark.parametrize("as_codes", [False, True])
    def test_an_ensemble_of_one_explains_as_that_model(self, as_codes, names):
        X, y = names
        X = X.assign(who=pd.factorize(X.who)[0] - 3) if as_codes else X
        model = PearClassifier(categorical_features=["who"], **QUICK)
        wrapper = VotingClassifier([("pear", model)], voting="soft").fit(X, y)
        found, right = (explain(each, X[-2:]) for each in (wrapper, wrapper.estimators_[0]))
        np.testing.assert_allclose(found.base_values, right.base_values, atol=1e-9)
        np.testing.assert_allclose(found.values, right.values, atol=0.005)

    def test_other_models_get_no_placeholder_for_rare_levels(self, names):
        X, y = names
        members = [("other", DummyClassifier()), ("pear", PearClassifier(**QUICK))]
        wrapper = VotingClassifier(members, voting="soft")
        with pytest.raises(ValueError, match="background="):
            explain(wrapper.fit(X, y), X[:1])
        X = X.drop(columns="who")
        base = explain(wrapper.fit(X, y), X[:1]).base_values
        assert base == pytest.approx(wrapper.predict_proba(X)[:, 1].mean(), abs=0.01)

    def test_folds_of_a_sorted_table_together_are_the_population(self, table):
        X = table[0][["a", "b"]].sort_values("b")
        y = X.a + np.random.default_rng(0).normal(size=1000) > 0
        model = CalibratedClassifierCV(PearClassifier(**QUICK), cv=2).fit(X, y)
        base = explain(model, X[:1]).base_values
        assert base == pytest.approx(model.predict_proba(X)[:, 1].mean(), abs=0.02)

    def test_behind_a_sampler_a_background_is_asked_for(self, table):
        class Sampler(BaseEstimator):
            def fit_resample(self, X, y):
                return X, y

        class Sampling(Pipeline):
            def predict(self, X):
                return self[-1].predict(X)

        X, y = table
        pipeline = Sampling([("sampler", Sampler()), ("model", PearRegressor(**QUICK).fit(X, y))])
        for name in ("shap", "lime"):
            with pytest.raises(ValueError, match="A sampler.*Pass background="):
                explain(pipeline, X[:1], name)
        base = explain(pipeline, X[:1], background=X[:50]).base_values
        assert base == pytest.approx(pipeline.predict(X[:50]).mean())
        assert explain(pipeline, X[:1], "grad").values.any()
