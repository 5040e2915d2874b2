"""Fits and scores several candidates on each fold. One that fails does not end the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from sklearn_pear._rows import Rows
from sklearn_pear.model_selection._folds import Fold, SearchFolds
from sklearn_pear.model_selection._held_warnings import Notice, holding_warnings
from sklearn_pear.model_selection._row_scorer import RowScorer

SCORES = ("task", "agreement")


@dataclass
class Trial:
    """One candidate on one fold."""

    task: float
    agreement: float
    fit_time: float
    score_time: float = 0.0
    errors: dict[str, str] = field(default_factory=dict)  # by "fit", or by the score's name


@dataclass(frozen=True)
class Trials:
    by_fold: list[list[Trial]]
    notices: list[list[Notice]]

    def table(self, name: str) -> np.ndarray:
        """One attribute of each trial, with the shape (candidates, folds)."""
        return np.array([[getattr(trial, name) for trial in fold] for fold in self.by_fold]).T

    def errors(self, stage: str) -> list[str]:
        trials = [trial for fold in self.by_fold for trial in fold]
        return [trial.errors[stage] for trial in trials if stage in trial.errors]


@dataclass(frozen=True)
class Sweep:
    candidates: Sequence[Any]
    fit: Callable[[Sequence[Any], Rows], Iterator[Any]]  # yields one model per candidate
    task: RowScorer
    agreement: RowScorer
    error_score: Any = math.nan

    def __post_init__(self) -> None:
        if not isinstance(self.error_score, Real) and self.error_score != "raise":
            raise ValueError(f"error_score must be 'raise' or a number; got {self.error_score!r}.")

    def run(self, folds: SearchFolds, n_jobs: int | None, bar: Any) -> Trials:
        is_serial = effective_n_jobs(n_jobs) == 1
        jobs = (
            delayed(self._run_fold)(folds.rows, fold, bar if is_serial else None)
            for fold in folds.positions
        )
        by_fold = []
        notices = []
        with holding_warnings() as from_threads:
            for found, from_fold in _parallel(n_jobs, is_serial or bar.disable)(jobs):
                by_fold.append(found)
                notices.append(from_fold)
                if not is_serial:
                    bar.update(len(found))
        trials = Trials(by_fold, [*notices, *([notice] for notice in from_threads)])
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
                scores[name] = self.error_score
        return Trial(scores["task"], scores["agreement"], fit_time, perf_counter() - start, errors)

    def _describe(self, error: Exception) -> str:
        # A warning is raised only where the user has asked for that.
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
