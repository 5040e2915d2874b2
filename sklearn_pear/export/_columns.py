"""The inputs of a graph: one for each of the user's columns, as the models' schemas see it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import UNSEEN, Levels
from sklearn_pear._tables._containers import LARGEST_EXACT
from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._times import DATE, DURATION

TEXT = "text"
CODE = "code"  # a category whose levels are all numbers
SECONDS_PER_DAY = 86_400
# onnxruntime's Python API turns None, NaN and pandas' gaps in a text input into these.
GAP_TEXTS = ("", "None", "nan", "<NA>", "NaT")
# What a stored graph means where its metadata lacks a key.
_IN_OLDER_GRAPHS = {"zone": None, "is_required": False, "from_frame": False}


@dataclass(frozen=True)
class Column:
    """One input of the graph. The graph's metadata holds these as JSON."""

    name: str
    label: str | None  # None where the fit had no names
    kind: str  # the schema's, except that a category is TEXT or CODE
    levels: list[Any]
    # How the schema reads a table.
    zone: str | None
    is_required: bool
    from_frame: bool

    @property
    def dtype(self) -> type:
        return object if self.kind in (TEXT, EMPTY) else np.float64

    @property
    def has_levels(self) -> bool:
        return self.kind in (TEXT, CODE)

    @property
    def keys(self) -> list[Any]:
        """The levels as the graph takes them."""
        return [float(level) if self.kind == CODE else str(level) for level in self.levels]

    @property
    def unit(self) -> int:
        """How many of the graph's units make one of the schema's."""
        return SECONDS_PER_DAY if self.kind in (DATE, DURATION) else 1


def describe_columns(models: list[Inputs], outputs: list[str]) -> list[Column]:
    """The inputs that serve all the `models`, which may each have seen other rows."""
    schemas = [each.schema for each in models]
    labels = schemas[0].labels
    has_names = labels != list(range(len(labels)))
    wanted = [str(label) if has_names else f"x{j}" for j, label in enumerate(labels)]
    columns = []
    for j, name in enumerate(_free_names(wanted, outputs)):
        kind = _shared_kind(schemas, j)
        levels = []
        if kind == CATEGORY:
            levels = _levels_to_keep(models, j)
            is_numeric = all(each.has_numeric_levels(j) for each in schemas)
            kind = CODE if is_numeric else TEXT
        column = Column(
            name=name,
            label=wanted[j] if has_names else None,
            kind=kind,
            levels=levels,
            zone=next((each.zones[j] for each in schemas if j in each.zones), None),
            is_required=any(labels[j] in each.required for each in models),
            from_frame=schemas[0].from_frame,
        )
        columns.append(column)
    return columns


def to_metadata(columns: list[Column]) -> dict[str, str]:
    return {"columns": json.dumps([asdict(column) for column in columns])}


def from_metadata(graph: Any) -> list[Column]:
    metadata = {each.key: each.value for each in getattr(graph, "metadata_props", ())}
    if "columns" not in metadata:
        raise ValueError(f"graph must be the result of to_onnx; got {type(graph).__name__}.")
    return [Column(**(_IN_OLDER_GRAPHS | each)) for each in json.loads(metadata["columns"])]


def encode_codes(inputs: Inputs, j: int, levels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs for column j, with one row for all levels that share a code.

    The last two rows are for a gap and an unseen level. Also gives the row of each level.
    """
    schema = inputs.schema
    positions = np.array([schema.finders[j].of_value(level) for level in levels], dtype=int)
    codes = np.append(schema.level_codes(j), UNSEEN)[positions]  # UNSEEN picks the last
    _, first, rows = np.unique(codes, return_index=True, return_inverse=True)
    return inputs.encode_levels(j, [levels[each] for each in first]), rows


def _free_names(wanted: list[str], outputs: list[str]) -> list[str]:
    """Only a name that is empty, repeated or that of an output gets underscores."""
    names: list[str] = []
    for name in wanted:
        if name == "" or name in outputs or name in names:
            name += "_"
            while name in wanted or name in names:
                name += "_"
        names.append(name)
    return names


def _shared_kind(schemas: list[Schema], j: int) -> str:
    kinds = {schema.kind(j) for schema in schemas} - {EMPTY}
    if len(kinds) > 1:
        raise ValueError(
            f"Cannot export the calibrated models, which read column {schemas[0].labels[j]!r} in "
            f"different ways: as {' and as '.join(sorted(kinds))}. Give it one type, or name it in "
            "categorical_features, or calibrate with ensemble=False."
        )
    return kinds.pop() if kinds else EMPTY


def _levels_to_keep(models: list[Inputs], j: int) -> list[Any]:
    """A model of format 2 or 3 holds rare levels. They are left out where no result changes."""
    kept = []
    spare = []
    for inputs in models:
        if inputs.schema.kind(j) == EMPTY:
            continue
        levels = inputs.schema.levels(j)
        encoded, rows = encode_codes(inputs, j, levels)
        is_like_unseen = (encoded == encoded[-1]).all(axis=1)[rows]
        rare = set(inputs.schema.rare.get(j, ()))
        for level, is_spare in zip(levels, is_like_unseen, strict=True):
            if is_spare and level in rare:
                spare.append(level)
            else:
                kept.append(level)
    finder = Levels(None, list(dict.fromkeys(kept)))
    numbers = pd.to_numeric(pd.Series(spare, dtype=object), errors="coerce")
    for level, number in zip(spare, numbers.astype(float).tolist(), strict=True):
        # Without its own entry, it could be taken for a gap or for another level.
        if (
            level in GAP_TEXTS
            or abs(number) >= LARGEST_EXACT
            or finder.of_value(level) >= 0
            or finder.of_value(number) >= 0
        ):
            kept.append(level)
    return list(dict.fromkeys(kept))
