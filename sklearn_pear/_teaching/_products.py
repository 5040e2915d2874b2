"""Products of two or three inputs, as extra columns for the trees.

A tree finds an interaction only through the main effect of one of its columns, so it misses XOR or
x1 * x2 * x3, above all in a wide table. So every product p is screened by Rao's score test against
the gradients g of the additive model's loss. Where p has no effect, this is standard normal:

    z = sum(g * p) / sqrt(sum(g^2 * p^2))

Those that pass are tested again with each group's rows as one term, since they may err together.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._statistics import z_score

MOST_COLUMNS = 4  # more gain nothing on real tables, and slow the trees
# Of the gradients' variance. Trees find a weaker interaction as well without the extra column.
LEAST_EXPLAINED = 0.02
FALSE_ALARMS = 0.05  # the expected number of pairs, and of triples, that pass by chance
FARTHEST = 3  # standard deviations, at which a factor is cut off
NORMAL_IQR = 1.349
NORMAL_MEAN_SIZE = 0.8  # the mean of |x| for a standard normal x
# Only as many of the inputs are screened as keep the number of multiplications under these.
PAIR_WORK = 4 * 10**9
TRIPLE_WORK = 2 * 10**8


@dataclass(frozen=True)
class Products:
    """Each extra column is the sum of z * p over the significant products of one set of columns.

    So the levels of a category, each times a number, become one column.
    """

    inputs: Inputs
    terms: list[list[tuple[float, np.ndarray]]]  # by extra column: each z and its `_factors`
    columns: np.ndarray  # the table's columns in any significant product, however weak

    @classmethod
    def find(
        cls,
        inputs: Inputs,
        matrix: np.ndarray,
        gradients: np.ndarray,
        units: np.ndarray,
        candidates: np.ndarray,
    ) -> "Products":
        """`gradients` and `units` are (rows,). `candidates` are inputs, the likeliest first."""
        low, high = inputs.statistics["edges"][candidates][:, [1, -2]].T
        is_number = inputs.encoder.n_levels[_columns_of(inputs, candidates)] == 0
        folded = len(inputs.encoder.mean) + candidates[is_number & (low < high)]
        factors = np.append(candidates, folded)[: int((PAIR_WORK / len(matrix)) ** 0.5)]
        values = _factors(inputs, matrix, factors).astype(np.float32)
        gradients = gradients.astype(np.float32)
        columns = _columns_of(inputs, factors)

        def significant(z: np.ndarray, is_tested: np.ndarray) -> list[tuple[float, np.ndarray]]:
            """Each z that passes Bonferroni's threshold, with its index."""
            threshold = norm.isf(FALSE_ALARMS / 2 / max(is_tested.sum(), 1))
            return [
                (float(z[*index]), index)
                for index in np.argwhere(is_tested & (np.abs(z) > threshold))
                if abs(z_score(gradients * values[:, index].prod(axis=1), units)) > threshold
            ]

        is_pair = np.triu(columns[:, None] != columns)
        found = significant(_z_scores(values, gradients), is_pair)
        n = min(len(candidates), int((TRIPLE_WORK / len(matrix)) ** (1 / 3)))
        z = np.zeros((n, n, n))
        for first in range(n - 2):
            rest = slice(first + 1, n)
            z[first, rest, rest] = _z_scores(values[:, rest], gradients * values[:, first])
        found += significant(z, is_pair[:n, :n, None] & is_pair[:n, :n] & is_pair[:n, None, :n])

        by_columns: dict[frozenset[int], list[tuple[float, np.ndarray]]] = {}
        for score, index in sorted(found, key=lambda each: -abs(each[0])):
            by_columns.setdefault(frozenset(columns[index]), []).append((score, factors[index]))
        least = LEAST_EXPLAINED * len(matrix)
        strong = [terms for terms in by_columns.values() if sum(z**2 for z, _ in terms) > least]
        involved = np.array(sorted(frozenset().union(*by_columns)), dtype=int)
        return cls(inputs, strong[:MOST_COLUMNS], involved)

    def append_to(self, matrix: np.ndarray) -> np.ndarray:
        if not self.terms:
            return matrix
        used = np.unique(np.concatenate([factors for terms in self.terms for _, factors in terms]))
        values = _factors(self.inputs, matrix, used)
        extra = [
            sum(z * values[:, used.searchsorted(factors)].prod(axis=1) for z, factors in terms)
            for terms in self.terms
        ]
        return np.column_stack([matrix, *extra])


def _columns_of(inputs: Inputs, factors: np.ndarray) -> np.ndarray:
    return inputs.encoder.layout.column[factors % len(inputs.encoder.mean)]


def _factors(inputs: Inputs, matrix: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Of n inputs, factor j is input j in standard units, and factor n + j its centred size |x|.

    The quartiles set the units, or the moments where quartiles are tied.
    """
    encoder = inputs.encoder
    is_folded, positions = np.divmod(factors, len(encoder.mean))
    chunks = [encoder.transform(matrix[rows])[:, positions] for rows in encoder.chunks(len(matrix))]
    _, low, median, high, _ = inputs.statistics["edges"][positions].T
    is_spread = (low < median) & (median < high)
    centre = np.where(is_spread, median, inputs.statistics["mean"][positions])
    scale = np.where(is_spread, (high - low) / NORMAL_IQR, inputs.statistics["std"][positions])
    standard = ((np.vstack(chunks) - centre) / scale).clip(-FARTHEST, FARTHEST)
    return np.where(is_folded, np.abs(standard) - NORMAL_MEAN_SIZE, standard)


def _z_scores(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """(factors, factors), for the product of each two."""
    squares = np.square(values) * np.abs(gradients)[:, None]
    return (values.T * gradients) @ values / np.sqrt(squares.T @ squares + 1e-30)
