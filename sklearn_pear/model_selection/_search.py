"""The search over lambda."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn import model_selection
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from sklearn_pear._checks import Seed, check_weights, make_seed
from sklearn_pear._estimators._arguments import read_rows
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._public import default_params, reduce_by_name
from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._teaching._own import seeded
from sklearn_pear._training._settings import Settings
from sklearn_pear._wrappers._prepare import SPACES
from sklearn_pear._wrappers._subject import NoGradient
from sklearn_pear.model_selection._folds import (
    Sweep,
    check_lambdas,
    find_pear,
    fit_weighted,
    last_step,
)
from sklearn_pear.model_selection._refit import best_agreement_within
from sklearn_pear.model_selection._scorers import make_agreement_scorer

# A gain counts if it is this many standard errors of the differences within folds.
NOISE_ERRORS = 2


def _has(method: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(search.estimator, method)


class ConsensusSearchCV(MetaEstimatorMixin, BaseEstimator):
    """Choose the most agreeing lambda that gives up little of the task score, and refit with it.

    Each fold fits the earlier steps of a Pipeline, the teacher and the first part of training only
    once. What it measures for a lambda is still exactly what a separate fit would give. It warns
    where no lambda gains more agreement than the folds differ by.

    Parameters
    ----------
    estimator : estimator
        A Pear estimator, bare or as the last step of a Pipeline.
    lambdas : sequence of float, default=(0, 0.25, 0.5, 0.75)
        The values of `consensus_lambda` to try.
    tolerance : float, default=0.01
        How far, in absolute terms, the mean task score may lie below the best one.
    scoring : str or callable, default=None
        The task's scorer. None is accuracy or R2. "neg_log_loss" also guards the probabilities.
    agreement : str or callable, default=None
        A metric's name, measured on the explainers and the output that the estimator trains; or a
        scorer from :func:`~sklearn_pear.make_agreement_scorer`. None is pairwise rank agreement.
    cv : int, splitter or iterable, default=3
        A number of folds shuffles the rows, stratifies classes and keeps `groups` together.
    n_jobs : int, default=None
        Folds to run in parallel, through joblib.
    random_state : int, default=0
        Seeds the folds, the default scorer, and any part of the estimator that has no seed.
    verbose : bool or int, default=0
        Show one progress bar for the whole search.

    Attributes
    ----------
    best_estimator_ : estimator
        The refit on all rows.
    best_lambda_ : float
        Its lambda.
    best_index_ : int
        Its position in `cv_results_`.
    best_params_ : dict
        The same as a parameter of `estimator`.
    cv_results_ : dict
        As in ``GridSearchCV``, with the scores ``task`` and ``agreement``.
    n_splits_ : int
        The number of folds.

    See Also
    --------
    TradeoffDisplay.from_search : Draws the result.
    best_agreement_within : The same rule for ``GridSearchCV``, which can vary other parameters.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.model_selection import ConsensusSearchCV
    >>> search = ConsensusSearchCV(PearClassifier(), lambdas=(0, 0.5), tolerance=0.05)
    >>> search.fit(*load_wine(return_X_y=True)).best_lambda_
    0.5
    """

    def __init__(
        self,
        estimator: Any,
        *,
        lambdas: Sequence[float] = (0, 0.25, 0.5, 0.75),
        tolerance: float = 0.01,
        scoring: Any = None,
        agreement: Any = None,
        cv: Any = 3,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | int = 0,
    ) -> None:
        self.estimator = estimator
        self.lambdas = lambdas
        self.tolerance = tolerance
        self.scoring = scoring
        self.agreement = agreement
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score each lambda on each fold, and refit with the best.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            The data.
        y : array-like
            The target.
        sample_weight : array-like of shape (rows,), default=None
            Goes to the Pear estimator and to both scorers.
        groups : array-like of shape (rows,), default=None
            Rows of one group stay in one fold.

        Returns
        -------
        self
            The fitted search.
        """
        lambdas, seed = check_lambdas(self.lambdas), make_seed(self.random_state)
        rule = best_agreement_within(self.tolerance, task="task", agreement="agreement")
        prefix, pear = find_pear(self.estimator)
        if not isinstance(last_step(self.estimator), BasePear):
            raise ValueError(
                "estimator must be a Pear estimator, bare or as the last step of a Pipeline; got "
                f"{self.estimator!r}. Put the wrapper around the search, or use GridSearchCV."
            )
        Settings.of(pear).check()
        if y is None:
            raise ValueError("ConsensusSearchCV requires y to be passed, but the target y is None.")
        # Bad input should be reported in the user's own row numbers, not in those of a fold.
        read_rows(X, as_table(X), y, sample_weight, pear._read_target)
        if np.asarray(y).dtype == object:  # splitters and scorers refuse numbers held as objects
            y = pear._read_target(np.asarray(y))
        X, y, groups = indexable(X, y, groups)
        weights = (
            None if sample_weight is None else check_weights(sample_weight, len(np.asarray(y)))
        )
        estimator = seeded(clone(self.estimator), seed).set_params(**{f"{prefix}verbose": 0})
        agreement = self.agreement
        if not callable(agreement):
            agreement = _TrainedPair.of(pear, agreement or "pairwise_rank_agreement", seed)
        folds = list(self._splitter(y, groups, seed).split(X, y, groups))
        with tqdm(total=len(folds) * len(lambdas) + 1, unit="fit", disable=not self.verbose) as bar:
            sweep = Sweep(estimator, lambdas, self._scorer(), agreement)
            results = _as_cv_results(
                sweep.run(X, y, weights, folds, self.n_jobs, bar), lambdas, prefix
            )
            if np.isnan(results["mean_test_agreement"]).all():
                best = rule({**results, "mean_test_agreement": results["mean_test_task"]})
            else:
                best = rule(results)
            estimator.set_params(**results["params"][best])
            self.best_estimator_ = fit_weighted(estimator, copy_of(X), y, weights)
            bar.update()
        self.cv_results_, self.n_splits_, self.best_index_ = results, len(folds), best
        self.best_lambda_, self.best_params_ = lambdas[best], results["params"][best]
        _warn_if_nothing_gains(results, lambdas, len(folds))
        return self

    def _splitter(self, y: Any, groups: Any, seed: int) -> Any:
        classifies = is_classifier(self.estimator)
        if not isinstance(self.cv, Integral):
            return model_selection.check_cv(self.cv, y, classifier=classifies)
        name = f"{'Stratified' * classifies}{'Group' * (groups is not None)}KFold"
        return getattr(model_selection, name)(self.cv, shuffle=True, random_state=seed)

    def _scorer(self) -> Any:
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"scoring must be one scorer or its name; got {self.scoring!r}.")
        default = "accuracy" if is_classifier(self.estimator) else "r2"
        return check_scoring(self.estimator, self.scoring or default)

    def predict(self, X: Any) -> np.ndarray:
        """Predict with `best_estimator_`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray
            Labels, or values in the units of y.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @available_if(_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict probabilities with `best_estimator_`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray
            One column per class.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict log-probabilities with `best_estimator_`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray
            One column per class.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict_log_proba(X)

    @available_if(_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Compute raw scores with `best_estimator_`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray
            As the estimator gives them.
        """
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score `best_estimator_` with the task's scorer.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.
        y : array-like
            Their target.
        sample_weight : array-like of shape (rows,), default=None
            Their weights.

        Returns
        -------
        float
            Higher is better.
        """
        check_is_fitted(self)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._scorer()(self.best_estimator_, X, y, **weights)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, for a classifier."""
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if X was a frame."""
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return deepcopy(get_tags(self.estimator))

    def __reduce_ex__(self, protocol: Any) -> Any:
        package = "sklearn_pear.model_selection"
        return reduce_by_name(self, package, None) or super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(default_params(type(self)), **state)


@dataclass(frozen=True)
class _TrainedPair:
    """Scores in the user's columns or, where no gradient reaches those, on the last step's own."""

    on_input: Callable[..., float]
    on_network: Callable[..., float]

    @classmethod
    def of(cls, pear: Any, metric: str, seed: int) -> "_TrainedPair":
        output = getattr(pear, "explained_output", "prediction")
        options = {"explainers": pear.explainers, "output": output, "random_state": seed}
        return cls(*(make_agreement_scorer(metric, space=each, **options) for each in SPACES))

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        try:
            return self.on_input(model, X, y, sample_weight)
        except NoGradient:
            return self.on_network(model, X, y, sample_weight)


def _as_cv_results(rows: pd.DataFrame, lambdas: list[float], prefix: str) -> dict[str, Any]:
    key = f"{prefix}consensus_lambda"
    results: dict[str, Any] = {"params": [{key: value} for value in lambdas]}
    results[f"param_{key}"] = np.array(lambdas, dtype=np.float64)
    for name in ("fit_time", "task", "agreement"):
        values = rows[name].to_numpy().reshape(len(lambdas), -1)
        if name != "fit_time":
            name = f"test_{name}"
            results |= {f"split{fold}_{name}": each for fold, each in enumerate(values.T)}
            results[f"rank_{name}"] = rankdata(
                np.nan_to_num(-values.mean(axis=1), nan=np.inf), "min"
            )
        results |= {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}
    return results


def _warn_if_nothing_gains(results: dict[str, Any], lambdas: list[float], n_folds: int) -> None:
    if n_folds < 2 or len(lambdas) < 2:
        return
    scores = np.array([results[f"split{fold}_test_agreement"] for fold in range(n_folds)])
    gains = scores - scores[:, [np.argmin(lambdas)]]
    noise = NOISE_ERRORS * gains.std(axis=0, ddof=1) / n_folds**0.5
    if np.isfinite(gains).all() and (gains.mean(axis=0) <= noise).all():
        warnings.warn(
            f"No lambda gains agreement beyond the noise between folds: the best gain over lambda "
            f"{min(lambdas):g} is {gains.mean(axis=0).max():.3f}. The smallest lambda may serve as "
            f"well.",
            UserWarning,
            stacklevel=3,
        )
