"""The rows whose reasons LIME disputes. A difference within LIME's noise is no dispute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._containers import dense
from sklearn_pear.inspection._disputes import Pushes, ReasonComparison, compare_reasons
from sklearn_pear.report._formats import as_text
from sklearn_pear.report._study import Study

N_SHOWN_ROWS = 3
N_SHOWN_COLUMNS = 4


@dataclass(frozen=True)
class Disputes:
    """For the random rows and those above the cut-off."""

    shap: np.ndarray
    lime: np.ndarray
    main: ReasonComparison  # of the reasons that reason_codes gives by default
    first: ReasonComparison

    @classmethod
    def of(cls, study: Study) -> "Disputes":
        explained = study.model.explained
        shap = Pushes(explained.shap(study.sample.n_decided))
        lime = explained.lime_with_noise(study.sample.n_decided)
        main = compare_reasons(shap, lime)
        return cls(shap.values, lime.values, main, compare_reasons(shap, lime, k=1))

    @property
    def steady_lime(self) -> np.ndarray:
        return np.where(self.main.within_noise, self.shap, self.lime)


def most_disputed(study: Study, disputes: Disputes) -> list[dict[str, Any]]:
    """Disputes over the first reason lead, then those over the others, then the credit's shares."""
    sample = study.sample
    places = np.arange(sample.n_random) if study.threshold is None else sample.above
    distance = np.abs(_shares(disputes.shap) - _shares(disputes.steady_lime)).sum(axis=1)
    order = np.lexsort((-distance, disputes.main.agreed, disputes.first.agreed))
    chosen = order[np.isin(order, places)][:N_SHOWN_ROWS]
    return [_describe(study, disputes, place) for place in chosen.tolist()]


def _shares(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(np.abs(values).sum(axis=1, keepdims=True), 1e-300)


def _describe(study: Study, disputes: Disputes, place: int) -> dict[str, Any]:
    subject = study.model.explained.subject
    cells = pd.DataFrame(dense(subject.data)).iloc[[place]].to_numpy(dtype=object)[0]
    position = study.sample.positions[place]
    target = study.targets[place]
    largest = [
        np.argsort(-np.abs(values[place]))[:N_SHOWN_COLUMNS]
        for values in (disputes.shap, disputes.steady_lime)
    ]
    reasons = [disputes.main.first[place], disputes.main.second[place]]
    columns = [
        {
            "name": study.names[j],
            "value": as_text(cells[j]),
            "pushes": [disputes.shap[place, j], disputes.lime[place, j]],
            "is_noise": disputes.main.within_noise[place, j],
        }
        for j in pd.unique(np.concatenate([*largest, *reasons]))
        if j >= 0
    ]
    return {
        "row": study.request.row_numbers[position],
        "target": str(subject.task.labels[target]),
        "output": study.model.predictions.outputs[position, target],
        "reasons": [[study.names[j] for j in each if j >= 0] for each in reasons],
        "columns": columns,
    }
