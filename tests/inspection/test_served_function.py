"""What is explained must be what is served."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers._cells import POOL_ELEMENTS
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.model_selection import make_agreement_scoring


class Cubed(pre.StandardScaler):
    def transform(self, X):
        return super().transform(X) ** 3


class Doubled(PearRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 3)) + 5, columns=list("abc"))
    X["zip"] = rng.choice([10, 20, 70], 200)
    return X, 3 * X.a - X.b * X.c + 5 * (X.zip == 20)


def assert_adds_up(found, served):
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, served, atol=1e-4)


def by_zip(*steps):
    encoder = make_pipeline(*steps, pre.OneHotEncoder(sparse_output=False))
    return make_column_transformer((encoder, ["zip"]), remainder="passthrough")


@pytest.mark.parametrize("seed", range(24))
def test_random_pipelines_and_dtypes(seed, table, quick):
    (X, y), rng = table, np.random.default_rng(seed)
    X = X.astype({"zip": rng.choice(["int64", "uint8", "Int32", "float32", "category", "object"])})
    as_text = pre.FunctionTransformer(lambda frame: frame.astype(str))
    affine = [
        pre.StandardScaler(copy=False),
        pre.MinMaxScaler(),
        SimpleImputer(),
        VarianceThreshold(),
    ]
    bent = [Cubed(), PCA(3), pre.FunctionTransformer(np.arcsinh)]
    later = [(affine + bent)[i] for i in rng.choice(7, rng.integers(3), replace=False)]
    reads_text = rng.random() < 0.3
    final = rng.choice([PearRegressor, PearRegressor, Doubled])(0, teacher=None, **quick)
    model = make_pipeline(by_zip(*[as_text] * reads_text), *later, final).fit(X, y)
    rows = X[:4].iloc[:, rng.permutation(4)]
    assert_adds_up(explain(model, rows, background=X[:20]), model.predict(rows))
    assert np.isfinite(explain(model, rows, "lime", background=X).values).all()
    if reads_text or isinstance(final, Doubled) or any(step in bent for step in later):
        with pytest.raises(ValueError, match="Neither gradients"):
            explain(model, rows, "grad")
    else:
        ends = [model.predict(rows.assign(b=rows.b + step)) for step in (1e-7, -1e-7)]
        slope = (ends[0] - ends[1]) / 2e-7 * X.b.std(ddof=0)
        np.testing.assert_allclose(explain(model, rows, "grad").to_frame().b, slope, atol=1e-5)


def test_extra_columns_that_the_model_ignores_get_zero(table, quick):
    X, y = table
    picks = make_column_transformer((pre.StandardScaler(), list("abc")))
    model = make_pipeline(make_pipeline("passthrough", picks), PearRegressor(0, **quick)).fit(X, y)
    found = explain(model, X[:5].assign(note="x").iloc[:, ::-1]).to_frame()
    pd.testing.assert_frame_equal(found[list(X)], explain(model, X[:5]).to_frame(), atol=1e-9)
    assert not found.note.any()


def test_a_model_that_looks_at_its_batch_is_refused(table):
    X, y = table
    model = make_pipeline(pre.FunctionTransformer(lambda rows: rows - rows.mean()), Ridge()).fit(
        X, y
    )
    with pytest.raises(ValueError, match="other rows of a batch"):
        explain(model, X[:5], background=X[:20])


def test_rows_may_list_fewer_categories_than_the_background(table):
    raw, y = table
    X = raw.astype({"zip": "category"})
    model = make_pipeline(
        pre.FunctionTransformer(lambda frame: frame.copy()), by_zip(), Ridge()
    ).fit(X, y)
    alone = raw[:1].astype({"zip": "category"})
    np.testing.assert_allclose(
        *(explain(model, rows, "lime", background=X).values for rows in (alone, X[:1]))
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: ensemble.VotingRegressor([("m", m)]),
        lambda m: ensemble.StackingRegressor([("m", m)], cv=2),
    ],
)
def test_encoders_inside_an_ensemble_are_seen(wrap, table):
    X, y = table
    inner = make_pipeline(by_zip(), Ridge()).fit(X, y)
    found, expected = (
        explain(m, X[:5], "lime", background=X).values for m in (wrap(inner).fit(X, y), inner)
    )
    np.testing.assert_allclose(found, expected, rtol=0.05, atol=0.02)


def test_steps_that_work_in_place_leave_the_rows_alone(table, quick):
    X, y = table[0].to_numpy().copy(), table[1]
    model = make_pipeline(pre.StandardScaler(copy=False), PearRegressor(0, **quick)).fit(
        X.copy(), y
    )
    before = X.copy()
    make_agreement_scoring(background=X, max_samples=3)(model, X, y)
    explain(model, X[:3], "grad", space="network", background=X)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("kind", [FixedThresholdClassifier, TunedThresholdClassifierCV])
def test_threshold_wrappers_are_seen_through(kind, mixed, quick):
    model, rows = kind(PearClassifier(0, **quick)).fit(*mixed), mixed[0][:3]
    np.testing.assert_array_equal(
        explain(model, rows, "grad").values, explain(model.estimator_, rows, "grad").values
    )


def test_a_calibrated_model_needs_no_background(mixed, table, quick):
    dated = mixed[0].assign(day=pd.date_range("2020-01-01", periods=400))
    scaled = make_pipeline(pre.StandardScaler(), PearClassifier(0, **quick))
    for inner, X, y in [
        (PearClassifier(0, **quick), dated, mixed[1]),
        (scaled, table[0], table[1] > -8),
    ]:
        model = CalibratedClassifierCV(inner, cv=2).fit(X, y)
        found = explain(model, X[:3])
        assert_adds_up(found, model.predict_proba(X[:3])[:, 1])
        assert found.base_values[0] == pytest.approx(model.predict_proba(X)[:, 1].mean(), abs=0.1)


def test_a_calibrator_behind_a_sampler_needs_a_background_on_its_own_inputs_too(table, quick):
    X, y = table
    sampler = pre.FunctionTransformer()
    sampler.fit_resample = None  # the mark of imbalanced-learn's samplers
    calibrator = CalibratedClassifierCV(PearClassifier(0, **quick), cv=2).fit(X, y > y.median())
    model = make_pipeline(sampler, calibrator)
    with pytest.raises(ValueError, match="A sampler.*Pass background="):
        explain(model, X[:1], space="network")
    found = explain(model, X[:1], space="network", background=X[:20])
    assert found.base_values[0] == pytest.approx(calibrator.predict_proba(X[:20])[:, 1].mean())


@pytest.mark.parametrize("share", [0.1, 0.4, 0.9, 1])
@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
def test_lime_does_not_count_the_fills_of_a_yes_or_no_column(share, strategy, table, quick):
    X, y = table
    X = X.assign(a=1.0 * (X.a.rank(pct=True) <= share))
    X.loc[::3, "a"] = np.nan
    imputer = SimpleImputer(strategy=strategy, add_indicator=True)
    model = make_pipeline(imputer, PearRegressor(0, **quick)).fit(X, y)
    found, expected = (explain(model, X[:30], "lime", background=rows) for rows in (None, X))
    size = abs(expected.values[:, 0]).max()
    np.testing.assert_allclose(found.values[:, 0], expected.values[:, 0], atol=0.02 * size)


def test_lime_after_an_imputer_uses_the_real_quartiles(table, quick):
    X, y = table
    X = X.clip(X.quantile(0.1), X.quantile(0.9), axis=1)  # no rare extremes
    X.loc[::4, "a"] = np.nan
    model = make_pipeline(SimpleImputer(add_indicator=True), PearRegressor(0, **quick)).fit(X, y)
    found, expected, with_fills = (
        explain(model, X, "lime", background=rows).values for rows in (None, X, X.fillna(X.mean()))
    )
    # The saved quartiles are rounded, so that none is one person's amount.
    assert np.median(abs(found - expected)) < 0.01 * np.median(abs(expected))
    assert abs(found - expected)[:, 0].mean() < abs(with_fills - expected)[:, 0].mean() / 10


def test_the_lime_package_leaves_a_constant_column_alone(table, quick):
    X = table[0].assign(year=2024.0)
    model = PearClassifier(0, scaling="standard", **quick).fit(X, table[1] > -8)
    ours, theirs = (explain(model, X[:3], name).values for name in ("lime", "lime_package"))
    np.testing.assert_allclose(theirs, ours, atol=0.05)


@pytest.mark.parametrize("name", ["lime", "lime_package"])
def test_lime_works_in_chunks(name, quick, monkeypatch):
    X = pd.DataFrame({name: pd.Categorical(np.arange(1500) % 300) for name in "abc"})
    model = PearRegressor(0, teacher=None, **quick).fit(X, np.arange(1500))
    sizes, call = [], ExplainedFunction._scores
    monkeypatch.setattr(
        ExplainedFunction,
        "_scores",
        lambda function, points: sizes.append(points.numel()) or call(function, points),
    )
    explain(model, X[:1], name)
    assert max(sizes) <= 1.01 * POOL_ELEMENTS and sum(sizes) >= 5000 * 900


@pytest.mark.filterwarnings(
    "ignore:The NumPy global RNG", "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)
def test_shaps_own_tools_take_text_columns(mixed_classifier, mixed):
    found = explain(mixed_classifier, mixed[0].dropna()[:40]).to_shap()
    shap.plots.violin(found, show=False)
    assert len(found.cohorts(2).cohorts) == 2
    plt.figure()
    shap.plots.waterfall(found[0], show=False)
    assert any(
        "basic" in each.get_text() or "plus" in each.get_text()
        for each in plt.gcf().axes[0].get_yticklabels()
    )
