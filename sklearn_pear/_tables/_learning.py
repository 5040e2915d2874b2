"""The calls by which a fit reads its training table."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._containers import check_dense_size, column_labels, dense
from sklearn_pear._tables._header import check_header, warn_of_lost_header
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._pools import LevelMeans, find_pools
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
    check_header(column_labels(table))
    schema = Schema.infer(table, categorical_features, groups, ordered)
    _check_size(schema, table.shape)
    matrix = dense(schema.identify(table))
    warn_of_lost_header(schema, matrix)
    rng = np.random.default_rng(seed)
    pools = {}
    centres = {}
    for j, pooled in schema.rare.items():
        first = len(schema.categories[j] or ())
        column = matrix[:, j].copy()
        is_pooled = column >= first
        is_rare = column == UNSEEN
        matrix[is_pooled | is_rare, j] = first
        if not pooled:
            continue
        means = _level_means(schema, j, column, targets, weights, groups, rng)
        if found := find_pools(means, int(is_rare.sum()), rng):
            pools[j] = found.of_level.tolist()
            centres[j] = found.centres.tolist()
            matrix[is_pooled, j] = first + found.of_row
    schema = replace(schema, pools=pools, centres=centres)
    _check_size(schema, table.shape)
    return schema, matrix


def read_again(
    inputs: Inputs,
    table: Any,
    weights: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """For training that goes on.

    Any row may have helped to make the pools, so each gets its pool from the other rows here.
    """
    schema = inputs.schema
    matrix = dense(inputs.read(table))
    if not schema.pools:
        return matrix
    identified = schema.identify(table)
    rng = np.random.default_rng(seed)
    for j in schema.pools:
        first = len(schema.categories[j] or ())
        is_pooled = identified[:, j] >= first
        if is_pooled.any():
            means = _level_means(schema, j, identified[:, j], targets, weights, groups, rng)
            matrix[is_pooled, j] = first + means.pool_rows(_centres(schema, j, means))
    return matrix


def _level_means(
    schema: Schema,
    j: int,
    identified: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> LevelMeans:
    levels = identified - len(schema.categories[j] or ())
    rows = np.flatnonzero(levels >= 0)
    return LevelMeans(
        levels[rows].astype(np.intp),
        len(schema.rare[j]),
        targets[rows],
        None if weights is None else weights[rows],
        None if groups is None else groups[rows],
        rng,
    )


def _centres(schema: Schema, j: int, means: LevelMeans) -> np.ndarray:
    """Format 3 kept none, so there the means of each pool's levels stand in."""
    if j in schema.centres:
        return np.array(schema.centres[j])
    pools = np.array(schema.pools[j])
    numbers = range(1, max(pools.max(), 1) + 1)
    members = [means.by_level[pools == number] for number in numbers]
    return np.array([each.sum(axis=0) / max(len(each), 1) for each in members])


def _check_size(schema: Schema, shape: tuple[int, int]) -> None:
    n_rows, n_columns = shape
    n_inputs = int(np.maximum(schema.n_levels, 1).sum())
    if n_inputs > 2 * n_columns:
        check_dense_size((n_rows, n_inputs), "inputs after one-hot encoding")
