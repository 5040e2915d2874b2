"""An unfitted copy of a model, which trains as the model did."""

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from sklearn_pear._estimators._base import BasePear


def chosen_model(estimator: Any) -> Any:
    """What a refit should repeat: not a whole search, and not a frozen model."""
    if isinstance(estimator, FrozenEstimator):
        return chosen_model(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return chosen_model(estimator.best_estimator_)
    return estimator


def fresh_twin(estimator: Any, seed: int | None = None) -> Any:
    """A `seed` replaces each ``random_state`` inside."""
    if isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator  # which would ignore the new fit
    twin = clone(estimator)
    if seed is None:
        return twin
    names = [name for name in twin.get_params() if name.split("__")[-1] == "random_state"]
    return twin.set_params(**dict.fromkeys(names, seed))


def plain_twin(estimator: Any) -> Any:
    """A twin at lambda 0, or None where the model has no consensus term."""
    model = clone(chosen_model(estimator))
    parts = {"": model, **{f"{name}__": part for name, part in model.get_params().items()}}
    changes = {
        f"{prefix}consensus_lambda": 0
        for prefix, part in parts.items()
        if isinstance(part, BasePear) and part.get_params()["consensus_lambda"] > 0
    }
    # A frozen part is shared with the user's model, and would not be fitted again anyway.
    is_frozen = any(
        isinstance(part, FrozenEstimator) and "teacher" not in name for name, part in parts.items()
    )
    return model.set_params(**changes) if changes and not is_frozen else None
