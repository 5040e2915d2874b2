"""Finds the estimators inside a wrapper, by its parameters."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def is_pear(estimator: Any) -> bool:
    """The estimators' classes lie in a higher layer."""
    return hasattr(type(estimator), "_fit_path")


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def parts(estimator: Any) -> dict[str, Any]:
    """The estimator and each one inside it, fitted or not, by the prefix of its parameters.

    What a Pear estimator holds, such as its teacher, is its own affair. What is frozen is shared
    with the user's model, and so must not be changed. Both are left out.
    """
    found = {"": estimator}
    for name, part in estimator.get_params().items():
        if hasattr(part, "fit") and hasattr(part, "get_params") and not isinstance(part, type):
            found[f"{name}__"] = part
    closed = [
        prefix
        for prefix, part in found.items()
        if is_pear(part) or isinstance(part, FrozenEstimator)
    ]
    return {
        prefix: part
        for prefix, part in found.items()
        if not any(prefix.startswith(outer) and prefix != outer for outer in closed)
    }


def innermost_models(estimator: Any) -> list[Any]:
    """The parts that predict, and hold no other that does."""
    models = {name: part for name, part in parts(estimator).items() if hasattr(part, "predict")}
    return [
        model
        for prefix, model in models.items()
        if not any(other.startswith(prefix) and other != prefix for other in models)
    ]
