"""Builds the network: the built-in one, or a checked copy of the user's own."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear._estimators._random import PrivateRandomness
from sklearn_pear._estimators._recipes import Recipe
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network


def build_network(
    recipe: Recipe, activation: str, sample: np.ndarray, n_rows: int, n_outputs: int, seed: int
) -> Network:
    sizes = [sample.shape[1], *map(int, recipe.hidden_layer_sizes), n_outputs]
    curves = Curves.from_sample(sample, n_rows) if recipe.curves else None
    network = Network(sizes, activation, curves, recipe.linear_path and len(sizes) > 2)
    network.reset(torch.Generator().manual_seed(seed))
    return network


def adopt_module(
    module: Any, sample: np.ndarray, n_outputs: int, is_classifier: bool, seed: int
) -> nn.Module:
    with PrivateRandomness(seed):
        is_instance = isinstance(module, nn.Module)
        own = deepcopy(module) if is_instance else module(sample.shape[1], n_outputs)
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
                "missing values add columns; a callable (n_inputs, n_outputs) is told how many."
            ) from error
    _check_output(output, len(X), n_outputs, is_classifier)
    return own


def training_dtype(module: nn.Module) -> torch.dtype:
    return next(weight.dtype for weight in module.parameters() if weight.is_floating_point())


def _check_output(output: Any, n_rows: int, n_outputs: int, is_classifier: bool) -> None:
    shapes = [(n_rows, n_outputs), (n_rows,)] if n_outputs == 1 else [(n_rows, n_outputs)]
    if not isinstance(output, Tensor) or output.shape not in shapes:
        received = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        meaning = "one logit per class" if is_classifier else "one value per output"
        raise ValueError(
            f"module must return {meaning}, shape {shapes[0]} for {n_rows} rows; got {received}."
        )
    if not is_classifier:
        return
    sums_to_one = (output >= 0).all() and (output.sum(dim=1) - 1).abs().max() < 1e-5
    if sums_to_one or (output.grad_fn is not None and output.grad_fn.name().startswith("Sigmoid")):
        raise ValueError(
            f"module returns probabilities, such as {output[0].tolist()}, but must return logits. "
            "Remove its final softmax or sigmoid."
        )
