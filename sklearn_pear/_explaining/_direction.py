"""What a model's reasons are for."""

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._outcome import SIDES, Target, is_side, rarer_class
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import classifies, fitted_models


def resolve_direction(
    estimator: Model, target: Target, subject: ExplanationSubject | None
) -> tuple[Target, int]:
    """The class or output that reasons are for, and the sign that points contributions at it.

    This is the one place that decides the outcome. What `target` leaves open comes from the
    outcome stored on the fitted Pear model, which may be inside any wrapper. In an ensemble it is
    that of the first Pear model. Any other model's outcome is the rarer of two classes too, judged
    by its mean probabilities on the background of `subject`, which only a Pear model may lack.

    The target returned is None where the default of `explain` applies: each row's predicted class
    among more than two, or a regressor's prediction.
    """
    inner = next((each for each in fitted_models(estimator) if fitted_model(each)), None)
    pear = fitted_model(inner)
    if not classifies(estimator):
        if is_side(target):
            return None, SIDES[target]
        return target, 1 if pear is None else pear.outcome.sign
    if target is not None:
        return target, 1
    classes = np.asarray(estimator.classes_ if subject is None else subject.task.labels).tolist()
    if pear is None and subject is not None and len(classes) == 2:
        return classes[rarer_class(*subject.mean_on_background())], 1
    if pear is None or pear.outcome.position is None:
        return None, 1
    if len(pear.task.labels) == len(classes):
        # By position, since an ensemble gives its members the numbers 0, 1, ... as labels.
        return classes[pear.outcome.position], 1
    # Its rows lacked a class, or it is one of several that each tell one class from the rest.
    named = getattr(inner, "reasons_for", None)
    return named if named in classes else None, 1
