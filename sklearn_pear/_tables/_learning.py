"""The one call by which a fit reads its training table."""

from typing import Any

import numpy as np

from sklearn_pear._tables._containers import check_dense_size, dense
from sklearn_pear._tables._schema import Schema


def learn_table(
    table: Any,
    categorical_features: Any,
    weights: np.ndarray | None,
    ordered: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> tuple[Schema, np.ndarray]:
    """The schema, and the training rows as it reads them. `targets` is (rows, outputs)."""
    schema = Schema.infer(table, categorical_features, weights, ordered)
    n_rows, n_columns = table.shape
    n_inputs = int(np.maximum(schema.n_levels, 1).sum())
    if n_inputs > 2 * n_columns:
        check_dense_size((n_rows, n_inputs), "inputs after one-hot encoding")
    return schema, dense(schema.read(table))
