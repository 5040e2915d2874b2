import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Lime, Shap

EXACT = Shap(method="exact")


class Opaque(pre.FunctionTransformer):
    """Changes nothing, but forces an explanation through predict."""

    def __init__(self):
        super().__init__(lambda X: X)

    def __sklearn_is_fitted__(self):
        return True


def served(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def package_shap(model, rows, background):
    return shap.ExactExplainer(lambda X: served(model, X), background)(rows).values


def affine_models(quick):
    pear = PearClassifier(0, **quick)
    scaled = make_pipeline(pre.StandardScaler(), pear)
    columns = make_column_transformer(
        (pre.RobustScaler(), [3, 0]),
        (pre.MinMaxScaler(), slice(0, 2)),
        ("drop", [4]),
        remainder="passthrough",
    )
    return {
        "one step": make_pipeline(pear),
        "nested": make_pipeline("passthrough", make_pipeline(pre.MaxAbsScaler()), scaled),
        "selector": make_pipeline(SelectKBest(k=3), pear),
        "columns": make_pipeline(columns, pear),
        "union": make_pipeline(make_union(pre.StandardScaler(), SelectKBest(k=1)), pear),
        "search": GridSearchCV(scaled, {"pearclassifier__consensus_lambda": [0, 0.5]}, cv=2),
        "target": TransformedTargetRegressor(
            PearRegressor(0, **quick), transformer=pre.MinMaxScaler((3, 9))
        ),
    }


@pytest.mark.parametrize(
    "name", ["one step", "nested", "selector", "columns", "union", "search", "target"]
)
def test_affine_wrappers_explain_what_is_served(name, numbers, quick):
    X, _, y = numbers
    model, rows = affine_models(quick)[name].fit(X, y), X[:4]
    steps = 1e-7 * np.diag(X.std(axis=0))
    slopes = np.array([served(model, rows + s) - served(model, rows - s) for s in steps]).T / 2e-7
    np.testing.assert_allclose(
        explain(FrozenEstimator(model), rows, "grad").values, slopes, atol=1e-6
    )
    ours = explain(model, rows, EXACT, background=X[:20]).values
    np.testing.assert_allclose(ours, package_shap(model, rows, X[:20]), atol=1e-10)
    saved = explain(model, rows)
    np.testing.assert_allclose(saved.base_values + saved.values.sum(axis=1), served(model, rows))


@pytest.mark.parametrize("encoder", [{}, {"drop": "first"}, {"max_categories": 2}])
def test_a_column_transformer_answers_in_the_users_columns(encoder, mixed, quick):
    X, y = mixed
    X = X.astype({"visits": float})
    numeric = make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())
    columns = make_column_transformer(
        (pre.OneHotEncoder(**encoder), ["plan", "city", "member"]),
        (numeric, make_column_selector(dtype_include="number")),
    )
    model = make_pipeline(columns, PearClassifier(0, **{**quick, "max_epochs": 8})).fit(X, y)
    through_predict = make_pipeline(Opaque(), model)
    rows = pd.concat([X[:4], X[X.visits.isna()][:2]])
    expected = explain(through_predict, rows, EXACT, background=X[:20])
    found = explain(model, rows, EXACT, background=X[:20])
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), atol=1e-10)
    assert list(found.to_frame()) == list(X)

    lime = Lime(n_samples=40_000)
    expected = explain(through_predict, rows, lime, background=X).values
    # Categories that the encoder merges are one category to LIME, as the docs say.
    compared = X.columns != ("city" if "max_categories" in encoder else "")
    for background in (None, X):
        found = explain(model, rows, lime, background=background).values
        np.testing.assert_allclose(found[:, compared], expected[:, compared], atol=0.02)
    intgrad = explain(model, rows, "intgrad_x_input")
    np.testing.assert_allclose(
        intgrad.base_values + intgrad.values.sum(1), served(model, rows), atol=5e-3
    )
    reordered = explain(model, rows.iloc[:, ::-1], "intgrad_x_input")
    np.testing.assert_allclose(reordered.values[:, ::-1], intgrad.values, atol=1e-12)


def test_one_hot_slopes_equal_those_of_a_frame_passed_straight_in(mixed):
    X, y = mixed[0][["age", "plan", "city"]].dropna(), mixed[0].dropna(subset="city").age
    columns = make_column_transformer(("passthrough", ["age"]), remainder=pre.OneHotEncoder())
    options = {"module": nn.Linear, "scaling": None, "max_epochs": 1, "random_state": 0}
    direct = PearRegressor(0.0, **options).fit(X, y)
    piped = make_pipeline(columns, PearRegressor(0.0, **options)).fit(X, y)
    np.testing.assert_allclose(explain(piped, X, "grad").values, explain(direct, X, "grad").values)


