"""From networks' scores to what an estimator serves, through links, calibrators and cut-offs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import TunedThresholdClassifierCV

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import Threshold, ThresholdWrapper, members, unwrap
from sklearn_pear.explainers._model import DEEPEST, LARGEST_EXPONENT, Link
from sklearn_pear.export._graph import Graph, interpolate
from sklearn_pear.export._supported import exportable_models
from sklearn_pear.nn._tasks import Regression

if TYPE_CHECKING:
    from sklearn.calibration import _CalibratedClassifier as Member

# Two runtimes' scores for one row differ by less than this share.
ROUNDING = 1e-12
_RAMP_SHARE = 1e-8  # of the way between two probabilities, by which a knot may be widened
# What temperature scaling adds to a probability before it takes the logarithm.
_LOG_OFFSET = 1e-12
# Earlier versions calibrate `decision_function` where there is one.
_CALIBRATES_PROBABILITIES = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)
_EPSILON = np.finfo(np.float64).eps
_LABEL_TYPES: dict[str, type] = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


@dataclass(frozen=True)
class _Response:
    """The names of a classifier's values in the graph."""

    classes: np.ndarray
    probabilities: str
    decision: str | None  # `decision_function`; (rows, 1) for two classes
    choice: str  # (rows,) the index of the predicted class
    has_steps: bool = False  # whether many rows share one probability


def serve(graph: Graph, estimator: Model, scores: list[str]) -> tuple[str, str | None]:
    """The probabilities or predictions, (rows, outputs), and the index of a predicted class.

    `scores` has those of each of the estimator's `exportable_models`.
    """
    model = fitted_model(unwrap(estimator).final)
    if model and isinstance(model.task, Regression):
        return _apply_link(graph, scores[0], model.task.link), None
    response = _respond(graph, estimator, iter(scores))
    return response.probabilities, response.choice


def labels_of(estimator: Model) -> np.ndarray:
    """The classes, or the numbers of a regressor's outputs. A calibrator's model may know fewer."""
    final = unwrap(estimator).final
    if isinstance(final, CalibratedClassifierCV):
        return final.classes_
    return exportable_models(final)[0].task.labels


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """In a type that ONNX has."""
    if classes.dtype.kind in _LABEL_TYPES:
        return classes.astype(_LABEL_TYPES[classes.dtype.kind])
    return classes.astype(str).astype(object)


def _apply_link(graph: Graph, scores: str, link: Link) -> str:
    """From a regressor's scores to its predictions."""
    limit = float(LARGEST_EXPONENT)
    if link.growth:
        exponent = graph("Mul", scores, float(link.growth))
        scores = graph("Exp", graph("Clip", exponent, -limit, limit))
    elif link.knee:
        knee = float(link.knee)
        inner = graph("Clip", scores, -knee, knee)
        beyond = graph("Clip", graph("Div", graph("Sub", scores, inner), knee), -limit, limit)
        twice_sinh = graph("Sub", graph("Exp", beyond), graph("Exp", graph("Neg", beyond)))
        scores = graph("Add", inner, graph("Mul", twice_sinh, knee / 2))
    if link.floor_width:
        width = float(link.floor_width)
        edge = link.floor + width
        depth = graph("Div", graph("Sub", edge, scores), width)
        depth = graph("Clip", depth, 0.0, float(DEEPEST))
        dip = graph("Div", graph("Mul", depth, width), graph("Add", depth, 1.0))
        scores = graph("Sub", graph("Max", scores, edge), dip)
    return graph("Add", graph("Mul", scores, link.scale), link.shift)


def _respond(graph: Graph, estimator: Model, scores: Iterator[str]) -> _Response:
    """Each Pear model inside the classifier takes the next of the `scores`."""
    chain = unwrap(estimator)
    if isinstance(chain.final, CalibratedClassifierCV):
        responses = [_respond(graph, member, scores) for member, _ in members(chain.final)]
        response = _calibrate(graph, chain.final, responses)
    else:
        response = _classify(graph, labels_of(estimator), next(scores))
    # A cut-off reads probabilities or scores, so one further inside changes nothing.
    cut_offs = [each for each in chain.wrappers if isinstance(each, ThresholdWrapper)]
    return _cut_off(graph, cut_offs[0], response) if cut_offs else response


def _classify(graph: Graph, classes: np.ndarray, scores: str) -> _Response:
    decision = scores
    if len(classes) == 2:
        decision = graph("Sub", graph.columns(scores, [1]), graph.columns(scores, [0]))
    # As the estimator does it, since a calibrator can magnify the last digit of a value near 1.
    probabilities = graph("Exp", graph("LogSoftmax", scores, axis=1))
    return _Response(classes, probabilities, decision, _best(graph, scores))


def _best(graph: Graph, values: str) -> str:
    return graph("ArgMax", values, axis=1, keepdims=0)


def _calibrate(
    graph: Graph, calibrator: CalibratedClassifierCV, responses: list[_Response]
) -> _Response:
    terms = []
    for member, response in zip(calibrator.calibrated_classifiers_, responses, strict=True):
        if member.method == "temperature":
            terms.append(_temperature(graph, member, response))
        elif member.method in ("sigmoid", "isotonic"):
            terms.append(_class_by_class(graph, member, response))
        else:
            raise ValueError(f"Cannot export a calibration with method={member.method!r}.")
    mean = graph("Div", graph.total(terms), float(len(terms)))
    has_steps = any(each.has_steps for each in responses)
    has_steps |= calibrator.calibrated_classifiers_[0].method == "isotonic"
    return _Response(calibrator.classes_, mean, None, _best(graph, mean), has_steps)


