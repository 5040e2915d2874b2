"""The reference data of an explanation, and how columns group into features."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sklearn_pear.explainers._statistics import Statistics, describe, sample_rows


class Role(IntEnum):
    """What a column of the model's input says about its feature."""

    VALUE = 0  # the number itself, perhaps scaled
    LEVEL = 1  # one column of a one-hot encoding
    MISSING = 2  # whether the number is missing
    CODE = 3  # the index of a category; only for a model that is never differentiated


@dataclass(frozen=True)
class Layout:
    """Per column: its feature, its role, and what the user's zero and a missing value become."""

    feature: np.ndarray
    role: np.ndarray
    origin: np.ndarray
    fill: np.ndarray

    @classmethod
    def plain(cls, n_columns: int) -> "Layout":
        """Each column is one numeric feature, in the user's units."""
        return cls(
            np.arange(n_columns),
            np.full(n_columns, Role.VALUE),
            np.zeros(n_columns),
            np.full(n_columns, np.nan),
        )


@dataclass(frozen=True)
class Reference:
    """Statistics and sample rows in the model's units, served as tensors on one device."""

    layout: Layout
    training: Statistics  # fixes the unit of a slope and the start of a path
    population: Statistics  # what LIME and SHAP compare a row with; by default the same
    rows: np.ndarray
    dtype: torch.dtype = torch.float64
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    def from_rows(cls, rows: np.ndarray, size: int = 100) -> "Reference":
        statistics = describe(rows.T)
        sample = rows[sample_rows(len(rows), size, seed=0)]
        layout = Layout.plain(rows.shape[1])
        return cls(layout, statistics, statistics, sample)

    def tensor(self, values: np.ndarray) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else None
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype).to(self.device)

    def has(self, role: Role) -> Tensor:
        return self.tensor(self.layout.role == role)

    @cached_property
    def n_features(self) -> int:
        return int(self.layout.feature.max()) + 1

    @cached_property
    def is_plain(self) -> bool:
        """Whether column j is simply the value of feature j."""
        in_order = np.array_equal(self.layout.feature, np.arange(len(self.layout.feature)))
        return in_order and bool((self.layout.role == Role.VALUE).all())

    @cached_property
    def feature(self) -> Tensor:
        return self.tensor(self.layout.feature)

    @cached_property
    def membership(self) -> Tensor:
        return self.feature == torch.arange(self.n_features, device=self.device)[:, None]

    @cached_property
    def varying(self) -> np.ndarray:
        """Positions of the features that were not constant in training."""
        varies = (self.training["std"] > 0) | (self.training["missing_share"] > 0)
        return np.unique(self.layout.feature[varies])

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
        for column in np.flatnonzero(self.layout.role == Role.CODE):
            row[column] = self.population["code_share"][column].argmax()
        return self.tensor(row)

    @cached_property
    def background(self) -> Tensor:
        return self.tensor(self.rows) if len(self.rows) else self.typical[None]

    @cached_property
    def cache(self) -> dict[str, object]:
        """Tables that an explainer derives from this reference once and reuses at each step."""
        return {}

    def sum_by_feature(self, values: Tensor) -> Tensor:
        """From (rows, columns) to (rows, features)."""
        if self.is_plain:
            return values
        return values.new_zeros(len(values), self.n_features).index_add(1, self.feature, values)

    def is_on(self, X: Tensor) -> Tensor:
        """Which two-valued columns are at their upper value. An unseen category is at neither."""
        return (X - self.low > (1 - 1e-5) * self.span) & (self.span > 0)

    def is_missing(self, X: Tensor) -> Tensor:
        """Per column, whether a flag marks its feature as missing."""
        flags = (self.is_on(X) & self._roles[Role.MISSING]).to(X.dtype)
        return self.sum_by_feature(flags).index_select(1, self.feature) > 0

    def slope_steps(self, X: Tensor, unit: Tensor) -> Tensor:
        """What each gradient is multiplied by to make a slope."""
        if self.is_plain:
            return unit
        # A sum of one-hot gradients is not identified; its product with (row - frequencies) is.
        discrete = self._roles[Role.LEVEL] | self.is_missing(X)
        return torch.where(discrete, X - self.mean, unit * self._roles[Role.VALUE])

    @cached_property
    def _roles(self) -> dict[Role, Tensor]:
        return {role: self.has(role) for role in Role}
