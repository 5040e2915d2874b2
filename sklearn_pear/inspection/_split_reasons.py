"""Finds a cause that several columns share, until none of them is named as a reason.

Twelve columns that are missing together each get a twelfth of that effect, and so do copies of one
column in other units.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Label
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.metrics._agreement import top_reasons

COMPARED_ROWS = 250  # of the background, and as many of the explained rows
COMPARED_COLUMNS = 500  # the largest, since the memory grows with the square
# Two columns go together if a quartile, a level or the gaps of each lie in the same rows, by this
# Jaccard index. Fewer rows than LEAST_ROWS coincide by chance.
SAME_ROWS = 0.9
LEAST_ROWS = 4
LEAST_SHARE = 0.01  # of the explained rows, in which a reason must be lost


@dataclass(frozen=True)
class SplitReason:
    members: list[int]  # positions among the reasons
    share: float  # of the rows, in which their sum is a reason and none of them is

    def describe(self, names: list[Label]) -> str:
        """The cause and the cure, for a warning or a report's note."""
        columns = [names[j] for j in self.members]
        groups = {f"{columns[0]} and the like": columns}
        return (
            f"{len(columns)} columns split one reason between them, since they are missing "
            f"together or repeat one another. In {self.share:.0%} of the rows, their sum has a "
            "place among the reasons that none of them gets. To name it, give reason_codes "
            f"groups={groups!r}."
        )


def find_split_reasons(
    subject: ExplanationSubject, values: np.ndarray, members: list[list[int]], k: int | None
) -> list[SplitReason]:
    """`values` are contributions, (rows, reasons), and `members` lists each reason's columns."""
    # What the user has grouped already stays as it is.
    by_size = np.argsort(-values.clip(0).sum(axis=0), kind="stable").tolist()
    single = [j for j in by_size if len(members[j]) == 1][:COMPARED_COLUMNS]
    labels = _label_alike_columns(subject, [members[j][0] for j in single])
    blocks = np.full(len(members), -1)
    blocks[single] = labels
    found = []
    for block in np.flatnonzero(np.bincount(blocks + 1)[1:] > 1):
        inside = np.flatnonzero(blocks == block)
        summed = values * (blocks != block)
        summed[:, inside[0]] = values[:, inside].sum(axis=1)
        # As the first reason, and as any of those that are listed.
        for n_reasons in (1, k):
            is_due = (top_reasons(summed, n_reasons) == inside[0]).any(axis=1)
            is_lost = is_due & ~np.isin(top_reasons(values, n_reasons), inside).any(axis=1)
            if is_lost.mean() >= max(is_due.mean() / 2, LEAST_SHARE):
                found.append(SplitReason(inside.tolist(), float(is_lost.mean())))
                break
    return found


def _label_alike_columns(subject: ExplanationSubject, columns: list[int]) -> np.ndarray:
    """A number for each of these of the user's columns, which those that go together share."""
    located = _cells_of_some_rows(subject)[:, columns]
    width = located.max(initial=0) + 1
    codes, counts = np.unique(located + width * np.arange(len(columns)), return_counts=True)
    column_of_cell, cell = np.divmod(codes, width)
    # Any two cells that hold nearly all rows overlap, so such a cell stands for its complement.
    is_inside = (located[:, column_of_cell] == cell) ^ (counts > len(located) / 2)
    is_used = is_inside.sum(axis=0) >= LEAST_ROWS
    flags = is_inside[:, is_used].astype(np.float32)
    both = flags.T @ flags
    either = both.diagonal() + both.diagonal()[:, None] - both
    first, second = column_of_cell[is_used][np.argwhere(both >= SAME_ROWS * either).T]
    is_linked = np.zeros((len(columns), len(columns)), dtype=bool)
    is_linked[first, second] = True
    return connected_components(is_linked, directed=False)[1]


def _cells_of_some_rows(subject: ExplanationSubject) -> np.ndarray:
    """LIME's cells, as (rows, the user's columns). A column that the model drops has one cell."""
    reference = subject.reference
    with torch.no_grad(), cpu_by_default():
        background = reference.background
        background = background[sample_rows(len(background), COMPARED_ROWS, 0).tolist()]
        explained = subject.encode(sample_rows(subject.n_rows, COMPARED_ROWS, 0))
        rows = torch.cat([background, explained])
        cells = Cells.of(reference, zero_tied_minimum=False).locate(rows)
    located = np.zeros((len(rows), len(subject.feature_names)), dtype=int)
    located[:, subject.columns] = cells.cpu().numpy()
    return located
