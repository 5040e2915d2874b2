"""The inputs of a graph, one for each of the user's columns, and how a table is fed to them."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import UNSEEN, Level, Levels, key
from sklearn_pear._tables._containers import LARGEST_EXACT, as_table, dense
from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._times import DATE, DURATION
from sklearn_pear._typing import Table, TableLike

if TYPE_CHECKING:
    from onnx import ModelProto

TEXT = "text"
CODE = "code"  # a category whose levels are all numbers
SECONDS_PER_DAY = 86_400
# onnxruntime's Python API turns None, NaN and pandas' NA and NaT in a text input into these.
MISSING_TEXTS = ("", "None", "nan", "<NA>", "NaT")
# `onnx_inputs` passes this for an unseen level. Levels are stored without spaces around them.
_UNSEEN_TEXT = " \t unseen \t "


@dataclass(frozen=True)
class Column:
    """One input of the graph. The graph's metadata holds these as JSON.

    A field that a stored graph lacks takes its default, which must therefore mean "as before".
    """

    name: str
    label: str | None  # None where the fit had no names
    kind: str  # the schema's, except that a category is TEXT or CODE
    levels: list[Level]
    # How the schema reads a table.
    zone: str | None = None
    is_required: bool = False
    from_frame: bool = False
    # Texts with spaces around them that training saw. ONNX has no operator that trims text.
    padded: list[str] = field(default_factory=list)

    @property
    def dtype(self) -> type:
        return object if self.kind in (TEXT, EMPTY) else np.float64

    @property
    def has_levels(self) -> bool:
        return self.kind in (TEXT, CODE)

    @property
    def keys(self) -> list[Level]:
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
        padded = {text for each in schemas for text in each.padded.get(j, ())}
        column = Column(
            name=name,
            label=wanted[j] if has_names else None,
            kind=kind,
            levels=levels,
            zone=next((each.zones[j] for each in schemas if j in each.zones), None),
            is_required=any(labels[j] in each.required for each in models),
            from_frame=schemas[0].from_frame,
            padded=sorted(padded) if kind == TEXT else [],
        )
        columns.append(column)
    return columns


def to_metadata(columns: list[Column]) -> dict[str, str]:
    """JSON has no infinity, so such a level is written as {"float": "inf"}."""
    described = [asdict(column) for column in columns]
    for column in described:
        column["levels"] = [
            {"float": str(level)} if level in (math.inf, -math.inf) else level
            for level in column["levels"]
        ]
    return {"columns": json.dumps(described, allow_nan=False)}


def from_metadata(graph: "ModelProto") -> list[Column]:
    metadata = {each.key: each.value for each in getattr(graph, "metadata_props", ())}
    if "columns" not in metadata:
        raise ValueError(f"graph must be the result of to_onnx; got {type(graph).__name__}.")
    return json.loads(
        metadata["columns"],
        object_hook=lambda each: float(each["float"]) if "float" in each else Column(**each),
    )


def encode_codes(inputs: Inputs, j: int, levels: list[Level]) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs for column j, with one row for all levels that share a code.

    The last two rows are for a missing value and an unseen level. Also gives the row of each level.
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


def _levels_to_keep(models: list[Inputs], j: int) -> list[Level]:
    """Without the rare levels that every model reads as unseen, whose names need not be shared."""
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
        # Without its own entry, it could be taken for a missing value or for another level.
        if (
            level in MISSING_TEXTS
            or abs(number) >= LARGEST_EXACT
            or finder.of_value(level) >= 0
            or finder.of_value(number) >= 0
        ):
            kept.append(level)
    return list(dict.fromkeys(kept))


def onnx_inputs(graph: "ModelProto", table: TableLike) -> dict[str, np.ndarray]:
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
    >>> graph = to_onnx(PearRegressor(0, max_epochs=1).fit(5 * rows, 5 * [1, 2]))
    >>> onnx_inputs(graph, rows)["city"].tolist()
    [['Oslo'], ['']]
    """
    columns = from_metadata(graph)
    names = [each.label for each in columns if each.label is not None]
    required = [each.label for each in columns if each.is_required]
    table = _in_order(as_table(table, names or None, required), columns)
    matrix = dense(_schema_of(columns).read(table))
    return {each.name: _to_input(each, matrix[:, [j]]) for j, each in enumerate(columns)}


def _schema_of(columns: list[Column]) -> Schema:
    """The model's schema, but for the rare levels that the graph can do without."""
    labels = [j if each.label is None else each.label for j, each in enumerate(columns)]
    categories = [each.levels if each.has_levels else None for each in columns]
    kinds = {j: each.kind for j, each in enumerate(columns) if each.kind in (DATE, DURATION, EMPTY)}
    zones = {j: each.zone for j, each in enumerate(columns) if each.zone}
    return Schema([*labels], categories, kinds=kinds, from_frame=columns[0].from_frame, zones=zones)


def _to_input(column: Column, read: np.ndarray) -> np.ndarray:
    """From a column as the schema has read it to the values that the graph takes."""
    if column.kind == EMPTY:
        return np.full(read.shape, "", dtype=object)
    if not column.has_levels:
        return read.astype(np.float64) * column.unit
    missing_and_unseen: list[Level] = ["", _UNSEEN_TEXT]
    if column.kind == CODE:
        unseen = np.inf
        while unseen in column.keys:
            unseen = np.nextafter(unseen, 0)
        missing_and_unseen = [np.nan, unseen]
    keys: np.ndarray = np.array([*column.keys, *missing_and_unseen], dtype=column.dtype)
    positions = np.where(np.isnan(read), len(keys) - 2, read)
    positions[read == UNSEEN] = len(keys) - 1
    return keys[positions.astype(np.intp)]


def _in_order(table: Table, columns: list[Column]) -> Table:
    """The graph's columns of the table, by name where both have names."""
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
