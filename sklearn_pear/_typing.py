"""The types that several layers share. One that a single layer needs stands in that layer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

Label: TypeAlias = Hashable  # the name of a column, a category or a class
Params: TypeAlias = dict[str, Any]  # keyword arguments, by name
State: TypeAlias = dict[str, Any]  # plain data, as a pickle or JSON holds it
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None


class OtherTable(Protocol):
    """A table of a library that we do not import, such as polars or pyarrow."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Matrix: TypeAlias = np.ndarray | sparse.csr_matrix | sparse.csr_array
Table: TypeAlias = pd.DataFrame | Matrix  # what `as_table` gives
Record: TypeAlias = Sequence[Any] | Mapping[Any, Any] | np.ndarray | pd.Series  # one row
TableLike: TypeAlias = Table | pd.Series | OtherTable | Sequence[Record]  # what a user may pass


class Estimator(Protocol):
    """What every scikit-learn estimator has, whether it predicts or transforms."""

    def get_params(self, deep: bool = True) -> Params: ...

    def set_params(self, **params: Any) -> Self: ...

    def fit(self, *args: Any, **params: Any) -> Self: ...


class Model(Estimator, Protocol):
    """A classifier or a regressor, or a wrapper around one, such as a Pipeline."""

    def predict(self, X: TableLike) -> np.ndarray: ...
