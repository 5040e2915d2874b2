"""What was reported on, so that it can be done again."""

import platform
import textwrap
from collections.abc import Mapping
from datetime import date
from importlib.metadata import version
from typing import Any

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._layout import Role
from sklearn_pear._wrappers._unwrap import Chain, unwrap
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._study import Study

PACKAGES = ("sklearn-pear", "scikit-learn", "torch", "skorch", "numpy", "pandas", "shap", "lime")
LONGEST_PARAMETER = 300  # characters


def about_section(study: Study) -> dict[str, Any]:
    request = study.request
    subject = study.model.explained.subject
    about = _describe_model(request.estimator) | {
        "classifies": study.truth.classes is not None,
        "target": str(subject.task.labels[study.truth.focus]),
        "n_outputs": subject.task.n_outputs,
        "has_one_target": not np.ptp(study.targets),
        "n_rows": len(request.rows),
        "n_explained_rows": study.sample.n_random,
        "n_background_rows": len(subject.reference.background),
        "background": _source_of_background(request),
        "is_weighted": request.rows.weights is not None,
        "scores_lack_weights": request.scores_lack_weights,
        "seed": request.seed,
    }
    if request.train is not None:
        about["n_training_rows"] = len(request.train)
    return about


def _source_of_background(request: ReportRequest) -> str:
    if request.background is not None:
        return "given"
    return "scored" if request.train is None else "training"


def _describe_model(estimator: Any) -> dict[str, Any]:
    chain = unwrap(estimator)
    model = fitted_model(chain.final)
    parameters = {
        name: textwrap.shorten(repr(value), LONGEST_PARAMETER)
        for name, value in chain.final.get_params(deep=False).items()
    }
    versions = {name: version(name) for name in PACKAGES}
    return {
        "model": type(chain.final).__name__,
        "wrapper": None if estimator is chain.final else type(estimator).__name__,
        "steps": [type(step).__name__ for step in chain.steps],
        "parameters": parameters,
        "model_seed": None if model is None else model.progress.seed,
        "n_training_rows": None if model is None else model.progress.n_rows,
        "date": date.today().isoformat(),
        "versions": {"Python": platform.python_version(), **versions},
    }


def constraints(chain: Chain, subject: ExplanationSubject) -> np.ndarray:
    """Per column of the user's, the way in which the model's score is bound to move."""
    names = subject.feature_names
    model = fitted_model(chain.final)
    signs = np.zeros(len(names), dtype=int)
    given = getattr(chain.final, "monotonic_cst", None)
    if given is None:
        return signs
    if model and not subject.no_gradient and model.module.signs is not None:
        layout = subject.reference.layout
        is_value = layout.role == Role.VALUE
        for column in np.unique(layout.column[is_value]):
            own = model.module.signs[is_value & (layout.column == column)]
            if (own == own[0]).all():
                signs[subject.columns[column]] = own[0]
    elif not chain.steps:
        signs[:] = [given.get(name, 0) for name in names] if isinstance(given, Mapping) else given
    return signs
