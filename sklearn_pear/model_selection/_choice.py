"""The rules that choose a lambda from cross-validated scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import stats

from sklearn_pear._checks import check_number
from sklearn_pear._pickling import PublicName, Reduced

Results: TypeAlias = Mapping[str, Any]  # the `cv_results_` of a search

# The level of the test for a gain. It lies under the promised 5%, since the test is approximate.
_FALSE_GAIN_RATE = 0.03
_ROUNDING = 1e-12  # scores that differ by less are equal


@dataclass(frozen=True)
class Difference:
    """How far one candidate's score lies above another's, compared fold by fold."""

    mean: float
    error: float  # NaN for a single fold


@dataclass(frozen=True)
class Choice:
    """The lambda that a search takes, and a message where that choice is in doubt."""

    scores: dict[str, np.ndarray]  # "task" and "agreement", (lambdas, folds), NaN where one failed
    influence: np.ndarray  # of each row or group on the mean agreement, (lambdas, units)
    lambdas: list[float]
    tolerance: float
    n_failed_fits: np.ndarray  # by lambda

    @cached_property
    def index(self) -> int:
        if not self._scored("task"):
            fewest = np.flatnonzero(self.n_failed_fits == self.n_failed_fits.min())
            return self._smallest(self._scored("agreement") or fewest.tolist())
        task = self.means["task"]
        if not self._candidates:
            return max(self._scored("task"), key=lambda index: task[index])
        smallest = self._smallest(self._affordable)
        gaining = self._gaining(smallest, self._affordable)
        agreement = self.means["agreement"]
        return max(gaining or [smallest], key=lambda index: (agreement[index], task[index]))

    def doubt(self) -> str | None:
        if len(set(self.lambdas)) < 2:
            return None
        return self._no_scores() or self._no_gain() or self._chose_zero() or self._close_call()

    def _no_scores(self) -> str | None:
        if self._candidates:
            return None
        if self._scored("task"):
            return f"Agreement is NaN throughout, so the task score alone chose {self._name()}."
        return f"No lambda has a task score, so the search fell back on {self._name()}."

    def _no_gain(self) -> str | None:
        smallest = self._smallest(self._candidates)
        others = [other for other in self._candidates if other != smallest]
        has_gain = self.index != self._smallest(self._affordable)
        if not others or has_gain or self._gaining(smallest, self._candidates):
            return None
        best_gain = max(self._difference("agreement", other, smallest).mean for other in others)
        within = "" if self.index == smallest else ", whose task score is within the tolerance"
        return (
            "No lambda gains agreement beyond the noise: the best gain over "
            f"{self._name(smallest)} is {best_gain:.3f}. The search chose {self._name()}{within}. "
            "More folds can show a smaller gain."
        )

    def _chose_zero(self) -> str | None:
        if self.lambdas[self.index] > 0:
            return None
        text = "The search chose lambda 0, so the model is trained without the consensus term."
        if not self._more_agreeing:
            return text
        cheapest = min(self._more_agreeing, key=lambda other: self._cost(other).mean)
        gain = self._difference("agreement", cheapest, self.index).mean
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
            lead = self._difference("agreement", self.index, other)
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
        return within_tolerance(self.means["task"], is_candidate, self.tolerance).tolist()

    @cached_property
    def _more_agreeing(self) -> list[int]:
        return self._gaining(self.index, self._candidates)

    @cached_property
    def means(self) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore"):  # a scorer may give infinity
            return {name: scored_folds(each).mean(axis=1) for name, each in self.scores.items()}

    def _scored(self, name: str) -> list[int]:
        return np.flatnonzero(np.isfinite(self.means[name])).tolist()

    def _gaining(self, base: int, among: list[int]) -> list[int]:
        """Those candidates that agree significantly more than `base`."""
        others = [other for other in among if self.lambdas[other] != self.lambdas[base]]
        if not others:
            return []
        scores = scored_folds(self.scores["agreement"])
        p_values = gain_p_values(scores[[base, *others]], self.influence[[base, *others]])
        # Bonferroni's correction, since any one of them could be a false gain.
        return np.array(others)[p_values * len(others) < _FALSE_GAIN_RATE].tolist()

    def _cost(self, index: int) -> Difference:
        best = max(self._candidates, key=lambda other: self.means["task"][other])
        return self._difference("task", best, index)

    def _difference(self, name: str, first: int, second: int) -> Difference:
        by_fold = self.scores[name][first] - self.scores[name][second]
        by_fold = by_fold[~np.isnan(by_fold)]
        error = by_fold.std(ddof=1) / len(by_fold) ** 0.5 if len(by_fold) > 1 else np.nan
        return Difference(by_fold.mean(), error)

    def _smallest(self, indices: list[int]) -> int:
        return min(indices, key=lambda index: self.lambdas[index])

    def _name(self, index: int | None = None) -> str:
        return f"lambda {self.lambdas[self.index if index is None else index]:g}"


def gain_p_values(scores: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """One-sided paired t-tests that each later candidate scores higher than the first.

    `scores` is (candidates, folds). A few folds estimate a variance poorly, so two things help:

    - The variance between folds is pooled over the candidates, as in a two-way analysis of
      variance, though never to less than a pair's own.
    - The part of it that comes from the sample of test rows is estimated from the rows, which are
      many. Only the excess, which comes from the fits, rests on the folds. The two parts give
      the Welch-Satterthwaite degrees of freedom, (a + b)^2 / (a^2 / df_a + b^2 / df_b).
    """
    n_candidates, n_folds = scores.shape
    by_fold = scores[1:] - scores[0]
    gains = by_fold.mean(axis=1)
    from_rows = np.sum((influence[1:] - influence[0]) ** 2, axis=1)
    rows_df = influence.any(axis=0).sum() - n_folds
    if n_folds > 1:
        residuals = scores - scores.mean(axis=0)
        pooled = 2 * residuals.var(axis=1, ddof=1).sum() / (n_candidates - 1)
        variance = np.maximum(by_fold.var(axis=1, ddof=1), pooled) / n_folds
    elif rows_df > 0:
        variance = from_rows
    else:
        return np.ones(len(gains))  # one number for each candidate cannot show its noise
    folds_df = max(1, (n_candidates - 1) * (n_folds - 1))
    variance = np.maximum(variance, from_rows).clip(min=_ROUNDING**2)
    rows_share = from_rows / variance
    df = 1 / (rows_share**2 / max(1, rows_df) + (1 - rows_share) ** 2 / folds_df)
    return np.where(gains > _ROUNDING, stats.t.sf(gains / np.sqrt(variance), df), 1)


def scored_folds(scores: np.ndarray) -> np.ndarray:
    """Without the folds on which no candidate has a score, since those tell none apart."""
    is_scored = ~np.isnan(scores).all(axis=0)
    return scores[:, is_scored] if is_scored.any() else scores


def best_agreement_within(
    tolerance: float, *, task: str, agreement: str
) -> Callable[[Results], int]:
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

    def __call__(self, results: Results) -> int:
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

    def __reduce__(self) -> Reduced:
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
    return np.flatnonzero(is_scored & (task >= best - tolerance - _ROUNDING * abs(best)))


def mean_scores(results: Results, name: str) -> np.ndarray:
    if f"mean_test_{name}" not in results:
        names = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        raise ValueError(f"The search's scores are named {names}; got {name!r}.")
    return np.asarray(results[f"mean_test_{name}"], dtype=np.float64)
