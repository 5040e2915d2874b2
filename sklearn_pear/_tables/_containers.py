"""Brings every accepted container down to three: a pandas frame, an array or a CSR matrix."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar, overload

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from sklearn_pear._typing import Label, Matrix, Record, Table, TableLike

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

Names: TypeAlias = Sequence[Label] | np.ndarray | pd.Index  # of the columns
Container = TypeVar("Container")  # a table, or anything else with an entry for each row

MAX_DENSE_CELLS = 500_000_000  # 4 GB in float64
LARGEST_EXACT = 2**53  # from here on, a float64 skips whole numbers
# pandas holds a column of these pyarrow types, but cannot work with it.
_UNSUPPORTED_ARROW_TYPES = (
    "string_view",
    "binary_view",
    "list_view",
    "large_list_view",
    "run_end_encoded",
    "extension<arrow.",
)


def is_polars(X: Any) -> bool:
    return type(X).__module__.partition(".")[0] == "polars"


def is_arrow_table(X: TableLike) -> TypeGuard["pa.Table"]:
    return type(X).__module__.partition(".")[0] == "pyarrow" and hasattr(X, "column_names")


def is_sparse(table: Table) -> bool:
    if isinstance(table, pd.DataFrame):
        return any(isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes)
    return sparse.issparse(table)


def from_records(
    X: TableLike, names: Names | None = None, required: Collection[Label] = ()
) -> TableLike:
    """Dicts in a list, a row as a Series, a structured array or a pyarrow table as a frame.

    Anything else is returned as it is. The keys of a record have no order, so the frame takes that
    of `names`. A key that a record lacks is missing, but a `required` one must be in some.
    """
    if is_arrow_table(X):
        return _from_arrow(X)
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        return _with_supported_types(X)
    if isinstance(X, pd.Series) and _is_row(X, names):
        frame = _from_dicts([X.to_dict()]).set_axis([0 if X.name is None else X.name])
    elif isinstance(X, list | tuple) and (records := _as_dicts(X, names)):
        frame = _from_dicts(records)
    else:
        return X
    if names is None or list(frame.columns) == list(names):
        return frame
    if not set(frame.columns) <= set(names):
        return frame  # the caller's check of the names says which are unknown
    if absent := [name for name in names if name in required and name not in frame.columns]:
        raise ValueError(
            f"The records lack the keys {absent}, which were never missing in training. If a value "
            "is unknown, pass None for it."
        )
    return frame.reindex(columns=list(names))


def as_table(X: TableLike, names: Names | None = None, required: Collection[Label] = ()) -> Table:
    """A two-dimensional, non-empty table. Numeric arrays are not copied."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise TypeError("X is a dict. Pass [X] for one row, or pd.DataFrame(X) for columns.")
    if names is not None or not isinstance(X, pd.Series):  # for a first fit, a Series is a column
        X = from_records(X, names, required)
    if is_polars(X) and hasattr(X, "collect"):
        raise TypeError("X is a lazy polars frame; call X.collect() first.")
    if is_polars(X) and hasattr(X, "get_columns"):
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()})
    if isinstance(X, pd.DataFrame):
        if not len(X):
            raise ValueError(f"X has no rows; got shape {X.shape}.")
        if not X.shape[1]:
            raise ValueError(
                f"X has no columns; got shape {X.shape}. If it comes from a file with semicolons "
                "or tabs, pass sep=';' or sep='\\t' to read_csv; if a title stands above the "
                "header, pass skiprows=."
            )
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    if isinstance(X, list | tuple):
        X = _from_rows(X)
    array = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(array) or array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "T":  # NumPy's StringDType, which pandas does not know
        return pd.DataFrame(array.astype(object))
    return pd.DataFrame(array.astype(str) if array.dtype.kind == "S" else array)


@overload
def take_rows(X: tuple[Record, ...], rows: np.ndarray | slice) -> list[Record]: ...
@overload
def take_rows(X: Container, rows: np.ndarray | slice) -> Container: ...
def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Rows by position, in a container of the same kind."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if is_arrow_table(X):
        if any(map(_is_unsupported, X.columns)):
            return _from_arrow(X).iloc[rows]
        return X.take(np.arange(len(X))[rows])
    if isinstance(X, list | tuple):
        return [X[row] for row in np.arange(len(X))[rows]]
    return X[rows] if is_polars(X) else np.asanyarray(X)[rows]


def count_rows(X: TableLike) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def column_labels(table: Table) -> list[Label]:
    return list(table.columns) if isinstance(table, pd.DataFrame) else list(range(table.shape[1]))


def column_of(table: Table, position: int) -> pd.Series:
    """One column, neither sparse nor a pyarrow dictionary."""
    if not isinstance(table, pd.DataFrame):
        values = dense(table[:, [position]])[:, 0]
        is_whole = values.dtype.kind in "iu"
        return pd.Series(values.astype(f"{values.dtype.kind}8" if is_whole else np.float64))
    column: Any = table.iloc[:, position]  # pandas' stubs lack the accessors that follow
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if _is_dictionary(getattr(column.dtype, "pyarrow_dtype", None)):
        return pd.Series(_from_dictionary(column.array.__arrow_array__()), column.index)
    return column


def columns_with(condition: np.ufunc, matrix: Matrix) -> list[int]:
    """The columns in which some cell meets a condition that zero does not, such as np.isnan."""
    if isinstance(matrix, np.ndarray):
        return np.flatnonzero(condition(matrix).any(axis=0)).tolist()
    return np.unique(matrix.indices[condition(matrix.data)]).tolist()


