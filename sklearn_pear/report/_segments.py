"""Each segment's figures, and those in which it differs by more than chance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear.metrics._agreement import first_reason_agreement, pairwise_rank_agreement
from sklearn_pear.report._calibration import Calibration
from sklearn_pear.report._chance import mean_interval, means_differ, share_interval, shares_differ
from sklearn_pear.report._decision import reason_shares
from sklearn_pear.report._explained import first_reasons
from sklearn_pear.report._scores import Predictions
from sklearn_pear.report._study import Study

N_REASONS = 3
# The chance that any segment is flagged for one figure where none differs in it.
LEVEL = 0.01
LEAST_ROWS_TO_TEST = 10


@dataclass(frozen=True)
class _Reasons:
    """Of each explained row. One column has no agreement."""

    first: np.ndarray
    pairs: np.ndarray | None
    same_first: np.ndarray | None

    @classmethod
    def of(cls, study: Study) -> "_Reasons":
        explained = study.model.explained
        n_rows = len(study.sample.positions)
        shap = explained.shap(n_rows)
        if len(study.names) < 2:
            return cls(first_reasons(shap), None, None)
        lime = explained.lime(n_rows)
        pairs = pairwise_rank_agreement(lime, shap, average=False)
        return cls(first_reasons(shap), pairs, first_reason_agreement(lime, shap, average=False))


def segments_section(study: Study) -> dict[str, dict[str, Any]]:
    reasons = _Reasons.of(study)
    off = miscalibrated_segments(study, study.model.predictions)
    level = LEVEL / max(len(study.segments), 1)
    section = {}
    for name in study.segments:
        figures = _figures(study, name, reasons)
        p_values = _p_values(study, name, reasons)
        figures["miscalibrated"] = name in off
        figures["differs"] = [figure for figure, value in p_values.items() if value < level]
        section[name] = figures
    return section


def miscalibrated_segments(study: Study, predictions: Predictions) -> list[str]:
    calibration = Calibration.of(study.truth, predictions.untilted)
    return [
        name
        for name, is_inside in study.segments.items()
        if is_inside.sum() >= LEAST_ROWS_TO_TEST
        and calibration.gap(is_inside).is_off(LEVEL / len(study.segments))
    ]


def _figures(study: Study, name: str, reasons: _Reasons) -> dict[str, Any]:
    is_inside = study.segments[name]
    places = study.sample.by_segment[name]
    predictions = study.model.predictions
    gap = Calibration.of(study.truth, predictions.outputs).gap(is_inside)
    shares = reason_shares(reasons.first[places], study.names, len(places))
    commonest = dict(list(shares.items())[:N_REASONS])
    figures: dict[str, Any] = {
        "n_rows": gap.n_rows,
        "predicted": gap.predicted,
        "observed": gap.observed,
        "loss": study.truth.mean_loss(predictions.untilted, is_inside),
        "above_threshold": None,
        "n_explained_rows": len(places),
        "reasons": commonest,
        "pairs": None,
        "first_reason": None,
    }
    intervals: dict[str, Any] = {
        "observed": gap.interval,
        "loss": study.truth.loss_interval(predictions.untilted, is_inside),
        "above_threshold": None,
        "reasons": {key: share_interval(value, len(places)) for key, value in commonest.items()},
        "pairs": None,
        "first_reason": None,
    }
    if study.threshold is not None:
        figures["above_threshold"] = study.model.is_above(study.threshold)[is_inside].mean()
        intervals["above_threshold"] = share_interval(figures["above_threshold"], gap.n_rows)
    if reasons.pairs is not None and reasons.same_first is not None:
        figures["pairs"] = reasons.pairs[places].mean()
        figures["first_reason"] = reasons.same_first[places].mean()
        interval = mean_interval(reasons.pairs[places])
        intervals["pairs"] = None if interval is None else np.clip(interval, 0, 1)
        intervals["first_reason"] = share_interval(figures["first_reason"], len(places))
    return figures | {"intervals": intervals}


def _p_values(study: Study, name: str, reasons: _Reasons) -> dict[str, float]:
    """By figure, of the segment against all other rows."""
    is_inside = study.segments[name]
    if min(is_inside.sum(), (~is_inside).sum()) < LEAST_ROWS_TO_TEST:
        return {}
    truth = study.truth
    losses = truth.losses(study.model.predictions.untilted)
    p_values = {"loss": means_differ(losses, truth.weights, is_inside)}
    if study.threshold is not None:
        is_above = study.model.is_above(study.threshold)
        p_values["above_threshold"] = shares_differ(is_above[is_inside], is_above[~is_inside])

    places = np.concatenate([study.sample.by_segment[name], study.sample.outside[name]])
    is_own = np.isin(places, study.sample.by_segment[name])
    if min(is_own.sum(), (~is_own).sum()) < LEAST_ROWS_TO_TEST:
        return p_values
    first = reasons.first[places]
    by_reason = [shares_differ(first[is_own] == j, first[~is_own] == j) for j in np.unique(first)]
    p_values["reasons"] = min(by_reason) * len(by_reason)
    if reasons.pairs is not None and reasons.same_first is not None:
        p_values["pairs"] = means_differ(reasons.pairs[places], np.ones(len(places)), is_own)
        is_same = reasons.same_first[places] > 0.5
        p_values["first_reason"] = shares_differ(is_same[is_own], is_same[~is_own])
    return p_values
