"""Agreement as a scikit-learn scorer."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_pear._checks import check_count, check_number, check_option, make_seed
from sklearn_pear._estimators._migrations import FORMAT_VERSION
from sklearn_pear._explaining._prepare import OUTPUTS, SPACES
from sklearn_pear._explaining._subject import NoGradient
from sklearn_pear._outcome import RISKIEST_SHARE
from sklearn_pear._pickling import PublicName, Reduced, public_name
from sklearn_pear._rows import PerRow
from sklearn_pear._tables._containers import copy_of, count_rows
from sklearn_pear._typing import Label, Model, Params, Seed, State, TableLike
from sklearn_pear._wrappers._fitting import Scorer, routing_is_on, weights_for
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._registry import Explainers, as_contributions, resolve_explainers
from sklearn_pear.inspection._reason_codes import check_contributions
from sklearn_pear.metrics._agreement import (
    METRICS,
    REASON_METRICS,
    Metric,
    builtin_name,
    resolve_metric,
    takes_k,
)
from sklearn_pear.model_selection._explained import Explained, Score, explain_rows, score_rows
from sklearn_pear.model_selection._migrations import migrate_measures, migrate_scorer

Scoring: TypeAlias = str | Scorer | None
TaskScoring: TypeAlias = Scoring | Sequence[Scoring] | Mapping[str, Scoring]


class Measure(NamedTuple):
    """What one score stands for. It is saved, so that a stored scorer keeps its meaning."""

    name: str  # of the metric, and empty for a user's own
    k: int | None
    is_for_outcome: bool  # whether ``target=None`` is the model's outcome, or as in `explain`


class _Scorer:
    """What both scorers share: their options, their explanations, and metadata routing."""

    _factory: str
    _measures: dict[str, Measure]  # by the key under which each is reported
    # Whether to explain the last step's own columns where no gradient reaches the user's.
    falls_back_on_network = False

    def __init__(self, first: Any, options: Params) -> None:
        """`first` is the factory's positional argument, and `options` are its other ones."""
        self._explainers = resolve_explainers(options["explainers"])
        check_count("max_samples", options["max_samples"], also=[None])
        check_number("riskiest", options["riskiest"], high=1, positive=True, also=[None])
        check_option("output", options["output"], OUTPUTS)
        check_option("space", options["space"], SPACES)
        if np.ndim(options["target"]):
            raise ValueError(
                f"A scorer's target must be one label for all rows; got {options['target']!r}."
            )
        # Drawn once, so that every candidate is scored on the same rows and samples.
        self._options = options | {"random_state": make_seed(options["random_state"])}
        self._first = first
        self._weight_request: bool | str | None = None
        self._has_slopes = any(each.kind == "slope" for each in self._explainers.values())

    def _measure(self, metric: str | Metric, k: int | None) -> Measure:
        resolve_metric(metric, k)  # checks both
        name = builtin_name(metric)
        return Measure(name, k, name in REASON_METRICS or self._options["riskiest"] is not None)

    def _scores(
        self, estimator: Model, X: TableLike, weights: PerRow, multiplies_slopes: bool
    ) -> dict[str, Score]:
        """The score of each measure. Those on the same rows share their explanations."""

        @cache
        def explain(
            is_for_outcome: bool, riskiest: float | None, multiplies: bool
        ) -> list[Explained]:
            explainers = [
                as_contributions(each) if multiplies else each for each in self._explainers.values()
            ]
            run = partial(explain_rows, estimator, X, weights, explainers, is_for_outcome)
            options = self._options | {"riskiest": riskiest}
            try:
                return run(options)
            except NoGradient:
                if not self.falls_back_on_network:
                    raise
                return run(options | {"space": "network"})

        scores = {}
        for key, (name, k, is_for_outcome) in self._measures.items():
            riskiest = self._options["riskiest"]
            if riskiest is None and name == "first_reason_agreement":
                riskiest = RISKIEST_SHARE
            explained = explain(
                is_for_outcome, riskiest, multiplies_slopes and name in REASON_METRICS
            )
            metric = resolve_metric(name or self._first, k)
            scores[key] = score_rows(explained, name, metric, k, count_rows(X))
        return scores

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for `sample_weight` under metadata routing, as scikit-learn's scorers do."""
        if not routing_is_on():
            raise RuntimeError(
                "set_score_request needs sklearn.set_config(enable_metadata_routing=True)."
            )
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of each scorer in a dict."""
        return True

    def __reduce__(self) -> Reduced:
        # By way of the public function, so that a saved search outlives this class.
        factory = PublicName("sklearn_pear.model_selection", self._factory)
        public = public_name(self._first, "sklearn_pear.metrics")
        first = public.name if public else self._first
        return partial(factory, **self._options), (first,), self.__getstate__()

    def __getstate__(self) -> State:
        return {
            "format_version": FORMAT_VERSION,
            "sample_weight": self._weight_request,
            "falls_back_on_network": self.falls_back_on_network,
            "measures": {key: tuple(each) for key, each in self._measures.items()},
        }

    def __setstate__(self, state: State) -> None:
        state = migrate_measures(self.__getstate__() | migrate_scorer(state))
        self._weight_request = state["sample_weight"]
        self.falls_back_on_network = state["falls_back_on_network"]
        self._measures = {key: Measure(*each) for key, each in state["measures"].items()}


class AgreementScorer(_Scorer):
    _factory = "make_agreement_scorer"

    def __init__(self, metric: str | Metric, **options: Any) -> None:
        super().__init__(metric, options)
        self._measures = {"agreement": self._measure(metric, options["k"])}
        if metric == "reason_agreement":
            check_contributions(self._explainers)

    @property
    def metric_name(self) -> str:
        return self._measures["agreement"].name or getattr(
            self._first, "__name__", str(self._first)
        )

    def __call__(
        self, estimator: Model, X: TableLike, y: PerRow = None, sample_weight: PerRow = None
    ) -> float:
        return self.with_influence(estimator, X, sample_weight).value

    def with_influence(self, estimator: Model, X: TableLike, sample_weight: PerRow = None) -> Score:
        """The score, and what a search needs to estimate its sampling error."""
        if self._has_slopes and self._measures["agreement"].name in REASON_METRICS:
            # The scorer is not refused when it is made, since a saved one is made anew as it opens.
            warnings.warn(f"{self!r} gives NaN, since a slope is no reason.", stacklevel=3)
        return self._scores(estimator, X, sample_weight, multiplies_slopes=False)["agreement"]

    def for_outcome(self, target: Label) -> Self:
        """A copy for models that store no outcome, which takes `target` in its place."""
        scorer = copy(self)
        if self._options["target"] is None and self._measures["agreement"].is_for_outcome:
            scorer._options = self._options | {"target": target}
        return scorer

    @property
    def input_explainers(self) -> list[Explainer]:
        """Those that are sure to run on the user's own columns."""
        is_on_input = self._options["space"] == "input" and not self.falls_back_on_network
        return list(self._explainers.values()) if is_on_input else []

    def __repr__(self) -> str:
        metric = self._measures["agreement"].name or self._first
        return f"{self._factory}({metric!r}, explainers={tuple(self._explainers)})"


