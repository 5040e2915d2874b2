"""Affine scaling, one-hot levels and missing-value flags."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._rarity import Amounts
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import moments, observed

CHUNK_ELEMENTS = 2**18


@dataclass(frozen=True)
class Encoder:
    """Turns what `Schema.read` gives into a network's input. Arrays are per column.

    A number or a rank takes one input, and a category one per code. If training had missing values,
    one more input flags them.
    """

    n_levels: np.ndarray  # 0 for a number
    flagged: np.ndarray
    constant: np.ndarray  # a number that never varied is held at its value
    empty: np.ndarray  # missing throughout
    centre: np.ndarray
    scale: np.ndarray
    mean: np.ndarray  # per input: stands in for what is missing or unseen

    @classmethod
    def fit(
        cls,
        matrix: np.ndarray,
        schema: Schema,
        scaling: str | None,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> "Encoder":
        n_levels = schema.n_levels
        flagged, constant, empty = np.zeros((3, len(n_levels)), dtype=bool)
        centre = np.zeros(len(n_levels))
        scale = np.ones(len(n_levels))
        means: list[float] = []
        for j, levels in enumerate(n_levels):
            column = matrix[:, j].astype(np.float64)
            missing_share = float(np.average(np.isnan(column), weights=weights))
            values, kept = observed(column, weights)
            empty[j] = np.isnan(column).all()
            flagged[j] = missing_share > 0 and not empty[j]
            if levels:
                totals = np.bincount(values.astype(np.intp), kept, minlength=levels)
                means.extend(totals / totals.sum() * (1 - missing_share))
            else:
                if _differ_by_rounding(values):
                    values = values[:1]
                    kept = None
                mean, std = moments(values, kept)
                constant[j] = std == 0
                centre[j], scale[j] = _affine(scaling, values, kept, mean, std)
                if scaling == "median" and not constant[j]:  # which may be one person's amount
                    amounts = Amounts.of(column, groups)
                    centre[j] = amounts.blurred()[np.searchsorted(amounts.values, centre[j])]
                means.append((mean - centre[j]) / scale[j])
            if flagged[j]:
                means.append(missing_share)
        return cls(n_levels, flagged, constant, empty, centre, scale, np.array(means))

    @property
    def layout(self) -> Layout:
        column = np.repeat(np.arange(len(self.n_levels)), self._widths)
        role = np.where(self.n_levels[column] > 0, Role.LEVEL, Role.VALUE)
        role[(self.starts + 1)[self.flagged & (self.n_levels == 0)]] = Role.MISSING
        return Layout(column, role, (-self.centre / self.scale)[column], self.mean)

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Encode a chunk of rows in float64."""
        matrix = dense(matrix)
        missing = np.isnan(matrix)
        starts = self.starts
        numbers = np.subtract(matrix, self.centre, dtype=np.float64, order="C")
        numbers /= self.scale
        if missing.any() or self.constant.any():
            numbers = np.where(missing | self.constant, self.mean[starts], numbers)
        if len(self.mean) == len(starts) and not self.n_levels.any():
            return numbers
        encoded = np.zeros((len(matrix), len(self.mean)))
        encoded[:, starts] = numbers * (self.n_levels == 0)
        encoded[:, self._ends[self.flagged]] = missing[:, self.flagged]
        is_category = self.n_levels > 0
        rows, columns = np.nonzero((matrix >= 0) & is_category)
        encoded[rows, starts[columns] + matrix[rows, columns].astype(np.intp)] = 1
        # The training frequencies: an unknown level pushes the output neither way.
        unknown = ((matrix == UNSEEN) | (missing & ~self.flagged)) & is_category
        if not unknown.any():
            return encoded
        return np.where(unknown.repeat(self._widths, axis=1), self.mean, encoded)

    def restore(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `transform`, for rows of the training data."""
        matrix = encoded[:, self.starts] * self.scale + self.centre
        for j in np.flatnonzero(self.n_levels):
            first = self.starts[j]
            matrix[:, j] = encoded[:, first : first + self.n_levels[j]].argmax(axis=1)
        is_missing = self.flagged & (encoded[:, self._ends] == 1)
        matrix[is_missing | self.empty] = np.nan
        return matrix

    def chunks(self, n_rows: int) -> Iterator[slice]:
        size = max(64, CHUNK_ELEMENTS // len(self.mean))
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def inputs(self, matrix: np.ndarray) -> Iterator[np.ndarray]:
        """Each input of the training rows by itself, with NaN left in for a missing number."""
        for j, levels in enumerate(self.n_levels):
            column = matrix[:, j].astype(np.float64)
            if levels:
                yield from ((column == level).astype(np.float64) for level in range(levels))
            elif self.constant[j]:
                yield np.full(len(column), self.mean[self.starts[j]])
            else:
                column -= self.centre[j]
                column /= self.scale[j]
                yield column
            if self.flagged[j]:
                yield np.isnan(column).astype(np.float64)

    @cached_property
    def _widths(self) -> np.ndarray:
        return np.maximum(self.n_levels, 1) + self.flagged

    @cached_property
    def starts(self) -> np.ndarray:
        """The first input of each column."""
        return np.cumsum(self._widths) - self._widths

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.starts + self._widths - 1


def _differ_by_rounding(values: np.ndarray) -> bool:
    """As a sum of shares does. Scaling would blow that noise up into a feature."""
    low = float(values.min())
    high = float(values.max())
    size = max(abs(low), abs(high))
    if high - low > 1e-6 * size or not (values % 1).any():
        return False
    was_single = size < 1e38 and (values.astype(np.float32) == values).all()
    return bool(was_single or high - low <= 1e-14 * size)


def _affine(
    scaling: str | None, values: np.ndarray, weights: np.ndarray | None, mean: float, std: float
) -> tuple[float, float]:
    if scaling == "minmax":
        return values.min(), np.ptp(values) or 1.0
    if scaling == "standard":
        return mean, std or 1.0
    if scaling == "median":
        # Centred on the bulk, which float32 then resolves however far out an outlier lies.
        median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        return float(median), std or 1.0
    return 0.0, 1.0
