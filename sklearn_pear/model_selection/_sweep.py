"""Fits and scores several candidates on each fold. One that fails does not end the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning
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


def as_cv_results(trials: Trials, lambdas: list[float], prefix: str) -> dict[str, Any]:
    key = f"{prefix}consensus_lambda"
    results: dict[str, Any] = {"params": [{key: value} for value in lambdas]}
    results[f"param_{key}"] = np.array(lambdas, dtype=np.float64)
    for name in ("fit_time", "score_time"):
        results[f"mean_{name}"] = trials.table(name).mean(axis=1)
        results[f"std_{name}"] = trials.table(name).std(axis=1)
    for name in SCORES:
        scores = trials.table(name).astype(np.float64)
        for fold, values in enumerate(scores.T):
            results[f"split{fold}_test_{name}"] = values
        scores = scored_folds(scores)
        with np.errstate(invalid="ignore"):  # error_score may be infinite
            means = scores.mean(axis=1)
            results[f"std_test_{name}"] = scores.std(axis=1)
        results[f"mean_test_{name}"] = means
        order = np.where(np.isnan(means), np.inf, -means)
        results[f"rank_test_{name}"] = rankdata(order, "min").astype(np.int32)
    return results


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


def scored_folds(scores: np.ndarray) -> np.ndarray:
    """Without the folds on which no candidate has a score, since those tell none apart."""
    is_scored = ~np.isnan(scores).all(axis=0)
    return scores[:, is_scored] if is_scored.any() else scores
