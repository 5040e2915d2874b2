"""Refits and bands claim no more than the rows show."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy.signal import lfilter
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier
from sklearn_pear._refitting._clones import at_lambda_zero
from sklearn_pear._refitting._halves import draw_halves
from sklearn_pear._rows import Rows
from sklearn_pear.inspection import EffectsDisplay, refit_on_halves, stability
from sklearn_pear.inspection._refits import refit_margin


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    table = pd.DataFrame(rng.normal(size=(900, 2)), columns=["a", "b"])
    return table.assign(flag=1 * (np.arange(900) % 30 == 0))


class Remembering(LinearRegression):
    def fit(self, X, y):
        self.rows_ = X.index
        return super().fit(X, y)


def test_halves_of_unequal_groups_differ_and_keep_each_class():
    groups = np.arange(20).repeat(5 + np.arange(20))
    y = np.isin(groups, [3, 17])
    halves = draw_halves(Rows.of(groups[:, None], y), groups, True, 10, 0)
    assert len({tuple(each) for each in halves}) == 10
    for first, second in zip(halves[::2], halves[1::2], strict=True):
        assert sorted([*set(groups[first]), *set(groups[second])]) == list(range(20))
        assert y[first].any() and y[second].any() and abs(len(first) / len(y) - 0.5) < 0.1


def test_halves_of_unequal_groups_give_a_mean_its_interval(rng):
    covers = []
    for seed in range(200):
        groups = np.arange(12).repeat(rng.choice(np.arange(10, 30), 12, replace=False))
        y = rng.normal(size=12)[groups]
        halves = draw_halves(Rows.of(y[:, None], y), groups, False, 10, seed)
        means = np.array([y[each].mean() for each in halves])
        covers.append(abs(y.mean()) < refit_margin(means, 0.95))
    assert 0.88 < np.mean(covers) < 0.99


@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda m: make_pipeline(FrozenEstimator(m))])
def test_a_frozen_teacher_is_fitted_anew_in_a_half_but_not_at_lambda_zero(wrap, X, quick):
    X = X[:100]
    frozen = LogisticRegression().fit(X, X.a > 0)
    model = PearClassifier(0, teacher=wrap(frozen), **quick)
    # The frozen teacher knows nothing of these labels.
    for refit in refit_on_halves(model.set_params(max_epochs=10), X, X.b > 0, n_fits=2):
        assert refit.score(X, X.b > 0) > 0.8
    model.set_params(consensus_lambda=0.5, teacher=FrozenEstimator(frozen))
    assert at_lambda_zero(model).teacher.estimator is frozen


def test_stability_takes_an_unfitted_calibrator_around_a_frozen_model(classifier, numbers, quick):
    X, _, y = numbers
    model = CalibratedClassifierCV(FrozenEstimator(PearClassifier(0, **quick).fit(X, y)))
    assert 0 < stability(model, X, y, n_fits=2, max_samples=5).score <= 1


@pytest.mark.parametrize("kind", ["drift", "visits"])
def test_errors_that_follow_the_order_make_halves_of_blocks(kind, X, rng):
    noise = rng.normal(size=900)
    shared = lfilter([0.2], [1, -0.98], noise) if kind == "drift" else noise[np.arange(900) // 5]
    y = X.a + shared + rng.normal(size=900)
    with pytest.warns(UserWarning, match="order of the rows.*not independent.*Pass groups"):
        refits = refit_on_halves(Remembering(), X, y)
    assert len(refits) == 10
    assert all(set(np.bincount(each.rows_ // 75)) == {0, 75} for each in refits)
    with pytest.warns(UserWarning, match="order of the rows"):
        refit_on_halves(LogisticRegression(), X, y > 0, n_fits=2)
    refit_on_halves(LinearRegression(), X, y, groups=np.arange(900) // 50, n_fits=2)


@pytest.mark.parametrize("order", ["random", "by target", "by a column", "oversampled"])
def test_independent_rows_are_not_taken_for_ordered_ones(order, X, rng):
    """A warning would fail the test."""
    y = (X.a + rng.logistic(size=900)).to_numpy()
    rows = {
        "random": np.arange(900),
        "by target": np.argsort(y),
        "by a column": np.argsort(X.a),
        "oversampled": np.append(np.arange(900), np.flatnonzero(y > 2).repeat(3)),
    }[order]
    refit_on_halves(LogisticRegression(), X.iloc[rows], y[rows] > 2, n_fits=2)
    (refit, _) = refit_on_halves(Remembering(), X.iloc[rows], y[rows], n_fits=2)
    assert np.bincount(refit.rows_ // 75).min() > 10


def margin_of_the_flag(model, X, y, output, rows=slice(None), **options):
    """These models ignore the flag in every refit, as one that shrinks it to nothing does."""
    refits = pickle.loads(pickle.dumps(refit_on_halves(model, X, y, n_fits=2, **options)))
    options = {"columns": ["flag"], "output": output, "refits": refits}
    found = EffectsDisplay.from_estimator(model.fit(X, y), X[rows], **options).to_frame().iloc[-1]
    return (found.high - found.effect) / (1 - found.share)


def test_a_rare_flags_band_is_walds_where_every_refit_ignores_it(X, rng):
    """Wald's interval for a difference of two groups, of 30 and of 870 rows."""
    wald = 1.96 * np.sqrt(1 / 30 + 1 / 870)
    y = rng.random(900) < 0.3
    spread = y.std()
    assert margin_of_the_flag(DummyClassifier(), X, y, "probability") == pytest.approx(
        wald * spread, rel=0.02
    )
    assert margin_of_the_flag(DummyClassifier(), X, y, "log_odds") == pytest.approx(
        wald / spread, rel=0.02
    )
    counts = rng.poisson(4, 900)
    found = margin_of_the_flag(PoissonRegressor(alpha=1e9), X, counts, "log")
    assert found == pytest.approx(wald / 2, rel=0.1)
    amounts = rng.normal(0, 7, 900)
    expected = pytest.approx(wald * amounts.std(), rel=0.02)
    assert margin_of_the_flag(DummyRegressor(), X, amounts, "prediction") == expected
    # The training rows count, and neither the rows that are drawn nor their copies.
    assert margin_of_the_flag(DummyRegressor(), X, amounts, "prediction", slice(300)) == expected
    copies = np.arange(900).repeat(4)
    found = margin_of_the_flag(DummyRegressor(), X.iloc[copies], amounts[copies], "prediction")
    assert found == expected


def test_refits_run_on_a_backend_without_generators(X):
    with parallel_config(backend="multiprocessing"):
        assert len(refit_on_halves(LinearRegression(), X, X.a + np.sin(X.b * 99), n_fits=3)) == 3
