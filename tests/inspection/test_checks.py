import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear.explainers import Explainer, Grad, Lime, Shap
from sklearn_pear.inspection import (
    AgreementMatrixDisplay,
    agreement_matrix,
    faithfulness,
    junk_feature_rate,
    linearity_error,
    reason_codes,
)
from sklearn_pear.metrics import feature_agreement


class ByPosition(Explainer):
    """Ignores the model: the later the column, the larger its attribution."""

    def attribute(self, function, X, reference, generator):
        return X.new_ones(len(X), reference.n_columns).cumsum(dim=1)


class Square(RegressorMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return X[:, 0] ** 2


@pytest.fixture
def linear():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
    return LinearRegression().fit(X, X @ [4, 2, -1, 0]), X


def test_agreement_matrix(classifier, numbers):
    X = numbers[0][:20]
    explainers = {"mine": Grad(), "lime": Lime(n_samples=200), "shap": "shap"}
    matrix = agreement_matrix(classifier, X, explainers=explainers, metric="feature_agreement", k=4)
    assert list(matrix) == list(matrix.index) == list(explainers)
    expected = feature_agreement(explain(classifier, X, "grad"), explain(classifier, X), k=4)
    assert matrix.loc["mine", "shap"] == matrix.loc["shap", "mine"] == expected
    assert matrix.loc["mine", "mine"] == 1 > matrix.loc["lime", "lime"]
    with pytest.raises(ValueError, match="takes no k; got k=2"):
        agreement_matrix(classifier, X, k=2)


def test_agreement_matrix_averages_a_regressors_outputs(numbers, quick):
    X = numbers[0]
    model = PearRegressor(**quick).fit(X, X[:, :2])
    each = [agreement_matrix(model, X[:5], target=target) for target in (0, 1, None)]
    np.testing.assert_allclose((each[0] + each[1]) / 2, each[2])


def test_matrix_display(classifier, numbers, quick):
    X, _, y = numbers
    name = r"$x_1$ \cost"
    display = AgreementMatrixDisplay.from_estimator(
        PearClassifier(**quick).fit(X, y),
        X[:5],
        before=classifier,
        explainers={"shap": "shap", name: "grad", "intgrad": "intgrad"},
    )
    display.figure_.canvas.draw()
    before, after = display.ax_
    labels = [label.get_text() for label in after.get_yticklabels()]
    assert labels == [r"\$x_1\$ \cost", "intgrad", "shap"]
    assert (before.get_title(), after.get_title()) == ("λ = 0", "λ = 0.5")
    assert {tuple(np.round(p.get_center()) + 0) for p in after.patches} == {(0, 1), (1, 0)}
    assert not before.patches
    for text in (after.title, after.xaxis.label):
        assert all(display.figure_.bbox.contains(*p) for p in text.get_window_extent().corners())
    assert display.text_[0, 2].get_text() == f"{display.matrix.loc[name, 'shap']:.2f}"


def test_matrix_display_from_numbers():
    ax = plt.subplots()[1]
    display = AgreementMatrixDisplay([[1, -0.2], [-0.2, 1]]).plot(ax)
    assert display.ax_ is ax and display.im_.get_clim() == (-0.2, 1)
    with pytest.raises(ValueError, match="square"):
        AgreementMatrixDisplay(np.ones((2, 3))).plot()


def test_reason_codes(linear):
    model, X = linear
    rows = pd.DataFrame([[1, 3, 1, 9], [-1, -1, -2, 9], [0, 0, 1, 1]], [7, 8, 9], list("abcd"))
    zero = X[:1] * 0
    codes = reason_codes(model, rows, explainers=["shap", ByPosition()], k=2, background=zero)
    assert codes.loc[7].tolist()[:-1] == pytest.approx(["high", "b", 3, 6, "a", 1, 4, False])
    assert codes.loc[8, ["reason_1", "value_1"]].tolist() == ["c", -2]
    assert codes.loc[8, ["reason_2", "value_2", "contribution_2"]].isna().all()
    assert pd.isna(codes.loc[9, "reason_1"])
    same = reason_codes(model, rows, explainers=["shap", Shap(method="kernel")], background=zero)
    assert same.agreed.all()


def test_reason_codes_push_towards_the_chosen_class(mixed_classifier, mixed):
    X = mixed[0]
    lima = X[(X.city == "Lima") & X.age.between(45, 55)]
    codes = reason_codes(mixed_classifier, lima, k=1, target="yes")
    assert set(zip(codes.reason_1, codes.value_1, codes.agreed, strict=True)) == {
        ("city", "Lima", True)
    }
    assert "city" not in set(reason_codes(mixed_classifier, lima, k=1, target="no").reason_1)
    with pytest.raises(ValueError, match=r"\['grad'\] give slopes"):
        reason_codes(mixed_classifier, lima, explainers=["shap", "grad"])


def test_faithfulness(linear):
    model, X = linear
    zero = X[:1] * 0
    result = faithfulness(model, X, ByPosition(), k=2, background=zero)
    assert result.top == pytest.approx(X.c.abs().mean())
    assert result.others == pytest.approx((4 * X.a + 2 * X.b).abs().mean())
    assert result.score < 0.3 and faithfulness(model, X, k=2, background=zero).score > 0.85


def test_junk_feature_rate(linear, mixed, quick):
    model, X = linear
    y = model.predict(X)
    assert dict(junk_feature_rate(model, X, y)) == {"rate": 0, "chance": 0.5}
    result = junk_feature_rate(model, X.to_numpy(), y, ByPosition(), k=4, n_junk=1)
    assert dict(result) == {"rate": 0.25, "chance": 0.2}
    several = junk_feature_rate(model, X, y, ["shap", ByPosition()])
    assert several.rate == {"shap": 0, "ByPosition": 1}
    assert (
        junk_feature_rate(PearClassifier(random_state=0), *mixed, "grad_x_input", k=2).rate < 0.15
    )
    dropping = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), model)
    with pytest.raises(ValueError, match="drops the 4 appended columns"):
        junk_feature_rate(dropping, X, y)


