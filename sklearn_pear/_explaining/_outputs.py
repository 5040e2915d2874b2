"""Which output of a model is explained, and in which direction."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._outcome import SIDES, is_side
from sklearn_pear._wrappers._unwrap import Chain, fitted_models
from sklearn_pear.explainers._function import CLASS_OUTPUTS
from sklearn_pear.nn._tasks import Regression, Task


def resolve_output(output: str, chain: Chain) -> str:
    """For a regressor, the default of every caller, "probability", stands for the prediction."""
    if is_classifier(chain.final):
        check_option("A classifier's output", output, CLASS_OUTPUTS)
        return output
    if output == "probability":
        return "prediction"
    check_option("A regressor's output", output, ("prediction", "log"))
    model = fitted_model(chain.final)
    # Behind a target transform, as for any other model, only the predictions can tell.
    if output == "log" and model and not chain.obstacle and not model.task.has_log_link:
        raise ValueError(
            "output='log' needs a loss with a log link, which is 'poisson', 'gamma' or 'tweedie'; "
            f"got loss={chain.final.loss!r}. Use output='prediction'."
        )
    return output


def resolve_direction(estimator: Any, target: Any) -> tuple[Any, int]:
    """The target that reasons are for, and the sign that turns a contribution into a push.

    What `target` leaves open is taken from the model's `reasons_for`, if the user has set that.
    """
    named = getattr(fitted_models(estimator)[0], "reasons_for", "auto")
    if is_classifier(estimator):
        return named if target is None and named != "auto" else target, 1
    if is_side(target):
        return None, SIDES[target]
    return target, SIDES.get(named, 1)


def is_shifted(task: Task) -> bool:
    """Whether a constant is added after the link, so that the scores are no logarithms."""
    return isinstance(task, Regression) and bool(np.any(task.link.shift))
