"""Agreement as a scikit-learn scorer."""

import warnings
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache, partial
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn import get_config
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_pear._checks import check_count, check_number, check_option, make_seed
from sklearn_pear._estimators._migrations import FORMAT_VERSION
from sklearn_pear._explaining._prepare import OUTPUTS, SPACES
from sklearn_pear._explaining._subject import NoGradient
from sklearn_pear._outcome import RISKIEST_SHARE, is_side
from sklearn_pear._pickling import PublicName, public_name
from sklearn_pear._tables._containers import copy_of, count_rows
from sklearn_pear._typing import Seed
from sklearn_pear._wrappers._fitting import Scorer, weights_for
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._registry import as_contributions, resolve_explainers
from sklearn_pear.inspection._reason_codes import check_contributions
from sklearn_pear.metrics._agreement import (
    METRICS,
    REASON_METRICS,
    Metric,
    builtin_name,
    resolve_metric,
    takes_k,
)
from sklearn_pear.model_selection._explained import (
    Explained,
    RowSelection,
    Score,
    explain_rows,
    score_rows,
)
from sklearn_pear.model_selection._migrations import RENAMED_METRICS, migrate_scorer

Scoring: TypeAlias = str | Scorer | None


class _Scorer:
    """What both scorers share: their options, their explanations, and metadata routing."""

    _factory: str

    def __init__(self, first: Any, **options: Any) -> None:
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
        options["random_state"] = make_seed(options["random_state"])
        self._first = first
        self._options = options
        self._weight_request: bool | str | None = None
        # False only in a scorer that was saved before reasons followed the model's outcome.
        self._follows_outcome = True
        # Whether to explain the last step's own columns where no gradient reaches the user's.
        self._falls_back_on_network = False

    @property
    def _has_slopes(self) -> bool:
        return any(each.kind == "slope" for each in self._explainers.values())

    def _needs_outcome(self, name: str) -> bool:
        is_directed = name in REASON_METRICS or self._options["riskiest"] is not None
        return is_directed and self._follows_outcome

    def _selection(self, name: str) -> RowSelection:
        """The rows and the target that the metric of this name is measured on."""
        riskiest = self._options["riskiest"]
        if riskiest is None and name == "first_reason_agreement":
            riskiest = RISKIEST_SHARE
        target = self._options["target"]
        return RowSelection(target, is_side(target) or self._needs_outcome(name), riskiest)

    def _explain(
        self,
        estimator: Any,
        X: Any,
        sample_weight: Any,
        selection: RowSelection,
        multiplies_slopes: bool = False,
    ) -> list[Explained]:
        explainers = list(self._explainers.values())
        if multiplies_slopes:
            explainers = [as_contributions(each) for each in explainers]
        explain = partial(explain_rows, estimator, X, sample_weight, explainers, selection)
        try:
            return explain(self._options)
        except NoGradient:
            if not self._falls_back_on_network:
                raise
            return explain(self._options | {"space": "network"})

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for `sample_weight` under metadata routing, as scikit-learn's scorers do."""
        if not get_config()["enable_metadata_routing"]:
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

    def __reduce__(self) -> tuple[Any, ...]:
        # By way of the public function, so that a saved search outlives this class.
        rebuild = partial(
            PublicName("sklearn_pear.model_selection", self._factory), **self._options
        )
        public = public_name(self._first, "sklearn_pear.metrics")
        first = public.name if public else self._first
        state = {
            "format_version": FORMAT_VERSION,
            "sample_weight": self._weight_request,
            "follows_outcome": self._follows_outcome,
            "falls_back_on_network": self._falls_back_on_network,
        }
        return rebuild, (first,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_scorer(state)
        self._weight_request = state["sample_weight"]
        self._follows_outcome = state["follows_outcome"]
        self._falls_back_on_network = state["falls_back_on_network"]

    def __repr__(self) -> str:
        return f"{self._factory}({self._first!r}, explainers={tuple(self._explainers)})"


class AgreementScorer(_Scorer):
    _factory = "make_agreement_scorer"

    def __init__(self, metric: Any, **options: Any) -> None:
        super().__init__(metric, **options)
        self._metric = resolve_metric(metric, options["k"])
        self.metric_name = getattr(metric, "__name__", str(metric))
        if metric == "reason_agreement":
            check_contributions(self._explainers)

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return self.with_influence(estimator, X, y, sample_weight).value

    def with_influence(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> Score:
        """The score, and what a search needs to estimate its sampling error."""
        name = builtin_name(self._first)
        if self._has_slopes and name in REASON_METRICS:
            # The scorer is not refused when it is made, since a saved one is made anew as it opens.
            warnings.warn(f"{self!r} gives NaN, since a slope is no reason.", stacklevel=3)
        explained = self._explain(estimator, X, sample_weight, self._selection(name))
        return score_rows(explained, name, self._metric, self._options["k"], count_rows(X))

    def for_outcome(self, target: Any) -> Self:
        """A copy for models that store no outcome, which takes `target` in its place."""
        scorer = copy(self)
        if self._options["target"] is None and self._needs_outcome(builtin_name(self._first)):
            scorer._options = self._options | {"target": target}
        return scorer

    @property
    def input_explainers(self) -> list[Explainer]:
        """Those that are sure to run on the user's own columns."""
        is_on_input = self._options["space"] == "input" and not self._falls_back_on_network
        return list(self._explainers.values()) if is_on_input else []

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = RENAMED_METRICS.get(builtin_name(self._first))
        if renamed and not migrate_scorer(state)["follows_outcome"]:
            name, k = renamed
            AgreementScorer.__init__(self, name, **self._options | {"k": k})
        super().__setstate__(state)


class _AgreementScoring(_Scorer):
    _factory = "make_agreement_scoring"

    def __init__(self, task_scoring: Any, **options: Any) -> None:
        super().__init__(task_scoring, **options)
        self._tasks = {"task": task_scoring}
        if isinstance(task_scoring, Mapping):
            self._tasks = dict(task_scoring)
        elif isinstance(task_scoring, list | tuple):
            self._tasks = {getattr(each, "__name__", str(each)): each for each in task_scoring}
        usable = [
            each is None or callable(each) or isinstance(each, str) for each in self._tasks.values()
        ]
        # Loading a saved scorer runs this check, and the oldest may have a task of this name.
        reserved = set(METRICS) - {"first_reason_agreement"}
        if not usable or not all(usable) or set(self._tasks) & reserved:
            raise ValueError(
                "task_scoring must be a scorer, its name, or a list or dict of them under names "
                f"other than those of the agreement metrics; got {task_scoring!r}."
            )
        for each in self._tasks.values():
            get_scorer(each)
        for name in self._metric_keys:
            self._metric(name)  # checks k

    @property
    def _metric_keys(self) -> list[str]:
        return [name for name in METRICS if name not in self._tasks]

    def _metric(self, key: str) -> tuple[str, Metric]:
        """The name and the function of the metric that is reported under this key."""
        name = key
        k = self._options["k"] if takes_k(METRICS[key]) else None
        if not self._follows_outcome:
            name, k = RENAMED_METRICS.get(key, (name, k))
        return name, resolve_metric(name, k)

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> dict[str, float]:
        tasks = {}
        for name, scoring in self._tasks.items():
            scorer = check_scoring(estimator, scoring)
            weights = weights_for(scorer, sample_weight)
            tasks[name] = float(scorer(estimator, copy_of(X), y, **weights))
        try:
            agreements = self._agreements(estimator, X, sample_weight)
        except (ValueError, ArithmeticError) as error:
            # An exception here would end the whole search, whatever its error_score.
            warnings.warn(f"Agreement is NaN because scoring failed: {error}", stacklevel=2)
            agreements = dict.fromkeys(self._metric_keys, np.nan)
        return {**tasks, **agreements}

    def _agreements(self, estimator: Any, X: Any, sample_weight: Any) -> dict[str, float]:
        explain = cache(partial(self._explain, estimator, X, sample_weight))
        agreements = {}
        for key in self._metric_keys:
            name, metric = self._metric(key)
            explained = explain(self._selection(name), self._has_slopes and name in REASON_METRICS)
            agreements[key] = score_rows(explained, name, metric, None, count_rows(X)).value
        return agreements


def make_agreement_scorer(
    metric: Any = "pairwise_rank_agreement",
    *,
    explainers: Any = ("lime", "shap"),
    k: int | None = None,
    max_samples: int | None = 200,
    riskiest: float | None = None,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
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
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        What is explained of a classifier. A regressor's prediction is explained, or with "log" its
        logarithm, which needs a loss with a log link.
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
    task_scoring: Any = None,
    *,
    explainers: Any = ("lime", "shap"),
    k: int | None = None,
    max_samples: int | None = 200,
    riskiest: float | None = None,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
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
