"""Draws a frame of effects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from textwrap import fill, wrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sklearn_pear._explanation import OUTPUT_WORDS
from sklearn_pear._tables._text import literal
from sklearn_pear._typing import Label, Params
from sklearn_pear.inspection._effects import MISSING, as_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPARED = "effect_"  # and then the model's name
# The layout. Lengths of text are in characters, and are what fits a panel of this size.
PANELS_IN_A_ROW = 3
PANEL_INCHES = (3.9, 3.3)
N_NAMED_PAIRS = 3
LONGEST_LABEL = 30
LONGEST_NAME = 40
CHARACTERS_IN_A_PANEL = 52
MOST_LABEL_LINES = 3
BAND_ALPHA = 0.25
ROW_LINE: Params = {"lw": 0.7, "alpha": 0.6}
MARKERS = "osD^vP"
LINES = ["-", "--", ":", "-."]
ORDERED_TYPES = (Real, pd.Timestamp, pd.Timedelta)
ODDS_RATIO = "odds_ratio"


@dataclass(frozen=True)
class _Curve:
    """One model's effects on one target."""

    field: str
    target: Label
    label: str
    color: str
    line: str
    marker: str


@dataclass(frozen=True)
class _XAxis:
    """Where a column's values go. Numbers, which a line joins, come before single markers."""

    places: np.ndarray
    n_on_line: int
    ticks: list[float]
    labels: list[str]
    step: float  # the room that one value has


def draw_effects(
    frame: pd.DataFrame,
    interactions: Mapping[Any, float],
    title: str | None,
    output: str,
    target: Label,
    ax: Any,
) -> tuple["Axes", np.ndarray, np.ndarray]:
    """The bounding axes, those of the effects, and those of the shares."""
    import matplotlib.pyplot as plt

    panels = list(frame.groupby(pd.factorize(frame["column"], use_na_sentinel=False)[0]))
    n_across = 2 if len(panels) == 4 else min(len(panels), PANELS_IN_A_ROW)
    n_down = math.ceil(len(panels) / n_across)
    if ax is None:
        size = (max(PANEL_INCHES[0] * n_across, 6), PANEL_INCHES[1] * n_down + 0.9)
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.set_axis_off()
    heading, body = ax.get_subplotspec().subgridspec(2, 1, height_ratios=[0.16, n_down])
    grid = body.subgridspec(2 * n_down, n_across, height_ratios=[4, 1] * n_down)
    curves = _curves(frame)
    axes: list[Axes] = []
    share_axes = []
    for number, (_, rows) in enumerate(panels):
        down, across = divmod(number, n_across)
        upper = ax.figure.add_subplot(grid[2 * down, across], sharey=axes[0] if axes else None)
        lower = ax.figure.add_subplot(grid[2 * down + 1, across], sharex=upper)
        upper.axhline(1 if output == ODDS_RATIO else 0, color="0.75", lw=0.8)
        _draw_panel(upper, lower, rows, curves)
        share = interactions.get(rows["column"].iloc[0])
        if share is not None:
            upper.set_title(f"{share:.0%} through interactions", loc="right", size=8, color="0.35")
        if not across:
            upper.set_ylabel(_effect_label(output, target))
            lower.set_ylabel("rows")
        axes.append(upper)
        share_axes.append(lower)
    if output == "log":
        factors = _round_factors(*np.exp(axes[0].get_ylim()))
        labels = [f"\N{MULTIPLICATION SIGN}{each:g}" for each in factors]
        axes[0].set_yticks(np.log(factors), labels)
    elif output == ODDS_RATIO:
        axes[0].set_yscale("log")
        factors = _round_factors(*axes[0].get_ylim())
        axes[0].set_yticks(factors, [f"{each:g}" for each in factors])
        axes[0].set_yticks([], minor=True)
    heading_ax = ax.figure.add_subplot(heading)
    _draw_legend(heading_ax, curves, frame, n_across)
    if title is not None:
        heading_ax.set_title(literal(fill(title, max(70, 48 * n_across))), size=10)
    return ax, np.array(axes), np.array(share_axes)


