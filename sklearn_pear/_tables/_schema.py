"""What each column is, and the table as one number per cell.

Where there is a Pear model, this is the only judge of a column's kind, levels, gaps and order.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_pear._tables._categories import UNSEEN, Levels, find_levels, key, order_of
from sklearn_pear._tables._containers import column_labels, column_of, dense
from sklearn_pear._tables._inference import CATEGORY, EMPTY, NUMBER, infer_kind, ranking_of
from sklearn_pear._tables._numbers import read_numbers
from sklearn_pear._tables._positions import column_positions
from sklearn_pear._tables._text import check_header
from sklearn_pear._tables._times import DATE, DURATION, to_days, zone_of

# Up to this many rows, pandas' time per column outweighs a loop over the cells.
FEW_ROWS = 8
_BY_COLUMN = ("rare", "kinds", "pools", "orders", "zones")


@dataclass(frozen=True)
class Schema:
    """A category's code is its place in `categories`. The pools of rare levels come after those."""

    labels: list[Any]
    categories: list[list[Any] | None]  # None for a column of any other kind
    rare: dict[int, list[Any]] = field(default_factory=dict)
    kinds: dict[int, str] = field(default_factory=dict)  # dates, durations and empty columns
    from_frame: bool = False
    # The pool of each rare level, in a column that has more than one. New levels join pool 0.
    pools: dict[int, list[int]] = field(default_factory=dict)
    orders: dict[int, list[Any]] = field(default_factory=dict)  # of ordered categories
    # Constrained categories, whose code is their rank and is one numeric input.
    ranked: list[int] = field(default_factory=list)
    zones: dict[int, str] = field(default_factory=dict)  # of dates; formats 1 and 2 kept none

    @classmethod
    def infer(
        cls, table: Any, categorical_features: Any, weights: Any = None, ordered: Any = None
    ) -> "Schema":
        """`ordered` marks the columns with a monotonic constraint."""
        labels = column_labels(table)
        is_frame = isinstance(table, pd.DataFrame)
        check_header(labels)
        named = _positions(categorical_features, labels)
        keys = [key(label) if label != "" else label for label in labels]
        schema = cls(keys, [None] * len(labels), from_frame=is_frame)
        for j in range(len(labels)) if is_frame else sorted(named):
            is_constrained = ordered is not None and bool(ordered[j])
            schema._learn(j, labels[j], column_of(table, j), weights, j in named, is_constrained)
        return schema

    def _learn(
        self,
        j: int,
        label: Any,
        column: pd.Series,
        weights: Any,
        is_named: bool,
        is_constrained: bool,
    ) -> None:
        kind = infer_kind(label, column, is_named)
        if kind == CATEGORY and is_constrained:
            self.categories[j] = self.orders[j] = ranking_of(label, column)
            self.ranked.append(j)
        elif kind == CATEGORY:
            self.categories[j], rare = find_levels(label, column, weights, is_named)
            if rare:
                self.rare[j] = rare
            if order := order_of(column):
                self.orders[j] = order
        elif kind != NUMBER:
            self.kinds[j] = kind
        if kind == DATE:
            self.zones[j] = zone_of(label, column)

    def to_plain(self) -> dict[str, Any]:
        """As data that survives JSON, whose keys can only be text."""
        plain = {
            "labels": self.labels,
            "categories": self.categories,
            "from_frame": self.from_frame,
            "ranked": self.ranked,
        }
        for name in _BY_COLUMN:
            plain[name] = {str(j): value for j, value in getattr(self, name).items()}
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Schema":
        by_column: dict[str, Any] = {}
        for name in _BY_COLUMN:
            by_column[name] = {int(j): value for j, value in plain[name].items()}
        return cls(
            labels=plain["labels"],
            categories=plain["categories"],
            from_frame=plain["from_frame"],
            ranked=plain["ranked"],
            **by_column,
        )

    def kind(self, j: int) -> str:
        if self.categories[j] is not None:
            return CATEGORY
        return self.kinds.get(j, NUMBER)

    def levels(self, j: int) -> list[Any]:
        """Those with a code of their own, and then the rare ones."""
        return [*(self.categories[j] or ()), *self.rare.get(j, ())]

    def level_codes(self, j: int) -> np.ndarray:
        """The code of each of `levels(j)`."""
        n_own = len(self.categories[j] or ())
        pools = self.pools.get(j, [0] * len(self.rare.get(j, ())))
        return np.concatenate([np.arange(n_own), n_own + np.array(pools, dtype=int)])

    def n_codes(self, j: int) -> int:
        return int(self.level_codes(j).max(initial=-1)) + 1

    @property
    def n_levels(self) -> np.ndarray:
        """The one-hot inputs of each column: none for a number or a rank."""
        counts = np.zeros(len(self.labels), dtype=int)
        for j in self.finders:
            if j not in self.ranked:
                counts[j] = self.n_codes(j)
        return counts

    @cached_property
    def finders(self) -> dict[int, Levels]:
        """For each categorical column, what finds a cell among `levels(j)`."""
        columns = [j for j, levels in enumerate(self.categories) if levels is not None]
        return {j: Levels(self.labels[j], self.levels(j)) for j in columns}

    def read(self, table: Any) -> Any:
        """Numbers as they are and categories as codes; NaN is missing, and UNSEEN a new category.

        An array or a sparse matrix without categories is returned as it is.
        """
        return self.pool(self.identify(table))

    def identify(self, table: Any) -> Any:
        """Like `read`, but a category is its position in `levels(j)`, so rare ones stay apart."""
        is_frame = isinstance(table, pd.DataFrame)
        if is_frame and self.from_frame:
            self._check_order(list(table.columns))
        matrix = table
        if is_frame or self.finders or set(self.kinds.values()) - {EMPTY}:
            matrix = self._identify_columns(table)
        self._check_finite(matrix)
        return matrix

    def pool(self, matrix: Any) -> Any:
        """From what `identify` gives to what `read` gives, in place."""
        for j, codes in self._pooled_codes.items():
            column = matrix[:, j]
            is_known = column >= 0
            column[is_known] = codes[column[is_known].astype(np.intp)]
        return matrix

    def identify_column(self, j: int, column: pd.Series) -> np.ndarray:
        kind = self.kind(j)
        if kind == CATEGORY:
            return self.finders[j].of_column(column)
        if kind == EMPTY:
            is_blank = column.isna() | (column.astype(str).str.strip() == "")
            return np.where(is_blank, np.nan, 1)
        if kind in (DATE, DURATION):
            return to_days(self.labels[j], column, kind, self.zones.get(j))
        return read_numbers(self.labels[j], column)

    def ranks(self, j: int, column: pd.Series) -> np.ndarray:
        """Each cell's place in an ordered category; NaN for a gap or a level outside the order."""
        found = Levels(self.labels[j], self.orders[j]).of_column(column)
        return np.where(found == UNSEEN, np.nan, found)

    def unseen(self, table: Any, matrix: Any) -> dict[int, list[Any]]:
        """A few new categories of each column that has any."""
        if not self.finders:
            return {}
        examples = {}
        for j in np.flatnonzero((matrix == UNSEEN).any(axis=0)).tolist():
            if j in self.finders:
                values = column_of(table, j)[matrix[:, j] == UNSEEN].unique()
                examples[j] = [key(value) for value in values[:3]]
        return examples

    @cached_property
    def _pooled_codes(self) -> dict[int, np.ndarray]:
        return {j: self.level_codes(j) for j in self.rare}

    def _identify_columns(self, table: Any) -> np.ndarray:
        matrix = np.empty(table.shape, order="F")
        cells = None
        if isinstance(table, pd.DataFrame) and len(table) <= FEW_ROWS:
            cells = table.to_numpy(dtype=object).T
        for j in range(table.shape[1]):
            found = None if cells is None else self._identify_cells(j, cells[j])
            if found is None:
                found = self.identify_column(j, column_of(table, j))
            matrix[:, j] = found
        return matrix

    def _identify_cells(self, j: int, cells: np.ndarray) -> Any:
        """`identify_column` for plain Python values, and None for any others."""
        types = set(map(type, cells))
        kind = self.kind(j)
        if kind == CATEGORY and types <= {str, int, bool}:
            return [self.finders[j].of_value(cell) for cell in cells]
        if kind == NUMBER and types <= {int, float}:
            return cells
        return None

    def _check_finite(self, matrix: Any) -> None:
        if not np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
            return
        row, position = np.argwhere(np.isinf(dense(matrix)))[0]
        raise ValueError(
            f"Column {self.labels[position]!r} contains infinity: {matrix[row, position]} in "
            f"row {row}. Replace it with a finite number, or with NaN if it is unknown."
        )

    def _check_order(self, labels: list[Any]) -> None:
        """scikit-learn checks only labels that are all strings."""
        if labels == self.labels:
            return
        now = [str(key(label)) for label in labels]
        before = [str(key(label)) for label in self.labels]
        is_unnamed = list(range(len(labels))) in (labels, self.labels)
        if now != before and (set(now) == set(before) or not is_unnamed):
            raise ValueError(
                f"X must have the columns of the fit, in the same order: {self.labels[:20]}; "
                f"got {labels[:20]}."
            )


def _positions(categorical_features: Any, labels: list[Any]) -> set[int]:
    if isinstance(categorical_features, str) and categorical_features == "auto":
        return set()
    if not isinstance(categorical_features, list) and np.ndim(categorical_features) != 1:
        raise ValueError(
            "categorical_features must be 'auto' or a list of column names or positions; "
            f"got {categorical_features!r}."
        )
    return column_positions("categorical_features", categorical_features, labels)
