"""Renders a report's figures as one HTML page."""

import math
from dataclasses import dataclass
from typing import Any

from sklearn_pear.report import _formats
from sklearn_pear.report._formats import MOST_DECIMALS, Formats
from sklearn_pear.report._stored import in_todays_form
from sklearn_pear.report._verdicts._explanations import source_points

# A range this small beside the values themselves is rounding, and is drawn flat.
FLAT = 1e-9
EXPLAINER_NAMES = {
    "grad": "Grad",
    "intgrad": "IntGrad",
    "smoothgrad": "SmoothGrad",
    "grad_x_input": "Grad × Input",  # noqa: RUF001
    "intgrad_x_input": "IntGrad × Input",  # noqa: RUF001
    "lime": "LIME",
    "lime_centered": "centred LIME",
    "shap": "SHAP",
}
METRIC_NAMES = {"first_reason_agreement": "largest value"}


def render(summary: dict[str, Any]) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    summary = in_todays_form(summary)
    pages = Environment(
        loader=PackageLoader("sklearn_pear.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    pages.filters |= {
        "share": _formats.share,
        "rows": _formats.count,
        "listed": _formats.listed,
        "sentence": _sentence,
    }
    pages.globals |= {
        "formats": Formats.of(summary),
        "share": _formats.share,
        "probability": _formats.probability,
        "axis_of": Axis.of,
        "explainer_names": _explainer_names,
        "source_points": source_points,
        "EXPLAINER_NAMES": EXPLAINER_NAMES,
        "METRIC_NAMES": METRIC_NAMES,
    }
    return pages.get_template("report.html").render(summary)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _explainer_names(labels: list[str]) -> str:
    return _formats.listed([EXPLAINER_NAMES.get(label, label) for label in labels])


@dataclass(frozen=True)
class Axis:
    """Round values that span a chart's figures, however small their range is."""

    ticks: list[float]
    is_probability: bool

    @classmethod
    def of(cls, values: list[float], is_probability: bool, n_steps: int = 3) -> "Axis":
        from matplotlib.ticker import MaxNLocator

        low = min(values)
        high = max(values)
        if high - low <= FLAT * max(abs(low), abs(high)):
            margin = abs(low) / 100 or 0.01
            low -= margin
            high += margin
        ticks = MaxNLocator(n_steps, steps=[1, 2, 5, 10]).tick_values(low, high)
        return cls([float(tick) for tick in ticks], is_probability)

    def place(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        scale = 100 if self.is_probability else 1
        step = scale * (self.ticks[1] - self.ticks[0])
        decimals = max(0, -math.floor(math.log10(step) + 1e-6))
        text = f"{scale * tick:z,.{decimals}f}" if decimals <= MOST_DECIMALS else f"{tick:z.3g}"
        return f"{text}%" if self.is_probability else text

    @property
    def label_length(self) -> int:
        return max(len(self.label(tick)) for tick in self.ticks)
