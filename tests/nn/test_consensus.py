"""`keep_effects` and `consensus_focus` in the loss, on attributions that are set by the test."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from sklearn_pear.explainers import Explainer
from sklearn_pear.nn import ConsensusLoss
from sklearn_pear.nn._consensus import (
    FIRST_REASON_TEMPERATURE,
    TOP_WEIGHT,
    first_reason_disagreement,
    leading_reasons_disagreement,
    reason_disagreement,
)

N_ROWS = 400
SIZES = np.array([1.6, 1.4, 1.2, 1.0, 0.8, 0.6])


class Scaled(Explainer):
    """Set values, times the exponential of the module's weight for each column."""

    kind = "slope"

    def __init__(self, values, module):
        self.values = values
        self.module = module

    def attribute(self, function, X, reference, generator):
        return self.values * self.module.weight.exp()


def term_and_gradient(**options):
    """The consensus term, and its gradient in the logarithm of each column's size."""
    rng = np.random.default_rng(0)
    noisy = SIZES * rng.lognormal(sigma=0.4, size=(2, N_ROWS, len(SIZES)))
    module = nn.utils.skip_init(nn.Linear, len(SIZES), 1, bias=False).double()
    nn.init.zeros_(module.weight)
    X = torch.tensor(rng.normal(size=noisy.shape[1:]))
    pair = [Scaled(torch.tensor(values), module) for values in noisy]
    criterion = ConsensusLoss(1, explainers=pair, **options)
    loss = criterion(module(X), X[:, :1], module=module, X=X)
    loss.backward()
    return loss.item(), module.weight.grad[0].numpy()


def test_a_free_term_gains_by_pushing_the_columns_sizes_apart():
    _, gradient = term_and_gradient()
    assert gradient[0] < -0.02
    assert gradient[-1] > 0.02


def test_keeping_effects_removes_that_gain_and_leaves_the_value():
    free, free_gradient = term_and_gradient()
    held, held_gradient = term_and_gradient(keep_effects=True)
    assert held == pytest.approx(free, rel=1e-12)
    assert np.linalg.norm(held_gradient) < 0.2 * np.linalg.norm(free_gradient)


def test_a_listed_column_gets_no_gradient():
    _, gradient = term_and_gradient(keep_effects=[0, 5])
    assert gradient[[0, 5]].tolist() == [0, 0]
    assert np.abs(gradient[1:5]).min() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_effects": [6]}, "X has 6 columns"),
        ({"keep_effects": ["age"]}, "position in keep_effects"),
        ({"keep_effects": "yes"}, "keep_effects"),
        ({"consensus_focus": "first"}, "consensus_focus"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        term_and_gradient(**options)


def test_the_top_term_equals_its_formula():
    pair = np.random.default_rng(0).normal(size=(2, 20, 5))
    largest = np.abs(pair).max(axis=2, keepdims=True)

    def formula(pair):
        first, second = softmax(pair / largest / FIRST_REASON_TEMPERATURE, axis=2)
        return np.log(0.05 + 0.95 * (first * second).sum(axis=1)) / np.log(0.05)

    values = torch.tensor(pair, requires_grad=True)
    found = first_reason_disagreement(values)
    np.testing.assert_allclose(found.detach(), formula(pair))
    # The largest magnitude only sets the unit, so the gradient treats it as a constant.
    step = 1e-6 * np.random.default_rng(1).normal(size=pair.shape)
    change = (torch.autograd.grad(found.sum(), values)[0].numpy() * step).sum(axis=(0, 2))
    expected = (formula(pair + step) - formula(pair - step)) / 2
    np.testing.assert_allclose(change, expected, rtol=1e-5, atol=1e-14)


def test_the_top_term_sees_the_first_reason_and_not_the_rest_or_a_larger_pull():
    row = [90.0, 1.0, 0.5, 0.1]
    others = [[90.0, 0.1, 0.5, 1.0], [90.0, -200, 0.5, 1.0], [1.0, 90.0, 0.5, 0.1]]
    found = first_reason_disagreement(torch.tensor([[row] * 3, others]))
    same_first, with_larger_pull, other_first = found
    assert same_first < 0.002
    assert with_larger_pull < 0.05  # it sets the unit of the softmax, and so blurs it a little
    assert other_first > 0.99


@pytest.mark.parametrize(
    ("other", "n_sets"),
    [
        ([0.8, 1.0, 0.6, 0.4, 0.2, -0.9], 0),
        ([1.0, 0.6, 0.8, 0.4, 0.2, -0.5], 1),
        ([1.0, 0.8, 0.6, 0.2, 0.4, -0.5], 1),
        ([1.0, 0.4, 0.6, 0.8, 0.2, -0.5], 2),
        ([0.2, 0.8, 0.6, 0.4, 1.0, -0.5], 3),
    ],
)
def test_when_cold_the_leading_term_counts_the_sets_that_differ(other, n_sets, monkeypatch):
    """Of the sets of two, three and four reasons. Each that differs does so in two columns."""
    monkeypatch.setattr("sklearn_pear.nn._consensus.LEADING_TEMPERATURE", 1e-3)
    pair = torch.tensor([[[1.0, 0.8, 0.6, 0.4, 0.2, -0.5]], [other]])
    found = leading_reasons_disagreement(pair).item()
    assert found == pytest.approx(n_sets / 3 * (1 - np.exp(-2)), abs=1e-6)


def test_a_negative_contribution_is_no_leading_reason():
    pair = torch.tensor([[[1.0, -0.5, -0.7, -0.9]], [[1.0, -0.9, -0.7, -0.5]]])
    assert leading_reasons_disagreement(pair) < 1e-4
    assert leading_reasons_disagreement(pair.abs()) > 0.2


def test_dead_rows_have_a_finite_gradient():
    pair = torch.zeros(2, 3, 4, requires_grad=True)
    reason_disagreement(pair).sum().backward()
    assert pair.grad.isfinite().all()


class Proportional(Explainer):
    """The row's own cells, times a factor for each column."""

    def __init__(self, factors, module):
        self.factors = factors
        self.module = module

    def attribute(self, function, X, reference, generator):
        return X * self.factors * self.module.weight.abs().sum()


@pytest.mark.parametrize(("disputed", "counts"), [("riskiest", 1), ("others", 0)])
def test_first_reasons_are_those_of_the_riskiest_third(disputed, counts, monkeypatch):
    monkeypatch.setattr("sklearn_pear.nn._consensus.LEADING_SHARE", 0.0)
    module = nn.utils.skip_init(nn.Linear, 4, 1, bias=False)
    module.weight.data = torch.tensor([[1.0, 0, 0, 0]])
    X = torch.tensor([[0, 100.0, 1, 1]]).repeat(30, 1) + torch.linspace(0, 0.01, 30)[:, None]
    X[slice(20, 30) if disputed == "riskiest" else slice(20), 2] = 10
    pair = [Proportional(torch.tensor(each), module) for each in ([0, 1.0, 1, 1], [0, 0.03, 1, 1])]

    def term(focus):
        criterion = ConsensusLoss(1, explainers=pair, consensus_focus=focus)
        return criterion(module(X), X[:, :1], module=module, X=X).item()

    share = TOP_WEIGHT
    of_first_reasons = (term("top") - (1 - share) * term("all")) / share
    assert of_first_reasons == pytest.approx(counts, abs=0.1)
