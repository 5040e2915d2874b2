from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from torch import nn

from sklearn_pear.explainers import Explainer, IntGrad
from sklearn_pear.nn import ConsensusLoss
from sklearn_pear.nn._consensus import LossOptions
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._disagreement import disagreement, plain_disagreement
from sklearn_pear.nn._network import Network

TRAINABLE = ["grad", "smoothgrad", "intgrad", "grad_x_input", "intgrad_x_input", "shap", "lime"]


def make(d=5, n_outputs=3, activation="relu"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24, d))
    X[:, -1] = X[:, -1] > 0
    # The last column is binary. Each of the others has a curve, and the first an extra one.
    knots = np.tile(np.linspace(-4, 4, 9), (d - 1, 1))
    parents = np.zeros(min(1, d - 1), dtype=int)
    curves = Curves(
        columns=np.arange(d - 1),
        knots=knots,
        parents=parents,
        start=np.vstack([knots, np.cos(knots[parents])]),
        effects=rng.normal(size=(d - 1, n_outputs, 9)) / 3,
        centre=X.mean(axis=0),
        gain=np.ones(d),
    )
    network = Network([d, 12, 9, n_outputs], activation, True, curves, np.eye(n_outputs))
    for weight in network.parameters():
        weight.data = torch.tensor(rng.normal(size=weight.shape) / 3)
    return network, torch.tensor(X), torch.tensor(rng.integers(0, n_outputs, 24))


def evaluate(module, X, y, consensus_lambda=1, sample_weight=None, private=None, **options):
    criterion = ConsensusLoss(consensus_lambda, **{"reference": X, "random_state": 0, **options})
    criterion._options = private or LossOptions()
    loss = criterion(module(X), y, module=module, X=X, sample_weight=sample_weight)
    gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


class Fixed(Explainer):
    """Gives set values, attached to the weights but with no gradient."""

    def __init__(self, values, kind="slope"):
        self.values, self.kind = values, kind

    def attribute(self, function, X, reference, generator):
        return self.values + 0 * function(X)[:, None]


@pytest.mark.parametrize("mixed_pair", [False, True])
def test_equals_the_formula(mixed_pair):
    module, X, y = make()
    a, b = torch.tensor(np.random.default_rng(1).normal(size=(2, 24, 5)))
    pair = Fixed(a), Fixed(b, "contribution" if mixed_pair else "slope")
    hard = LossOptions(rank_strength=1e-9)
    loss, _ = evaluate(module, X, y, 0.3, consensus_mu=0.8, explainers=pair, private=hard)
    spearman = np.mean([spearmanr(abs(p), abs(q))[0] for p, q in zip(a, b, strict=True)])
    compared = (abs(a), abs(b)) if mixed_pair else (a, b)
    pearson = np.mean([pearsonr(p.numpy(), q.numpy())[0] for p, q in zip(*compared, strict=True)])
    consensus = 0.8 * (1 - spearman) / 2 + 0.2 * (1 - pearson) / 2
    task = nn.functional.cross_entropy(module(X), y).item()
    assert loss.item() == pytest.approx(0.7 * task + 0.3 * consensus, abs=1e-7)


def test_a_lower_floor_sees_the_order_of_minor_features():
    module, X, y = make()
    a = torch.tensor([[1, 1e-5, 1e-6, 1e-7, 1e-8]], dtype=X.dtype).expand(24, -1)
    b = a[:, [0, 4, 3, 2, 1]]
    options = {"consensus_mu": 1, "explainers": (Fixed(a), Fixed(b))}
    assert evaluate(module, X, y, 1, **options)[0] < 0.01
    sharp = evaluate(module, X, y, 1, private=LossOptions(rank_floor=1e-12), **options)[0]
    assert sharp.item() == pytest.approx((1 - spearmanr(a[0], b[0])[0]) / 2)


def test_three_explainers_average_their_pairs():
    module, X, y = make()
    three = ["grad", "grad_x_input", IntGrad(n_steps=4, n_train_steps=None)]
    pairs = [evaluate(module, X, y, explainers=pair)[0] for pair in combinations(three, 2)]
    assert evaluate(module, X, y, explainers=three)[0].item() == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("name", TRAINABLE)
def test_each_explainer_trains_the_weights(name):
    module, X, y = make()
    gradient = evaluate(module, X, y, explainers=(name, Fixed(X)))[1]
    assert gradient.isfinite().all()
    assert gradient.abs().max() > 1e-4


