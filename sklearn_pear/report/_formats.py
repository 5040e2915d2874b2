"""How each kind of figure is written, in the findings and on the page alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear.inspection._grids import MISSING

MOST_DECIMALS = 8
MOST_NAMED = 3  # in one sentence
_SHARE_SCORES = ("accuracy", "share covered")
_UNITLESS_SCORES = ("ROC AUC", "R²")

Findings = Iterator[tuple[str, str]]  # each with its level and its text


@dataclass(frozen=True)
class Formats:
    """The formats that depend on the model's units."""

    classifies: bool
    scores: dict[str, float]  # the model's own, which set each score's decimals
    output_range: float
    direction: int
    has_cut_off: bool

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "Formats":
        task = summary["task"]
        heights = [height for column in summary["columns"] for height in column["effect"]]
        output_range = max(heights, default=0) - min(heights, default=0)
        # A loss near zero would otherwise give every other model's loss many decimals.
        name = next(iter(task["scores"]))
        scores = task["scores"] | {name: max(task["scores"][name], task["blind_loss"] / 100)}
        about = summary["about"]
        has_cut_off = summary["reasons"] is not None
        return cls(about["classifies"], scores, output_range, about["direction"], has_cut_off)

    @property
    def above(self) -> str:
        return "at or above" if self.direction > 0 else "at or below"

    @property
    def risky_rows(self) -> str:
        if self.has_cut_off:
            return f"the rows {self.above} the cut-off"
        return "the riskiest third of the rows"

    @property
    def loss_name(self) -> str:
        return next(iter(self.scores))

    def score(self, name: str, value: float) -> str:
        if name in _SHARE_SCORES:
            return probability(value)
        if name in _UNITLESS_SCORES:
            return f"{value:z.3f}"
        return number_like(value, self.scores[name])

    def loss(self, value: float) -> str:
        return self.score(self.loss_name, value)

    def loss_change(self, value: float) -> str:
        text = self.loss(value)
        return f"+{text}" if value > 0 and text != self.loss(0) else text

    def output(self, value: float) -> str:
        return probability(value) if self.classifies else number_like(value, self.output_range)

    def change(self, value: float) -> str:
        """Of the output. `unit` names what it is counted in."""
        return f"{100 * value:z.1f}" if self.classifies else self.output(value)

    @property
    def unit(self) -> str:
        return " points" if self.classifies else ""


def share(value: float) -> str:
    """A share of rows, of pairs or of an effect."""
    if 0 < value <= 0.005:
        return "<1%"
    if 0.995 <= value < 1:
        return ">99%"
    return f"{value:z.0%}"


def probability(value: float) -> str:
    return "<0.1%" if 0 < value < 0.0005 else f"{value:z.1%}"


def count(value: int) -> str:
    return f"{value:,}"


def number_like(value: float, largest: float) -> str:
    """With the decimals that give `largest` three digits, so that a column of figures lines up."""
    decimals = max(0, 2 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}" if decimals <= MOST_DECIMALS else f"{value:z.2e}"


def whole_points(parts: list[float]) -> list[int]:
    """Shares as whole percentage points, which add up to their rounded sum."""
    exact = 100 * np.array(parts)
    points = np.floor(exact).astype(int)
    short = round(exact.sum()) - points.sum()
    points[np.argsort(points - exact, kind="stable")[:short]] += 1
    return points.tolist()


def listed(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"{', '.join(texts[:-1])} and {texts[-1]}"


def quoted(name: Any) -> str:
    return f"“{name}”"


def named(names: list[str]) -> str:
    return listed(at_most_a_few([quoted(name) for name in names]))


def at_most_a_few(texts: list[str]) -> list[str]:
    if len(texts) <= MOST_NAMED:
        return texts
    return [*texts[: MOST_NAMED - 1], f"{len(texts) - MOST_NAMED + 1} more"]


def as_text(cell: Any) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return MISSING
    if isinstance(cell, float | np.floating):
        return f"{cell:.7g}"
    return str(cell).removesuffix(" 00:00:00")
