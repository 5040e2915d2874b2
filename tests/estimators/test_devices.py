import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from sklearn_pear import PearClassifier, explain
from sklearn_pear._devices import resolve_device
from sklearn_pear._training._batches import Batches, Rows
from sklearn_pear._training._fitted import Progress
from sklearn_pear._training._net import make_net
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear.inspection import faithfulness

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


@pytest.mark.parametrize("pair", [("grad", "intgrad"), ("lime", "shap")])
def test_training_steps_never_read_from_the_device(pair, mixed_classifier):
    # A meta tensor has no data, so a copy to the host or a mix of devices raises.
    model, meta = mixed_classifier._model, torch.device("meta")
    module, settings = model.copy_module(), replace(model.settings, explainers=pair)
    model = replace(model, module=module, settings=settings, progress=Progress(0))
    model = replace(
        model, recipe=replace(model.recipe, term=replace(model.recipe.term, plain_share=0))
    )
    net = make_net(model, TrainingPlan(model.recipe.schedule, model.recipe.term, 80, 0), meta)
    net.on_train_begin(net)
    rows = Rows(
        torch.empty(80, module.sizes[0], device=meta),
        torch.empty(80, dtype=torch.long, device=meta),
        np.arange(80.0),
    )
    for batch in [*Batches(rows, 40, seed=0), *Batches(rows, 40)]:
        assert net.train_step(batch)["loss"].is_meta
        assert net.validation_step(batch)["loss"].is_meta
    assert all(weight.grad.is_meta for weight in module.parameters())


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("pair", [("grad", "intgrad"), ("lime", "shap")])
def test_on_a_gpu(device, pair, mixed):
    X, y = mixed
    model = PearClassifier(explainers=pair, device=device, random_state=0).fit(X, y)
    assert next(model.net_.module_.parameters()).device.type == device
    assert model.score(X, y) > 0.85
    on_cpu = pickle.loads(pickle.dumps(model.set_params(device="cpu")))
    np.testing.assert_allclose(model.predict_proba(X), on_cpu.predict_proba(X), atol=1e-4)
    for name in pair:
        expected = explain(on_cpu, X[:5], name).values
        np.testing.assert_allclose(explain(model, X[:5], name).values, expected, atol=1e-3)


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


def test_a_new_device_moves_a_fitted_model(numbers, quick, monkeypatch):
    model = PearClassifier(**quick).fit(numbers[0], numbers[2])
    with pytest.raises(ValueError, match="cuda:99"):
        model.set_params(device="cuda:99")
    monkeypatch.setattr("sklearn_pear._devices._count", lambda kind: 1)
    assert next(model.set_params(device="meta").net_.module_.parameters()).is_meta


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
