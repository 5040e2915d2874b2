"""What a model's output does when one column changes and the others stay.

A row's curve is SHAP's value of the coalition that holds one column, with that row as the
background. The mean of the rows' curves is the partial dependence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from torch import Tensor
from torch.nn.functional import logsigmoid

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec, find_codes
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reading import check_can_predict
from sklearn_pear._explaining._routes import SMALLEST_FOR_LOG_ODDS
from sklearn_pear._explaining._subject import ExplanationSubject, labels_of
from sklearn_pear._refitting._losses import loss_of
from sklearn_pear._tables._containers import column_labels, is_polars, take_rows
from sklearn_pear._tables._rarity import MIN_PEOPLE, count_people
from sklearn_pear._tables._statistics import nearest, sample_rows
from sklearn_pear._tables._times import from_days
from sklearn_pear._threads import one_thread
from sklearn_pear._typing import Label, Model, TableLike
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._function import BLOCK_ELEMENTS

PAIRED_COLUMNS = 15  # pairs grow with the square, so only the most important columns are paired
ROUNDING = 1e-6  # of the output's spread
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


def columns_for(model: Model, X: Any) -> Any:
    """X, or the part of a frame's columns that the model was fitted on, in their order."""
    names = list(getattr(unwrap(model).first, "feature_names_in_", ()))
    is_frame = isinstance(X, pd.DataFrame) or is_polars(X)
    return X[names] if names and is_frame and set(names) <= set(X.columns) else X


@dataclass(frozen=True)
class Grid:
    """The values at which one column is evaluated, encoded as numbers by the codec.

    None of them is one person's own value.
    An extra, "(missing)" or "(other)", stands for several values. Its effect is their mean effect.
    """

    points: np.ndarray
    values: list[Label]  # the points as the user knows them
    extras: dict[str, np.ndarray]  # MISSING and OTHER, where enough people share them
    # Of the rows that have each level or lie nearest to each number, and then of each extra.
    shares: np.ndarray
    is_category: bool
    reference: int  # the position of the commonest level, or of the point nearest to the median

    @property
    def all_points(self) -> np.ndarray:
        return np.concatenate([self.points, *self.extras.values()])

    def centre(self, on_reference: bool) -> np.ndarray:
        """The weights of the values in the mean from which effects are measured."""
        if on_reference:
            return np.eye(len(self.shares))[self.reference]
        return self.shares / self.shares.sum()

    @property
    def labels(self) -> list[str]:
        if self.is_category or not self.values or not isinstance(self.values[0], float):
            return [as_label(value) for value in self.values]
        # The fewest digits that tell the ends apart.
        for digits in range(LEAST_DIGITS, MOST_DIGITS + 1):
            labels = [_rounded(point, digits) for point in self.points.tolist()]
            if len(labels) == 1 or labels[0] != labels[-1]:
                break
        return labels


@dataclass(frozen=True)
class Probe:
    """The rows and the grids at which partial dependence is measured, shared by all models."""

    codec: Codec
    rows: np.ndarray  # a sample, in the codec's numbers
    partners: np.ndarray  # a permutation of them, by which a column is shuffled
    grids: list[Grid]
    labels: list[Label]  # of the columns

    @classmethod
    def of(
        cls,
        estimator: Model,
        X: TableLike,
        seed: int,
        *,
        groups: np.ndarray | None = None,
        n_rows: int = 300,
        n_points: int = 9,
        n_levels: int = 6,
        with_medians: bool = False,
    ) -> "Probe":
        """`groups` are numbered from 0. With them, a value must be shared by enough groups."""
        check_can_predict(estimator)
        codec = Codec.of(unwrap(estimator), X)
        matrix = codec.background
        rows = matrix[sample_rows(len(matrix), n_rows, seed)]
        grids = [
            _level_grid(codec, j, groups, n_levels)
            if j in codec.values
            else _number_grid(codec, j, groups, n_points, with_medians)
            for j in range(matrix.shape[1])
        ]
        partners = np.random.default_rng(seed).permutation(len(rows))
        return cls(codec, rows, partners, grids, labels_of(codec.original, codec.table))

    def effects_of(self, estimator: Model, output: str = "probability") -> "Effects":
        """The estimator may take only some of a frame's columns."""
        # After the sample come rows that hold each column's grid, so one encoding serves them all.
        grid_rows = np.tile(self.rows[0], (max(len(grid.all_points) for grid in self.grids), 1))
        for j, grid in enumerate(self.grids):
            grid_rows[: len(grid.all_points), j] = grid.all_points
        table = self.codec.decode(np.vstack([self.rows, grid_rows]))
        own = columns_for(estimator, table)
        positions = np.arange(len(self.grids))
        if own is not table:
            positions = pd.Index(column_labels(self.codec.table)).get_indexer(own.columns)
        background = take_rows(own, slice(len(self.rows)))
        return Effects(self, prepare(estimator, own, output, background), positions)

    def effects_on_own_scale(self, estimator: Model) -> "Effects":
        """On the scale on which the model adds effects. Any other bends them into interactions."""
        served = self.effects_of(estimator)
        chain = unwrap(estimator)
        if is_classifier(estimator):
            # Trees average probabilities, which reach 0, and so have no log-odds.
            if not (fitted_model(chain.final) or served.own.min() > SMALLEST_FOR_LOG_ODDS):
                return served
            found = self.effects_of(estimator, "log_odds")
            found.is_against_mean_class = found.subject.task.n_outputs > 2
            return found
        takes_logs = any(getattr(each, "func", None) is np.log for each in chain.wrappers)
        has_log_link = takes_logs or loss_of(chain.final).power is not None
        if has_log_link and served.own.min() > 0:
            return self.effects_of(estimator, "log")
        return served


