"""The part of the graph from the user's columns to the network's first sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._schema import EMPTY
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear.export._graph import Graph, integers

SECONDS_PER_DAY = 86_400
OUTPUTS = ("label", "probabilities", "prediction")


@dataclass(frozen=True)
class Column:
    """One input of the graph. The graph's metadata holds these as JSON."""

    name: str
    label: str | None  # None where the fit had no names
    kind: str  # "number", "date", "duration", "text", "code" (a numeric category) or "empty"
    levels: list[Any]

    @property
    def dtype(self) -> type:
        return object if self.kind in ("text", EMPTY) else np.float64


def describe_columns(model: FittedModel) -> list[Column]:
    schema, columns, taken = model.inputs.schema, [], {"", *OUTPUTS}
    has_names = schema.labels != list(range(len(schema.labels)))
    for j, (label, levels) in enumerate(zip(schema.labels, schema.categories, strict=True)):
        name, kind = str(label) if has_names else f"x{j}", schema.kinds.get(j, "number")
        while name in taken:
            name += "_"
        taken.add(name)
        if levels is not None:
            values = [*levels, *schema.rare.get(j, ())]
            is_exact = all(not isinstance(each, str) and float(each) == each for each in values)
            kind = "code" if is_exact else "text"
        columns.append(Column(name, str(label) if has_names else None, kind, levels or []))
    return columns


def first_sums(
    graph: Graph, model: FittedModel, columns: list[Column], weight: np.ndarray
) -> list[str]:
    """The terms of ``embedded inputs @ weight``, where `weight` is (inputs, units)."""
    numbers = [j for j, each in enumerate(columns) if each.kind not in ("text", "code", EMPTY)]
    others = sorted(set(range(len(columns))) - set(numbers))
    terms = _number_sums(graph, model, columns, numbers, weight) if numbers else []
    if not others:
        return terms
    # A category's share of the sums is looked up, so it is never one-hot encoded.
    encoder, codes = model.inputs.encoder, []
    tables: list[np.ndarray] = []
    for j in others:
        column, first = columns[j], sum(map(len, tables))
        other = len(column.levels) if j in model.inputs.schema.rare else UNSEEN
        probes = np.full((len(column.levels) + 2, len(columns)), np.nan)
        probes[:, j] = [*range(len(column.levels)), np.nan, other]
        own = encoder.layout.column == j
        tables.append(_embed(model, encoder.transform(probes))[:, own] @ weight[own])
        keys = (
            [*map(float, column.levels), np.nan]
            if column.kind == "code"
            else [*map(str, column.levels), ""]
        )
        lookup = {
            "keys_tensor": graph.tensor(np.array(keys, dtype=column.dtype)),
            "values_tensor": graph.tensor(first + np.arange(len(keys), dtype=np.int64)),
            "default_tensor": graph.tensor(integers([first + len(keys)])),
        }
        codes.append(graph("LabelEncoder", column.name, domain="ai.onnx.ml", **lookup))
    found = graph("Gather", np.vstack(tables), graph("Concat", *codes, axis=1))
    return [*terms, graph("ReduceSum", found, integers([1]), keepdims=0)]


def _number_sums(
    graph: Graph, model: FittedModel, columns: list[Column], chosen: list[int], weight: np.ndarray
) -> list[str]:
    encoder = model.inputs.encoder
    layout = encoder.layout
    positions = np.flatnonzero((layout.role == Role.VALUE) & np.isin(layout.column, chosen))
    unit = np.array([1 if columns[j].kind == "number" else SECONDS_PER_DAY for j in chosen])
    raw = graph("Concat", *(columns[j].name for j in chosen), axis=1)
    present = graph("Equal", raw, raw)
    scaled = graph(
        "Div", graph("Sub", raw, encoder.centre[chosen] * unit), encoder.scale[chosen] * unit
    )
    is_used = (
        graph("And", present, ~encoder.constant[chosen])
        if encoder.constant[chosen].any()
        else present
    )
    scaled = graph("Where", is_used, scaled, encoder.mean[positions])
    if model.module.curves is not None:
        scaled = _curves(graph, model.module.curves, scaled, positions)
    terms = [graph("MatMul", scaled, weight[positions])]
    if (flagged := encoder.flagged[chosen]).any():
        flags = np.where(flagged, positions + 1, 0)
        off, on = _embed(model, np.arange(2.0)[:, None].repeat(len(weight), axis=1))[:, flags]
        terms.append(
            graph("MatMul", graph("Where", present, off, on), weight[flags] * flagged[:, None])
        )
    return terms


def _curves(graph: Graph, curves: Any, values: str, positions: np.ndarray) -> str:
    """ONNX has no sorted search, so a segment is found in two rounds: its block, then itself."""
    side = int(np.ceil(curves.knots.shape[1] ** 0.5))
    # Per input and segment: where it starts, its height there, and its slope.
    segments, limits = np.zeros((len(positions), side * side, 3)), np.zeros((2, len(positions)))
    edges = np.full((len(positions), side * side), np.inf)
    edges[:, 0] = -np.inf
    curved, all_heights = curves.columns.tolist(), curves.heights(torch.float64).detach().numpy()
    for row, position in enumerate(positions):
        if position in curved:
            knots, first = np.unique(
                curves.knots[curved.index(position)].double(), return_index=True
            )
            heights = all_heights[curved.index(position), first]
            slopes = np.diff(heights) / np.diff(knots)
            segments[row, : len(slopes)] = np.column_stack([knots[:-1], heights[:-1], slopes])
            edges[row, 1 : len(slopes)], limits[:, row] = knots[1:-1], knots[[0, -1]]
        else:
            centre, gain = float(curves.centre[position]), float(curves.gain[position])
            segments[row, 0] = centre, 0, gain
            limits[:, row] = centre + np.array([-1, 1]) * (curves.reach / gain if gain else 0)
    inside = graph("Min", graph("Max", values, limits[0]), limits[1])
    point, last = graph("Unsqueeze", inside, integers([2])), integers([2])

    def count_below(borders: Any) -> str:
        passed = graph("Cast", graph("Greater", point, borders), to=graph.type_of(np.int64))
        return graph("ReduceSum", passed, last, keepdims=0)

    blocks = edges.reshape(-1, side, side)
    block = graph(
        "Add", count_below(blocks[:, 1:, 0]), side * np.arange(len(positions), dtype=np.int64)
    )
    within = count_below(graph("Gather", blocks.reshape(-1, side)[:, 1:], block))
    index = graph("Add", graph("Mul", block, np.int64(side)), within)
    start, height, slope = (graph("Gather", each, index) for each in segments.reshape(-1, 3).T)
    return graph("Add", height, graph("Mul", slope, graph("Sub", inside, start)))


@torch.no_grad()
def _embed(model: FittedModel, encoded: np.ndarray) -> np.ndarray:
    return model.module.embed(torch.from_numpy(encoded)).numpy()
