"""Divides the rows into folds, and fits and scores several candidates on each.

A candidate that fails does not end the others, and each warning reaches the user once.
"""

import math
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from sklearn_pear._checks import check_number
from sklearn_pear._estimators._base import BasePear, read_rows
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._wrappers._fitting import (
    DEFAULT_FOLDS,
    arguments_to_share,
    declines,
    fit_steps_once,
    is_number_of_folds,
    own_requests,
    requested,
    routing_is_on,
)
from sklearn_pear._wrappers._unwrap import find_pear, is_pear, last_step, parts
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.model_selection._choice import Choice, scored_folds
from sklearn_pear.model_selection._explained import Score
from sklearn_pear.model_selection._objectives import RoutedScorer
from sklearn_pear.model_selection._scorers import AgreementScorer

Fold = tuple[np.ndarray, np.ndarray]  # the positions of the training and the test rows

SCORES = ("task", "agreement")
# Two warnings that end in this many same words differ only in what they quote from their fold.
_LAST_WORDS = 6
# A smaller table is not read in advance: it would need 100,000 inputs to pass the size limit.
_LARGE_TABLE = 5000


@dataclass(frozen=True)
class SearchFolds:
    rows: Rows  # without those of weight zero
    positions: list[Fold]  # of the training and the test rows among them

    def __len__(self) -> int:
        return len(self.positions)


def count_columns(X: Any) -> int:
    """0 for what is not a table, such as the texts that a Pipeline's first step reads."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    return shape[1] if len(shape) == 2 else 0


def check_sizes(estimator: Any, rows: Rows, agreement: Any) -> None:
    """Refuse before any training what the refit or the scorer would refuse after it.

    A fold may lie under a size limit that the whole table does not.
    """
    if count_columns(rows.X):
        is_ours = isinstance(agreement, AgreementScorer)
        check_limits(estimator, rows.X, agreement.input_explainers if is_ours else [])
    arguments = arguments_to_share(estimator, rows.metadata, rows.params)
    if len(rows) < _LARGE_TABLE or arguments is None or not _has_our_fit(last_step(estimator)):
        return

    def read(pear: Any, X: Any, y: Any, **given: Any) -> Iterator[Any]:
        yield pear._read_data(X, y, **given)

    # The number of inputs shows only once the steps and the one-hot encoding have run.
    with holding_warnings():  # the fits give them again
        next(fit_steps_once(clone(estimator), copy_of(rows.X), rows.y, arguments, read))


def as_rows(X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]) -> Rows:
    (X,) = indexable(X)
    rows = replace(Rows.of(X, y, sample_weight, groups), params=params)
    # A step or a scorer may look rows up by the index of y.
    if isinstance(y, pd.Series | pd.DataFrame) and np.asarray(y).dtype != object:
        return replace(rows, y=y)
    return rows


def read_folds(estimator: Any, rows: Rows, cv: Any, seed: int) -> SearchFolds:
    """A number of folds shuffles the rows, stratifies classes and keeps groups together."""
    _, pear = find_pear(estimator)
    if _has_our_fit(pear):
        # Bad input should be reported in the user's own row numbers, not in those of a fold.
        # What a table may be is up to a Pipeline's first step.
        table = as_table(rows.X) if pear is estimator else np.zeros((len(rows), 1))
        read_rows(table, table, rows.y, rows.weights, pear._read_target)
    rows = _with_aliased_groups(estimator, rows)
    # A row of weight zero is dropped, unless the weights are meant for the scorers alone.
    has_declined = routing_is_on() and declines(pear, "fit", "sample_weight", rows.params)
    counts = np.ones(len(rows), dtype=bool) if has_declined else rows.has_weight
    kept = rows if has_declined else rows.without_zero_weights()
    y = np.asarray(kept.y)
    if not is_classifier(pear) and y.dtype.kind in "OU" and _has_our_fit(pear):
        # The regressor reads decimals and numbers in text, which scorers refuse.
        kept = replace(kept, y=pear._read_target(y).reshape(y.shape))
    stratify = is_classifier(estimator)
    if is_number_of_folds(cv):
        n_folds = DEFAULT_FOLDS if cv is None else cv
        return SearchFolds(kept, kept.folds(n_folds, stratify, seed))
    # A splitter or a list of folds refers to all of the user's rows.
    numbers = np.cumsum(counts) - 1
    positions = []
    for fold in _split_all_rows(rows, counts, cv, stratify):
        train, test = (np.arange(len(rows))[np.asarray(part)] for part in fold)
        positions.append((numbers[train[counts[train]]], numbers[test[counts[test]]]))
    if not positions:
        raise ValueError(f"cv gave no folds; got {cv!r}. A generator can be used only once.")
    return SearchFolds(kept, positions)


def _with_aliased_groups(estimator: Any, rows: Rows) -> Rows:
    """Groups that are addressed to a step, by its name or by an alias, count for the folds too."""
    if rows.groups is not None:
        return rows
    for prefix, part in reversed(parts(estimator).items()):
        name = own_requests(part, "fit").get("groups") if routing_is_on() else f"{prefix}groups"
        if isinstance(name, str) and rows.params.get(name) is not None:
            checked = Rows.of(rows.X, rows.y, rows.weights, rows.params[name])
            return replace(rows, groups=checked.groups)
    return rows


def _split_all_rows(rows: Rows, counts: np.ndarray, cv: Any, stratify: bool) -> Any:
    y = _without_missing(rows, counts, rows.y).y
    arguments = {}
    if rows.groups is not None:
        arguments["groups"] = _without_missing(rows, counts, rows.groups).groups
    splitter = check_cv(cv, y, classifier=stratify)
    if routing_is_on() and hasattr(splitter, "get_metadata_routing"):
        arguments = requested(splitter, "split", rows.metadata | rows.params | arguments)
    else:
        arguments.setdefault("groups", None)
    return splitter.split(rows.X, y, **arguments)


def _without_missing(rows: Rows, counts: np.ndarray, values: Any) -> Rows:
    """A dropped row may lack its target or group, so a splitter sees another row's instead."""
    is_missing = pd.isna(np.asarray(values)).reshape(len(rows), -1).any(axis=1)
    is_replaced = is_missing & ~counts
    if not is_replaced.any():
        return rows
    return rows.take(np.where(is_replaced, counts.argmax(), np.arange(len(rows))))


