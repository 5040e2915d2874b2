"""Gathers what is wrong with each column of a table into one error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

MOST_DESCRIBED = 20
MOST_NAMED = 200  # the search stops here, so that a wide table is refused quickly


class ColumnFaults:
    def __init__(self, labels: Sequence[Any]) -> None:
        self._labels = labels
        self.found: dict[int, Exception] = {}

    @contextmanager
    def of(self, j: int) -> Iterator[None]:
        """An error in here is kept as that column's."""
        try:
            yield
        except (TypeError, ValueError) as error:
            self.found[j] = error
        if len(self.found) == MOST_NAMED:
            self.raise_any()

    def raise_any(self) -> None:
        if not self.found:
            return
        positions = sorted(self.found)
        errors = [self.found[j] for j in positions]
        if len(errors) == 1:
            raise errors[0]
        count = f"At least {MOST_NAMED}" if len(errors) == MOST_NAMED else len(errors)
        lines = [f"{count} columns cannot be read: {[self._labels[j] for j in positions]}."]
        lines += [f"- {error}" for error in errors[:MOST_DESCRIBED]]
        kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
        raise kind("\n".join(lines))
