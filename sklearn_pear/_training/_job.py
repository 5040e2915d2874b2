"""What an estimator asks for, and the independent random streams of a fit."""

from dataclasses import dataclass
from enum import IntEnum

from sklearn_pear._rows import EncodedRows
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear.nn._tasks import Task


class Stream(IntEnum):
    BACKGROUND = 0
    KNOTS = 1
    WEIGHTS = 2
    STEPS = 3
    HOLD_OUT = 4
    TEACHER = 5
    LEVELS = 6


@dataclass(frozen=True)
class Job:
    task: Task
    data: EncodedRows
    validation: EncodedRows | None = None  # the user's own
    earlier: FittedModel | None = None  # the model to go on from; it is not changed
    is_stream: bool = False

    @property
    def n_earlier_rows(self) -> int:
        """The rows of a stream's earlier chunks."""
        if self.is_stream and self.earlier:
            return self.earlier.progress.n_rows
        return 0
