import numpy as np
import pytest
import torch
from captum import attr

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Explainer, Grad, GradXInput, IntGrad, Lime, Shap, SmoothGrad

NAMES = ["grad", "smoothgrad", "intgrad", "grad_x_input", "intgrad_x_input", "shap", "lime"]


@pytest.mark.parametrize("name", NAMES[:-1])
def test_closed_forms_of_a_linear_model(name, linear_regressor, numbers):
    model, coefficients = linear_regressor
    X = numbers[0]
    result = explain(model, X[:9], name, background=X[:30])
    centre = X[:30].mean(axis=0) if name == "shap" else X.mean(axis=0)
    expected = coefficients * (X.std(axis=0) if result.kind == "slope" else X[:9] - centre)
    np.testing.assert_allclose(result.values, np.broadcast_to(expected, (9, 5)), atol=0.02)
    if result.kind == "contribution":
        np.testing.assert_allclose(result.base_values, model.predict([centre])[0], atol=1e-3)


@pytest.mark.parametrize("output", ["logit", "log_odds", "probability"])
def test_match_captum(output, numbers, quick):
    X, signal, _ = numbers
    X = (X - X.mean(axis=0)) / X.std(axis=0) + 0.5
    y = np.digitize(signal, [-1, 1])
    model = PearClassifier(0.0, scaling=None, **quick).fit(X, y)

    def forward(points):
        logits = model.net_.module_(points)
        p = logits.softmax(dim=1)
        return {"logit": logits, "probability": p, "log_odds": (p / (1 - p)).log()}[output]

    rows, mean = torch.tensor(X[:12], requires_grad=True), torch.tensor(X.mean(axis=0))[None]
    target = y[:12].tolist()
    gradient = attr.Saliency(forward).attribute(rows, target=target, abs=False)
    cases = [(Grad(), gradient), (GradXInput(), gradient * (rows - mean))]
    for multiply in (False, True):
        theirs = attr.IntegratedGradients(forward, multiply_by_inputs=multiply)
        expected = theirs.attribute(rows, mean, target=target, n_steps=20)
        cases.append((IntGrad(n_steps=20, multiply_by_inputs=multiply), expected))
    for explainer, expected in cases:
        ours = explain(model, X[:12], explainer, target=target, output=output)
        np.testing.assert_allclose(ours.values, expected.detach(), atol=1e-6)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        tunnel = attr.NoiseTunnel(attr.Saliency(forward))
        expected = tunnel.attribute(rows, nt_samples=4000, stdevs=0.5, target=target, abs=False)
    ours = explain(
        model, X[:12], SmoothGrad(noise=0.5, n_samples=4000), target=target, output=output
    )
    assert np.abs(ours.values - expected.numpy()).max() < 0.06 * expected.abs().max()


def test_grad_is_the_finite_difference_of_what_is_served(classifier, numbers):
    X = numbers[0]
    steps = 1e-7 * np.diag(X.std(axis=0))
    differences = [
        classifier.predict_proba(X[:20] + step) - classifier.predict_proba(X[:20] - step)
        for step in steps
    ]
    expected = np.array(differences)[..., 1].T / 2e-7
    np.testing.assert_allclose(explain(classifier, X[:20], "grad").values, expected, atol=1e-6)


def test_textbook_intgrad_sums_to_the_output(classifier, numbers):
    X = numbers[0][:50]
    result = explain(classifier, X, "intgrad_x_input", output="log_odds")
    gap = classifier.decision_function(X) - result.base_values
    assert np.median(np.abs(result.values.sum(axis=1) / gap - 1)) < 0.005


@pytest.mark.parametrize("scaling", ["minmax", None])
def test_slopes_are_per_standard_deviation_whatever_the_scaling(scaling, numbers):
    X, signal, _ = numbers
    model = PearRegressor(0.0, module=torch.nn.Linear, scaling=scaling, max_epochs=1).fit(X, signal)
    expected = model.predict(np.diag(X.std(axis=0))) - model.predict(np.zeros((1, 5)))
    np.testing.assert_allclose(explain(model, X[:1], "grad").values[0], expected, 1e-3, 1e-4)


def test_slopes_of_categories_and_gaps_are_identified(mixed):
    X, y = mixed
    X = X[["age", "income", "city"]]
    model = PearRegressor(0.0, module=torch.nn.Linear, max_epochs=3, random_state=0)
    model.fit(X, (y == "yes") - 0.5)  # a target of one sign would get a floor
    slopes = explain(model, X, "grad").to_frame()
    for column, rows in [("city", X.index), ("income", X.index[X.income.isna()])]:
        # For a linear model: the effect of this row's value, less the average effect.
        effects = model.predict(X.iloc[[0] * len(X)].assign(**{column: X[column].to_numpy()}))
        np.testing.assert_allclose(
            slopes[column][rows], (effects - effects.mean())[rows], atol=1e-5
        )


