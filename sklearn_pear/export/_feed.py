"""A table as the inputs of an exported graph."""

import json
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import key
from sklearn_pear._tables._containers import as_table, dense
from sklearn_pear._tables._schema import EMPTY, Schema
from sklearn_pear.export._columns import SECONDS_PER_DAY, Column

# No level is spelled like this, since levels have no spaces around them.
_OTHER_TEXT = " unseen"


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
    metadata = {each.key: each.value for each in getattr(graph, "metadata_props", ())}
    if "columns" not in metadata:
        raise ValueError(f"graph must be the result of to_onnx; got {type(graph).__name__}.")
    columns = [Column(**each) for each in json.loads(metadata["columns"])]
    table = _in_order(as_table(table), columns)
    schema = Schema(
        [each.name for each in columns],
        [each.levels if each.kind in ("text", "code") else None for each in columns],
        kinds={
            j: each.kind
            for j, each in enumerate(columns)
            if each.kind in ("date", "duration", EMPTY)
        },
    )
    matrix, feed = dense(schema.read(table)), {}
    for j, column in enumerate(columns):
        values = matrix[:, [j]].astype(np.float64)
        if column.kind in ("text", "code"):
            # Codes -2 and UNSEEN count from the end.
            ends = [np.nan, np.inf] if column.kind == "code" else ["", _OTHER_TEXT]
            levels = [*map(float if column.kind == "code" else str, column.levels), *ends]
            values = np.array(levels, column.dtype)[np.nan_to_num(values, nan=-2).astype(np.intp)]
        elif column.kind == EMPTY:
            values = np.full(values.shape, "", dtype=object)
        elif column.kind != "number":
            values *= SECONDS_PER_DAY
        feed[column.name] = values
    return feed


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
