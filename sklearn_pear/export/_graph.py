"""Collects the nodes of an ONNX graph, and builds what ONNX has no operator for."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np

OPSETS = {"": 18, "ai.onnx.ml": 4}
IR_VERSION = 9  # the first that has these opsets
CHUNK_ROWS = 256  # a batch goes through in pieces of this size, which bounds its memory
NEEDS_EXTRA = "to_onnx needs the onnx extra: pip install onnx onnxruntime."


class Graph:
    def __init__(self, prefix: str, has_label_encoder: bool = True) -> None:
        """`prefix` starts the name of each inner value, and must start no other name.

        skl2onnx cannot write the version of LabelEncoder that takes float64.
        """
        try:
            import onnx
        except ImportError as error:
            raise ImportError(NEEDS_EXTRA) from error
        self.onnx = onnx
        self.prefix = prefix
        self.has_label_encoder = has_label_encoder
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._numbers = count()

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node. An input is the name of a value, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or self._new_name(operator)
        # onnxruntime 1.20 names a fused node after its source, and refuses a name twice.
        node = self.onnx.helper.make_node(operator, names, [output], name=output, **attributes)
        self.nodes.append(node)
        return output

    def tensor(self, values: Any, name: str = "") -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(values), name)

    def type_of(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def value(self, name: str, dtype: Any, *shape: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.type_of(dtype), ["rows", *shape])

    def columns(self, matrix: str, positions: Any) -> str:
        return self("Gather", matrix, integers(positions), axis=1)

    def span(self, values: str, start: int, end: int) -> str:
        """``values[:, start:end]``."""
        return self("Slice", values, integers([start]), integers([end]), integers([1]))

    def total(self, terms: list[str]) -> str:
        """Added from the left, which fixes the rounding."""
        return reduce(partial(self, "Add"), terms)

    def in_chunks(self, function: Callable[[str], str], matrix: str) -> str:
        """Apply a map between float64 matrices to a few rows at a time, which bounds its memory."""
        zero = integers([0])
        one = integers([1])
        n_rows = self("Shape", matrix, end=1)
        n_chunks = self("Add", self("Div", n_rows, integers([CHUNK_ROWS])), one)
        # The chunks are of one size, so fewer than one row per chunk is padding.
        size = self("Div", self("Add", n_rows, self("Sub", n_chunks, one)), n_chunks)
        size = self("Max", size, one)
        n_padded = self("Mul", n_chunks, size)
        pads = self("Concat", integers([0, 0]), self("Sub", n_padded, n_rows), zero, axis=0)
        shape = self("Concat", n_chunks, size, integers([-1]), axis=0)
        chunks = self("Reshape", self("Pad", matrix, pads), shape)
        results = self.scan(function, chunks)
        return self("Slice", self("Flatten", results, axis=2), zero, n_rows, zero)

    def row_by_row(self, function: Callable[..., str], *matrices: str) -> str:
        """Stack the matrices that `function` makes of each row, which it gets as (1, width)."""
        zero = integers([0])
        one = integers([1])
        n_rows = self("Shape", matrices[0], end=1)
        # A scan needs at least one step.
        n_spare = self("Max", self("Sub", one, n_rows), zero)
        pads = self("Concat", integers([0, 0]), n_spare, zero, axis=0)
        rows = [self("Unsqueeze", self("Pad", matrix, pads), one) for matrix in matrices]
        return self("Slice", self.scan(function, *rows), zero, n_rows, zero)

    def scan(self, function: Callable[..., str], *sequences: str | np.ndarray) -> str:
        """Stack the float64 matrices that `function` makes of the sequences' entries, in turn.

        A sequence is a constant, or the name of a float64 value.
        """
        dtypes = [np.float64 if isinstance(each, str) else each.dtype for each in sequences]
        body = self._subgraph(function, dtypes)
        return self("Scan", *sequences, body=body, num_scan_inputs=len(sequences))

    def finish(self, inputs: list[Any], outputs: list[Any], metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "sklearn_pear", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="sklearn_pear",
        )
        helper.set_model_props(model, metadata)
        return model

    def _subgraph(self, function: Callable[..., str], dtypes: list[Any]) -> Any:
        describe = self.onnx.helper.make_tensor_value_info
        outer = (self.nodes, self.constants)
        self.nodes = []
        self.constants = []
        arguments = [describe(self._new_name("entry"), self.type_of(each), None) for each in dtypes]
        result = function(*(each.name for each in arguments))
        subgraph = self.onnx.helper.make_graph(
            self.nodes,
            self._new_name("body"),
            arguments,
            [describe(result, self.type_of(np.float64), [None, None])],
            self.constants,
        )
        self.nodes, self.constants = outer
        return subgraph

    def _constant(self, values: Any) -> str:
        name = self._new_name("constant")
        self.constants.append(self.tensor(values, name))
        return name

    def _new_name(self, word: str) -> str:
        return f"{self.prefix}{word}{next(self._numbers)}"


def free_prefix(names: list[str]) -> str:
    """A prefix that none of the user's names has."""
    return "/" * (1 + max(name.count("/") for name in names))


