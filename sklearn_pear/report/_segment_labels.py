"""Which segment each row is in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._explaining._subject import feature_names
from sklearn_pear._tables._containers import as_table, column_labels, dense, is_polars
from sklearn_pear._tables._rarity import count_people
from sklearn_pear.inspection._grids import MISSING
from sklearn_pear.report._formats import as_text

MOST_SEGMENTS = 120  # ten years of months
SMALL = "(small segments)"


@dataclass(frozen=True)
class SegmentLabels:
    names: list[str]
    codes: np.ndarray  # per row, a position in `names`

    @classmethod
    def of(cls, segments: Any, X: Any) -> "SegmentLabels":
        table = as_table(X)
        labels = _labels(segments) if np.ndim(segments) else _column(table, segments)
        if len(labels) != table.shape[0]:
            raise ValueError(
                f"segments must have one label for each of the {table.shape[0]} rows; "
                f"got {len(labels)}."
            )
        codes, values = pd.factorize(labels, sort=True)
        # The last text is for the code -1. Values with one text, such as 1 and "1", are one.
        texts = [_text(value) for value in values] + [MISSING]
        merged, names = pd.factorize(np.array(texts, dtype=object))
        found = cls(names.tolist(), merged[codes])
        if (count := len(found.members())) > MOST_SEGMENTS:
            raise ValueError(
                f"segments must have at most {MOST_SEGMENTS} labels; got {count}. Put numbers in "
                "bands with pd.cut, or dates in quarters with .dt.to_period('Q')."
            )
        return found

    def take(self, positions: np.ndarray) -> "SegmentLabels":
        return SegmentLabels(self.names, self.codes[positions])

    def members(self) -> dict[str, np.ndarray]:
        """Per segment that has rows, whether each row is in it."""
        present = np.unique(self.codes)
        return {self.names[code]: self.codes == code for code in present}

    def without_small(self, least: int, groups: np.ndarray | None) -> "SegmentLabels":
        """Pool the segments whose figures would be those of fewer than `least` rows or groups.

        Every row stays in a segment, or the total less the shown ones would give it away. So a
        pool that is too small takes in the smallest of the other segments.
        """
        people = count_people(self.codes, len(self.names), groups)[self.codes]
        is_pooled = people < least
        if 0 < count_people(1 * is_pooled, 2, groups)[1] < least:
            smallest = self.codes[people == people[~is_pooled].min()].min()
            is_pooled |= self.codes == smallest
        names = [*self.names, SMALL]
        return SegmentLabels(names, np.where(is_pooled, names.index(SMALL), self.codes))


def _labels(segments: Any) -> pd.Series:
    if np.shape(segments)[1:] not in ((), (1,)):
        raise ValueError(
            "segments must be a column's name or one label per row; got shape "
            f"{np.shape(segments)}. Join several columns into one label."
        )
    if np.ndim(segments) == 2:
        return _as_frame(segments).iloc[:, 0]
    return _as_frame(segments.to_frame()).iloc[:, 0] if is_polars(segments) else pd.Series(segments)


def _as_frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(dense(as_table(X)))


def _column(table: Any, name: Any) -> pd.Series:
    for labels in (column_labels(table), feature_names(table)):
        if name in labels:
            return _as_frame(table).iloc[:, labels.index(name)]
    raise ValueError(
        f"segments must be one of the columns {column_labels(table)[:20]}, or one label per row; "
        f"got {name!r}."
    )


def _text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")  # all digits, so that two labels stay apart
    return as_text(value).strip() or MISSING
