"""Refits and rivals train as the model did."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingRegressor, StackingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._refitting._clones import (
    at_lambda_zero,
    unfitted_copy,
    why_not_repeatable,
    without_searches,
)
from sklearn_pear._refitting._losses import loss_of
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._rows import Rows
from sklearn_pear._wrappers._unwrap import fitted_models, innermost
from sklearn_pear.inspection import junk_feature_rate, stability

TINY = {"hidden_layer_sizes": 4, "max_epochs": 1, "teacher": None}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted_rivals(model, *rows, tuned=True):
    return [Rows.of(*rows).fit(each) for each in make_rivals(model, 0, tuned).values()]


@pytest.mark.parametrize(
    ("model", "metric", "options"),
    [
        (PearRegressor(), metrics.mean_squared_error, {}),
        (PearRegressor(loss="absolute_error"), metrics.mean_absolute_error, {}),
        (PearRegressor(loss="gamma"), metrics.mean_gamma_deviance, {}),
        (PearRegressor(loss="tweedie", power=1.3), metrics.mean_tweedie_deviance, {"power": 1.3}),
        (PoissonRegressor(), metrics.mean_poisson_deviance, {}),
        (TweedieRegressor(power=0), metrics.mean_squared_error, {}),
        (QuantileRegressor(quantile=0.2), metrics.mean_pinball_loss, {"alpha": 0.2}),
        (GradientBoostingRegressor(loss="quantile"), metrics.mean_pinball_loss, {"alpha": 0.9}),
    ],
)
def test_a_models_loss_is_scikit_learns(model, metric, options, rng):
    y, found = rng.lognormal(size=(2, 50))
    assert loss_of(model).by_row(y, found).mean() == pytest.approx(metric(y, found, **options))


def test_rivals_fit_the_quantile(rng):
    X = rng.normal(size=(600, 2))
    y = X[:, 0] + rng.normal(size=600)
    for rival in fitted_rivals(PearRegressor(loss="quantile", quantile=0.9), X, y):
        assert np.mean(rival.predict(X) - X[:, 0]) == pytest.approx(norm.ppf(0.9), abs=0.25)


def test_boosting_finds_a_median_among_many_zeros(rng):
    X = rng.normal(size=(600, 2))
    y = np.where(X[:, 0] > 0.7, 5.0, 0.0)
    _, boosting = fitted_rivals(PearRegressor(loss="absolute_error"), X, y)
    assert np.abs(boosting.predict(X) - y).mean() < 0.2


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_rivals_do_not_depend_on_the_scale_of_y(loss, rng):
    X = rng.normal(size=(300, 2))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    large, small = (fitted_rivals(PearRegressor(loss=loss), X, y * unit)[0] for unit in (1, 1e-4))
    np.testing.assert_allclose(small.predict(X), 1e-4 * large.predict(X), rtol=1e-3)


def test_rivals_take_class_weights_by_label_times_sample_weights(rng):
    X = rng.normal(size=(1000, 1))
    y = np.array(["no", "yes"] * 500)
    model = PearClassifier(class_weight={"no": 1, "yes": 2})
    for rival in fitted_rivals(model, X, y, np.where(y == "yes", 2, 1)):
        assert rival.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_rivals_keep_the_constraints(rng):
    X = pd.DataFrame({"city": rng.choice(["a", "b", "c"], 400), "debt": rng.normal(size=400)})
    X["age"] = rng.normal(size=400)
    y = rng.random(400) < expit(2 * X.age - 2 * X.debt)
    for rival in fitted_rivals(PearClassifier(monotonic_cst={"debt": 1, "age": 1}), X, y):
        before = rival.predict_proba(X)[:, 1]
        assert (rival.predict_proba(X.assign(debt=X.debt + 1))[:, 1] >= before - 1e-12).all()
        assert (rival.predict_proba(X.assign(age=X.age + 1))[:, 1] - before).mean() > 0.1


def test_rivals_do_not_learn_their_groups_by_heart(rng):
    groups = np.arange(600) // 10
    # Exact copies would be kept together even without groups.
    X = rng.normal(size=(60, 20))[groups] + 0.01 * rng.normal(size=(600, 20))
    y = rng.normal(size=60)[groups]
    leaky = fitted_rivals(PearRegressor(), X, y)
    grouped = fitted_rivals(PearRegressor(), X, y, None, groups)
    new = rng.normal(size=(200, 20))
    for leaking, honest in zip(leaky, grouped, strict=True):
        assert honest.predict(new).std() < 0.8 * leaking.predict(new).std()


def test_rivals_stand_behind_the_same_steps_and_target_transform(rng):
    X = rng.normal(size=(200, 2))
    scaler = FrozenEstimator(StandardScaler().fit(X + 3))
    model = TransformedTargetRegressor(PearRegressor(), func=np.log, inverse_func=np.exp)
    linear, _ = fitted_rivals(make_pipeline(scaler, model), X, np.exp(X[:, 0]))
    assert linear[0] is scaler
    np.testing.assert_allclose(linear.predict(X), np.exp(X[:, 0]), rtol=0.01)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda frozen: make_pipeline("passthrough", frozen),
        FixedThresholdClassifier,
        CalibratedClassifierCV,
        lambda frozen: TunedThresholdClassifierCV(frozen, cv="prefit", refit=False),
    ],
)
def test_a_frozen_model_is_fitted_anew_at_any_depth(wrap, rng):
    X = rng.normal(size=(90, 4))
    y = rng.random(90) < 0.5
    forest = ExtraTreesClassifier(3, max_depth=3, random_state=0).fit(X, y)
    before = forest.predict_proba(X)
    assert stability(wrap(FrozenEstimator(forest)), X, y, n_fits=2).first_reason < 0.8
    np.testing.assert_array_equal(forest.predict_proba(X), before)


def test_lambda_zero_of_a_calibrated_frozen_search(numbers):
    X, _, y = numbers
    search = GridSearchCV(PearClassifier(**TINY), {"consensus_lambda": [0.3]}, cv=2).fit(X, y)
    model = CalibratedClassifierCV(FrozenEstimator(search)).fit(X, y)
    _, inner = innermost(at_lambda_zero(model))
    assert inner.consensus_lambda == 0
    assert inner.random_state == search.best_estimator_._model.progress.seed
    assert search.best_estimator_.consensus_lambda == 0.3
    assert isinstance(unfitted_copy(model).estimator, GridSearchCV)


@pytest.mark.parametrize(
    ("check", "n_groups"), [(partial(stability, n_fits=2), 50), (junk_feature_rate, 75)]
)
def test_checks_pass_weights_and_groups_on_or_miss_them(check, n_groups, numbers):
    X, y, _ = numbers
    given = {"sample_weight": np.arange(400) % 3, "groups": np.arange(400) // 4}
    seen = []

    class Recording(PearRegressor):
        def fit(self, X, y, sample_weight=None, *, groups=None):
            seen.append((sample_weight, groups))
            return super().fit(X, y, sample_weight, groups=groups)

    model = Recording(0, monotonic_cst=[1, 0, 0, 0, 0], **TINY).fit(X, y, **given)
    check(make_pipeline("passthrough", model), X, y, max_samples=2, **given)
    weights, groups = seen[-1]
    assert set(weights) == {1, 2} and len(set(groups)) == n_groups
    with pytest.warns(UserWarning, match="fitted with sample_weight and groups, but none"):
        check(model, X, y, max_samples=2)
    with pytest.raises(ValueError, match="X has 300, and y has 400"):
        check(model, X[100:], y)


def two_periods(rng):
    """Rows to train on, and later ones with far more risk."""
    X = rng.normal(size=(1000, 3))
    y = rng.random(1000) < expit(X[:, 0] + np.where(np.arange(1000) < 500, -2, 0))
    return Rows.of(X[:500], y[:500], rng.uniform(1, 2, 500), np.arange(500) // 5), X[500:], y[500:]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_refit_keeps_a_calibration_and_a_cut_off_from_other_rows(method, is_tuned, rng):
    train, X, y = two_periods(rng)
    inner = train.fit(PearClassifier(0, **TINY, random_state=0))
    model = CalibratedClassifierCV(FrozenEstimator(inner), method=method).fit(X, y)
    if is_tuned:
        scoring = metrics.make_scorer(metrics.f1_score, pos_label=False)
        options = {"scoring": scoring, "cv": "prefit", "refit": False}
        model = TunedThresholdClassifierCV(model, **options).fit(X, y)
    refit = train.fit(unfitted_copy(without_searches(model)))
    assert fitted_models(refit)[0] is not inner
    np.testing.assert_array_equal(refit.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(refit.predict(X), model.predict(X))


def test_rivals_of_a_model_that_was_calibrated_later_get_its_level(rng):
    train, X, y = two_periods(rng)
    inner = train.fit(LogisticRegression())
    model = CalibratedClassifierCV(FrozenEstimator(inner)).fit(X, y)
    linear = train.fit(make_rivals(model, 0)["linear"])
    np.testing.assert_allclose(linear.predict_proba(X)[:, 1].mean(), y.mean(), atol=0.03)
    levels = [train.weights @ each.predict_proba(train.X) for each in (linear, model)]
    np.testing.assert_allclose(*levels)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: StackingClassifier([("line", LogisticRegression())], model, cv=2),
        lambda model: RFE(model, n_features_to_select=5),
    ],
)
def test_the_fitted_network_is_found_inside_any_wrapper(wrap, numbers):
    X, _, y = numbers
    found = fitted_models(wrap(PearClassifier(0, **TINY, random_state=7)).fit(X, y))
    assert found[-1]._model.progress.seed == 7


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda model, X, y: model.partial_fit(X, y), "in steps"),
        (lambda model, X, y: model.set_params(warm_start=True).fit(X, y).fit(X, y), "in steps"),
        (lambda model, X, y: model.fit(X[9:], y[9:], X_val=X[:9], y_val=y[:9]), "validation rows"),
    ],
)
def test_a_model_that_no_fit_repeats_says_so(fit, cause, numbers):
    X, y, _ = numbers
    model = fit(PearRegressor(0, **TINY), X, y)
    assert cause in why_not_repeatable(make_pipeline("passthrough", FrozenEstimator(model)))
    with pytest.warns(UserWarning, match=f"refits cannot be like it.*{cause}"):
        stability(model, X, y, "grad", n_fits=2, max_samples=2)
    assert why_not_repeatable(model.set_params(warm_start=False).fit(X, y)) is None
