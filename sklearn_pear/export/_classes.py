"""The part of a graph from networks' scores to probabilities and a label, as in scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import TunedThresholdClassifierCV

from sklearn_pear.export._curves import interpolate
from sklearn_pear.export._graph import Graph, integers
from sklearn_pear.export._parts import Calibrated, NetworkPart, Part, Thresholded

# Two runtimes' scores for one row differ by less than this share.
ROUNDING = 1e-12
# What temperature scaling adds to a probability before it takes the logarithm.
_LOG_OFFSET = 1e-12


@dataclass(frozen=True)
class Response:
    """The names of a classifier's values in the graph."""

    classes: np.ndarray
    probabilities: str
    decision: str | None  # `decision_function`; (rows, 1) for two classes
    choice: str  # (rows,) the index of the predicted class
    has_steps: bool = False  # whether many rows share one probability


def respond(graph: Graph, part: Part, scores_of: Callable[[NetworkPart], str]) -> Response:
    if isinstance(part, Thresholded):
        return _cut_off(graph, part.wrapper, respond(graph, part.inner, scores_of))
    if isinstance(part, Calibrated):
        responses = [respond(graph, member, scores_of) for member in part.members]
        return _calibrate(graph, part.calibrator, responses)
    classes = part.model.task.labels
    scores = scores_of(part)
    decision = scores
    if len(classes) == 2:
        decision = graph("Sub", graph.columns(scores, [1]), graph.columns(scores, [0]))
    return Response(classes, graph("Softmax", scores, axis=1), decision, _best(graph, scores))


def _best(graph: Graph, values: str) -> str:
    return graph("ArgMax", values, axis=1, keepdims=0)


def _calibrate(graph: Graph, calibrator: Any, responses: list[Response]) -> Response:
    terms = []
    for member, response in zip(calibrator.calibrated_classifiers_, responses, strict=True):
        if member.method == "temperature":
            terms.append(_temperature(graph, member, response))
        elif member.method in ("sigmoid", "isotonic"):
            terms.append(_class_by_class(graph, member, response))
        else:
            raise ValueError(f"Cannot export a calibration with method={member.method!r}.")
    mean = graph("Div", graph.total(terms), np.float64(len(terms)))
    has_steps = any(each.has_steps for each in responses)
    has_steps |= calibrator.calibrated_classifiers_[0].method == "isotonic"
    return Response(calibrator.classes_, mean, None, _best(graph, mean), has_steps)


def _temperature(graph: Graph, member: Any, response: Response) -> str:
    if len(response.classes) != len(member.classes):
        raise ValueError(
            f"Cannot export a temperature for the classes {member.classes.tolist()} around a "
            f"model that knows {response.classes.tolist()}. Calibrate on rows of every class."
        )
    if response.decision is None:
        logits = graph("Log", graph("Add", response.probabilities, np.float64(_LOG_OFFSET)))
    elif len(response.classes) == 2:
        logits = graph("Mul", response.decision, np.array([-1.0, 1.0]))
    else:
        logits = response.decision
    beta = np.float64(member.calibrators[0].beta_)
    return graph("Softmax", graph("Mul", logits, beta), axis=1)


def _class_by_class(graph: Graph, member: Any, response: Response) -> str:
    n_classes = len(member.classes)
    scores = response.decision
    if scores is None:
        scores = response.probabilities
        if len(response.classes) == 2:
            scores = graph.columns(scores, [1])
    calibrators = member.calibrators
    if member.method == "sigmoid":
        slopes = np.array([each.a_ for each in calibrators], dtype=np.float64)
        offsets = np.array([each.b_ for each in calibrators], dtype=np.float64)
        odds_against = graph("Exp", graph("Add", graph("Mul", scores, slopes), offsets))
        shares = graph("Reciprocal", graph("Add", odds_against, np.float64(1)))
    else:
        shares = graph.in_chunks(lambda chunk: _isotonic(graph, calibrators, chunk), scores)
    if n_classes == 2:
        return graph("Concat", graph("Sub", np.float64(1), shares), shares, axis=1)

    # A model that never saw a class gives it no share.
    positions = np.searchsorted(member.classes, response.classes)[: len(calibrators)]
    if len(positions) < n_classes:
        shares = graph("MatMul", shares, np.eye(n_classes)[positions])
    total = graph.total([graph.columns(shares, [position]) for position in positions])
    is_positive = graph("Greater", total, np.float64(0))
    return graph("Where", is_positive, graph("Div", shares, total), np.float64(1 / n_classes))


def _isotonic(graph: Graph, calibrators: list[Any], scores: str) -> str:
    """Each knot is a calibration row's score, and a cut-off may equal the step that it ends.

    So a knot is widened by the scores' rounding, which then cannot push that row off its step.
    """
    knots = []
    heights = []
    for each in calibrators:
        points = each.X_thresholds_.astype(np.float64)
        margin = ROUNDING * np.maximum(1, abs(points))
        room = np.diff(points, prepend=-np.inf, append=np.inf) / 4
        left = points - np.minimum(margin, room[:-1])
        right = points + np.minimum(margin, room[1:])
        widened, first = np.unique(np.column_stack([left, right]), return_index=True)
        knots.append(widened)
        heights.append(each.y_thresholds_.astype(np.float64).repeat(2)[first, None])
    return interpolate(graph, scores, knots, heights)


def _cut_off(graph: Graph, wrapper: Any, inner: Response) -> Response:
    if len(inner.classes) != 2:
        raise ValueError(
            f"Cannot export {type(wrapper).__name__} around {len(inner.classes)} classes: a "
            "threshold needs two."
        )
    uses_decision = wrapper.response_method == "decision_function"
    if isinstance(wrapper, TunedThresholdClassifierCV):
        pos_label = wrapper._curve_scorer._get_pos_label()
        threshold = float(wrapper.best_threshold_)
        if not inner.has_steps and np.isfinite(threshold):
            # It may be one row's own score, and that row must stay at or above it.
            threshold -= ROUNDING * abs(threshold)
    else:
        pos_label = wrapper.pos_label
        threshold = wrapper.threshold
        if threshold == "auto":
            threshold = 0.0 if uses_decision else 0.5
    positive = 1 if pos_label is None else inner.classes.tolist().index(pos_label)

    if not uses_decision:
        score = graph.columns(inner.probabilities, [positive])
    elif inner.decision is None:
        raise ValueError(
            "Cannot export a threshold with response_method='decision_function' around a "
            "calibrated model, which has none. Use 'predict_proba'."
        )
    else:
        score = inner.decision if positive else graph("Neg", inner.decision)
    is_reached = graph("GreaterOrEqual", score, np.float64(threshold))
    choice = graph("Where", is_reached, np.int64(positive), np.int64(1 - positive))
    choice = graph("Squeeze", choice, integers([1]))
    return Response(inner.classes, inner.probabilities, inner.decision, choice, inner.has_steps)
