"""Everything that the first fit learns about X, apart from the network."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import UNSEEN, Level, factorize, key
from sklearn_pear._tables._containers import columns_with
from sklearn_pear._tables._encoder import Encoder, fit_encoder
from sklearn_pear._tables._inference import CATEGORY, EMPTY, NUMBER
from sklearn_pear._tables._ranges import Ranges
from sklearn_pear._tables._rarity import MIN_PEOPLE
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import Statistics
from sklearn_pear._tables._times import DATE, DURATION, from_days
from sklearn_pear._typing import Label, Matrix, Table

_DRIFT_SHARE = 0.1  # of the rows; a few new extremes are normal in a stream

_ARE_SYNTHETIC = ContextVar("are_synthetic", default=False)


@contextmanager
def synthetic_rows() -> Iterator[None]:
    """Read rows without warnings in here, since they are an explainer's and not the user's."""
    token = _ARE_SYNTHETIC.set(True)
    try:
        yield
    finally:
        _ARE_SYNTHETIC.reset(token)


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    encoder: Encoder
    statistics: Statistics  # of the network's inputs
    background: np.ndarray  # encoded rows
    # By (number, flag) among the inputs: the number's statistics without what an imputer filled.
    unfilled: dict[tuple[int, int], Statistics] = field(default_factory=dict)
    background_is_real: bool = False  # formats 1 to 3 saved training rows

    @classmethod
    def fit(
        cls,
        schema: Schema,
        matrix: np.ndarray,
        weights: np.ndarray | None,
        scaling: str | None,
        groups: np.ndarray | None = None,
    ) -> "Inputs":
        """The background is still empty, since choosing it needs the trained network."""
        encoder, statistics, unfilled = fit_encoder(matrix, schema, scaling, weights, groups)
        return cls(schema, encoder, statistics, np.zeros((0, len(encoder.mean))), unfilled)

    @cached_property
    def required(self) -> frozenset[Label]:
        """The labels of the columns that had no missing values in training."""
        return frozenset(self.schema.labels[j] for j in np.flatnonzero(~self._had_missing))

    def read(self, table: Table, name: str = "X") -> Matrix:
        """Read new rows, with one warning for all that training did not see."""
        if _ARE_SYNTHETIC.get():
            return self.read_quietly(table)
        matrix = self.schema.read(table)
        sentences = [*self._unseen_values(table, matrix), *self._far_values(matrix, name)]
        if sentences:
            warnings.warn(f"In {name}, {' Also, '.join(sentences)}", stacklevel=4)
        return self._replace_unseen(matrix)

    def read_quietly(self, table: Table) -> Matrix:
        return self._replace_unseen(self.schema.read(table))

    def encode_levels(self, j: int, values: Sequence[Label]) -> np.ndarray:
        """The network's inputs for each value of column j, a missing value and a new level."""
        finder = self.schema.finders[j]
        matrix = np.full((len(values) + 2, len(self.schema.labels)), np.nan)
        matrix[:, j] = [*map(finder.of_value, values), np.nan, UNSEEN]
        return self.encoder.transform(self._replace_unseen(self.schema.pool(matrix)))

    def background_table(self) -> pd.DataFrame:
        """The background as a table of the user's values, which encodes to the same rows."""
        matrix = self.encoder.restore(self.background)
        columns = [self._cells(j, column) for j, column in enumerate(matrix.T)]
        return pd.concat(columns, axis=1).set_axis(self.schema.labels, axis=1)

    def warn_of_drift(self, matrix: np.ndarray, goes_flat: bool) -> None:
        """For a warm start or a later chunk, which must keep the first fit's scales and knots."""
        now_varying = []
        outside = []
        for j in np.flatnonzero(self.encoder.n_levels == 0):
            low, high = self._edges[j, [0, -1]]
            beyond = np.maximum(low - matrix[:, j], matrix[:, j] - high)
            if self.encoder.constant[j]:
                if np.count_nonzero(beyond > 1e-6 * abs(low)) >= MIN_PEOPLE:
                    now_varying.append(self.schema.labels[j])
            elif goes_flat and np.mean(beyond > (high - low) / 10) > _DRIFT_SHARE:
                outside.append(self.schema.labels[j])
        if now_varying:
            problem = "were constant in the first fit, so the model ignores them, but they vary now"
            _warn_of_drift(now_varying, problem)
        if outside:
            problem = "have left the range of the first fit, beyond which the model is flat"
            _warn_of_drift(outside, problem)

    @cached_property
    def _had_missing(self) -> np.ndarray:
        had_missing = self.encoder.flagged | self.encoder.empty
        had_missing[self.schema.rarely_missing] = True
        return had_missing

    @cached_property
    def _edges(self) -> np.ndarray:
        """Per column, the minimum, quartiles and maximum of its first input, in its own units."""
        encoder = self.encoder
        scaled = self.statistics["edges"][encoder.starts]
        return scaled * encoder.scale[:, None] + encoder.centre[:, None]

    @cached_property
    def _ranges(self) -> Ranges:
        kinds = np.array([self.schema.kind(j) for j in range(len(self.schema.labels))])
        is_checked = np.isin(kinds, [NUMBER, DATE, DURATION]) & ~self.encoder.constant
        return Ranges(np.where(is_checked[:, None], self._edges, np.nan), kinds == DATE)

    def _replace_unseen(self, matrix: Matrix) -> Matrix:
        """An unseen level gets the code for rare levels, or the mean rank, if there is one."""
        encoder = self.encoder
        for j in self.schema.rare:
            matrix[matrix[:, j] == UNSEEN, j] = len(self.schema.categories[j] or ())
        for j in self.schema.ranked:
            mean = encoder.mean[encoder.starts[j]] * encoder.scale[j] + encoder.centre[j]
            matrix[matrix[:, j] == UNSEEN, j] = mean
        return matrix

    def _unseen_values(self, table: Table, matrix: Matrix) -> list[str]:
        """A sentence on new categories and new missing values, if there are any."""
        labels = self.schema.labels
        notes = []
        for j, values in self.schema.unseen(table, matrix).items():
            note = f"column {labels[j]!r} has categories unseen in training, such as {values}"
            if j in self.schema.hidden:
                note += ", unless they are among its rare ones (which they count as)"
            elif j in self.schema.rare:
                note += " (which count as one of its rare ones)"
            notes.append(note)
        for j in columns_with(np.isnan, matrix):
            if not self._had_missing[j]:
                notes.append(f"column {labels[j]!r} has missing values but had none in training")
        if not notes:
            return []
        remedy = "Where the model knows nothing else, it uses the column's training average."
        return [f"{'; '.join(notes)}. {remedy}"]

    def _far_values(self, matrix: Matrix, name: str) -> list[str]:
        """A sentence on numbers far from those of training, if there are any."""
        far = self._ranges.far_columns(matrix)
        notes = [
            f"column {self.schema.labels[j]!r} {self._ranges.describe(j, matrix)}" for j in far[:3]
        ]
        if len(far) > 3:
            notes.append(f"so do {len(far) - 3} more")
        remedy = "Check the units; the model has learned nothing out there."
        if name == "X_val":
            if not far and self._ranges.are_unlike(matrix):
                notes.append("most columns have another centre or spread than in training")
            remedy = (
                "Check the units. A Pipeline does not send X_val through its steps, unless it has "
                "transform_input=['X_val'], which needs metadata routing."
            )
        return [f"{'; '.join(notes)}. {remedy}"] if notes else []

    def _cells(self, j: int, numbers: np.ndarray) -> pd.Series:
        schema = self.schema
        kind = schema.kind(j)
        if kind == CATEGORY:
            return self._level_cells(j, numbers)
        if kind in (DATE, DURATION):
            return from_days(numbers, kind, zone=schema.zones.get(j))
        whole = numbers.round()  # scaling and unscaling leaves a trace
        slack = 1e-12 * self.encoder.scale[j]
        is_whole = np.allclose(numbers, whole, rtol=1e-12, atol=slack, equal_nan=True)
        return pd.Series(whole if is_whole else numbers)

    def _level_cells(self, j: int, codes: np.ndarray) -> pd.Series:
        """A pool gets each of its levels in turn, since other models may pool them otherwise."""
        levels = self.schema.levels(j)
        level_codes = self.schema.level_codes(j)
        nameless = self.schema.nameless_level(j)
        cells = np.full(len(codes), None)
        for row in np.flatnonzero(~np.isnan(codes)).tolist():
            members = np.flatnonzero(level_codes == round(codes[row]))
            if j in self.schema.merged:  # a grade comes before the rare ones that joined it
                members = members[:1]
            cells[row] = levels[members[row % len(members)]] if len(members) else nameless
        typed = pd.Series(cells, dtype=object).infer_objects()
        # Floats cannot tell long codes apart.
        is_exact = typed.dtype.kind != "f" or not (typed.abs() >= 2**53).any()
        return typed if is_exact else pd.Series(cells, dtype=object)


