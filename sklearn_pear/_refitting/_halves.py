"""Random complementary halves of some rows, which part no group."""

import numpy as np

from sklearn_pear._rows import Rows
from sklearn_pear._rows._dealing import deal, rarest_stratum


def draw_halves(
    rows: Rows, units: np.ndarray | None, stratify: bool, n_halves: int, seed: int
) -> list[np.ndarray]:
    """The positions of each half's rows. Rows with the same label in `units` stay together."""
    strata = rows.strata(stratify)
    rng = np.random.default_rng(seed)
    halves: list[np.ndarray] = []
    while len(halves) < n_halves:
        # A row that `deal` gives to no fold is in both halves.
        fold = deal(strata, units, 2, rng)
        if not ((fold == 0).any() and (fold == 1).any()):
            raise ValueError(
                "The rows cannot be halved so that each half has every class and no group is "
                f"split; got {rows.n_units} {'rows' if rows.groups is None else 'groups'}."
            )
        if units is not None:
            fold = _exchange_at_random(fold, strata, units, rng)
        halves += [np.flatnonzero(fold != 1), np.flatnonzero(fold != 0)]
    return halves[:n_halves]


def _exchange_at_random(
    fold: np.ndarray, strata: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Pair each group with a like one of the other half, and let a coin say if they change places.

    `deal` sorts groups by their size, so unequal ones would make the same two halves every time.
    The pairs keep the halves alike, as in balanced repeated replication (McCarthy, 1969).
    """
    _, first, units, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    by_unit = fold[first]
    order = np.lexsort((rng.random(len(sizes)), sizes, rarest_stratum(strata, units)))
    left, right = (order[by_unit[order] == half] for half in (0, 1))
    exchanged = np.flatnonzero(rng.random(min(len(left), len(right))) < 0.5)
    by_unit[left[exchanged]] = 1
    by_unit[right[exchanged]] = 0
    found = by_unit[units]
    keeps_classes = all(set(strata[found != half]) == set(strata) for half in (0, 1))
    return found if keeps_classes else fold
