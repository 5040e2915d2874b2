import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_pear import PearClassifier, explain
from sklearn_pear._devices import check_trainable, repeatable, resolve_device
from sklearn_pear._training import _random
from sklearn_pear._training._batches import Batches, TensorRows
from sklearn_pear._training._fitted import Progress, copy_module
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.inspection import faithfulness
from sklearn_pear.nn import ConsensusLoss

GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not backend.is_available(), reason=f"no {name}"))
    for name, backend in [("cuda", torch.cuda), ("mps", torch.mps)]
]


def test_auto_prefers_cuda_then_mps(monkeypatch):
    for present, expected in [((), "cpu"), (("mps",), "mps"), (("mps", "cuda"), "cuda")]:
        for name in ("cuda", "mps"):
            monkeypatch.setattr(getattr(torch, name), "is_available", lambda on=name in present: on)
            monkeypatch.setattr(getattr(torch, name), "device_count", lambda: 1)
        assert resolve_device("auto").type == expected


class Recorder(TorchDispatchMode):
    """Notes what a real device would refuse, get wrong or wait for."""

    def __init__(self):
        super().__init__()
        self.faults = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        is_differentiated = any(getattr(each, "requires_grad", False) for each in args)
        if any(name in str(operation) for name in ("index_copy", "cummax")) or (
            "solve" in str(operation) and is_differentiated
        ):
            self.faults.append(str(operation))
        if isinstance(result, torch.Tensor) and result.is_meta and result.dtype == torch.float64:
            self.faults.append(f"float64 from {operation}")
        return result


def copy_to_meta(value, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "__deepcopy__", lambda tensor, memo: tensor.to("meta"))
        patch.setattr(Parameter, "__deepcopy__", lambda weight, memo: Parameter(weight.to("meta")))
        return copy.deepcopy(value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"teacher": None, "keep_effects": False},
        {"explainers": ("lime", "shap"), "consensus_focus": "top", "keep_effects": False},
        {"explainers": (Shap(method="kernel", n_samples=20), Shap()), "keep_effects": False},
        {"keep_effects": ["age"], "scaling": "standard"},
    ],
    ids=str,
)
def test_the_steps_of_a_real_fit_never_read_from_the_device(options, mixed, monkeypatch):
    """The last step of the first phase is repeated on the meta device, which cannot be read."""
    batches = []
    train = ConsensusNet.train_step_single

    def spy(net, batch, **fit_params):
        batches.append(batch)
        return train(net, batch, **fit_params)

    monkeypatch.setattr(ConsensusNet, "train_step_single", spy)
    fitted = PearClassifier(hidden_layer_sizes=(8,), max_epochs=2, background_size=4, **options)
    model = fitted.set_params(random_state=0).fit(mixed[0][:150], mixed[1][:150])._model
    monkeypatch.undo()
    module, batch = copy_to_meta((model.module, batches[-1]), monkeypatch)
    net = make_net(module, replace(model, progress=Progress(0)), model.recipe)
    with Recorder() as recorder:
        assert net.train_step_single(batch)["loss"].is_meta
    assert net.criterion_.terms_[1].is_meta
    assert net.validation_step(batch)["loss"].is_meta
    assert not recorder.faults
    assert all(weight.grad.is_meta for weight in module.parameters())


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("pair", [("grad", "intgrad"), ("lime", "shap")])
def test_a_gpu_serves_and_explains_as_the_cpu_does(device, pair, mixed):
    X, y = mixed
    model = PearClassifier(explainers=pair, device=device, random_state=0).fit(X, y)
    on_cpu = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    assert next(model.net_.module_.parameters()).device.type == device
    assert next(on_cpu.net_.module_.parameters()).is_cpu
    assert model.score(X, y) > 0.85
    np.testing.assert_allclose(model.predict_proba(X), on_cpu.predict_proba(X), atol=1e-4)
    for name in pair:
        expected = explain(on_cpu, X[:5], name).values
        np.testing.assert_allclose(explain(model, X[:5], name).values, expected, atol=1e-3)


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    "pair", [("grad", "intgrad"), ("lime", "shap"), (Lime(method="mask"), Shap(method="kernel"))]
)
def test_a_gpu_has_the_gradient_of_the_cpu(device, pair, classifier, numbers, monkeypatch):
    # Both draw on the CPU, so that they explain with the same samples.
    monkeypatch.setattr(ConsensusLoss, "_generator", lambda *_: torch.Generator().manual_seed(0))
    rows = classifier._model.inputs.encoder.transform(numbers[0])
    gradients = []
    for name in ("cpu", device):
        module = copy_module(classifier._model.module).to(name)
        X = torch.tensor(rows[:32], dtype=torch.float32).to(name)
        y = torch.tensor(numbers[2][:32]).to(name)
        criterion = ConsensusLoss(0.9, explainers=pair, reference=rows)
        criterion(module(X), y, module=module, X=X).backward()
        gradients.append(torch.cat([each.grad.flatten().cpu() for each in module.parameters()]))
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


