import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from sklearn_pear import PearClassifier, explain
from sklearn_pear._training._batches import Batches, Rows
from sklearn_pear._training._devices import resolve_device
from sklearn_pear._training._fitted import Progress
from sklearn_pear._training._net import make_net
from sklearn_pear._training._recipes import resolve_recipe
from sklearn_pear._training._train import make_plan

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
    net = make_net(model, make_plan(model, resolve_recipe(settings, 80), 80), meta)
    net.on_train_begin(net)
    rows = Rows(
        torch.empty(80, module.sizes[0], device=meta),
        torch.empty(80, dtype=torch.long, device=meta),
        torch.empty(80, device=meta),
    )
    for batch in Batches(rows, 40, torch.Generator()):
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
