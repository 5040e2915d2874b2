"""The kinds of network: how each is built, trained, served and saved."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear._tables._statistics import Statistics
from sklearn_pear._training._random import PrivateRandomness
from sklearn_pear._training._recipes import Recipe
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._monotone import Bounds, layer_bounds, rise_bounds, weight_bounds
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

_CURVE_KEYS = ("columns", "knots", "start", "centre", "gain", "rises")


@dataclass(frozen=True)
class Shape:
    """What a new network needs to know of the encoded rows."""

    sample: np.ndarray
    n_rows: int
    statistics: Statistics
    signs: np.ndarray | None  # each input's monotonic constraint


class Architecture(ABC):
    name: str  # in a saved model
    may_be_random = True  # whether a forward pass may draw random numbers
    takes_any_dtype = False

    @abstractmethod
    def build(self, module: Any, recipe: Recipe, shape: Shape, task: Task, seed: int) -> nn.Module:
        """A new network. `module` is the user's parameter."""

    def parameter_groups(self, module: Any, recipe: Recipe) -> list[tuple[str, dict[str, float]]]:
        """skorch's patterns of parameter names, each with its own optimiser settings."""
        return []

    def bounds(self, module: Any, task: Task) -> dict[str, Bounds]:
        """The range to which a parameter is brought back after each step, by its name."""
        return {}

    @abstractmethod
    def dump(self, module: Any) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, state: dict[str, Any]) -> nn.Module: ...


class BuiltIn(Architecture):
    name, may_be_random, takes_any_dtype = "built-in", False, True

    def build(self, module: Any, recipe: Recipe, shape: Shape, task: Task, seed: int) -> Network:
        sizes = [shape.sample.shape[1], *map(int, recipe.hidden_layer_sizes), task.n_outputs]
        curves = (
            Curves.from_sample(shape.sample, shape.n_rows, shape.statistics)
            if recipe.curves
            else None
        )
        network = Network(
            sizes, recipe.activation, curves, recipe.linear_path and len(sizes) > 2, shape.signs
        )
        network.reset(torch.Generator().manual_seed(seed))
        for name, (low, high) in self.bounds(network, task).items():
            # Weights of one sign add up where others cancel, so they start smaller.
            weight, side = network.get_parameter(name).detach(), (low + high).nan_to_num().sign()
            weight.copy_(torch.where(side == 0, weight, side * weight.abs() / 3).clamp(low, high))
        return network

    def bounds(self, module: Network, task: Task) -> dict[str, Bounds]:
        if (signs := module.signs) is None:
            return {}
        by_layer = layer_bounds(signs, module.sizes[1:-1], task.directions)
        bounds = {f"layers.{index}.weight": each for index, each in enumerate(by_layer)}
        if module.linear_path is not None:
            bounds["linear_path"] = weight_bounds(signs, task.directions)
        if (curves := module.curves) is not None:
            bounds["curves.rises"] = rise_bounds(signs, curves.columns.cpu(), curves.start.cpu())
        return bounds

    def parameter_groups(
        self, module: Network, recipe: Recipe
    ) -> list[tuple[str, dict[str, float]]]:
        if module.linear_path is None:
            return [] if module.curves is None else [("*", {"weight_decay": 0.0})]
        return [
            ("*.weight", {}),
            ("*.rises", {"weight_decay": recipe.curve_decay}),
            ("*", {"weight_decay": 0.0}),  # the biases and the linear path
        ]

    def dump(self, module: Network) -> dict[str, Any]:
        curves, path = module.curves, module.linear_path
        return {
            "activation": module.activation,
            "layers": [[to_array(each.weight), to_array(each.bias)] for each in module.layers],
            "signs": module.signs,
            "reach": curves and curves.reach,
            "linear_path": None if path is None else to_array(path),
            "curves": curves and {key: to_array(getattr(curves, key)) for key in _CURVE_KEYS},
        }

    def load(self, state: dict[str, Any]) -> Network:
        sizes = [state["layers"][0][0].shape[1], *(len(bias) for _, bias in state["layers"])]
        curves = state["curves"] and Curves(sizes[0], *state["curves"]["knots"].shape)
        signs = None if state["signs"] is None else np.array(state["signs"])
        network = Network(
            sizes, state["activation"], curves, state["linear_path"] is not None, signs
        )
        if curves:
            curves.reach = state["reach"]
        arrays = {f"curves.{key}": values for key, values in (state["curves"] or {}).items()}
        for index, (weight, bias) in enumerate(state["layers"]):
            arrays |= {f"layers.{index}.weight": weight, f"layers.{index}.bias": bias}
        if state["linear_path"] is not None:
            arrays["linear_path"] = state["linear_path"]
        network.load_state_dict({key: torch.tensor(values) for key, values in arrays.items()})
        return network


class OwnModule(Architecture):
    """A checked copy of the user's module."""

    name = "own"

    def build(self, module: Any, recipe: Recipe, shape: Shape, task: Task, seed: int) -> nn.Module:
        sample = shape.sample
        with PrivateRandomness(seed):
            is_instance = isinstance(module, nn.Module)
            own = deepcopy(module) if is_instance else module(sample.shape[1], task.n_outputs)
            if not isinstance(own, nn.Module):
                raise ValueError(f"module must return a torch.nn.Module; got {type(own).__name__}.")
            if not any(weight.requires_grad for weight in own.parameters()):
                raise ValueError(f"module has no trainable parameters; got {own!r}.")
            # A callable may hand out the same instance each time.
            own = (own if is_instance else deepcopy(own)).cpu().eval()
            X = torch.tensor(sample[:16], dtype=training_dtype(own))
            try:
                with torch.enable_grad():
                    output = own(X)
            except RuntimeError as error:
                raise ValueError(
                    f"module failed on a batch of shape {tuple(X.shape)}: {error}. Categories and "
                    "missing values add inputs; a callable (n_inputs, n_outputs) is told how many."
                ) from error
        _check_output(output, len(X), task)
        return own

    def dump(self, module: nn.Module) -> dict[str, Any]:
        return {"own": deepcopy(module).cpu()}

    def load(self, state: dict[str, Any]) -> nn.Module:
        return state["own"]


ARCHITECTURES = {each.name: each for each in (BuiltIn(), OwnModule())}


def training_dtype(module: nn.Module) -> torch.dtype:
    return next(weight.dtype for weight in module.parameters() if weight.is_floating_point())


def to_array(tensor: Any) -> np.ndarray:
    """NumPy has no bfloat16."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def _check_output(output: Any, n_rows: int, task: Task) -> None:
    n_outputs = task.n_outputs
    shapes = [(n_rows, n_outputs), (n_rows,)] if n_outputs == 1 else [(n_rows, n_outputs)]
    if not isinstance(output, Tensor) or output.shape not in shapes:
        received = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        meaning = "one logit per class" if task.picks_one else "one value per output"
        raise ValueError(
            f"module must return {meaning}, shape {shapes[0]} for {n_rows} rows; got {received}."
        )
    if not task.picks_one:
        return
    sums_to_one = (output >= 0).all() and (output.sum(dim=1) - 1).abs().max() < 1e-5
    if sums_to_one or (output.grad_fn is not None and output.grad_fn.name().startswith("Sigmoid")):
        raise ValueError(
            f"module returns probabilities, such as {output[0].tolist()}, but must return logits. "
            "Remove its final softmax or sigmoid."
        )
