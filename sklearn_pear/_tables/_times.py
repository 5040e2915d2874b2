"""A date is the days since 1970 in UTC, and a duration or a time of day is its length in days."""

import re
import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sklearn_pear._typing import Label

DATE = "date"
DURATION = "duration"
# What a column of dates says of its time zone.
NO_ZONE = "none"
UTC = "utc"
LOCAL = "local"

_KINDS = {
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], DATE),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], DURATION),
}
_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(1, "D")

# pandas parses all text. These are the forms that it gets right: it would take "P2M" for two
# minutes, "PT1.5H" for five hours, "1,5h" for fifteen, "90" for nanoseconds and "now" for a date.
_ISO_DURATION = r"-?P(-?\d+W)?(-?\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"
_CLOCK = r"(-?\d+ days?,? \+?|-)?\d+:\d\d:\d\d(\.\d+)?"
_UNIT = r"W|D|d|days?|h|H|hr|hours?|min|minutes?|s|sec|seconds?|ms|us|ns"
_WITH_UNITS = rf"-?(\d+(\.\d+)? ?({_UNIT}) ?)+"
_SAFE_TEXT = {
    DATE: re.compile(r"\d{4}.*"),
    DURATION: re.compile(f"{_ISO_DURATION}|{_CLOCK}|{_WITH_UNITS}"),
}
_EXAMPLES = {
    DATE: "'2024-01-31' or '2024-01-31T09:30:00'",
    DURATION: "'P2DT12H' or '2 days 12:00:00' (no months or years; fractions only of seconds)",
}
_CURES = {
    DATE: "Convert it with pd.to_datetime, and pass format=, dayfirst=True or unit= as it needs",
    DURATION: "Convert it with pd.to_timedelta, and pass unit= for plain numbers",
}


def time_kind(column: pd.Series) -> str | None:
    return _KINDS.get(infer_dtype(column.dropna()))


def zone_of(label: Label, dates: pd.Series) -> str:
    if dates.dtype.kind == "M":
        first = dates.dropna().iloc[0]
        zone = getattr(first, "tzinfo", None)
        if zone is None:
            return NO_ZONE
        return UTC if str(zone) == "UTC" else LOCAL
    offsets = {_offset(cell) for cell in dates.dropna().unique()}
    if offsets == {None}:
        return NO_ZONE
    if None in offsets:
        raise ValueError(
            f"Column {label!r} mixes dates that have a time zone with dates that have none. Give "
            "them all one, with tz_localize."
        )
    return LOCAL if any(offsets) else UTC


def to_days(label: Label, column: pd.Series, kind: str, zone: str | None = None) -> np.ndarray:
    """`zone` is that of the training rows, if it is known."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    found = infer_dtype(column.dropna())
    if found == "string":
        column = column.astype(object).str.strip()
        column = column.mask(column.isin(["", "NaT"]))
    if column.isna().all():
        return np.full(len(column), np.nan)
    try:
        days = _parse(column, found, kind)
    except ValueError as error:
        cause = str(error).splitlines()[0].removesuffix(". You might want to try:")
        raise ValueError(
            f"Column {label!r} held {kind}s in training, and must hold them now, or their ISO 8601 "
            f"text, such as {_EXAMPLES[kind]}; {cause}. {_CURES[kind]}."
        ) from error
    if zone is not None:
        _check_zone(label, zone_of(label, column), zone)
    return days


def from_days(
    days: np.ndarray, kind: str, like: pd.Series | None = None, zone: str | None = None
) -> pd.Series:
    """The inverse of `to_days`, in the form of the column `like`, or else for that `zone`."""
    lengths = np.round(days * 86_400_000_000).astype("timedelta64[us]")
    times = pd.Series(lengths if kind == DURATION else _EPOCH + lengths)
    times = times.dt.round("10us")  # a float holds a present-day date to about a microsecond
    if like is None or like.isna().all() or time_kind(like) != kind:
        return times.dt.tz_localize("UTC") if zone in (UTC, LOCAL) else times
    if isinstance(like.dtype, pd.PeriodDtype):
        return times.dt.to_period(like.dt.freq)
    if unit := getattr(getattr(like.dtype, "pyarrow_dtype", None), "unit", None):
        times = times.dt.floor(unit)  # pyarrow refuses to drop digits
    present = like.dropna()
    found = infer_dtype(present)
    if found == "date":
        times = times.dt.date
    elif found == "time":
        times = (times + pd.Timestamp(0)).dt.time
    elif own_zone := getattr(present.iloc[0], "tzinfo", None):
        times = times.dt.tz_localize("UTC").dt.tz_convert(own_zone)
    return times if like.dtype == object else times.astype(like.dtype)


def _parse(column: pd.Series, found: str, kind: str) -> np.ndarray:
    """Dates as text are taken in ISO 8601 only, as JSON holds them: 01/02 may be either month."""
    if found != "string" and _KINDS.get(found) != kind:
        raise ValueError(f"got {column.dropna().tolist()[0]!r}")
    if found == "time":
        column = column.astype(object).map(str, na_action="ignore")
    if found in ("string", "time"):
        for text in column.dropna().unique():
            if not _SAFE_TEXT[kind].fullmatch(text):
                raise ValueError(f"got {text!r}")
    if kind == DURATION:
        return pd.to_timedelta(column).to_numpy("timedelta64[us]") / _DAY
    cells = pd.PeriodIndex(column).to_timestamp() if found == "period" else column
    dates = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", utc=True))
    return (dates.tz_localize(None).to_numpy("datetime64[us]") - _EPOCH) / _DAY


def _offset(cell: Label) -> timedelta | None:
    if isinstance(cell, str):
        cell = pd.Timestamp(cell)
    return cell.utcoffset() if hasattr(cell, "utcoffset") else None


def _check_zone(label: Label, now: str, in_training: str) -> None:
    if (now == NO_ZONE) == (in_training == NO_ZONE):
        return
    if now == NO_ZONE:
        problem = f"Column {label!r} had a time zone in training, and has none now"
        cure = "Say which zone its times are in, with .dt.tz_localize(zone)."
    else:
        problem = f"Column {label!r} had no time zone in training, and has one now"
        cure = "Bring it to the clock of the fit, with .dt.tz_convert(zone).dt.tz_localize(None)."
    if LOCAL in (now, in_training):
        raise ValueError(f"{problem}, so its times could be hours off. {cure}")
    # In UTC, the clock and the instant give the same number.
    warnings.warn(f"{problem}. Both are taken as UTC. {cure}", stacklevel=2)
