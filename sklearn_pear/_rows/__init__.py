"""The rows of a fit with all that belongs to them: as the user gave them, and as numbers."""

from sklearn_pear._rows._containers import EncodedRows, PerRow, Rows
from sklearn_pear._rows._repeats import repeated_rows

__all__ = ["EncodedRows", "PerRow", "Rows", "repeated_rows"]
