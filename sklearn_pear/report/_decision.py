"""The rows at or above the cut-off: their reasons, and how far those can be relied on."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear.metrics._reasons import top_reasons
from sklearn_pear.report._calibration import LEAST_BIN_ROWS, Calibration
from sklearn_pear.report._disputed import Disputes
from sklearn_pear.report._explained import first_reasons
from sklearn_pear.report._study import Contender, Study

NO_REASON = "(no reason)"
TENTH = 0.1
NEAR = "near the cut-off"
RISKIEST = "riskiest tenth"


def reasons_section(
    study: Study, threshold: float, disputes: Disputes, reseeded: list[Contender]
) -> dict[str, Any]:
    is_above = study.model.is_above(threshold)
    places = study.sample.above
    section = {
        "threshold": threshold,
        "n_rows": is_above.sum(),
        "share": is_above.mean(),
        "n_explained_rows": len(places),
        "calibration": _calibration(study, threshold),
        "first": {},
        "main": {},
        "disputed": None,
        "first_disputed": None,
        "within_noise": None,
        "refits": None,
    }
    if not study.may_show(len(places)):
        return section
    shap = disputes.shap[places]
    main = top_reasons(shap, None)
    section["first"] = reason_shares(first_reasons(shap), study.names, len(places))
    section["main"] = reason_shares(main[main >= 0], study.names, len(places))
    section["disputed"] = np.mean(~disputes.main.agreed[places])
    section["first_disputed"] = np.mean(~disputes.first.agreed[places])
    section["within_noise"] = disputes.main.excused[places].any(axis=1).mean()
    if reseeded:
        section["refits"] = _under_refits(study, threshold, reseeded)
    return section


def reason_shares(columns: np.ndarray, names: list[str], n_rows: int) -> dict[str, float]:
    """How many of the rows name each column, the commonest first. -1 stands for no reason."""
    wordings = np.array([*names, NO_REASON], dtype=object)
    counts = pd.Series(wordings[columns]).value_counts()
    return (counts / n_rows).to_dict()


def _under_refits(study: Study, threshold: float, reseeded: list[Contender]) -> dict[str, float]:
    sample = study.sample
    own, *others = (
        first_reasons(each.shap(sample.n_decided)[sample.above])
        for each in (study.model, *reseeded)
    )
    is_above = study.model.is_above(threshold)
    return {
        "first_reason": float(np.mean([own == other for other in others])),
        "decision": float(np.mean([each.is_above(threshold)[is_above] for each in reseeded])),
    }


def _calibration(study: Study, threshold: float) -> dict[str, Any]:
    predictions = study.model.predictions
    served = Calibration.of(study.truth, predictions.outputs)
    untilted = Calibration.of(study.truth, predictions.untilted)
    size = max(round(TENTH * len(served.said)), LEAST_BIN_ROWS)
    parts = {
        NEAR: np.argsort(np.abs(served.said - threshold), kind="stable")[:size],
        RISKIEST: np.argsort(-served.said, kind="stable")[:size],
    }
    return {
        name: served.gap(rows).to_dict() | {"is_off": untilted.gap(rows).is_off()}
        for name, rows in parts.items()
    }
