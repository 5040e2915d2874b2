"""The saved form of a fitted estimator: a format version and plain CPU data.

Format 1 is spelled out here key by key, so that renaming a private class or attribute cannot
change it. To change it, raise FORMAT_VERSION and add a step to MIGRATIONS.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch import Tensor, nn

from sklearn_pear._estimators._inputs import Inputs
from sklearn_pear._estimators._net import ConsensusNet
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._schema import Schema
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network

FORMAT_VERSION = 1
# Each step takes a state of its version and returns one of the next.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}

_ENCODER_KEYS = ("n_levels", "flagged", "constant", "empty", "centre", "scale", "mean")
_CURVE_KEYS = ("columns", "knots", "start", "centre", "gain", "rises")


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    version = state.get("format_version")
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version!r}, but this sklearn_pear reads formats up "
            f"to {FORMAT_VERSION}. Upgrade sklearn_pear to open a newer format."
        )
    for step in range(version, FORMAT_VERSION):
        state = MIGRATIONS[step](state)
    return state


def dump_inputs(inputs: Inputs) -> dict[str, Any]:
    return {
        "labels": inputs.schema.labels,
        "categories": inputs.schema.categories,
        "encoder": {key: getattr(inputs.encoder, key) for key in _ENCODER_KEYS},
        "statistics": inputs.statistics,
        "background": inputs.background,
    }


def load_inputs(state: dict[str, Any]) -> Inputs:
    # np.array copies, so that a model opened as a memory map does not depend on its file.
    return Inputs(
        Schema(state["labels"], state["categories"]),
        Encoder(*(np.array(state["encoder"][key]) for key in _ENCODER_KEYS)),
        {key: np.array(values) for key, values in state["statistics"].items()},
        np.array(state["background"]),
    )


def dump_module(module: nn.Module) -> dict[str, Any]:
    if not isinstance(module, Network):
        return {"own": deepcopy(module).cpu()}
    curves, path = module.curves, module.linear_path
    return {
        "activation": module.activation,
        "layers": [[_array(each.weight), _array(each.bias)] for each in module.layers],
        "linear_path": None if path is None else _array(path),
        "curves": curves and {key: _array(getattr(curves, key)) for key in _CURVE_KEYS},
    }


def load_module(state: dict[str, Any]) -> nn.Module:
    if "own" in state:
        return state["own"]
    sizes = [state["layers"][0][0].shape[1], *(len(bias) for _, bias in state["layers"])]
    curves = state["curves"] and Curves(sizes[0], *state["curves"]["knots"].shape)
    network = Network(sizes, state["activation"], curves, state["linear_path"] is not None)
    arrays = {f"curves.{key}": values for key, values in (state["curves"] or {}).items()}
    for index, (weight, bias) in enumerate(state["layers"]):
        arrays |= {f"layers.{index}.weight": weight, f"layers.{index}.bias": bias}
    if state["linear_path"] is not None:
        arrays["linear_path"] = state["linear_path"]
    network.load_state_dict({key: torch.tensor(values) for key, values in arrays.items()})
    return network


def dump_progress(net: ConsensusNet) -> dict[str, Any]:
    """The history and Adam's moments, from which training goes on."""
    moments = {
        name: {key: _array(value) for key, value in net.optimizer_.state[weight].items()}
        for name, weight in net.module_.named_parameters()
        if weight in net.optimizer_.state
    }
    history = [{key: _plain(value) for key, value in epoch.items()} for epoch in net.history]
    return {"history": history, "moments": moments}


def load_progress(net: ConsensusNet, state: dict[str, Any]) -> None:
    net.history = History(dict(epoch) for epoch in state["history"])
    step_device = net.device if net.optimizer_.defaults["fused"] else "cpu"
    for name, weight in net.module_.named_parameters():
        if name in state["moments"]:
            net.optimizer_.state[weight] = {
                key: torch.tensor(values, device=step_device if key == "step" else weight.device)
                for key, values in state["moments"][name].items()
            }


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def _plain(value: Any) -> Any:
    """A callback may have recorded a tensor."""
    return value.tolist() if isinstance(value, Tensor | np.generic) else value
