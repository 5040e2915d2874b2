"""Draws the task score against agreement: the paper's Figure 5."""

from collections.abc import Mapping
from inspect import signature
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import Bunch

from sklearn_pear._checks import check_number
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._tables._text import literal
from sklearn_pear._typing import Model, Params, TableLike
from sklearn_pear._wrappers._unwrap import find_pear
from sklearn_pear.model_selection._choice import mean_scores
from sklearn_pear.model_selection._cross_validation import SCORES
from sklearn_pear.model_selection._objectives import default_metric, task_scorer
from sklearn_pear.model_selection._scorers import Scoring
from sklearn_pear.model_selection._search import ConsensusSearchCV
from sklearn_pear.model_selection._tradeoff import PEAR, cross_validate_curve, tradeoff_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ["model", "consensus_lambda", "task", "agreement"]
_MAX_CURVES = 6  # more cannot be told apart, so they are drawn as single points
_MAX_LABELS = 12  # more would cover each other, so only the best points get one


class TradeoffDisplay:
    """The task score against agreement, with a labelled point per lambda.

    Error bars are one standard error over the rows of each point, usually its folds.

    Parameters
    ----------
    results : DataFrame
        As from :func:`tradeoff_curve`: the columns ``model``, ``consensus_lambda``, ``task`` and
        ``agreement``. Each model is a curve, or a single baseline point if its lambda is NaN.
    chosen : tuple of (task, agreement), default=None
        The point to ring.
    task_name : str, default="task score"
        The label of the horizontal axis.
    agreement_name : str, default="agreement"
        The label of the vertical axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure that holds them.
    errorbars_ : dict
        Each model's matplotlib ErrorbarContainer.
    chosen_ : matplotlib PathCollection or None
        The ring.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_pear.model_selection import TradeoffDisplay
    >>> results = pd.DataFrame(
    ...     [("pear", 0, 0.90, 0.7), ("pear", 0.5, 0.89, 0.9), ("linear", None, 0.83, 0.85)],
    ...     columns=["model", "consensus_lambda", "task", "agreement"],
    ... )
    >>> display = TradeoffDisplay(results, chosen=(0.89, 0.9)).plot()
    """

    def __init__(
        self,
        results: pd.DataFrame,
        *,
        chosen: tuple[float, float] | None = None,
        task_name: str = "task score",
        agreement_name: str = "agreement",
    ) -> None:
        self.results = results
        self.chosen = chosen
        self.task_name = task_name
        self.agreement_name = agreement_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Model,
        X: TableLike,
        y: ArrayLike,
        *,
        tolerance: float | None = 0.01,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Cross-validate a range of lambdas and draw the result.

        Parameters
        ----------
        estimator, X, y : see tradeoff_curve
            The estimator need not be fitted.
        tolerance : float or None, default=0.01
            Ring the lambda that :class:`ConsensusSearchCV` would choose with this tolerance.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **options
            Passed to :func:`tradeoff_curve`.

        Returns
        -------
        TradeoffDisplay
            The drawn display.
        """
        check_number("tolerance", tolerance, also=[None])
        call = signature(tradeoff_curve).bind(estimator, X, y, **options)
        call.apply_defaults()
        results, trials = cross_validate_curve(Bunch(**call.arguments))
        chosen = None
        if tolerance is not None:
            choice = trials.choose(tolerance)
            chosen = choice.means["task"][choice.index], choice.means["agreement"][choice.index]
        task = options.get("scoring") or task_scorer(estimator, None)
        agreement = options.get("agreement") or default_metric(find_pear(estimator)[1])
        display = cls(
            results,
            chosen=chosen,
            task_name=_name_of(task) or "task score",
            agreement_name=_in_words(_name_of(agreement) or "agreement"),
        )
        return display.plot(ax=ax)

    @classmethod
    def from_search(
        cls,
        search: BaseSearchCV,
        *,
        task: str = "task",
        agreement: str = "agreement",
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw the candidates of a fitted search, and ring the one that it chose.

        Candidates that differ in more than lambda form separate curves, and those without a
        lambda are baselines. More than six curves, as from a random search, become single points.

        Parameters
        ----------
        search : fitted ConsensusSearchCV, GridSearchCV or RandomizedSearchCV
            It must have both scores.
        task : str, default="task"
            The task score's name in the search's `scoring`.
        agreement : str, default="agreement"
            The agreement score's name there.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TradeoffDisplay
            The drawn display.
        """
        if not hasattr(search, "cv_results_"):
            raise ValueError(f"search must be a fitted search, with cv_results_; got {search!r}.")
        task_means = mean_scores(search.cv_results_, task)
        agreement_means = mean_scores(search.cv_results_, agreement)
        best = getattr(search, "best_index_", None)
        chosen = None if best is None else (task_means[best], agreement_means[best])
        display = cls(
            _search_points(search, task, agreement),
            chosen=chosen,
            task_name=_axis_name(search, task),
            agreement_name=_axis_name(search, agreement),
        )
        return display.plot(ax=ax)

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TradeoffDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        if missing := [column for column in _COLUMNS if column not in self.results]:
            raise ValueError(f"results needs the columns {_COLUMNS}; {missing} are missing.")
        if ax is None:
            ax = plt.subplots(layout="constrained")[1]
        self.ax_ = ax
        self.figure_ = ax.figure
        self.errorbars_ = {}
        self.chosen_ = None
        markers = cycle("s^Dv")
        legend: list[tuple[Any, str]] = []
        labels = []
        for model, points in _summarise(self.results).groupby("model", sort=False):
            points = points.sort_values("consensus_lambda")
            if points["consensus_lambda"].isna().all():
                style = next(markers)
            else:
                style = "o" if "candidate" in points else "o-"
            drawn = points.dropna(subset=["task", "agreement"])
            self.errorbars_[model] = ax.errorbar(
                drawn["task"],
                drawn["agreement"],
                xerr=drawn["task_error"],
                yerr=drawn["agreement_error"],
                fmt=style,
                elinewidth=0.8,
                capsize=2,
            )
            failed = len(points) - len(drawn)
            label = literal(model) + (f" ({failed} not scored)" if failed else "")
            legend.append((self.errorbars_[model], label))
            labels += _lambda_labels(drawn)
        if self.chosen is not None:
            ring: Params = {"s": 260, "facecolors": "none", "edgecolors": "black", "zorder": 4}
            self.chosen_ = ax.scatter(*self.chosen, **ring)
            legend.append((self.chosen_, "chosen"))
        ax.margins(0.15)
        _annotate_apart(ax, labels)
        ax.set(xlabel=literal(self.task_name), ylabel=literal(self.agreement_name))
        ax.legend(*zip(*legend, strict=True), markerscale=0.8, fontsize="small")
        return self


