"""The values of a column at which its effect is measured, none of which is one person's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._explaining._codec import Codec, find_codes
from sklearn_pear._tables._rarity import MIN_PEOPLE, count_people
from sklearn_pear._tables._statistics import nearest
from sklearn_pear._tables._times import from_days

MISSING = "(missing)"
OTHER = "(other)"
N_OTHER_LEVELS = 12  # the effect of OTHER is the mean over a sample of this many
TAIL = 0.015  # a grid leaves out this share at each end, where outliers would stretch the axis
# A rare value is replaced by the mean of this many. It is an even number, since
# the mean of an odd number of evenly spaced values is one of them.
BLURRED_VALUES = 6
LEAST_DIGITS = 4  # significant ones in a label
MOST_DIGITS = 15  # all that a float holds
# Dates or durations that span this many days are shown without their hours.
WHOLE_DAYS_FROM = 30


@dataclass(frozen=True)
class Grid:
    """The values at which one column is evaluated, encoded as numbers by the codec.

    An extra stands for several values at once, and its effect is the mean of theirs.
    """

    points: np.ndarray
    values: list[Any]  # the points as the user knows them
    shares: np.ndarray  # of the rows that have each level, or lie nearest to each number
    extras: dict[str, np.ndarray]  # MISSING and OTHER, where enough people share them
    extra_shares: np.ndarray
    is_category: bool

    @property
    def all_points(self) -> np.ndarray:
        return np.concatenate([self.points, *self.extras.values()])

    @property
    def all_shares(self) -> np.ndarray:
        """Of the points and then the extras."""
        return np.concatenate([self.shares, self.extra_shares])

    @property
    def labels(self) -> list[str]:
        if self.is_category or not self.values or not isinstance(self.values[0], float):
            return [as_label(value) for value in self.values]
        # The fewest digits that tell the ends apart.
        for digits in range(LEAST_DIGITS, MOST_DIGITS + 1):
            labels = [_rounded(value, digits) for value in self.values]
            if len(labels) == 1 or labels[0] != labels[-1]:
                break
        return labels


def as_label(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.{MOST_DIGITS}g}"
    return str(value).removesuffix(" 00:00:00")


def level_grid(codec: Codec, j: int, groups: np.ndarray | None, n_levels: int) -> Grid:
    """The commonest levels, in their own order if they have one."""
    values = codec.values[j]
    reader = codec.readers.get(j)
    codes = codec.matrix[: codec.n_background, j].astype(int)
    shares = np.bincount(codes, minlength=len(values)) / len(codes)
    missing = find_codes(values, pd.Series([None], dtype=object), reader)[0]
    can_be_named = count_people(codes, len(values), groups) >= MIN_PEOPLE
    can_be_named &= np.arange(len(values)) != missing
    if reader:
        known = find_codes(values, pd.Series(reader.known_values(), dtype=object), reader)
        can_be_named &= np.isin(np.arange(len(values)), known)
    by_share = np.argsort(-shares, kind="stable")
    named = by_share[can_be_named[by_share]][:n_levels]
    if j in codec.ordered:
        named = np.sort(named)
    is_missing = codes == missing
    is_other = ~np.isin(codes, named) & ~is_missing
    extras, extra_shares = _extras({OTHER: is_other, MISSING: is_missing}, codes, groups)
    cells = values.iloc[named].tolist()
    return Grid(named.astype(float), cells, shares[named], extras, extra_shares, is_category=True)


def number_grid(codec: Codec, j: int, groups: np.ndarray | None, n_points: int) -> Grid:
    column = codec.matrix[: codec.n_background, j]
    is_missing = np.isnan(column)
    numbers = column[~is_missing]
    people = None if groups is None else groups[~is_missing]
    points = _shared_points(numbers, people, n_points) if len(numbers) else numbers
    shares = np.zeros(0)
    if len(points):
        shares = np.bincount(nearest(points, numbers), minlength=len(points)) / len(column)
    values = points.tolist()
    if j in codec.times and len(points):
        values = _times(points, codec.times[j], codec.like[j]).tolist()
    extras, extra_shares = _extras({MISSING: is_missing}, column, groups)
    return Grid(points, values, shares, extras, extra_shares, is_category=False)


def _times(points: np.ndarray, kind: str, like: pd.Series) -> pd.Series:
    times = from_days(points, kind)
    if np.ptp(points) >= WHOLE_DAYS_FROM:
        return times.dt.round("D")
    times = times.dt.round("s")
    zone = getattr(like.dtype, "tz", None)
    return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times


def _extras(
    rows: dict[str, np.ndarray], column: np.ndarray, groups: np.ndarray | None
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    extras = {}
    for name, is_inside in rows.items():
        if count_people(np.where(is_inside, 0, -1), 1, groups)[0] >= MIN_PEOPLE:
            cells = np.sort(column[is_inside]).astype(float)
            size = 1 if name == MISSING else min(N_OTHER_LEVELS, len(cells))
            extras[name] = cells[((np.arange(size) + 0.5) / size * len(cells)).astype(int)]
    return extras, np.array([rows[name].mean() for name in extras])


def _shared_points(numbers: np.ndarray, groups: np.ndarray | None, n_points: int) -> np.ndarray:
    """Points that many people have, or lie near. A rare value gives way to a mean of several."""
    distinct, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    is_rare = count_people(codes, len(distinct), groups) < MIN_PEOPLE
    chosen = _spread_out(distinct, counts / len(numbers), n_points)
    blurred = _blurred(distinct[chosen[is_rare[chosen]]], distinct[is_rare])
    if not (distinct % 1).any():
        blurred = blurred.round()  # a model may take only whole numbers here
    points = np.union1d(distinct[chosen[~is_rare[chosen]]], blurred)
    while len(points):
        people = count_people(nearest(points, numbers), len(points), groups)
        if people.min() >= MIN_PEOPLE:
            break
        points = np.delete(points, people.argmin())
    return points


def _spread_out(distinct: np.ndarray, shares: np.ndarray, n_points: int) -> np.ndarray:
    """Positions among the values, half by rank and half by size, so that a long tail shows too."""
    if len(distinct) <= n_points:
        return np.arange(len(distinct))
    low, high = np.quantile(distinct, [TAIL, 1 - TAIL])
    by_rank = shares.cumsum() - shares / 2
    by_size = ((distinct - low) / (high - low)).clip(0, 1)
    places = nearest((by_rank + by_size) / 2, np.linspace(TAIL, 1 - TAIL, n_points))
    return np.union1d(places, np.flatnonzero(shares >= 1 / n_points))


def _blurred(points: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """For each point, the mean of the rare values around it; none if those are too few."""
    if len(rare) < BLURRED_VALUES:
        return np.zeros(0)
    starts = (rare.searchsorted(points) - BLURRED_VALUES // 2).clip(0, len(rare) - BLURRED_VALUES)
    return rare[starts[:, None] + np.arange(BLURRED_VALUES)].mean(axis=1)


def _rounded(value: float, digits: int) -> str:
    rounded = float(f"{value:.{digits}g}")
    separator = "," if abs(value) >= 10_000 else ""  # a year has none
    return f"{rounded:z{separator}.{MOST_DIGITS}g}"
