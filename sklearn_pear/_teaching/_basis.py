"""The terms of the additive model: straight lines, ramps and one indicator for each level.

The lines of an input are one penalty group, and so are its ramps, and the levels of a column.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._statistics import between_knots
from sklearn_pear._typing import Matrix
from sklearn_pear.nn._knots import Knots

# The model learns from a sample of at most these many rows, since it holds every term of every row.
# More rows would hardly change so smooth a model, and boosting learns from all.
ADDITIVE_ROWS = 50_000
N_RAMPS = 16  # of an input; boosting supplies what is finer
FARTHEST = 8  # standard deviations, at which a straight term is cut off
BLOCK_TERMS = 400  # these are solved at once, at a cost of their square for each row
SPARSE_LEVELS = 40  # the terms of a column with more are mostly zero
# The most relevant inputs get ramps: as many as keep rows x ramps x scores under this.
RAMP_CELLS = 10_000_000
RAMPED_INPUTS = (24, 64)  # the lower limit is shared among the scores


@dataclass(frozen=True)
class Terms:
    """Inputs as they are, or else curves of one input that are straight between its knots."""

    penalty_group: int
    inputs: np.ndarray
    heights: np.ndarray  # (knots, terms); without knots, the one factor of all the inputs
    knots: np.ndarray | None = None
    is_sparse: bool = False

    def __len__(self) -> int:
        return len(self.inputs) if self.knots is None else self.heights.shape[1]

    def __call__(self, encoded: np.ndarray) -> np.ndarray:
        if self.knots is None:
            return encoded[:, self.inputs] * self.heights
        return interpolate(encoded[:, self.inputs[0]], self.knots, self.heights)


@dataclass(frozen=True)
class Block:
    """Terms that are solved together, after an intercept of their own."""

    members: list[Terms]
    penalty_groups: np.ndarray  # of each term
    signs: np.ndarray  # of the intercept and each term; 0 is free

    @property
    def is_sparse(self) -> bool:
        return any(each.is_sparse for each in self.members)

    def __call__(self, encoded: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(encoded), 1)), *(each(encoded) for each in self.members)])


@dataclass(frozen=True)
class Basis:
    inputs: Inputs
    blocks: list[Block]
    is_ramps: np.ndarray  # by penalty group

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        sample: np.ndarray,
        knots: Knots,
        signs: np.ndarray | None,
        n_rows: int,
        n_scores: int,
    ) -> "Basis":
        """On the network's own knots, so that the network can equal the model.

        `sample` holds encoded rows, and `signs` are the inputs' monotonic constraints.
        """
        if signs is None:
            signs = np.zeros(sample.shape[1], dtype=int)
        ramped = knots.by_relevance[: _count_ramped(n_rows, n_scores)]
        layout = inputs.encoder.layout
        varies = inputs.statistics["std"] > 0
        members: list[Terms] = []
        is_ramps: list[bool] = []
        for position in np.flatnonzero(varies & (layout.role != Role.LEVEL)).tolist():
            own = np.array([position])
            points = knots.points[position].astype(float) if position in knots.points else None
            if points is None:
                factor = 1 / np.ptp(inputs.statistics["edges"][position])
                members.append(Terms(len(is_ramps), own, factor))
            else:
                lines = _lines(inputs, position, points, sample[:, position])
                members.append(Terms(len(is_ramps), own, lines, points))
            is_ramps.append(False)
            if points is not None and position in ramped:
                members.append(Terms(len(is_ramps), own, _ramps(len(points)), points))
                is_ramps.append(True)
        is_level = varies & (layout.role == Role.LEVEL)
        for column in np.unique(layout.column[is_level]):
            levels = np.flatnonzero(is_level & (layout.column == column))
            for part in np.array_split(levels, 1 + len(levels) // BLOCK_TERMS):
                is_sparse = len(levels) > SPARSE_LEVELS
                members.append(Terms(len(is_ramps), part, np.ones(1), None, is_sparse))
            is_ramps.append(False)
        return cls(inputs, list(_blocks(members, signs)), np.array(is_ramps, dtype=bool))

    def designs(self, matrix: np.ndarray) -> list[Matrix]:
        """For each block, its values (rows, 1 + terms)."""
        encoder = self.inputs.encoder
        # A dense block is filled in place, since stacking its chunks would hold it twice.
        designs: list[Any] = [
            [] if block.is_sparse else np.empty((len(matrix), len(block.signs)))
            for block in self.blocks
        ]
        for rows in encoder.chunks(len(matrix)):
            encoded = encoder.transform(matrix[rows])
            for design, block in zip(designs, self.blocks, strict=True):
                if block.is_sparse:
                    design.append(sparse.csr_array(block(encoded)))
                else:
                    design[rows] = block(encoded)
        return [sparse.vstack(each, "csr") if isinstance(each, list) else each for each in designs]


def _count_ramped(n_rows: int, n_scores: int) -> int:
    least, most = RAMPED_INPUTS
    affordable = RAMP_CELLS // (min(n_rows, ADDITIVE_ROWS) * n_scores * N_RAMPS)
    return int(np.clip(affordable, least // n_scores, most))


def interpolate(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Several curves (knots, curves) at once. They are flat beyond the ends."""
    left, onwards = between_knots(knots, values)
    return heights[left] + onwards[:, None] * np.diff(heights, axis=0)[left]


def _lines(inputs: Inputs, position: int, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A straight effect of the number and of its rank, each with a spread of about 1."""
    standard = (knots - inputs.statistics["mean"][position]) / inputs.statistics["std"][position]
    distinct, counts = np.unique(values, return_counts=True)
    ranks = np.interp(knots, distinct, (counts.cumsum() - counts / 2) / counts.sum())
    return np.column_stack([standard.clip(-FARTHEST, FARTHEST), (ranks - 0.5) * 12**0.5])


def _ramps(n_knots: int) -> np.ndarray:
    """Each rises over its own run of knots. Their ridge penalty is a random-walk prior."""
    n_ramps = min(N_RAMPS, n_knots - 1)
    position = np.linspace(0, n_ramps, n_knots)[:, None]
    return ((position - np.arange(n_ramps)).clip(0, 1) - 0.5) * 2 / n_ramps**0.5


def _blocks(members: list[Terms], signs: np.ndarray) -> Iterator[Block]:
    """Runs of at most BLOCK_TERMS terms, with the dense ones apart from the sparse ones."""
    taken: list[Terms] = []
    for each in sorted(members, key=lambda each: each.is_sparse):
        is_full = sum(map(len, taken)) + len(each) > BLOCK_TERMS
        if taken and (is_full or each.is_sparse != taken[-1].is_sparse):
            yield _block(taken, signs)
            taken = []
        taken.append(each)
    yield _block(taken, signs)


def _block(members: list[Terms], signs: np.ndarray) -> Block:
    sizes = np.array([len(each) for each in members], dtype=int)
    groups = np.array([each.penalty_group for each in members], dtype=int).repeat(sizes)
    by_term = signs[[each.inputs[0] for each in members]].repeat(sizes)
    return Block(members, groups, np.append(0, by_term))
