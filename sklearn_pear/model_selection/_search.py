"""The search over lambda."""

from copy import deepcopy
from dataclasses import asdict
from time import perf_counter
from typing import Any, ClassVar, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from sklearn_pear._checks import check_number, make_seed
from sklearn_pear._estimators._migrations import FORMAT_VERSION
from sklearn_pear._pickling import Reduced, default_params, reduce_by_name
from sklearn_pear._rows import PerRow
from sklearn_pear._training._settings import Settings
from sklearn_pear._typing import Model, Params, Seed, State, TableLike
from sklearn_pear._wrappers._fitting import requested_names, routing_is_on
from sklearn_pear._wrappers._unwrap import find_pear, last_step, parts
from sklearn_pear.metrics._agreement import REASON_METRICS, builtin_name
from sklearn_pear.model_selection._choice import scored_folds
from sklearn_pear.model_selection._cross_validation import (
    SCORES,
    ErrorScore,
    Lambdas,
    Sweep,
    Trials,
)
from sklearn_pear.model_selection._folds import CV, as_rows
from sklearn_pear.model_selection._migrations import RENAMED_METRICS, migrate_search
from sklearn_pear.model_selection._notices import Notice, holding_warnings, warn_once
from sklearn_pear.model_selection._objectives import (
    LossScore,
    Pear,
    RoutedScorer,
    agreement_scorer,
    task_scorer,
)
from sklearn_pear.model_selection._scorers import Scoring


