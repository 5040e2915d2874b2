"""The part of a graph from the user's columns to one network's scores."""

import math
from functools import partial

import numpy as np

from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._training._architectures import PlainForm
from sklearn_pear.export._columns import CODE, GAP_TEXTS, Column, encode_codes
from sklearn_pear.export._curves import interpolate
from sklearn_pear.export._graph import Graph, integers

_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def network_scores(graph: Graph, inputs: Inputs, form: PlainForm, columns: list[Column]) -> str:
    """The scores, (rows, outputs)."""
    first = _FirstSums(graph, inputs, form, columns)
    return graph.in_chunks(lambda chunk: _head(graph, form, first(chunk)), first.matrix())


def _head(graph: Graph, form: PlainForm, sums: str) -> str:
    hidden = sums
    direct = []
    if form.linear_path is not None:
        width = len(form.layers[0].bias)
        end = width + form.linear_path.shape[1]
        hidden = graph("Slice", sums, integers([0]), integers([width]), integers([1]))
        direct = [graph("Slice", sums, integers([width]), integers([end]), integers([1]))]
    hidden = graph("Add", hidden, form.layers[0].bias)
    for before, layer in zip(form.layers, form.layers[1:], strict=False):
        hidden = graph(_OPERATORS[form.activation], hidden)
        if before.ceiling is not None:
            hidden = graph("Min", hidden, before.ceiling)
        hidden = graph("Gemm", hidden, layer.weight, layer.bias)
    return graph.total([hidden, *direct])


class _FirstSums:
    """The embedded units times the first layer and, beside it, times the linear path.

    A category's share of these sums is looked up, so it is never one-hot encoded.
    """

    def __init__(
        self, graph: Graph, inputs: Inputs, form: PlainForm, columns: list[Column]
    ) -> None:
        self.graph = graph
        self.inputs = inputs
        self.form = form
        self.columns = columns
        self.weight = form.layers[0].weight
        if form.linear_path is not None:
            self.weight = np.hstack([self.weight, form.linear_path])
        kinds = [inputs.schema.kind(j) for j in range(len(columns))]
        self.categories = [j for j, kind in enumerate(kinds) if kind == CATEGORY]
        self.ignored = [j for j, kind in enumerate(kinds) if kind == EMPTY]
        self.numbers = [j for j, kind in enumerate(kinds) if kind not in (CATEGORY, EMPTY)]
        self.tables = []  # of each category: a row for each code, a gap and an unseen level
        self.level_rows = []
        for j in self.categories:
            encoded, rows = encode_codes(inputs, j, columns[j].levels)
            self.tables.append(self._share([j], encoded))
            self.level_rows.append(rows)

    def matrix(self) -> str:
        """The numbers, and then each category's row in the stacked tables."""
        parts = [self.columns[j].name for j in self.numbers]
        first_row = 0
        for j, table, rows in zip(self.categories, self.tables, self.level_rows, strict=True):
            gap_row = first_row + len(table) - 2
            parts.append(self._look_up(self.columns[j], first_row + rows, gap_row))
            first_row += len(table)
        if not parts:  # every column was empty, so only the number of rows matters
            shape = self.graph("Shape", self.columns[0].name)
            return self.graph("Expand", np.float64(0), shape)
        return self.graph("Concat", *parts, axis=1)

    def __call__(self, matrix: str) -> str:
        graph = self.graph
        n_numbers = len(self.numbers)
        terms = []
        if self.numbers:
            terms += self._number_terms(graph.columns(matrix, range(n_numbers)))
        if self.categories:
            rows = graph.columns(matrix, n_numbers + np.arange(len(self.categories)))
            rows = graph("Cast", rows, to=graph.type_of(np.int64))
            shares = graph("Gather", np.vstack(self.tables), rows)
            terms.append(graph("ReduceSum", shares, integers([1]), keepdims=0))
        if self.ignored:
            gaps = self.inputs.encoder.transform(np.full((1, len(self.columns)), np.nan))
            share = self._share(self.ignored, gaps)
            terms.append(graph("Expand", share, graph("Shape", graph.columns(matrix, [0]))))
        return graph.total(terms)

    def _share(self, columns: list[int], encoded: np.ndarray) -> np.ndarray:
        """What these columns of the encoded rows add to the sums."""
        is_own = np.isin(self.inputs.encoder.layout.column[self.form.sources], columns)
        return self.form.embed(encoded)[:, is_own] @ self.weight[is_own]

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
        is_level = graph("Equal", codes, np.array(column.keys))
        rows = graph("Where", is_level, level_rows.astype(np.float64), unseen_row)
        found = graph("ReduceMin", rows, integers([1]))
        return graph("Where", graph("Equal", codes, codes), found, np.float64(gap_row))

    def _number_terms(self, raw: str) -> list[str]:
        graph = self.graph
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

        terms = []
        is_bent = np.isin(positions, list(self.form.bends))
        for is_chosen, term in [(is_bent, self._bent_term), (~is_bent, self._straight_term)]:
            if is_chosen.any():
                values = graph.columns(scaled, np.flatnonzero(is_chosen))
                terms.append(term(values, positions[is_chosen]))
        if encoder.flagged[chosen].any():
            terms.append(self._flag_term(is_present))
        return terms

    def _bent_term(self, values: str, positions: np.ndarray) -> str:
        bends = [self.form.bends[position] for position in positions]
        knots = [bend.knots for bend in bends]
        heights = [bend.heights for bend in bends]
        units = np.concatenate([bend.units for bend in bends])
        embedded = interpolate(self.graph, values, knots, heights)
        return self.graph("MatMul", embedded, self.weight[units])

    def _straight_term(self, values: str, positions: np.ndarray) -> str:
        graph = self.graph
        form = self.form
        embedded = graph("Mul", graph("Sub", values, form.centre[positions]), form.gain[positions])
        if math.isfinite(form.reach):
            embedded = graph("Clip", embedded, np.float64(-form.reach), np.float64(form.reach))
        return graph("MatMul", embedded, self.weight[positions])

    def _flag_term(self, is_present: str) -> str:
        graph = self.graph
        encoder = self.inputs.encoder
        layout = encoder.layout
        flags = np.flatnonzero((layout.role == Role.MISSING) & np.isin(layout.column, self.numbers))
        filled = partial(np.full, (1, len(layout.column)))
        off = self.form.embed(filled(0.0))[0, flags]
        on = self.form.embed(filled(1.0))[0, flags]
        is_present = graph.columns(is_present, np.flatnonzero(encoder.flagged[self.numbers]))
        return graph("MatMul", graph("Where", is_present, off, on), self.weight[flags])
