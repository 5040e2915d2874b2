"""Fits and scores several candidates on each fold. One that fails does not end the others."""

import math
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.parallel import Parallel, delayed

from sklearn_pear._checks import check_number
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._wrappers._fitting import arguments_to_share, fit_steps_once
from sklearn_pear._wrappers._unwrap import find_pear, is_pear, last_step
from sklearn_pear.model_selection._choice import Choice, scored_folds
from sklearn_pear.model_selection._explained import Score
from sklearn_pear.model_selection._objectives import RoutedScorer

Fold = tuple[np.ndarray, np.ndarray]  # the positions of the training and the test rows

SCORES = ("task", "agreement")
# Two warnings that end in this many same words differ only in what they quote from their fold.
_LAST_WORDS = 6


class Notice(NamedTuple):
    """A warning that is held back, so that it reaches the user once and not from every fit."""

    text: str
    category: type[Warning] = UserWarning

    @property
    def kind(self) -> tuple[object, ...]:
        words = re.findall(r"[^\W\d]+", self.text)
        return self.category, *words[-_LAST_WORDS:]


@dataclass
class Trial:
    """One candidate on one fold."""

    task: float
    agreement: float
    fit_time: float
    score_time: float = 0.0
    errors: dict[str, str] = field(default_factory=dict)  # by "fit", or by the score's name
    influence: np.ndarray | None = None  # of each test row on the agreement; see `Score`


@dataclass(frozen=True)
class Trials:
    by_fold: list[list[Trial]]
    notices: list[list[Notice]]
    # For each fold, the independent unit of each test row: its group, or else the row itself.
    units: list[np.ndarray]

    def choose(self, lambdas: list[float], tolerance: float) -> Choice:
        scores = {name: self.scores(name) for name in SCORES}
        return Choice(scores, self.influence(), lambdas, tolerance, self.failed("fit").sum(axis=1))

    def influence(self) -> np.ndarray:
        """That of each unit on each candidate's mean agreement, (candidates, units).

        A unit that several folds test counts once. All are 0 for a user's own scorer.
        """
        n_units = 1 + max(units.max(initial=0) for units in self.units)
        total = np.zeros((len(self.by_fold[0]), n_units))
        for trials, units in zip(self.by_fold, self.units, strict=True):
            for candidate, trial in enumerate(trials):
                if trial.influence is not None:
                    total[candidate] += np.bincount(units, trial.influence, n_units)
        return total / scored_folds(self.scores("agreement")).shape[1]

    def table(self, name: str) -> np.ndarray:
        """One attribute of each trial, with the shape (candidates, folds)."""
        return np.array([[getattr(trial, name) for trial in fold] for fold in self.by_fold]).T

    def scores(self, name: str) -> np.ndarray:
        """Like `table`, with NaN for whatever failed, since `error_score` measures nothing."""
        return np.where(self.failed("fit") | self.failed(name), np.nan, self.table(name))

    def failed(self, stage: str) -> np.ndarray:
        return np.array([[stage in trial.errors for trial in fold] for fold in self.by_fold]).T

    def errors(self, stage: str) -> list[str]:
        trials = [trial for fold in self.by_fold for trial in fold]
        return [trial.errors[stage] for trial in trials if stage in trial.errors]


@dataclass(frozen=True)
class Sweep:
    candidates: Sequence[Any]
    fit: Callable[[Sequence[Any], Rows], Iterator[Any]]  # yields one model per candidate
    task: RoutedScorer
    agreement: RoutedScorer
    error_score: Any = math.nan

    def __post_init__(self) -> None:
        if not isinstance(self.error_score, Real) and self.error_score != "raise":
            raise ValueError(f"error_score must be 'raise' or a number; got {self.error_score!r}.")

    def run(self, rows: Rows, folds: list[Fold], n_jobs: int | None, bar: Any) -> Trials:
        is_serial = effective_n_jobs(n_jobs) == 1
        jobs = (delayed(self._run_fold)(rows, fold, bar if is_serial else None) for fold in folds)
        by_fold = []
        notices = []
        with holding_warnings() as from_threads:
            for found, from_fold in _parallel(n_jobs, is_serial or bar.disable)(jobs):
                by_fold.append(found)
                notices.append(from_fold)
                if not is_serial:
                    bar.update(len(found))
        notices += [[notice] for notice in from_threads]
        units = np.arange(len(rows)) if rows.group_codes is None else rows.group_codes
        trials = Trials(by_fold, notices, [units[test] for _, test in folds])
        failures = trials.errors("fit")
        if len(failures) == len(folds) * len(self.candidates):
            raise ValueError(
                f"All the {len(failures)} fits failed. The first error was {failures[0]}"
            )
        return trials

    def _run_fold(self, rows: Rows, fold: Fold, bar: Any) -> tuple[list[Trial], list[Notice]]:
        train, test = fold
        trials = []
        with holding_warnings() as notices:
            for trial in self._trials(rows.take(train), rows.take(test)):
                trials.append(trial)
                if bar is not None:
                    bar.update()
        return trials, notices

    def _trials(self, train: Rows, test: Rows) -> Iterator[Trial]:
        models = self.fit(self.candidates, train)
        for index in range(len(self.candidates)):
            start = perf_counter()
            try:
                model = next(models)
            except Exception as error:
                errors = {"fit": self._describe(error)}
                fit_time = perf_counter() - start
                yield Trial(self.error_score, self.error_score, fit_time, errors=errors)
                # The error has ended the generator.
                models = self.fit(self.candidates[index + 1 :], train)
            else:
                yield self._score(model, test, perf_counter() - start)

    def _score(self, model: Any, test: Rows, fit_time: float) -> Trial:
        start = perf_counter()
        scores = {}
        errors = {}
        for name in SCORES:
            try:
                scores[name] = getattr(self, name)(model, test)
            except Exception as error:
                errors[name] = self._describe(error)
                scores[name] = Score(self.error_score)
        agreement, influence = scores["agreement"]
        score_time = perf_counter() - start
        return Trial(scores["task"].value, agreement, fit_time, score_time, errors, influence)

    def _describe(self, error: Exception) -> str:
        # A warning arrives as an exception only where the user's filters ask for that.
        if self.error_score == "raise" or isinstance(error, Warning):
            raise error
        return f"{type(error).__name__}: {error}"