@pytest.mark.parametrize(
    "explainer", [*NAMES, Shap(method="permutation"), Shap(method="kernel"), Lime(method="mask")]
)
def test_a_row_does_not_depend_on_its_batch(explainer, mixed_classifier, mixed, monkeypatch):
    X = mixed[0][:12]
    together = explain(mixed_classifier, X, explainer).to_frame()
    monkeypatch.setattr("sklearn_pear._explaining._subject.ROWS_PER_CHUNK", 5)
    for rows in (X[3:4], X.sample(frac=1, random_state=0)):
        apart = explain(mixed_classifier, rows, explainer).values
        np.testing.assert_allclose(apart, together.loc[rows.index], atol=1e-12)


@pytest.mark.parametrize("explainer", [*NAMES, Shap(method="permutation")])
def test_small_blocks_change_nothing(explainer, mixed_classifier, mixed, monkeypatch):
    X, background = mixed[0][:4], mixed[0][:5]
    whole = explain(mixed_classifier, X, explainer, background=background).values
    for module in ("_function", "_shap"):
        monkeypatch.setattr(f"sklearn_pear.explainers.{module}.BLOCK_ELEMENTS", 200)
    pieces = explain(mixed_classifier, X, explainer, background=background).values
    np.testing.assert_allclose(pieces, whole, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("bias", [-60, 60])
def test_a_confident_row_does_not_underflow(name, bias, numbers, quick):
    X, _, y = numbers
    model = PearClassifier(0.0, **quick).fit(X, y)
    model.net_.module_.layers[-1].bias.data[1] += bias
    assert model.predict_proba(X[:5]).max(axis=1).min() == 1
    assert np.all(explain(model, X[:5], name).values != 0)


class Occlusion(Explainer):
    def attribute(self, function, X, reference, generator):
        points = reference.mean.where(reference.membership, X[:, None])
        return function(X)[:, None] - function(points)


class OwnAutograd(Explainer):
    kind = "slope"

    def attribute(self, function, X, reference, generator):
        X.requires_grad_()
        return torch.autograd.grad(function(X).sum(), X, create_graph=True)[0] * reference.std


def test_own_explainers_explain_and_train(linear_regressor, classifier, numbers, mixed, quick):
    X, model = numbers[0][:70], linear_regressor[0]
    expected = explain(model, X, "grad_x_input").values
    np.testing.assert_allclose(explain(model, X, Occlusion()).values, expected, atol=1e-3)
    expected = explain(classifier, X, "grad").values
    np.testing.assert_allclose(explain(classifier, X, OwnAutograd()).values, expected, atol=1e-12)
    trained = PearClassifier(explainers=(Occlusion(), OwnAutograd()), early_stopping=True, **quick)
    assert 0 < trained.fit(*mixed).history_[-1]["valid_consensus_loss"] < 1


def test_own_explainer_with_the_wrong_shape(classifier, numbers):
    class Short(Explainer):
        def attribute(self, function, X, reference, generator):
            return X[:, :2]

    with pytest.raises(ValueError, match=r"shape \(3, 5\); got \(3, 2\)"):
        explain(classifier, numbers[0][:3], Short())


@pytest.mark.parametrize(
    ("explainer", "message"),
    [
        ("lme", "must be one of.*got 'lme'"),
        (Grad, "Explainer instance; got <class"),
        (Grad(unit="m"), "unit must.*got 'm'"),
        (IntGrad(n_steps=0), "n_steps must.*got 0"),
        (SmoothGrad(noise=-1), "noise must.*got -1"),
        (Shap(method="x"), "method must.*got 'x'"),
    ],
)
def test_bad_explainer(explainer, message, classifier, numbers):
    with pytest.raises(ValueError, match=message):
        explain(classifier, numbers[0][:3], explainer)


def test_intgrad_finds_a_steep_rise_between_its_points():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    # A third of the first column lies within 1e-4, and the target changes right there.
    X[:500, 0] = 0.7 + 1e-4 * rng.random(500)
    y = 3.0 * (X[:, 0] > 0.70005) + X[:, 1] * X[:, 2]
    model = PearRegressor(0, random_state=0).fit(X, y)
    rows = X[X[:, 0] > 1][:40]
    found = explain(model, rows, "intgrad_x_input")
    change = model.predict(rows) - found.base_values
    np.testing.assert_allclose(found.values.sum(axis=1), change, rtol=0.011, atol=0.005)
    assert np.median(found.values[:, 0]) == pytest.approx(3, abs=0.5)


def test_intgrad_through_curves_is_the_mean_of_gradients_on_the_line(classifier, numbers):
    X = numbers[0]
    steps = (np.arange(20_000)[:, None] + 0.5) / 20_000
    rows = X[:2].copy()
    rows[1, 0] = X[:, 0].mean()  # this column does not move, yet it has a slope
    for row, found in zip(rows, explain(classifier, rows, "intgrad").values, strict=True):
        line = X.mean(axis=0) + steps * (row - X.mean(axis=0))
        expected = explain(classifier, line, "grad").values.mean(axis=0)
        np.testing.assert_allclose(found, expected, atol=0.005 * np.abs(expected).max())