class Effects:
    """One model's effects at a probe, for all of its classes or outputs. Each is computed once."""

    # The log-odds of one class against all the others together are not additive, even where the
    # logits are. This takes them against the geometric mean of the classes instead.
    is_against_mean_class = False

    def __init__(self, probe: Probe, subject: ExplanationSubject, positions: np.ndarray) -> None:
        """`positions` gives the place of each of the subject's columns among the probe's."""
        self.probe = probe
        self.subject = subject
        self._column_of_input = positions[subject.columns[subject.reference.layout.column]]
        with torch.no_grad(), cpu_by_default(), one_thread():
            embedded = subject.model.embed(subject.encode(slice(None)))
        self._rows = embedded[: len(probe.rows)]
        self._grid_rows = embedded[len(probe.rows) :]
        self._partners = self._rows[subject.reference.tensor(probe.partners)][None]
        self._measured: dict[int, np.ndarray] = {}

    @cached_property
    def curves(self) -> list[np.ndarray]:
        """Per column: (grid points, rows, outputs)."""
        return [self.all_curves(j)[: len(grid.points)] for j, grid in enumerate(self.probe.grids)]

    @cached_property
    def spread(self) -> np.ndarray:
        """Per output, over the rows."""
        return self.own.std(axis=0) + 1e-300

    @cached_property
    def importance(self) -> np.ndarray:
        """Each column's permutation importance for the outputs, as a share of all columns'."""
        moved = (np.abs(self._moves).mean(axis=1) / self.spread).mean(axis=1)
        return moved / (moved.sum() or 1)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The output's root mean square change when a column is shuffled: (columns, outputs)."""
        return np.sqrt(np.square(self._moves).mean(axis=1))

    def mean_curve(self, j: int, output: int) -> np.ndarray:
        return self.all_curves(j)[: len(self.probe.grids[j].points), :, output].mean(axis=1)

    def span(self, j: int, output: int) -> float:
        curve = self.mean_curve(j, output)
        return float(np.ptp(curve)) if len(curve) else 0.0

    def centred(self, j: int, output: int, on_reference: bool = False) -> np.ndarray:
        """Each row's curve less its mean over the column, or less its value at the reference.

        The shape is (points and then extras, rows).
        """
        curves = self.all_curves(j)[..., output]
        if not len(curves):
            return curves
        return curves - np.average(curves, axis=0, weights=self.probe.grids[j].centre(on_reference))

    def interaction_share(self, j: int, output: int) -> float:
        """The part of the variance along the rows' curves that their mean leaves out."""
        centred = self.centred(j, output)
        shares = self.probe.grids[j].shares
        total = shares @ np.square(centred).mean(axis=1)
        if total <= (ROUNDING * self.spread[output]) ** 2:
            return 0.0
        return float(shares @ centred.var(axis=1) / total)

    def strongest_pairs(self, output: int) -> list[tuple[int, int, float]]:
        """Two columns and the root mean square of their interaction, from the largest down."""
        found = [(j, k, float(sizes[output])) for (j, k), sizes in self._pair_sizes.items()]
        found = [pair for pair in found if pair[2] > ROUNDING * self.spread[output]]
        return sorted(found, key=lambda pair: -pair[2])

    @cached_property
    def _pair_sizes(self) -> dict[tuple[int, int], np.ndarray]:
        leading = np.argsort(-self.importance, kind="stable")[:PAIRED_COLUMNS].tolist()
        sizes = {}
        for j, k in combinations(leading, 2):
            together = self._outputs([j, k], self._partners)[0] - self.own
            beyond_each = together - self._moves[j] - self._moves[k]
            # This double difference sums four independent values of the interaction, and so
            # has twice its standard deviation.
            sizes[j, k] = np.sqrt(np.square(beyond_each).mean(axis=0)) / 2
        return sizes

    @cached_property
    def own(self) -> np.ndarray:
        """The outputs of the rows as they are: (rows, outputs)."""
        return self._outputs([], self._rows[None])[0]

    @cached_property
    def _moves(self) -> np.ndarray:
        """How the output changes when a column is shuffled: (columns, rows, outputs)."""
        shuffled = [self._outputs([j], self._partners) for j in range(len(self.probe.grids))]
        return np.concatenate(shuffled) - self.own

    def all_curves(self, j: int) -> np.ndarray:
        """(points and then extras, rows, outputs)."""
        if j not in self._measured:
            grid = self.probe.grids[j]
            found = self._outputs([j], self._grid_rows[: len(grid.all_points), None])
            ends = np.cumsum([len(grid.points), *map(len, grid.extras.values())])
            at_points, *at_extras = np.split(found, ends[:-1])
            means = [each.mean(axis=0, keepdims=True) for each in at_extras]
            self._measured[j] = np.concatenate([at_points, *means])
        return self._measured[j]

    def _outputs(self, columns: Sequence[int], donors: Tensor) -> np.ndarray:
        """The rows' outputs with `columns` taken from each donor: (donors, rows, outputs)."""
        subject = self.subject
        n_rows = len(self._rows)
        outputs = [np.zeros((0, n_rows, subject.task.n_outputs))]
        with torch.no_grad(), cpu_by_default(), one_thread():
            is_replaced = subject.reference.tensor(np.isin(self._column_of_input, columns))
            is_replaced = subject.model.to_units(is_replaced)
            size = max(1, BLOCK_ELEMENTS // self._rows.numel())
            for start in range(0, len(donors), size):
                points = torch.where(is_replaced, donors[start : start + size], self._rows)
                found = subject.all_outputs(points.flatten(0, 1))
                if self.is_against_mean_class:
                    found = logsigmoid(found) - logsigmoid(found).mean(dim=1, keepdim=True)
                outputs.append(found.unflatten(0, (-1, n_rows)).cpu().double().numpy())
        return np.concatenate(outputs)


def as_label(value: Label) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.{MOST_DIGITS}g}"
    return str(value).removesuffix(" 00:00:00")


