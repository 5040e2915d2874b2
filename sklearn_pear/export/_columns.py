"""The inputs of a graph: one for each of the user's columns, as the models' schemas see it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sklearn_pear._tables._categories import UNSEEN, Codes
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import EMPTY, Schema
from sklearn_pear._tables._times import DATE, DURATION

NUMBER = "number"
TEXT = "text"
CODE = "code"  # a category whose levels are all numbers
SECONDS_PER_DAY = 86_400
# onnxruntime's Python API turns None, NaN and pandas' gaps in a text input into these.
GAP_TEXTS = ("", "None", "nan", "<NA>", "NaT")


@dataclass(frozen=True)
class Column:
    """One input of the graph. The graph's metadata holds these as JSON."""

    name: str
    label: str | None  # None where the fit had no names
    kind: str  # NUMBER, DATE, DURATION, TEXT, CODE or EMPTY
    levels: list[Any]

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
    labels = models[0].schema.labels
    has_names = labels != list(range(len(labels)))
    wanted = [str(label) if has_names else f"x{j}" for j, label in enumerate(labels)]
    columns = []
    for j, name in enumerate(_free_names(wanted, outputs)):
        kind = _shared_kind([each.schema for each in models], j)
        levels = []
        if kind == TEXT:
            levels = _levels_to_keep(models, j)
            known = [level for each in models for level in _known_levels(each.schema, j)]
            if all(not isinstance(level, str) and float(level) == level for level in known):
                kind = CODE
        columns.append(Column(name, wanted[j] if has_names else None, kind, levels))
    return columns


def to_metadata(columns: list[Column]) -> dict[str, str]:
    return {"columns": json.dumps([asdict(column) for column in columns])}


def from_metadata(graph: Any) -> list[Column]:
    metadata = {each.key: each.value for each in getattr(graph, "metadata_props", ())}
    if "columns" not in metadata:
        raise ValueError(f"graph must be the result of to_onnx; got {type(graph).__name__}.")
    return [Column(**each) for each in json.loads(metadata["columns"])]


def kind_of(schema: Schema, j: int) -> str:
    """TEXT stands for any category."""
    if schema.categories[j] is not None:
        return TEXT
    return schema.kinds.get(j, NUMBER)


def encode_levels(inputs: Inputs, j: int, levels: list[Any]) -> np.ndarray:
    """The network's inputs for each level of column j, then for a gap, then for an unseen level."""
    schema = inputs.schema
    codes = np.array([*map(schema.codes[j].of_value, levels), np.nan, UNSEEN])
    if j in schema.rare:
        codes[codes == UNSEEN] = len(schema.categories[j] or ())
    matrix = np.full((len(codes), len(schema.labels)), np.nan)
    matrix[:, j] = codes
    return inputs.encoder.transform(matrix)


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
    kinds = {kind_of(schema, j) for schema in schemas} - {EMPTY}
    if len(kinds) > 1:
        raise ValueError(
            f"Cannot export the calibrated models, which read column {schemas[0].labels[j]!r} in "
            f"different ways: as {' and as '.join(sorted(kinds))}. Give it one type, or name it in "
            "categorical_features, or calibrate with ensemble=False."
        )
    return kinds.pop() if kinds else EMPTY


def _known_levels(schema: Schema, j: int) -> list[Any]:
    return [*(schema.categories[j] or ()), *schema.rare.get(j, ())]


def _levels_to_keep(models: list[Inputs], j: int) -> list[Any]:
    """A rare level may be a person's name, so it is left out where that changes no result."""
    kept: dict[Any, None] = {}
    rare: dict[Any, None] = {}
    for inputs in models:
        if kind_of(inputs.schema, j) == EMPTY:
            continue
        levels = _known_levels(inputs.schema, j)
        *encoded, _, unseen = encode_levels(inputs, j, levels)
        for level, row in zip(levels, encoded, strict=True):
            is_like_unseen = level in inputs.schema.rare.get(j, ()) and (row == unseen).all()
            (rare if is_like_unseen else kept)[level] = None
    codes = Codes(list(kept), [])
    for level in rare:
        if level in GAP_TEXTS or codes.of_value(level) != UNSEEN:
            kept[level] = None
    return list(kept)
