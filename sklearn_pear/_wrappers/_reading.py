"""How an estimator reads the user's columns."""

from typing import Any

from sklearn.utils.validation import validate_data

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._containers import as_table, from_records
from sklearn_pear._wrappers._codec import Codec
from sklearn_pear._wrappers._tracing import Columns, Source, Tracer
from sklearn_pear._wrappers._unwrap import Chain, members, unwrap


def codec_for(estimator: Any, X: Any, background: Any = None) -> Codec:
    """X as one number per cell, read as the estimator reads it. X is the default background."""
    chain = unwrap(estimator)
    X = from_records(X, getattr(chain.first, "feature_names_in_", None))
    tracer = Tracer()
    columns = tracer.through_all(chain.steps, sources(chain, as_table(X)))
    mark_categorical(tracer, chain.final, columns)
    return Codec(X, X if background is None else background, tracer.categorical)


def sources(chain: Chain, table: Any) -> Columns:
    """Where the first step finds each column of its fit. A ColumnTransformer goes by name."""
    first, width = chain.first, table.shape[1]
    expected, names = getattr(first, "feature_names_in_", None), getattr(table, "columns", None)
    if expected is not None and names is not None and list(names) != list(expected):
        if first is chain.final and fitted_model(first):
            validate_data(first, table, reset=False, skip_check_array=True)
        positions = {name: j for j, name in enumerate(names)}
        if any(name in positions for name in expected):
            return [Source(positions[name]) if name in positions else None for name in expected]
    if width != getattr(first, "n_features_in_", width):
        raise ValueError(f"X has {width} features, but the model expects {first.n_features_in_}.")
    return [Source(j) for j in range(width)]


def mark_categorical(tracer: Tracer, model: Any, columns: Columns) -> None:
    """Find the columns that the model, or any model inside it, takes as categories."""
    tracer.mark_categorical_of(model, columns)
    for member, chosen in members(model) if columns else ():
        own = columns if chosen is None or columns is None else [columns[j] for j in chosen]
        chain = unwrap(member)
        if own and len(own) == getattr(chain.first, "n_features_in_", None):
            mark_categorical(tracer, chain.final, tracer.through_all(chain.steps, own))
