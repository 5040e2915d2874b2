"""The rows that LIME and SHAP compare with: the user's, or those saved inside a wrapper."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, is_affine_scaler, members, unwrap

# One model's background stands for all, unless a column's mean percentile differs by this much.
UNLIKE_SHARE = 0.03


@dataclass(frozen=True)
class Background:
    """LIME's quartiles come from all of the rows. SHAP takes those at `chosen`, or all."""

    rows: Any
    chosen: np.ndarray | None = None


class NoBackground(ValueError):
    """A model saved no background that can be used, and none was given."""


def is_resampled(chain: Chain) -> bool:
    """Whether a Pipeline has a step, such as imbalanced-learn's, that picks the training rows."""
    pipelines = [each for each in chain.wrappers if isinstance(each, Pipeline)]
    return any(hasattr(step, "fit_resample") for each in pipelines for _, step in each.steps)


def saved_background(chain: Chain, table: Any) -> Background | None:
    """The rows that Pear models inside a calibrator or ensemble saved, in the user's units."""
    found = list(_saved_inputs(chain, []))
    if not found or not members(chain.final):
        return None
    first, _ = found[0]
    are_all_ours = all(map(fitted_model, fitted_models(chain.final)))
    if first.schema.hidden and not are_all_ours:
        return None  # only a Pear model knows how to read the placeholder for a rare level
    tables = [_before(inputs, steps) for inputs, steps in found]
    rows = pd.concat(tables, ignore_index=True)
    if first.background_is_real or _begins_typically(rows, len(tables[0])):
        rows = tables[0]  # fewer rows explain faster
    if isinstance(table, pd.DataFrame):
        return Background(rows.set_axis(table.columns, axis=1))
    return Background(rows.to_numpy())


def _saved_inputs(chain: Chain, earlier_steps: list[Any]) -> Iterator[tuple[Inputs, list[Any]]]:
    """Those of each Pear model that gets the user's rows and columns, at most rescaled."""
    steps = [*earlier_steps, *chain.steps]
    if is_resampled(chain) or not all(map(is_affine_scaler, steps)):
        return
    model = fitted_model(chain.final)
    if model and len(model.inputs.background):
        yield model.inputs, steps
    for member, chosen_columns in members(chain.final):
        if chosen_columns is None:
            yield from _saved_inputs(unwrap(member), steps)


def _before(inputs: Inputs, steps: list[Any]) -> pd.DataFrame:
    """The saved rows as they would have entered the steps."""
    rows = inputs.background_table()
    for step in reversed(steps):
        rows = pd.DataFrame(step.inverse_transform(np.asarray(rows, dtype=np.float64)))
    return rows.set_axis(range(rows.shape[1]), axis=1)


def _begins_typically(rows: pd.DataFrame, n_first: int) -> bool:
    """Whether the first model's rows are like all of them, as folds of a sorted table are not."""
    for _, column in rows.items():
        if column.dtype.kind in "fmM" and column.notna().any():
            places = column.rank(pct=True, na_option="top")
            miss = abs(places[:n_first].mean() - places.mean())
        else:
            codes, levels = pd.factorize(column, use_na_sentinel=False)
            own = np.bincount(codes[:n_first], minlength=len(levels)) / n_first
            miss = np.abs(own - np.bincount(codes) / len(codes)).max() / 2
        if miss > UNLIKE_SHARE:
            return False
    return True
