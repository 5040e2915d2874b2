"""The result of training."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._outcome import Outcome
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._threads import one_thread, one_torch_thread
from sklearn_pear._training._importances import column_importances, saved_rows
from sklearn_pear._training._schedule import Recipe
from sklearn_pear._training._settings import Settings
from sklearn_pear._typing import Matrix, State, Table
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import Explainers
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

SERVING_ROWS = 1024  # activations of this size stay in the CPU's cache


@dataclass(frozen=True)
class Progress:
    """The state from which a warm start or `partial_fit` continues."""

    seed: int
    n_rows: int = 0
    mean_weight: float = 1.0  # of those rows
    history: list[State] = field(default_factory=list)
    moments: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # Adam's, by weight
    had_weights: bool = False  # whether any fit so far got sample weights that differ
    had_groups: bool = False
    had_validation: bool = False  # rows of the user's own
    came_in_steps: bool = False  # by partial_fit or a warm start


@dataclass(frozen=True)
class FittedModel:
    """All that serving, inspection, saving and export know of a fit."""

    inputs: Inputs
    task: Task
    module: Any  # a `Network`, or the user's own
    outcome: Outcome  # what `reasons_for` resolved to
    settings: Settings
    recipe: Recipe
    progress: Progress
    importances: np.ndarray | None = None  # formats 1 to 4 saved none

    @property
    def trained_groups(self) -> list[Explainers]:
        """The explainers in each group were trained to agree with each other."""
        groups = self.recipe.loss.groups
        if len(groups) > 1:  # only "auto" has several, whose labels are the explainers' names
            return [group.labels for group in groups]
        return [self.settings.own_explainers]

    @property
    def signs(self) -> np.ndarray:
        """The monotonic constraint of each column."""
        layout = self.inputs.encoder.layout
        if self.settings.monotonic_cst is None or self.module.signs is None:
            return np.zeros(len(self.inputs.schema.labels), dtype=int)
        return np.bincount(layout.column, self.module.signs).astype(int)

    @cached_property
    def feature_importances(self) -> np.ndarray:
        """Those of the fit, or else an estimate from the saved background."""
        if self.importances is not None:
            return self.importances
        with cpu_by_default(), one_thread():
            return importances_on(self.module, self.task, self.inputs, *saved_rows(self.inputs))

    def serving_format(self) -> tuple[torch.dtype, torch.device]:
        return serving_format(self.module)

    def scores(self, table: Table) -> np.ndarray:
        """The network's outputs, (rows, n_outputs)."""
        return network_scores(self.module, self.inputs.encoder, self.inputs.read(table))


def copy_module(module: nn.Module) -> nn.Module:
    """A copy on the CPU."""
    return Network.load(module.dump()) if isinstance(module, Network) else deepcopy(module).cpu()


def training_dtype(module: nn.Module) -> torch.dtype:
    return next(weight.dtype for weight in module.parameters() if weight.is_floating_point())


def serving_format(module: nn.Module) -> tuple[torch.dtype, torch.device]:
    """float64 where possible, so that a row's result does not depend on its batch."""
    device = next(module.parameters()).device
    is_exact = isinstance(module, Network) and device.type != "mps"
    return torch.float64 if is_exact else training_dtype(module), device


def importances_on(
    module: nn.Module, task: Task, inputs: Inputs, rows: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The columns' importances in these encoded rows."""
    dtype, device = serving_format(module)
    reference = replace(Reference.of(inputs), background_rows=rows, dtype=dtype, device=device)
    return column_importances(module, task, reference, weights)


def network_scores(module: nn.Module, encoder: Encoder, matrix: Matrix) -> np.ndarray:
    """The outputs for rows that the schema has read, a chunk at a time."""
    dtype, device = serving_format(module)
    pieces = []
    with torch.no_grad(), one_torch_thread():
        for rows in encoder.chunks(matrix.shape[0]):
            for piece in torch.from_numpy(encoder.transform(matrix[rows])).split(SERVING_ROWS):
                outputs = module(piece.to(dtype).to(device))
                pieces.append(outputs.reshape(len(piece), -1).cpu().double().numpy())
    scores = np.concatenate(pieces)
    if not np.isfinite(scores).all():
        row = int(np.isfinite(scores).all(axis=1).argmin())
        raise ValueError(
            f"The network's output for row {row} is {scores[row]}. The row's values are "
            f"probably too large for {dtype}."
        )
    return scores
