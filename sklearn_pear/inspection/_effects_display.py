"""What a model has learned of each column."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from sklearn_pear._checks import check_option, make_seed
from sklearn_pear._explaining._prepare import OUTPUTS
from sklearn_pear._outcome import Target
from sklearn_pear._tables._rarity import MIN_PEOPLE
from sklearn_pear._typing import Label, Model, Seed, TableLike
from sklearn_pear.inspection._agreement_matrix import title_of
from sklearn_pear.inspection._bands import Band
from sklearn_pear.inspection._effects import MISSING, OTHER, Effects, Probe
from sklearn_pear.inspection._effects_panels import COMPARED, ODDS_RATIO, draw_effects, name_pairs
from sklearn_pear.inspection._refits import check_refits, ignoring_unseen_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Compared: TypeAlias = Model | Sequence[Model] | Mapping[Any, Model] | None

# As many panels, points on a curve and levels as stay readable in one figure.
N_PANELS = 9
N_POINTS = 24
N_LEVELS = 12
N_ROWS = 500  # a mean over them is off by under a twentieth of the rows' spread
ROW_QUANTILES = (0.1, 0.9)  # of the rows' own curves


class EffectsDisplay:
    """One panel for each column: its effect, and beneath that the share of the rows.

    An effect is the partial dependence less its mean: how far the output moves, on average, when
    every row gets that value and keeps its other cells. Two thin lines enclose the middle 80% of
    the rows' own curves, which depart from the mean through interactions. A filled band is drawn
    only for uncertainty, which needs `refits`.

    No level that fewer than five rows share is named. Such levels, and all beyond the twelve
    commonest, are joined as "(other)". A number is shared by five rows, or is a mean of several.

    Parameters
    ----------
    effects : DataFrame
        As from `to_frame`. Only ``column``, ``value``, ``effect`` and ``share`` are needed.
    interactions : dict, default=None
        By column, the share of its effect's variance that comes through interactions.
    pairs : DataFrame, default=None
        Interacting columns, as ``first`` and ``second``, from the strongest down. ``strength`` is
        the root mean square of the interaction, in the output that ``pairs.attrs["output"]`` names,
        or else in `output`. `from_estimator` seeks them among the 15 most important columns. It
        judges all interactions on the model's own scale: the log-odds, the logarithm under a log
        link, or else the prediction. A model whose probabilities reach 0 has no log-odds.
    output : str, default="prediction"
        What the effects change. For "log", the axes show factors. For "odds_ratio", the effects
        are ratios, on a logarithmic axis.
    target : label, default=None
        The class or output that they are for.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The effect of each column.
    share_axes_ : ndarray of matplotlib Axes
        The shares beneath each.
    ax_ : matplotlib Axes
        The hidden axes that bound them all.
    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_pear.inspection import EffectsDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> display = EffectsDisplay.from_estimator(Ridge().fit(X, y), X, columns=["sex"])
    >>> display.to_frame()["share"].round(2).tolist()
    [0.53, 0.47]
    """

    def __init__(
        self,
        effects: pd.DataFrame,
        *,
        interactions: Mapping[Any, float] | None = None,
        pairs: pd.DataFrame | None = None,
        output: str = "prediction",
        target: Label = None,
    ) -> None:
        self.effects = effects
        self.interactions = interactions
        self.pairs = pairs
        self.output = output
        self.target = target

    @classmethod
    def from_estimator(
        cls,
        estimator: Model,
        X: TableLike,
        *,
        columns: Any = None,
        compare: Compared = None,
        refits: Sequence[Model] | None = None,
        output: str = "probability",
        target: Target = None,
        random_state: Seed = 0,
        ax: "Axes | None" = None,
    ) -> Self:
        """Measure a fitted model's effects and draw them.

        Parameters
        ----------
        estimator : fitted estimator
            Any model that :func:`explain` takes. It needs no background.
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            The rows, such as those of training. All count for the shares, and 500 for the effects.
        columns : list, default=None
            The labels or the positions of the columns to show. None takes the nine whose shuffling
            moves the output most.
        compare : fitted estimator, or a list or dict of them, default=None
            Models to lay over this one, such as one with lambda 0. A dict's keys name them. They
            may take only some of a frame's columns.
        refits : list of fitted estimators, default=None
            The result of :func:`refit_on_halves`. It adds a 95% band, from how far the refits'
            effects lie from this model's. It is never narrower than the interval that a plain
            regression would give for a level, or for a line through a column's numbers.
        output : str, default="probability"
            As in :func:`~sklearn_pear.explain`, or "odds_ratio". That is the odds at each value
            over those at a reference, which is the column's commonest level or its median. With
            interactions, it is the geometric mean of the rows' ratios.
        target : label or "all", default=None
            The class or output. None is ``classes_[1]`` of two classes, and otherwise all.
        random_state : int, default=0
            Seeds the choice of rows.
        ax : see :meth:`plot`

        Returns
        -------
        EffectsDisplay
            The drawn display.
        """
        seed = make_seed(random_state)
        check_refits(refits)
        check_option("output", output, (*OUTPUTS, ODDS_RATIO))
        are_ratios = output == ODDS_RATIO
        if are_ratios and not is_classifier(estimator):
            raise ValueError(
                f"output='odds_ratio' needs a classifier; got {type(estimator).__name__}. For the "
                "factors of a regressor, use output='log'."
            )
        output = "log_odds" if are_ratios else output
        sizes = {"n_rows": N_ROWS, "n_points": N_POINTS, "n_levels": N_LEVELS}
        probe = Probe.of(estimator, X, seed, groups=None, with_medians=are_ratios, **sizes)
        effects = probe.effects_of(estimator, output)
        own = probe.effects_on_own_scale(estimator)
        if are_ratios and own.subject.output != "log_odds":
            raise ValueError(
                f"{type(estimator).__name__} gives some rows a probability of 0, so their odds "
                "have no ratio. Use output='probability'."
            )
        outputs = _choose_outputs(effects, target)
        shown = _choose_columns(effects, columns, outputs)
        others = {}
        for name, model in _by_name(compare).items():
            others[name] = _effects_like(effects, model, f"The compared model {name!r}", output)
        curves = [(j, index) for j in shown for index in outputs]
        frames = [_frame_of(effects, others, *each, are_ratios) for each in curves]
        frame = pd.concat(frames, ignore_index=True)
        if refits:
            with ignoring_unseen_values():
                by_refit = [_effects_like(effects, refit, "Each refit", output) for refit in refits]
                band = Band(estimator, effects, refits, by_refit, are_ratios)
                margin = np.concatenate([band.margin(*each) for each in curves])
            frame = frame.assign(low=frame["effect"] - margin, high=frame["effect"] + margin)
        if are_ratios:
            heights = frame.select_dtypes(float).columns.drop(["share", "target"], errors="ignore")
            frame[heights] = np.exp(frame[heights])
        subject = effects.subject
        labels = probe.labels
        if len(outputs) == 1:
            frame = frame.drop(columns="target")
        is_named = len(outputs) == 1 and subject.task.n_outputs > 1
        display = cls(
            frame,
            interactions={labels[j]: _interaction_share(own, j, outputs) for j in shown},
            pairs=_pairs(own, outputs),
            output=ODDS_RATIO if are_ratios else subject.output,
            target=subject.task.labels.tolist()[outputs[0]] if is_named else None,
        )
        return display.plot(ax=ax)

    def to_frame(self) -> pd.DataFrame:
        """Give the figures that are drawn.

        Returns
        -------
        DataFrame
            One row for each ``column`` and ``value``, with its ``effect`` and the ``share`` of the
            rows that have that level, or lie nearest to that number. ``rows_low`` and
            ``rows_high`` enclose the middle 80% of the rows' own effects. With `refits`, ``low``
            and ``high`` are the band. ``kind`` is "number", "level", "other", or "missing", whose
            value is NaN. A compared model's effect is ``effect_<name>``. With several classes or
            outputs, each has its own rows under ``target``. For ``output="log"``, ``factor`` is
            ``exp(effect)``. For "odds_ratio", all effects and ends are ratios, ``odds_ratio``
            repeats ``effect``, and ``is_reference`` marks the value that has the ratio 1.
        """
        frame = self.effects.copy()
        if self.output == ODDS_RATIO:
            return frame.assign(odds_ratio=frame["effect"])
        return frame.assign(factor=np.exp(frame["effect"])) if self.output == "log" else frame

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            A subplot whose space the panels take. None makes a new figure.

        Returns
        -------
        EffectsDisplay
            This display.
        """
        needed = ["column", "value", "effect", "share"]
        if not len(self.effects) or not set(needed) <= set(self.effects):
            raise ValueError(
                f"effects must have rows, and the columns {needed}; got {list(self.effects)} and "
                f"{len(self.effects)} rows."
            )
        heading = None
        if self.pairs is not None:
            heading = name_pairs(self.pairs, self.pairs.attrs.get("output", self.output))
        self.ax_, self.axes_, self.share_axes_ = draw_effects(
            self.effects, self.interactions or {}, heading, self.output, self.target, ax
        )
        self.figure_ = self.ax_.figure
        return self