def _has_our_fit(model: Any) -> bool:
    """A subclass with a `fit` of its own may take any table and any target."""
    return type(model).fit is BasePear.fit


# Fitting and scoring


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

    def failure_notices(self, error_score: Any) -> list[Notice]:
        n_trials = self.table("task").size
        notices = []
        if errors := self.errors("fit"):
            text = (
                f"{len(errors)} of {n_trials} fits failed, and their scores are {error_score}. The "
                f"first error was {errors[0]}"
            )
            notices.append(Notice(text, FitFailedWarning))
        for name, title in {"task": "The task score", "agreement": "Agreement"}.items():
            if errors := self.errors(name):
                value = "NaN" if np.isnan(error_score) else error_score
                text = (
                    f"{title} is {value} because scoring failed for {len(errors)} of {n_trials} "
                    f"fits. The first error was {errors[0]}"
                )
                notices.append(Notice(text))
        return notices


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

    def run(self, folds: SearchFolds, n_jobs: int | None, bar: Any) -> Trials:
        rows = folds.rows
        is_serial = effective_n_jobs(n_jobs) == 1
        jobs = (
            delayed(self._run_fold)(rows, fold, bar if is_serial else None)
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
        notices += [[notice] for notice in from_threads]
        units = np.arange(len(rows)) if rows.group_codes is None else rows.group_codes
        trials = Trials(by_fold, notices, [units[test] for _, test in folds.positions])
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
