"""The built-in network as float64 arrays, for another runtime."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network, to_array


@dataclass(frozen=True)
class InputCurves:
    """The curves of one input: straight between the knots, and flat beyond the ends."""

    units: np.ndarray  # (curves,) the position of each among the embedded units
    knots: np.ndarray  # (knots,) strictly increasing, and at least two
    heights: np.ndarray  # (knots, curves)


@dataclass(frozen=True)
class LayerArrays:
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray
    ceiling: np.ndarray | None  # caps the layer's activations


@dataclass(frozen=True)
class NetworkArrays:
    """The inputs become embedded units. The layers follow, each but the last with the activation.

    The linear path, from the embedded units, is added to the result.
    """

    network: Network  # a copy on the CPU
    sources: np.ndarray  # (units,) the one input that each depends on; unit j is input j's first
    # By input. Any other input has the one unit (value - centre) * gain, within +-reach.
    bends: dict[int, InputCurves]
    centre: np.ndarray  # (inputs,)
    gain: np.ndarray
    reach: float  # may be infinite
    layers: list[LayerArrays]
    activation: str
    linear_path: np.ndarray | None  # (units, outputs)

    @classmethod
    def of(cls, module: Network) -> "NetworkArrays":
        network = Network.load(module.dump())
        n_inputs = network.sizes[0]
        curves = network.curves
        sources = to_array(network.to_units(torch.arange(n_inputs, device="cpu")))
        layers: list[LayerArrays] = []
        for layer in network.layers:
            weight, bias = map(to_array, layer(torch.float64))
            if not layers:  # the first layer does not read the main effects
                weight = np.pad(weight, [(0, 0), (0, len(sources) - network.n_read)])
            ceiling = getattr(layer, "ceiling", None)
            capped = None if ceiling is None else to_array(ceiling.double())
            layers.append(LayerArrays(weight.T, bias, capped))
        path = network.path_by_unit(torch.float64)
        return cls(
            network=network,
            sources=sources,
            bends={} if curves is None else _curves_by_input(curves),
            centre=np.zeros(n_inputs) if curves is None else to_array(curves.centre.double()),
            gain=np.ones(n_inputs) if curves is None else to_array(curves.gain.double()),
            reach=math.inf if curves is None else curves.reach,
            layers=layers,
            activation=network.activation,
            linear_path=None if path is None else to_array(path).T,
        )

    @torch.no_grad()
    def embed(self, encoded: np.ndarray) -> np.ndarray:
        """From (rows, inputs) to (rows, units)."""
        return self.network.embed(torch.from_numpy(encoded)).numpy()


def _curves_by_input(curves: Curves) -> dict[int, InputCurves]:
    heights = to_array(curves.heights(torch.float64))
    units = to_array(curves.curve_units)
    knot_rows = to_array(curves.knot_rows)
    found = {}
    for row, position in enumerate(curves.columns.tolist()):
        knots, first = np.unique(to_array(curves.knots[row].double()), return_index=True)
        own = knot_rows == row
        found[position] = InputCurves(units[own], knots, heights[own][:, first].T)
    return found