class ConsensusSearchCV(BaseSearchCV):
    """Choose the most agreeing lambda that gives up little of the task score, and refit with it.

    Each fold fits the earlier steps of a Pipeline, the teacher and the first phase of training only
    once. What it measures for a lambda is still exactly what a separate fit would give. As in
    ``GridSearchCV``, the refit serves `predict`, `predict_proba` and the like.

    A gain in agreement must pass a paired t-test. With the default folds and lambdas, it takes
    noise for a gain in under 5% of searches. It pairs the folds and, unless `agreement` is a
    function of your own, also the rows. A single split shows only the noise of the rows, so such a
    function needs two folds or more. Where no lambda gains, the search takes the smallest whose
    task score is within `tolerance`. It warns of that, of choosing lambda 0, and of a close call.

    Parameters
    ----------
    estimator : estimator
        A Pear estimator, bare or as the last step of a Pipeline.
    lambdas : sequence of float, default=(0, 0.25, 0.5, 0.75)
        The values of `consensus_lambda` to try.
    tolerance : float, default=0.01
        How far, in absolute terms, the mean task score may lie below the best one.
    scoring : str or callable, default=None
        The task's scorer. None follows the estimator's loss: accuracy under its class weights, R2,
        or the D2 score of any other loss. "neg_log_loss" also guards the probabilities.
    agreement : str or callable, default=None
        A metric's name, or a scorer from :func:`~sklearn_pear.make_agreement_scorer`. None is
        "pairwise_rank_agreement", or "first_reason_agreement" with ``consensus_focus="top"``. The
        explainers are LIME and SHAP as the ready scorers run them, unless the estimator names its
        own `explainers` or `explained_output`. Under the paper's recipe, and past LIME's limit of
        columns, they are Grad and IntGrad.
    cv : int, splitter or iterable, default=3
        A number of folds shuffles the rows, stratifies classes and keeps `groups` together.
    n_jobs : int, default=None
        Folds to run in parallel, through joblib.
    random_state : int, default=0
        Seeds the folds, the default scorer, and any part of the estimator that has no seed.
    verbose : bool or int, default=0
        Show one progress bar for the whole search.
    error_score : float or "raise", default=nan
        The score in `cv_results_` of a fit or a scorer that fails. Whatever it is, that lambda is
        not chosen. A fold on which every lambda fails is left out of the choice.

    Attributes
    ----------
    best_estimator_ : estimator
        The refit on all rows.
    best_lambda_ : float
        Its lambda.
    best_score_ : float
        Its mean task score over the folds.
    scorer_ : callable
        The task's scorer.
    cv_results_ : dict
        As in ``GridSearchCV``, with the scores ``task`` and ``agreement``.
    best_index_, best_params_, refit_time_, n_splits_
        As in ``GridSearchCV``.

    See Also
    --------
    TradeoffDisplay.from_search : Draws the result.
    best_agreement_within : The same rule for ``GridSearchCV``, which can vary other parameters.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.model_selection import ConsensusSearchCV
    >>> search = ConsensusSearchCV(PearRegressor(random_state=0), lambdas=(0, 0.5), tolerance=0.05)
    >>> search.fit(*load_diabetes(return_X_y=True)).best_lambda_
    0.5
    """

    refit = True  # which BaseSearchCV checks before it predicts
    # Like a splitter, the search asks for these itself. The requests inside say who gets them.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": True, "groups": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"sample_weight": True}

    def __init__(
        self,
        estimator: Model,
        *,
        lambdas: Lambdas = (0, 0.25, 0.5, 0.75),
        tolerance: float = 0.01,
        scoring: Scoring = None,
        agreement: Scoring = None,
        cv: CV = 3,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | int = 0,
        error_score: ErrorScore = np.nan,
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
        self.error_score = error_score

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: PerRow = None,
        *,
        groups: PerRow = None,
        **params: Any,
    ) -> Self:
        """Score each lambda on each fold, and refit with the best.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            The data.
        y : array-like
            The target.
        sample_weight : array-like of shape (rows,), default=None
            Goes to the Pear estimator and to both scorers. A row of weight zero is dropped.
        groups : array-like of shape (rows,), default=None
            Rows of one group stay together, in the folds and in the estimator's own splits.
        **params
            Other arguments of the estimator's `fit`, as in ``GridSearchCV``. Under metadata
            routing they go to the steps, scorers and splitter that have asked for them.

        Returns
        -------
        self
            The fitted search.
        """
        check_number("tolerance", self.tolerance)
        prefix, pear = find_pear(self.estimator)
        if not isinstance(last_step(self.estimator), Pear):
            raise ValueError(
                "estimator must be a Pear estimator, bare or as the last step of a Pipeline; got "
                f"{self.estimator!r}. Put the wrapper around the search, or use GridSearchCV."
            )
        Settings.of(pear).check()
        self._check_routed("fit", params)
        seed = make_seed(self.random_state)
        options = self.lambdas, self.scoring, self.agreement, self.cv, self.error_score
        with holding_warnings() as from_reading:
            rows = as_rows(X, y, sample_weight, groups, params)
            sweep = Sweep.of(self.estimator, rows, seed, *options)

        with tqdm(total=sweep.n_fits + 1, unit="fit", disable=not self.verbose) as bar:
            trials = sweep.run(self.n_jobs, bar)
            choice = trials.choose(self.tolerance)
            start = perf_counter()
            with holding_warnings() as from_refit:
                self.best_estimator_ = sweep.fit(sweep.lambdas[choice.index], sweep.rows)
            self.refit_time_ = perf_counter() - start
            bar.update()

        self.cv_results_ = _as_cv_results(trials, f"{prefix}consensus_lambda", self.error_score)
        self.best_index_ = choice.index
        self.best_lambda_ = sweep.lambdas[choice.index]
        self.best_params_ = self.cv_results_["params"][choice.index]
        self.best_score_ = float(self.cv_results_["mean_test_task"][choice.index])
        self.scorer_ = sweep.task.scorer
        self.n_splits_ = len(sweep.folds)

        own = trials.failure_notices(self.error_score)
        if doubt := choice.doubt():
            own.append(Notice(doubt))
        # The refit comes first, because it speaks of the user's whole table.
        warn_once([from_refit, from_reading, *trials.notices, own])
        return self

    def _check_routed(self, method: str, params: Params) -> None:
        if not params or not routing_is_on():
            return
        known = getattr(self.get_metadata_routing(), method).requests
        if unknown := sorted(params.keys() - known.keys()):
            raise TypeError(
                f"ConsensusSearchCV.{method} got unexpected arguments {unknown}, which are not "
                "routed to any object. Ask for them with set_fit_request or set_score_request."
            )

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for weights, groups and all that the steps, scorers and splitter ask for."""
        task = last_step(self.estimator) if self.scoring is None else self.scoring
        for_score = requested_names(task, "score")
        for_fit = for_score | requested_names(self.agreement, "score")
        for_fit |= requested_names(self.cv, "split")
        for part in parts(self.estimator).values():
            for_fit |= requested_names(part, "fit") | requested_names(part, "transform")
        # A router, as BaseSearchCV is, would refuse weights wherever a request is left open.
        routing = BaseEstimator.get_metadata_routing(self)
        for request, names in [(routing.fit, for_fit), (routing.score, for_score)]:
            for name in names - request.requests.keys():
                request.add_request(param=name, alias=True)
        return routing

    def score(
        self, X: TableLike, y: PerRow = None, sample_weight: PerRow = None, **params: Any
    ) -> float:
        """Score `best_estimator_` with the task's scorer.

        Parameters
        ----------
        X, y, sample_weight : see fit
            Rows with the columns seen there, their target and their weights.
        **params
            What else the scorer has asked for under metadata routing.

        Returns
        -------
        float
            Higher is better.
        """
        check_is_fitted(self)
        if params and not routing_is_on():
            raise TypeError(f"score takes {sorted(params)} only under metadata routing.")
        self._check_routed("score", params)
        rows = as_rows(X, y, sample_weight, None, params)
        scorer = RoutedScorer.of_task(self.scorer_, last_step(self.estimator))
        return scorer(self.best_estimator_, rows.without_zero_weights()).value

    @property
    def set_callbacks(self) -> NoReturn:
        """:meta private: Only the `fit` of BaseSearchCV would call them."""
        raise AttributeError("ConsensusSearchCV takes no callbacks. Use verbose for progress.")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if X was a frame."""
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return deepcopy(get_tags(self.estimator))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | Reduced:
        package = "sklearn_pear.model_selection"
        return reduce_by_name(self, package, None) or super().__reduce_ex__(protocol)

    def __getstate__(self) -> State:
        state = {**vars(self), "format_version": FORMAT_VERSION}
        if isinstance(state.get("scorer_"), LossScore):
            state["scorer_"] = asdict(self.scorer_)  # no private class is pickled
        return state

    def __setstate__(self, state: State) -> None:
        state = migrate_search(state)
        version = state.pop("format_version")
        self.__dict__.update(default_params(type(self)), **state)
        if version < 5:
            self._keep_saved_agreement()
        saved = vars(self).get("scorer_")
        if isinstance(saved, dict):
            self.scorer_ = LossScore(**saved)
        elif isinstance(saved, str):
            self.scorer_ = task_scorer(self.estimator, saved)

    def _keep_saved_agreement(self) -> None:
        """A metric whose name has changed its meaning becomes the scorer that it stood for."""
        name = builtin_name(self.agreement)
        pear = last_step(self.estimator)
        if name in REASON_METRICS and isinstance(pear, Pear):
            name, k = RENAMED_METRICS.get(name, (name, None))
            n_columns = getattr(self, "n_features_in_", 0)
            scorer = agreement_scorer(pear, name, n_columns, make_seed(self.random_state), k)
            scorer.__setstate__(scorer.__getstate__() | {"follows_outcome": False})
            self.agreement = scorer


def _as_cv_results(trials: Trials, key: str, error_score: ErrorScore) -> Params:
    """As in ``GridSearchCV``, but a mean leaves out the folds on which every lambda has NaN."""
    results: Params = {"params": [{key: value} for value in trials.lambdas]}
    results[f"param_{key}"] = np.array(trials.lambdas, dtype=np.float64)
    for work in ("fit", "score"):
        results[f"mean_{work}_time"] = trials.seconds(work).mean(axis=1)
        results[f"std_{work}_time"] = trials.seconds(work).std(axis=1)
    for name in SCORES:
        scores = trials.scores(name, error_score)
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