def _curves(frame: pd.DataFrame) -> list[_Curve]:
    """Colours tell targets apart where there are several, and otherwise models."""
    compared = [name for name in frame.columns if name.startswith(COMPARED)]
    models = {"effect": "this model"} | {name: name.removeprefix(COMPARED) for name in compared}
    targets = frame["target"].unique().tolist() if "target" in frame else [None]
    curves = []
    for number, (field, name) in enumerate(models.items()):
        style = LINES[number % len(LINES)], MARKERS[number % len(MARKERS)]
        for index, target in enumerate(targets):
            if target is None:
                curves.append(_Curve(field, None, name, f"C{number}", *style))
            else:
                label = f"{target}, {name}" if number else str(target)
                curves.append(_Curve(field, target, label, f"C{index}", *style))
    return curves


def _draw_panel(upper: "Axes", lower: "Axes", rows: pd.DataFrame, curves: list[_Curve]) -> None:
    from matplotlib.ticker import PercentFormatter

    def rows_for(curve: _Curve) -> pd.DataFrame:
        return rows if curve.target is None else rows[rows["target"] == curve.target]

    first = rows_for(curves[0])
    x_axis = _x_axis(first)
    for number, curve in enumerate(curves):
        # Side by side, so that one marker does not hide another.
        offset = ((number + 0.5) / len(curves) - 0.5) * 0.55 * x_axis.step
        _draw_curve(upper, rows_for(curve), curve, x_axis, offset)
    upper.tick_params(labelbottom=False, bottom=False, labelsize=9)

    widths = np.full(len(first), 0.6 * x_axis.step)
    widths[: x_axis.n_on_line] /= 4
    lower.bar(x_axis.places, first["share"], widths, color="0.6")
    lower.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    lower.locator_params(axis="y", nbins=2, steps=[1, 2, 5, 10])
    _set_ticks(lower, x_axis)
    lower.tick_params(labelsize=8)
    lower.set_xlim(x_axis.places[0] - x_axis.step / 2, x_axis.places[-1] + x_axis.step / 2)
    lower.set_xlabel(literal(_cut(str(first["column"].iloc[0]), LONGEST_NAME)), weight="bold")
    for each in (upper, lower):
        each.spines[["top", "right"]].set_visible(False)


def _set_ticks(ax: "Axes", x_axis: _XAxis) -> None:
    """Labels are wrapped where that makes them fit side by side, and otherwise slanted."""
    room = max(1, CHARACTERS_IN_A_PANEL // len(x_axis.labels) - 1)
    wrapped = [wrap(label, room, break_long_words=False) for label in x_axis.labels]
    # Beside a line, the label for missing values has room of its own.
    measured = wrapped[:-1] if 0 < x_axis.n_on_line < len(x_axis.places) else wrapped
    is_crowded = any(
        len(lines) > MOST_LABEL_LINES or len(line) > room for lines in measured for line in lines
    )
    if is_crowded:
        labels = [literal(label) for label in x_axis.labels]
        ax.set_xticks(x_axis.ticks, labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(x_axis.ticks, [literal("\n".join(lines), always=True) for lines in wrapped])


def _draw_curve(
    ax: "Axes", rows: pd.DataFrame, curve: _Curve, x_axis: _XAxis, offset: float
) -> None:
    line = slice(x_axis.n_on_line)
    apart = slice(x_axis.n_on_line, None)
    places = x_axis.places
    effects = rows[curve.field].to_numpy(dtype=float)
    style: Params = {"color": curve.color, "zorder": 4 if curve.field == "effect" else 3}
    ax.plot(places[line], effects[line], curve.line, **style)
    ax.plot(places[apart] + offset, effects[apart], curve.marker, ms=5, **style)
    if curve.field == "effect" and "low" in rows:
        low, high = rows[["low", "high"]].to_numpy(dtype=float).T
        shade: Params = {"color": curve.color, "alpha": BAND_ALPHA}
        ax.fill_between(places[line], low[line], high[line], lw=0, **shade)
        ax.vlines(places[apart] + offset, low[apart], high[apart], lw=9, **shade)
    if curve.field == "effect" and "rows_low" in rows:
        for ends in rows[["rows_low", "rows_high"]].to_numpy(dtype=float).T:
            ax.plot(places[line], ends[line], color=curve.color, **ROW_LINE)
            ax.plot(places[apart] + offset, ends[apart], "_", color=curve.color, **ROW_LINE)


def _x_axis(rows: pd.DataFrame) -> _XAxis:
    values = rows["value"].tolist()
    is_on_line = rows["value"].map(lambda each: isinstance(each, ORDERED_TYPES) and pd.notna(each))
    if "kind" in rows:
        is_on_line = rows["kind"] == "number"
    # Two numbers are a flag, between whose values nothing lies.
    n_on_line = int(is_on_line.sum()) if is_on_line.sum() > 2 else 0
    labels = [_label(value) for value in values[n_on_line:]]
    if not n_on_line:
        places = np.arange(len(values), dtype=float)
        return _XAxis(places, 0, places.tolist(), labels, 1.0)
    on_line, ticks, tick_labels = _line(values[:n_on_line])
    step = np.ptp(on_line) / 10
    apart = on_line[-1] + 2.2 * step * np.arange(1, len(labels) + 1)
    places = np.append(on_line, apart)
    return _XAxis(places, n_on_line, [*ticks, *apart], tick_labels + labels, step)


def _line(values: list[Any]) -> tuple[np.ndarray, list[float], list[str]]:
    """The places of numbers, dates or durations, and ticks with their labels."""
    from matplotlib.ticker import MaxNLocator

    if isinstance(values[0], pd.Timestamp):
        return _time_line(values)
    unit = ""
    if isinstance(values[0], pd.Timedelta):
        unit, length = ("d", "1D") if values[-1] - values[0] > pd.Timedelta("3D") else ("h", "1h")
        values = [each / pd.Timedelta(length) for each in values]
    places = np.array(values, dtype=float)
    margin = np.ptp(places) / 25
    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=not (places % 1).any())
    ticks = locator.tick_values(places[0], places[-1])
    ticks = [tick for tick in ticks if places[0] - margin <= tick <= places[-1] + margin]
    separator = "," if np.abs(places).max() >= 10_000 else ""  # a year has none
    return places, ticks, [f"{tick:z{separator}.14g} {unit}".strip() for tick in ticks]


def _time_line(values: list[pd.Timestamp]) -> tuple[np.ndarray, list[float], list[str]]:
    from matplotlib import dates

    places = dates.date2num([each.tz_localize(None) for each in values])
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)
    ticks = locator.tick_values(*dates.num2date(places[[0, -1]]))
    ticks = [tick for tick in ticks if places[0] <= tick <= places[-1]] or list(places[[0, -1]])
    times = pd.DatetimeIndex(dates.num2date(ticks)).tz_localize(None).round("s")
    return places, ticks, [as_label(each) for each in times]