@pytest.mark.parametrize("pair", [("grad", "intgrad"), ("lime", "shap"), ("smoothgrad", "shap")])
@pytest.mark.parametrize("output", ["log_odds", "probability", "logit", "regression"])
@pytest.mark.parametrize("n_outputs", [2, 3])
def test_fast_path_equals_autograd(pair, output, n_outputs):
    network, X, y = make(n_outputs=n_outputs)
    options = {"explained_output": output}
    if output == "regression":
        y, options = X[:, :n_outputs], {}
    fast = evaluate(network, X, y, 0.5, explainers=pair, **options)
    # Wrapped, the network is a user's module and takes the general path.
    plain = evaluate(nn.Sequential(network), X, y, 0.5, explainers=pair, **options)
    torch.testing.assert_close(fast, plain, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("floor", [0.03, 1e-4, None])
def test_written_out_gradient_equals_autograd(floor):
    pair = torch.tensor(np.random.default_rng(0).normal(size=(2, 30, 8)))
    pair[0, 0], pair[1, 1], pair[:, 2, :3] = 0, 1, 0.5
    pair.requires_grad_()
    results = []
    for function in (disagreement, plain_disagreement):
        by_row = function(pair, 0.3, 0.2, floor)
        results.append((by_row, torch.autograd.grad(by_row, pair, torch.arange(30.0))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_units_do_not_matter(scale):
    pair = torch.tensor(np.random.default_rng(0).normal(size=(2, 30, 8)), dtype=torch.float32)
    scaled = (pair * scale).requires_grad_()
    by_row = disagreement(scaled, 0.5, 0.1, 0.03)
    torch.testing.assert_close(by_row, disagreement(pair, 0.5, 0.1, 0.03))
    assert torch.autograd.grad(by_row.sum(), scaled)[0].isfinite().all()


@pytest.mark.parametrize("case", ["dead", "tied", "constant column", "confident"])
@pytest.mark.parametrize("pair", [("grad", "intgrad"), ("lime", "shap")])
def test_stays_finite(case, pair):
    module, X, y = make()
    module, X = module.float(), X.float()
    if case == "constant column":
        X[:, 0] = 3
    for weight in module.parameters():
        if case in ("dead", "tied"):
            weight.data.fill_(case == "tied")
        weight.data *= 100 if case == "confident" else 1
    loss, gradient = evaluate(module, X, y, 0.5, explainers=pair, explained_output="probability")
    assert loss.isfinite() and gradient.isfinite().all()


@pytest.mark.parametrize("d", [1, 2])
def test_says_so_under_three_features(d):
    module, X, y = make(d)
    with pytest.warns(UserWarning, match=f"at least 3 features that vary; got {d}"):
        loss, gradient = evaluate(module, X, y, 0.5)
    assert loss == evaluate(module, X, y, 0)[0] / 2
    assert gradient.isfinite().all()


def test_weights_equal_repeated_rows():
    module, X, y = make()
    counts = torch.arange(24) % 3
    options = {"explainers": ("grad", "grad_x_input"), "reference": X}
    repeated = X.repeat_interleave(counts, 0), y.repeat_interleave(counts)
    torch.testing.assert_close(
        evaluate(module, X, y, 0.5, counts, **options), evaluate(module, *repeated, 0.5, **options)
    )


def test_lambda_zero_explains_nothing():
    module, X, y = make()
    loss, _ = evaluate(module, X, y, 0, explainers=(Fixed(None), Fixed(None)))
    assert loss.item() == pytest.approx(nn.functional.cross_entropy(module(X), y).item())


def test_explains_without_dropout_and_under_no_grad():
    network, X, y = make()
    module = nn.Sequential(nn.Dropout(), network).train()
    criterion = ConsensusLoss(1, explainers=("grad", "grad"))
    with torch.no_grad():
        assert criterion(network(X), y, module=module, X=X) < 1e-6
    assert module[0].training


def test_flat_target_does_not_broadcast():
    module, X, _ = make(n_outputs=1)
    expected = ((module(X)[:, 0] - X[:, 0]) ** 2).mean().item()
    assert evaluate(module, X, X[:, 0], 0)[0].item() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"output \(24, 1\) and target \(24, 2\)"):
        evaluate(module, X, X[:, :2], 0)


def test_refuses_an_explainer_without_a_path_to_the_weights():
    class Detached(Explainer):
        def attribute(self, function, X, reference, generator):
            return function.gradient(X).detach().requires_grad_()

    with pytest.raises(ValueError, match="'Detached' carries no gradient"):
        evaluate(*make(), explainers=("grad", Detached()))
    with pytest.raises(ValueError, match="'shap_package' carries no gradient"):
        ConsensusLoss(explainers=("lime", "shap_package"))


@pytest.mark.parametrize("name", TRAINABLE)
@pytest.mark.parametrize("own_module", [False, True])
def test_a_step_stays_on_its_device(name, own_module):
    # A meta tensor has no data, so any copy to the host, or mix of devices, raises.
    network, X, y = make()
    module = (nn.Sequential(network) if own_module else network).to("meta")
    options = {"explainers": ("grad", name), "explained_output": "probability", "max_rows": 8}
    weights = torch.ones(24, device="meta")
    loss, gradient = evaluate(
        module, X.to("meta"), y.to("meta"), 0.5, weights, reference=X, **options
    )
    assert loss.is_meta and gradient.is_meta


def test_the_root_of_the_rank_term_has_the_written_out_gradient():
    pair = torch.randn(
        2, 6, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    fast, plain = (each(pair, 0.5, 0.25, 0.03, 0.01) for each in (disagreement, plain_disagreement))
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), pair)[0] for each in (fast, plain))
    )
    straight = plain_disagreement(pair, 1, 0.25, 0.03)
    expected = ((straight + 0.01).sqrt() - 0.1) / (1.01**0.5 - 0.1)
    torch.testing.assert_close(plain_disagreement(pair, 1, 0.25, 0.03, 0.01), expected)


def test_attention_can_be_trained_twice_over():
    layer = nn.TransformerEncoderLayer(2, 1, 4, dropout=0.0, batch_first=True)
    module = nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten(), nn.Linear(4, 2))
    X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
    ConsensusLoss(1.0)(module(X), torch.zeros(8).long(), module=module, X=X).backward()
    assert layer.self_attn.in_proj_weight.grad.isfinite().all()
    assert torch.backends.cuda.flash_sdp_enabled()
