"""The calls by which a fit reads its training table."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._containers import check_dense_size, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._pools import LevelMeans, find_pools
from sklearn_pear._tables._rarity import singles_out
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._totals import check_header, warn_of_lost_header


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
    check_header(table)
    schema = Schema.infer(table, categorical_features, groups, ordered)
    _check_size(schema, table.shape)
    matrix = dense(schema.identify(table))
    warn_of_lost_header(schema, matrix)
    rarely_missing = [
        j for j, column in enumerate(matrix.T) if singles_out(np.isnan(column), groups)
    ]
    rng = np.random.default_rng(seed)
    pools = {}
    centres = {}
    for j in schema.finders:
        first = len(schema.categories[j] or ())
        column = matrix[:, j].copy()
        is_known = column >= 0
        is_rare = column == UNSEEN
        matrix[is_known, j] = schema.level_codes(j)[column[is_known].astype(np.intp)]
        if j in schema.rare:
            matrix[is_rare, j] = first
        if schema.rare.get(j):
            means = _level_means(schema, j, column, targets, weights, groups, rng)
            if found := find_pools(means, int(is_rare.sum()), rng):
                pools[j] = found.of_level.tolist()
                centres[j] = found.centres.tolist()
                matrix[column >= first, j] = first + found.of_row
    schema = replace(schema, pools=pools, centres=centres, rarely_missing=rarely_missing)
    _blend_in_rare_rows(schema, matrix)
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
    identified = schema.identify(table) if schema.centres else matrix
    rng = np.random.default_rng(seed)
    for j, centres in schema.centres.items():
        first = len(schema.categories[j] or ())
        is_pooled = identified[:, j] >= first
        if is_pooled.any():
            means = _level_means(schema, j, identified[:, j], targets, weights, groups, rng)
            matrix[is_pooled, j] = first + means.pool_rows(np.array(centres))
    _blend_in_rare_rows(schema, matrix)
    return matrix


def _blend_in_rare_rows(schema: Schema, matrix: np.ndarray) -> None:
    """Give the few rows whose level has no code the codes of other rows, in place.

    `predict` reads such a level as the column's average. If training did so too, the network could
    recognise these rows by it, and would give their targets to every unseen level.
    """
    for j in np.flatnonzero(schema.n_levels).tolist():
        column = matrix[:, j]
        is_rare = (column == UNSEEN) | (np.isnan(column) & (j in schema.rarely_missing))
        others = column[column >= 0].astype(np.intp)
        if is_rare.any() and len(others):
            # Evenly spaced among the other rows, from the commonest level, where they weigh least.
            others = others[np.lexsort([others, -np.bincount(others)[others]])]
            column[is_rare] = others[np.arange(is_rare.sum()) * len(others) // is_rare.sum()]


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


def _check_size(schema: Schema, shape: tuple[int, int]) -> None:
    n_rows, n_columns = shape
    n_inputs = int(np.maximum(schema.n_levels, 1).sum())
    if n_inputs > 2 * n_columns:
        check_dense_size((n_rows, n_inputs), "inputs after one-hot encoding")
