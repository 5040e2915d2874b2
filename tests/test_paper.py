import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, Saliency
from sklearn.base import clone

from sklearn_pear import explain
from sklearn_pear.nn import soft_rank
from sklearn_pear.paper import make_classifier, make_explainers


@pytest.mark.parametrize(("consensus_lambda", "epochs"), [(0.25, 30), (0.5, 50)])
def test_the_recipe_survives_clone(consensus_lambda, epochs, numbers):
    model = clone(make_classifier(0, random_state=0)).set_params(consensus_lambda=consensus_lambda)
    net = model.fit(numbers[0][:70], numbers[2][:70]).net_
    assert (model.n_iter_, net.batch_size, net.module_.sizes) == (epochs, 64, [5, 100, 100, 100, 2])
    (group,) = net.optimizer_.param_groups
    assert (group["lr"], group["weight_decay"], group["betas"]) == (5e-4, 2e-4, (0.9, 0.999))
    assert "valid_loss" not in model.history_[-1] and net.module_.curves is None


def test_the_loss_and_the_explainers_are_the_papers(numbers):
    X, _, y = numbers
    model = make_classifier(0.5, max_epochs=3, random_state=0).fit(X, y)
    module, labels = model.net_.module_, torch.tensor(y[:100])
    scaled = torch.tensor((X - X.min(axis=0)) / np.ptp(X, axis=0))
    rows = scaled[:100].clone().requires_grad_()
    grad = Saliency(module).attribute(rows, target=labels, abs=False)
    intgrad = IntegratedGradients(module, multiply_by_inputs=False).attribute(
        rows, scaled.mean(dim=0)[None], target=labels, n_steps=20
    )
    for name, expected in {"grad": grad, "intgrad": intgrad, "grad_x_input": grad * rows}.items():
        found = explain(model, X[:100], make_explainers()[name], target=y[:100], output="logit")
        np.testing.assert_allclose(found.values, expected.detach(), atol=1e-6)

    def correlation(a, b):
        return torch.stack(
            [torch.stack(pair).corrcoef()[0, 1] for pair in zip(a, b, strict=True)]
        ).mean()

    spearman = correlation(soft_rank(grad.abs(), 0.2), soft_rank(intgrad.abs(), 0.2))
    consensus = (1 - spearman) / 4 + (1 - correlation(grad, intgrad)) / 4
    expected = (torch.nn.functional.cross_entropy(module(rows), labels) + consensus) / 2
    found = model.net_.criterion_(module(rows), labels, module=module, X=rows.detach())
    assert found.item() == pytest.approx(expected.item(), abs=1e-6)
