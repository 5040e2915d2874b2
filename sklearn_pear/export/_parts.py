"""Takes a fitted estimator apart: networks as float64 arrays, calibrators and cut-offs."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._tables._inference import NUMBER
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._wrappers._unwrap import (
    THRESHOLD_WRAPPERS,
    is_affine_scaler,
    is_fitted_search,
    is_identity,
    members,
    unwrap,
    wrapped_by,
)
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network, to_array

_SERVING = ("predict", "predict_proba", "predict_log_proba", "decision_function", "_scores")
_TRANSPARENT = (FrozenEstimator, *THRESHOLD_WRAPPERS)
_KNOWN_PACKAGES = ("sklearn", "sklearn_pear", "imblearn")


@dataclass(frozen=True)
class InputCurves:
    """The curves of one input: straight between the knots, and flat beyond the ends."""

    units: np.ndarray  # (curves,) the position of each among the embedded units
    knots: np.ndarray  # (knots,) strictly increasing, and at least two
    heights: np.ndarray  # (knots, curves)


@dataclass(frozen=True)
class LayerArrays:
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray
    ceiling: np.ndarray | None  # caps the layer's activations


class NetworkPart:
    """One Pear network, as arrays.

    The inputs become embedded units. The layers follow, each but the last with the activation. The
    linear path, from the embedded units, is added to the result.
    """

    def __init__(self, model: FittedModel, module: Network) -> None:
        self.model = model
        network = self._copy = Network.load(module.dump())  # on the CPU
        n_inputs = network.sizes[0]
        # For each unit, the one input that it depends on. Unit j is the first of input j.
        self.sources = to_array(network.to_units(torch.arange(n_inputs, device="cpu")))
        curves = network.curves
        self.curves = {} if curves is None else _curves_by_input(curves)
        # An input without curves has the one unit (value - centre) * gain, within +-reach.
        self.centre = np.zeros(n_inputs) if curves is None else to_array(curves.centre.double())
        self.gain = np.ones(n_inputs) if curves is None else to_array(curves.gain.double())
        self.reach = math.inf if curves is None else curves.reach
        self.activation = network.activation
        self.layers: list[LayerArrays] = []
        for layer in network.layers:
            weight, bias = map(to_array, layer(torch.float64))
            if not self.layers:  # the first layer does not read the main effects
                weight = np.pad(weight, [(0, 0), (0, len(self.sources) - network.n_read)])
            ceiling = getattr(layer, "ceiling", None)
            capped = None if ceiling is None else to_array(ceiling.double())
            self.layers.append(LayerArrays(weight.T, bias, capped))
        path = network.path_by_unit(torch.float64)
        self.linear_path = None if path is None else to_array(path).T  # (units, outputs)

    @torch.no_grad()
    def embed(self, encoded: np.ndarray) -> np.ndarray:
        """From (rows, inputs) to (rows, units)."""
        return self._copy.embed(torch.from_numpy(encoded)).numpy()


def _curves_by_input(curves: Curves) -> dict[int, InputCurves]:
    heights = to_array(curves.heights(torch.float64))
    units = to_array(curves.curve_units)
    knot_rows = to_array(curves.knot_rows)
    found = {}
    for row, position in enumerate(curves.columns.tolist()):
        knots, first = np.unique(to_array(curves.knots[row].double()), return_index=True)
        own = knot_rows == row
        found[position] = InputCurves(units[own], knots, heights[own][:, first].T)
    return found


@dataclass(frozen=True)
class Calibrated:
    calibrator: CalibratedClassifierCV
    members: list["Part"]  # in the order of `calibrated_classifiers_`


@dataclass(frozen=True)
class Thresholded:
    wrapper: Any
    inner: "Part"


Part = NetworkPart | Calibrated | Thresholded


def take_apart(estimator: Any, is_outermost: bool = True) -> Part:
    """Raises for anything that would make the graph differ from the estimator."""
    # A fixed threshold around a fitted model predicts without a fit of its own.
    is_fixed = isinstance(estimator, FixedThresholdClassifier)
    check_is_fitted(wrapped_by(estimator) if is_fixed else estimator)
    chain = unwrap(estimator)
    part = _final_part(chain.final)
    # From the inside out, so that what an error advises for an outer part is known to work.
    for wrapper in reversed(chain.wrappers):
        _check_wrapper(wrapper, is_outermost and wrapper is estimator)
    # A cut-off reads probabilities or scores, so one further inside changes nothing.
    cut_offs = [each for each in chain.wrappers if isinstance(each, THRESHOLD_WRAPPERS)]
    return Thresholded(cut_offs[0], part) if cut_offs else part


def networks_of(part: Part) -> list[NetworkPart]:
    if isinstance(part, Thresholded):
        return networks_of(part.inner)
    if isinstance(part, Calibrated):
        return [network for member in part.members for network in networks_of(member)]
    return [part]


def classes_of(part: Part) -> np.ndarray:
    """Of a classifier. One of a calibrator's networks may know fewer."""
    if isinstance(part, Thresholded):
        return classes_of(part.inner)
    return part.calibrator.classes_ if isinstance(part, Calibrated) else part.model.task.labels


