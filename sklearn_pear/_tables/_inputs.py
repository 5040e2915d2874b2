"""Everything that the first fit learns about X, apart from the network."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import Statistics, describe, sample_rows


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    encoder: Encoder
    statistics: Statistics  # of the network's inputs
    background: np.ndarray  # encoded rows

    @classmethod
    def fit(
        cls,
        schema: Schema,
        matrix: np.ndarray,
        weights: np.ndarray | None,
        scaling: str | None,
        background_size: int,
        seed: int,
    ) -> "Inputs":
        encoder = Encoder.fit(matrix, schema, scaling, weights)
        statistics = describe(encoder.inputs(matrix), weights)
        rows = sample_rows(len(matrix), background_size, seed, weights)
        return cls(schema, encoder, statistics, encoder.transform(matrix[rows]))

    def read(self, table: Any) -> Any:
        """Read new rows, with one warning for all that training did not see."""
        matrix = self.schema.read(table)
        notes = [
            f"column {label!r} has categories unseen in training, such as {values}"
            for label, values in self.schema.unseen(table, matrix).items()
        ]
        if np.isnan(matrix.data if hasattr(matrix, "tocsr") else matrix).any():
            missing = np.isnan(dense(matrix)).any(axis=0) & ~self.encoder.flagged
            # A column that was empty in training is ignored, so its gaps are no news.
            notes += [
                f"column {self.schema.labels[j]!r} has missing values but had none in training"
                for j in np.flatnonzero(missing & ~self.encoder.empty)
            ]
        if notes:
            warnings.warn(
                f"In X, {'; '.join(notes)}. The column's training average stands in for them.",
                UserWarning,
                stacklevel=4,
            )
        return matrix

    def warn_if_constants_vary(self, matrix: np.ndarray) -> None:
        encoder = self.encoder
        varying = [
            self.schema.labels[j]
            for j in np.flatnonzero(encoder.constant).tolist()
            if (np.abs(matrix[:, j] - encoder.constant_value(j)) > 0).any()
        ]
        if varying:
            warnings.warn(
                f"Columns {varying} were constant in the first fit, so the model ignores them, "
                "but they vary now. Start again from rows that show all of the variation.",
                UserWarning,
                stacklevel=2,
            )
