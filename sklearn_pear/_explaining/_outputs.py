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
    """The class or output that reasons are for, and the sign that points contributions at it.

    This is the one place that decides the outcome. What `target` leaves open comes from the
    outcome stored on the fitted Pear model, which may be inside any wrapper. In an ensemble it is
    that of the first Pear model.

    The target returned is None where the default of `explain` applies: the second of two classes,
    each row's predicted class among more, or a regressor's prediction. That is also the outcome
    of a model that is not ours, with the sign 1.
    """
    inner = next((each for each in fitted_models(estimator) if fitted_model(each)), None)
    pear = fitted_model(inner)
    if not is_classifier(estimator):
        if is_side(target):
            return None, SIDES[target]
        return target, 1 if pear is None else pear.outcome.sign
    if target is not None or pear is None or pear.outcome.position is None:
        return target, 1
    classes = np.asarray(estimator.classes_).tolist()
    if len(pear.task.labels) == len(classes):
        # By position, since an ensemble gives its members the numbers 0, 1, ... as labels.
        return classes[pear.outcome.position], 1
    # Its rows lacked a class, or it is one of several that each tell one class from the rest.
    named = getattr(inner, "reasons_for", None)
    return named if named in classes else None, 1


def is_shifted(task: Task) -> bool:
    """Whether a constant is added after the link, so that the scores are no logarithms."""
    return isinstance(task, Regression) and bool(np.any(task.link.shift))
