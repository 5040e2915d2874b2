"""The rows that LIME and SHAP compare with: the user's, or those saved inside a wrapper."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._statistics import Statistics, describe
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._typing import Table, TableLike
from sklearn_pear._wrappers._unwrap import (
    Chain,
    Scaler,
    fitted_models,
    is_affine_scaler,
    members,
    unwrap,
)
from sklearn_pear.explainers._reference import Reference

# One model's background stands for all, unless a column's mean percentile differs by this much.
UNLIKE_SHARE = 0.03
AFTER_A_SAMPLER = (
    "A sampler in the Pipeline chose the training rows, so the saved background is not your "
    "population. Pass background=, such as 100 rows from before the sampler."
)
_AFTER_AN_IMPUTER = (
    "The saved quartiles count the imputer's fills as values, so LIME's bins are not those of your "
    "data. Pass the training rows as background=."
)


@dataclass(frozen=True)
class Background:
    """LIME's quartiles come from all of the rows. SHAP takes those at `chosen`."""

    rows: TableLike
    chosen: np.ndarray


def network_reference(
    model: FittedModel, layout: Layout, background: Table | None
) -> tuple[Reference, UserWarning | None]:
    """In the network's inputs, and any warning for LIME. `background` has passed the steps."""
    inputs = model.inputs
    dtype, device = model.serving_format()
    reference = replace(Reference.of(inputs), layout=layout, dtype=dtype, device=device)
    if background is None:
        population, has_fills = _without_fills(inputs, layout)
        warning = UserWarning(_AFTER_AN_IMPUTER) if has_fills else None
        return replace(reference, population=population), warning
    encoded = inputs.encoder.transform(inputs.read(background))
    is_missing = reference.is_missing(reference.tensor(encoded)).cpu().numpy()
    population = describe(np.where(is_missing & (layout.role == Role.VALUE), np.nan, encoded).T)
    return replace(reference, population=population, background_rows=encoded), None


def _without_fills(inputs: Inputs, layout: Layout) -> tuple[Statistics, bool]:
    """The saved quartiles without the values that an imputer filled, and whether some remain."""
    population = {key: values.copy() for key, values in inputs.statistics.items()}
    remain = False
    # An imputer's flags are plain numbers to the network.
    flags = np.flatnonzero(
        (layout.role == Role.MISSING) & (inputs.encoder.layout.role == Role.VALUE)
    )
    for flag in flags[population["std"][flags] > 0].tolist():
        is_number = (layout.column == layout.column[flag]) & (layout.role == Role.VALUE)
        for number in np.flatnonzero(is_number & (population["missing_share"] == 0)).tolist():
            unfilled = inputs.unfilled.get((number, flag))
            unfilled = unfilled or _subtract_fills(population, number, flag, layout.fill[number])
            for key, values in unfilled.items():
                population[key][number] = values[0]
            remain |= not unfilled
    return population, remain


def _subtract_fills(saved: Statistics, number: int, flag: int, fill: float) -> Statistics:
    """For a number with one value in each bin, such as a yes or no. Empty for any other."""
    if saved["bin_std"][number].any():
        return {}
    filled_share = saved["bin_share"][flag] @ (saved["bin_mean"][flag] > saved["mean"][flag])
    is_used = saved["bin_share"][number] > 0
    values = saved["bin_mean"][number, is_used]
    shares = saved["bin_share"][number, is_used]
    shares[np.abs(values - fill).argmin()] -= filled_share
    is_left = shares > 1e-9
    return describe([np.append(values[is_left], np.nan)], np.append(shares[is_left], filled_share))


def reference_of_codes(codec: Codec) -> Reference:
    """In the codec's numbers, with one input for each column."""
    rows = codec.background
    layout = Layout.plain(rows.shape[1])
    statistics = describe(rows.T)
    width = max((int(rows[:, j].max()) + 1 for j in codec.values), default=0)
    statistics["code_share"] = np.zeros((rows.shape[1], width))
    for j in codec.values:
        layout.role[j] = Role.CODE
        counts = np.bincount(rows[:, j].astype(int), minlength=width)
        statistics["code_share"][j] = counts / len(rows)
    return Reference(layout, statistics, statistics, rows)


def is_resampled(chain: Chain) -> bool:
    """Whether a Pipeline has a step, such as imbalanced-learn's, that picks the training rows."""
    pipelines = [each for each in chain.wrappers if isinstance(each, Pipeline)]
    return any(hasattr(step, "fit_resample") for each in pipelines for _, step in each.steps)


def saved_background(chain: Chain, table: Table) -> Table | None:
    """The rows that Pear models inside a calibrator or ensemble saved, in the user's units."""
    found = list(_saved_inputs(chain, []))
    if not found or not members(chain.final):
        return None
    first, _ = found[0]
    are_all_ours = all(map(fitted_model, fitted_models(chain.final)))
    if first.schema.hidden and not are_all_ours:
        return None  # only a Pear model knows how to read the placeholder for a rare level
    tables = [_unscaled_background(inputs, scalers) for inputs, scalers in found]
    rows = pd.concat(tables, ignore_index=True)
    if first.background_is_real or _first_fold_is_representative(rows, len(tables[0])):
        rows = tables[0]  # fewer rows explain faster
    if isinstance(table, pd.DataFrame):
        return rows.set_axis(table.columns, axis=1)
    return rows.to_numpy()


def _saved_inputs(chain: Chain, earlier: list[Scaler]) -> Iterator[tuple[Inputs, list[Scaler]]]:
    """Those of each Pear model that gets the user's rows and columns, at most rescaled."""
    if is_resampled(chain) or not all(map(is_affine_scaler, chain.steps)):
        return
    scalers = [*earlier, *filter(is_affine_scaler, chain.steps)]
    model = fitted_model(chain.final)
    if model and len(model.inputs.background):
        yield model.inputs, scalers
    for member, chosen_columns in members(chain.final):
        if chosen_columns is None:
            yield from _saved_inputs(unwrap(member), scalers)


def _unscaled_background(inputs: Inputs, scalers: list[Scaler]) -> pd.DataFrame:
    """The saved rows as they would have entered the scalers."""
    rows = inputs.background_table()
    for scaler in reversed(scalers):
        rows = pd.DataFrame(scaler.inverse_transform(np.asarray(rows, dtype=np.float64)))
    return rows.set_axis(range(rows.shape[1]), axis=1)


def _first_fold_is_representative(rows: pd.DataFrame, n_first: int) -> bool:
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
