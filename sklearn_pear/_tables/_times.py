"""A date is the days since 1970 in UTC, and a duration or a time of day is its length in days."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

DATE, DURATION = "date", "duration"
_KINDS = {
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], DATE),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], DURATION),
}
_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(1, "D")


def time_kind(column: pd.Series) -> str | None:
    return _KINDS.get(infer_dtype(column.dropna()))


def to_days(label: Any, column: pd.Series, kind: str) -> np.ndarray:
    """Text is taken in ISO 8601 only, as JSON holds it, since 01/02 may be either month."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    found = infer_dtype(column.dropna())
    try:
        if found != "string" and _KINDS.get(found) != kind:
            raise ValueError(f"got {column.dropna().iloc[0]!r}")
        if kind == DURATION:
            cells = column.map(str, na_action="ignore") if found == "time" else column
            return pd.to_timedelta(cells).to_numpy("timedelta64[us]") / _DAY
        cells = pd.PeriodIndex(column).to_timestamp() if found == "period" else column
        dates = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", utc=True))
    except ValueError as error:
        raise ValueError(
            f"Column {label!r} held {kind}s in training, and must hold them now, or their ISO 8601 "
            f"text; {str(error).splitlines()[0]}."
        ) from error
    return (dates.tz_localize(None).to_numpy("datetime64[us]") - _EPOCH) / _DAY


def from_days(days: np.ndarray, kind: str, like: pd.Series | None = None) -> pd.Series:
    """The inverse of `to_days`, in the form of the column `like`."""
    lengths = np.round(days * 86_400_000_000).astype("timedelta64[us]")
    # A float holds a present-day date to about a microsecond.
    times = pd.Series(lengths if kind == DURATION else _EPOCH + lengths).dt.round("10us")
    if like is None or like.dtype == object:
        found = "" if like is None else infer_dtype(like.dropna())
        if found in ("date", "time"):
            return times.dt.date if found == "date" else (times + pd.Timestamp(0)).dt.time
        return times
    if isinstance(like.dtype, pd.PeriodDtype):
        return times.dt.to_period(like.dt.freq)
    if getattr(like.dt, "tz", None):
        times = times.dt.tz_localize("UTC")
    return times.astype(like.dtype)
