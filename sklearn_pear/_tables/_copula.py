"""Made-up rows: evenly spaced quantiles of each column, paired as a Gaussian copula pairs them.

Of the real rows, only each column's distribution and the correlations of their ranks go in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._rarity import MIN_PEOPLE, Amounts, count_people
from sklearn_pear._tables._statistics import sample_rows

# The correlations come from at most this many rows, or cells.
MAX_ROWS = 3000
MAX_CELLS = 500_000
MAX_CORRECTED = 300  # variables; the correction for ties takes cubic time
MIN_STRENGTH = 4  # standard errors, which a correlation must reach to be corrected
SQRT_TWO_PI = (2 * np.pi) ** 0.5


@dataclass(frozen=True)
class Population:
    """The training rows."""

    matrix: np.ndarray  # as the schema reads them
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def column(self, j: int) -> np.ndarray:
        return self.matrix[:, j].astype(np.float64)


@dataclass(frozen=True)
class _Gap:
    """A number is `fill` in the rows whose `column` is `on`."""

    column: int
    on: float
    fill: float


@dataclass(frozen=True)
class _Variable:
    """A column, or several that are drawn as one."""

    columns: list[int]
    values: np.ndarray  # (values, columns), from the lowest rank
    cumulative: np.ndarray  # the share of the rows up to and with each value
    scores: np.ndarray  # of each sampled row, the mean of a normal variable over its value's share
    gap: _Gap | None = None

    def quantiles(self, size: int) -> np.ndarray:
        return self.values[np.searchsorted(self.cumulative, (np.arange(size) + 0.5) / size)]


class Copula:
    """Draws tables like the population's, in the form in which the schema reads one."""

    def __init__(self, inputs: Inputs, population: Population, seed: int) -> None:
        n_rows, self._n_columns = population.matrix.shape
        self._inputs = inputs
        self._population = population
        size = int(np.clip(MAX_CELLS // self._n_columns, 100, MAX_ROWS))
        self._sample = sample_rows(n_rows, size, seed, population.weights)
        # The flags of gaps come first, since they say how many values a number needs.
        self._variables = sorted(self._find_variables(), key=lambda each: each.gap is not None)

    def draw(self, n_tables: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """(tables, rows, columns). The tables differ only in how their cells are paired."""
        # Each column has a second one, for a flag of its gaps.
        tables = np.full((n_tables, size, 2 * self._n_columns), np.nan)
        if not self._variables:
            return tables[..., : self._n_columns]
        latents = self._draw_latents(n_tables, size, rng)
        for variable, latent in zip(self._variables, latents, strict=True):
            if gap := variable.gap:
                is_gap = tables[..., gap.column] == gap.on
                n_gaps = int(is_gap[0].sum())
                fills = np.full((n_gaps, 1), gap.fill)
                cells = np.vstack([variable.quantiles(size - n_gaps), fills])
                latent = np.where(is_gap, np.inf, latent)
            else:
                cells = variable.quantiles(size)
            tables[..., variable.columns] = cells[latent.argsort(axis=1).argsort(axis=1)]
        return tables[..., : self._n_columns]

    def _draw_latents(self, n_tables: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """(variables, tables, rows), with the correlations of the normal scores."""
        scores = np.column_stack([each.scores for each in self._variables])
        is_flat = np.ptp(scores, axis=0) == 0
        factor = scores - scores.mean(axis=0)
        if len(self._variables) <= MAX_CORRECTED:
            factor = _root(_latent_correlations(factor, self._count_sampled_people()))
        noise = rng.normal(size=(n_tables, size, len(factor)))
        if size > len(factor):  # the noise can then be rid of its own chance correlations
            left, _, right = np.linalg.svd(noise - noise.mean(axis=1, keepdims=True), False)
            noise = left @ right
        latents = np.moveaxis(noise @ factor, 2, 0)
        latents[is_flat] = rng.normal(size=(np.count_nonzero(is_flat), n_tables, size))
        return latents

    def _count_sampled_people(self) -> float:
        """Kish's effective number, since a heavy row or a group is in the sample many times."""
        groups = self._population.groups
        counts = np.bincount(self._sample if groups is None else groups[self._sample])
        return counts.sum() ** 2 / np.square(counts).sum()

    def _find_variables(self) -> Iterator[_Variable]:
        encoder = self._inputs.encoder
        blocks = _one_hot_blocks(self._population, (encoder.n_levels == 0) & ~encoder.constant)
        yield from map(self._one_hot, blocks)
        is_left = ~encoder.empty
        is_left[[j for block in blocks for j in block]] = False
        filled = _filled_gaps(self._inputs, self._population)
        for j in np.flatnonzero(is_left).tolist():
            column = self._population.column(j)
            if n_levels := encoder.n_levels[j]:
                values = np.append(np.arange(n_levels), np.nan)[:, None]
                yield self._category([j], values, np.nan_to_num(column, nan=n_levels).astype(int))
            elif encoder.flagged[j]:
                gap = _Gap(self._n_columns + j, 1, np.nan)
                yield self._variable([gap.column], np.array([[0], [1]]), 1 * np.isnan(column))
                yield replace(self._number(j, column), gap=gap)
            elif j in filled:
                column[self._population.column(filled[j].column) == filled[j].on] = np.nan
                yield replace(self._number(j, column), gap=filled[j])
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
        centred = (targets - np.average(targets, axis=0, weights=weights)) * weights[:, None]
        totals = np.column_stack([np.bincount(codes, each, len(values)) for each in centred.T])
        sizes = np.bincount(codes, weights, len(values)).clip(1e-300)[:, None]
        direction = np.linalg.svd(totals / np.sqrt(sizes), full_matrices=False)[2][0]
        direction *= np.sign(direction[np.argmax(abs(direction) > 1e-3)])
        order = np.argsort((totals / sizes) @ direction, kind="stable")
        return self._variable(columns, values[order], np.argsort(order)[codes])

    def _variable(self, columns: list[int], values: np.ndarray, codes: np.ndarray) -> _Variable:
        """`codes` are each row's place among the values, or -1 for a gap."""
        sizes = np.bincount(codes + 1, self._population.weights, len(values) + 1)[1:]
        cumulative = np.cumsum(sizes) / sizes.sum()
        densities = np.exp(-(ndtri(np.append(0, cumulative).clip(0, 1)) ** 2) / 2) / SQRT_TWO_PI
        means = -np.diff(densities) / (sizes / sizes.sum()).clip(1e-9)
        scores = np.append(means, 0)
        return _Variable(columns, values, cumulative, scores[codes[self._sample]])


def _latent_correlations(centred: np.ndarray, n_people: float) -> np.ndarray:
    """Ties and gaps weaken a correlation, by the factor by which they shrink the scores' spread.

    Without the correction, made-up rows would lose that a second time.
    """
    spread = centred.std(axis=0).clip(1e-9)
    spreads = np.outer(spread, spread)
    correlations = centred.T @ centred / len(centred) / spreads
    is_clear = np.abs(correlations) * n_people**0.5 > MIN_STRENGTH
    return np.where(is_clear, correlations / spreads, correlations).clip(-1, 1)


def _root(matrix: np.ndarray) -> np.ndarray:
    """The symmetric square root of the nearest matrix that has one."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0)) @ vectors.T


def _one_hot_blocks(population: Population, is_number: np.ndarray) -> list[list[int]]:
    """Runs of two-valued columns of which no row has two on, as an encoder before us makes them."""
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


def _filled_gaps(inputs: Inputs, population: Population) -> dict[int, _Gap]:
    """By column, the flag with which an imputer before us marks the cells that it filled."""
    column_of = inputs.encoder.layout.column
    gaps = {}
    for number, flag in inputs.unfilled:
        j = int(column_of[number])
        flags = population.column(column_of[flag])
        is_on = flags == flags.max()
        fills = np.unique(population.column(j)[is_on])
        n_people = count_people(1 * is_on, 2, population.groups)[1]
        if len(fills) == 1 and n_people >= MIN_PEOPLE and not is_on.all():
            gaps[j] = _Gap(int(column_of[flag]), flags.max(), fills[0])
    return gaps
