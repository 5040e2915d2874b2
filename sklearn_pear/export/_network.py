"""The part of a graph from the user's columns to one network's scores."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._layout import Role
from sklearn_pear.export._columns import CODE, GAP_TEXTS, Column, encode_codes
from sklearn_pear.export._curves import interpolate
from sklearn_pear.export._graph import Graph, integers
from sklearn_pear.export._parts import NetworkPart

_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}
# A fractional code that went through float32 arithmetic is off by less than this share.
_CODE_ROUNDING = 1e-6

# The name of some embedded units' values, (rows, units), and their positions among all units.
_Units = tuple[str, np.ndarray]


class NetworkNodes:
    """Adds the nodes of one network to a graph.

    Its *sums* are the embedded units times the first layer and, beside it, times the linear path.
    Each column adds its own *share* to them. A category's is looked up, not one-hot encoded.
    """

    def __init__(self, graph: Graph, network: NetworkPart, columns: list[Column]) -> None:
        self.graph = graph
        self.inputs = network.model.inputs
        self.form = network.form
        self.columns = columns
        self.weight = self.form.layers[0].weight
        if self.form.linear_path is not None:
            self.weight = np.hstack([self.weight, self.form.linear_path])
        self.owners = self.inputs.encoder.layout.column[self.form.sources]  # each unit's column
        kinds = [self.inputs.schema.kind(j) for j in range(len(columns))]
        self.numbers = [j for j, kind in enumerate(kinds) if kind not in (CATEGORY, EMPTY)]
        self.looked_up = [j for j, kind in enumerate(kinds) if kind in (CATEGORY, EMPTY)]
        self.table: list[np.ndarray] = []  # all shares that can be looked up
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
        form = self.form
        hidden = sums
        direct = []
        if form.linear_path is not None:
            width = len(form.layers[0].bias)
            hidden = graph.span(sums, 0, width)
            direct = [graph.span(sums, width, self.weight.shape[1])]
        hidden = graph("Add", hidden, form.layers[0].bias)
        for before, layer in pairwise(form.layers):
            hidden = graph(_OPERATORS[form.activation], hidden)
            if before.ceiling is not None:
                hidden = graph("Min", hidden, before.ceiling)
            hidden = graph("Gemm", hidden, layer.weight, layer.bias)
        return graph.total([hidden, *direct])

    def shares(self, matrix: str) -> str:
        """Each column's share, (rows, columns, sums), for some rows of `self.matrix`."""
        parts = []
        if self.numbers:
            parts.append(self._number_shares(*self._embed_numbers(matrix)))
        if self.looked_up:
            parts.append(self._table_shares(matrix))
        return self._in_order(parts)

    def fixed_shares(self, encoded: np.ndarray) -> str:
        """Like `shares`, for encoded rows that are known now. They are stored compactly."""
        embedded = self.form.embed(encoded)
        parts = []
        if self.numbers:
            units = np.flatnonzero(np.isin(self.owners, self.numbers))
            parts.append(self._number_shares(embedded[:, units], units))
        if self.looked_up:
            shares = np.stack([self._share(j, embedded) for j in self.looked_up], axis=1)
            table, rows = np.unique(
                shares.reshape(-1, shares.shape[2]), axis=0, return_inverse=True
            )
            parts.append(self.graph("Gather", table, integers(rows).reshape(shares.shape[:2])))
        return self._in_order(parts)

    def _sums(self, matrix: str) -> str:
        graph = self.graph
        terms = []
        if self.numbers:
            embedded, units = self._embed_numbers(matrix)
            terms.append(graph("MatMul", embedded, self.weight[units]))
        if self.looked_up:
            terms.append(graph("ReduceSum", self._table_shares(matrix), integers([1]), keepdims=0))
        return graph.total(terms)

    def _in_order(self, shares: list[str]) -> str:
        joined = self.graph("Concat", *shares, axis=1)
        return self.graph.columns(joined, np.argsort(self.numbers + self.looked_up))

    def _share(self, j: int, embedded: np.ndarray) -> np.ndarray:
        is_own = self.owners == j
        return embedded[:, is_own] @ self.weight[is_own]

    def _number_shares(self, embedded: str | np.ndarray, units: np.ndarray) -> str:
        """One small product for each column. Those with fewer units are padded with no weight."""
        own = [np.flatnonzero(self.owners[units] == j) for j in self.numbers]
        places = np.zeros((len(own), 1, max(map(len, own))), dtype=np.int64)
        weights = np.zeros((len(own), places.shape[2], self.weight.shape[1]))
        for index, found in enumerate(own):
            places[index, 0, : len(found)] = found
            weights[index, : len(found)] = self.weight[units[found]]
        by_column = self.graph("Gather", embedded, places, axis=1)
        return self.graph("Squeeze", self.graph("MatMul", by_column, weights), integers([2]))

    def _table_shares(self, matrix: str) -> str:
        graph = self.graph
        rows = graph.span(matrix, len(self.numbers), len(self.columns))
        rows = graph("Cast", rows, to=graph.type_of(np.int64))
        return graph("Gather", np.array(self.table), rows)

    def _add_to_table(self, j: int) -> str:
        """Add the shares that column j can have, and name each row's own, (rows, 1)."""
        graph = self.graph
        column = self.columns[j]
        first_row = len(self.table)
        if self.inputs.schema.kind(j) == EMPTY:
            gaps = self.inputs.encoder.transform(np.full((1, len(self.columns)), np.nan))
            self.table.extend(self._share(j, self.form.embed(gaps)))
            return graph("Expand", np.float64(first_row), graph("Shape", column.name))
        encoded, level_rows = encode_codes(self.inputs, j, column.levels)
        self.table.extend(self._share(j, self.form.embed(encoded)))
        return self._look_up(column, first_row + level_rows, gap_row=len(self.table) - 2)

    def _look_up(self, column: Column, level_rows: np.ndarray, gap_row: int) -> str:
        graph = self.graph
        if not graph.has_label_encoder:
            compare = partial(self._compare, column, level_rows, gap_row)
            return graph.in_chunks(compare, column.name)
        rows = dict(zip(column.keys, level_rows, strict=True))
        for gap in [np.nan] if column.kind == CODE else GAP_TEXTS:
            rows.setdefault(gap, gap_row)
        found = graph(
            "LabelEncoder",
            column.name,
            domain="ai.onnx.ml",
            keys_tensor=graph.tensor(np.array(list(rows), dtype=column.dtype)),
            values_tensor=graph.tensor(integers(list(rows.values()))),
            default_tensor=graph.tensor(integers([gap_row + 1])),
        )
        return graph("Cast", found, to=graph.type_of(np.float64))

    def _compare(self, column: Column, level_rows: np.ndarray, gap_row: int, codes: str) -> str:
        """The look-up of a numeric code, by a comparison with every level."""
        graph = self.graph
        unseen_row = np.float64(gap_row + 1)
        keys = np.array([*column.keys, np.nan])  # never empty, and NaN matches nothing
        distances = graph("Abs", graph("Sub", codes, keys))
        is_level = graph("LessOrEqual", distances, _slack(keys[:-1]))
        rows = graph("Where", is_level, np.append(level_rows, unseen_row), unseen_row)
        found = graph("ReduceMin", rows, integers([1]))
        return graph("Where", graph("Equal", codes, codes), found, np.float64(gap_row))

    def _embed_numbers(self, matrix: str) -> _Units:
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

        parts = []
        is_bent = np.isin(positions, list(self.form.bends))
        for is_chosen, embed in [(is_bent, self._embed_bent), (~is_bent, self._embed_straight)]:
            if is_chosen.any():
                values = graph.columns(scaled, np.flatnonzero(is_chosen))
                parts.append(embed(values, positions[is_chosen]))
        if encoder.flagged[chosen].any():
            parts.append(self._embed_flags(is_present))
        names, units = zip(*parts, strict=True)
        return graph("Concat", *names, axis=1), np.concatenate(units)

    def _embed_bent(self, values: str, positions: np.ndarray) -> _Units:
        bends = [self.form.bends[position] for position in positions]
        knots = [bend.knots for bend in bends]
        heights = [bend.heights for bend in bends]
        units = np.concatenate([bend.units for bend in bends])
        return interpolate(self.graph, values, knots, heights), units

    def _embed_straight(self, values: str, positions: np.ndarray) -> _Units:
        graph = self.graph
        form = self.form
        embedded = graph("Mul", graph("Sub", values, form.centre[positions]), form.gain[positions])
        if math.isfinite(form.reach):
            embedded = graph("Clip", embedded, np.float64(-form.reach), np.float64(form.reach))
        return embedded, positions

    def _embed_flags(self, is_present: str) -> _Units:
        graph = self.graph
        encoder = self.inputs.encoder
        layout = encoder.layout
        flags = np.flatnonzero((layout.role == Role.MISSING) & np.isin(layout.column, self.numbers))
        filled = partial(np.full, (1, len(layout.column)))
        off = self.form.embed(filled(0.0))[0, flags]
        on = self.form.embed(filled(1.0))[0, flags]
        is_present = graph.columns(is_present, np.flatnonzero(encoder.flagged[self.numbers]))
        return graph("Where", is_present, off, on), flags


def _slack(codes: np.ndarray) -> np.float64:
    """How far a value may be from a code. Whole codes are exact, but fractions get rounded."""
    if not (codes % 1).any():
        return np.float64(0)
    closest = np.diff(np.sort(codes)).min(initial=np.inf)
    return np.minimum(_CODE_ROUNDING * np.abs(codes).max(), closest / 4)
