"""How the built-in network is built, started, constrained, saved and exported."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from sklearn_pear._teaching._additive import Additive
from sklearn_pear._training._additive_start import start_additive
from sklearn_pear._training._architectures import (
    Architecture,
    Bend,
    ParameterGroups,
    PlainForm,
    PlainLayer,
    to_array,
)
from sklearn_pear._training._recipe import NetworkRecipe, Schedule
from sklearn_pear._training._shape import Shape
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._monotone import Bounds, layer_bounds, rise_bounds, weight_bounds
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

_CURVE_KEYS = ("columns", "knots", "parents", "start", "centre", "gain")


class BuiltIn(Architecture):
    name = "built-in"
    may_be_random = False
    takes_any_dtype = True

    def build(
        self, module: Any, recipe: NetworkRecipe, shape: Shape, task: Task, seed: int
    ) -> Network:
        curves = None
        if recipe.curves:
            favoured = shape.by_relevance if recipe.extra_curves else []
            curves = Curves.on_knots(shape.placed_knots, shape.statistics, favoured, shape.signs)
        sizes = [shape.sample.shape[1], *recipe.hidden_layer_sizes, task.n_outputs]
        path_units = sizes[0] if recipe.linear_path and recipe.hidden_layer_sizes else 0
        network = Network(sizes, recipe.activation, curves, path_units, shape.signs)
        network.reset(torch.Generator().manual_seed(seed))
        for name, (low, high) in self.bounds(network, task).items():
            weight = network.get_parameter(name).detach()
            side = (low + high).nan_to_num().sign()
            # Weights of one sign add up where others cancel, so they start smaller.
            signed = torch.where(side == 0, weight, side * weight.abs() / 3)
            weight.copy_(signed.clamp(low, high))
        return network

    def start(self, module: Network, additive: Additive, shape: Shape) -> Network:
        ends = shape.statistics["edges"][:, [0, -1]].T
        return start_additive(module, additive, np.vstack([shape.sample, ends]))

    def bounds(self, module: Network, task: Task) -> dict[str, Bounds]:
        signs = module.signs
        if signs is None:
            return {}
        by_unit = signs[_sources(module)]
        by_layer = layer_bounds(by_unit, module.sizes[1:-1], task.directions)
        bounds = {f"layers.{index}.weight": each for index, each in enumerate(by_layer)}
        if module.linear_path is not None:
            on_path = by_unit[: module.linear_path.shape[1]]
            bounds["linear_path"] = weight_bounds(on_path, task.directions)
        curves = module.curves
        if curves is not None:
            by_curve = by_unit[to_array(curves.curve_units)]
            bounds["curves.rises"] = rise_bounds(by_curve, curves.start.cpu())
        return bounds

    def parameter_groups(self, module: Network, schedule: Schedule) -> ParameterGroups:
        if module.linear_path is None:
            return [] if module.curves is None else [("*", {"weight_decay": 0.0})]
        return [
            ("*.weight", {}),
            ("*.rises", {"weight_decay": schedule.curve_decay}),
            ("*", {"weight_decay": 0.0}),  # the biases and the linear path
        ]

    def plain_form(self, module: Network) -> PlainForm:
        network = self.load(self.dump(module))
        n_inputs = network.sizes[0]
        curves = network.curves
        layers = []
        for layer in network.layers:
            ceiling = getattr(layer, "ceiling", None)
            weight, bias = layer(torch.float64)
            capped = None if ceiling is None else to_array(ceiling.double())
            layers.append(PlainLayer(to_array(weight).T, to_array(bias), capped))
        path = network.path_by_unit(torch.float64)
        return PlainForm(
            embed=partial(_embed, network),
            sources=_sources(network),
            bends={} if curves is None else _bends(curves),
            centre=np.zeros(n_inputs) if curves is None else to_array(curves.centre.double()),
            gain=np.ones(n_inputs) if curves is None else to_array(curves.gain.double()),
            reach=math.inf if curves is None else curves.reach,
            layers=layers,
            activation=network.activation,
            linear_path=None if path is None else to_array(path).T,
        )

    def dump(self, module: Network) -> dict[str, Any]:
        state: dict[str, Any] = {
            "activation": module.activation,
            "layers": [[to_array(each.weight), to_array(each.bias)] for each in module.layers],
            "signs": module.signs,
            "reach": None,
            "linear_path": None,
            "curves": None,
        }
        if module.linear_path is not None:
            state["linear_path"] = to_array(module.linear_path)
        if module.curves is not None:
            state["reach"] = module.curves.reach
            state["curves"] = {key: to_array(getattr(module.curves, key)) for key in _CURVE_KEYS}
            state["curves"]["rises"] = to_array(module.curves.rises)
        return state

    def load(self, state: dict[str, Any]) -> Network:
        arrays = {}
        sizes = [state["layers"][0][0].shape[1]]
        for index, (weight, bias) in enumerate(state["layers"]):
            arrays[f"layers.{index}.weight"] = weight
            arrays[f"layers.{index}.bias"] = bias
            sizes.append(len(bias))
        curves = None
        if state["curves"] is not None:
            fixed = {key: state["curves"][key] for key in _CURVE_KEYS}
            curves = Curves(**fixed, reach=state["reach"])
            sizes[0] = len(curves.centre)
            arrays |= {f"curves.{key}": values for key, values in state["curves"].items()}
        path_units = 0
        if state["linear_path"] is not None:
            path_units = state["linear_path"].shape[1]
            arrays["linear_path"] = state["linear_path"]
        signs = None if state["signs"] is None else np.array(state["signs"])
        network = Network(sizes, state["activation"], curves, path_units, signs)
        network.load_state_dict({key: torch.tensor(values) for key, values in arrays.items()})
        return network


@torch.no_grad()
def _embed(network: Network, encoded: np.ndarray) -> np.ndarray:
    return network.embed(torch.from_numpy(encoded)).numpy()


def _sources(network: Network) -> np.ndarray:
    if network.curves is None:
        return np.arange(network.sizes[0])
    return to_array(network.curves.sources)


def _bends(curves: Curves) -> dict[int, Bend]:
    heights = to_array(curves.heights(torch.float64))
    units = to_array(curves.curve_units)
    knot_rows = to_array(curves.knot_rows)
    bends = {}
    for row, position in enumerate(curves.columns.tolist()):
        knots, first = np.unique(to_array(curves.knots[row].double()), return_index=True)
        own = knot_rows == row
        bends[position] = Bend(units[own], knots, heights[own][:, first].T)
    return bends
