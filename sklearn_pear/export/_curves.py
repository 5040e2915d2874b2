"""Piecewise-linear curves as nodes of a graph."""

import math

import numpy as np

from sklearn_pear.export._graph import Graph, integers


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
