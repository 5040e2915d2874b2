"""Each linear response against the explainer itself, on a network whose weights were changed."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import SmoothGrad, _responses
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.explainers._responses import response_of
from sklearn_pear.nn._additive_part import AdditivePart

NAMES = ["grad", "grad_x_input", "smoothgrad", "intgrad", "intgrad_x_input"]
NAMES += ["shap", "lime", "lime_centered"]
# Each is a model and its explained output, which a regressor ignores.
LINEAR = [("identity link", "probability"), ("two classes", "log_odds")]
BENT = [
    ("two classes", "probability"),
    ("three classes", "probability"),
    ("three classes", "log_odds"),
    ("log link", "probability"),
]
# These compute what the explainer does. The others sample, or use fewer points.
EXACT = ["grad", "grad_x_input"]
N_ROWS = 30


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
def models(table):
    X, y = table
    options = {"hidden_layer_sizes": (16, 16), "background_size": 40, "random_state": 0}
    options["max_epochs"] = 10  # so that the layers train even if the teacher is additive
    return {
        "identity link": PearRegressor(0, **options).fit(X, np.column_stack([5 * y + 3, X.c - y])),
        "log link": PearRegressor(0, loss="gamma", **options).fit(X, np.exp(y / 3)),
        "two classes": PearClassifier(0, **options).fit(X, y > 1),
        "three classes": PearClassifier(0, **options).fit(X, np.digitize(y, [0, 1.5])),
    }


class Explained:
    """One explainer on a copy of a model: its linear response, and the real thing."""

    def __init__(self, model, X, name, output):
        self.model = deepcopy(model)
        # With the default number of samples, SmoothGrad's noise would hide an error.
        explainer = SmoothGrad(n_samples=600) if name == "smoothgrad" else resolve_explainer(name)
        self.arguments = X[:N_ROWS], explainer
        fitted = self.model._model
        self.network = fitted.module
        task = fitted.task
        # The rows are explained for different classes or outputs.
        targets = np.arange(N_ROWS) % task.n_outputs
        # Training explains a regressor's standardised target.
        self.unit = 1 if task.is_classifier else task.link.scale[targets, None]
        self.options = {"target": targets, "output": output}
        inputs = fitted.inputs
        encoded = torch.tensor(inputs.encoder.transform(inputs.read(X)), dtype=torch.float32)
        self.reference = replace(Reference.of(inputs), dtype=torch.float32)
        self.additive = AdditivePart(deepcopy(self.network), encoded)
        function = task.function(self.network, torch.tensor(targets), output, training=True)
        self.response = response_of(
            explainer,
            replace(function, training=False),
            encoded[:N_ROWS],
            self.reference,
            torch.Generator().manual_seed(0),
        )
        self.before = self.real_values()

    def real_values(self, seed=0):
        found = explain(self.model, *self.arguments, random_state=seed, **self.options)
        return found.values / self.unit

    def real_change(self, rises, shrinkage):
        self.additive.correct(self.network, rises, torch.tensor(shrinkage))
        return self.real_values() - self.before

    def across(self, change):
        """Less the part that only rescales a row, which no measure of agreement sees."""
        change = np.asarray(change)
        direction = self.before / np.linalg.norm(self.before, axis=1, keepdims=True)
        return change - direction * (change * direction).sum(axis=1, keepdims=True)


def error(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


def slope(found, expected):
    """It is 1 for an estimate that is noisy but has no bias."""
    return np.sum(found * expected) / np.sum(expected**2)


@pytest.fixture(autouse=True)
def large_budgets(monkeypatch):
    """The noise of a fit's few samples would hide a bias."""
    monkeypatch.setattr(_responses, "N_PATHS", 512)
    monkeypatch.setattr(_responses, "N_SAMPLES", 10_000)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("kind", "output"), LINEAR + BENT)
def test_a_response_predicts_how_its_explainer_changes(kind, output, name, models, table):
    explained = Explained(models[kind], table[0], name, output)
    is_linear = (kind, output) in LINEAR
    response, additive = explained.response, explained.additive
    values = response.values(explained.network)
    interactions = values - response.values(additive)
    by_ramp, by_score = response.to(additive.ramps)
    assert error(values, explained.before) < (1e-4 if name in EXACT else 0.15 if is_linear else 0.3)

    # Every ramp gets a random rise. Those of one curve add up, so each of them gets less.
    source = additive.ramps.source
    loadings = explained.network.loadings
    rises = torch.randn(len(source), len(loadings), generator=torch.Generator().manual_seed(1))
    rises *= 0.05 / source.bincount()[source, None].sqrt()
    change = by_ramp * (by_score @ (rises @ loadings).T)
    change = torch.zeros_like(values).index_add(1, explained.reference.column[source], change)
    real = explained.real_change(rises, 0.0)
    if is_linear:
        assert error(change, real) < (1e-3 if name in (*EXACT, "shap") else 0.12)
    change, real = explained.across(change), explained.across(real)
    assert error(change, real) < 0.35
    assert slope(change, real) == pytest.approx(1, abs=0.15)

    # The interactions lose a twentieth of their weight.
    change = explained.across(-0.05 * interactions)
    real = explained.across(explained.real_change(0 * rises, 0.05))
    assert np.linalg.norm(real) > 1e-4 * np.linalg.norm(explained.before)
    if name.startswith("lime"):
        # LIME sees interactions mostly through its kernel and its noise, which the response leaves
        # out. So the response has only part of this change, and what it lacks must be small.
        assert 0.25 < slope(change, real) < 1.2
        assert np.linalg.norm(change - real) < 0.15 * np.linalg.norm(0.05 * explained.before)
    else:
        assert slope(change, real) == pytest.approx(1, abs=0.1 if is_linear else 0.55)


@pytest.mark.parametrize("name", ["lime", "lime_centered"])
@pytest.mark.parametrize("kind", ["identity link", "two classes"])
def test_limes_noise_is_its_spread_over_seeds(kind, name, models, table, monkeypatch):
    # The noise is that of random samples, as the lime package draws them.
    monkeypatch.setattr(Cells, "draw_evenly", Cells.draw)
    explained = Explained(models[kind], table[0], name, "probability")
    noise = explained.response.noise(explained.response.values(explained.network))
    variance = np.var([explained.real_values(seed) for seed in range(8)], axis=0, ddof=1)
    assert noise.square().mean().sqrt() == pytest.approx(variance.mean() ** 0.5, rel=0.3)
