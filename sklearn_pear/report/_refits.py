"""The models that a report fits for comparison."""

from typing import Any

from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklearn_pear._refitting._rivals import make_baselines
from sklearn_pear._refitting._twins import plain_twin
from sklearn_pear._teaching._own import seeded
from sklearn_pear._wrappers._unwrap import unwrap

PLAIN = "the same model at lambda 0"


def rivals(estimator: Any, y: Any, seed: int) -> dict[str, Any]:
    """Unfitted. The baselines follow the estimator's own steps, to see the same columns."""
    chain, plain = unwrap(estimator), plain_twin(estimator)
    models = {} if plain is None else {PLAIN: plain}
    for name, baseline in make_baselines(chain.final, y, seed, tuned=True).items():
        models["a linear model" if name == "linear" else name] = make_pipeline(
            *clone(chain.steps), baseline
        )
    return {name: seeded(model, seed) for name, model in models.items()}
