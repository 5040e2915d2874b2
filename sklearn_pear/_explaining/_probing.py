"""Asks a model about a few made-up rows, to learn which of a codec's numbers it tells apart."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec, find_codes
from sklearn_pear._explaining._reading import ColumnUses
from sklearn_pear._tables._containers import as_table, dense
from sklearn_pear._tables._inputs import synthetic_rows
from sklearn_pear._typing import TableLike
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, members, unwrap

PROBED_ROWS = 64  # on which a model shows whether it takes fractions
CHECKED_LEVELS = 200  # on which merging must leave the predictions as they are
_REFUSALS = (ValueError, TypeError, LookupError, Warning)
Predict = Callable[[np.ndarray], np.ndarray]  # from a codec's numbers to the model's outputs


@synthetic_rows()
def snap_codes(codec: Codec, predict: Predict) -> None:
    """LIME draws fractions, which a model that looks whole numbers up cannot take."""
    is_whole = (np.nan_to_num(codec.matrix) % 1 == 0).all(axis=0)
    is_whole[[*codec.values, *codec.times]] = False
    if not is_whole.any():
        return
    rows = codec.background[:PROBED_ROWS]
    moved = rows + 1e-7 * is_whole
    expected = predict(rows)
    with suppress(*_REFUSALS):
        if np.allclose(predict(moved), expected, atol=1e-4 * expected.std()):
            return
    for j in np.flatnonzero(is_whole).tolist():
        seen = np.unique(codec.background[:, j])
        if not np.isnan(seen).all():
            codec.snapped[j] = seen[~np.isnan(seen)]
        try:  # LIME also draws 0 in place of a common minimum
            predict(np.where(np.arange(rows.shape[1]) == j, 0, rows[:1]))
        except _REFUSALS:
            codec.without_zero.add(j)


@synthetic_rows()
def merge_alike_levels(codec: Codec, chain: Chain, predict: Predict) -> None:
    """Give one code to the levels that the Pear models cannot tell apart, such as the rare ones.

    LIME then contrasts them together with the rest, as it does on the network's own inputs. Each by
    itself is in few of LIME's samples or in none, and so gets a large random weight.
    """
    if not codec.values or not all(map(fitted_model, fitted_models(chain.final))):
        return
    if ColumnUses(chain, codec.table).obstacle:
        return  # such a step may let a level's meaning depend on the other columns
    # The first row once for each code of each column.
    column = np.concatenate([np.full(len(values), j) for j, values in codec.values.items()])
    code = np.concatenate([np.arange(len(values)) for values in codec.values.values()])
    probes = np.tile(codec.matrix[0], (len(code), 1))
    probes[np.arange(len(code)), column] = code
    try:
        readings = np.column_stack(list(_readings(chain, codec.decode(probes))))
    except ValueError:
        return  # a step refuses one of the levels, or no model gets the columns as they are
    merged = {}
    new_code = code.copy()
    for j, values in codec.values.items():
        is_missing = values.isna().to_numpy()
        keys = np.column_stack([readings[column == j], is_missing.astype(np.uint64)])
        _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        group = group.ravel()  # it has two dimensions on NumPy 2.0.0
        reader = codec.readers.get(j)
        if reader and reader.rare_value is not None:
            (rare,) = find_codes(values, pd.Series([reader.rare_value]), reader)
            if rare >= 0:
                first[group[rare]] = rare
        merged[j] = new_code[column == j] = first[group]
    # A wrapper or a subclass may look at the levels by itself.
    changed = np.flatnonzero(new_code != code)[:CHECKED_LEVELS]
    if not len(changed):
        return
    expected = predict(probes[changed])
    probes[np.arange(len(code)), column] = new_code
    if np.array_equal(predict(probes[changed]), expected):
        codec.merged = merged
        for j, codes in merged.items():
            codec.matrix[:, j] = codes[codec.matrix[:, j].astype(int)]


def _readings(chain: Chain, table: TableLike) -> Iterator[np.ndarray]:
    """For each Pear model, a hash of each row as that model reads it."""
    table = chain.transform(table)
    if model := fitted_model(chain.final):
        matrix = pd.DataFrame(dense(model.inputs.read_quietly(as_table(table))))
        yield pd.util.hash_pandas_object(matrix, index=False).to_numpy()
    for member, chosen in members(chain.final):
        own = table if chosen is None else np.asarray(table)[:, chosen]
        yield from _readings(unwrap(member), own)
