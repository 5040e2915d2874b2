"""Each linear response against the explainer itself, on a network whose effects were rescaled."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._training._linearisation import BACKGROUND_ROWS
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._gradients import TOLERANCE
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.explainers._responses import N_PIECES, response_of
from sklearn_pear.nn._partial_dependence import make_grids
from sklearn_pear.nn._rescaling import Bands

EXACT = ["grad", "grad_x_input"]
INTEGRATED = ["intgrad", "intgrad_x_input"]
SAMPLED = ["smoothgrad", "shap", "lime", "lime_centered"]
# Each is a model and its explained output, which a regressor ignores.
LINEAR = [("identity link", "probability"), ("two classes", "log_odds")]
BENT = [
    ("two classes", "probability"),
    ("three classes", "probability"),
    ("three classes", "log_odds"),
    ("log link", "probability"),
]
N_ROWS = 30
N_DRAWS = 4
FLOAT32 = 1e-4


@pytest.fixture(scope="module")
def table():
    """Numbers, a category and a flag, with missing values, a bend and an interaction."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["a", "b", "c"])
    X["city"] = rng.choice(["Oslo", "Lima", "Pune"], 500, p=[0.5, 0.3, 0.2])
    X["flag"] = rng.random(500) < 0.3
    signal = X.a + X.b.abs() + X.a * X.c + (X.city == "Lima") - X.flag
    for column in ("b", "city"):
        X.loc[rng.random(500) < 0.2, column] = None
    assert X[:N_ROWS].isna().sum()[["b", "city"]].min() > 1
    return X, signal + rng.normal(size=500)


@pytest.fixture(scope="module")
def rescaled(table):
    X, y = table
    options = {"hidden_layer_sizes": (16, 16), "background_size": 40, "random_state": 0}
    options["max_epochs"] = 10  # so that the layers train even if the teacher is additive
    models = {
        "identity link": PearRegressor(0, **options).fit(X, np.column_stack([5 * y + 3, X.c - y])),
        "log link": PearRegressor(0, loss="gamma", **options).fit(X, np.exp(y / 3)),
        "two classes": PearClassifier(0, **options).fit(X, y > 1),
        "three classes": PearClassifier(0, **options).fit(X, np.digitize(y, [0, 1.5])),
    }
    with torch.no_grad():
        return {kind: Rescaled(model, X) for kind, model in models.items()}


class Rescaled:
    """A model's real and linearised attributions, for any factors and interaction weight."""

    def __init__(self, model, X):
        fitted = model._model
        self.task = fitted.task
        self.encoded = fitted.inputs.encoder.transform(fitted.inputs.read(X))
        self.X = torch.tensor(self.encoded[:N_ROWS], dtype=torch.float32)
        self.reference = replace(Reference.of(fitted.inputs), dtype=torch.float32)
        self.network = fitted.module
        grids = make_grids(self.network, self.reference, self.encoded)
        is_tied = self.task.is_classifier and self.task.n_outputs > 2
        rows = torch.tensor(self.encoded, dtype=torch.float32)
        self.bands = Bands(self.network, self.reference, grids, rows, is_tied)
        generator = torch.Generator().manual_seed(1)
        shape = self.bands.projections.shape[:3]
        by_column = torch.tensor([-0.3, 0.3, 0.3, -0.3, 0.3])[:, None, None]
        self.factors = 1 + by_column + 0.2 * torch.randn(shape, generator=generator).clamp(-1, 1)

    def arguments(self, network, output, seed, n_background):
        """The rows are explained for different classes or outputs, against new background rows."""
        targets = torch.arange(N_ROWS) % self.task.n_outputs
        function = self.task.function(network, targets, output, training=True)
        background = np.random.default_rng(seed).permutation(self.encoded)[:n_background]
        reference = self.reference.with_background(background)
        generator = torch.Generator().manual_seed(seed)
        return replace(function, training=False), self.X, reference, generator

    def real(self, name, output, seed, factors, weight, n_background=100):
        """As a reviewer has them: LIME draws plain random samples, as the package does."""
        arguments = self.arguments(self.bands.rescaled(factors, weight), output, seed, n_background)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Cells, "draw_evenly", Cells.draw)
            return resolve_explainer(name).attribute(*arguments).numpy()

    def linearised(self, name, output, seed):
        """With a fit's budgets: the values, the change by `factors`, and the interactions."""
        arguments = self.arguments(self.network, output, seed, BACKGROUND_ROWS)
        response = response_of(resolve_explainer(name), *arguments)
        values = response.values(self.network)
        by_unit, by_score = response.jacobian(self.bands)
        by_component = (self.bands.by_column(by_unit) * (self.factors - 1)).sum(dim=3)
        change = (by_component * (by_score @ self.bands.loadings.T)[:, None]).sum(dim=2)
        interactions = values - response.values(self.bands.additive())
        return values.numpy(), change.numpy(), interactions.numpy()


