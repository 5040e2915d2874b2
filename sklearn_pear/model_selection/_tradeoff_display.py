"""Draws the task score against agreement: the paper's Figure 5."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._tables._labels import literal
from sklearn_pear.model_selection._refit import best_agreement_within, mean_scores
from sklearn_pear.model_selection._tradeoff import PEAR, tradeoff_curve

MAX_CURVES, MAX_LABELS = 6, 12
_COLUMNS = ["model", "consensus_lambda", "task", "agreement"]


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
        estimator: Any,
        X: Any,
        y: Any,
        *,
        tolerance: float | None = 0.01,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Cross-validate a range of lambdas and draw the result.

        Parameters
        ----------
        estimator : estimator
            A Pear estimator, bare or in a Pipeline. It need not be fitted.
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            The data.
        y : array-like
            The target.
        tolerance : float or None, default=0.01
            Ring the lambda that :func:`best_agreement_within` picks with this tolerance.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **options
            Passed to :func:`tradeoff_curve`.

        Returns
        -------
        TradeoffDisplay
            The drawn display.
        """
        names = {"task": "task", "agreement": "agreement"}
        rule = None if tolerance is None else best_agreement_within(tolerance, **names)
        results, chosen = tradeoff_curve(estimator, X, y, **options), None
        if rule is not None:
            means = _summarise(results[results["model"] == PEAR])
            best = means.iloc[rule({f"mean_test_{name}": means[name] for name in names})]
            chosen = best["task"], best["agreement"]
        task = options.get("scoring") or ("accuracy" if is_classifier(estimator) else "R2")
        agreement = options.get("agreement", "pairwise_rank_agreement")
        agreement = getattr(agreement, "metric_name", agreement)
        return cls(
            results,
            chosen=chosen,
            task_name=task if isinstance(task, str) else "task score",
            agreement_name=agreement.replace("_", " ")
            if isinstance(agreement, str)
            else "agreement",
        ).plot(ax=ax)

    @classmethod
    def from_search(
        cls, search: Any, *, task: str = "task", agreement: str = "agreement", ax: Any = None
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
        results = search.cv_results_
        means = mean_scores(results, task), mean_scores(results, agreement)
        rows = [
            (
                *_describe(search.estimator, params),
                results[f"split{fold}_test_{task}"][index],
                results[f"split{fold}_test_{agreement}"][index],
            )
            for index, params in enumerate(results["params"])
            for fold in range(search.n_splits_)
        ]
        best = getattr(search, "best_index_", None)
        chosen = None if best is None else (means[0][best], means[1][best])
        frame = pd.DataFrame(rows, columns=_COLUMNS)
        is_pear = frame["consensus_lambda"].notna()
        curves = frame[is_pear].groupby("model")["consensus_lambda"].nunique()
        if len(curves) > MAX_CURVES or (len(curves) > 2 and curves.max() == 1):
            frame["candidate"] = frame.index // search.n_splits_
            frame.loc[is_pear, "model"] = "candidates"
        task_name, agreement_name = (_axis_name(search, name) for name in (task, agreement))
        return cls(frame, chosen=chosen, task_name=task_name, agreement_name=agreement_name).plot(
            ax=ax
        )

    def plot(self, ax: Any = None) -> Self:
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
        self.ax_, self.figure_, self.errorbars_, self.chosen_ = ax, ax.figure, {}, None
        markers, legend, labels = cycle("s^Dv"), [], []
        for model, points in _summarise(self.results).groupby("model", sort=False):
            points = points.sort_values("consensus_lambda")
            is_curve = points["consensus_lambda"].notna().any()
            drawn = points.dropna(subset=["task", "agreement"])
            self.errorbars_[model] = ax.errorbar(
                drawn["task"],
                drawn["agreement"],
                xerr=drawn["task_error"],
                yerr=drawn["agreement_error"],
                fmt=("o" if "candidate" in points else "o-") if is_curve else next(markers),
                elinewidth=0.8,
                capsize=2,
            )
            failed = len(points) - len(drawn)
            label = literal(model) + (f" ({failed} not scored)" if failed else "")
            legend.append((self.errorbars_[model], label))
            named = drawn.dropna(subset="consensus_lambda")
            for point in (_unbeaten(named) if len(named) > MAX_LABELS else named).itertuples():
                text, place = f"λ={point.consensus_lambda:.3g}", (point.task, point.agreement)
                labels.append((text, place))
        if self.chosen is not None:
            ring = {"s": 260, "facecolors": "none", "edgecolors": "black", "zorder": 4}
            self.chosen_ = ax.scatter(*self.chosen, **ring)
            legend.append((self.chosen_, "chosen"))
        ax.margins(0.15)
        _annotate_apart(ax, labels)
        ax.set(xlabel=literal(self.task_name), ylabel=literal(self.agreement_name))
        ax.legend(*zip(*legend, strict=True), markerscale=0.8, fontsize="small")
        return self


def _annotate_apart(ax: Any, labels: list[tuple[str, tuple[float, float]]]) -> None:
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


def _unbeaten(points: pd.DataFrame) -> pd.DataFrame:
    """The points that no other beats on both scores."""
    points = points.sort_values("task", ascending=False)
    return points[points["agreement"] >= points["agreement"].cummax()]


def _axis_name(search: Any, name: str) -> str:
    """A score with a generic name is called after its scorer."""
    scorer = search.scoring
    if name not in ("task", "agreement"):
        return name
    if isinstance(scorer, Mapping):
        scorer = scorer[name]
    elif name == "agreement":
        scorer = getattr(search, "agreement", name) or "pairwise_rank_agreement"
    else:
        scorer = getattr(scorer, "_tasks", {}).get(name, scorer)
    if scorer is None:
        return "accuracy" if is_classifier(search.estimator) else "R2"
    found = getattr(
        getattr(scorer, "_score_func", scorer), "__name__", getattr(scorer, "metric_name", scorer)
    )
    if not isinstance(found, str):
        return name
    return found.replace("_", " ") if name == "agreement" else found


def _summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means and standard errors. One failed fold makes the mean NaN, as in a search."""
    keys = [key for key in ("model", "consensus_lambda", "candidate") if key in results]
    points = results.groupby(keys, dropna=False, sort=False)
    scores = points[["task", "agreement"]]
    means = scores.agg(lambda values: np.mean(values.to_numpy()))
    return pd.concat([means, scores.sem().fillna(0).add_suffix("_error")], axis=1).reset_index()


def _short(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    return f"{value:.3g}" if isinstance(value, float) else repr(value)


def _describe(estimator: Any, params: dict[str, Any]) -> tuple[str, float]:
    """A candidate's curve and its lambda."""
    parts = clone(estimator).set_params(**clone(params, safe=False))
    models = [part for part in (parts, *parts.get_params().values()) if isinstance(part, BasePear)]
    others = [
        repr(value) if hasattr(value, "fit") else f"{key.rpartition('__')[2]}={_short(value)}"
        for key, value in params.items()
        if not key.endswith("consensus_lambda") and not isinstance(value, BasePear)
    ]
    if not models:
        return ", ".join(others), np.nan
    return ", ".join(others) or PEAR, float(models[0].get_params()["consensus_lambda"])
