"""How the inputs of a network belong to the user's columns."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Role(IntEnum):
    """What an input of the network says about its column."""

    VALUE = 0  # the number itself, perhaps scaled
    LEVEL = 1  # one input of a one-hot encoding
    MISSING = 2  # whether the number is missing
    CODE = 3  # the index of a category; only for a model that is never differentiated


@dataclass(frozen=True)
class Layout:
    """Per input: its column, its role, and what the user's zero and a missing value become."""

    column: np.ndarray
    role: np.ndarray
    origin: np.ndarray
    fill: np.ndarray

    @classmethod
    def plain(cls, n_inputs: int) -> "Layout":
        """Each input is one numeric column, in the user's units."""
        return cls(
            np.arange(n_inputs),
            np.full(n_inputs, Role.VALUE),
            np.zeros(n_inputs),
            np.full(n_inputs, np.nan),
        )
