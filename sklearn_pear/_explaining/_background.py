"""The rows that LIME and SHAP compare with, where the saved ones do not serve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._checks import derive_seed
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._containers import count_rows, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._wrappers._steps import is_affine_scaler
from sklearn_pear._wrappers._unwrap import Chain, members, unwrap

LIME_ROWS = 2000
SHAP_ROWS = 100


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


def saved_background(chain: Chain, table: Any) -> Background | None:
    """The rows that a Pear model inside a calibrator or ensemble saved, if they can be had back."""
    inner = members(chain.final)
    if not inner:
        return None
    member, chosen_columns = inner[0]
    if chosen_columns is not None:
        return None
    member_chain = unwrap(member)
    model = fitted_model(member_chain.final)
    if model is None or not len(model.inputs.background):
        return None
    steps = [*chain.steps, *member_chain.steps]
    if not all(map(is_affine_scaler, steps)):
        return None
    rows = model.inputs.background_table()
    for step in reversed(steps):
        rows = pd.DataFrame(step.inverse_transform(np.asarray(rows, dtype=np.float64)))
    if isinstance(table, pd.DataFrame):
        return Background(rows.set_axis(table.columns, axis=1))
    return Background(rows.to_numpy())