def test_what_cuda_cannot_train_is_refused():
    cuda = torch.device("cuda")
    with torch.device("meta"):
        plain = torch.nn.Sequential(torch.nn.GRU(2, 2))
        with_dropout = torch.nn.LSTM(2, 2, num_layers=2, dropout=0.1)
    check_trainable(plain, cuda, is_explained=False)
    check_trainable(with_dropout, torch.device("cpu"), is_explained=True)
    for module, is_explained in [(plain, True), (with_dropout, False)]:
        with pytest.raises(ValueError, match="cudnn.enabled = False"):
            check_trainable(module, cuda, is_explained)


def test_an_operation_without_a_generator_still_follows_the_seed(monkeypatch):
    # As with CUDA's fused attention, no overload takes a generator.
    monkeypatch.setattr(_random, "_overload_with_generator", lambda operation: None)
    before = torch.get_rng_state()
    with _random.PrivateRandomness(7):
        found = [torch.rand(3), torch.rand(3)]
    generator = torch.Generator().manual_seed(7)
    assert all(torch.equal(each, torch.rand(3, generator=generator)) for each in found)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_default_device_of_the_users_changes_nothing(mixed, quick):
    X, y = mixed

    def run():
        model = PearClassifier(explainers=("lime", "intgrad", "shap"), **quick).fit(X, y)
        model = pickle.loads(pickle.dumps(model))
        names = ("smoothgrad", "intgrad", "lime", "shap")
        return (
            model.predict_proba(X),
            [explain(model, X[:3], name).values for name in names],
            faithfulness(model, X[:3]).score,
        )

    expected = run()
    with torch.device("meta"):
        np.testing.assert_equal(run(), expected)


def test_rows_on_a_device_stay_there_under_a_default_device(numbers, quick):
    """A fit turns any default device into the CPU, and meta stands for a GPU here."""
    model = PearClassifier(0, **quick).fit(numbers[0], numbers[2])._model
    net = make_net(
        copy_module(model.module).to("meta"), replace(model, progress=Progress(0)), model.recipe
    )
    X, y = torch.empty(64, 5, device="meta"), torch.empty(64, 2, device="meta")
    rows = TensorRows(X, y)
    rows.soft_targets = y
    rows.mixed = TensorRows(X, y)
    with torch.device("cpu"):
        batch = next(iter(Batches(rows, 16, seed=0, n_mixed=8)))
        assert net.train_step_single(batch)["loss"].is_meta


def test_a_fit_on_the_cpu_never_touches_a_gpu_that_exists(mixed, quick, monkeypatch):
    def refuse(*arguments, **keywords):
        raise AssertionError("This would open a CUDA context.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", refuse)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", refuse)
    model = PearClassifier(**quick).fit(*mixed)
    assert model.history_[-1, "consensus_loss"] > 0


