"""What was reported on, so that it can be done again."""

import platform
import textwrap
from datetime import date
from importlib.metadata import version
from typing import Any

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._layout import Role
from sklearn_pear._wrappers._subject import Subject
from sklearn_pear._wrappers._unwrap import Chain

PACKAGES = ("sklearn-pear", "scikit-learn", "torch", "skorch", "numpy", "pandas", "shap", "lime")


def describe_model(estimator: Any, chain: Chain) -> dict[str, Any]:
    model, parameters = fitted_model(chain.final), chain.final.get_params(deep=False)
    return {
        "model": type(chain.final).__name__,
        "wrapper": None if estimator is chain.final else type(estimator).__name__,
        "steps": [type(step).__name__ for step in chain.steps],
        "parameters": {
            name: textwrap.shorten(repr(value), 300) for name, value in parameters.items()
        },
        "model_seed": model and model.progress.seed,
        "n_training_rows": model and model.progress.n_rows,
        "date": date.today().isoformat(),
        "versions": {"Python": platform.python_version()}
        | {name: version(name) for name in PACKAGES},
    }


def constraints(chain: Chain, subject: Subject, sign: int) -> np.ndarray:
    """Per column of the user's, the way in which the shown output is bound to move."""
    names, model = subject.feature_names, fitted_model(chain.final)
    signs, given = np.zeros(len(names), dtype=int), getattr(chain.final, "monotonic_cst", None)
    if given is None:
        return signs
    if model and not subject.no_gradient and model.module.signs is not None:
        layout = subject.reference.layout
        is_value = layout.role == Role.VALUE
        for column in np.unique(layout.column[is_value]):
            own = model.module.signs[is_value & (layout.column == column)]
            signs[subject.columns[column]] = own[0] * (own == own[0]).all()
    elif not chain.steps:
        signs[:] = [given.get(name, 0) for name in names] if isinstance(given, dict) else given
    return sign * signs
