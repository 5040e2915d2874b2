"""Runs the real shap and lime packages on any table, and leaves NumPy's global generator alone."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Generator, Tensor

from sklearn_pear._tables._statistics import N_BINS
from sklearn_pear.explainers._cells import POOL_ELEMENTS, Cells
from sklearn_pear.explainers._function import BLOCK_ELEMENTS, ExplainedFunction
from sklearn_pear.explainers._numerics import draw_seed
from sklearn_pear.explainers._reference import Reference

PACKAGE_EXACT_COLUMNS = 12  # 4,096 subsets; the package itself switches to permutations near here
# lime fails on NaN, so a missing number travels as a fifth bin above any real value.
MISSING_EDGE = 1e100


def run_shap_package(
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    background: Tensor,
    generator: Generator,
    method: str,
    n_samples: int | None,
) -> Tensor:
    import shap

    d = reference.n_columns
    exact = method == "exact" or d == 1 or (method == "auto" and d <= PACKAGE_EXACT_COLUMNS)
    if method == "kernel" and not exact:
        raise ValueError(
            "shap's KernelExplainer draws from NumPy's global generator, so it is not offered; "
            "use method='exact' or 'permutation', or backend='torch'."
        )
    # shap mixes row numbers, not values, so text, NaN and one-hot groups need no special case.
    numbers = np.repeat(np.arange(1.0, len(background) + 1)[:, None], d, axis=1)
    masker = shap.maskers.Independent(numbers, max_samples=len(numbers))
    seed = draw_seed(generator)
    n_orders = n_samples or max(2, 500 // (2 * d + 1))
    values = []
    for rows, part in function.blocks(BLOCK_ELEMENTS):
        predict = partial(_predict_mixture, part, reference, torch.cat([X[rows], background]))
        if exact:
            explainer = shap.ExactExplainer(predict, masker)
            values.append(explainer(np.zeros((1, d)), max_evals=2**d + 1, silent=True).values[0])
        else:
            model = shap.utils.MaskedModel(predict, masker, shap.links.identity, False, np.zeros(d))
            values.append(_shap_permutations(model, d, n_orders, seed))
    return reference.tensor(np.array(values, dtype=np.float64))


def _predict_mixture(
    function: ExplainedFunction, reference: Reference, source: Tensor, numbers: np.ndarray
) -> np.ndarray:
    """`numbers` (points, columns) say which row of `source` each cell comes from."""
    index = reference.tensor(numbers.astype(np.int64))
    blocks = index.split(max(1, BLOCK_ELEMENTS // source.shape[1]))
    outputs = [function(source.gather(0, block[:, reference.column])[None])[0] for block in blocks]
    return torch.cat(outputs).cpu().double().numpy()


def _shap_permutations(model: Any, d: int, n_orders: int, seed: int) -> np.ndarray:
    """What shap's PermutationExplainer gets from a MaskedModel. It would reseed NumPy globally."""
    rng = np.random.default_rng(seed)
    values = np.zeros(d)
    for _ in range(n_orders):
        order = rng.permutation(d)
        flips = np.concatenate([[model.delta_mask_noop_value], order, order])
        gains = np.diff(model(flips, zero_index=0))
        values[order] += gains[:d] - gains[d:]
    return values / (2 * n_orders)


def run_lime_package(
    function: ExplainedFunction, X: Tensor, cells: Cells, n_samples: int, generator: Generator
) -> Tensor:
    from lime.lime_tabular import LimeTabularExplainer

    table = _LimeTable(cells)
    compact = table.compact(X)
    statistics = table.statistics()
    seed = draw_seed(generator)
    own_cells = cells.locate(X).tolist()
    values = np.zeros(compact.shape)
    for rows, part in function.blocks(BLOCK_ELEMENTS):
        # A new explainer per row, because each one carries its random state on. The row's cells
        # enter the seed, so that rows get samples of their own, as they do from a user's explainer.
        explainer = LimeTabularExplainer(
            np.zeros((2, compact.shape[1])),
            mode="regression",
            categorical_features=table.categorical.tolist(),
            feature_selection="none",
            training_data_stats=statistics,
            random_state=np.random.RandomState([seed, *own_cells[rows.start]]),
        )
        explanation = explainer.explain_instance(
            compact[rows.start],
            partial(table.predict, part, X[rows]),
            num_features=compact.shape[1],
            num_samples=n_samples,
        )
        # In regression, entry 0 is negated; the pairs come sorted by size.
        for column, value in explanation.local_exp[1]:
            values[rows.start, column] = value
    return cells.reference.tensor(values)