def test_linearity_error(numbers, mixed_classifier, mixed):
    X, _, y = numbers
    assert linearity_error(LogisticRegression(max_iter=500).fit(X, y), X, n_planes=5) < 1e-8
    corners = np.array([[0.0, 0], [1, 0], [0, 1]])
    grid = np.array([(i, j) for i in range(11) for j in range(11 - i)]) / 10
    values = grid[:, 0] ** 2
    expected = np.abs(LinearRegression().fit(grid, values).predict(grid) - values).mean()
    model = Square().fit(corners)
    assert linearity_error(model, corners, n_planes=3) == pytest.approx(expected)
    relative = expected / np.abs(values - values.mean()).mean()
    assert linearity_error(model, corners, n_planes=3, relative=True) == pytest.approx(relative)
    assert 0 < linearity_error(mixed_classifier, mixed[0], n_planes=20, relative=True) < 1


@pytest.mark.parametrize(
    "function", [explain, agreement_matrix, reason_codes, faithfulness, linearity_error]
)
def test_progress_on_request(function, classifier, numbers, capsys):
    function(classifier, numbers[0][:3])
    assert capsys.readouterr() == ("", "")
    function(classifier, numbers[0][:3], verbose=True)
    assert "100%" in capsys.readouterr().err


def test_reasons_can_be_grouped_cut_off_and_disputed(linear):
    model, X = linear
    row = pd.DataFrame([[1, 3, -0.5, 9]], columns=list("abcd"))  # pushes 4, 6, 0.5 and 0
    options = {"background": X[:1] * 0, "explainers": ["shap", ByPosition()]}
    codes = reason_codes(model, row, groups={"Both": ["a", "c"], "Only b": "b"}, **options).iloc[0]
    assert codes[["reason_1", "reason_2", "value_2"]].tolist() == [
        "Only b",
        "Both",
        {"a": 1, "c": -0.5},
    ]
    assert codes.contribution_2 == pytest.approx(4.5)
    kept = [reason_codes(model, row, min_share=s, **options).reason_3[0] for s in (0.04, 0.05)]
    assert kept[0] == "c" and pd.isna(kept[1])
    codes = reason_codes(model, row, k=2, **options)
    assert codes.columns[-1] == "disputed"
    assert codes.disputed[0] == "ByPosition: d (#1), c (#2) instead of b (#1), a (#2)"
    alone = reason_codes(model, row, explainers="shap", background=X[:1] * 0)
    assert alone.agreed.isna().all() and alone.disputed.isna().all()
    for groups, message in [
        ({"x": "e"}, "'e', which is not"),
        ({"x": "a", "y": ["a"]}, "two wordings"),
    ]:
        with pytest.raises(ValueError, match=message):
            reason_codes(model, row, groups=groups, **options)


def test_reason_agreement_is_the_share_of_agreed_rows(mixed_classifier, mixed):
    rows, options = (
        mixed[0][:60],
        {"k": 2, "background": mixed[0][:50], "explainers": ("shap", "lime", "grad_x_input")},
    )
    expected = reason_codes(mixed_classifier, rows, **options).agreed.mean()
    assert 0 < expected < 1
    assert make_agreement_scorer("reason_agreement", **options)(mixed_classifier, rows) == expected


def test_several_metrics_share_one_set_of_explanations(classifier, numbers):
    options = {"X": numbers[0][:10], "explainers": ["grad", "lime"]}
    both = agreement_matrix(
        classifier, metric=["rank_agreement", "rank_correlation"], k=2, **options
    )
    assert both["rank_agreement"].equals(
        agreement_matrix(classifier, metric="rank_agreement", k=2, **options)
    )
    assert both["rank_correlation"].equals(
        agreement_matrix(classifier, metric="rank_correlation", **options)
    )
