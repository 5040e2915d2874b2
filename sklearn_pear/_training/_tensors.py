"""Brings rows to the network's dtype and device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._teaching._lesson import Answers
from sklearn_pear._training._batches import TensorRows


@dataclass(frozen=True)
class Tensors:
    inputs: Inputs
    dtype: torch.dtype
    device: torch.device

    def rows(self, data: EncodedRows, validation: EncodedRows | None = None) -> TensorRows:
        X = self.encode(data.matrix)
        held_out = self.rows(validation) if validation else None
        return TensorRows(X, self.targets(data.targets), data.loss_weights, validation=held_out)

    def add_answers(self, rows: TensorRows, answers: Answers) -> None:
        rows.taught = self.targets(answers.real_targets)
        rows.mixed = self.encode(answers.mixed), self.targets(answers.mixed_targets)

    def targets(self, values: np.ndarray) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else torch.long
        return torch.tensor(values, dtype=dtype).to(self.device)

    def encode(self, matrix: np.ndarray) -> Tensor:
        """A chunk at a time, so that only the result is held."""
        encoder = self.inputs.encoder
        encoded = torch.empty(len(matrix), len(encoder.mean), dtype=self.dtype)
        for rows in encoder.chunks(len(matrix)):
            encoded[rows] = torch.from_numpy(encoder.transform(matrix[rows]))
            is_finite = encoded[rows].isfinite()
            if not is_finite.all():
                row, position = (~is_finite).nonzero()[0].tolist()
                j = encoder.layout.column[position]
                raise ValueError(
                    f"Column {self.inputs.schema.labels[j]!r} has the value "
                    f"{matrix[rows][row, j]}, which is too large for {self.dtype}. Use "
                    "scaling='auto', or rescale the column."
                )
        return encoded.to(self.device)
