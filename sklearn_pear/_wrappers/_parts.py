"""Finds the estimators inside a wrapper, by its parameters."""

from inspect import signature
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def is_pear(estimator: Any) -> bool:
    """The estimators' classes lie in a higher layer."""
    return hasattr(type(estimator), "_fit_path")


def names_in_fit(model: Any, name: str) -> bool:
    return name in signature(model.fit).parameters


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
        if not any(_is_inside(prefix, outer) for outer in closed)
    }


def held_models(wrapper: Any) -> list[Any]:
    """The models that a wrapper fits itself, without those inside them."""
    models = _models(wrapper)
    return [
        model
        for prefix, model in models.items()
        if prefix and not any(_is_inside(prefix, other) for other in models if other)
    ]


def innermost_models(estimator: Any) -> list[Any]:
    """The parts that predict, and hold no other that does."""
    models = _models(estimator)
    return [
        model
        for prefix, model in models.items()
        if not any(_is_inside(other, prefix) for other in models)
    ]


def find_pear(estimator: Any) -> tuple[str, Any]:
    """The one Pear estimator inside that a fit would train, and the prefix of its parameters."""
    inside = parts(estimator) if hasattr(estimator, "get_params") else {}
    found = [(prefix, part) for prefix, part in inside.items() if is_pear(part)]
    if len(found) != 1:
        raise ValueError(
            "estimator must be or hold exactly one PearClassifier or PearRegressor; "
            f"got {len(found)} in {estimator!r}."
        )
    return found[0]


def seeded(estimator: Any, seed: int) -> Any:
    """Give each unseeded part the seed. It would otherwise draw from NumPy's global generator."""
    parameters = estimator.get_params().items()
    names = [
        name
        for name, value in parameters
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(names, seed))


def is_model(part: Any) -> bool:
    """A stack shows `predict` only once it is fitted, and a model of a user's may lack tags."""
    if isinstance(part, type):
        return False
    has_tags = hasattr(part, "__sklearn_tags__")
    return hasattr(part, "predict") or (has_tags and (is_classifier(part) or is_regressor(part)))


def _models(estimator: Any) -> dict[str, Any]:
    return {prefix: part for prefix, part in parts(estimator).items() if is_model(part)}


def _is_inside(prefix: str, outer: str) -> bool:
    return prefix.startswith(outer) and prefix != outer
