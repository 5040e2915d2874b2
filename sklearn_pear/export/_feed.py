"""A table as the inputs of an exported graph."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import UNSEEN, key
from sklearn_pear._tables._containers import as_table, dense
from sklearn_pear._tables._inference import EMPTY
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._times import DATE, DURATION
from sklearn_pear.export._columns import CODE, Column, from_metadata

# No level is spelled like this, since levels have no spaces around them.
_UNSEEN_TEXT = " unseen"


def onnx_inputs(graph: Any, table: Any) -> dict[str, np.ndarray]:
    """Make the inputs of an exported graph from a table.

    Parameters
    ----------
    graph : onnx.ModelProto
        The result of :func:`to_onnx`.
    table : DataFrame, array-like or list of dicts
        Rows as `predict` takes them. Named columns may come in any order.

    Returns
    -------
    dict
        One array of shape (rows, 1) per input, to pass to ``InferenceSession.run``.

    See Also
    --------
    to_onnx : Describes the inputs, so that another language can make them.

    Examples
    --------
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.export import onnx_inputs, to_onnx
    >>> rows = [{"city": "Oslo", "age": 30}, {"city": None, "age": 40}]
    >>> graph = to_onnx(PearRegressor(0, max_epochs=1).fit(rows, [1, 2]))
    >>> onnx_inputs(graph, rows)["city"].tolist()
    [['Oslo'], ['']]
    """
    columns = from_metadata(graph)
    names = [each.label for each in columns if each.label is not None]
    required = [each.label for each in columns if each.is_required]
    table = _in_order(as_table(table, names or None, required), columns)
    matrix = dense(_schema_of(columns).read(table))
    return {each.name: _to_input(each, matrix[:, [j]]) for j, each in enumerate(columns)}


def _schema_of(columns: list[Column]) -> Schema:
    """The model's schema, but for the rare levels that the graph can do without."""
    labels = [j if each.label is None else each.label for j, each in enumerate(columns)]
    categories = [each.levels if each.has_levels else None for each in columns]
    kinds = {j: each.kind for j, each in enumerate(columns) if each.kind in (DATE, DURATION, EMPTY)}
    zones = {j: each.zone for j, each in enumerate(columns) if each.zone}
    return Schema(labels, categories, kinds=kinds, from_frame=columns[0].from_frame, zones=zones)


def _to_input(column: Column, read: np.ndarray) -> np.ndarray:
    if column.kind == EMPTY:
        return np.full(read.shape, "", dtype=object)
    if not column.has_levels:
        return read.astype(np.float64) * column.unit
    gap_and_unseen = [np.nan, np.inf] if column.kind == CODE else ["", _UNSEEN_TEXT]
    keys: np.ndarray = np.array([*column.keys, *gap_and_unseen], dtype=column.dtype)
    positions = np.where(np.isnan(read), len(keys) - 2, read)
    positions[read == UNSEEN] = len(keys) - 1
    return keys[positions.astype(np.intp)]


def _in_order(table: Any, columns: list[Column]) -> Any:
    wanted = [each.label for each in columns]
    if isinstance(table, pd.DataFrame) and None not in wanted:
        names = [str(key(label) or label) for label in table.columns]
        if names == wanted:
            return table
        if missing := [label for label in wanted if label not in names]:
            raise ValueError(f"The table lacks the columns {missing}; it has {names[:20]}.")
        return table.iloc[:, [names.index(label) for label in wanted if label is not None]]
    if table.shape[1] != len(columns):
        raise ValueError(f"The graph takes {len(columns)} columns; got {table.shape[1]}.")
    return table
