"""A rule for choosing lambda in a search."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklearn_pear._checks import check_number
from sklearn_pear._pickling import PublicName


def best_agreement_within(
    tolerance: float, *, task: str, agreement: str
) -> Callable[[Mapping[str, Any]], int]:
    """Make a `refit` rule: the most agreeing candidate that gives up little of the task score.

    A candidate with a NaN in either score is never picked, and the rule raises if all have one.
    scikit-learn's ``search.score`` fails after any such rule: use ``search.best_estimator_``.

    Parameters
    ----------
    tolerance : float
        How far, in absolute terms, the mean task score may lie below the best one.
    task : str
        The task score's name in the search's `scoring`.
    agreement : str
        The agreement score's name there. A tie goes to the better task score.

    Returns
    -------
    callable
        Picklable; from ``cv_results_`` to the index of the chosen candidate.

    Examples
    --------
    >>> from sklearn_pear.model_selection import best_agreement_within
    >>> rule = best_agreement_within(0.01, task="accuracy", agreement="agreement")
    >>> rule({"mean_test_accuracy": [0.9, 0.895, 0.8], "mean_test_agreement": [0.7, 0.8, 0.9]})
    1
    """
    check_number("tolerance", tolerance)
    return _Rule(tolerance, task, agreement)


@dataclass(frozen=True)
class _Rule:
    tolerance: float
    task: str
    agreement: str

    def __call__(self, results: Mapping[str, Any]) -> int:
        task = mean_scores(results, self.task)
        agreement = mean_scores(results, self.agreement)
        scored = np.isfinite(task) & np.isfinite(agreement)
        if not scored.any():
            raise ValueError(
                f"All {len(task)} candidates failed: none has both a {self.task!r} and a "
                f"{self.agreement!r} score. Run the search with error_score='raise' to see why."
            )
        near = within_tolerance(task, scored, self.tolerance)
        return int(max(near, key=lambda index: (agreement[index], task[index])))

    def __reduce__(self) -> tuple[Any, ...]:
        name = PublicName("sklearn_pear.model_selection", "best_agreement_within")
        rebuild = partial(name, task=self.task, agreement=self.agreement)
        return rebuild, (self.tolerance,)

    def __repr__(self) -> str:
        names = f"task={self.task!r}, agreement={self.agreement!r}"
        return f"best_agreement_within({self.tolerance}, {names})"


def within_tolerance(task: np.ndarray, is_scored: np.ndarray, tolerance: float) -> np.ndarray:
    """The positions of the scored candidates that lie near enough to the best of them."""
    best = task[is_scored].max()
    # The slack admits a candidate that lies exactly on the limit, despite rounding.
    return np.flatnonzero(is_scored & (task >= best - tolerance - 1e-12 * abs(best)))


def mean_scores(results: Mapping[str, Any], name: str) -> np.ndarray:
    if f"mean_test_{name}" not in results:
        names = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        raise ValueError(f"The search's scores are named {names}; got {name!r}.")
    return np.asarray(results[f"mean_test_{name}"], dtype=np.float64)
