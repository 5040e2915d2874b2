"""Refits on halves, and what reason codes, effects and `stability` make of them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from sklearn_pear import PearClassifier
from sklearn_pear.inspection import (
    EffectsDisplay,
    agreement_matrix,
    reason_codes,
    refit_on_halves,
    stability,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))


class Recording(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None, groups=None):
        self.rows_ = X.assign(y=y, weight=sample_weight, group=groups)
        warnings.warn("Every fit says this.", stacklevel=2)
        warnings.warn(f"This half starts at {X.index[:9]}.", stacklevel=2)
        return self


def halves(X, y, **options):
    with pytest.warns(UserWarning, match="Every fit says this") as caught:
        refits = refit_on_halves(Recording(), X, y, **options)
    assert len(caught) == 1
    return [each.rows_ for each in refits]


def test_halves_are_complementary_stratified_and_all_different(X):
    found = halves(X, np.repeat(["a", "b", "c"], [170, 20, 10]))
    for first, second in zip(found[::2], found[1::2], strict=True):
        assert sorted([*first.index, *second.index]) == list(X.index)
        assert first.y.value_counts().tolist() == [85, 10, 5]
    assert len({tuple(each.index) for each in found}) == 10


def test_groups_stay_whole_and_weights_go_with_their_rows(X):
    groups = np.arange(200) // 4
    weights = np.arange(200.0)
    first, second = halves(X, X.a > 0, n_fits=2, groups=groups, sample_weight=weights)
    assert not set(first.group) & set(second.group) and len(first) + len(second) == 199
    assert (first.weight == first.index).all() and (first.group == first.index // 4).all()


def test_copies_of_a_row_stay_in_one_half(X):
    X = pd.concat([X] * 3, ignore_index=True)
    first, second = halves(X, X.a > 0, n_fits=2)
    assert not set(first.a) & set(second.a) and len(first) == 300


def test_a_class_of_one_row_is_in_every_half(X):
    y = np.where(X.index == 7, "lone", np.where(X.a > 0, "high", "low"))
    assert all(7 in each.index for each in halves(X, y, n_fits=3))


def test_a_calibrator_takes_a_class_that_is_rare_in_a_half(X):
    y = X.a > X.a.nlargest(7).min()
    refits = refit_on_halves(CalibratedClassifierCV(LogisticRegression()), X, y, n_fits=2)
    assert [len(each.calibrated_classifiers_) for each in refits] == [3, 3]


def test_parallel_fits_are_the_same(X, capsys):
    model = ExtraTreesRegressor(2)
    alone = refit_on_halves(model, X, X.a, n_fits=2)
    with parallel_config("threading"):
        together = refit_on_halves(model, X, X.a, n_fits=2, n_jobs=2, verbose=True)
    np.testing.assert_array_equal(alone[1].predict(X), together[1].predict(X))
    assert "2/2" in capsys.readouterr().err and not hasattr(model, "estimators_")


def test_confidence_is_the_share_of_refits_that_keep_the_reason_as_does_their_mirror(X, rng):
    y = X @ [1, 0.8, 0.2, 0] + 3 * rng.normal(size=200)
    model = LinearRegression().fit(X, y)
    refits = refit_on_halves(model, X, y)
    options = {"explainers": "shap", "k": 2, "background": X[:20], "target": "low"}
    codes = reason_codes(model, X[:40], refits=refits, groups={"cd": ["c", "d"]}, **options)
    for row in range(40):
        # A linear model's SHAP values are its slopes times the distance from the mean.
        slopes = [[each.coef_, 2 * model.coef_ - each.coef_] for each in refits]
        by_refit = [-each * (X.iloc[row] - X[:20].mean()) for each in np.concatenate(slopes)]
        by_refit = [each.groupby(["a", "b", "cd", "cd"]).sum() for each in by_refit]
        for i in (1, 2):
            reason = codes.loc[row, f"reason_{i}"]
            kept = [reason in each[each > 0].nlargest(i).index for each in by_refit]
            kept = np.reshape(kept, (10, 2)).all(axis=1)
            expected = np.nan if pd.isna(reason) else np.mean(kept)
            assert codes.loc[row, f"confidence_{i}"] == pytest.approx(expected, nan_ok=True)
    assert codes.confidence_1.nunique() > 3 and codes.confidence_2.isna().any()


def test_refits_answer_for_the_models_class_even_if_they_lack_it(X):
    y = pd.qcut(X.a, 3, ["low", "middle", "high"]).astype(str)
    model = LogisticRegression().fit(X, y)
    lacking = LogisticRegression().fit(X[y != "high"], y[y != "high"])
    options = {"explainers": "shap", "k": 1, "background": X[:10], "refits": [model, lacking]}
    codes = reason_codes(model, X[X.a > 1], **options)
    assert set(codes.target) == {"high"} and set(codes.confidence_1) == {0.5}
    codes = reason_codes(model, X[X.a < -1], target="all", **options)
    assert set(codes.query("target == 'low'").confidence_1) == {1}


@pytest.mark.parametrize("encoder", [None, OneHotEncoder(drop="first"), OrdinalEncoder()])
def test_a_level_that_a_half_lacks_causes_no_error_and_no_warning(encoder, X, quick):
    X = X.assign(town=np.where(X.index == 0, "Hamlet", np.where(X.b > 0, "Lima", "Oslo")))
    y = X.a > 0.5
    model = PearClassifier(0, **quick)
    if encoder is not None:
        steps = make_column_transformer((encoder, ["town"]), remainder="passthrough")
        model = make_pipeline(steps, LogisticRegression())
    model.fit(X, y)
    refits = refit_on_halves(model, X, y, n_fits=2)
    with warnings.catch_warnings(record=True) as without_refits:
        warnings.simplefilter("always")
        reason_codes(model, X[:3], explainers="shap", background=X[:5])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        codes = reason_codes(model, X[:3], explainers="shap", background=X[:5], refits=refits)
    assert len(caught) == len(without_refits) and codes.confidence_1.notna().any()
    display = EffectsDisplay.from_estimator(model, X[1:], columns=["town"], refits=refits)
    assert (display.to_frame().high > display.to_frame().low).all()


def test_the_outcome_is_the_class_that_the_model_was_trained_for(X, quick):
    y = np.where(X.a > 0.7, "default", "repaid")
    model = PearClassifier(0, **quick).fit(X, y)
    assert set(reason_codes(model, X[:3], explainers="shap").target) == {"default"}
    found = [
        stability(model, X, y, n_fits=2, max_samples=30, target=each)
        for each in (None, "default", "repaid")
    ]
    assert found[0] == found[1] != found[2]
    options = {"explainers": ["lime", "shap"], "metric": "first_reason_agreement"}
    found = [
        agreement_matrix(model, X[:60], target=each, **options).loc["lime", "shap"]
        for each in (None, "default", "repaid")
    ]
    assert found[0] == found[1] != found[2]


def test_the_band_is_a_little_wider_than_the_interval_of_least_squares(X, rng):
    y = X.a + rng.normal(size=200)
    model = LinearRegression().fit(X, y)
    refits = refit_on_halves(model, X, y, n_fits=40)
    display = EffectsDisplay.from_estimator(model, X, columns=["a", "d"], refits=refits)
    frame = display.to_frame()
    along_a = frame[frame.column == "a"]
    distance = np.abs(along_a.value - along_a.value @ along_a.share).astype(float)
    standard_error = np.std(y - model.predict(X)) / X.a.std() / np.sqrt(200)
    np.testing.assert_allclose(along_a.high - along_a.effect, 2 * standard_error * distance, 0.25)
    assert (frame[frame.column == "d"].eval("low * high") < 0).all()
    band = display.axes_[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (along_a.low.min(), along_a.high.max())


def test_stability_tells_a_real_reason_from_noise(X, rng, mixed, quick):
    exact = stability(LinearRegression(), X, X @ [4, 3, 2, 1], n_fits=2, max_samples=20)
    assert dict(exact) == {"score": 1, "first_reason": 1}
    noise = rng.normal(size=200)
    assert stability(LinearRegression(), X, noise, max_samples=20).first_reason < 0.5
    assert stability(DummyRegressor(), X, noise, n_fits=2, max_samples=5).first_reason == 0
    stump = make_pipeline(ExtraTreesRegressor(1, max_depth=1, max_features=1, random_state=0))
    assert stability(stump, X, X @ [4, 3, 2, 1], n_fits=6, max_samples=20).first_reason < 0.8
    assert 0.6 < stability(PearClassifier(0, **quick), *mixed, n_fits=2, max_samples=40).score < 1


def test_refusals(X):
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(X, X.a)
    with pytest.raises(ValueError, match="n_fits must be an integer of at least 2"):
        refit_on_halves(model, X, X.a, n_fits=1)
    with pytest.raises(ValueError, match="cannot be halved.*got 1 groups"):
        refit_on_halves(model, X, X.a, groups=np.zeros(200))
    with pytest.raises(ValueError, match="refits must be a list.*got Pipeline"):
        reason_codes(model, X, background=X, refits=model)
    with pytest.raises(ValueError, match="With refits, space must be 'input'"):
        reason_codes(model, X, background=X, refits=[model] * 2, space="network")


def test_the_halves_of_a_frequency_table_vary_as_those_of_its_people():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(2, size=(4000, 3)), columns=list("abc"))
    y = people.a - people.b + rng.logistic(size=4000) > 0
    cells = people.assign(y=y).value_counts().reset_index()
    model = LogisticRegression()
    counts = cells["count"]
    by_cell = refit_on_halves(model, cells[list("abc")], cells.y, sample_weight=counts, n_fits=60)
    by_person = refit_on_halves(model, people, y, n_fits=60)
    spreads = [np.std([each.coef_ for each in refits], 0).mean() for refits in (by_cell, by_person)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.3)
