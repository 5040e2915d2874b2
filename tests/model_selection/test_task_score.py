"""The default score of a search is that of the estimator's loss."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay

TINY = {"hidden_layer_sizes": (4,), "max_epochs": 1, "teacher": None, "random_state": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
AMOUNTS = RNG.gamma(2, np.exp(X[:, 0] / 2))
WEIGHTS = RNG.uniform(1, 5, 80)
SPLIT = [(np.arange(50), np.arange(50, 80))]
OPTIONS = {"lambdas": [0], "cv": SPLIT, "agreement": lambda *_, **__: 1}


def accuracy_with_rare_rows_tripled(y, predicted, sample_weight):
    return np.average(y == predicted, weights=sample_weight * np.where(y, 3, 1))


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ({"loss": "squared_error"}, metrics.r2_score),
        ({"loss": "absolute_error"}, metrics.d2_absolute_error_score),
        ({"loss": "quantile", "quantile": 0.9}, partial(metrics.d2_pinball_score, alpha=0.9)),
        ({"loss": "poisson"}, partial(metrics.d2_tweedie_score, power=1)),
        ({"loss": "gamma"}, partial(metrics.d2_tweedie_score, power=2)),
        ({"loss": "tweedie", "power": 1.3}, partial(metrics.d2_tweedie_score, power=1.3)),
        ({"class_weight": None}, metrics.accuracy_score),
        ({"class_weight": "balanced"}, metrics.balanced_accuracy_score),
        ({"class_weight": {True: 3}}, accuracy_with_rare_rows_tripled),
    ],
)
def test_the_default_score_follows_the_loss(options, metric):
    is_regression = "loss" in options
    y = AMOUNTS if is_regression else AMOUNTS > 3
    model = (PearRegressor if is_regression else PearClassifier)(0, **options, **TINY)
    search = ConsensusSearchCV(model, **OPTIONS).fit(X, y, WEIGHTS)
    held_out = model.fit(X[:50], y[:50], WEIGHTS[:50]).predict(X[50:])
    assert search.best_score_ == pytest.approx(metric(y[50:], held_out, sample_weight=WEIGHTS[50:]))
    expected = metric(y, search.predict(X), sample_weight=WEIGHTS)
    assert search.score(X, y, WEIGHTS) == pytest.approx(expected)


def test_several_outputs_count_alike():
    y = np.column_stack([AMOUNTS, 100 * AMOUNTS[::-1]])
    search = ConsensusSearchCV(PearRegressor(loss="poisson", **TINY), **OPTIONS).fit(X, y)
    predicted = search.predict(X)
    each = [metrics.d2_tweedie_score(y[:, j], predicted[:, j], power=1) for j in range(2)]
    assert search.score(X, y) == pytest.approx(np.mean(each))


def test_a_curve_scores_the_same_and_names_its_axis():
    model = PearRegressor(loss="quantile", quantile=0.9, **TINY)
    search = ConsensusSearchCV(model, **OPTIONS).fit(X, AMOUNTS)
    curve = TradeoffDisplay.from_estimator(model, X, AMOUNTS, baselines=False, **OPTIONS)
    assert curve.results.task.item() == search.best_score_
    for display in (curve, TradeoffDisplay.from_search(search)):
        assert display.ax_.get_xlabel() == "D2 of the quantile loss"


def test_a_saved_search_keeps_its_score_and_names_no_private_class():
    model = PearRegressor(loss="absolute_error", **TINY)
    search = ConsensusSearchCV(model, lambdas=[0], cv=2).fit(X, AMOUNTS)
    saved = pickle.dumps(search)
    assert b"model_selection._" not in saved
    assert pickle.loads(saved).score(X, AMOUNTS) == search.score(X, AMOUNTS)


def test_a_search_of_format_2_keeps_the_score_that_its_results_are_in():
    path = Path(__file__).parents[1] / "saved_models" / "format_2" / "quantile_search.pkl"
    search = pickle.loads(path.read_bytes())
    assert search.best_score_ == search.cv_results_["mean_test_task"][0]
    assert search.scorer_.metric_name == "R2"
    assert TradeoffDisplay.from_search(search).ax_.get_xlabel() == "R2"
    assert np.isnan(search.get_params()["error_score"])
