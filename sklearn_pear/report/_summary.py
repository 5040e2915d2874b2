"""Gathers the figures of every section, and measures those that need no file of their own."""

import platform
import textwrap
from collections.abc import Callable, Mapping
from datetime import date
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._refitting._clones import missing_fit_arguments
from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._layout import Role
from sklearn_pear._typing import Estimator, Model, State
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, unwrap
from sklearn_pear.inspection import faithfulness
from sklearn_pear.metrics._agreement import resolve_k
from sklearn_pear.report._comparison import Comparison
from sklearn_pear.report._explanations import Disputes, agreement_section, cut_off_section
from sklearn_pear.report._report import FORMAT
from sklearn_pear.report._scores import Calibration
from sklearn_pear.report._segments import segments_section
from sklearn_pear.report._statistics import ALPHA
from sklearn_pear.report._study import Candidate, Study

N_MEASURING_STEPS = 3  # of the progress bar
PACKAGES = ("scikit-learn", "torch", "skorch", "numpy", "pandas", "shap", "lime")
LONGEST_PARAMETER = 300  # characters, so that a long list does not fill the page


def summarise(
    comparison: Comparison,
    segments: dict[str, np.ndarray] | None,
    row_numbers: np.ndarray | None,
    advance: Callable[[], bool | None],
) -> State:
    """`row_numbers` are the rows' positions in the user's X, or None if no row may be shown."""
    model = comparison.model
    study = model.study
    summary: State = {
        "decision": comparison.decision_section(),
        "task": _task_section(model) | {"scores": comparison.scores(model)},
    }
    advance()
    alternatives = {
        name: comparison.figures(each) for name, each in comparison.alternatives.items()
    }
    summary["trade"] = {"model": comparison.figures(model), "alternatives": alternatives}
    summary["compare"] = {
        name: comparison.figures(each) | comparison.if_replaced(each)
        for name, each in comparison.given.items()
    }
    summary["refits"] = None
    if study.train is not None:
        lack = missing_fit_arguments(study.estimator, study.train)
        summary["refits"] = comparison.refits_section() | {"lack": lack}
    advance()
    disputes = Disputes(study, model.examined)
    summary["reasons"] = None
    if model.threshold is not None:
        summary["reasons"] = cut_off_section(disputes, model.threshold, comparison.refits)
    summary |= {
        "segments": segments and segments_section(study, segments),
        "agreement": agreement_section(study, disputes) if len(study.names) > 1 else None,
        "columns": _columns_section(model, comparison.lambda_zero),
        "disputed_columns": disputes.by_column(),
        "split_reasons": disputes.split_reasons(),
        "disputed": None if row_numbers is None else disputes.worst_rows(row_numbers),
        "faithfulness": _faithfulness_section(study),
        "about": _about_section(study),
    }
    advance()
    return summary


def _task_section(model: Candidate) -> State:
    """`blind_loss` is that of the best constant prediction, and `gain` the model's lead over it."""
    targets = model.study.targets
    alpha = ALPHA / len(model.calibrations)
    by_output = {
        output: {
            "mean": each.figures(alpha=alpha),
            "calibration": each.curve(alpha) if targets.loss.quantile is None else None,
        }
        for output, each in model.calibrations.items()
    }
    section: State = {
        "blind_loss": targets.mean_loss(targets.constant()),
        "gain": targets.loss_difference(targets.constant(), model.corrected),
        "quantile": targets.loss.quantile,
        "has_one_outcome": targets.has_one_outcome,
        **by_output[targets.focus],
        "classes": {},
        "tenths": None,
    }
    if targets.is_amount:
        section["tenths"] = model.calibrations[targets.focus].actual_against_expected()
    if targets.has_many_classes:
        labels = model.study.labels
        section["classes"] = {str(labels[output]): each for output, each in by_output.items()}
        # One curve for all classes: that of each row's likeliest.
        likeliest = np.arange(len(targets.y)), model.outputs.argmax(axis=1)
        is_right = 1.0 * (targets.y == likeliest[1])
        served, predicted = model.outputs[likeliest], model.corrected[likeliest]
        section["calibration"] = Calibration(targets, is_right, served, predicted).curve()
    return section


