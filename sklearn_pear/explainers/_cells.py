"""LIME's view of a table: each column falls into a cell, which is a quartile or a category."""

import numpy as np
import torch
from scipy.special import ndtr
from torch import Generator, Tensor
from torch.quasirandom import SobolEngine

from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._statistics import N_BINS
from sklearn_pear.explainers._number_bins import NumberBins, number_bins
from sklearn_pear.explainers._numerics import draw_seed, draw_uniform
from sklearn_pear.explainers._reference import Reference

POOL_ELEMENTS = 2**18  # samples are built this many inputs at a time, to bound the memory


class Cells:
    """Finds the cells of rows, and draws rows the way the lime package does.

    A number's cells are its bins and then `missing_cell`. One-hot levels count from 1, and cell 0
    stands for none of them, such as the level that an encoder dropped.
    """

    def __init__(self, reference: Reference, zero_tied_minimum: bool) -> None:
        self.reference = reference
        layout = reference.layout
        self.bins = number_bins(reference)
        self.missing_cell = max([N_BINS, *(len(each.share) for each in self.bins.values())])
        self.on_cell = self._on_cells()
        self.shares = self._cell_shares()

        n_inputs = len(layout.role)
        normals = np.zeros((n_inputs, self.missing_cell + 1, 4))
        normals[:, -1, 0] = layout.fill
        borders = np.full((n_inputs, self.missing_cell - 1), np.inf)
        tied_maxima = np.full(n_inputs, np.inf)
        for position, bins in self.bins.items():
            normals[position, : len(bins.share)] = _truncated_normals(bins)
            borders[position, : len(bins.share) - 1] = bins.edges[1:-1]
            if bins.has_tied_maximum:
                tied_maxima[position] = bins.edges[-1]
            if bins.has_tied_minimum and zero_tied_minimum:
                normals[position, 0, 0] = layout.origin[position]

        tensor = reference.tensor
        self._normals = tensor(normals.reshape(-1, 4))
        self._offsets = tensor(np.arange(n_inputs) * (self.missing_cell + 1))
        self._borders = tensor(borders)
        self._tied_maxima = tensor(tied_maxima)
        cumulative = self.shares.cumsum(axis=1)
        self._cumulative = tensor(cumulative / cumulative[:, -1:])
        self._on_cell = tensor(self.on_cell)
        # The cells that can be drawn, numbered through all the columns.
        column, cell = np.nonzero(self.shares)
        self._column = tensor(column)
        self._cell = tensor(cell)
        self._share = tensor(self.shares[column, cell])
        # The added last cell stands for every code that the background lacks.
        self._share_table = tensor(np.pad(self.shares, [(0, 0), (0, 1)]).T)
        self._is_value = reference.has(Role.VALUE)
        self._is_code = reference.has(Role.CODE)

    @classmethod
    def of(cls, reference: Reference, zero_tied_minimum: bool) -> "Cells":
        key = f"cells {zero_tied_minimum}"
        return reference.cached(key, lambda: cls(reference, zero_tied_minimum))

    @property
    def tables(self) -> list[Tensor]:
        """All the tensors that `draw` and `values` read."""
        kinds = [self._on_cell, self._is_value, self._is_code, self.reference.column]
        return [self._normals, self._cumulative, self.reference.low, self.reference.span, *kinds]

    def locate(self, X: Tensor) -> Tensor:
        """The cell of each column: (rows, columns)."""
        reference = self.reference
        bins = torch.searchsorted(self._borders, X.detach().T.contiguous()).T
        bins = bins.masked_fill(self._tied_maxima <= X, N_BINS - 1)
        bins = bins.masked_fill(X.isnan(), self.missing_cell)
        if reference.is_plain:
            return bins
        by_input = torch.where(self._is_value, bins, self._on_cell * reference.is_on(X))
        by_input = torch.where(self._is_code, X.nan_to_num().long(), by_input)
        # In floats, because MPS has no maximum of 64-bit integers before macOS 15.
        cells = by_input.new_zeros(len(X), reference.n_columns, dtype=torch.float32)
        columns = reference.column.expand_as(X)
        return cells.scatter_reduce(1, columns, by_input.float(), "amax").long()

    def shares_of(self, cells: Tensor) -> Tensor:
        """The share of the background that lies in each of these cells, (rows, columns)."""
        return self._share_table.gather(0, cells.clamp(max=len(self._share_table) - 1))

    def draw(self, n_rows: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Draw each column independently: its cell, and its quantile within that cell."""
        return self._at(draw_uniform((2, self.reference.n_columns, n_rows), generator))

    def draw_evenly(self, n_rows: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Like `draw`, from a scrambled Sobol sequence, which leaves far less to chance."""
        n_columns = self.reference.n_columns
        engine = SobolEngine(2 * n_columns, scramble=True, seed=draw_seed(generator))
        # The sequence has more digits than a float32, so its highest points round up to 1.
        uniform = engine.draw(n_rows, dtype=torch.float32).clamp(max=1 - 2**-24)
        return self._at(uniform.T.reshape(2, n_columns, n_rows))

    def _at(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """From uniform numbers (2, columns, rows) to what `draw` gives."""
        # In half precision a draw could round up to 1, which lies past the last cell.
        dtype = torch.promote_types(self._normals.dtype, torch.float32)
        choice, within = uniform.to(self._normals.device, dtype)
        cells = torch.searchsorted(self._cumulative.to(dtype), choice.contiguous(), right=True)
        return cells.T, within.T

    def values(self, cells: Tensor, within: Tensor) -> Tensor:
        """The model's inputs, (rows, inputs), for rows that `draw` gave."""
        reference = self.reference
        n_rows = len(cells)
        by_input = cells.index_select(1, reference.column)
        index = (by_input.clamp(max=self.missing_cell) + self._offsets).flatten()
        normals = self._normals.index_select(0, index).view(n_rows, -1, 4)
        mean, std, first, width = normals.to(within.dtype).unbind(dim=2)
        probability = first + width * within.index_select(1, reference.column)
        numbers = mean + std * 2**0.5 * (2 * probability.clamp(1e-6, 1 - 1e-6) - 1).erfinv()
        return self.assemble(by_input, numbers.to(normals.dtype))

    def indicators(self, cells: Tensor) -> Tensor:
        """From cells (rows, columns) to their one-hot form, (rows, cells that can be drawn)."""
        return (cells.index_select(1, self._column) == self._cell).to(self._share)

    def contrasts(self, effects: Tensor, cells: Tensor) -> Tensor:
        """Per column, the effect of a row's own cell less the mean effect of the others."""
        own = self.indicators(cells)
        others = (1 - own) * self._share
        zeros = own.new_zeros(cells.shape)
        rest = zeros.index_add(1, self._column, others).index_select(1, self._column)
        by_cell = effects * (own * rest - others) / rest.clamp(min=1e-9)
        return zeros.index_add(1, self._column, by_cell)

    def assemble(self, by_input: Tensor, numbers: Tensor) -> Tensor:
        """Rows with `numbers` in their numeric inputs and the rest set by their cells."""
        reference = self.reference
        if reference.is_plain:
            return numbers
        two_valued = reference.low + reference.span * (by_input == self._on_cell)
        discrete = torch.where(self._is_code, by_input.to(numbers.dtype), two_valued)
        return torch.where(self._is_value, numbers, discrete)

    def _on_cells(self) -> np.ndarray:
        """Per input, the cell in which a level or a flag is on."""
        layout = self.reference.layout
        on_cell = np.full(len(layout.role), self.missing_cell)
        is_level = layout.role == Role.LEVEL
        for column in np.unique(layout.column[is_level]):
            levels = is_level & (layout.column == column)
            on_cell[levels] = 1 + np.arange(levels.sum())
        return on_cell

    def _cell_shares(self) -> np.ndarray:
        """(columns, cells): the share of the population in each cell."""
        reference = self.reference
        layout = reference.layout
        population = reference.population
        missing = self.missing_cell
        codes = population.get("code_share", np.zeros((len(layout.role), 0)))
        width = max(self.on_cell.max(), missing, codes.shape[1]) + 1
        shares = np.zeros((reference.n_columns, width))
        edges = reference.training["edges"]
        span = np.ptp(edges, axis=1)
        on_share = (population["mean"] - edges[:, 0]) / np.where(span > 0, span, np.inf)
        on_share = on_share.clip(0, 1)
        for position in np.argsort(layout.role, kind="stable").tolist():
            row = shares[layout.column[position]]
            role = int(layout.role[position])
            if role == Role.VALUE:
                by_bin = self.bins[position].share
                row[: len(by_bin)] = by_bin
                row[missing] = population["missing_share"][position]
            elif role == Role.MISSING:
                row[:missing] *= (1 - on_share[position]) / max(row[:missing].sum(), 1e-300)
                row[missing] = on_share[position]
            elif role == Role.LEVEL:
                row[self.on_cell[position]] = on_share[position]
            else:
                row[: codes.shape[1]] = codes[position]
        shares[:, 0] += np.maximum(1 - shares.sum(axis=1), 0).round(9)
        return shares


def _truncated_normals(bins: NumberBins) -> np.ndarray:
    """Per bin: its mean, its std, and the start and the width of its interval of probability."""
    std = np.where(bins.std > 0, bins.std, 1)
    first = ndtr((bins.edges[:-1] - bins.mean) / std)
    width = ndtr((bins.edges[1:] - bins.mean) / std) - first
    return np.column_stack([bins.mean, bins.std, first, width])
