"""A first step for quantile boosting, which sees only the signs of its errors.

It would creep towards a group of far targets over hundreds of rounds, and blur the group's edge.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

MOST_LEAVES = 16
LEAST_ROWS = 5  # in a leaf
LEAST_GAIN = 0.01  # of a split, as a share of the variance


@dataclass(frozen=True)
class FarGroups:
    """A small tree that tells far rows from near ones.

    A leaf gives the median of how far its rows lie past the knee. That is zero unless most of
    them do, so scattered outliers move nothing.
    """

    tree: DecisionTreeRegressor
    medians: np.ndarray  # (nodes, outputs)

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        targets: np.ndarray,
        weights: Any,
        knee: float,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "FarGroups":
        excess = targets - targets.clip(-knee, knee)
        # The medians would not obey a monotonic constraint, so such a column is hidden.
        readable = np.where(signs == 0, X, 0)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=MOST_LEAVES,
            min_samples_leaf=LEAST_ROWS,
            min_impurity_decrease=LEAST_GAIN * excess.var(axis=0).mean(),
            random_state=int(rng.integers(2**31)),
        )
        leaves = tree.fit(readable, excess, weights).apply(readable)
        medians = np.zeros((leaves.max() + 1, targets.shape[1]))
        for leaf in np.unique(leaves):
            rows = leaves == leaf
            own_weights = None if weights is None else weights[rows]
            medians[leaf] = np.quantile(
                excess[rows], 0.5, axis=0, weights=own_weights, method="inverted_cdf"
            )
        return cls(tree, medians)

    def offsets(self, X: np.ndarray) -> np.ndarray:
        return self.medians[self.tree.apply(X)]