class _AgreementScoring(_Scorer):
    _factory = "make_agreement_scoring"

    def __init__(self, task_scoring: TaskScoring, **options: Any) -> None:
        super().__init__(task_scoring, options)
        self._tasks: dict[str, Any] = {"task": task_scoring}
        if isinstance(task_scoring, Mapping):
            self._tasks = dict(task_scoring)
        elif isinstance(task_scoring, list | tuple):
            self._tasks = {getattr(each, "__name__", str(each)): each for each in task_scoring}
        usable = [isinstance(each, str | None) or callable(each) for each in self._tasks.values()]
        # Loading a saved scorer runs this check, and the oldest may have a task of this name.
        reserved = set(METRICS) - {"first_reason_agreement"}
        if not usable or not all(usable) or set(self._tasks) & reserved:
            raise ValueError(
                "task_scoring must be a scorer, its name, or a list or dict of them under names "
                f"other than those of the agreement metrics; got {task_scoring!r}."
            )
        for each in self._tasks.values():
            get_scorer(each)
        self._measures = {
            name: self._measure(name, options["k"] if takes_k(metric) else None)
            for name, metric in METRICS.items()
            if name not in self._tasks
        }

    def __call__(
        self, estimator: Model, X: TableLike, y: ArrayLike, sample_weight: PerRow = None
    ) -> dict[str, float]:
        tasks = {}
        for name, scoring in self._tasks.items():
            scorer = check_scoring(estimator, scoring)
            weights = weights_for(scorer, sample_weight)
            tasks[name] = float(scorer(estimator, copy_of(X), y, **weights))
        try:
            scores = self._scores(estimator, X, sample_weight, multiplies_slopes=self._has_slopes)
        except (ValueError, ArithmeticError) as error:
            # An exception here would end the whole search, whatever its error_score.
            warnings.warn(f"Agreement is NaN because scoring failed: {error}", stacklevel=2)
            return tasks | dict.fromkeys(self._measures, np.nan)
        return tasks | {key: score.value for key, score in scores.items()}

    def __repr__(self) -> str:
        return f"{self._factory}({self._first!r}, explainers={tuple(self._explainers)})"


