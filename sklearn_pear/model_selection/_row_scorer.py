"""Gives a scorer the weights and other metadata of the rows that it scores."""

import warnings
from dataclasses import dataclass
from typing import Any

from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._wrappers._requests import (
    declines,
    requested,
    routing_is_on,
    scorer_takes_weights,
)


@dataclass(frozen=True)
class RowScorer:
    scorer: Any
    # Whose requests count under routing. A scorer that the user never saw has none of its own.
    requester: Any

    def __call__(self, model: Any, rows: Rows) -> float:
        arguments = {}
        wants_weights = rows.weights is not None
        if routing_is_on():
            arguments = requested(self.requester, "score", rows.metadata | rows.params)
            if declines(self.requester, "score", "sample_weight", rows.params):
                wants_weights = False
        if self.requester is not self.scorer:
            arguments = {name: arguments[name] for name in arguments.keys() & {"sample_weight"}}
        if wants_weights and "sample_weight" not in arguments:
            arguments |= weights_for(self.scorer, rows.weights)
        return float(self.scorer(model, copy_of(rows.X), rows.y, **arguments))


def weights_for(scorer: Any, weights: Any) -> dict[str, Any]:
    """The keyword argument, if the scorer takes it."""
    if weights is None:
        return {}
    if scorer_takes_weights(scorer):
        return {"sample_weight": weights}
    name = getattr(scorer, "__name__", scorer)
    warnings.warn(
        f"The scorer {name} does not support sample_weight, so it counts all rows alike.",
        UserWarning,
        stacklevel=2,
    )
    return {}
