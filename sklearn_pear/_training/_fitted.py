"""The result of training."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._threads import one_torch_thread
from sklearn_pear._training._architectures import Architecture, training_dtype
from sklearn_pear._training._built_in import BuiltIn
from sklearn_pear._training._importances import column_importances
from sklearn_pear._training._own_module import OwnModule
from sklearn_pear._training._recipe import Recipe
from sklearn_pear._training._settings import FIRST_PAIR, SECOND_PAIR, Settings
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Task

SERVING_ROWS = 1024
ARCHITECTURES = {each.name: each for each in (BuiltIn(), OwnModule())}


@dataclass(frozen=True)
class Progress:
    """What training goes on from."""

    seed: int
    n_rows: int = 0
    mean_weight: float = 1.0  # of those rows
    history: list[dict[str, Any]] = field(default_factory=list)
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
    architecture: Architecture
    module: Any
    settings: Settings
    recipe: Recipe
    progress: Progress

    def copy_module(self) -> Any:
        return self.architecture.load(self.architecture.dump(self.module))

    @property
    def trained_groups(self) -> list[Any]:
        """The explainers in each group were trained to agree with each other."""
        if self.recipe.term.has_both_pairs:
            return [FIRST_PAIR, SECOND_PAIR]
        return [self.settings.own_explainers]

    @property
    def trained_explainers(self) -> Any:
        if self.recipe.term.has_both_pairs:
            return (*FIRST_PAIR, *SECOND_PAIR)
        return self.settings.own_explainers

    @property
    def signs(self) -> np.ndarray:
        """The monotonic constraint of each column."""
        layout = self.inputs.encoder.layout
        if self.settings.monotonic_cst is None or self.module.signs is None:
            return np.zeros(len(self.inputs.schema.labels), dtype=int)
        return np.bincount(layout.column, self.module.signs).astype(int)

    @cached_property
    def n_weights(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())

    @cached_property
    def importances(self) -> np.ndarray:
        dtype, device = self.serving_format()
        reference = replace(Reference.of(self.inputs), dtype=dtype, device=device)
        return column_importances(self.module, self.task, reference)

    def serving_format(self) -> tuple[torch.dtype, torch.device]:
        """float64 where possible, so that a row's result does not depend on its batch."""
        device = next(self.module.parameters()).device
        exact = self.architecture.takes_any_dtype and device.type != "mps"
        return torch.float64 if exact else training_dtype(self.module), device

    def scores(self, table: Any) -> np.ndarray:
        """The network's outputs, (rows, n_outputs)."""
        return self.matrix_scores(self.inputs.read(table))

    def matrix_scores(self, matrix: Any) -> np.ndarray:
        """For rows that the schema has read, a chunk at a time."""
        encoder = self.inputs.encoder
        dtype, device = self.serving_format()
        scores = np.empty((matrix.shape[0], self.task.n_outputs))
        with torch.no_grad(), one_torch_thread():
            for rows in encoder.chunks(len(scores)):
                encoded = encoder.transform(matrix[rows])
                for start in range(0, len(encoded), SERVING_ROWS):
                    piece = slice(start, start + SERVING_ROWS)
                    outputs = self.module(torch.from_numpy(encoded[piece]).to(device, dtype))
                    outputs = outputs.reshape(len(encoded[piece]), -1).cpu().double()
                    scores[rows][piece] = outputs.numpy()
        if not np.isfinite(scores).all():
            row = int(np.isfinite(scores).all(axis=1).argmin())
            raise ValueError(
                f"The network's output for row {row} is {scores[row]}. The row's values are "
                f"probably too large for {dtype}."
            )
        return scores
