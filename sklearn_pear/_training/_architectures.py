"""What training, saving and export ask of a kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_pear._teaching._additive import Additive
from sklearn_pear._training._recipe import NetworkRecipe, Schedule
from sklearn_pear._training._shape import Shape
from sklearn_pear.nn._monotone import Bounds
from sklearn_pear.nn._tasks import Task

# skorch's patterns of parameter names, each with its own optimiser settings.
ParameterGroups = list[tuple[str, dict[str, float]]]


@dataclass(frozen=True)
class Bend:
    """The curves of one input: straight between the knots, and flat beyond the ends."""

    units: np.ndarray  # (curves,) the position of each among the embedded units
    knots: np.ndarray  # (knots,) strictly increasing, and at least two
    heights: np.ndarray  # (knots, curves)


@dataclass(frozen=True)
class PlainLayer:
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray
    ceiling: np.ndarray | None  # caps the layer's activations


@dataclass(frozen=True)
class PlainForm:
    """A network as float64 arrays, for another runtime.

    The inputs become embedded units. The layers follow, each but the last with the activation.
    The linear path, from the embedded units, is added to the result.
    """

    embed: Callable[[np.ndarray], np.ndarray]  # from (rows, inputs) to (rows, units)
    sources: np.ndarray  # (units,) the one input that each depends on; unit j is input j's first
    # By input. Any other input has the one unit (value - centre) * gain, within +-reach.
    bends: dict[int, Bend]
    centre: np.ndarray  # (inputs,)
    gain: np.ndarray
    reach: float  # may be infinite
    layers: list[PlainLayer]
    activation: str
    linear_path: np.ndarray | None  # (units, outputs)


class Architecture(ABC):
    name: str  # in a saved model
    may_be_random = True  # whether a forward pass may draw random numbers
    takes_any_dtype = False

    @abstractmethod
    def build(
        self, module: Any, recipe: NetworkRecipe, shape: Shape, task: Task, seed: int
    ) -> nn.Module:
        """A new network. `module` is the user's parameter."""

    def start(self, module: Any, additive: Additive, shape: Shape) -> nn.Module:
        """A new network as the additive model, or as near to it as it can come."""
        raise NotImplementedError

    def parameter_groups(self, module: Any, schedule: Schedule) -> ParameterGroups:
        return []

    def bounds(self, module: Any, task: Task) -> dict[str, Bounds]:
        """The range to which a parameter is brought back after each step, by its name."""
        return {}

    def plain_form(self, module: Any) -> PlainForm | None:
        """None where the network cannot be exported."""
        return None

    @abstractmethod
    def dump(self, module: Any) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state: dict[str, Any]) -> nn.Module: ...


def training_dtype(module: nn.Module) -> torch.dtype:
    return next(weight.dtype for weight in module.parameters() if weight.is_floating_point())


def to_array(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # NumPy has none
        tensor = tensor.float()
    return tensor.numpy().copy()