def _columns_section(model: Candidate, lambda_zero: Candidate | None) -> list[State]:
    study = model.study
    task = study.subject.task
    direction = task.directions[study.focus] if task.n_outputs == 2 else 1
    signs = direction * _constraints(unwrap(model.model), study.subject)
    importance = np.abs(model.shap(study.sample)).mean(axis=0)
    columns = []
    for j in np.argsort(-importance, kind="stable").tolist():
        grid = study.probe.grids[j]
        n_points = len(grid.points)
        labels = grid.labels + list(grid.extras) if n_points else []
        # "Missing" is one more level of a category, but has no place on a number's axis.
        n_drawn = len(labels) if grid.is_category else n_points
        outputs = _mean_outputs(model, j)
        column = {
            "name": study.names[j],
            "importance": importance[j],
            "constraint": signs[j],
            "is_category": grid.is_category,
            "grid": labels[:n_drawn],
            "places": [] if grid.is_category else _places(grid.points),
            "effect": outputs[:n_drawn],
            "effect_if_missing": outputs[n_drawn] if len(outputs) > n_drawn else None,
        }
        if lambda_zero is not None:
            column["plain_effect"] = _mean_outputs(lambda_zero, j)[:n_drawn]
        columns.append(column)
    return columns


def _mean_outputs(model: Candidate, j: int) -> np.ndarray:
    """The mean output at a column's points, and then at its extras."""
    focus = model.study.focus
    at_points = model.effects.mean_curve(j, focus)
    if not len(at_points):
        return at_points
    centred = model.effects.centred(j, focus).mean(axis=1)
    return np.append(at_points, centred[len(at_points) :] - centred[0] + at_points[0])


def _places(points: np.ndarray) -> list[float]:
    """Where each value lies on its axis, from 0 to 1, too roughly to give the value away."""
    return ((points - points[0]) / np.ptp(points)).round(3).tolist() if len(points) > 1 else []


def _faithfulness_section(study: Study) -> State:
    found = faithfulness(
        study.estimator,
        take_rows(study.rows.X, study.sample),
        target=study.labels[study.explained_outputs[study.sample]],
        background=study.background,
        random_state=study.seed,
    )
    return {"k": resolve_k(None, len(study.names)), **found}


def _about_section(study: Study) -> State:
    """What was reported on, so that it can be done again."""
    rows = study.rows
    subject = study.subject
    lacking = missing_fit_arguments(study.estimator, rows)
    source = "scored" if study.train is None else "training"
    if study.given_background is not None:
        source = "given"
    about = _describe_model(study.estimator) | {
        "format": FORMAT,
        "classifies": study.targets.classes is not None,
        "target": str(study.labels[study.focus]),
        "n_outputs": subject.task.n_outputs,
        "has_one_target": not np.ptp(study.explained_outputs),
        "direction": study.direction,
        "n_rows": len(rows),
        "n_groups": None if rows.groups is None else rows.n_units,
        "n_explained_rows": len(study.sample),
        "n_background_rows": len(subject.reference.background),
        "background": "saved" if study.background is None else source,
        "is_weighted": rows.weights is not None,
        "scores_lack_weights": "sample_weight" in lacking,
        "scores_lack_groups": "groups" in lacking,
        "seed": study.seed,
    }
    if study.train is not None:
        about["n_training_rows"] = len(study.train)
    return about


def _describe_model(estimator: Model) -> State:
    chain = unwrap(estimator)
    inside = fitted_models(estimator)
    networks = [(each, model) for each in inside if (model := fitted_model(each)) is not None]
    fits = [
        {"consensus_lambda": each.get_params()["consensus_lambda"], "seed": model.progress.seed}
        for each, model in networks
    ]
    # Inside a calibrator or an ensemble, the first Pear model stands for the others.
    described = networks[0][0] if networks else chain.final
    parameters = _parameters(described)
    if described is not chain.final:
        outer = type(chain.final).__name__
        parameters |= {f"{outer}: {name}": text for name, text in _parameters(chain.final).items()}
    is_one_network = len(inside) == len(networks) == 1
    # Our own version is not read from metadata, which a source tree lacks.
    versions = {"sklearn-pear": import_module("sklearn_pear").__version__}
    versions |= {name: version(name) for name in PACKAGES}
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


def _parameters(model: Estimator) -> dict[str, str]:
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


def _constraints(chain: Chain, subject: ExplanationSubject) -> np.ndarray:
    """Per column of the user's, its monotonic constraint: 1, -1 or 0."""
    names = subject.feature_names
    model = fitted_model(chain.final)
    signs = np.zeros(len(names), dtype=int)
    given = getattr(chain.final, "monotonic_cst", None)
    if given is None:
        return signs
    if model and subject.has_gradients and model.module.signs is not None:
        layout = subject.reference.layout
        is_value = layout.role == Role.VALUE
        for column in np.unique(layout.column[is_value]):
            own = model.module.signs[is_value & (layout.column == column)]
            if (own == own[0]).all():
                signs[subject.columns[column]] = own[0]
    elif not chain.steps:
        signs[:] = [given.get(name, 0) for name in names] if isinstance(given, Mapping) else given
    return signs