def _lambda_labels(points: pd.DataFrame) -> list[tuple[str, tuple[float, float]]]:
    points = points.dropna(subset="consensus_lambda")
    if len(points) > _MAX_LABELS:
        # Keep the Pareto front: the points that no other beats on both scores.
        points = points.sort_values("task", ascending=False)
        points = points[points["agreement"] >= points["agreement"].cummax()]
    places = zip(points["task"], points["agreement"], strict=True)
    return list(zip(points["consensus_lambda"].map("λ={:.3g}".format), places, strict=True))


def _annotate_apart(ax: "Axes", labels: list[tuple[str, tuple[float, float]]]) -> None:
    """Put each label at the first corner of its point where it covers no other label or point.

    A label that fits nowhere is left out.
    """
    from matplotlib.transforms import Bbox

    ax.autoscale_view()
    points = [ax.transData.transform(place) for _, place in labels]
    taken = [Bbox([point - 3, point + 3]) for point in points]
    for text, place in labels:
        label = ax.annotate(text, place, (0, 0), textcoords="offset points", fontsize="small")
        for x, y in [(6, 6), (6, -6), (-6, 6), (-6, -6), (6, 18), (6, -18)]:
            label.set(
                position=(x, y), ha="left" if x > 0 else "right", va="bottom" if y > 0 else "top"
            )
            if not label.get_window_extent().count_overlaps(taken):
                taken.append(label.get_window_extent())
                break
        else:
            label.remove()


