"""Each shortcut through a network with several curves per column, against the plain way."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sklearn_pear import PearClassifier, explain
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear.explainers import Grad, IntGrad, Lime, Shap, SmoothGrad
from sklearn_pear.explainers._model import PlainModel
from sklearn_pear.explainers._shap import _ridge_inverse


@pytest.fixture(scope="module", params=[None, {"age": 1}], ids=["free", "constrained"])
def bent(request, _mixed):
    """Its weights are shaken, so that every curve matters."""
    model = PearClassifier(
        0, hidden_layer_sizes=(8, 8), monotonic_cst=request.param, max_epochs=2, random_state=0
    )
    network = model.fit(*_mixed).net_.module_
    assert len(network.curves.parents)
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    return model


def first_batch(model, rows, output):
    subject = prepare(model, rows, output, None, "input")
    _, X, function = next(subject.batches(np.ones(len(rows), dtype=int)))
    return function, X, subject.reference


@pytest.mark.parametrize("output", ["log_odds", "probability"])
@pytest.mark.parametrize("explainer", [Grad(), IntGrad(), SmoothGrad(), Shap()], ids=repr)
def test_values_and_their_gradients_are_those_of_autograd(explainer, output, bent, mixed):
    function, X, reference = first_batch(bent, mixed[0][:10], output)
    network = function.model
    found = []
    for model in (network, PlainModel(network)):
        training = replace(function, model=model, training=True, perceptron=None)
        values = explainer.attribute(training, X, reference, torch.Generator().manual_seed(0))
        loss = values.square().sum()
        by_weight = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        found.append([values, *by_weight])
    for fast, plain in zip(*found, strict=True):
        torch.testing.assert_close(fast, plain, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (6, 5, 4), "teacher": "auto"},
        {"monotonic_cst": {"age": 1}, "lr": 0.1},
        {"hidden_layer_sizes": ()},
        {"activation": "tanh", "recipe": "paper"},
        {"is_additive": True},
    ],
    ids=str,
)
def test_mixing_first_layer_sums_is_mixing_the_rows(options, mixed, quick):
    options = {**quick, **options}
    is_additive = options.pop("is_additive", False)
    model = PearClassifier(0, **options).fit(*mixed)
    if is_additive:
        model.net_.module_.layers[-1].weight.data.zero_()
    function, X, reference = first_batch(model, mixed[0][:3], "log_odds")
    assert bool(function.perceptron.layers) == (
        not is_additive and options["hidden_layer_sizes"] != ()
    )
    plain = replace(function, model=PlainModel(function.model), perceptron=None)
    for explainer in (Shap(), Shap(method="permutation"), Lime(method="mask")):
        with torch.no_grad():
            found, expected = (
                explainer.attribute(each, X, reference, torch.Generator().manual_seed(0))
                for each in (function, plain)
            )
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-12)


def test_integrated_gradients_are_complete(bent, mixed):
    rows = mixed[0][:40]
    found = explain(bent, rows, "intgrad_x_input", output="log_odds")
    change = bent.decision_function(rows) - found.base_values
    np.testing.assert_allclose(found.values.sum(axis=1), change, rtol=0.011, atol=0.002)


def test_the_inverse_for_a_gpu_is_the_pseudo_inverse():
    rng = np.random.default_rng(0)
    for n_subsets in (5, 200):  # too few to tell the columns apart, and plenty
        design = 1.0 * (rng.random((n_subsets, 12)) < 0.5)
        design -= design.mean(axis=1, keepdims=True)
        found = _ridge_inverse(torch.tensor(design, dtype=torch.float32))
        np.testing.assert_allclose(found, np.linalg.pinv(design), atol=2e-3)