def _parallel(n_jobs: int | None, can_wait: bool) -> Parallel:
    if can_wait:
        return Parallel(n_jobs)
    try:
        return Parallel(n_jobs, return_as="generator")
    except ValueError:  # the multiprocessing backend gives all of its results at the end
        return Parallel(n_jobs)


def failure_notices(trials: Trials, error_score: Any) -> list[Notice]:
    n_trials = trials.table("task").size
    notices = []
    if errors := trials.errors("fit"):
        text = (
            f"{len(errors)} of {n_trials} fits failed, and their scores are {error_score}. The "
            f"first error was {errors[0]}"
        )
        notices.append(Notice(text, FitFailedWarning))
    for name, title in {"task": "The task score", "agreement": "Agreement"}.items():
        if errors := trials.errors(name):
            value = "NaN" if np.isnan(error_score) else error_score
            text = (
                f"{title} is {value} because scoring failed for {len(errors)} of {n_trials} fits. "
                f"The first error was {errors[0]}"
            )
            notices.append(Notice(text))
    return notices


def check_lambdas(lambdas: Any) -> list[float]:
    if np.ndim(lambdas) != 1 or not len(lambdas):
        raise ValueError(f"lambdas must be a sequence of at least one number; got {lambdas!r}.")
    for value in lambdas:
        check_number("Each of lambdas", value, high=1)
    return list(lambdas)


def quiet_clone(estimator: Any) -> Any:
    """A clone without a progress bar, which would break up that of the search."""
    model = clone(estimator)
    _, pear = find_pear(model)
    if "verbose" in pear.get_params(deep=False):
        pear.set_params(verbose=0)
    return model


def with_lambda(estimator: Any, value: float) -> Any:
    prefix, _ = find_pear(estimator)
    return clone(estimator).set_params(**{f"{prefix}consensus_lambda": value})


def fit_lambdas(estimator: Any, lambdas: Sequence[float], rows: Rows) -> Iterator[Any]:
    """One model per lambda. A Pipeline's steps, the teacher and the first phase are shared."""
    arguments = arguments_to_share(estimator, rows.metadata, rows.params)
    # Any other wrapper fits clones of its own.
    if arguments is not None and is_pear(last_step(estimator)):

        def fit_path(pear: Any, X: Any, y: Any, **given: Any) -> Iterator[Any]:
            return pear._fit_path(lambdas, X, y, **given)

        yield from fit_steps_once(clone(estimator), copy_of(rows.X), rows.y, arguments, fit_path)
        return
    for value in lambdas:
        yield rows.fit(with_lambda(estimator, value))


def fit_models(models: Sequence[Any], rows: Rows) -> Iterator[Any]:
    for model in models:
        yield rows.fit(clone(model))


@contextmanager
def holding_warnings() -> Iterator[list[Notice]]:
    """The list is filled on leaving. The user's filters stay in force."""
    notices: list[Notice] = []
    # catch_warnings changes global state, which overlapping threads would fail to restore.
    if threading.current_thread() is not threading.main_thread():
        yield notices
        return
    with warnings.catch_warnings(record=True) as caught:
        yield notices
    notices.extend(Notice(str(each.message), each.category) for each in caught)


def warn_once(batches: Iterable[list[Notice]], stacklevel: int = 3) -> None:
    """Warn at the user's call, and skip each kind that an earlier batch has had."""
    kinds: set[tuple[object, ...]] = set()
    for batch in batches:
        news = [notice for notice in dict.fromkeys(batch) if notice.kind not in kinds]
        kinds.update(notice.kind for notice in news)
        for notice in news:
            warnings.warn(notice.text, notice.category, stacklevel=stacklevel)
