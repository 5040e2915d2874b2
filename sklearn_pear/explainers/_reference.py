"""The reference data of an explanation, and how inputs group into columns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._statistics import Statistics, describe, sample_rows

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Reference:
    """Statistics and sample rows in the model's units, served as tensors on one device."""

    layout: Layout
    training: Statistics  # fixes the unit of a slope and the start of a path
    population: Statistics  # what LIME and SHAP compare a row with; by default the same
    background_rows: np.ndarray
    dtype: torch.dtype = torch.float64
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # By input, the value of each level of a constrained category, which the model takes as a rank.
    grades: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Inputs) -> "Reference":
        encoder = inputs.encoder
        grades = {}
        for j in inputs.schema.ranked:
            ranks = np.arange(len(inputs.schema.levels(j)))
            grades[int(encoder.starts[j])] = (ranks - encoder.centre[j]) / encoder.scale[j]
        statistics = inputs.statistics
        return cls(encoder.layout, statistics, statistics, inputs.background, grades=grades)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Reference":
        statistics = describe(rows.T)
        sample = rows[sample_rows(len(rows), 100, seed=0)]
        return cls(Layout.plain(rows.shape[1]), statistics, statistics, sample)

    def with_background(self, rows: np.ndarray) -> "Reference":
        """The `cache` is shared, so it must depend on the rows only through LIME's bins."""
        reference = replace(self, background_rows=rows)
        vars(reference)["cache"] = self.cache
        return reference

    def tensor(self, values: np.ndarray) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else None
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device="cpu").to(self.device)

    def has(self, role: Role) -> Tensor:
        """Which inputs have this role."""
        return self.cached(role.name, lambda: self.tensor(self.layout.role == role))

    def cached(self, key: str, compute: Callable[[], Derived]) -> Derived:
        """For what is derived from this reference once, and used at each step of training."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    @cached_property
    def n_columns(self) -> int:
        return int(self.layout.column.max()) + 1

    @cached_property
    def is_plain(self) -> bool:
        """Whether input j is simply the value of column j."""
        in_order = np.array_equal(self.layout.column, np.arange(len(self.layout.column)))
        return in_order and bool((self.layout.role == Role.VALUE).all())

    @cached_property
    def column(self) -> Tensor:
        return self.tensor(self.layout.column)

    @cached_property
    def membership(self) -> Tensor:
        return self.column == torch.arange(self.n_columns, device=self.device)[:, None]

    @cached_property
    def varying(self) -> np.ndarray:
        """Positions of the columns that were not constant in training."""
        varies = (self.training["std"] > 0) | (self.training["missing_share"] > 0)
        return np.unique(self.layout.column[varies])

    @cached_property
    def varying_tensor(self) -> Tensor:
        return self.tensor(self.varying)

    @cached_property
    def mean(self) -> Tensor:
        return self.tensor(self.training["mean"])

    @cached_property
    def std(self) -> Tensor:
        return self.tensor(self.training["std"])

    @cached_property
    def low(self) -> Tensor:
        return self.tensor(self.training["edges"][:, 0])

    @cached_property
    def span(self) -> Tensor:
        return self.tensor(np.ptp(self.training["edges"], axis=1))

    @cached_property
    def typical(self) -> Tensor:
        """The population's mean row; a code, which has no mean, takes its commonest value."""
        row = self.population["mean"].copy()
        for position in np.flatnonzero(self.layout.role == Role.CODE):
            row[position] = self.population["code_share"][position].argmax()
        return self.tensor(row)

    @cached_property
    def background(self) -> Tensor:
        if not len(self.background_rows):
            return self.typical[None]
        return self.tensor(self.background_rows)

    @cached_property
    def cache(self) -> dict[str, Any]:
        return {}

    def sum_by_feature(self, values: Tensor) -> Tensor:
        """From (rows, inputs) to (rows, columns)."""
        if self.is_plain:
            return values
        return values.new_zeros(len(values), self.n_columns).index_add(1, self.column, values)

    def is_on(self, X: Tensor) -> Tensor:
        """Which two-valued inputs are at their upper value. An unseen category is at neither."""
        return (X - self.low > (1 - 1e-5) * self.span) & (self.span > 0)

    def is_missing(self, X: Tensor) -> Tensor:
        """Per input, whether a flag marks its column as missing."""
        flags = (self.is_on(X) & self.has(Role.MISSING)).to(X.dtype)
        return self.sum_by_feature(flags).index_select(1, self.column) > 0

    def slope_steps(self, X: Tensor, unit: Tensor) -> Tensor:
        """What each gradient is multiplied by to make a slope."""
        if self.is_plain:
            return unit
        # A sum of one-hot gradients is not identified; its product with (row - frequencies) is.
        discrete = self.has(Role.LEVEL) | self.is_missing(X)
        return torch.where(discrete, X - self.mean, unit * self.has(Role.VALUE))