def _level_grid(codec: Codec, j: int, groups: np.ndarray | None, n_levels: int) -> Grid:
    """The commonest levels, in their own order if they have one."""
    values = codec.values[j]
    reader = codec.readers.get(j)
    codes = codec.background[:, j].astype(int)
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
    reference = int(shares[named].argmax()) if len(named) else 0
    shares = np.append(shares[named], extra_shares)
    return Grid(named.astype(float), cells, extras, shares, is_category=True, reference=reference)


def _number_grid(
    codec: Codec, j: int, groups: np.ndarray | None, n_points: int, with_median: bool
) -> Grid:
    column = codec.background[:, j]
    is_missing = np.isnan(column)
    numbers = column[~is_missing]
    people = None if groups is None else groups[~is_missing]
    points = _shared_points(numbers, people, n_points, with_median) if len(numbers) else numbers
    shares = np.zeros(0)
    reference = 0
    if len(points):
        reference = int(nearest(points, _median(numbers)))
        shares = np.bincount(nearest(points, numbers), minlength=len(points)) / len(column)
    values = points.tolist()
    if j in codec.times and len(points):
        values = _times(points, codec.times[j], codec.like[j]).tolist()
    extras, extra_shares = _extras({MISSING: is_missing}, column, groups)
    shares = np.append(shares, extra_shares)
    return Grid(points, values, extras, shares, is_category=False, reference=reference)


def _median(numbers: np.ndarray) -> np.ndarray:
    """One of the numbers, since nothing may lie between two of them."""
    return np.quantile(numbers, 0.5, method="lower")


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
    """For each extra whose `rows` hold enough people: some of its cells, and its share."""
    extras = {}
    for name, is_inside in rows.items():
        if count_people(np.where(is_inside, 0, -1), 1, groups)[0] >= MIN_PEOPLE:
            cells = np.sort(column[is_inside]).astype(float)
            size = 1 if name == MISSING else min(N_OTHER_LEVELS, len(cells))
            extras[name] = cells[((np.arange(size) + 0.5) / size * len(cells)).astype(int)]
    return extras, np.array([rows[name].mean() for name in extras])


def _shared_points(
    numbers: np.ndarray, groups: np.ndarray | None, n_points: int, with_median: bool
) -> np.ndarray:
    """Points that many people have, or lie near. A rare value gives way to a mean of several."""
    distinct, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    is_rare = count_people(codes, len(distinct), groups) < MIN_PEOPLE
    chosen = _spread_out(distinct, counts / len(numbers), n_points)
    if with_median:
        middle = distinct.searchsorted(_median(numbers))
        chosen[nearest(chosen, middle)] = middle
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
