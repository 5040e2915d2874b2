"""The part of a graph from the user's columns to one network's scores."""

import math
from functools import partial

import numpy as np
import torch

from sklearn_pear._tables._categories import Level
from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._layout import Role
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear.export._columns import CODE, MISSING_TEXTS, Column, encode_codes
from sklearn_pear.export._graph import Graph, interpolate
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network, to_array

_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}
# A fractional code that went through float32 arithmetic is off by less than this fraction.
_CODE_ROUNDING = 1e-6

# The name of some embedded units' values, (rows, units), and their positions among all units.
_Units = tuple[str, np.ndarray]


class NetworkNodes:
    """Adds the nodes of one network to a graph.

    Each input becomes one or more embedded *units*, and unit j is the first of input j. The *sums*
    are the units times the weights of the first layer and of the linear path. They add up from one
    *term* for each column. A category's term is looked up in a table.
    """

    def __init__(self, graph: Graph, model: FittedModel, columns: list[Column]) -> None:
        self.graph = graph
        self.inputs = model.inputs
        self.network = network = Network.load(model.module.dump())  # on the CPU
        self.columns = columns
        # Each unit's column.
        self.owners = to_array(network.to_units(torch.tensor(self.inputs.encoder.layout.column)))
        first_layer, _ = map(to_array, network.layers[0](torch.float64))
        # (units, sums). The first layer does not read the main effects, which are the last units.
        self.weight = np.pad(first_layer, [(0, 0), (0, len(self.owners) - network.n_read)]).T
        if (path := network.path_by_unit(torch.float64)) is not None:
            self.weight = np.hstack([self.weight, to_array(path).T])
        kinds = [self.inputs.schema.kind(j) for j in range(len(columns))]
        self.numbers = [j for j, kind in enumerate(kinds) if kind not in (CATEGORY, EMPTY)]
        self.looked_up = [j for j, kind in enumerate(kinds) if kind in (CATEGORY, EMPTY)]
        self.table: list[np.ndarray] = []  # all terms that can be looked up
        numbers = [columns[j].name for j in self.numbers]
        table_rows = [self._add_to_table(j) for j in self.looked_up]
        # The numbers, and then each other column's row of the table.
        self.matrix = graph("Concat", *numbers, *table_rows, axis=1)

    def scores(self) -> str:
        """The network's outputs for the graph's inputs, (rows, outputs)."""
        return self.graph.in_chunks(lambda chunk: self.head(self._sums(chunk)), self.matrix)

    def head(self, sums: str) -> str:
        """From sums to scores."""
        graph = self.graph
        width = self.network.sizes[1]
        first, *later = self.network.layers
        hidden = sums
        direct = []
        if self.weight.shape[1] > width:  # the other sums are the linear path's
            hidden = graph.span(sums, 0, width)
            direct = [graph.span(sums, width, self.weight.shape[1])]
        hidden = graph("Add", hidden, to_array(first(torch.float64)[1]))
        for before, layer in zip(self.network.layers, later, strict=False):
            hidden = graph(_OPERATORS[self.network.activation], hidden)
            if (ceiling := getattr(before, "ceiling", None)) is not None:
                hidden = graph("Min", hidden, to_array(ceiling.double()))
            weight, bias = map(to_array, layer(torch.float64))
            hidden = graph("Gemm", hidden, weight.T, bias)
        return graph.total([hidden, *direct])

    def terms(self, matrix: str) -> str:
        """Each column's term, (rows, columns, sums), for some rows of `self.matrix`."""
        parts = []
        if self.numbers:
            parts.append(self._number_terms(*self._embed_numbers(matrix)))
        if self.looked_up:
            parts.append(self._table_terms(matrix))
        return self._in_order(parts)

    def fixed_terms(self, encoded: np.ndarray) -> str:
        """Like `terms`, for encoded rows that are known now. They are stored compactly."""
        embedded = self._embed(encoded)
        parts = []
        if self.numbers:
            units = np.flatnonzero(np.isin(self.owners, self.numbers))
            parts.append(self._number_terms(embedded[:, units], units))
        if self.looked_up:
            terms = np.stack([self._term(j, embedded) for j in self.looked_up], axis=1)
            table, rows = np.unique(terms.reshape(-1, terms.shape[2]), axis=0, return_inverse=True)
            parts.append(self.graph("Gather", table, rows.reshape(terms.shape[:2])))
        return self._in_order(parts)

    def _embed(self, encoded: np.ndarray) -> np.ndarray:
        """From (rows, inputs) to (rows, units), for rows that are known now."""
        return to_array(self.network.embed(torch.from_numpy(encoded)))

    def _sums(self, matrix: str) -> str:
        graph = self.graph
        terms = []
        if self.numbers:
            embedded, units = self._embed_numbers(matrix)
            terms.append(graph("MatMul", embedded, self.weight[units]))
        if self.looked_up:
            terms.append(graph("ReduceSum", self._table_terms(matrix), [1], keepdims=0))
        return graph.total(terms)

    def _in_order(self, terms: list[str]) -> str:
        joined = self.graph("Concat", *terms, axis=1)
        return self.graph.columns(joined, np.argsort(self.numbers + self.looked_up))

    def _term(self, j: int, embedded: np.ndarray) -> np.ndarray:
        is_own = self.owners == j
        return embedded[:, is_own] @ self.weight[is_own]

    def _number_terms(self, embedded: str | np.ndarray, units: np.ndarray) -> str:
        """One small product for each column. Those with fewer units are padded with no weight."""
        own = [np.flatnonzero(self.owners[units] == j) for j in self.numbers]
        places = np.zeros((len(own), 1, max(map(len, own))), dtype=np.int64)
        weights = np.zeros((len(own), places.shape[2], self.weight.shape[1]))
        for index, found in enumerate(own):
            places[index, 0, : len(found)] = found
            weights[index, : len(found)] = self.weight[units[found]]
        by_column = self.graph("Gather", embedded, places, axis=1)
        return self.graph("Squeeze", self.graph("MatMul", by_column, weights), [2])

    def _table_terms(self, matrix: str) -> str:
        rows = self.graph.span(matrix, len(self.numbers), len(self.columns))
        return self.graph("Gather", np.array(self.table), self.graph.cast(rows, np.int64))

    def _add_to_table(self, j: int) -> str:
        """Add the terms that column j can have, and name each row's own, (rows, 1)."""
        column = self.columns[j]
        first_row = len(self.table)
        if self.inputs.schema.kind(j) == EMPTY:
            missing = self.inputs.encoder.transform(np.full((1, len(self.columns)), np.nan))
            self.table.extend(self._term(j, self._embed(missing)))
            return self.graph("Expand", float(first_row), self.graph("Shape", column.name))
        padded = [text for text in column.padded if text.strip()]
        encoded, level_rows = encode_codes(self.inputs, j, [*column.levels, *padded])
        self.table.extend(self._term(j, self._embed(encoded)))
        return self._look_up(column, [*column.keys, *padded], first_row + level_rows)

    def _look_up(self, column: Column, keys: list[Level], level_rows: np.ndarray) -> str:
        """The table's last two rows are for a missing value and an unseen level."""
        graph = self.graph
        missing_row = len(self.table) - 2
        if not graph.has_label_encoder:
            compare = partial(self._compare, column, level_rows, missing_row)
            return graph.in_chunks(compare, column.name)
        rows = dict(zip(keys, level_rows, strict=True))
        for missing in [np.nan] if column.kind == CODE else [*MISSING_TEXTS, *column.padded]:
            rows.setdefault(missing, missing_row)
        found = graph(
            "LabelEncoder",
            column.name,
            domain="ai.onnx.ml",
            keys_tensor=graph.tensor(np.array(list(rows), dtype=column.dtype)),
            values_tensor=graph.tensor(list(rows.values())),
            default_tensor=graph.tensor([missing_row + 1]),
        )
        return graph.cast(found, np.float64)

    def _compare(self, column: Column, level_rows: np.ndarray, missing_row: int, codes: str) -> str:
        """The look-up of a numeric code, by a comparison with every level."""
        graph = self.graph
        unseen_row = float(missing_row + 1)
        keys = np.array([*column.keys, np.nan])  # never empty, and NaN matches nothing
        distances = graph("Abs", graph("Sub", codes, keys))
        is_level = graph("LessOrEqual", distances, _slack(keys[:-1]))
        rows = graph("Where", is_level, np.append(level_rows, unseen_row), unseen_row)
        found = graph("ReduceMin", rows, [1])
        return graph("Where", graph("Equal", codes, codes), found, float(missing_row))

    def _embed_numbers(self, matrix: str) -> _Units:
        """Scale and fill the numbers as the encoder does, and embed them and their flags."""
        graph = self.graph
        raw = graph.span(matrix, 0, len(self.numbers))
        encoder = self.inputs.encoder
        chosen = self.numbers
        layout = encoder.layout
        positions = np.flatnonzero((layout.role == Role.VALUE) & np.isin(layout.column, chosen))
        unit = np.array([self.columns[j].unit for j in chosen])
        centred = graph("Sub", raw, encoder.centre[chosen] * unit)
        scaled = graph("Div", centred, encoder.scale[chosen] * unit)
        is_present = graph("Equal", raw, raw)
        is_used = is_present
        if encoder.constant[chosen].any():
            is_used = graph("And", is_present, ~encoder.constant[chosen])
        scaled = graph("Where", is_used, scaled, encoder.mean[positions])

        curves = self.network.curves
        parts = [(scaled, positions)]
        if curves is not None:
            is_curved = np.isin(positions, to_array(curves.columns))
            ways = [(is_curved, _embed_curved), (~is_curved, _embed_straight)]
            parts = [
                embed(graph, curves, graph.columns(scaled, np.flatnonzero(own)), positions[own])
                for own, embed in ways
                if own.any()
            ]
        if encoder.flagged[chosen].any():
            parts.append(self._embed_flags(is_present))
        names, units = zip(*parts, strict=True)
        return graph("Concat", *names, axis=1), np.concatenate(units)

    def _embed_flags(self, is_present: str) -> _Units:
        graph = self.graph
        encoder = self.inputs.encoder
        layout = encoder.layout
        flags = np.flatnonzero((layout.role == Role.MISSING) & np.isin(layout.column, self.numbers))
        off = self._embed(np.zeros((1, len(layout.column))))[0, flags]
        on = self._embed(np.ones((1, len(layout.column))))[0, flags]
        is_present = graph.columns(is_present, np.flatnonzero(encoder.flagged[self.numbers]))
        return graph("Where", is_present, off, on), flags