@pytest.mark.parametrize(
    ("wrap", "obstacle"),
    [
        (lambda q: make_pipeline(PCA(4), PearClassifier(0, **q)), "PCA.*space='network'"),
        (
            lambda q: make_pipeline(pre.MinMaxScaler(clip=True), PearClassifier(0, **q)),
            "MinMaxScaler",
        ),
        (lambda q: CalibratedClassifierCV(PearClassifier(0, **q), cv=2), "calibrator"),
        (
            lambda q: TransformedTargetRegressor(
                PearRegressor(0, **q), func=np.log1p, inverse_func=np.expm1
            ),
            "non-linear target",
        ),
        (lambda q: make_pipeline(pre.StandardScaler(), LogisticRegression()), "LogisticRegression"),
        (lambda q: HistGradientBoostingClassifier(max_iter=5), "not a Pear network"),
    ],
)
def test_other_models_take_lime_and_shap(wrap, obstacle, numbers, quick):
    X, _, y = numbers
    model, rows = wrap(quick).fit(X, y), X[:3]
    ours = explain(model, rows, EXACT, background=X[:20]).values
    np.testing.assert_allclose(ours, package_shap(model, rows, X[:20]), atol=1e-10)
    lime, package = (explain(model, rows, n, background=X).values for n in ("lime", "lime_package"))
    np.testing.assert_allclose(lime, package, atol=0.06)
    for explainer, background in [("grad", X), ("shap", None)][: 1 + (obstacle != "calibrator")]:
        with pytest.raises(ValueError, match=obstacle) as caught:
            explain(model, rows, explainer, background=background)
        assert "'lime' or 'shap' with background=" in str(caught.value)


def test_network_space(numbers, quick):
    X, _, y = numbers
    model = make_pipeline(PCA(3), PearClassifier(0, **quick)).fit(X, y)
    expected = explain(model[-1], model[0].transform(X[:3]), "grad").values
    np.testing.assert_array_equal(explain(model, X[:3], "grad", space="network").values, expected)


@pytest.mark.parametrize("name", ["shap", "lime", "shap_package", "lime_package"])
def test_any_model_with_text_and_gaps(name, as_frame, mixed):
    X, y = mixed
    X = as_frame(
        X[["age", "income", "city"]].astype({"city": "category"}).assign(n=X.visits.astype(float))
    )
    model = HistGradientBoostingClassifier(max_iter=15).fit(X, y)
    result = explain(model, X[:8], name, background=X[:60])
    if name.startswith("shap"):
        total = served(model, X[:60]).mean() + result.values.sum(axis=1)
        np.testing.assert_allclose(total, served(model, X[:8]))
    else:
        # The label rises with age, so LIME's sign says in which half of the ages a row lies.
        ages = mixed[0].age
        outer = ~ages[:8].between(*ages[:60].quantile([0.25, 0.75]))
        assert (np.sign(result.values[outer, 0]) == np.sign(ages[:8][outer] - 50)).all()
    assert set(result.to_frame().abs().mean().nlargest(2).index) == {"age", "city"}


def test_lime_keeps_numeric_codes_whole(numbers):
    X, _, y = numbers
    X = np.column_stack([np.digitize(X[:, 0], [-1, 0, 1]), X[:, 1:3]])
    columns = make_column_transformer((pre.OneHotEncoder(), [0]), remainder=pre.StandardScaler())
    model = make_pipeline(columns, LogisticRegression()).fit(X, y)
    effects, shares = model[-1].coef_[0, :4], np.bincount(X[:, 0].astype(int)) / len(X)
    expected = effects[3] - np.average(effects[:3], weights=shares[:3])
    found = explain(model, [[3, 50, 1]], "lime", output="log_odds", background=X).values[0, 0]
    assert found == pytest.approx(expected, rel=0.05)


def test_targets(numbers, quick):
    X, signal, _ = numbers
    labels = np.array(["low", "mid", "high"])[np.digitize(signal, [-1, 1])]
    model, rows = PearClassifier(0, **quick).fit(X, labels), X[:6]
    assert explain(model, rows).target.tolist() == model.predict(rows).tolist()
    result = explain(model, rows, target=labels[:6])
    expected = model.predict_proba(rows)[range(6), np.searchsorted(model.classes_, labels[:6])]
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), expected)
    with pytest.raises(ValueError, match="got 'top'"):
        explain(model, rows, target="top")

    model = PearRegressor(0, **quick).fit(X, X[:, :2])
    with pytest.raises(ValueError, match=r"pick one of the outputs \[0, 1\]"):
        explain(model, rows)
    result = explain(model, rows, target=[0, 1] * 3)
    expected = model.predict(rows)[range(6), [0, 1] * 3]
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), expected)


def test_what_cannot_be_explained(numbers):
    X, _, y = numbers
    with pytest.raises(NotFittedError):
        explain(PearClassifier(), X)
    with pytest.raises(ValueError, match="no predict_proba"):
        explain(LinearSVC().fit(X, y), X, background=X)
    model = LogisticRegression(max_iter=500).fit(X, y)
    with pytest.raises(ValueError, match="output='logit'"):
        explain(model, X, background=X, output="logit")
    with pytest.raises(ValueError, match="background must have the columns"):
        explain(model, X, background=X[:, :3])


def test_to_shap_feeds_shaps_plots(mixed, quick):
    X, y = mixed
    X = X.rename(columns={"age": r"$x_1$ \cost{", "plan": "plan in $"})
    X["plan in $"] = X["plan in $"].cat.rename_categories(["$^", "$_"])
    model = PearClassifier(0, **quick).fit(X, y)
    converted = explain(model, X[:10]).to_shap()
    shap.plots.waterfall(converted[0], show=False)
    plt.gcf().canvas.draw()
    assert any(r"\$x_1\$" in label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    plt.figure()
    shap.plots.beeswarm(converted, show=False)
    plt.gcf().canvas.draw()
    with pytest.raises(ValueError, match="need contributions"):
        explain(model, X[:2], "grad").to_shap()