def integers(values: Any) -> np.ndarray:
    return np.array(values, dtype=np.int64)


def interpolate(
    graph: Graph, values: str, knots: list[np.ndarray], heights: list[np.ndarray]
) -> str:
    """Like `np.interp`, for each column of `values`, and exact at each knot.

    Column j has `knots[j]`, and `heights[j]` of shape (knots, curves). The result holds all curves
    of the first column, then those of the second, and so on.
    """
    side = math.ceil(max(map(len, knots)) ** 0.5)
    size = side * side  # segments per curve; the last knot starts a flat one
    lowest = np.array([each[0] for each in knots])
    highest = np.array([each[-1] for each in knots])
    inside = graph("Min", graph("Max", values, lowest), highest)
    starts = np.array([_padded(each, size, np.inf) for each in knots])
    segment = _find_segments(graph, inside, starts.reshape(-1, side, side))
    past_knot = graph("Sub", inside, graph("Gather", starts.ravel(), segment))

    owners = np.repeat(np.arange(len(knots)), [each.shape[1] for each in heights])
    if len(owners) > len(knots):
        past_knot = graph("Gather", past_knot, integers(owners), axis=1)
        segment = graph("Gather", segment, integers(owners), axis=1)
        # From the segments of the column to those of each of its curves.
        segment = graph("Add", segment, integers(size * (np.arange(len(owners)) - owners)))
    all_heights = []
    all_slopes = []
    for own_knots, own_heights in zip(knots, heights, strict=True):
        for curve in own_heights.T:
            all_heights.append(_padded(curve, size, 0))
            all_slopes.append(_padded(np.diff(curve) / np.diff(own_knots), size, 0))
    height = graph("Gather", np.concatenate(all_heights), segment)
    slope = graph("Gather", np.concatenate(all_slopes), segment)
    return graph("Add", height, graph("Mul", slope, past_knot))


def _find_segments(graph: Graph, values: str, starts: np.ndarray) -> str:
    """The index of each value's segment in the flattened `starts`, (columns, side, side).

    ONNX has no sorted search, so a segment is found in two rounds: its block, then itself.
    """
    n_columns, side, _ = starts.shape
    last_axis = integers([2])
    points = graph("Unsqueeze", values, last_axis)

    def count_passed(borders: str | np.ndarray) -> str:
        is_passed = graph("GreaterOrEqual", points, borders)
        passed = graph("Cast", is_passed, to=graph.type_of(np.int64))
        return graph("ReduceSum", passed, last_axis, keepdims=0)

    block = graph("Add", count_passed(starts[:, 1:, 0]), integers(side * np.arange(n_columns)))
    within = count_passed(graph("Gather", starts.reshape(-1, side)[:, 1:], block))
    return graph("Add", graph("Mul", block, np.int64(side)), within)


def _padded(values: np.ndarray, size: int, filler: float) -> np.ndarray:
    return np.pad(values, (0, size - len(values)), constant_values=filler)
