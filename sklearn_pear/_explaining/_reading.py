"""How an estimator reads the user's columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_pear._estimators._base import BasePear, fitted_model
from sklearn_pear._explaining._codec import Codec, find_codes
from sklearn_pear._explaining._tracing import Columns, Source, Tracer, inputs_of
from sklearn_pear._tables._containers import as_table, dense, from_records
from sklearn_pear._tables._inference import EMPTY
from sklearn_pear._tables._inputs import ColumnReader, synthetic_rows
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, members, unwrap

CHECKED_LEVELS = 200  # on which merging must leave the predictions as they are


@dataclass
class ColumnUses:
    """What an estimator does with each of the user's columns."""

    tracer: Tracer = field(default_factory=Tracer)
    _readers: dict[int, ColumnReader] = field(default_factory=dict)
    _empty: set[int] = field(default_factory=set)

    @property
    def ignored(self) -> set[int]:
        """The columns that reach only Pear models, all of which found them empty in training."""
        return self._empty - self._readers.keys() - self.tracer.transformed

    @property
    def readers(self) -> dict[int, ColumnReader]:
        """For the columns that reach Pear models as they are, and nothing else."""
        transformed = self.tracer.transformed
        return {j: reader for j, reader in self._readers.items() if j not in transformed}

    def follow(self, chain: Chain, columns: Columns) -> Columns:
        """Into the final model and any models inside it. Gives the columns that it gets."""
        columns = self.tracer.through_all(chain.steps, columns)
        if not columns:
            return columns
        self.tracer.mark_categorical_of(chain.final, columns)
        inner = members(chain.final)
        if not inner:
            self._ask(chain.final, columns)
        for member, chosen in inner:
            own = columns if chosen is None else [columns[j] for j in chosen]
            member_chain = unwrap(member)
            if len(own) == getattr(member_chain.first, "n_features_in_", None):
                self.follow(member_chain, own)
            else:
                self.tracer.mark_transformed(own)
        return columns

    def _ask(self, model: Any, columns: list[Source | None]) -> None:
        inputs = inputs_of(model)
        # A subclass with a fit of its own may change the table before the schema sees it.
        has_own_fit = isinstance(model, BasePear) and type(model).fit is not BasePear.fit
        if inputs is None or has_own_fit:
            self.tracer.mark_transformed(columns)
            return
        for position, source in enumerate(columns):
            if source and inputs.schema.kind(position) == EMPTY:
                self._empty.add(source.column)
            elif source:
                self._readers.setdefault(source.column, ColumnReader(inputs, position))


def check_can_predict(estimator: Any) -> None:
    """A fixed cut-off around a fitted model predicts without a fit of its own."""
    if isinstance(estimator, FixedThresholdClassifier) and not hasattr(estimator, "estimator_"):
        check_can_predict(estimator.estimator)
    elif not hasattr(estimator, "cv_results_"):
        check_is_fitted(estimator)


def codec_for(estimator: Any, X: Any, background: Any = None, all_levels: bool = False) -> Codec:
    """X as one number per cell, read as the estimator reads it. X is the default background."""
    chain = unwrap(estimator)
    X = records_as_frame(chain, X)
    uses = ColumnUses()
    uses.follow(chain, sources(chain, as_table(X)))
    if background is None:
        background = X
    codec = Codec(X, background, uses.tracer.categorical, uses.readers, all_levels)
    codec.ignored = frozenset(uses.ignored)
    return codec


@synthetic_rows()
def merge_alike_levels(
    codec: Codec, estimator: Any, predict: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Give one code to the levels that the Pear models cannot tell apart, such as the rare ones.

    LIME then contrasts them together with the rest, as it does on the network's own inputs. Each by
    itself is in few of LIME's samples or in none, and so gets a large random weight.
    """
    chain = unwrap(estimator)
    if not codec.values or not all(map(fitted_model, fitted_models(estimator))):
        return
    uses = ColumnUses()
    uses.follow(chain, sources(chain, codec.table))
    if uses.tracer.obstacle:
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


def _readings(chain: Chain, table: Any) -> Iterator[np.ndarray]:
    """For each Pear model, a hash of each row as that model reads it."""
    table = chain.transform(table)
    if model := fitted_model(chain.final):
        matrix = pd.DataFrame(dense(model.inputs.read_quietly(as_table(table))))
        yield pd.util.hash_pandas_object(matrix, index=False).to_numpy()
    for member, chosen in members(chain.final):
        own = table if chosen is None else np.asarray(table)[:, chosen]
        yield from _readings(unwrap(member), own)


def records_as_frame(chain: Chain, X: Any) -> Any:
    """Anything but records is returned as it is."""
    inputs = inputs_of(chain.first)
    names = getattr(chain.first, "feature_names_in_", None)
    return from_records(X, names, inputs.required if inputs else ())


def sources(chain: Chain, table: Any) -> Columns:
    """Where the first step finds each column of its fit. A ColumnTransformer goes by name."""
    first = chain.first
    width = table.shape[1]
    expected = getattr(first, "feature_names_in_", None)
    names = getattr(table, "columns", None)
    if expected is not None and names is not None and list(names) != list(expected):
        if first is chain.final and fitted_model(first):
            validate_data(first, table, reset=False, skip_check_array=True)
        positions = {name: j for j, name in enumerate(names)}
        if any(name in positions for name in expected):
            return [Source(positions[name]) if name in positions else None for name in expected]
    if width != getattr(first, "n_features_in_", width):
        raise ValueError(f"X has {width} features, but the model expects {first.n_features_in_}.")
    return [Source(j) for j in range(width)]
