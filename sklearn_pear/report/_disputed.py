"""The reasons that LIME disputes. A difference within LIME's noise is no dispute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._containers import dense, take_rows
from sklearn_pear.inspection._disputes import Pushes, ReasonComparison, compare_reasons
from sklearn_pear.report._formats import as_text
from sklearn_pear.report._study import Study

N_SHOWN_ROWS = 3
N_SHOWN_COLUMNS = 4


@dataclass(frozen=True)
class Disputes:
    rows: np.ndarray
    shap: np.ndarray
    lime: np.ndarray
    main: ReasonComparison  # of the reasons that reason_codes gives by default
    first: ReasonComparison

    @classmethod
    def of(cls, study: Study, rows: np.ndarray) -> "Disputes":
        shap = Pushes(study.model.explained.shap(rows))
        lime = study.model.explained.lime_with_noise(rows)
        main = compare_reasons(shap, lime)
        return cls(rows, shap.values, lime.values, main, compare_reasons(shap, lime, k=1))

    @property
    def steady_lime(self) -> np.ndarray:
        return np.where(self.main.within_noise, self.shap, self.lime)


def disputed_columns(study: Study, disputes: Disputes) -> list[dict[str, Any]]:
    """In which share of the rows only one explainer names a column, the most disputed first."""
    columns = []
    for j, name in enumerate(study.names):
        first = _named_by_one(disputes.first, j)
        main = _named_by_one(disputes.main, j)
        if any(first.values()) or any(main.values()):
            columns.append({"name": name, "first": first, "main": main})
    return sorted(columns, key=lambda each: -sum([*each["first"].values(), *each["main"].values()]))


def _named_by_one(reasons: ReasonComparison, j: int) -> dict[str, float]:
    by_shap = (reasons.first == j).any(axis=1)
    by_lime = (reasons.second == j).any(axis=1)
    return {"only_shap": np.mean(by_shap & ~by_lime), "only_lime": np.mean(by_lime & ~by_shap)}


def most_disputed(study: Study, disputes: Disputes) -> list[dict[str, Any]]:
    """Disputes over the first reason lead, then those over the others, then the credit's shares."""
    distance = np.abs(_shares(disputes.shap) - _shares(disputes.steady_lime)).sum(axis=1)
    order = np.lexsort((-distance, disputes.main.agreed, disputes.first.agreed))
    return [_describe(study, disputes, place) for place in order[:N_SHOWN_ROWS].tolist()]


def _shares(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(np.abs(values).sum(axis=1, keepdims=True), 1e-300)


def _describe(study: Study, disputes: Disputes, place: int) -> dict[str, Any]:
    position = disputes.rows[place]
    row = take_rows(study.subject.data, disputes.rows[[place]])
    cells = pd.DataFrame(dense(row)).to_numpy(dtype=object)[0]
    target = study.targets[position]
    largest = [
        np.argsort(-np.abs(values[place]))[:N_SHOWN_COLUMNS]
        for values in (disputes.shap, disputes.steady_lime)
    ]
    reasons = [disputes.main.first[place], disputes.main.second[place]]
    columns = [
        {
            "name": study.names[j],
            "value": as_text(cells[j]),
            "pushes": study.direction * np.r_[disputes.shap[place, j], disputes.lime[place, j]],
            "is_noise": disputes.main.within_noise[place, j],
        }
        for j in pd.unique(np.concatenate([*largest, *reasons]))
        if j >= 0
    ]
    return {
        "row": study.request.row_numbers[position],
        "target": str(study.subject.task.labels[target]),
        "output": study.model.predictions.outputs[position, target],
        "reasons": [[study.names[j] for j in each if j >= 0] for each in reasons],
        "columns": columns,
    }
