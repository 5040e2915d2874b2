"""Holds the function that will be explained against the estimator's own output."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import copy_of, take_rows

CHECKED_ROWS = 2000
BATCH_ROWS = 256
TOLERANCE = 1e-4  # a model in float32 rounds differently from batch to batch


def serves_the_same(subject: ExplanationSubject, estimator: Any, X: Any) -> bool:
    n_rows = min(subject.n_rows, CHECKED_ROWS)
    predict = estimator.predict_proba if subject.task.is_classifier else estimator.predict
    served = np.asarray(predict(copy_of(take_rows(X, slice(n_rows)))), dtype=np.float64)
    # The first row goes alone, which shows up a model that looks at the rest of its batch.
    borders = [0, *range(1, n_rows, BATCH_ROWS), n_rows]
    parts = [slice(start, stop) for start, stop in pairwise(borders)]
    with torch.no_grad():
        scores = torch.cat([subject.model(subject.encode(rows)) for rows in parts])
    ours = subject.task.serve(scores.cpu().double().numpy())
    if served.size != ours.size:
        return False
    served = served.reshape(ours.shape)
    size = 1.0
    if not subject.task.is_classifier:
        size = served.std(axis=0) + np.abs(served).max(axis=0) / 10
    return bool(np.isclose(ours, served, rtol=0, atol=TOLERANCE * size, equal_nan=True).all())
