"""What LIME asks of a device in a training step, recorded operation by operation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_pear._explaining._prepare import prepare
from sklearn_pear.explainers import Lime
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import PlainModel
from sklearn_pear.explainers._numerics import solve_ridge

# Absent from some MPS builds, wrong in their backward, or refused by deterministic CUDA.
UNSAFE = ("solve", "index_copy", "cumsum")
VARIANTS = [Lime(), Lime(centered=True), Lime(method="mask")]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(str(operation))
        return operation(*args, **(kwargs or {}))


def training_step(explainer, device, model, frame):
    """A function that explains and backpropagates once, and the weights that it reaches."""
    subject = prepare(model, frame[:8], "log_odds", None, "input")
    reference = replace(subject.reference, dtype=torch.float32, device=torch.device(device))
    X = subject.encode(slice(8)).to(device, torch.float32)
    weights = torch.linspace(-1, 2, 2 * X.shape[1], device=device).view(-1, 2).requires_grad_()
    network = PlainModel(lambda points: (points @ weights).tanh())
    target = torch.ones(8, dtype=torch.long, device=device)
    function = ExplainedFunction(network, target, 2, "log_odds", True)

    def step():
        generator = torch.Generator().manual_seed(0)
        values = explainer.attribute(function, X, reference, generator)
        values.square().sum().backward()

    return step, weights


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("explainer", VARIANTS, ids=repr)
def test_a_step_uses_no_unsafe_operation(explainer, device, mixed_classifier, mixed):
    # A meta tensor has no data, so there a copy to the host raises.
    step, weights = training_step(explainer, device, mixed_classifier, mixed[0])
    step()  # the first one also makes the tables that all steps share
    with Recorder() as recorder:
        step()
    assert weights.grad.device.type == device
    assert any("tanh_backward" in name for name in recorder.names)
    assert not [name for name in recorder.names if any(word in name for word in UNSAFE)]
    assert "aten._local_scalar_dense.default" not in recorder.names


class OnMps(torch.Tensor):
    """Lies on the CPU, and claims otherwise."""

    device = torch.device("mps")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.parametrize("on_mps", [False, True])
def test_the_solution_and_its_gradient_are_those_of_a_solver(on_mps, monkeypatch):
    rng = np.random.default_rng(0)
    design, right = rng.normal(size=(3, 4, 9)), rng.normal(size=(3, 4, 1))
    gram = design @ design.mT + np.eye(4)
    matrix, moment = torch.tensor(gram), torch.tensor(right, requires_grad=True)
    if on_mps:
        matrix = matrix.as_subclass(OnMps)
        monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
        monkeypatch.delattr(torch.linalg, "solve_ex")
        monkeypatch.delattr(torch.linalg, "inv_ex")
    solution = solve_ridge(matrix, moment)
    solution.sum().backward()
    np.testing.assert_allclose(solution.detach(), np.linalg.solve(gram, right))
    np.testing.assert_allclose(solve_ridge(matrix, moment.detach()), np.linalg.solve(gram, right))
    np.testing.assert_allclose(moment.grad, np.linalg.solve(gram, np.ones_like(right)))