def make_agreement_scorer(
    metric: str | Metric = "pairwise_rank_agreement",
    *,
    explainers: Explainers = ("lime", "shap"),
    k: int | None = None,
    max_samples: int | None = 200,
    riskiest: float | None = None,
    target: Label = None,
    output: str = "probability",
    background: TableLike | None = None,
    space: str = "input",
    random_state: Seed = 0,
) -> Callable[..., float]:
    """Make a scorer of how far explainers agree on a fitted model.

    Parameters
    ----------
    metric : str or callable, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name. Two are about reasons, which point towards
        the model's outcome. "first_reason_agreement" is the share of the riskiest rows whose first
        reason is the same. "reason_agreement" is the share of rows that
        :func:`~sklearn_pear.inspection.reason_codes` marks as agreed. A slope is no reason, so
        with one the first is NaN and the second an error.
    explainers : sequence of str or Explainer, default=("lime", "shap")
        Two or more; the score is the mean over their pairs.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``, or 3 reasons.
    max_samples : int or None, default=200
        The most rows to explain. None explains all.
    riskiest : float, default=None
        A share of the rows, or of their weight, such as 1/3. Only those whose predictions come
        nearest to `target` are scored, and `max_samples` are drawn from them. None scores all
        rows, except that "first_reason_agreement" takes a third.
    target : label, "high" or "low", default=None
        The class, output or direction to explain. For reasons and for the riskiest rows, None is
        the model's outcome, as in :func:`~sklearn_pear.inspection.reason_codes`. Otherwise None is
        as in :func:`~sklearn_pear.explain`. "all" averages over the classes or outputs, as None,
        "high" and "low" do for a regressor. With "low", the lowest predictions are the riskiest,
        and a reason lowers the prediction.
    output : str, default="probability"
        As in :func:`~sklearn_pear.explain`.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None takes up to 2,000 of the rows being scored,
        for every kind of estimator alike. SHAP gets 100 of those, chosen so that each column has
        the same mean effect in them. Rows that you pass here are saved with the scorer, and with
        any search that holds it.
    space : {"input", "network"}, default="input"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the sampling.

    Returns
    -------
    callable
        A picklable ``scorer(estimator, X, y=None, sample_weight=None)`` for any model that
        :func:`~sklearn_pear.explain` takes. Under metadata routing, call its
        ``set_score_request(sample_weight=...)``.

    See Also
    --------
    ConsensusSearchCV : A faster search where only lambda varies.
    best_agreement_within : A `refit` rule that uses two scores.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = PearRegressor(random_state=0).fit(X, y)
    >>> from sklearn_pear import make_agreement_scorer
    >>> scorer = make_agreement_scorer("rank_correlation", max_samples=20)
    >>> scorer(model, X) > 0.7
    True
    """
    return AgreementScorer(**locals())


def make_agreement_scoring(
    task_scoring: TaskScoring = None,
    *,
    explainers: Explainers = ("lime", "shap"),
    k: int | None = None,
    max_samples: int | None = 200,
    riskiest: float | None = None,
    target: Label = None,
    output: str = "probability",
    background: TableLike | None = None,
    space: str = "input",
    random_state: Seed = 0,
) -> Callable[..., dict[str, float]]:
    """Make one scorer of the task and all the metrics, which share their explanations.

    It works as `scoring` in ``GridSearchCV`` and ``cross_validate``. A candidate that cannot be
    explained gets NaN and a warning, because an exception would end the search.

    Parameters
    ----------
    task_scoring : str, callable, list or dict, default=None
        A scikit-learn scorer or its name, whose score is called ``"task"``. None is the estimator's
        own `score`. Each entry of a list or a dict gets a score under its own name.
    explainers, k, max_samples, riskiest, target, output, background, space, random_state : optional
        As in :func:`make_agreement_scorer`. `k` goes to the metrics that take one. Unless
        `riskiest` is given, the riskiest third is explained as well, for "first_reason_agreement".
        A slope is no reason, so for that metric "grad" and "intgrad" are multiplied by the inputs,
        as in :class:`ConsensusSearchCV`. Any other slope makes it NaN.

    Returns
    -------
    callable
        A picklable ``scorer(estimator, X, y, sample_weight=None)`` that returns a dict of
        the task scores and the metrics by name.

    See Also
    --------
    ConsensusSearchCV : A faster search where only lambda varies.
    best_agreement_within : A `refit` rule that uses two scores.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = PearRegressor(random_state=0).fit(X, y)
    >>> from sklearn_pear.model_selection import make_agreement_scoring
    >>> list(make_agreement_scoring("r2", max_samples=10)(model, X, y))[:3]
    ['task', 'feature_agreement', 'rank_agreement']
    """
    return _AgreementScoring(**locals())
