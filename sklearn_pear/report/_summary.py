"""Measures each part of a report, and gathers the figures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_pear._refitting._clones import why_not_repeatable
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.inspection._sanity_checks import faithfulness_of
from sklearn_pear.metrics._agreement import resolve_k
from sklearn_pear.report._about import about_section, constraints
from sklearn_pear.report._agreement import agreement_section
from sklearn_pear.report._calibration import LEVEL, Calibration
from sklearn_pear.report._comparison import ModelComparison
from sklearn_pear.report._decision import reasons_section
from sklearn_pear.report._disputed import Disputes, disputed_columns, most_disputed
from sklearn_pear.report._refits import Refits
from sklearn_pear.report._segments import SegmentStudy
from sklearn_pear.report._study import Contender, Study

N_STEPS = 4  # and one for each compared model
FAITHFULNESS_REPEATS = 20


def summarise(study: Study, refits: Refits | None, advance: Callable[[], Any]) -> dict[str, Any]:
    model = study.model
    segments = _segments_section(study)
    disputes = Disputes.of(study, model.risky if len(model.risky) else study.random)
    reasons = None
    if model.threshold is not None:
        reseeded = [] if refits is None else refits.reseeded
        reasons = reasons_section(study, model.threshold, disputes, reseeded)
    advance()
    agreement = agreement_section(study, disputes) if len(study.names) > 1 else None
    advance()

    plain = None if refits is None else refits.plain
    alternatives = {} if refits is None else refits.alternatives
    others = {
        name: study.contender(served, keeps_own_cut_off=True)
        for name, served in study.request.compare.items()
    }
    everyone = [study.model, *alternatives.values(), *others.values()]
    any_is_tilted = any(each.predictions.is_tilted for each in everyone)
    comparison = ModelComparison(study.model, plain, any_is_tilted)
    figures = {name: comparison.figures(each) for name, each in alternatives.items()}
    advance()
    compare = {}
    for name, other in others.items():
        compare[name] = comparison.against(other)
        advance()

    summary = {
        "task": _task_section(study, any_is_tilted),
        "trade": {
            "model": comparison.figures(study.model),
            "alternatives": figures,
            "gains": comparison.gains(),
            "trained_explainers": list(comparison.trained_explainers),
        },
        "compare": compare,
        "reasons": reasons,
        "segments": segments,
        "agreement": agreement,
        "columns": _columns_section(study, plain),
        "disputed_columns": disputed_columns(study, disputes),
        "disputed": most_disputed(study, disputes) if study.request.include_rows else None,
        "faithfulness": _faithfulness_section(study),
        "refits": None if refits is None else _refits_section(study, refits, figures),
        "about": about_section(study),
    }
    advance()
    return summary


def _segments_section(study: Study) -> dict[str, Any] | None:
    request = study.request
    if request.segments is None:
        return None
    labels = request.segments.without_small(request.least_shown, request.rows.group_codes)
    return SegmentStudy(study, labels.members()).section()


def _task_section(study: Study, any_is_tilted: bool) -> dict[str, Any]:
    """`blind_loss` is that of the best constant prediction, and `gain` the model's lead."""
    truth = study.truth
    predictions = study.model.predictions
    constant = truth.constant()
    section = {
        "scores": truth.scores(predictions, any_is_tilted),
        "blind_loss": truth.mean_loss(constant),
        "gain": truth.difference(constant, predictions.untilted),
        "quantile": truth.loss.quantile,
        "has_one_outcome": truth.has_one_outcome,
        **_calibration(study, predictions.outputs),
        "tenths": None,
        "without_class_weights": None,
    }
    if truth.is_amount:
        section["tenths"] = Calibration.of(truth, predictions.outputs).actual_against_expected()
    if predictions.is_tilted:
        section["without_class_weights"] = _calibration(study, predictions.untilted)
    return section


def _calibration(study: Study, outputs: np.ndarray) -> dict[str, Any]:
    """Of more than two classes, the curve is the predicted one's, and each is judged by itself."""
    truth = study.truth

    def judged(calibration: Calibration, level: float) -> dict[str, Any]:
        gap = calibration.gap()
        curve = calibration.curve(level) if truth.loss.quantile is None else None
        return {"mean": gap.to_dict() | {"is_off": gap.is_off(level)}, "calibration": curve}

    if not truth.has_many_classes:
        return judged(Calibration.of(truth, outputs), LEVEL) | {"classes": {}}
    labels = [str(label) for label in study.subject.task.labels]
    classes = {
        labels[output]: judged(each, LEVEL / len(labels))
        for output, each in Calibration.of_each_class(truth, outputs).items()
    }
    curve = Calibration.of_predicted_class(truth, outputs).curve()
    return {"mean": classes[labels[truth.focus]]["mean"], "calibration": curve, "classes": classes}


def _columns_section(study: Study, plain: Contender | None) -> list[dict[str, Any]]:
    model = study.model
    focus = study.truth.focus
    subject = model.explained.subject
    direction = subject.task.directions[focus] if subject.task.n_outputs == 2 else 1
    signs = direction * constraints(unwrap(model.served.model), subject)
    importance = np.abs(model.shap(study.random)).mean(axis=0)
    columns = []
    for j in np.argsort(-importance, kind="stable").tolist():
        grid = study.probe.grids[j]
        n_points = len(grid.points)
        labels = grid.labels + list(grid.extras) if n_points else []
        # A gap is one more level of a category, but has no place on a number's axis.
        n_drawn = len(labels) if grid.is_category else n_points
        heights = _heights(model, j)
        column = {
            "name": study.names[j],
            "importance": importance[j],
            "constraint": signs[j],
            "is_category": grid.is_category,
            "grid": labels[:n_drawn],
            "places": [] if grid.is_category else _places(grid.points),
            "effect": heights[:n_drawn],
            "effect_if_missing": heights[n_drawn] if len(heights) > n_drawn else None,
        }
        if plain is not None:
            column["plain_effect"] = _heights(plain, j)[:n_drawn]
        columns.append(column)
    return columns


def _heights(model: Contender, j: int) -> np.ndarray:
    """The mean output at a column's points, and then at its extras."""
    focus = model.study.truth.focus
    at_points = model.effects.mean_curve(j, focus)
    if not len(at_points):
        return at_points
    centred = model.effects.centred(j, focus).mean(axis=1)
    return np.append(at_points, centred[len(at_points) :] - centred[0] + at_points[0])


def _places(points: np.ndarray) -> list[float]:
    """Where each value lies on its axis, from 0 to 1, too roughly to give the value away."""
    return ((points - points[0]) / np.ptp(points)).round(3).tolist() if len(points) > 1 else []


def _faithfulness_section(study: Study) -> dict[str, Any]:
    explained = study.model.explained
    rows = study.random
    k = resolve_k(None, len(study.names))
    values = [(study.targets[rows], explained.shap(rows))]
    seed = study.request.seed
    found = faithfulness_of(explained.subject.take(rows), values, k, FAITHFULNESS_REPEATS, seed)
    return {"k": k, **found}


def _refits_section(study: Study, refits: Refits, figures: dict[str, Any]) -> dict[str, Any]:
    return {
        "scores": {name: each["scores"] for name, each in figures.items()},
        **refits.distortions(study.model),
        "stability": refits.stability(study.model),
        "unlike": why_not_repeatable(study.request.estimator),
        "lack": study.request.refits_lack,
    }