def _label(value: Label) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, float) and value % 1:
        return f"{value:.6g}"
    return _cut(as_label(value), LONGEST_LABEL)


def _cut(text: str, length: int) -> str:
    """From the middle, since long labels often differ only at their ends."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _effect_label(output: str, target: Label) -> str:
    names = {"log": "factor on the\nprediction", ODDS_RATIO: "odds ratio"}
    what = names.get(output, f"effect on the\n{OUTPUT_WORDS.get(output, output)}")
    return what if target is None else literal(f"{what} of {_label(target)}")


def _round_factors(low: float, high: float) -> np.ndarray:
    """Ticks for a logarithmic axis between these ends."""
    from matplotlib.ticker import MaxNLocator

    if high / low < 6:
        factors = np.array(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
    else:
        powers = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        factors = np.outer(10.0**powers, [1, 2, 5] if high / low < 1000 else [1]).ravel()
    return factors[(low <= factors) & (factors <= high)]


def _draw_legend(ax: "Axes", curves: list[_Curve], frame: pd.DataFrame, n_across: int) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Line2D | Patch] = [
        Line2D([], [], color=curve.color, ls=curve.line, marker=curve.marker, ms=5)
        for curve in curves
    ]
    labels = [literal(curve.label) for curve in curves]
    if "low" in frame:
        handles.append(Patch(color=curves[0].color, alpha=BAND_ALPHA, lw=0))
        labels.append("95% band")
    if "rows_low" in frame:
        handles.append(Line2D([], [], color=curves[0].color, **ROW_LINE))
        labels.append("middle 80% of the rows")
    ax.set_axis_off()
    ax.legend(handles, labels, loc="center", ncols=2 * n_across + 1, frameon=False, fontsize=9)


def name_pairs(pairs: pd.DataFrame, output: str) -> str:
    strongest = pairs[:N_NAMED_PAIRS][["first", "second", "strength"]].itertuples(index=False)
    named = [f"{_label(a)} with {_label(b)} (±{_two_digits(size)})" for a, b, size in strongest]
    scale = OUTPUT_WORDS.get(output, output)
    if not named:
        return f"No interactions were found in the {scale}"
    return f"Strongest interactions: {'; '.join(named)}, in the {scale}"


def _two_digits(size: float) -> str:
    return f"{float(f'{size:.2g}'):,.12g}"
