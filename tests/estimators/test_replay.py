"""Replayed steps, on the CPU through a double of the CUDA graph, and on any real GPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from skorch import callbacks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._training import _replay
from sklearn_pear.explainers import Grad, Lime, Shap
from sklearn_pear.nn import _disagreement, _loss, _soft_rank

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda")
# These wait for the device, or copy a new value to it.
FORBIDDEN = (
    *("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2"),
    *("unique_dim", "bincount", "_linalg_check_errors", "lift_fresh"),
)


class Tape(TorchDispatchMode):
    """Records torch's operations, and replays them on the same tensors, as a CUDA graph does."""

    n_replays = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        masks = [each for each in tree_leaves(args[1:2]) if getattr(each, "dtype", 0) == torch.bool]
        assert name not in FORBIDDEN and not (name == "index" and masks), f"{name} during capture"
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.operations.append((partial(operation, *args, **(kwargs or {})), result))
        return result

    def capture(self, work, generator):
        self.operations = []
        state = generator.get_state()
        with pytest.MonkeyPatch.context() as patch, self:
            for name in ("numpy", "tolist", "__array__"):  # reads that are no operation
                patch.setattr(torch.Tensor, name, None)
            step = work()
        # A real capture computes nothing, and draws no random number.
        generator.set_state(state)
        for value in step.values():
            value.detach().fill_(torch.nan)
        return step

    @torch.no_grad()
    def replay(self):
        Tape.n_replays += 1
        for repeat, result in self.operations:
            for recorded, new in zip(tree_leaves(result), tree_leaves(repeat()), strict=True):
                if recorded is not new:
                    recorded.copy_(new)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setitem(_replay.GRAPHS, "cpu", Tape)
        monkeypatch.setattr(Tape, "n_replays", 0)
        # Only on the CPU does the term pass through NumPy.
        monkeypatch.setattr(_loss, "disagreement", _disagreement.plain_disagreement)
        monkeypatch.setattr(_soft_rank, "fit_end_to_end", _soft_rank.fit_by_merging)
    return request.param


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def assert_replay_changes_nothing(model, fit, X, monkeypatch):
    replayed = fit(clone(model))
    assert model.device == "cuda" or Tape.n_replays > 2
    monkeypatch.setattr(_replay, "GRAPHS", {})
    ordinary = fit(clone(model))
    np.testing.assert_array_equal(outputs(replayed, X), outputs(ordinary, X))
    for found, expected in zip(replayed.history_, ordinary.history_, strict=True):
        np.testing.assert_equal(found | {"dur": 0}, expected | {"dur": 0})


