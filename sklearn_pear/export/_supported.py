"""Which estimators can be exported, and what to do about the others."""

import sys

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
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import (
    ThresholdWrapper,
    is_affine_scaler,
    is_fitted_search,
    is_identity,
    members,
    unwrap,
    wrapped_by,
)
from sklearn_pear.nn._network import Network

_SERVING = ("predict", "predict_proba", "predict_log_proba", "decision_function", "_scores")
_TRANSPARENT = (FrozenEstimator, ThresholdWrapper)
_KNOWN_PACKAGES = ("sklearn", "sklearn_pear", "imblearn")


def exportable_models(estimator: Model, is_outermost: bool = True) -> list[FittedModel]:
    """The Pear models inside, in the order of any calibrator's members.

    Raises for anything that would make the graph differ from the estimator.
    """
    # A fixed threshold around a fitted model predicts without a fit of its own.
    is_fixed = isinstance(estimator, FixedThresholdClassifier)
    check_is_fitted(wrapped_by(estimator) if is_fixed else estimator)
    chain = unwrap(estimator)
    models = _final_models(chain.final)
    # From the inside out, so that what an error advises for an outer part is known to work.
    for wrapper in reversed(chain.wrappers):
        _check_wrapper(wrapper, is_outermost and wrapper is estimator)
    return models


def _final_models(estimator: Model) -> list[FittedModel]:
    if isinstance(estimator, CalibratedClassifierCV):
        _check_methods(estimator)
        inside = [exportable_models(inner, is_outermost=False) for inner, _ in members(estimator)]
        return [model for models in inside for model in models]
    model = fitted_model(estimator)
    if model is None:
        raise _not_supported(estimator)
    _check_methods(estimator)
    if not isinstance(model.module, Network):
        raise ValueError(
            f"Cannot export your own module ({type(model.module).__name__}), only the built-in "
            "network."
        )
    return [model]


def _check_wrapper(wrapper: Model, is_outermost: bool) -> None:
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


def _check_methods(estimator: Model) -> None:
    for method in _SERVING:
        for cls in type(estimator).__mro__:
            if method in vars(cls) and cls.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
                name = type(estimator).__name__
                raise ValueError(f"Cannot export {name}, which has a {method} of its own.")


def _not_supported(estimator: Model) -> ValueError:
    return ValueError(
        f"Cannot export {type(estimator).__name__}: only a Pear estimator, bare or inside a "
        "search, FrozenEstimator, CalibratedClassifierCV or a threshold classifier."
    )
