"""LIME's view of a table: each column falls into a cell, which is a quartile or a category."""

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._statistics import N_BINS
from sklearn_pear.explainers._draws import draw_uniform
from sklearn_pear.explainers._reference import Reference

# A number's cells are its quartile bins and then "missing". One-hot levels count from 1, and
# cell 0 stands for none of them, such as the level that an encoder dropped.
MISSING_CELL = N_BINS
POOL_ELEMENTS = 2**18  # samples are built this many inputs at a time


class Cells:
    """Finds the cells of rows, and draws rows the way the lime package does."""

    def __init__(self, reference: Reference, zero_tied_minimum: bool) -> None:
        self.reference = reference
        layout = reference.layout
        population = reference.population
        self.on_cell = _on_cells(reference)
        self.shares = _cell_shares(reference, self.on_cell)  # (columns, cells)

        edges = population["edges"]
        mean = population["bin_mean"]
        std = population["bin_std"]
        safe_std = np.where(std > 0, std, 1)
        first = ndtr((edges[:, :-1] - mean) / safe_std)
        width = ndtr((edges[:, 1:] - mean) / safe_std) - first
        if zero_tied_minimum:
            tied = (edges[:, 0] == edges[:, 1]) & (edges[:, 0] < edges[:, -1])
            mean = np.column_stack([np.where(tied, layout.origin, mean[:, 0]), mean[:, 1:]])
        # A truncated normal per input and cell: mean, std, and its interval of probability.
        tables = np.zeros((len(edges), N_BINS + 1, 4))
        tables[:, :N_BINS] = np.stack([mean, std, first, width], axis=2)
        tables[:, MISSING_CELL, 0] = layout.fill

        tensor = reference.tensor
        self._normals = tensor(tables.reshape(-1, 4))
        self._offsets = tensor(np.arange(len(edges)) * (N_BINS + 1))
        self._quartiles = tensor(edges[:, 1:-1])
        cumulative = self.shares.cumsum(axis=1)
        self._cumulative = tensor(cumulative / cumulative[:, -1:])
        self._on_cell = tensor(self.on_cell)
        # The cells that can be drawn, numbered through all the columns.
        column, cell = np.nonzero(self.shares)
        self.n_cells = len(cell)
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
        cells = reference.cache.get(key)
        if not isinstance(cells, cls):
            cells = cls(reference, zero_tied_minimum)
            reference.cache[key] = cells
        return cells

    @property
    def tables(self) -> list[Tensor]:
        """All that `draw` and `values` read."""
        kinds = [self._on_cell, self._is_value, self._is_code, self.reference.column]
        return [self._normals, self._cumulative, self.reference.low, self.reference.span, *kinds]

    def locate(self, X: Tensor) -> Tensor:
        """The cell of each column: (rows, columns)."""
        reference = self.reference
        bins = (X[..., None] > self._quartiles).sum(dim=2).masked_fill(X.isnan(), MISSING_CELL)
        if reference.is_plain:
            return bins
        by_input = torch.where(self._is_value, bins, self._on_cell * reference.is_on(X))
        by_input = torch.where(self._is_code, X.nan_to_num().long(), by_input)
        # In floats, because MPS has no maximum of 64-bit integers before macOS 15.
        cells = by_input.new_zeros(len(X), reference.n_columns, dtype=torch.float32)
        columns = reference.column.expand_as(X)
        return cells.scatter_reduce(1, columns, by_input.float(), "amax").long()

    def own_shares(self, X: Tensor) -> Tensor:
        """The share of the background that lies in the row's own cell: (rows, columns)."""
        last_cell = len(self._share_table) - 1
        return self._share_table.gather(0, self.locate(X).clamp(max=last_cell))

    def draw(self, n_rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Independent columns: their cells, and a share that places each value in its cell."""
        uniform = draw_uniform((2, self.reference.n_columns, n_rows), generator)
        choice, within = uniform.to(self._normals)
        return torch.searchsorted(self._cumulative, choice, right=True).T, within.T

    def values(self, cells: Tensor, within: Tensor) -> Tensor:
        """From some of those rows to (rows, inputs)."""
        reference = self.reference
        n_rows = len(cells)
        by_input = cells.index_select(1, reference.column)
        index = (by_input.clamp(max=MISSING_CELL) + self._offsets).flatten()
        normals = self._normals.index_select(0, index).view(n_rows, -1, 4)
        mean, std, first, width = normals.unbind(dim=2)
        probability = first + width * within.index_select(1, reference.column)
        numbers = mean + std * 2**0.5 * (2 * probability.clamp(1e-6, 1 - 1e-6) - 1).erfinv()
        return self.assemble(by_input, numbers)

    def indicators(self, cells: Tensor) -> Tensor:
        """From (rows, columns) to (rows, n_cells)."""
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


def _on_cells(reference: Reference) -> np.ndarray:
    """Per input, the cell in which a level or a flag is on."""
    layout = reference.layout
    on_cell = np.full(len(layout.role), MISSING_CELL)
    is_level = layout.role == Role.LEVEL
    for column in np.unique(layout.column[is_level]):
        levels = is_level & (layout.column == column)
        on_cell[levels] = 1 + np.arange(levels.sum())
    return on_cell


def _cell_shares(reference: Reference, on_cell: np.ndarray) -> np.ndarray:
    layout = reference.layout
    population = reference.population
    codes = population.get("code_share", np.zeros((len(on_cell), 0)))
    shares = np.zeros((reference.n_columns, max(on_cell.max(), MISSING_CELL, codes.shape[1]) + 1))
    edges = reference.training["edges"]
    span = np.ptp(edges, axis=1)
    on_share = np.clip((population["mean"] - edges[:, 0]) / np.where(span > 0, span, np.inf), 0, 1)
    for position in np.argsort(layout.role, kind="stable").tolist():
        row = shares[layout.column[position]]
        role = int(layout.role[position])
        if role == Role.VALUE:
            row[:N_BINS] = population["bin_share"][position]
            row[MISSING_CELL] = population["missing_share"][position]
        elif role == Role.MISSING:
            row[:N_BINS] *= (1 - on_share[position]) / max(row[:N_BINS].sum(), 1e-300)
            row[MISSING_CELL] = on_share[position]
        elif role == Role.LEVEL:
            row[on_cell[position]] = on_share[position]
        else:
            row[: codes.shape[1]] = codes[position]
    shares[:, 0] += np.maximum(1 - shares.sum(axis=1), 0).round(9)
    return shares