@overload
def dense(matrix: Matrix) -> np.ndarray: ...
@overload
def dense(matrix: pd.DataFrame) -> pd.DataFrame: ...
def dense(matrix: Table) -> np.ndarray | pd.DataFrame:
    if not isinstance(matrix, sparse.spmatrix | sparse.sparray):
        return matrix
    check_dense_size(matrix.shape)
    return matrix.toarray()


def check_dense_size(shape: tuple[int, ...], what: str = "columns") -> None:
    if shape[0] * shape[1] > MAX_DENSE_CELLS:
        raise ValueError(
            f"X is too large to make dense: {shape[0]:,} rows by {shape[1]:,} {what}, and the "
            f"limit is {MAX_DENSE_CELLS:,} cells. Select columns first, or feed partial_fit in "
            "chunks."
        )


def copy_of(X: Container) -> Container:
    """A copy to hand to a model whose steps may change their input in place."""
    return X.copy() if hasattr(X, "copy") else X


def _is_unsupported(column: "pa.ChunkedArray") -> bool:
    """Whether pandas and pyarrow fail on the rows of this pyarrow column."""
    if _is_dictionary(column.type):
        return any(chunk.dictionary.null_count for chunk in column.chunks)
    return str(column.type).startswith(_UNSUPPORTED_ARROW_TYPES)


def _from_arrow(table: "pa.Table") -> pd.DataFrame:
    return _with_supported_types(table.to_pandas(types_mapper=pd.ArrowDtype))


def _with_supported_types(frame: pd.DataFrame) -> pd.DataFrame:
    """An unsupported pyarrow column becomes a Categorical, or one of Python's values."""
    for j, dtype in enumerate(frame.dtypes):
        if not isinstance(dtype, pd.ArrowDtype):
            continue
        column = frame.iloc[:, j].array.__arrow_array__()
        if _is_unsupported(column):
            frame = frame.copy(deep=False)
            if _is_dictionary(column.type):
                frame.isetitem(j, _from_dictionary(column))
            else:
                frame.isetitem(j, pd.Series(column.to_pylist(), dtype=object).to_numpy())
    return frame


def _is_dictionary(arrow_type: "pa.DataType | None") -> bool:
    return hasattr(arrow_type, "ordered")


def _from_dictionary(column: "pa.ChunkedArray") -> pd.Categorical:
    """pyarrow's own conversion fails if the dictionary lists a null, or a value twice."""
    listed = [level for chunk in column.chunks for level in chunk.dictionary.to_pylist()]
    levels = pd.Series(listed, dtype=object).dropna().drop_duplicates().tolist()
    cells = pd.Series(column.to_pylist(), dtype=object)
    return pd.Categorical(cells, levels, ordered=column.type.ordered)


def _as_dicts(rows: Sequence[Any], names: Names | None) -> list[Mapping]:
    """Nothing, unless all the rows are dicts, or all are Series that are indexed by the columns."""
    if all(isinstance(row, Mapping) for row in rows):
        return list(rows)
    if all(isinstance(row, pd.Series) and _is_row(row, names) for row in rows):
        return [row.to_dict() for row in rows]
    return []


def _is_row(series: pd.Series, names: Names | None) -> bool:
    """Whether it is indexed by the columns. One with other numbers than theirs is a column."""
    if names is None or list(series.index) == list(names):
        return series.index.is_unique
    return series.index.is_unique and any(isinstance(label, str | tuple) for label in series.index)


def _from_dicts(rows: list[Mapping]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    return pd.DataFrame(rows, dtype=object) if _may_have_lost_digits(frame) else frame


def _from_rows(rows: Sequence[Record]) -> np.ndarray:
    """NumPy would turn the numbers beside text into text, and long codes into floats."""
    array = np.asarray(rows)
    if array.dtype.kind in "US":
        return np.asarray(rows, dtype=object)
    if array.dtype.kind == "f" and (np.abs(array, dtype=np.float64) >= LARGEST_EXACT).any():
        return np.asarray(rows, dtype=object)
    return array


def _may_have_lost_digits(frame: pd.DataFrame) -> bool:
    """pandas makes floats of whole numbers that have a missing value among them."""
    if len(frame) == 1:
        return False
    floats = frame.select_dtypes("float").to_numpy()
    return bool((np.abs(floats) >= LARGEST_EXACT).any())


def _from_polars(column: "pl.Series") -> pd.Series:
    # Column by column, because polars' own to_pandas needs pyarrow.
    dtype: Any = column.dtype  # known by its name, since polars is not imported
    kind = type(dtype).__name__
    if kind == "Enum":
        order = pd.CategoricalDtype(dtype.categories.to_list(), ordered=True)
        return pd.Series(column.to_list(), dtype=order)
    if kind == "Categorical":
        return pd.Series(column.to_list(), dtype="category")
    if kind == "Boolean":
        return pd.Series(column.to_list(), dtype="boolean")
    if kind in ("Int128", "UInt128") or dtype.is_nested():  # NumPy has no such column
        return pd.Series(column.to_list(), dtype=object)
    if kind in ("Int64", "UInt64") and column.null_count():
        whole = pd.Series(column.fill_null(0).to_numpy(), dtype=kind)
        return whole.mask(column.is_null().to_numpy())
    values = pd.Series(column.to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return values.dt.tz_localize("UTC").dt.tz_convert(zone)
    return values
