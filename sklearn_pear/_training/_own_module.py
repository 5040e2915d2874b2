"""A user's own torch module as the network."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_pear._training._architectures import Architecture, training_dtype
from sklearn_pear._training._random import PrivateRandomness
from sklearn_pear._training._recipe import NetworkRecipe
from sklearn_pear._training._shape import Shape
from sklearn_pear.nn._tasks import Task


class OwnModule(Architecture):
    """A checked copy of the user's module."""

    name = "own"

    def build(
        self, module: Any, recipe: NetworkRecipe, shape: Shape, task: Task, seed: int
    ) -> nn.Module:
        with PrivateRandomness(seed):
            own = _make(module, shape.sample.shape[1], task.n_outputs)
            X = torch.tensor(shape.sample[:16], dtype=training_dtype(own))
            try:
                with torch.enable_grad():
                    output = own(X)
            except RuntimeError as error:
                raise ValueError(
                    f"module failed on a batch of shape {tuple(X.shape)}: {error}. Categories and "
                    "missing values add inputs; a callable (n_inputs, n_outputs) is told how many."
                ) from error
        _check_shape(output, len(X), task)
        if task.picks_one:
            _check_logits(output)
        return own

    def dump(self, module: nn.Module) -> dict[str, Any]:
        return {"own": deepcopy(module).cpu()}

    def load(self, state: dict[str, Any]) -> nn.Module:
        return state["own"]


def _make(module: Any, n_inputs: int, n_outputs: int) -> nn.Module:
    if not isinstance(module, nn.Module):
        module = module(n_inputs, n_outputs)
    if not isinstance(module, nn.Module):
        raise ValueError(f"module must return a torch.nn.Module; got {type(module).__name__}.")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ValueError(f"module has no trainable parameters; got {module!r}.")
    # Even a callable may hand out the same instance each time.
    return deepcopy(module).cpu().eval()


def _check_shape(output: Any, n_rows: int, task: Task) -> None:
    shapes: list[tuple[int, ...]] = [(n_rows, task.n_outputs)]
    if task.n_outputs == 1:
        shapes.append((n_rows,))
    if not isinstance(output, Tensor) or output.shape not in shapes:
        received = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        meaning = "one logit per class" if task.picks_one else "one value per output"
        raise ValueError(
            f"module must return {meaning}, shape {shapes[0]} for {n_rows} rows; got {received}."
        )


def _check_logits(output: Tensor) -> None:
    sums_to_one = (output >= 0).all() and (output.sum(dim=1) - 1).abs().max() < 1e-5
    ends_in_sigmoid = output.grad_fn is not None and output.grad_fn.name().startswith("Sigmoid")
    if sums_to_one or ends_in_sigmoid:
        raise ValueError(
            f"module returns probabilities, such as {output[0].tolist()}, but must return logits. "
            "Remove its final softmax or sigmoid."
        )