@pytest.mark.parametrize("device", GPUS[:1])
def test_a_process_that_fits_on_the_cpu_has_no_cuda_context(device):
    code = (
        "import numpy, torch, sklearn_pear; X = numpy.random.default_rng(0).normal(size=(99, 4));"
        "sklearn_pear.PearRegressor(random_state=0).fit(X, X[:, 0] * X[:, 1]);"
        "assert not torch.cuda.is_initialized() and not torch._C._cuda_hasPrimaryContext(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def cpu_as_cuda(monkeypatch):
    """Borrows the deterministic mode on the CPU too."""
    for module in ("sklearn_pear._estimators._base", "sklearn_pear.explainers._base"):
        monkeypatch.setattr(f"{module}.repeatable", lambda _: repeatable(torch.device("cuda")))


class Unrepeatable(torch.nn.Linear):
    """Notes the mode of each call, and uses an operation that has no deterministic kernel."""

    modes: ClassVar[set[int]] = set()

    def forward(self, X):
        self.modes.add(torch.get_deterministic_debug_mode())
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return super().forward(X)


@pytest.mark.filterwarnings("ignore:put_ does not have a deterministic")
@pytest.mark.parametrize(("seed", "mode"), [(0, 1), (None, 0)])
def test_only_a_seeded_fit_borrows_the_deterministic_mode(seed, mode, numbers, cpu_as_cuda):
    X, _, y = numbers
    Unrepeatable.modes.clear()
    model = PearClassifier(0, module=Unrepeatable, max_epochs=1, random_state=seed).fit(X, y)
    assert Unrepeatable.modes == {mode}
    assert torch.get_deterministic_debug_mode() == 0
    Unrepeatable.modes.clear()
    explain(model, X[:2], "grad")
    assert 1 in Unrepeatable.modes
    assert torch.get_deterministic_debug_mode() == 0


@pytest.mark.parametrize("own_mode", [0, 1, 2])
def test_the_last_of_overlapping_blocks_restores_the_users_mode(own_mode, request):
    request.addfinalizer(lambda: torch.set_deterministic_debug_mode(0))
    torch.set_deterministic_debug_mode(own_mode)
    first, second = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as other_thread:
        first.enter_context(repeatable(torch.device("cuda")))
        other_thread.submit(second.enter_context, repeatable(torch.device("cuda"))).result()
        first.close()
        assert torch.get_deterministic_debug_mode() == max(own_mode, 1)
        other_thread.submit(second.close).result()
    assert torch.get_deterministic_debug_mode() == own_mode


def test_a_new_device_moves_a_fitted_model(numbers, quick, monkeypatch):
    model = PearClassifier(0, **quick).fit(numbers[0], numbers[2])
    with pytest.raises(ValueError, match="cuda:99"):
        model.set_params(device="cuda:99")
    monkeypatch.setattr("sklearn_pear._devices._count", lambda kind: 1)
    assert next(model.set_params(device="meta").net_.module_.parameters()).is_meta


class OnAGpu(torch.nn.Linear):
    """It claims to be on a GPU until something moves it."""

    is_moved = False

    def _apply(self, *args, **kwargs):
        self.is_moved = True
        return super()._apply(*args, **kwargs)


def test_a_users_module_is_saved_on_the_cpu_and_left_where_it_is():
    model = PearClassifier(module=OnAGpu(5, 2))
    assert pickle.loads(pickle.dumps(model)).module.is_moved
    assert not model.module.is_moved


def test_a_bfloat16_module_trains_and_pickles(numbers, quick):
    X, _, y = numbers
    model = PearClassifier(module=torch.nn.Linear(5, 2).bfloat16(), **quick).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(
        loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("device", GPUS)
def test_a_model_from_a_gpu_opens_without_one(device, mixed, tmp_path):
    X, y = mixed
    model = PearClassifier(device=device, monotonic_cst={"age": 1}, random_state=0).fit(X, y)
    (tmp_path / "saved").write_bytes(pickle.dumps((model, X, model.predict_proba(X))))
    code = (
        "import pickle, sys; model, X, expected = pickle.load(open(sys.argv[1], 'rb')); "
        "assert abs(model.predict_proba(X) - expected).max() < 1e-4"
    )
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path / "saved"], env=hidden).returncode == 0
    )
