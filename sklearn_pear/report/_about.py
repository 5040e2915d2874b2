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
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, unwrap
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._stored import FORMAT
from sklearn_pear.report._study import Study

PACKAGES = ("sklearn-pear", "scikit-learn", "torch", "skorch", "numpy", "pandas", "shap", "lime")
LONGEST_PARAMETER = 300  # characters


def about_section(study: Study) -> dict[str, Any]:
    request = study.request
    subject = study.subject
    about = _describe_model(request.estimator) | {
        "format": FORMAT,
        "classifies": study.truth.classes is not None,
        "target": str(subject.task.labels[study.truth.focus]),
        "n_outputs": subject.task.n_outputs,
        "has_one_target": not np.ptp(study.targets),
        "direction": study.direction,
        "n_rows": len(request.rows),
        "n_groups": None if request.rows.groups is None else request.rows.n_units,
        "n_explained_rows": len(study.random),
        "n_background_rows": len(subject.reference.background),
        "background": _source_of_background(request),
        "is_weighted": request.rows.weights is not None,
        "scores_lack_weights": request.scores_lack_weights,
        "scores_lack_groups": request.scores_lack_groups,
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
    inside = fitted_models(estimator)
    networks = [(each, model) for each in inside if (model := fitted_model(each)) is not None]
    fits = [
        {"consensus_lambda": each.consensus_lambda, "seed": model.progress.seed}
        for each, model in networks
    ]
    # Inside a calibrator or an ensemble, the first Pear model stands for the others.
    described = networks[0][0] if networks else chain.final
    parameters = _parameters(described)
    if described is not chain.final:
        outer = type(chain.final).__name__
        parameters |= {f"{outer}: {name}": text for name, text in _parameters(chain.final).items()}
    is_one_network = len(inside) == len(networks) == 1
    versions = {name: version(name) for name in PACKAGES}
    return {
        "model": type(described if len(networks) == len(inside) else chain.final).__name__,
        "wrapper": None if estimator is described else type(estimator).__name__,
        "steps": [type(step).__name__ for step in chain.steps],
        "parameters": parameters,
        "fits": fits,
        "model_seed": fits[0]["seed"] if fits else None,
        "n_training_rows": networks[0][1].progress.n_rows if is_one_network else None,
        "date": date.today().isoformat(),
        "versions": {"Python": platform.python_version(), **versions},
    }


def _parameters(model: Any) -> dict[str, str]:
    return {
        name: textwrap.shorten(_outline(value), LONGEST_PARAMETER)
        for name, value in model.get_params(deep=False).items()
    }


def _outline(value: Any) -> str:
    """Like `repr`, without what other models and tables hold, such as an encoder's names."""
    if isinstance(value, list | tuple):
        items = ", ".join(_outline(each) for each in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    is_model = hasattr(value, "fit") and not isinstance(value, type)
    if is_model or getattr(value, "ndim", 0) > 0:
        return f"{type(value).__name__}(...)"
    return repr(value)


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