WHOLE = {"keep_effects": False, "teacher": None}
OWN_CALLBACKS = [
    callbacks.GradientNormClipping(0.1),
    callbacks.EpochScoring("neg_log_loss", on_train=True),
    callbacks.Freezer("layers.0.*", at=2),
]
CLASSIFIERS = {
    "default": {},
    "no teacher": {"teacher": None},
    "constraints and class weights": {"monotonic_cst": {"age": 1}, "class_weight": "balanced"},
    "callbacks": {"callbacks": OWN_CALLBACKS, "teacher": None},
    "whole network": {"keep_effects": False},
    "top": {"consensus_focus": "top", "keep_effects": ["age"], "scaling": "standard"},
    "paper": {"recipe": "paper"},
    "the paper's pair": {"explainers": (Lime(method="mask"), Shap(method="exact")), **WHOLE},
    "tanh": {"explainers": ("smoothgrad", "grad_x_input"), "activation": "tanh", **WHOLE},
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_replayed_classifier_equals_an_ordinary_one(name, device, mixed, monkeypatch):
    X, y = mixed[0][:150], mixed[1][:150]
    model = PearClassifier(hidden_layer_sizes=(8,), max_epochs=3, batch_size=32, random_state=0)
    model.set_params(device=device, background_size=4, **CLASSIFIERS[name])
    assert_replay_changes_nothing(model, lambda each: each.fit(X, y), X, monkeypatch)


@pytest.mark.parametrize(
    "options",
    [{"loss": "poisson"}, {"loss": "tweedie"}, {"loss": "quantile", "quantile": 0.8}, WHOLE],
    ids=str,
)
def test_a_replayed_regressor_equals_an_ordinary_one(options, device, numbers, monkeypatch):
    X = numbers[0][:150]
    y = np.exp(np.column_stack([numbers[1], -numbers[1]])[:150] / 4)
    model = PearRegressor(hidden_layer_sizes=(8,), max_epochs=3, batch_size=32, teacher=None)
    model.set_params(device=device, random_state=0, **options)
    weights = 1 + np.arange(150) % 3
    assert_replay_changes_nothing(model, lambda each: each.fit(X, y, weights), X, monkeypatch)


def test_a_replayed_stream_of_three_classes_equals_an_ordinary_one(device, numbers, monkeypatch):
    X, y = numbers[0], np.digitize(numbers[1], [-1, 1])
    model = PearClassifier(hidden_layer_sizes=(8,), batch_size=32, device=device, random_state=0)

    def fit(model):
        model.partial_fit(X[:200], y[:200], classes=[0, 1, 2])
        return model.partial_fit(X[200:], y[200:], sample_weight=np.full(200, 3.0))

    assert_replay_changes_nothing(model, fit, X, monkeypatch)


class ChangeThings(callbacks.Callback):
    """What a graph has fixed: two numbers, and the address of a weight."""

    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 2:
            net.criterion_.consensus_lambda = 0.8
        if len(net.history) == 3:
            net.criterion_.consensus_mu = 0.1
        if len(net.history) == 4:
            self.old_ = net.module_.layers[0].weight.data
            net.module_.layers[0].weight.data = self.old_ / 2


def test_what_a_callback_changes_is_recorded_anew(device, numbers, monkeypatch):
    X, _, y = numbers
    model = PearClassifier(recipe="paper", hidden_layer_sizes=(8,), max_epochs=4, random_state=0)
    model.set_params(callbacks=[ChangeThings()], device=device)
    assert_replay_changes_nothing(model, lambda each: each.fit(X, y), X, monkeypatch)


class OwnGrad(Grad):
    pass


@pytest.mark.parametrize(
    "options", [{"module": torch.nn.Linear}, {"explainers": (OwnGrad(), "intgrad")}], ids=str
)
def test_a_users_module_or_explainer_takes_ordinary_steps(options, device, numbers, monkeypatch):
    monkeypatch.delattr(_replay.Replay, "take_step")
    model = PearClassifier(max_epochs=1, teacher=None, device=device, random_state=0, **options)
    assert model.fit(numbers[0], numbers[2]).history_[-1, "consensus_loss"] > 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x * x.sum().item(), "_local_scalar_dense"),
        (lambda x: x[x > 0], "index"),
        (lambda x: x + torch.tensor([1.0]), "lift_fresh"),
    ],
)
def test_the_double_refuses_what_a_graph_cannot_hold(fault, message):
    x = torch.ones(3)
    with pytest.raises(AssertionError, match=f"{message} during capture"):
        Tape().capture(lambda: {"loss": fault(x)}, torch.Generator())


@needs_cuda
@pytest.mark.parametrize("options", [{}, WHOLE], ids=str)
def test_a_seed_repeats_on_cuda_and_also_in_threads(options, mixed):
    X, y = mixed

    def fit_and_explain(seed):
        model = PearClassifier(max_epochs=5, device="cuda", random_state=seed, **options).fit(X, y)
        values = [explain(model, X[:20], name).values for name in ("shap", "lime", "intgrad")]
        return model.predict_proba(X), model.feature_importances_, values

    serial = [fit_and_explain(seed) for seed in range(4)]
    np.testing.assert_equal(fit_and_explain(0), serial[0])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fit_and_explain, range(4))), serial)
    assert not torch.are_deterministic_algorithms_enabled()
