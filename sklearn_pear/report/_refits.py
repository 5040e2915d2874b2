"""The models that a report fits for comparison."""

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._teaching._own import seeded
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.model_selection._baselines import make_baselines

PLAIN = "the same model at lambda 0"


def chosen_model(estimator: Any) -> Any:
    """What a refit should repeat: not a whole search, and not a frozen model."""
    if isinstance(estimator, FrozenEstimator):
        return chosen_model(estimator.estimator)
    return (
        chosen_model(estimator.best_estimator_)
        if hasattr(estimator, "best_estimator_")
        else estimator
    )


def rivals(estimator: Any, y: Any, seed: int) -> dict[str, Any]:
    """Unfitted. The baselines follow the estimator's own steps, to see the same columns."""
    chain, plain = unwrap(estimator), _without_consensus(clone(chosen_model(estimator)))
    models = {} if plain is None else {PLAIN: plain}
    for name, baseline in make_baselines(chain.final, y, seed, tuned=True).items():
        models["a linear model" if name == "linear" else name] = make_pipeline(
            *clone(chain.steps), baseline
        )
    return {name: seeded(model, seed) for name, model in models.items()}


def _without_consensus(model: Any) -> Any:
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
