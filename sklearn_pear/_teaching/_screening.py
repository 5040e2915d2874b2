"""On a wide table, a short and coarse pilot run finds the columns that boosting need not read.

Trees on the others grow faster and split less on noise. The linear model still reads them all.
"""

from typing import Any

import numpy as np
from sklearn.base import clone

WIDE_COLUMNS = 100  # on fewer, the pilot costs as much as it saves
PILOT_BINS = 32
PILOT_SHARE = 0.2  # of the most rounds
# This many columns stay for each one that is needed to reach that share of the pilot's gain.
KEPT_PER_NEEDED = 4
NEEDED_GAIN = 0.95
LEAST_KEPT = 40


def choose_columns(
    models: list[Any], X: np.ndarray, targets: np.ndarray, weights: Any, most_rounds: int
) -> np.ndarray:
    """Which columns of the binned training rows to keep. The unfitted `models` stay unfitted."""
    n_columns = X.shape[1]
    if n_columns <= WIDE_COLUMNS:
        return np.ones(n_columns, dtype=bool)
    coarse = np.floor(X * np.minimum(1, PILOT_BINS / (X.max(axis=0) + 1)))
    kept = np.zeros(n_columns, dtype=bool)
    for model, y in zip(models, targets.T, strict=True):
        pilot = clone(model).set_params(
            max_iter=int(PILOT_SHARE * most_rounds), max_bins=PILOT_BINS
        )
        pilot.fit(coarse, y, weights)
        gains = _gains(pilot)
        order = np.argsort(-gains, kind="stable")
        n_needed = 1 + np.searchsorted(np.cumsum(gains[order]), NEEDED_GAIN * gains.sum())
        kept[order[: max(LEAST_KEPT, KEPT_PER_NEEDED * n_needed)]] = True
    return kept


def _gains(model: Any) -> np.ndarray:
    """By column. Histogram boosting has no public importances, so this reads its trees."""
    nodes = np.concatenate([tree.nodes for trees in model._predictors for tree in trees])
    splits = nodes[nodes["is_leaf"] == 0]
    return np.bincount(splits["feature_idx"], splits["gain"], model.n_features_in_)
