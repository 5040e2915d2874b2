"""One column of a fitted model, for code that must read the user's table as that model does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import factorize, key
from sklearn_pear._tables._inference import CATEGORY, EMPTY
from sklearn_pear._tables._inputs import Inputs


@dataclass(frozen=True)
class ColumnReader:
    inputs: Inputs
    position: int

    @property
    def kind(self) -> str:
        return self.inputs.schema.kind(self.position)

    @property
    def zone(self) -> str | None:
        return self.inputs.schema.zones.get(self.position)

    @property
    def is_ordered(self) -> bool:
        return self.position in self.inputs.schema.orders

    @property
    def rare_value(self) -> Any:
        """A value that is read as the hidden levels are. None if the fit hid none."""
        schema = self.inputs.schema
        return schema.nameless_level(self.position) if self.position in schema.hidden else None

    def known_values(self) -> list[Any]:
        """A category's levels, and NaN if missing values have an input."""
        levels = self.inputs.schema.levels(self.position)
        return [*levels, np.nan] if self.inputs.encoder.flagged[self.position] else levels

    def numbers(self, column: pd.Series) -> np.ndarray:
        """The cells of a column that is not a category, as the model's numbers."""
        return self.inputs.schema.identify_column(self.position, column)

    def levels(self, column: pd.Series) -> np.ndarray:
        """The level that each cell is read as: None if missing, and its own value if it is new."""
        known = self.inputs.schema.levels(self.position)
        finder = self.inputs.schema.finders[self.position]
        positions, values = factorize(column.name, column)
        found = np.full(len(values) + 1, None)  # a missing cell has position -1
        for index, value in enumerate(values.tolist()):
            place = finder.of_value(value)
            found[index] = known[int(place)] if place >= 0 else key(value)
        return found[positions]

    def ordinals(self, column: pd.Series) -> np.ndarray | None:
        """Numbers in the order of the cells, and NaN if missing. None if they have no order."""
        if self.is_ordered:
            return self.inputs.schema.ranks(self.position, column)
        if self.kind in (CATEGORY, EMPTY):
            return None
        return self.numbers(column)
