"""Chooses a lambda from a search's results, and says where that choice is in doubt."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_pear.model_selection._refit import within_tolerance
from sklearn_pear.model_selection._sweep import scored_folds

# A gain over the smallest lambda counts if it is this many standard errors.
GAIN_ERRORS = 2
ROUNDING = 1e-12


@dataclass(frozen=True)
class ScoreGap:
    """How far one candidate's score lies above another's, compared fold by fold."""

    mean: float
    error: float  # NaN for a single fold


@dataclass(frozen=True)
class Choice:
    scores: dict[str, np.ndarray]  # "task" and "agreement", (lambdas, folds), NaN where one failed
    lambdas: list[float]
    tolerance: float
    n_failed_fits: np.ndarray  # by lambda

    @cached_property
    def index(self) -> int:
        if not self._scored("task"):
            fewest = np.flatnonzero(self.n_failed_fits == self.n_failed_fits.min())
            return self._smallest(self._scored("agreement") or fewest.tolist())
        task = self._means["task"]
        if not self._candidates:
            return max(self._scored("task"), key=lambda index: task[index])
        smallest = self._smallest(self._affordable)
        gaining = [other for other in self._affordable if self._gains(other, smallest)]
        agreement = self._means["agreement"]
        return max(gaining or [smallest], key=lambda index: (agreement[index], task[index]))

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
        others = [other for other in self._candidates if other != smallest]
        if not others or any(self._gains(other, smallest) for other in others):
            return None
        best_gain = max(self._gap("agreement", other, smallest).mean for other in others)
        within = "" if self.index == smallest else ", whose task score is within the tolerance"
        return (
            "No lambda gains agreement beyond the noise between folds: the best gain over "
            f"{self._name(smallest)} is {best_gain:.3f}. The search chose {self._name()}{within}."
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
        for other in self._affordable:
            lead = self._gap("agreement", self.index, other)
            if 0 <= lead.mean < lead.error:
                return (
                    f"its agreement is only {lead.mean:.3f} ± {lead.error:.3f} above that of "
                    f"{self._name(other)}"
                )
        return None

    @cached_property
    def _candidates(self) -> list[int]:
        return [index for index in self._scored("task") if index in self._scored("agreement")]

    @cached_property
    def _affordable(self) -> list[int]:
        """The candidates whose task score lies within the tolerance of the best."""
        is_candidate = np.isin(np.arange(len(self.lambdas)), self._candidates)
        return within_tolerance(self._means["task"], is_candidate, self.tolerance).tolist()

    @cached_property
    def _more_agreeing(self) -> list[int]:
        return [other for other in self._candidates if self._gains(other, self.index)]

    @cached_property
    def _means(self) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):  # a scorer may give infinity
            return {name: scored_folds(each).mean(axis=1) for name, each in self.scores.items()}

    def _scored(self, name: str) -> list[int]:
        return np.flatnonzero(np.isfinite(self._means[name])).tolist()

    def _gains(self, index: int, other: int) -> bool:
        """Whether it agrees more, beyond the noise. A single fold shows no noise."""
        gain = self._gap("agreement", index, other)
        return gain.mean > GAIN_ERRORS * np.nan_to_num(gain.error) + ROUNDING

    def _cost(self, index: int) -> ScoreGap:
        best = max(self._candidates, key=lambda other: self._means["task"][other])
        return self._gap("task", best, index)

    def _gap(self, name: str, first: int, second: int) -> ScoreGap:
        gaps = self.scores[name][first] - self.scores[name][second]
        gaps = gaps[~np.isnan(gaps)]
        error = gaps.std(ddof=1) / len(gaps) ** 0.5 if len(gaps) > 1 else np.nan
        return ScoreGap(gaps.mean(), error)

    def _smallest(self, indices: list[int]) -> int:
        return min(indices, key=lambda index: self.lambdas[index])

    def _name(self, index: int | None = None) -> str:
        return f"lambda {self.lambdas[self.index if index is None else index]:g}"