def _choose_outputs(effects: Effects, target: Target) -> list[int]:
    subject = effects.subject
    if pd.api.types.is_list_like(target):
        raise ValueError(f"target must be one label for all rows, or 'all'; got {target!r}.")
    if target is None and subject.task.n_outputs > 2:
        return list(range(subject.task.n_outputs))
    return [int(each[0]) for each in subject.all_targets(target)]


def _choose_columns(effects: Effects, columns: Any, outputs: list[int]) -> list[int]:
    grids = effects.probe.grids
    labels = effects.probe.labels
    if columns is None:
        order = np.argsort(-effects.sizes[:, outputs].sum(axis=1), kind="stable").tolist()
        chosen = [j for j in order if len(grids[j].shares) > 1][:N_PANELS]
    else:
        is_label = isinstance(columns, Hashable) and columns in labels  # which may be a tuple
        entries = columns if pd.api.types.is_list_like(columns) and not is_label else [columns]
        chosen = list(dict.fromkeys(_position(entry, labels) for entry in entries))
    empty = [labels[j] for j in chosen if not len(grids[j].shares)]
    if empty or not chosen:
        raise ValueError(
            f"There is nothing to show of {empty or 'any column'}: an effect is drawn only at "
            f"values that at least {MIN_PEOPLE} rows share or lie near, and X has "
            f"{effects.probe.codec.n_background} rows."
        )
    return chosen


