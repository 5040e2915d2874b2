"""Fits and scores every lambda on every fold, for the search and for the curve.

One job takes a whole fold, so that its lambdas share their first phase. scikit-learn's own loop
makes a job of each candidate on each fold, and could share nothing between processes.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import wraps
from numbers import Real
from time import perf_counter
from typing import Literal, Self, TypeAlias

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from sklearn_pear._checks import check_number
from sklearn_pear._estimators._base import BasePear, has_our_fit
from sklearn_pear._rows import Rows
from sklearn_pear._rows._containers import Fold
from sklearn_pear._typing import Model, Params, TableLike
from sklearn_pear._wrappers._unwrap import find_pear, seeded
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._agreement import builtin_name
from sklearn_pear.model_selection._choice import Choice, scored_folds
from sklearn_pear.model_selection._explained import Score
from sklearn_pear.model_selection._folds import CV, make_folds
from sklearn_pear.model_selection._notices import Notice, holding_warnings
from sklearn_pear.model_selection._objectives import RoutedScorer, agreement_scorer, task_scorer
from sklearn_pear.model_selection._scorers import AgreementScorer, Scoring

Lambdas: TypeAlias = Sequence[float] | np.ndarray
ErrorScore: TypeAlias = float | Literal["raise"]

SCORES = ("task", "agreement")
BASELINE = math.nan  # the lambda of a model that has none
# A smaller table is not read in advance: it would need 100,000 inputs to pass the size limit.
_LARGE_TABLE = 5000


@dataclass
class Trial:
    """One lambda on one fold. Its stages are "fit" and the `SCORES`."""

    scores: dict[str, Score] = field(default_factory=dict)  # without any that failed
    errors: dict[str, str] = field(default_factory=dict)  # by stage
    seconds: dict[str, float] = field(default_factory=lambda: {"fit": 0.0, "score": 0.0})


@dataclass(frozen=True)
class Trials:
    """Its tables have the shape (lambdas, folds)."""

    lambdas: list[float]
    by_lambda: list[tuple[Trial, ...]]
    notices: list[list[Notice]]
    # For each fold, the independent unit of each test row: its group, or else the row itself.
    units: list[np.ndarray]

    def scores(self, name: str, error_score: ErrorScore = math.nan) -> np.ndarray:
        failed = Score(math.nan if error_score == "raise" else float(error_score))
        table = [[each.scores.get(name, failed).value for each in row] for row in self.by_lambda]
        return np.array(table)

    def seconds(self, work: str) -> np.ndarray:
        return np.array([[each.seconds[work] for each in row] for row in self.by_lambda])

    def errors(self, stage: str) -> list[str]:
        by_fold = [each for fold in zip(*self.by_lambda, strict=True) for each in fold]
        return [each.errors[stage] for each in by_fold if stage in each.errors]

    def choose(self, tolerance: float) -> Choice:
        scores = {name: self.scores(name) for name in SCORES}
        n_failed = np.array([sum("fit" in each.errors for each in row) for row in self.by_lambda])
        influence = self._influence() / scored_folds(scores["agreement"]).shape[1]
        return Choice(scores, influence, self.lambdas, tolerance, n_failed)

    def _influence(self) -> np.ndarray:
        """That of each unit on the sum of the folds' agreement, (lambdas, units).

        A unit that several folds test counts once. All are 0 for a user's own scorer.
        """
        n_units = 1 + max(units.max(initial=0) for units in self.units)
        total = np.zeros((len(self.lambdas), n_units))
        for index, row in enumerate(self.by_lambda):
            for trial, units in zip(row, self.units, strict=True):
                score = trial.scores.get("agreement")
                if score is not None and score.influence is not None:
                    total[index] += np.bincount(units, score.influence, n_units)
        return total

    def failure_notices(self, error_score: ErrorScore) -> list[Notice]:
        n_trials = len(self.lambdas) * len(self.units)
        notices = []
        if errors := self.errors("fit"):
            text = (
                f"{len(errors)} of {n_trials} fits failed, and their scores are {error_score}. The "
                f"first error was {errors[0]}"
            )
            notices.append(Notice(text, FitFailedWarning))
        for name, title in {"task": "The task score", "agreement": "Agreement"}.items():
            if errors := self.errors(name):
                value = str(error_score).replace("nan", "NaN")
                text = (
                    f"{title} is {value} because scoring failed for {len(errors)} of {n_trials} "
                    f"fits. The first error was {errors[0]}"
                )
                notices.append(Notice(text))
        return notices


@dataclass(frozen=True)
class Sweep:
    """A cross-validation that is checked and ready. A failure in it does not end the rest."""

    estimator: Model  # a seeded clone
    lambdas: list[float]
    rows: Rows
    folds: list[Fold]
    task: RoutedScorer
    agreement: RoutedScorer
    error_score: ErrorScore

    @classmethod
    def of(
        cls,
        estimator: Model,
        rows: Rows,
        seed: int,
        lambdas: Lambdas,
        scoring: Scoring,
        agreement: Scoring,
        cv: CV,
        error_score: ErrorScore = math.nan,
    ) -> Self:
        """From the parameters of `ConsensusSearchCV`."""
        if np.ndim(lambdas) != 1 or not len(lambdas):
            raise ValueError(f"lambdas must be a sequence of at least one number; got {lambdas!r}.")
        for value in lambdas:
            check_number("Each of lambdas", value, high=1)
        if not isinstance(error_score, Real) and error_score != "raise":
            raise ValueError(f"error_score must be 'raise' or a number; got {error_score!r}.")
        estimator = seeded(clone(estimator), seed)
        _, pear = find_pear(estimator)
        if "verbose" in pear.get_params(deep=False):
            pear.set_params(verbose=0)  # its progress bar would break up that of the search
        task = RoutedScorer.of_task(task_scorer(estimator, scoring), pear)
        rows, folds = make_folds(estimator, rows, cv, seed)
        # 0 for what is not a table, such as the texts that a Pipeline's first step reads.
        n_columns = rows.X.shape[1] if len(getattr(rows.X, "shape", ())) == 2 else 0
        if callable(agreement) and not builtin_name(agreement):
            routed = RoutedScorer(agreement, agreement)
        else:
            routed = replace(task, scorer=agreement_scorer(pear, agreement, n_columns, seed))
        # A fold may lie under a size limit that the refit on the whole table does not.
        if n_columns:
            scorer = routed.scorer
            explainers = scorer.input_explainers if isinstance(scorer, AgreementScorer) else []
            check_limits(estimator, rows.X, explainers)
        if len(rows) >= _LARGE_TABLE and _ends_in_pear(estimator) and has_our_fit(pear):
            # The number of inputs shows only once the steps and the one-hot encoding have run.
            with holding_warnings():  # the fits give them again
                X, arguments = _fit_earlier_steps(clone(estimator), rows)
                clone(pear)._read_data(X, rows.y, **arguments)
        return cls(estimator, list(lambdas), rows, folds, task, routed, error_score)

    @property
    def n_fits(self) -> int:
        return len(self.folds) * len(self.lambdas)

    def run(self, n_jobs: int | None, bar: tqdm) -> Trials:
        is_serial = effective_n_jobs(n_jobs) == 1
        jobs = (delayed(self._run_fold)(fold, bar if is_serial else None) for fold in self.folds)
        by_fold = []
        notices = []
        with holding_warnings() as from_threads:
            for found, from_fold in _parallel(n_jobs, is_serial or bar.disable)(jobs):
                by_fold.append(found)
                notices.append(from_fold)
                if not is_serial:
                    bar.update(len(found))
        notices += [[notice] for notice in from_threads]
        groups = self.rows.group_codes
        units = [test if groups is None else groups[test] for _, test in self.folds]
        trials = Trials(self.lambdas, list(zip(*by_fold, strict=True)), notices, units)
        errors = trials.errors("fit")
        if len(errors) == self.n_fits:
            raise ValueError(f"All the {len(errors)} fits failed. The first error was {errors[0]}")
        return trials

    def fit(self, value: float, rows: Rows) -> Model:
        """A plain fit at one lambda, which shares nothing."""
        model = clone(self.estimator)
        if not math.isnan(value):
            find_pear(model)[1].set_params(consensus_lambda=value)
        return rows.fit(model)

    def _fit_path(self, lambdas: list[float], rows: Rows) -> Iterator[Model]:
        """One model per lambda. A Pipeline's steps, the teacher and the first phase are shared."""
        if math.isnan(lambdas[0]) or not _ends_in_pear(self.estimator):
            yield from (self.fit(value, rows) for value in lambdas)
            return
        model = clone(self.estimator)
        X, arguments = _fit_earlier_steps(model, rows)
        for fitted in find_pear(model)[1]._fit_path(lambdas, X, rows.y, **arguments):
            yield _with_last_step(model, fitted)

    def _run_fold(self, fold: Fold, bar: tqdm | None) -> tuple[list[Trial], list[Notice]]:
        train, test = map(self.rows.take, fold)
        models = self._fit_path(self.lambdas, train)
        trials = [Trial() for _ in self.lambdas]
        with holding_warnings() as notices:
            for index, trial in enumerate(trials):
                with self._stage(trial, "fit"):
                    model = next(models)
                if "fit" in trial.errors:  # which has ended the generator
                    models = self._fit_path(self.lambdas[index + 1 :], train)
                else:
                    with self._stage(trial, "task"):
                        trial.scores["task"] = self.task(model, test)
                    with self._stage(trial, "agreement"):
                        trial.scores["agreement"] = self.agreement(model, test)
                if bar is not None:
                    bar.update()
        return trials, notices

    @contextmanager
    def _stage(self, trial: Trial, name: str) -> Iterator[None]:
        """Note the block's time and any error in the trial."""
        start = perf_counter()
        try:
            yield
        except Exception as error:
            # A warning arrives as an exception only where the user's filters ask for that.
            if self.error_score == "raise" or isinstance(error, Warning):
                raise
            trial.errors[name] = f"{type(error).__name__}: {error}"
        trial.seconds["score" if name in SCORES else "fit"] += perf_counter() - start


