"""Collects the nodes of an ONNX graph, and builds what ONNX has no operator for."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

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
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()

    def __call__(self, operator: str, *inputs: ArrayLike, output: str = "", **options: Any) -> str:
        """Add a node, and give the name of its output.

        An input is the name of a value, or else a constant: 1 is an int64, and 1.0 a float64.
        """
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or self._new_name(operator)
        # onnxruntime 1.20 names a fused node after its source, and refuses a name twice.
        node = self.onnx.helper.make_node(operator, names, [output], name=output, **options)
        self.nodes.append(node)
        return output

    def tensor(self, values: ArrayLike, name: str = "") -> "TensorProto":
        return self.onnx.numpy_helper.from_array(np.asarray(values), name)

    def value(
        self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None] | None
    ) -> "ValueInfoProto":
        """Declare an input or an output."""
        return self.onnx.helper.make_tensor_value_info(name, self._type_of(dtype), shape)

    def cast(self, values: str, dtype: DTypeLike) -> str:
        return self("Cast", values, to=self._type_of(dtype))

    def columns(self, matrix: str, positions: ArrayLike) -> str:
        return self("Gather", matrix, positions, axis=1)

    def span(self, values: str, start: int, end: int) -> str:
        """``values[:, start:end]``."""
        return self("Slice", values, [start], [end], [1])

    def total(self, terms: list[str]) -> str:
        """Added from the left, which fixes the rounding."""
        return reduce(partial(self, "Add"), terms)

    def in_chunks(self, function: Callable[[str], str], matrix: str) -> str:
        """Apply a map between float64 matrices to a few rows at a time, which bounds its memory."""
        n_rows = self("Shape", matrix, end=1)
        n_chunks = self("Add", self("Div", n_rows, [CHUNK_ROWS]), [1])
        # The chunks are of one size, so fewer than one row per chunk is padding.
        size = self("Div", self("Add", n_rows, self("Sub", n_chunks, [1])), n_chunks)
        size = self("Max", size, [1])
        padded = self._pad_to(matrix, self("Mul", n_chunks, size))
        chunks = self("Reshape", padded, self("Concat", n_chunks, size, [-1], axis=0))
        results = self.scan(function, chunks)
        return self("Slice", self("Flatten", results, axis=2), [0], n_rows, [0])

    def row_by_row(self, function: Callable[..., str], *matrices: str) -> str:
        """Stack the matrices that `function` makes of each row, which it gets as (1, width)."""
        n_rows = self("Shape", matrices[0], end=1)
        n_steps = self("Max", n_rows, [1])  # a scan needs at least one
        rows = [self("Unsqueeze", self._pad_to(matrix, n_steps), [1]) for matrix in matrices]
        return self("Slice", self.scan(function, *rows), [0], n_rows, [0])

    def scan(self, function: Callable[..., str], *sequences: str | np.ndarray) -> str:
        """Stack the float64 matrices that `function` makes of the sequences' entries, in turn.

        A sequence is a constant, or the name of a float64 value.
        """
        dtypes = [np.float64 if isinstance(each, str) else each.dtype for each in sequences]
        entries = [self.value(self._new_name("entry"), dtype, None) for dtype in dtypes]
        # What `function` adds goes into the scan's own graph.
        outer = (self.nodes, self.constants)
        self.nodes = []
        self.constants = []
        result = self.value(function(*(each.name for each in entries)), np.float64, [None, None])
        name = self._new_name("body")
        body = self.onnx.helper.make_graph(self.nodes, name, entries, [result], self.constants)
        self.nodes, self.constants = outer
        return self("Scan", *sequences, body=body, num_scan_inputs=len(sequences))

    def finish(
        self,
        inputs: list["ValueInfoProto"],
        outputs: list["ValueInfoProto"],
        metadata: dict[str, str],
    ) -> "ModelProto":
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "sklearn_pear", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="sklearn_pear",
        )
        helper.set_model_props(model, metadata)
        return model

    def _pad_to(self, matrix: str, n_rows: str) -> str:
        n_spare = self("Sub", n_rows, self("Shape", matrix, end=1))
        return self("Pad", matrix, self("Concat", [0, 0], n_spare, [0], axis=0))

    def _type_of(self, dtype: DTypeLike) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _constant(self, values: ArrayLike) -> str:
        name = self._new_name("constant")
        self.constants.append(self.tensor(values, name))
        return name

    def _new_name(self, word: str) -> str:
        return f"{self.prefix}{word}{next(self._numbers)}"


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
        past_knot = graph.columns(past_knot, owners)
        segment = graph.columns(segment, owners)
        # From the segments of the column to those of each of its curves.
        segment = graph("Add", segment, size * (np.arange(len(owners)) - owners))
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
    points = graph("Unsqueeze", values, [2])

    def count_passed(borders: str | np.ndarray) -> str:
        passed = graph.cast(graph("GreaterOrEqual", points, borders), np.int64)
        return graph("ReduceSum", passed, [2], keepdims=0)

    block = graph("Add", count_passed(starts[:, 1:, 0]), side * np.arange(n_columns))
    within = count_passed(graph("Gather", starts.reshape(-1, side)[:, 1:], block))
    return graph("Add", graph("Mul", block, side), within)


def _padded(values: np.ndarray, size: int, filler: float) -> np.ndarray:
    return np.pad(values, (0, size - len(values)), constant_values=filler)
