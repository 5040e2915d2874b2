"""The five-people rule: a model stores no level or amount that fewer than five people share.

The exceptions are the names of classes and of ordered grades, and the two values of a flag.
A person is a row, or a group where there are groups. Weights never count. Groups are numbered
from 0, and a negative code is a missing value.
"""

import warnings
from functools import cached_property

import numpy as np

from sklearn_pear._tables._statistics import bin_indices, moments, nearest, quartile_edges

MIN_PEOPLE = 5
# Groups may be sites or years with many people each, if they are few or have many rows. Five of
# them would then be too much to ask. So a value is also shared if one group in twenty, and at least
# two, hold it in many rows: ten in all where the groups are few, and otherwise ten for each.
_FEW_GROUPS = 20
_MANY_ROWS = 10


def count_people(codes: np.ndarray, n_codes: int, groups: np.ndarray | None = None) -> np.ndarray:
    """How many people hold each code."""
    is_present = codes >= 0
    codes = codes[is_present]
    if groups is not None:
        codes = np.unique(groups[is_present].astype(np.int64) * n_codes + codes) % n_codes
    return np.bincount(codes, minlength=n_codes)


def are_shared(codes: np.ndarray, n_codes: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Whether enough people hold each code for a model to store it. The other codes are rare."""
    people = count_people(codes, n_codes, groups)
    is_shared = people >= MIN_PEOPLE
    if groups is not None:
        in_several_groups = people >= max(2, (groups.max() + 1) / _FEW_GROUPS)
        many_rows = _MANY_ROWS if _are_few(groups) else _MANY_ROWS * people
        is_shared |= in_several_groups & (count_people(codes, n_codes) >= many_rows)
    return is_shared


def singles_out(rows: np.ndarray, groups: np.ndarray | None) -> bool:
    """Whether the mask `rows` marks fewer than five people, in a table with at least five others.

    An input that is on in these rows alone would learn their targets. No name is at stake here, so
    where the groups are few, rows are counted.
    """
    if groups is not None and _are_few(groups):
        groups = None
    others, marked = count_people(rows.astype(np.intp), 2, groups)
    return bool(0 < marked < MIN_PEOPLE <= others)


def warn_of_rare_classes(indices: np.ndarray, groups: np.ndarray | None) -> None:
    """A class cannot be hidden, since scikit-learn's scorers and wrappers need every one.

    A rare class is usually just a rare outcome. Among many classes, or many with one person each,
    it may be a name.
    """
    people = count_people(indices, indices.max() + 1, groups)
    n_rare = np.count_nonzero((people > 0) & ~are_shared(indices, len(people), groups))
    if n_rare and (np.count_nonzero(people) > 10 or np.count_nonzero(people == 1) > 3):
        warnings.warn(
            f"y has {n_rare} classes that fewer than {MIN_PEOPLE} "
            f"{'rows' if groups is None else 'groups'} share, and the model names every class. If "
            "they could point at a person, merge them into one before you share the model.",
            stacklevel=2,
        )


def safe_positions(column: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The rising positions along a numeric column that a model may store. NaN is ignored.

    They are the values that five people share, a point between two neighbours for every five
    people with rarer values, and two ends that enclose all the values.
    """
    if np.isnan(column).all():
        return np.zeros(0)
    amounts = Amounts(column, groups)
    return np.union1d(amounts.positions, amounts.ends)


class Amounts:
    """A numeric column with at least one value, and what may be stored of it.

    In place of a rare value, a model stores a point in the empty interval beside it. The point lies
    on a grid that is about as coarse as the interval is wide, so no amount can be computed from it.
    """

    def __init__(self, column: np.ndarray, groups: np.ndarray | None) -> None:
        self._column = column.astype(np.float64)
        self._groups = groups
        is_present = ~np.isnan(column)
        self.codes = np.full(len(column), -1)  # each row's place among the distinct `values`
        self.values, self.codes[is_present] = np.unique(
            self._column[is_present], return_inverse=True
        )
        self.is_shared = are_shared(self.codes, len(self.values), groups)
        if len(self.values) <= 2:  # a flag, which the explainers know by its exact two values
            self.is_shared[:] = True

    @cached_property
    def positions(self) -> np.ndarray:
        """The shared values, and a point in the middle of every five people between those."""
        people = count_people(self.codes, len(self.values), self._groups) * ~self.is_shared
        total = people.cumsum()
        # These count the people since the last shared value, and those until the next one.
        since = total - np.maximum.accumulate(np.where(self.is_shared, total, 0))
        until = (
            np.minimum.accumulate(np.where(self.is_shared, total, total[-1])[::-1])[::-1] - total
        )
        margin = MIN_PEOPLE // 2
        # Whether the 3rd, 8th, 13th, ... of them holds this value.
        is_middle = (since + margin) // MIN_PEOPLE > (since - people + margin) // MIN_PEOPLE
        below = np.flatnonzero(is_middle & (until >= margin))
        if not len(below) and not self.is_shared.any():
            below = np.array([len(self.values) // 2 - 1])
        points = self._point_between(self.values[below], self.values[below + 1])
        return np.union1d(self.values[self.is_shared], points)

    @cached_property
    def ends(self) -> np.ndarray:
        """The minimum and the maximum. A rare one moves outwards, but not across zero."""
        extremes = self.values[[0, -1]]
        with np.errstate(over="ignore"):
            outer = np.nan_to_num(extremes + (extremes - self.positions[[0, -1]]))
        outer = np.where(np.sign(outer) == np.sign(extremes), outer, 0)
        return self._point_between(np.minimum(extremes, outer), np.maximum(extremes, outer))

    def blurred(self) -> np.ndarray:
        """For each of `values`, the nearest of `positions`. Whole numbers stay whole."""
        points = self.positions[nearest(self.positions, self.values)]
        return points if (self.values % 1).any() else points.round()

    def edges(self, weights: np.ndarray | None) -> np.ndarray:
        """The ends and the quartiles. These part the rows exactly as the true quartiles do."""
        quartiles = quartile_edges(self._column, weights)[1:-1]
        below = self.values.searchsorted(quartiles, side="right") - 1
        if quartiles[0] == self.values[-1] and not self.is_shared[-1]:
            below -= 1  # a maximum that is most of the column gets a bin of its own
        low = self.values[below]
        high = np.append(self.values, self.ends[1])[below + 1]
        is_high_shared = np.append(self.is_shared, True)[below + 1]
        # An interpolated quartile gives one of its neighbours away if the other one is known.
        kept = np.where(is_high_shared, quartiles, low)
        quartiles = np.where(self.is_shared[below], kept, self._point_between(low, high))
        return np.concatenate([self.ends[:1], quartiles, self.ends[1:]])

    def for_sums(self, edges: np.ndarray) -> np.ndarray:
        """The column from which means and standard deviations may be stored.

        The sums over a bin with few different values can be solved for a rare one. So there, a rare
        value becomes the bin's nearest shared value, or else the middle of the bin.
        """
        values = self.values.copy()
        bins = bin_indices(values, edges)
        rare_bins = np.append(np.where(self.is_shared, -1, bins), -1)
        # Where the groups are few, each different amount is taken to be another person's.
        owners = self.codes if self._groups is not None and _are_few(self._groups) else self._groups
        rare_people = count_people(rare_bins[self.codes], len(edges) - 1, owners)
        for index in np.flatnonzero(rare_people):
            shared = values[(bins == index) & self.is_shared]
            if rare_people[index] + len(shared) < MIN_PEOPLE:
                is_rare = (bins == index) & ~self.is_shared
                middle = edges[index] / 2 + edges[index + 1] / 2
                values[is_rare] = (
                    shared[nearest(shared, values[is_rare])] if len(shared) else middle
                )
        return np.append(values, np.nan)[self.codes]

    def _point_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """A point of a coarse grid in the middle half of each interval."""
        origin, unit = self._grid
        half = high / 2 - low / 2
        with np.errstate(all="ignore"):
            step = unit * 2 ** np.floor(np.log2(half / unit))
            points = origin + step * np.ceil((low + half / 2 - origin) / step)
        # This catches an interval that is empty, or too narrow or wide for floats.
        return np.where((low < points) & (points < high), points, low + half)

    @cached_property
    def _grid(self) -> tuple[float, float]:
        """Its origin and unit, from typical values, so that a change of units changes no fit."""
        values = self.values[self.is_shared] if self.is_shared.sum() > 1 else self.values
        quarter = len(values) // 4
        return moments(values[quarter : len(values) - quarter], None)


def _are_few(groups: np.ndarray) -> bool:
    return bool(groups.max() < _FEW_GROUPS)