def _ends_in_pear(estimator: Model) -> bool:
    """Bare, or behind a plain Pipeline's steps. Any other wrapper may fit clones of its own."""
    if type(estimator) is Pipeline:
        return _ends_in_pear(estimator.steps[-1][1])
    return isinstance(estimator, BasePear)


def _fit_earlier_steps(model: Model, rows: Rows) -> tuple[TableLike, Params]:
    """Fit all but the Pear estimator in place, and give the X and the arguments that reach it.

    Its `fit` only notes them for this one call, so scikit-learn routes them as in any other fit.
    """
    _, pear = find_pear(model)
    calls = []
    pear.fit = wraps(pear.fit)(lambda X, y, **arguments: calls.append((X, arguments)))
    rows.fit(model)
    del pear.fit
    return calls[0]


def _with_last_step(model: Model, pear: Model) -> Model:
    """`pear` behind the very same earlier steps, if there are any."""
    if not isinstance(model, Pipeline):
        return pear
    name, last = model.steps[-1]
    pipeline = copy(model)
    pipeline.steps = [*model.steps[:-1], (name, _with_last_step(last, pear))]
    return pipeline


def _parallel(n_jobs: int | None, can_wait: bool) -> Parallel:
    if can_wait:
        return Parallel(n_jobs)
    try:
        return Parallel(n_jobs, return_as="generator")
    except ValueError:  # the multiprocessing backend gives all of its results at the end
        return Parallel(n_jobs)
