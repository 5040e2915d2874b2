import numpy as np
import pandas as pd
import pytest
import shap
import torch
from captum.attr import IntegratedGradients
from lime.lime_tabular import LimeTabularExplainer
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.inspection import _view_module, numeric_view


@pytest.fixture
def view(mixed_classifier, mixed):
    return numeric_view(mixed_classifier, mixed[0])


def test_the_view_serves_what_the_model_serves(as_frame, mixed, quick):
    X = mixed[0].assign(day=pd.date_range("2020-01-01", periods=400).date)
    model = PearClassifier(0, **quick).fit(as_frame(X), mixed[1])
    view, expected = numeric_view(model, as_frame(X)), model.predict_proba(as_frame(X))
    assert np.isfinite(view.data).all() and view.categorical_features == [2, 3, 4]
    assert set(view.categorical_names[2]) == {"Oslo", "Lima", "Pune", "(missing)"}
    np.testing.assert_array_equal(view.encode(as_frame(X[::-1])), view.data[::-1])
    np.testing.assert_array_equal(view.predict_proba(view.data), expected)
    np.testing.assert_array_equal(view.predict(view.data), model.predict(as_frame(X)))
    np.testing.assert_allclose(view.module(torch.tensor(view.data)), expected, atol=1e-10)
    np.testing.assert_allclose(view.module(torch.tensor(view.data).float()), expected, atol=1e-4)


def test_decoding_and_its_errors(view, mixed):
    pd.testing.assert_frame_equal(view.decode(view.data), mixed[0])
    with pytest.raises(ValueError, match="'city' takes the codes 0 to 3"):
        view.predict(view.data - [0, 0, 1, 0, 0, 0])


@pytest.mark.filterwarnings("ignore:In X, column")
def test_a_view_takes_every_row_that_its_model_predicts(view, mixed_classifier, mixed):
    X, y = mixed
    module = view.module
    names = view.categorical_names[2]
    new = X[:3].assign(city=["Kyiv", "Oslo", "Riga"], plan=[None, "gold", "plus"])
    rows = view.encode(new)
    np.testing.assert_array_equal(view.predict_proba(rows), mixed_classifier.predict_proba(new))
    np.testing.assert_allclose(module(torch.tensor(rows)), view.predict_proba(rows), atol=1e-10)
    assert names[int(rows[0, 2])].startswith("Kyiv")
    np.testing.assert_array_equal(view.encode(X), view.data)

    X["plan"] = pd.Categorical(["a", "b"] * 199 + ["a", "c"])
    X = X[["age", "plan"]]
    boosting = HistGradientBoostingClassifier(max_iter=5).fit(X[:300], y[:300])
    view = numeric_view(boosting, X[:300])
    np.testing.assert_array_equal(view.predict_proba(view.encode(X)), boosting.predict_proba(X))
    strict = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X[:300], y[:300])
    view = numeric_view(strict, X[:300])
    with pytest.raises(ValueError, match="unknown categories"):
        view.encode(X[-1:])
    assert view.categorical_names[1] == ["a", "b"]


def test_a_column_that_was_empty_in_training_may_fill_with_text(mixed, quick):
    X = mixed[0].assign(note=np.nan)
    model = PearClassifier(0, **quick).fit(X, mixed[1])
    view = numeric_view(model, X)
    new = X[:3].assign(note="late")
    np.testing.assert_array_equal(view.predict_proba(view.encode(new)), model.predict_proba(new))


@pytest.mark.filterwarnings("ignore:In X, column")
@pytest.mark.parametrize("kind", ["bare", "calibrated", "one-hot"])
def test_lime_gives_rare_and_unseen_levels_the_weight_of_lime_package(kind, quick):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(406, 2)), columns=["a", "b"])
    X["title"] = [f"job {n}" if n % 2 or n >= 400 else "abc"[n % 3] for n in range(406)]
    y = 3 * X.a + 2 * X.b + rng.logistic(size=406) > 0
    model = PearClassifier(0, **quick)
    if kind == "calibrated":
        model = CalibratedClassifierCV(model, cv=2)
    if kind == "one-hot":
        one_hot = OneHotEncoder(min_frequency=5, handle_unknown="infrequent_if_exist")
        model = make_pipeline(
            make_column_transformer((one_hot, ["title"]), remainder="passthrough"), model
        )
    view = numeric_view(model.fit(X[:400], y[:400]), X[:400])
    rows = view.encode(X[397:403])
    np.testing.assert_allclose(view.predict_proba(rows), model.predict_proba(X[397:403]))
    lime = LimeTabularExplainer(view.data, categorical_features=[2], random_state=0)
    # Each row has samples of its own, so it takes many to bring their noise under the tolerance.
    found = [lime.explain_instance(row, view.predict_proba, num_samples=20_000) for row in rows]
    found = [dict(each.local_exp[1])[2] for each in found]
    package = Lime(backend="lime", n_samples=20_000)
    expected = explain(model, X[397:403], package, background=X[:400]).values[:, 2]
    np.testing.assert_allclose(found, expected, atol=0.025)
    assert np.ptp(np.delete(expected, 1)) < 0.025  # these rows' titles are all rare or unseen