def directions(values):
    """No measure of agreement sees the size of a row."""
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def distance(a, b):
    return np.sqrt(np.square(a - b).sum(axis=-1).mean())


def assert_within_sampling_error(found, expected):
    """Both hold independent draws. Their bias may be no larger than the noise of one of each."""
    noise = np.sqrt((found.var(axis=0, ddof=1) + expected.var(axis=0, ddof=1)).sum(axis=-1).mean())
    assert distance(found, expected) < np.hypot(noise, noise)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", EXACT + INTEGRATED)
@pytest.mark.parametrize(("kind", "output"), LINEAR + BENT)
def test_gradients_have_their_explainers_values(kind, output, name, rescaled):
    model = rescaled[kind]
    found = model.linearised(name, output, 0)[0]
    expected = model.real(name, output, 0, torch.ones_like(model.factors), 1.0)
    # The midpoint rule is off by at most half a piece times the gradient's total variation. That is
    # twice the size of a gradient that rises and falls along the line, as a sigmoid's does.
    limit = FLOAT32 if name in EXACT else 1 / N_PIECES
    assert distance(found, expected) < limit * distance(expected, 0)


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize(("kind", "output"), LINEAR + BENT)
def test_sampled_values_are_their_explainers_within_sampling_error(kind, output, name, rescaled):
    model = rescaled[kind]
    seeds = range(N_DRAWS)
    values, change, interactions = np.stack([model.linearised(name, output, s) for s in seeds], 1)
    ones = torch.ones_like(model.factors)
    cases = [(values, ones, 1.0)]
    if (kind, output) in LINEAR:
        cases.append((values + change - interactions / 2, model.factors, 0.5))
    for found, *rescaling in cases:
        expected = np.array([model.real(name, output, N_DRAWS + s, *rescaling) for s in seeds])
        assert_within_sampling_error(directions(found), directions(expected))


@pytest.mark.parametrize("name", [*EXACT, *INTEGRATED, "shap"])
@pytest.mark.parametrize(("kind", "output"), LINEAR)
def test_without_a_link_the_response_to_the_factors_is_exact(kind, output, name, rescaled):
    model = rescaled[kind]
    before, after = (
        model.real(name, output, 0, factors, 1.0, BACKGROUND_ROWS)
        for factors in (torch.ones_like(model.factors), model.factors)
    )
    change = model.linearised(name, output, 0)[1]
    limit = TOLERANCE if name in INTEGRATED else FLOAT32  # that of the explainer's own integral
    assert distance(change, after - before) < limit * distance(before, 0)


@pytest.mark.parametrize("name", ["grad", "intgrad", "shap", "lime"])
@pytest.mark.parametrize(("kind", "output"), BENT)
def test_through_a_link_the_response_has_most_of_the_change(kind, output, name, rescaled):
    """It leaves out the change of the link's slope, so its error is not one of sampling."""
    model = rescaled[kind]
    before, after = (
        model.real(name, output, 0, factors, 1.0, BACKGROUND_ROWS)
        for factors in (torch.ones_like(model.factors), model.factors)
    )
    found = before + model.linearised(name, output, 0)[1]
    found, before, after = map(directions, (found, before, after))
    assert distance(found, after) < distance(before, after) / 2
