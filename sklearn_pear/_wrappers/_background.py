"""The rows that LIME and SHAP compare with, where the saved ones do not serve."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_pear._checks import derive_seed
from sklearn_pear._tables._containers import count_rows, take_rows
from sklearn_pear._tables._statistics import sample_rows

LIME_ROWS, SHAP_ROWS = 2000, 100


@dataclass(frozen=True)
class Background:
    """LIME's quartiles come from all of the rows; SHAP takes `size` of them, or all."""

    rows: Any
    size: int | None = None
    seed: int = 0

    @classmethod
    def sampled_from(cls, X: Any, seed: int, weights: np.ndarray | None = None) -> "Background":
        chosen = sample_rows(count_rows(X), LIME_ROWS, derive_seed(seed, 10), weights)
        return cls(take_rows(X, chosen), SHAP_ROWS, derive_seed(seed, 11))

    def sample(self, encoded: np.ndarray) -> np.ndarray:
        if self.size is None:
            return encoded
        return encoded[sample_rows(len(encoded), self.size, self.seed)]
