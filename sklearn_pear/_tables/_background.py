"""The synthetic background, which a model saves for SHAP to compare with. It holds nobody's row.

Its columns are evenly spaced quantiles of the real ones, paired by a Gaussian copula. So of the
real rows, only each column's distribution and the correlations of their ranks go in.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._rarity import MIN_PEOPLE, Amounts, count_people
from sklearn_pear._tables._statistics import (
    effective_rows,
    level_means,
    level_sums,
    main_direction,
    moments,
    sample_rows,
)

# The best of several tables is kept. These bound their number, and the time to predict them.
_MAX_TABLES = 30
_DRAWN_ROWS = 3000
_DRAWN_CELLS = 2_000_000
_PREDICTED_ROWS = 20_000  # of the real ones, which is enough for their mean and quantiles
# The mean prediction may miss that of the real rows by this share of their spread.
_TOLERANCE = 0.01
# One row in 25 may be exchanged to meet it. More would distort the columns' distributions.
_ROWS_PER_EXCHANGE = 25
_EXCHANGEABLE_ROWS = 100
# The correlations come from at most this many rows, or cells, which gives them to about 0.02.
_MAX_ROWS = 3000
_MAX_CELLS = 500_000
_MAX_CORRECTED = 300  # variables; the correction for ties takes cubic time
_MIN_STRENGTH = 4  # standard errors; correcting a weaker correlation would only enlarge its noise

Predict = Callable[[np.ndarray], np.ndarray]  # from rows as the schema reads them


@dataclass(frozen=True)
class Population:
    """The training rows."""

    matrix: np.ndarray  # as the schema reads them
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def column(self, j: int) -> np.ndarray:
        return self.matrix[:, j].astype(np.float64)


def make_background(
    inputs: Inputs, population: Population, size: int, seed: int, predict: Predict
) -> np.ndarray:
    """Encoded rows, whose predictions are spread like those of the real rows."""
    n_rows = len(population.matrix)
    n_inputs = len(inputs.encoder.mean)
    if population.weights is None:
        size = min(size, n_rows)
    if not size or n_rows < MIN_PEOPLE:
        return np.zeros((0, n_inputs))
    rng = np.random.default_rng(seed)
    copula = _Copula(inputs, population, seed)
    n_tables = max(1, min(_DRAWN_ROWS, _MAX_TABLES * size, _DRAWN_CELLS // n_inputs) // size)
    rows = copula.draw(n_tables, size, rng).reshape(n_tables * size, -1)
    found, wanted = _standard_predictions(predict, rows, population, size, seed)
    encoded = inputs.encoder.transform(rows)

    tables = np.sort(found.reshape(n_tables, size, -1), axis=1)
    best = np.square(tables - wanted).mean(axis=(1, 2)).argmin()
    chosen = np.arange(best * size, (best + 1) * size)
    std = inputs.statistics["std"]
    return encoded[_match_mean_prediction(chosen, found, encoded / np.where(std > 0, std, np.inf))]


def is_first_population(inputs: Inputs, population: Population) -> bool:
    """Whether these rows are, by the mean of every input, the ones that the first fit described."""
    statistics = inputs.statistics
    columns = inputs.encoder.inputs(population.matrix)
    for column, mean, std in zip(columns, statistics["mean"], statistics["std"], strict=True):
        miss = np.average(np.nan_to_num(column - mean), weights=population.weights)
        if abs(miss) > std / 10 + 1e-9:
            return False
    return True


def _standard_predictions(
    predict: Predict, rows: np.ndarray, population: Population, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The synthetic rows' predictions and `size` quantiles of the real rows', standardised."""
    matrix = population.matrix
    weights = population.weights
    if len(matrix) > _PREDICTED_ROWS:
        matrix = matrix[sample_rows(len(matrix), _PREDICTED_ROWS, seed, weights)]
        weights = None
    real = predict(matrix)
    levels = (np.arange(size) + 0.5) / size
    quantiles = np.quantile(real, levels, axis=0, weights=weights, method="inverted_cdf")
    mean, std = np.transpose([moments(output, weights) for output in real.T])
    spread = np.where(std > 0, std, np.inf)
    return (predict(rows) - mean) / spread, (quantiles - mean) / spread