def _position(entry: Label, labels: list[Label]) -> int:
    if isinstance(entry, Hashable) and entry in labels:
        return labels.index(entry)
    if isinstance(entry, Integral) and 0 <= int(entry) < len(labels):
        return int(entry)
    raise ValueError(f"columns names {entry!r}, which is not a column: {labels[:20]}.")


def _by_name(compare: Compared) -> dict[Label, Model]:
    if compare is None or isinstance(compare, Mapping):
        return dict(compare or {})
    models = compare if isinstance(compare, Sequence) else [compare]
    titles = [title_of(model) for model in models]
    if len(set(titles)) < len(titles):
        titles = [f"{title} ({number})" for number, title in enumerate(titles, start=1)]
    return dict(zip(titles, models, strict=True))


def _effects_like(effects: Effects, model: Model, name: str, output: str) -> Effects:
    """Another model's, at the same probe. `name` is what an error calls it."""
    other = effects.probe.effects_of(model, output)
    ours, theirs = (
        (each.subject.output, each.subject.task.labels.tolist()) for each in (effects, other)
    )
    if ours != theirs:
        raise ValueError(
            f"{name} must predict the same thing, the {ours[0]} of {ours[1]}; "
            f"got the {theirs[0]} of {theirs[1]}."
        )
    return other


def _frame_of(
    effects: Effects, others: dict[Label, Effects], j: int, output: int, on_reference: bool
) -> pd.DataFrame:
    """The rows of `to_frame` for one column and one output."""
    grid = effects.probe.grids[j]
    centred = effects.centred(j, output, on_reference)
    low, high = np.quantile(centred, ROW_QUANTILES, axis=1)
    values = [*grid.values, *(np.nan if name == MISSING else OTHER for name in grid.extras)]
    kinds = ["level" if grid.is_category else "number"] * len(grid.points)
    kinds += ["missing" if name == MISSING else "other" for name in grid.extras]
    columns = {
        "column": pd.Series([effects.probe.labels[j]] * len(values), dtype=object),
        "value": pd.Series(values, dtype=object),
        "effect": centred.mean(axis=1),
        "share": grid.shares,
        "rows_low": low,
        "rows_high": high,
        "kind": kinds,
        "target": effects.subject.task.labels.tolist()[output],
    }
    if on_reference:
        columns["is_reference"] = grid.centre(on_reference) > 0
    for name, other in others.items():
        columns[f"{COMPARED}{name}"] = other.centred(j, output, on_reference).mean(axis=1)
    return pd.DataFrame(columns)


def _interaction_share(effects: Effects, j: int, outputs: list[int]) -> float:
    """Each output counts by how far the column moves it."""
    shares = [effects.interaction_share(j, index) for index in outputs]
    return float(np.average(shares, weights=effects.sizes[j, outputs] ** 2 + 1e-300))


def _pairs(effects: Effects, outputs: list[int]) -> pd.DataFrame:
    """A pair's strength is that in the output where it is strongest."""
    labels = effects.probe.labels
    strengths: dict[tuple[int, int], float] = {}
    for index in outputs:
        for j, k, strength in effects.strongest_pairs(index):
            strengths[j, k] = max(strength, strengths.get((j, k), 0))
    rows = [(labels[j], labels[k], strength) for (j, k), strength in strengths.items()]
    pairs = pd.DataFrame(rows, columns=["first", "second", "strength"])
    pairs = pairs.sort_values("strength", ascending=False, ignore_index=True)
    pairs.attrs["output"] = effects.subject.output
    return pairs
