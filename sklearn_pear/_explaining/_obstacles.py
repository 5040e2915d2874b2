"""The wording for a model that an explainer cannot reach."""

from typing import Any

from sklearn_pear._estimators._base import fitted_model

TWO_ENCODINGS = "steps that encode one column in two unlike ways"
SHIFTED_TARGET = "the logarithm of a target that a TransformedTargetRegressor shifts"


def changed_output(estimator: Any) -> str:
    return f"{type(estimator).__name__}, which changes its output"


def no_network(final: Any) -> str:
    if _is_calibrator(final):
        return "the calibrator of a CalibratedClassifierCV"
    return f"{type(final).__name__}, which is not a Pear network"


def no_gradient(obstacle: str, final: Any) -> str:
    """What stands between the user's columns and a network, and what to do about it."""
    cure = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    if fitted_model(final):
        cure += ", or space='network' to explain the last step on its own inputs"
    elif _is_calibrator(final):
        cure += ", or explain the model before calibration"
    return f"Neither gradients nor the saved reference can pass through {obstacle}. {cure}."


def unrepeatable(estimator: Any) -> str:
    return (
        f"{type(estimator).__name__} gives other predictions when it is asked about the same rows "
        "again, so no explanation would describe it. It may be random, look at the other rows of "
        "a batch, or read the index or the order of a column's categories."
    )


def _is_calibrator(model: Any) -> bool:
    return hasattr(model, "calibrated_classifiers_")
