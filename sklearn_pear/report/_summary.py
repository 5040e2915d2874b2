"""Measures each part of a report, and gathers the figures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.inspection._faithfulness import faithfulness_of
from sklearn_pear.metrics._agreement import resolve_k
from sklearn_pear.report._about import about_section, constraints
from sklearn_pear.report._agreement import agreement_section
from sklearn_pear.report._calibration import Calibration
from sklearn_pear.report._comparison import ModelComparison
from sklearn_pear.report._decision import reasons_section
from sklearn_pear.report._disputed import Disputes, most_disputed
from sklearn_pear.report._refits import Refits
from sklearn_pear.report._segments import segments_section
from sklearn_pear.report._study import Contender, Study

N_STEPS = 4  # and one for each compared model
FAITHFULNESS_REPEATS = 20


def summarise(study: Study, refits: Refits | None, advance: Callable[[], Any]) -> dict[str, Any]:
    # The parts that explain the most rows come first, so that the others reuse their values.
    segments = None if study.request.segments is None else segments_section(study)
    disputes = Disputes.of(study)
    reasons = None
    if study.threshold is not None:
        reseeded = [] if refits is None else refits.reseeded
        reasons = reasons_section(study, study.threshold, disputes, reseeded)
    advance()
    agreement = agreement_section(study, disputes) if len(study.names) > 1 else None
    advance()

    plain = None if refits is None else refits.plain
    alternatives = {} if refits is None else refits.alternatives
    others = {name: Contender(study, served) for name, served in study.request.compare.items()}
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
            "trained_explainers": list(comparison.trained_explainers),
        },
        "compare": compare,
        "reasons": reasons,
        "segments": segments,
        "agreement": agreement,
        "columns": _columns_section(study, plain),
        "disputed": most_disputed(study, disputes) if study.request.include_rows else None,
        "faithfulness": _faithfulness_section(study),
        "refits": None if refits is None else _refits_section(study, refits, figures),
        "about": about_section(study),
    }
    advance()
    return summary


def _task_section(study: Study, any_is_tilted: bool) -> dict[str, Any]:
    """`blind_loss` is that of the best constant prediction, and `gain` the model's lead."""
    truth = study.truth
    predictions = study.model.predictions
    constant = truth.constant()
    mean = Calibration.of(truth, predictions.outputs).gap()
    untilted_mean = Calibration.of(truth, predictions.untilted).gap()
    section = {
        "scores": truth.scores(predictions, any_is_tilted),
        "blind_loss": truth.mean_loss(constant),
        "gain": truth.difference(constant, predictions.untilted),
        "quantile": truth.loss.quantile,
        "mean": mean.to_dict() | {"is_off": mean.is_off()},
        "calibration": _curve(study, predictions.outputs),
        "without_class_weights": None,
    }
    if predictions.is_tilted:
        section["without_class_weights"] = {
            "mean": untilted_mean.to_dict() | {"is_off": untilted_mean.is_off()},
            "calibration": _curve(study, predictions.untilted),
        }
    return section


def _curve(study: Study, outputs: np.ndarray) -> dict[str, Any] | None:
    truth = study.truth
    if truth.loss.quantile is not None:
        return None
    if truth.classes is not None and len(truth.classes) > 2:
        return Calibration.of_predicted_class(truth, outputs).curve()
    return Calibration.of(truth, outputs).curve()


def _columns_section(study: Study, plain: Contender | None) -> list[dict[str, Any]]:
    model = study.model
    focus = study.truth.focus
    subject = model.explained.subject
    direction = subject.task.directions[focus] if subject.task.n_outputs == 2 else 1
    signs = direction * constraints(unwrap(model.served.model), subject)
    importance = np.abs(model.shap(study.sample.n_random)).mean(axis=0)
    columns = []
    for j in np.argsort(-importance, kind="stable").tolist():
        column = {
            "name": study.names[j],
            "importance": importance[j],
            "constraint": signs[j],
            "is_category": study.probe.is_category(j),
            "grid": study.probe.labels(j),
            "places": study.probe.places(j),
            "effect": model.effects.mean_curve(j, focus),
        }
        if plain is not None:
            column["plain_effect"] = plain.effects.mean_curve(j, focus)
        columns.append(column)
    return columns


def _faithfulness_section(study: Study) -> dict[str, Any]:
    explained = study.model.explained
    n_rows = study.sample.n_random
    k = resolve_k(None, len(study.names))
    values = [(study.targets[:n_rows], explained.shap(n_rows))]
    seed = study.request.seed
    found = faithfulness_of(explained.first(n_rows), values, k, FAITHFULNESS_REPEATS, seed)
    return {"k": k, **found}


def _refits_section(study: Study, refits: Refits, figures: dict[str, Any]) -> dict[str, Any]:
    return {
        "scores": {name: each["scores"] for name, each in figures.items()},
        **refits.distortions(study.model),
        "stability": refits.stability(study.model),
        "lack": study.request.refits_lack,
    }