def _match_mean_prediction(
    chosen: np.ndarray, predictions: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Exchange a few of the chosen rows for similar ones, until their mean prediction is near zero.

    Quantiles alone miss it where a rare value has a large effect.
    """
    chosen = chosen.copy()
    allowed = _TOLERANCE**2 * predictions.shape[1]
    for _ in range(min(len(chosen), _EXCHANGEABLE_ROWS) // _ROWS_PER_EXCHANGE):
        miss = predictions[chosen].mean(axis=0)
        before = np.square(miss).sum()
        if before <= allowed:
            break
        leaving = chosen[:_EXCHANGEABLE_ROWS]
        shares = predictions / len(chosen)
        after = cdist(shares[leaving] - miss, shares, "sqeuclidean")
        # Of the exchanges that do nearly as well as the best, the one that changes the row least.
        is_good = after <= max(allowed, 0.8 * after.min() + 0.2 * before)
        if not is_good.any():
            break
        distances = np.where(is_good, cdist(points[leaving], points, "sqeuclidean"), np.inf)
        place, newcomer = np.unravel_index(distances.argmin(), distances.shape)
        chosen[place] = newcomer
    return chosen


@dataclass(frozen=True)
class _Missing:
    """A number's missing values: it is `fill` in the rows whose `column` equals `on`."""

    column: int
    on: float
    fill: float


@dataclass(frozen=True)
class _Variable:
    """A column, or several that are drawn as one."""

    columns: list[int]
    values: np.ndarray  # (values, columns), from the lowest rank
    cumulative: np.ndarray  # the share of the rows up to and with each value
    scores: np.ndarray  # by sampled row: the mean of a standard normal over its value's quantiles
    missing: _Missing | None = None

    def quantiles(self, size: int) -> np.ndarray:
        return self.values[np.searchsorted(self.cumulative, (np.arange(size) + 0.5) / size)]


class _Copula:
    """Draws tables like the population's, in the form in which the schema reads one."""

    def __init__(self, inputs: Inputs, population: Population, seed: int) -> None:
        n_rows, self._n_columns = population.matrix.shape
        self._inputs = inputs
        self._population = population
        size = int(np.clip(_MAX_CELLS // self._n_columns, 100, _MAX_ROWS))
        self._sample = sample_rows(n_rows, size, seed, population.weights)
        # The flags of missing values come first, since they say how many values a number needs.
        self._variables = sorted(self._find_variables(), key=lambda each: each.missing is not None)

    def draw(self, n_tables: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """(tables, rows, columns). The tables differ only in how their cells are paired."""
        # Each column has a second one, for a flag of its missing values.
        tables = np.full((n_tables, size, 2 * self._n_columns), np.nan)
        if not self._variables:
            return tables[..., : self._n_columns]
        latents = self._draw_latents(n_tables, size, rng)
        for variable, latent in zip(self._variables, latents, strict=True):
            if missing := variable.missing:
                is_missing = tables[..., missing.column] == missing.on
                n_missing = int(is_missing[0].sum())
                fills = np.full((n_missing, 1), missing.fill)
                cells = np.vstack([variable.quantiles(size - n_missing), fills])
                latent = np.where(is_missing, np.inf, latent)
            else:
                cells = variable.quantiles(size)
            tables[..., variable.columns] = cells[latent.argsort(axis=1).argsort(axis=1)]
        return tables[..., : self._n_columns]

    def _draw_latents(self, n_tables: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """(variables, tables, rows), with the correlations of the normal scores."""
        scores = np.column_stack([each.scores for each in self._variables])
        is_flat = np.ptp(scores, axis=0) == 0
        factor = scores - scores.mean(axis=0)
        if len(self._variables) <= _MAX_CORRECTED:
            factor = _root(_latent_correlations(factor, self._count_sampled_people()))
        noise = rng.normal(size=(n_tables, size, len(factor)))
        if size > len(factor):  # whiten the noise, which removes its chance correlations
            left, _, right = np.linalg.svd(noise - noise.mean(axis=1, keepdims=True), False)
            noise = left @ right
        latents = np.moveaxis(noise @ factor, 2, 0)
        latents[is_flat] = rng.normal(size=(np.count_nonzero(is_flat), n_tables, size))
        return latents

    def _count_sampled_people(self) -> float:
        """Kish's effective number, since a heavy row or a group is in the sample many times."""
        groups = self._population.groups
        return effective_rows(np.bincount(self._sample if groups is None else groups[self._sample]))

    def _find_variables(self) -> Iterator[_Variable]:
        encoder = self._inputs.encoder
        blocks = _one_hot_blocks(self._population, (encoder.n_levels == 0) & ~encoder.constant)
        yield from map(self._one_hot, blocks)
        is_left = ~encoder.empty
        is_left[[j for block in blocks for j in block]] = False
        filled = _imputed_columns(self._inputs, self._population)
        for j in np.flatnonzero(is_left).tolist():
            column = self._population.column(j)
            if n_levels := encoder.n_levels[j]:
                values = np.append(np.arange(n_levels), np.nan)[:, None]
                yield self._category([j], values, np.nan_to_num(column, nan=n_levels).astype(int))
            elif encoder.flagged[j]:
                missing = _Missing(self._n_columns + j, 1, np.nan)
                yield self._variable([missing.column], np.array([[0], [1]]), 1 * np.isnan(column))
                yield replace(self._number(j, column), missing=missing)
            elif j in filled:
                column[self._population.column(filled[j].column) == filled[j].on] = np.nan
                yield replace(self._number(j, column), missing=filled[j])
            else:
                yield self._number(j, column)

    def _number(self, j: int, column: np.ndarray) -> _Variable:
        amounts = Amounts(column, self._population.groups)
        return self._variable([j], amounts.blurred()[:, None], amounts.codes)

    def _one_hot(self, block: list[int]) -> _Variable:
        """Code 0 is for the rows in which no column of the block is on."""
        cells = self._population.matrix[:, block]
        low = cells.min(axis=0)
        high = cells.max(axis=0)
        values = np.where(np.eye(len(block) + 1, len(block), -1), high, low)
        is_on = cells == high
        return self._category(block, values, is_on.any(axis=1) * (1 + is_on.argmax(axis=1)))

    def _category(self, columns: list[int], values: np.ndarray, codes: np.ndarray) -> _Variable:
        """Levels rank by their mean target, along the direction in which they differ most."""
        targets = self._population.targets
        weights = self._population.weights
        weights = np.ones(len(codes)) if weights is None else weights
        centred = targets - np.average(targets, axis=0, weights=weights)
        sums = level_sums(codes, len(values), centred, weights)
        tiny = np.finfo(float).tiny  # a level without rows gets the average
        order = np.argsort(level_means(sums, tiny) @ main_direction(sums, tiny), kind="stable")
        return self._variable(columns, values[order], np.argsort(order)[codes])

    def _variable(self, columns: list[int], values: np.ndarray, codes: np.ndarray) -> _Variable:
        """`codes` are each row's place among the values, or -1 for a missing value."""
        sizes = np.bincount(codes + 1, self._population.weights, len(values) + 1)[1:]
        cumulative = np.cumsum(sizes) / sizes.sum()
        cuts = ndtri(np.append(0, cumulative).clip(0, 1))
        densities = np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
        means = -np.diff(densities) / (sizes / sizes.sum()).clip(1e-9)
        scores = np.append(means, 0)
        return _Variable(columns, values, cumulative, scores[codes[self._sample]])


def _latent_correlations(centred: np.ndarray, n_people: float) -> np.ndarray:
    """The correlations of normal scores, corrected for the attenuation by ties: r / (s_i s_j).

    Ties and missing values shrink a score's spread s below 1, and its correlations with it. The
    synthetic rows have the same ties, and without the correction would lose that a second time.
    """
    spread = centred.std(axis=0).clip(1e-9)
    spreads = np.outer(spread, spread)
    correlations = centred.T @ centred / len(centred) / spreads
    is_clear = np.abs(correlations) * n_people**0.5 > _MIN_STRENGTH
    return np.where(is_clear, correlations / spreads, correlations).clip(-1, 1)


def _root(matrix: np.ndarray) -> np.ndarray:
    """The symmetric square root of the nearest matrix that has one."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0)) @ vectors.T


def _one_hot_blocks(population: Population, is_number: np.ndarray) -> list[list[int]]:
    """Runs of two-valued columns of which no row has two on, as a one-hot encoder makes them."""
    blocks: list[list[int]] = [[]]
    is_taken = np.zeros(len(population.matrix), dtype=bool)
    for j in np.flatnonzero(is_number).tolist():
        column = population.column(j)
        is_on = column == column.max()
        is_flag = (is_on | (column == column.min())).all()
        if not is_flag or (is_on & is_taken).any():
            blocks.append([])
            is_taken[:] = False
        if is_flag:
            blocks[-1].append(j)
            is_taken |= is_on
    return [block for block in blocks if len(block) > 1]


def _imputed_columns(inputs: Inputs, population: Population) -> dict[int, _Missing]:
    """By column, the flag with which an earlier imputer marks the cells that it filled."""
    column_of = inputs.encoder.layout.column
    flagged = {}
    for number, flag in inputs.unfilled:
        j = int(column_of[number])
        flags = population.column(column_of[flag])
        is_on = flags == flags.max()
        fills = np.unique(population.column(j)[is_on])
        n_people = count_people(1 * is_on, 2, population.groups)[1]
        if len(fills) == 1 and n_people >= MIN_PEOPLE and not is_on.all():
            flagged[j] = _Missing(int(column_of[flag]), flags.max(), fills[0])
    return flagged