def _search_points(search: BaseSearchCV, task: str, agreement: str) -> pd.DataFrame:
    """One row per candidate and fold."""
    results = search.cv_results_
    rows = []
    for index, params in enumerate(results["params"]):
        curve, value = _describe(search.estimator, params)
        for fold in range(search.n_splits_):
            scores = [results[f"split{fold}_test_{name}"][index] for name in (task, agreement)]
            rows.append((curve, value, *scores, fold))
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, "fold"])
    is_pear = frame["consensus_lambda"].notna()
    curves = frame[is_pear].groupby("model")["consensus_lambda"].nunique()
    if len(curves) > _MAX_CURVES or (len(curves) > 2 and curves.max() == 1):
        frame["candidate"] = frame.index // search.n_splits_
        frame.loc[is_pear, "model"] = "candidates"
    return frame


def _summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means and standard errors. A failed fold makes a mean NaN, unless it failed for all."""
    keys = [key for key in ("model", "consensus_lambda", "candidate") if key in results]
    results = results.reset_index(drop=True)
    points = results.groupby(keys, dropna=False, sort=False)
    means = points[list(SCORES)].mean()
    for name in SCORES:
        has_failed = results[name].isna()
        if "fold" in results:
            has_failed &= ~has_failed.groupby(results["fold"]).transform("all")
        failures = np.bincount(points.ngroup(), has_failed)
        means.loc[failures > 0, name] = np.nan
    errors = points[list(SCORES)].sem().fillna(0).add_suffix("_error")
    return pd.concat([means, errors], axis=1).reset_index()


def _in_words(metric_name: str) -> str:
    if metric_name == "first_reason_agreement":
        return "agreement on first reasons"
    return metric_name.replace("_", " ")


def _axis_name(search: BaseSearchCV, name: str) -> str:
    """A score with a generic name is called after its scorer."""
    if name not in SCORES:
        return name
    found = _name_of(_scorer_behind(search, name)) or name
    return _in_words(found) if name == "agreement" else found


def _name_of(scorer: Scoring) -> str | None:
    if isinstance(scorer, str):
        return scorer
    function = getattr(scorer, "_score_func", scorer)
    return getattr(function, "__name__", None) or getattr(scorer, "metric_name", None)


def _scorer_behind(search: BaseSearchCV, name: str) -> Scoring:
    if isinstance(search, ConsensusSearchCV):
        if name == "agreement":
            return search.agreement or default_metric(find_pear(search.estimator)[1])
        return search.scoring or search.scorer_
    if isinstance(search.scoring, Mapping):
        return search.scoring[name]
    if name == "agreement":
        return None
    scorer = getattr(search.scoring, "_tasks", {}).get(name, search.scoring)
    if scorer is None:
        return "accuracy" if is_classifier(search.estimator) else "R2"
    return scorer


def _describe(estimator: Model, params: Params) -> tuple[str, float]:
    """A candidate's curve and its lambda."""
    candidate = clone(estimator).set_params(**clone(params, safe=False))
    parts = [candidate, *candidate.get_params().values()]
    models = [part for part in parts if isinstance(part, BasePear)]
    others = [
        _describe_param(key, value)
        for key, value in params.items()
        if not key.endswith("consensus_lambda") and not isinstance(value, BasePear)
    ]
    if not models:
        return ", ".join(others), np.nan
    return ", ".join(others) or PEAR, float(models[0].consensus_lambda)


def _describe_param(key: str, value: Any) -> str:
    if hasattr(value, "fit"):
        return repr(value)
    if isinstance(value, np.generic):
        value = value.item()
    text = f"{value:.3g}" if isinstance(value, float) else repr(value)
    return f"{key.rpartition('__')[2]}={text}"