def _embed_curved(graph: Graph, curves: Curves, values: str, positions: np.ndarray) -> _Units:
    """For the inputs at `positions`, whose curves are straight between knots and flat beyond."""
    all_heights = to_array(curves.heights(torch.float64))
    knots = []
    heights = []
    units = []
    for row in map(curves.columns.tolist().index, positions):
        distinct, first = np.unique(to_array(curves.knots[row].double()), return_index=True)
        own = to_array(curves.knot_rows) == row
        knots.append(distinct)
        heights.append(all_heights[own][:, first].T)
        units.append(to_array(curves.curve_units)[own])
    return interpolate(graph, values, knots, heights), np.concatenate(units)


def _embed_straight(graph: Graph, curves: Curves, values: str, positions: np.ndarray) -> _Units:
    """For the inputs at `positions`, which have no curve, and so one unit each."""
    centred = graph("Sub", values, to_array(curves.centre.double())[positions])
    embedded = graph("Mul", centred, to_array(curves.gain.double())[positions])
    if math.isfinite(curves.reach):
        embedded = graph("Clip", embedded, -float(curves.reach), float(curves.reach))
    return embedded, positions


def _slack(codes: np.ndarray) -> float:
    """How far a value may be from a code. Whole codes are exact, but fractions get rounded."""
    if not (codes % 1).any():
        return 0.0
    closest = np.diff(np.sort(codes)).min(initial=np.inf)
    return min(_CODE_ROUNDING * np.abs(codes).max(), closest / 4)
