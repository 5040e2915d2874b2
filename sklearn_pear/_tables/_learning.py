"""The calls by which a fit reads its training table."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_pear._tables._containers import check_dense_size, dense
from sklearn_pear._tables._header import warn_of_lost_header
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._pools import Pools, find_pools
from sklearn_pear._tables._schema import Schema


def learn_table(
    table: Any,
    categorical_features: Any,
    weights: np.ndarray | None,
    ordered: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> tuple[Schema, np.ndarray]:
    """The schema, and the training rows with cross-fitted pools. `targets` is (rows, outputs)."""
    schema = Schema.infer(table, categorical_features, weights, ordered)
    _check_size(schema, table.shape)
    matrix = dense(schema.identify(table))
    warn_of_lost_header(schema, matrix)
    found = _pools_by_column(schema, matrix, weights, targets, groups, seed)
    schema = replace(schema, pools={j: pools.of_level.tolist() for j, pools in found.items()})
    _check_size(schema, table.shape)
    matrix = schema.pool(matrix)
    for j, pools in found.items():
        _cross_fit(schema, matrix, j, pools)
    return schema, matrix


def read_again(
    inputs: Inputs,
    table: Any,
    weights: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """For training that goes on. The rows that made the pools are cross-fitted again."""
    schema = inputs.schema
    matrix = dense(inputs.read(table))
    if not schema.pools:
        return matrix
    identified = schema.identify(table)
    found = _pools_by_column(schema, identified, weights, targets, groups, seed)
    for j, pools in found.items():
        if pools.of_level.tolist() == schema.pools.get(j):
            _cross_fit(schema, identified, j, pools)
            matrix[:, j] = np.where(identified[:, j] >= 0, identified[:, j], matrix[:, j])
    return matrix


def _pools_by_column(
    schema: Schema,
    identified: np.ndarray,
    weights: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> dict[int, Pools]:
    found = {}
    for j, rare in schema.rare.items():
        levels = identified[:, j] - len(schema.categories[j] or ())
        rows = np.flatnonzero(levels >= 0)
        pools = find_pools(
            levels[rows].astype(np.intp),
            len(rare),
            targets[rows],
            None if weights is None else weights[rows],
            None if groups is None else groups[rows],
            seed,
        )
        if pools is not None:
            found[j] = pools
    return found


def _cross_fit(schema: Schema, matrix: np.ndarray, j: int, pools: Pools) -> None:
    first = len(schema.categories[j] or ())
    matrix[matrix[:, j] >= first, j] = first + pools.of_row


def _check_size(schema: Schema, shape: tuple[int, int]) -> None:
    n_rows, n_columns = shape
    n_inputs = int(np.maximum(schema.n_levels, 1).sum())
    if n_inputs > 2 * n_columns:
        check_dense_size((n_rows, n_inputs), "inputs after one-hot encoding")
