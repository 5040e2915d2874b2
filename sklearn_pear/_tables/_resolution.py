"""Which values of a numeric column the network can tell apart, since it trains in float32."""

import warnings

import numpy as np

from sklearn_pear._typing import Label

# Steps are in standard deviations. Over a finer one, the slope of a curve would overflow float32.
FINEST_STEP = 1e-35
# A finer step than this is a rounding error, such as what 0.1 + 0.2 - 0.3 leaves of zero...
ROUNDING_STEP = 1e-15
# ...unless the column fills this many orders of magnitude, or an outlier has inflated its spread.
MANY_ORDERS = 16
ROUNDING_SHARE = 1e-12  # of an ordinary value
LEAST_SHARE = 1e-5  # of a value, by which the next must differ; float32 has seven digits
N_PROBES = 256  # quantiles, which stand for a column
LOST_SHARE = 0.01  # of a column's values; to blur fewer does no harm
MOST_LOST_SHARE = 0.75  # past this, the model would all but ignore the column


def are_resolved(rising: np.ndarray) -> np.ndarray:
    """Whether each of these centred and scaled values is far enough from the one before."""
    sizes = np.abs(rising)
    ordinary = np.quantile(sizes, 0.9, method="lower")
    step = np.clip(ROUNDING_SHARE * ordinary, FINEST_STEP, ROUNDING_STEP)
    if len(np.unique(np.log10(sizes[sizes > 0]).round())) >= MANY_ORDERS:
        step = FINEST_STEP
    return np.diff(rising, prepend=-np.inf) > step + LEAST_SHARE * sizes


def finest_centre(values: np.ndarray, median: float, std: float) -> float:
    """The median, or zero where subtracting the median would blur values such as p-values.

    The median centres the bulk, which float32 then resolves however far out an outlier lies.
    """
    probes = _probes(values)
    gain = are_resolved(probes / std).mean() - are_resolved((probes - median) / std).mean()
    return 0.0 if gain > LOST_SHARE else median


def check_resolution(label: Label, distinct: np.ndarray) -> None:
    """Refuse a value that dwarfs the others, as the no-data value of float32 does."""
    largest = float(distinct[np.abs(distinct).argmax()])
    finest = FINEST_STEP * abs(largest)
    if _share_within(finest, distinct) > MOST_LOST_SHARE:
        raise ValueError(
            f"Column {label!r} has the value {largest!r}, beside which training cannot tell its "
            "other values apart. If that marks a missing value, replace it with NaN. Otherwise "
            "take the column's logarithm."
        )
    if _share_within(finest, _probes(distinct)) > LOST_SHARE:
        warnings.warn(
            f"Column {label!r} spans so many orders of magnitude that training cannot tell apart "
            f"values that differ by under {finest:.0e}. Take the column's logarithm.",
            stacklevel=2,
        )


def _probes(values: np.ndarray) -> np.ndarray:
    """The distinct quantiles. For so many, one sort is faster than np.quantile's partitions."""
    positions = np.linspace(0, 1, N_PROBES) * (len(values) - 1)
    return np.unique(np.sort(values)[positions.astype(int)])


def _share_within(step: float, rising: np.ndarray) -> float:
    """The share of the values that lie less than this step above the one before."""
    return float(np.mean(rising[1:] - step < rising[:-1]))