def test_shaps_exact_and_permutation_explainers(view, mixed_classifier, mixed):
    X = mixed[0]
    rows = np.flatnonzero(X.isna().any(axis=1))[:4]
    expected = explain(
        mixed_classifier, X.iloc[rows], Shap(method="exact"), background=X[:30]
    ).values
    for kind, tolerance in [(shap.ExactExplainer, 1e-9), (shap.PermutationExplainer, 0.03)]:
        found = kind(view.predict_proba, view.data[:30])(view.data[rows], silent=True)
        np.testing.assert_allclose(found.values[..., 1], expected, atol=tolerance)


def test_lime(view, mixed_classifier, mixed):
    lime = LimeTabularExplainer(
        view.data,
        categorical_features=view.categorical_features,
        categorical_names=view.categorical_names,
        random_state=0,
    )
    for row, expected in enumerate(explain(mixed_classifier, mixed[0][:3], "lime").values):
        found = dict(lime.explain_instance(view.data[row], view.predict_proba).local_exp[1])
        np.testing.assert_allclose([found[j] for j in range(6)], expected, atol=0.05)


def test_gradient_packages(view, mixed_classifier, mixed):
    X = mixed[0]
    rows = torch.tensor(view.encode(X.dropna()[:5]), requires_grad=True)
    slopes = torch.autograd.grad(view.module(rows)[:, 1].sum(), rows)[0].numpy()
    expected = explain(mixed_classifier, X.dropna()[:5], "grad").values
    np.testing.assert_allclose(
        slopes[:, :2] * X.iloc[:, :2].std(ddof=0).to_numpy(), expected[:, :2], atol=1e-9
    )
    start = torch.tensor(view.encode(X.dropna()[5:6]))
    _, missed = IntegratedGradients(view.module).attribute(
        rows, start, 1, n_steps=3000, return_convergence_delta=True
    )
    assert missed.abs().max() < 0.02
    sampled = shap.GradientExplainer(view.module, torch.tensor(view.data[:100])).shap_values(
        rows.detach(), 400, rseed=0
    )
    exact = explain(mixed_classifier, X.dropna()[:5], background=X[:100]).values
    assert np.corrcoef(sampled[..., 1].ravel(), exact.ravel())[0, 1] > 0.9


def test_pipelines_and_other_models(numbers, mixed, quick):
    X = np.where(np.arange(2000).reshape(400, 5) % 7 == 0, np.nan, numbers[0])
    pear = PearRegressor(0, loss="poisson", **quick)
    model = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), pear).fit(
        X, numbers[2]
    )
    view = numeric_view(model, X)
    assert not hasattr(view, "predict_proba")
    np.testing.assert_allclose(view.module(torch.tensor(view.data))[:, 0], model.predict(X))
    assert (
        numeric_view(make_pipeline(PCA(3), pear).fit(numbers[0], numbers[2]), numbers[0]).module
        is None
    )
    X = mixed[0].astype({"city": "category"})
    boosting = HistGradientBoostingClassifier(max_iter=5).fit(X, mixed[1])
    view = numeric_view(boosting, X)
    np.testing.assert_array_equal(view.predict_proba(view.data), boosting.predict_proba(X))
    assert view.module is None


def test_the_module_takes_a_gap_that_the_table_did_not_have(view, mixed):
    rows = view.encode(mixed[0][:4].assign(age=np.nan))
    with pytest.warns(UserWarning, match="'age' has missing"):
        expected = view.predict_proba(rows)
    np.testing.assert_allclose(view.module(torch.tensor(rows)), expected, atol=1e-10)
    rows[rows == view.gap_values] = np.nan
    np.testing.assert_allclose(view.module(torch.tensor(rows)), expected, atol=1e-10)


def test_the_module_has_no_answer_for_a_gap_that_a_step_refuses(numbers, quick):
    X, _, y = numbers
    model = make_pipeline(SelectKBest(k=4), PearClassifier(0, **quick)).fit(X, y)
    view = numeric_view(model, X)
    found = view.module(torch.tensor(view.encode([X[0], [np.nan, *X[0, 1:]]])))
    np.testing.assert_allclose(found[:1], model.predict_proba(X[:1]))
    assert found[1].isnan().all()


def test_codes_follow_the_models_order_and_gaps(mixed, quick):
    X, y = mixed
    sizes = ["S", "M", "L"]
    X["size"] = pd.Categorical.from_codes(np.arange(400)[::-1] % 3, sizes, ordered=True)
    model = PearClassifier(0, **quick).fit(X, y)
    view = numeric_view(model, X[:3].assign(size=["L", "S", "L"], city=["Oslo", " Oslo ", " "]))
    assert view.categorical_names[6] == sizes
    assert view.categorical_names[2] == ["Oslo", "(missing)", "Lima", "Pune"]


def test_the_module_needs_no_float64_where_the_device_has_none(view, monkeypatch):
    assert _view_module.widest_float(torch.device("mps")) == torch.float32
    expected = view.predict_proba(view.data)
    module = view.module
    rows = torch.tensor(view.data, dtype=torch.float32)
    dtypes = set()

    class RecordDtypes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            dtypes.add(getattr(result, "dtype", None))
            return result

    monkeypatch.setattr(_view_module, "widest_float", lambda device: torch.float32)
    with RecordDtypes():
        found = module(rows)
    assert torch.float32 in dtypes and torch.float64 not in dtypes
    np.testing.assert_allclose(found, expected, atol=1e-4)