class _LimeTable:
    """The table as lime wants it: one input per column, a number or a category's code.

    Numbers are measured from the user's zero, on which lime's sampler depends. Flags and grades are
    declared as categories.
    """

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.reference = cells.reference
        layout = self.reference.layout
        # What each input is in each cell of a flag or a grade, or where it is missing.
        self.cell_values = np.zeros((len(layout.role), cells.missing_cell + 1))
        self.cell_values[:, -1] = layout.fill
        is_continuous = np.zeros(len(layout.role), dtype=bool)
        for position, bins in cells.bins.items():
            self.cell_values[position, : len(bins.mean)] = bins.mean
            is_continuous[position] = not bins.is_discrete
        value_inputs = np.flatnonzero(is_continuous)
        self.numeric, first = np.unique(layout.column[value_inputs], return_index=True)
        self.inputs = value_inputs[first]
        self.categorical = np.setdiff1d(np.arange(self.reference.n_columns), self.numeric)
        # A column may feed several inputs, each with a scale of its own.
        std = self.reference.training["std"]
        unit = np.ones(self.reference.n_columns)
        unit[self.numeric] = std[self.inputs]
        unit = unit[layout.column]
        self.gain = np.divide(std, unit, out=np.ones_like(std), where=unit > 0)

    def compact(self, X: Tensor) -> np.ndarray:
        table = self.cells.locate(X).cpu().double().numpy()
        numbers = (X.cpu().double().numpy() - self.reference.layout.origin)[:, self.inputs]
        missing = table[:, self.numeric] == self.cells.missing_cell
        table[:, self.numeric] = np.where(missing, 2 * MISSING_EDGE, numbers)
        return table

    def predict(self, function: ExplainedFunction, row: Tensor, table: np.ndarray) -> np.ndarray:
        """The first sample is the row itself."""
        n_chunks = 1 + len(table) * row.shape[1] // POOL_ELEMENTS
        chunks = np.array_split(table[1:], min(n_chunks, len(table) - 1))
        outputs = [function(points[None])[0] for points in chain([row], map(self._points, chunks))]
        return torch.cat(outputs).cpu().double().numpy()

    def _points(self, table: np.ndarray) -> Tensor:
        """The inverse of `compact`: the model's inputs for lime's samples."""
        layout = self.reference.layout
        tensor = self.reference.tensor
        missing_cell = self.cells.missing_cell
        cells = np.where(table > MISSING_EDGE, missing_cell, 0)
        cells[:, self.categorical] = table[:, self.categorical]
        cells = cells[:, layout.column]
        numbers = table[:, layout.column] * self.gain + layout.origin
        # lime samples 0 for a constant column.
        low, high = self.reference.population["edges"][:, [0, -1]].T
        numbers = np.where(low == high, low, numbers)
        by_cell = self.cell_values[np.arange(len(low)), cells.clip(max=missing_cell)]
        is_drawn = np.isin(layout.column, self.numeric) & (cells != missing_cell)
        return self.cells.assemble(tensor(cells), tensor(np.where(is_drawn, numbers, by_cell)))

    def statistics(self) -> dict[str, dict[int, ArrayLike]]:
        """lime's `training_data_stats`."""
        names = ("bins", "means", "stds", "mins", "maxs", "feature_values", "feature_frequencies")
        stats: dict[str, dict[int, ArrayLike]] = {name: {} for name in names}
        for column in self.categorical:
            stats["feature_values"][column] = np.arange(float(self.cells.shares.shape[1]))
            stats["feature_frequencies"][column] = self.cells.shares[column]
        for column, position in zip(self.numeric, self.inputs, strict=True):
            origin = self.reference.layout.origin[position]
            edges = self.cells.bins[position].edges - origin
            # lime merges equal quartiles, and with them the empty bins.
            quartiles, first = np.unique(edges[1:-1], return_index=True)
            shares, means, stds = self._quartiles(column, position)[:, [*first, N_BINS - 1]]
            stats["bins"][column] = [*quartiles, MISSING_EDGE]
            stats["means"][column] = [*(means - origin), 2 * MISSING_EDGE]
            stats["stds"][column] = [*(stds + 1e-11), MISSING_EDGE]
            stats["mins"][column] = [edges[0], *quartiles, 1.5 * MISSING_EDGE]
            stats["maxs"][column] = [*quartiles, edges[-1], 3 * MISSING_EDGE]
            shares = np.append(shares, self.cells.shares[column, self.cells.missing_cell])
            # Floats, because lime writes the row's own value into an array of this type.
            stats["feature_values"][column] = np.flatnonzero(shares).astype(float)
            stats["feature_frequencies"][column] = shares[shares > 0]
        return stats

    def _quartiles(self, column: int, position: int) -> np.ndarray:
        """The shares, means and stds of lime's own bins, none of which is for a tied maximum."""
        bins = self.cells.bins[position]
        shares = self.cells.shares[column, :N_BINS]
        if not bins.has_tied_maximum:
            return np.array([shares, bins.mean, bins.std])
        population = self.reference.population
        quartiles = np.zeros((3, N_BINS))
        quartiles[:, 0] = shares.sum(), population["mean"][position], population["std"][position]
        return quartiles
