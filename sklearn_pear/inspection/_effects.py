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
from torch import Tensor

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reading import check_can_predict, codec_for
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import is_polars, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._threads import one_thread
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._function import BLOCK_ELEMENTS
from sklearn_pear.inspection._grids import Grid, level_grid, number_grid

PAIRED_COLUMNS = 15  # pairs grow with the square, so only the most important columns are paired
ROUNDING = 1e-6  # of the output's spread


def columns_for(model: Any, X: Any) -> Any:
    """X, or the part of a frame's columns that the model was fitted on, in their order."""
    names = list(getattr(unwrap(model).first, "feature_names_in_", ()))
    is_frame = isinstance(X, pd.DataFrame) or is_polars(X)
    return X[names] if names and is_frame and set(names) <= set(X.columns) else X


@dataclass(frozen=True)
class Probe:
    """The rows and the grids at which partial dependence is measured, shared by all models."""

    codec: Codec
    rows: np.ndarray  # a sample, in the codec's numbers
    partners: np.ndarray  # a permutation of them, by which a column is shuffled
    grids: list[Grid]

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        seed: int,
        *,
        groups: np.ndarray | None = None,
        n_rows: int = 300,
        n_points: int = 9,
        n_levels: int = 6,
    ) -> "Probe":
        """`groups` are numbered from 0. With them, a value must be shared by enough groups."""
        check_can_predict(estimator)
        codec = codec_for(estimator, X)
        matrix = codec.matrix[: codec.n_background]
        rows = matrix[sample_rows(len(matrix), n_rows, seed)]
        grids = [
            level_grid(codec, j, groups, n_levels)
            if j in codec.values
            else number_grid(codec, j, groups, n_points)
            for j in range(matrix.shape[1])
        ]
        return cls(codec, rows, np.random.default_rng(seed).permutation(len(rows)), grids)

    def effects_of(self, estimator: Any, output: str = "probability") -> "Effects":
        """The estimator may take only some of a frame's columns."""
        # After the sample come rows that hold each column's grid, so one encoding serves them all.
        grid_rows = np.tile(self.rows[0], (max(len(grid.all_points) for grid in self.grids), 1))
        for j, grid in enumerate(self.grids):
            grid_rows[: len(grid.all_points), j] = grid.all_points
        table = self.codec.decode(np.vstack([self.rows, grid_rows]))
        own = columns_for(estimator, table)
        positions = np.arange(len(self.grids))
        if own is not table:
            positions = pd.Index(table.columns).get_indexer(own.columns)
        background = Background(take_rows(own, slice(len(self.rows))))
        return Effects(self, prepare(estimator, own, output, background, "input"), positions)


class Effects:
    """One model's effects at a probe, for all of its classes or outputs. Each is computed once."""

    def __init__(self, probe: Probe, subject: ExplanationSubject, positions: np.ndarray) -> None:
        """`positions` gives the place of each of the subject's columns among the probe's."""
        self.probe = probe
        self.subject = subject
        self._column_of_input = positions[subject.columns[subject.reference.layout.column]]
        with torch.no_grad(), cpu_by_default(), one_thread():
            embedded = subject.model.embed(subject.encode(slice(None)))
        self._rows = embedded[: len(probe.rows)]
        self._grid_rows = embedded[len(probe.rows) :]
        self._partners = self._rows[subject.reference.tensor(probe.partners)]
        self._measured: dict[int, np.ndarray] = {}

    @cached_property
    def curves(self) -> list[np.ndarray]:
        """Per column: (grid points, rows, outputs)."""
        return [self._curves(j)[: len(grid.points)] for j, grid in enumerate(self.probe.grids)]

    @cached_property
    def spread(self) -> np.ndarray:
        """Per output, over the rows."""
        return self._own.std(axis=0) + 1e-300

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
        return self._curves(j)[: len(self.probe.grids[j].points), :, output].mean(axis=1)

    def span(self, j: int, output: int) -> float:
        curve = self.mean_curve(j, output)
        return float(np.ptp(curve)) if len(curve) else 0.0

    def centred(self, j: int, output: int) -> np.ndarray:
        """Each row's curve less its mean over the column: (points and then extras, rows)."""
        curves = self._curves(j)[..., output]
        if not len(curves):
            return curves
        return curves - np.average(curves, axis=0, weights=self.probe.grids[j].all_shares)

    def interaction_share(self, j: int, output: int) -> float:
        """The part of the variance along the rows' curves that their mean leaves out."""
        centred = self.centred(j, output)
        shares = self.probe.grids[j].all_shares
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
            together = self._outputs([j, k], self._partners[None])[0] - self._own
            beyond_each = together - self._moves[j] - self._moves[k]
            # This double difference sums four independent values of the interaction, and so
            # has twice its standard deviation.
            sizes[j, k] = np.sqrt(np.square(beyond_each).mean(axis=0)) / 2
        return sizes

    @cached_property
    def _own(self) -> np.ndarray:
        return self._outputs([], self._rows[None])[0]

    @cached_property
    def _moves(self) -> np.ndarray:
        """How the output changes when a column is shuffled: (columns, rows, outputs)."""
        shuffled = [
            self._outputs([j], self._partners[None])[0] for j in range(len(self.probe.grids))
        ]
        return np.array(shuffled) - self._own

    def _curves(self, j: int) -> np.ndarray:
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
                outputs.append(found.unflatten(0, (-1, n_rows)).cpu().double().numpy())
        return np.concatenate(outputs)
