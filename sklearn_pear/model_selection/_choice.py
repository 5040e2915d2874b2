"""Chooses a lambda from a search's results, and says where that choice is in doubt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_pear.model_selection._refit import best_agreement_within

# A gain over the smallest lambda counts if it is this many standard errors.
GAIN_ERRORS = 2


@dataclass(frozen=True)
class ScoreGap:
    """How far one candidate's score lies above another's, compared fold by fold."""

    mean: float
    error: float  # NaN for a single fold


@dataclass(frozen=True)
class Choice:
    results: dict[str, Any]
    lambdas: list[float]
    n_folds: int
    tolerance: float

    @cached_property
    def index(self) -> int:
        task = self.results["mean_test_task"]
        if not np.isfinite(task).any():
            return self._smallest(self._scored("agreement") or list(range(len(self.lambdas))))
        rule = best_agreement_within(self.tolerance, task="task", agreement="agreement")
        if not self._candidates:
            return rule({"mean_test_task": task, "mean_test_agreement": task})
        return rule(self.results)

    def doubt(self) -> str | None:
        if len(set(self.lambdas)) < 2:
            return None
        return self._no_scores() or self._no_gain() or self._no_term() or self._close_call()

    def _no_scores(self) -> str | None:
        if self._candidates:
            return None
        if self._scored("task"):
            return f"Agreement is NaN throughout, so the task score alone chose {self._name()}."
        return f"No lambda has a task score, so the search fell back on {self._name()}."

    def _no_gain(self) -> str | None:
        smallest = self._smallest(self._candidates)
        gains = [self._gap("agreement", other, smallest) for other in self._candidates]
        if len(gains) < 2 or not all(gain.mean <= GAIN_ERRORS * gain.error for gain in gains):
            return None
        best_gain = max(gain.mean for gain in gains)
        return (
            "No lambda gains agreement beyond the noise between folds: the best gain over "
            f"{self._name(smallest)} is {best_gain:.3f}. The search chose {self._name()}; the "
            "smallest may serve as well."
        )

    def _no_term(self) -> str | None:
        if self.lambdas[self.index] > 0:
            return None
        text = "The search chose lambda 0, so the model is trained without the consensus term."
        if not self._more_agreeing:
            return text
        cheapest = min(self._more_agreeing, key=lambda other: self._cost(other).mean)
        gain = self._gap("agreement", cheapest, self.index).mean
        return (
            f"{text} With {self._name(cheapest)}, agreement rises by {gain:.3f}, but the task "
            f"score falls by {self._cost(cheapest).mean:.3g} and the tolerance is "
            f"{self.tolerance:g}. Raise the tolerance, or try smaller lambdas."
        )

    def _close_call(self) -> str | None:
        """Where a change of one standard error would have chosen another lambda."""
        reason = self._close_to_the_tolerance() or self._close_in_agreement()
        if reason is None:
            return None
        return (
            f"The choice of {self._name()} hangs on less than the noise between folds: {reason}. "
            "Other folds may choose otherwise; more folds make the choice steadier."
        )

    def _close_to_the_tolerance(self) -> str | None:
        for other in [self.index, *self._more_agreeing]:
            cost = self._cost(other)
            if abs(cost.mean - self.tolerance) < cost.error:
                return (
                    f"{self._name(other)} costs {cost.mean:.3g} ± {cost.error:.2g} of the task "
                    f"score, and the tolerance is {self.tolerance:g}"
                )
        return None

    def _close_in_agreement(self) -> str | None:
        for other in self._candidates:
            lead = self._gap("agreement", self.index, other)
            if self._cost(other).mean <= self.tolerance and lead.mean < lead.error:
                return (
                    f"its agreement is only {lead.mean:.3f} ± {lead.error:.3f} above that of "
                    f"{self._name(other)}"
                )
        return None

    @cached_property
    def _candidates(self) -> list[int]:
        return [index for index in self._scored("task") if index in self._scored("agreement")]

    @cached_property
    def _more_agreeing(self) -> list[int]:
        agreement = self.results["mean_test_agreement"]
        return [other for other in self._candidates if agreement[other] > agreement[self.index]]

    def _scored(self, name: str) -> list[int]:
        return np.flatnonzero(np.isfinite(self.results[f"mean_test_{name}"])).tolist()

    def _cost(self, index: int) -> ScoreGap:
        best = max(self._candidates, key=lambda other: self.results["mean_test_task"][other])
        return self._gap("task", best, index)

    def _gap(self, name: str, first: int, second: int) -> ScoreGap:
        folds = [self.results[f"split{fold}_test_{name}"] for fold in range(self.n_folds)]
        gaps = np.array([scores[first] - scores[second] for scores in folds])
        gaps = gaps[~np.isnan(gaps)]
        error = gaps.std(ddof=1) / len(gaps) ** 0.5 if len(gaps) > 1 else np.nan
        return ScoreGap(gaps.mean(), error)

    def _smallest(self, indices: list[int]) -> int:
        return min(indices, key=lambda index: self.lambdas[index])

    def _name(self, index: int | None = None) -> str:
        return f"lambda {self.lambdas[self.index if index is None else index]:g}"
