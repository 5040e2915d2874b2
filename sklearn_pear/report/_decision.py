"""The rows at or above the cut-off: their reasons, and how far those can be relied on."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear.metrics._reasons import top_reasons
from sklearn_pear.report._calibration import Calibration
from sklearn_pear.report._disputed import Disputes
from sklearn_pear.report._explained import first_reason_share, first_reasons
from sklearn_pear.report._study import Contender, Study

NO_REASON = "(no reason)"
NEAR = "near the cut-off"
RISKIEST_TENTH = "riskiest tenth"


def reasons_section(
    study: Study, threshold: float, disputes: Disputes, reseeded: list[Contender]
) -> dict[str, Any]:
    """`disputes` are those of the rows above the cut-off, unless these are too few."""
    model = study.model
    n_explained = len(model.risky)
    section = {
        "threshold": threshold,
        "n_rows": model.is_risky.sum(),
        "share": model.is_risky.mean(),
        "n_explained_rows": n_explained,
        "calibration": _calibration(study, threshold),
        "first": {},
        "main": {},
        "disputed": None,
        "first_disputed": None,
        "within_noise": None,
        "refits": None,
    }
    if not n_explained:
        return section
    first = first_reasons(disputes.shap)
    main = top_reasons(disputes.shap, None)
    section["first"] = reason_shares(reason_wordings(first, study.names), n_explained)
    section["main"] = reason_shares(reason_wordings(main[main >= 0], study.names), n_explained)
    section["disputed"] = np.mean(~disputes.main.agreed)
    section["first_disputed"] = np.mean(~disputes.first.agreed)
    section["within_noise"] = disputes.main.excused.any(axis=1).mean()
    if reseeded:
        same = [first_reason_share(disputes.shap, each.shap(model.risky)) for each in reseeded]
        section["refits"] = {
            "first_reason": np.mean(same),
            "decision": np.mean([each.is_risky[model.is_risky] for each in reseeded]),
        }
    return section


def reason_wordings(columns: np.ndarray, names: list[str]) -> np.ndarray:
    """-1 stands for no reason."""
    return np.array([*names, NO_REASON], dtype=object)[columns]


def reason_shares(wordings: np.ndarray, n_rows: int) -> dict[str, float]:
    """Which share of the rows names each reason, the commonest first."""
    return (pd.Series(wordings).value_counts() / n_rows).to_dict()


def _calibration(study: Study, threshold: float) -> dict[str, Any]:
    predictions = study.model.predictions
    served = Calibration.of(study.truth, predictions.outputs)
    untilted = Calibration.of(study.truth, predictions.untilted)
    ladder = served.ladder
    parts = {
        NEAR: ladder.tenth(np.abs(ladder.heights - threshold)),
        RISKIEST_TENTH: ladder.tenth(-study.direction * ladder.heights),
    }
    return {
        name: served.gap(rows).to_dict() | {"is_off": untilted.gap(rows).is_off()}
        for name, rows in parts.items()
    }
