"""Every explainer against every other, as a table and as the heat map of the paper's Figure 4."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations_with_replacement, permutations, product
from operator import add
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from tqdm import tqdm

from sklearn_pear._checks import derive_seed, make_seed
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Target
from sklearn_pear._tables._text import literal
from sklearn_pear._typing import Label, Model, Params, Seed, TableLike
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._gradients import Grad, GradXInput, IntGrad
from sklearn_pear.explainers._registry import (
    EXPLAINERS,
    Explainers,
    name_of,
    resolve_explainers,
)
from sklearn_pear.metrics._agreement import (
    REASON_METRICS,
    Metric,
    Values,
    builtin_name,
    resolve_metric,
    takes_k,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

Square: TypeAlias = pd.DataFrame | np.ndarray | list[list[float]] | dict[Any, Any]
Panels: TypeAlias = "Axes | Sequence[Axes] | np.ndarray | None"  # one for each matrix

PAPER_SIX = ("grad", "intgrad", "smoothgrad", "grad_x_input", "lime", "shap")
_NO_SAMPLING = (Grad, GradXInput, IntGrad)

_MARK = "#d95f02"


def agreement_matrix(
    estimator: Model,
    X: TableLike,
    *,
    explainers: Explainers | None = None,
    metric: str | Metric | Sequence[str | Metric] = "pairwise_rank_agreement",
    k: int | None = None,
    target: Target = None,
    output: str = "probability",
    background: TableLike | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Any:
    """Measure the agreement of each pair of explainers.

    The diagonal is each explainer against itself under another seed. It shows how much of the
    disagreement is only sampling noise.

    Parameters
    ----------
    estimator, X : see :func:`~sklearn_pear.explain`
    explainers : sequence or dict of str or Explainer, default=None
        A dict's keys become the labels. None is Grad, IntGrad, SmoothGrad, Grad*Input, LIME and
        SHAP; or only the last two for a model without gradients.
    metric : str, callable or a list of them, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name. Several share one set of explanations.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    target : label or array-like of shape (rows,), default=None
        As in :func:`~sklearn_pear.explain`. "all" averages over the classes or outputs, and so
        does None for a regressor. With a metric of reasons, None is the model's outcome.
    output, background, space, random_state, verbose : see :func:`~sklearn_pear.explain`

    Returns
    -------
    DataFrame, or a dict of them by metric for a list
        Square and labelled. Its ``attrs["kinds"]`` maps each label to "slope" or "contribution".

    See Also
    --------
    AgreementMatrixDisplay : Draws the matrix.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = PearRegressor(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import agreement_matrix
    >>> agreement_matrix(model, X[:10], explainers=["grad", "intgrad", "lime"]).shape
    (3, 3)
    """
    listed = [metric] if isinstance(metric, str) or not isinstance(metric, Sequence) else metric
    is_many = listed is metric
    metrics = {getattr(each, "__name__", str(each)): each for each in listed}
    if not metrics:
        raise ValueError(f"metric must name at least one metric; got {metric!r}.")
    scores = {}
    for name, each in metrics.items():
        ignores_k = is_many and not takes_k(resolve_metric(each, None))
        scores[name] = resolve_metric(each, None if ignores_k else k)
    subject = prepare(estimator, X, output, background, space)
    seed = make_seed(random_state)
    if explainers is None:
        explainers = PAPER_SIX if subject.has_gradients else PAPER_SIX[-2:]
    methods = resolve_explainers(explainers, minimum=1)
    subject.check_width(methods.values())
    sign = 1
    if any(builtin_name(each) in REASON_METRICS for each in metrics.values()):
        target, sign = resolve_direction(estimator, target, subject)
    kinds = {label: method.kind for label, method in methods.items()}
    all_targets = subject.all_targets(target)
    runs: list[dict[str, list[Explanation]]] = [{} for _ in all_targets]
    steps = list(product(zip(runs, all_targets, strict=True), methods.items()))
    for (run, targets), (label, method) in tqdm(steps, unit="explainer", disable=not verbose):
        seeds = [seed] if type(method) in _NO_SAMPLING else [seed, derive_seed(seed, 1)]
        found = [subject.explain(method, targets, each) for each in seeds]
        run[label] = [replace(each, values=sign * each.values) for each in found]
    matrices = {}
    for name, score in scores.items():
        matrices[name] = reduce(add, (matrix_of(run, score) for run in runs)) / len(runs)
        matrices[name].attrs = {"kinds": dict(kinds), "metric": name}
    return matrices if is_many else matrices.popitem()[1]


def matrix_of(by_seed: Mapping[str, Sequence[Values]], score: Metric) -> pd.DataFrame:
    """From each explainer's values under one or two seeds. The diagonal compares the two."""
    matrix = pd.DataFrame(0.0, index=list(by_seed), columns=list(by_seed))
    for (i, a), (j, b) in combinations_with_replacement(enumerate(by_seed.values()), 2):
        matrix.iloc[i, j] = matrix.iloc[j, i] = score(a[0], b[-1 if i == j else 0])
    return matrix


class AgreementMatrixDisplay:
    """A heat map of explainer agreement, for one model or for two side by side.

    Slopes and contributions stand in separate blocks, because they differ even for a linear
    model. The pairs that were trained to agree are outlined.

    Parameters
    ----------
    matrix : DataFrame
        The result of :func:`agreement_matrix`, or any square table.
    before : DataFrame, default=None
        The same for another model, such as one with lambda 0. It is drawn on the left.
    kinds : dict, default=None
        "slope" or "contribution" per label. None takes them from `matrix`, or from known names.
    trained : sequence, default=()
        The labels of the explainers that were trained to agree, or a list of them for each pair.
    titles : sequence of str, default=None
        One title per panel, from left to right.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes; an array of two if there is a `before`.
    figure_ : matplotlib Figure
        The figure that holds them.
    im_ : matplotlib AxesImage
        The image of `matrix`.
    text_ : ndarray of matplotlib Text
        Its numbers.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_pear.inspection import AgreementMatrixDisplay
    >>> names = ["grad", "shap"]
    >>> matrix = pd.DataFrame([[1.0, 0.7], [0.7, 0.98]], index=names, columns=names)
    >>> display = AgreementMatrixDisplay(matrix).plot()
    """

    def __init__(
        self,
        matrix: Square,
        *,
        before: Square | None = None,
        kinds: Mapping[str, str] | None = None,
        trained: Sequence[Any] = (),
        titles: Sequence[str] | None = None,
    ) -> None:
        self.matrix = matrix
        self.before = before
        self.kinds = kinds
        self.trained = trained
        self.titles = titles

    @classmethod
    def from_estimator(
        cls,
        estimator: Model,
        X: TableLike,
        *,
        before: Model | None = None,
        ax: Panels = None,
        **options: Any,
    ) -> Self:
        """Measure a fitted model's agreement matrix and draw it.

        Parameters
        ----------
        estimator, X : see :func:`~sklearn_pear.explain`
        before : fitted estimator, default=None
            A model to compare with, drawn on the left.
        ax : see :meth:`plot`
        **options
            Passed to :func:`agreement_matrix`.

        Returns
        -------
        AgreementMatrixDisplay
            The drawn display.
        """
        matrix = agreement_matrix(estimator, X, **options)
        shown = resolve_explainers(options.get("explainers") or list(matrix), minimum=1)
        earlier = None
        if before is not None:
            earlier = agreement_matrix(before, X, **{**options, "explainers": shown})
        model = fitted_model(unwrap(estimator).final)
        trained = []
        if model and model.settings.consensus_lambda > 0:
            methods = {
                label: name_of(each).removesuffix("_package") for label, each in shown.items()
            }
            for group in model.trained_groups:
                names = {name_of(each) for each in resolve_explainers(group).values()}
                trained.append([label for label, method in methods.items() if method in names])
        titles = [title_of(each) for each in (before, estimator) if each is not None]
        return cls(matrix, before=earlier, trained=trained, titles=titles).plot(ax=ax)

    def plot(
        self, ax: Panels = None, *, cmap: "str | Colormap" = "Blues", colorbar: bool = True
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; two of them with `before`. None makes a new figure.
        cmap : str or matplotlib Colormap, default="Blues"
            The colours.
        colorbar : bool, default=True
            Whether to add a colour bar.

        Returns
        -------
        AgreementMatrixDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        frames = [pd.DataFrame(each) for each in (self.before, self.matrix) if each is not None]
        for frame in frames:
            if not set(frame.index) == set(frame.columns) == set(frames[-1].index):
                raise ValueError(
                    "Each matrix must be square, with the same labels on both axes; got "
                    f"{list(frame.index)} by {list(frame.columns)}."
                )
        kinds = self._kinds(frames[-1].index)
        order = sorted(kinds, key=lambda label: kinds[label] != "slope")
        if ax is None:
            side = 2 + 0.5 * len(order)
            size = (side * len(frames) + 0.8, side + 0.2)
            ax = plt.subplots(1, len(frames), figsize=size, layout="constrained")[1]
        axes = np.ravel(np.array(ax))
        if len(axes) != len(frames):
            raise ValueError(f"ax must hold {len(frames)} axes, one per matrix; got {len(axes)}.")
        lowest = min(0.5, np.floor(10 * min(frame.min().min() for frame in frames)) / 10)
        titles = self.titles or (["Before", "After"] if len(frames) == 2 else [""])
        for panel, frame, title in zip(axes, frames, titles, strict=True):
            self._draw(panel, frame.loc[order, order], cmap, lowest)
            _label_blocks(panel, [kinds[label] for label in order])
            panel.set_title(literal(title))
        self._outline(axes[-1], order)
        self.ax_ = axes if len(axes) > 1 else axes[0]
        self.figure_ = axes[0].figure
        if colorbar:
            name = getattr(self.matrix, "attrs", {}).get("metric", "agreement").replace("_", " ")
            self.figure_.colorbar(self.im_, ax=list(axes), shrink=0.8, label=literal(name))
        return self

    def _kinds(self, labels: pd.Index) -> dict[Label, str]:
        known = {name: make().kind for name, make in EXPLAINERS.items()}
        known |= {**getattr(self.matrix, "attrs", {}).get("kinds", {}), **(self.kinds or {})}
        return {label: known.get(label, "") for label in labels}

    def _draw(self, ax: "Axes", frame: pd.DataFrame, cmap: "str | Colormap", lowest: float) -> None:
        values = frame.to_numpy(dtype=float)
        labels = [literal(label) for label in frame.index]
        # With a fixed aspect, the constrained layout would cut off the title.
        self.im_ = ax.imshow(values, cmap=cmap, vmin=lowest, vmax=1, aspect="auto")
        self.text_ = np.empty(values.shape, dtype=object)
        for (row, column), value in np.ndenumerate(values):
            is_dark = np.mean(self.im_.cmap(self.im_.norm(value))[:3]) < 0.55
            style: Params = {"ha": "center", "va": "center", "c": "white" if is_dark else "black"}
            self.text_[row, column] = ax.text(column, row, f"{value:.2f}", **style)
        ax.set_xticks(range(len(labels)), labels, rotation=40, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(labels)), labels)

    def _outline(self, ax: "Axes", order: list[Label]) -> None:
        from matplotlib.patches import Rectangle

        is_nested = all(isinstance(each, list | tuple) for each in self.trained)
        groups: Sequence[Any] = self.trained if is_nested else [self.trained]
        if unknown := [label for group in groups for label in group if label not in order]:
            raise ValueError(f"trained must name explainers among {order}; got {unknown}.")
        cells = [cell for group in groups for cell in permutations(map(order.index, group), 2)]
        for row, column in cells:
            corner = (column - 0.46, row - 0.46)
            ax.add_patch(Rectangle(corner, 0.92, 0.92, fill=False, color=_MARK, lw=2.5, zorder=3))
        if cells:
            ax.set_xlabel("outlined: trained to agree", color=_MARK)


def _label_blocks(ax: "Axes", kinds: list[str]) -> None:
    n_slopes = kinds.count("slope")
    if 0 < n_slopes < len(kinds):
        ax.axhline(n_slopes - 0.5, color="white", lw=5)
        ax.axvline(n_slopes - 0.5, color="white", lw=5)
    middles = {
        f"{kind}s": float(np.mean([i for i, each in enumerate(kinds) if each == kind]))
        for kind in ("slope", "contribution")
        if kind in kinds
    }
    top = ax.secondary_xaxis("top")
    top.set_xticks(list(middles.values()), list(middles), style="italic")
    top.tick_params(length=0)


def title_of(estimator: Model) -> str:
    model = unwrap(estimator).final
    if fitted := fitted_model(model):
        return f"λ = {fitted.settings.consensus_lambda:g}"
    return type(model).__name__