def _warn_of_drift(labels: list[Label], problem: str) -> None:
    warnings.warn(
        f"Columns {labels} {problem}. Start again from rows that show all of the variation.",
        stacklevel=3,
    )


@dataclass(frozen=True)
class ColumnReader:
    """One column of a fitted model, for code that must read a table as that model does."""

    inputs: Inputs
    position: int

    @property
    def kind(self) -> str:
        return self.inputs.schema.kind(self.position)

    @property
    def zone(self) -> str | None:
        return self.inputs.schema.zones.get(self.position)

    @property
    def is_ordered(self) -> bool:
        return self.position in self.inputs.schema.orders

    @property
    def rare_value(self) -> Level | None:
        """A value that is read as the hidden levels are. None if the fit hid none."""
        schema = self.inputs.schema
        return schema.nameless_level(self.position) if self.position in schema.hidden else None

    def known_values(self) -> list[Level]:
        """A category's levels, and NaN if missing values have an input."""
        levels = self.inputs.schema.levels(self.position)
        return [*levels, np.nan] if self.inputs.encoder.flagged[self.position] else levels

    def numbers(self, column: pd.Series) -> np.ndarray:
        """The cells of a column that is not a category, as the model's numbers."""
        return self.inputs.schema.identify_column(self.position, column)

    def levels(self, column: pd.Series) -> np.ndarray:
        """The level that each cell is read as: None if missing, and its own value if it is new."""
        known = self.inputs.schema.levels(self.position)
        finder = self.inputs.schema.finders[self.position]
        positions, values = factorize(column.name, column)
        found = np.full(len(values) + 1, None)  # a missing cell has position -1
        for index, value in enumerate(values.tolist()):
            place = finder.of_value(value)
            found[index] = known[int(place)] if place >= 0 else key(value)
        return found[positions]

    def ordinals(self, column: pd.Series) -> np.ndarray | None:
        """Numbers in the order of the cells, and NaN if missing. None if they have no order."""
        if self.is_ordered:
            return self.inputs.schema.ranks(self.position, column)
        if self.kind in (CATEGORY, EMPTY):
            return None
        return self.numbers(column)