def _temperature(graph: Graph, member: "Member", response: _Response) -> str:
    if len(response.classes) != len(member.classes):
        raise ValueError(
            f"Cannot export a temperature for the classes {member.classes.tolist()} around a "
            f"model that knows {response.classes.tolist()}. Calibrate on rows of every class."
        )
    if _CALIBRATES_PROBABILITIES:
        probabilities = _short_of_certain(graph, _own_probabilities(graph, response))
        if len(response.classes) == 2:
            probabilities = _with_complement(graph, probabilities)
        # scikit-learn also centres them, which a softmax undoes.
        logits = graph("Log", probabilities)
    elif response.decision is None:
        logits = graph("Log", graph("Add", response.probabilities, _LOG_OFFSET))
    elif len(response.classes) == 2:
        logits = graph("Mul", response.decision, np.array([-1.0, 1.0]))
    else:
        logits = response.decision
    beta = float(member.calibrators[0].beta_)
    return graph("Softmax", graph("Mul", logits, beta), axis=1)


def _class_by_class(graph: Graph, member: "Member", response: _Response) -> str:
    """The probabilities from a sigmoid or an isotonic calibrator for each class, normalised."""
    n_classes = len(member.classes)
    decision = None if _CALIBRATES_PROBABILITIES else response.decision
    scores = decision or _own_probabilities(graph, response)
    calibrators = member.calibrators
    if member.method == "sigmoid":
        if _CALIBRATES_PROBABILITIES:
            scores = _short_of_certain(graph, scores)
            scores = graph("Log", graph("Div", scores, graph("Sub", 1.0, scores)))
        slopes = np.array([each.a_ for each in calibrators], dtype=np.float64)
        offsets = np.array([each.b_ for each in calibrators], dtype=np.float64)
        odds_against = graph("Exp", graph("Add", graph("Mul", scores, slopes), offsets))
        shares = graph("Reciprocal", graph("Add", odds_against, 1.0))
    else:
        shares = graph.in_chunks(partial(_isotonic, graph, calibrators, decision is None), scores)
    if n_classes == 2:
        return _with_complement(graph, shares)

    # A model that never saw a class gives it no share.
    positions = np.searchsorted(member.classes, response.classes)[: len(calibrators)]
    if len(positions) < n_classes:
        shares = graph("MatMul", shares, np.eye(n_classes)[positions])
    total = graph.total([graph.columns(shares, [position]) for position in positions])
    is_positive = graph("Greater", total, 0.0)
    return graph("Where", is_positive, graph("Div", shares, total), 1 / n_classes)


def _own_probabilities(graph: Graph, response: _Response) -> str:
    """Of two classes, a calibrator reads only the second."""
    if len(response.classes) == 2:
        return graph.columns(response.probabilities, [1])
    return response.probabilities


def _with_complement(graph: Graph, probability: str) -> str:
    return graph("Concat", graph("Sub", 1.0, probability), probability, axis=1)


def _short_of_certain(graph: Graph, probabilities: str) -> str:
    return graph("Clip", probabilities, _EPSILON, 1 - _EPSILON)


def _isotonic(
    graph: Graph, calibrators: list[IsotonicRegression], are_probabilities: bool, scores: str
) -> str:
    """Each knot is a calibration row's score, and a cut-off may equal the step that it ends.

    So a knot is widened by the scores' rounding, which then cannot push that row off its step.
    """
    knots = []
    heights = []
    for each in calibrators:
        points = each.X_thresholds_.astype(np.float64)
        distances = np.diff(points, prepend=-np.inf, append=np.inf)
        if are_probabilities:  # knots crowd near 0 and 1, and the ramps between them must stay
            margin = ROUNDING * points
            room = distances * _RAMP_SHARE
        else:
            margin = ROUNDING * np.maximum(1, abs(points))
            room = distances / 4
        left = points - np.minimum(margin, room[:-1])
        right = points + np.minimum(margin, room[1:])
        widened, first = np.unique(np.column_stack([left, right]), return_index=True)
        knots.append(widened)
        heights.append(each.y_thresholds_.astype(np.float64).repeat(2)[first, None])
    return interpolate(graph, scores, knots, heights)


def _cut_off(graph: Graph, wrapper: ThresholdWrapper, inner: _Response) -> _Response:
    if len(inner.classes) != 2:
        raise ValueError(
            f"Cannot export {type(wrapper).__name__} around {len(inner.classes)} classes: a "
            "threshold needs two."
        )
    cut_off = Threshold.of(wrapper)
    positive = cut_off.position
    threshold = cut_off.value
    is_tuned = isinstance(wrapper, TunedThresholdClassifierCV)
    if is_tuned and not inner.has_steps and np.isfinite(threshold):
        # It may be one row's own score, and that row must stay at or above it.
        threshold -= ROUNDING * abs(threshold)

    if not cut_off.is_on_scores:
        score = graph.columns(inner.probabilities, [positive])
    elif inner.decision is None:
        raise ValueError(
            "Cannot export a threshold with response_method='decision_function' around a "
            "calibrated model, which has none. Use 'predict_proba'."
        )
    else:
        score = inner.decision if positive else graph("Neg", inner.decision)
    is_reached = graph("GreaterOrEqual", score, threshold)
    choice = graph("Where", is_reached, positive, 1 - positive)
    return replace(inner, choice=graph("Squeeze", choice, [1]))
