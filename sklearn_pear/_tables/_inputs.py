"""Everything that the first fit learns about X, apart from the network."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import Statistics, describe, sample_rows
from sklearn_pear._tables._times import DATE, DURATION, from_days

DRIFT_SHARE = 0.1  # of the rows
MAX_FILLED = 5  # numbers per flag; more match only by chance, where the flag is rare


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    encoder: Encoder
    statistics: Statistics  # of the network's inputs
    background: np.ndarray  # encoded rows
    # By (number, flag) among the inputs: the number's statistics without what an imputer filled.
    unfilled: dict[tuple[int, int], Statistics] = field(default_factory=dict)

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
        background = encoder.transform(matrix[rows])
        return cls(
            schema, encoder, statistics, background, _unfilled(encoder, statistics, matrix, weights)
        )

    def read(self, table: Any, name: str = "X") -> Any:
        """Read new rows, with one warning for all that training did not see."""
        matrix = self.schema.read(table)
        labels = self.schema.labels
        notes = []
        for j, values in self.schema.unseen(table, matrix).items():
            notes.append(
                f"column {labels[j]!r} has categories unseen in training, such as {values}"
            )
            if j in self.schema.rare:
                matrix[matrix[:, j] == UNSEEN, j] = self.encoder.n_levels[j] - 1
                notes[-1] += " (which count as one of its rare ones)"
        if sparse.issparse(matrix):
            missing = np.isin(np.arange(len(labels)), matrix.indices[np.isnan(matrix.data)])
        else:
            missing = np.isnan(matrix).any(axis=0)
        # A column that was empty in training is ignored, so its gaps are no news.
        notes += [
            f"column {labels[j]!r} has missing values but had none in training"
            for j in np.flatnonzero(missing & ~self.encoder.flagged & ~self.encoder.empty)
        ]
        if notes:
            warnings.warn(
                f"In {name}, {'; '.join(notes)}. Where nothing else is known, the column's "
                "training average stands in.",
                UserWarning,
                stacklevel=4,
            )
        return matrix

    def background_table(self) -> pd.DataFrame:
        """The saved rows in the user's values. One of the rare levels stands for them all."""
        schema, columns = self.schema, []
        for j, column in enumerate(self.encoder.restore(self.background).T):
            if (levels := schema.categories[j]) is not None:
                values = np.array([*levels, *schema.rare.get(j, [])[:1], None], dtype=object)
                columns.append(
                    pd.Series(values[np.nan_to_num(column, nan=-1).astype(int)]).infer_objects()
                )
            elif schema.kinds.get(j) in (DATE, DURATION):
                columns.append(from_days(column, schema.kinds[j]))
            else:
                whole = column.round()  # scaling and unscaling leaves a trace
                columns.append(
                    pd.Series(
                        whole
                        if np.allclose(column, whole, 1e-12, 1e-12 * self.encoder.scale[j], True)
                        else column
                    )
                )
        return pd.concat(columns, axis=1).set_axis(schema.labels, axis=1)

    def warn_of_drift(self, matrix: np.ndarray, goes_flat: bool) -> None:
        """For training that goes on: the first fit fixed what each column can be."""
        encoder, layout, constant, outside = self.encoder, self.encoder.layout, [], []
        for position in np.flatnonzero(layout.role == Role.VALUE):
            j = int(layout.column[position])
            low, high = (
                self.statistics["edges"][position, [0, -1]] * encoder.scale[j] + encoder.centre[j]
            )
            beyond = np.maximum(low - matrix[:, j], matrix[:, j] - high)
            if encoder.constant[j] and (beyond > 1e-6 * abs(low)).any():
                constant.append(self.schema.labels[j])
            elif (
                not encoder.constant[j]
                and goes_flat
                and np.mean(beyond > (high - low) / 10) > DRIFT_SHARE
            ):
                outside.append(self.schema.labels[j])
        for labels, problem in [
            (
                constant,
                "were constant in the first fit, so the model ignores them, but they vary now",
            ),
            (outside, "have left the range of the first fit, beyond which the model is flat"),
        ]:
            if labels:
                warnings.warn(
                    f"Columns {labels} {problem}. Start again from rows that show all of the "
                    f"variation.",
                    UserWarning,
                    stacklevel=2,
                )


def _unfilled(
    encoder: Encoder, statistics: Statistics, matrix: np.ndarray, weights: Any
) -> dict[tuple[int, int], Statistics]:
    """An imputer's flag shows as a two-valued column beside which a number is always the same."""
    layout, found = encoder.layout, {}
    positions = np.flatnonzero((layout.role == Role.VALUE) & ~encoder.constant[layout.column])
    low, high = statistics["edges"][positions][:, [0, -1]].T
    mean = statistics["mean"][positions]
    is_flag = np.isclose(
        statistics["std"][positions], abs(mean - low) ** 0.5 * abs(high - mean) ** 0.5, 1e-9, 0
    )
    numbers = positions[~is_flag]
    for flag in positions[is_flag].tolist() if len(numbers) else ():
        is_on = matrix[:, layout.column[flag]] == np.nanmax(matrix[:, layout.column[flag]])
        filled = matrix[np.ix_(np.flatnonzero(is_on)[:100], layout.column[numbers])]
        for number in numbers[(filled == filled[0]).all(axis=0)][:MAX_FILLED].tolist():
            j = layout.column[number]
            values = (matrix[:, j].astype(np.float64) - encoder.centre[j]) / encoder.scale[j]
            found[number, flag] = describe([np.where(is_on, np.nan, values)], weights)
    return found