def _final_part(estimator: Any) -> Part:
    if isinstance(estimator, CalibratedClassifierCV):
        _check_methods(estimator)
        inside = [take_apart(inner, is_outermost=False) for inner, _ in members(estimator)]
        return Calibrated(estimator, inside)
    model = fitted_model(estimator)
    if model is None:
        raise _not_supported(estimator)
    _check_methods(estimator)
    if not isinstance(model.module, Network):
        raise ValueError(
            f"Cannot export your own module ({type(model.module).__name__}), only the built-in "
            "network."
        )
    return NetworkPart(model, model.module)


def _check_wrapper(wrapper: Any, is_outermost: bool) -> None:
    if not isinstance(wrapper, (Pipeline, *_TRANSPARENT)) and not is_fitted_search(wrapper):
        raise _not_supported(wrapper)
    _check_methods(wrapper)
    if not isinstance(wrapper, Pipeline):
        return
    for label, step in wrapper.steps[:-1]:
        if hasattr(step, "transform") and not is_identity(step):
            raise ValueError(
                f"Cannot export the Pipeline's step {label!r} ({type(step).__name__}). Fit the "
                "Pear estimator on the raw table: it scales, encodes and imputes by itself."
                + (_other_routes(wrapper) if is_outermost else "")
            )


def _other_routes(pipeline: Pipeline) -> str:
    """Both would drop a calibrator or a cut-off around the Pipeline."""
    advice = " Or call to_onnx(pipeline[-1]), and run the earlier steps on the server."
    if _suits_skl2onnx(pipeline):
        advice += " Or, without contributions, call skl2onnx.to_onnx(pipeline, X[:1])."
    return advice


def _suits_skl2onnx(pipeline: Pipeline) -> bool:
    """That route is not checked, so it is named only for what it is known to get right."""
    *steps, final = (step for _, step in pipeline.steps)
    model = fitted_model(final)
    if model is None or type(final) not in (PearClassifier, PearRegressor):
        return False
    schema = model.inputs.schema
    return (
        "skl2onnx" in sys.modules  # this package has imported it, if it can be imported
        and type(pipeline) is Pipeline
        and not hasattr(pipeline, "feature_names_in_")
        and all(map(is_affine_scaler, steps))
        and all(schema.kind(j) == NUMBER for j in range(len(schema.labels)))
    )


def _check_methods(estimator: Any) -> None:
    for method in _SERVING:
        for cls in type(estimator).__mro__:
            if method in vars(cls) and cls.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
                name = type(estimator).__name__
                raise ValueError(f"Cannot export {name}, which has a {method} of its own.")


def _not_supported(estimator: Any) -> ValueError:
    return ValueError(
        f"Cannot export {type(estimator).__name__}: only a Pear estimator, bare or inside a "
        "search, FrozenEstimator, CalibratedClassifierCV or a threshold classifier."
    )
