"""A finished report, which only renders what was measured."""

import html
import json
import math
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn_pear._pickling import PublicName
from sklearn_pear._typing import State
from sklearn_pear.report import _findings
from sklearn_pear.report._findings import MOST_DECIMALS, Formats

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

FORMAT = 4  # of the figures; stored reports have 2, 3 or no number


class Report:
    """The result of :func:`make_report`. A notebook shows it as a page.

    Parameters
    ----------
    summary : dict
        The figures, as `to_dict` returns them.
    """

    def __init__(self, summary: State) -> None:
        self._summary = json.loads(json.dumps(summary, default=lambda value: value.tolist()))

    def to_dict(self) -> State:
        """Give every figure and sentence as plain data.

        Returns
        -------
        dict
            Ready for ``json.dump``. The names of models and segments are text. Its keys are these.

            - ``decision``: its ``lines`` of text; this model's ``loss``, ``reasons_agree``,
              ``leading_reasons_agree`` and ``packages_agree`` less those of ``lambda_zero`` and of
              each model in ``compare``, with an interval and a ``verdict``; and the share of
              ``sure_reasons``.
            - ``findings``: the ``text`` of each problem that a test supports, and its ``level``.
            - ``notes``: what limits the report, and changes that may be chance.
            - ``task``: scores, each class's calibration, and actual against expected by tenth.
            - ``trade``, ``compare``: this model beside the others, given `train` or `compare`.
            - ``reasons``: the rows above a `threshold`, their reasons and their calibration.
            - ``segments``: the main figures for each of the `segments`.
            - ``agreement``, ``disputed_columns``, ``disputed``: how far explainers agree, why they
              differ, and over which columns and rows.
            - ``split_reasons``: the ``columns`` that share one cause, so that it is not named.
            - ``columns``, ``faithfulness``: each column's importance and effect.
            - ``refits``: given `train`, the effects that changed, and how far refits differ.
            - ``about``: parameters, lambdas, seeds and versions.
        """
        return deepcopy(self._summary)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Render one page that needs no network and no scripts.

        Parameters
        ----------
        path : str or Path, default=None
            A file to write the page to.

        Returns
        -------
        str
            The page.
        """
        page = _render(self._summary)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'

    def __repr__(self) -> str:
        summary = _migrated(self._summary)
        lines = summary["decision"]["lines"] if summary["decision"] else []
        lines += [f"{each['level']}: {each['text']}" for each in summary["findings"]]
        return "\n".join([*lines, *(f"note: {text}" for text in summary["notes"])])

    def __reduce__(self) -> tuple[PublicName, tuple[State]]:
        return PublicName("sklearn_pear.report", "Report"), (self._summary,)


def _render(summary: State) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    summary = _migrated(summary)
    pages = Environment(
        loader=PackageLoader("sklearn_pear.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    pages.filters |= {"share": _findings.share, "rows": _findings.count, "sentence": _sentence}
    pages.globals |= {
        "formats": Formats(summary),
        "share": _findings.share,
        "probability": _findings.probability,
        "axis_of": Axis,
        "explainer_names": _explainer_names,
        "whole_points": _findings.whole_points,
        "EXPLAINER_NAMES": EXPLAINER_NAMES,
    }
    return pages.get_template("report.html").render(summary)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _explainer_names(labels: list[str]) -> str:
    return _findings.listed([EXPLAINER_NAMES.get(label, label) for label in labels])


class Axis:
    """Round values that span a chart's figures, however small their range is."""

    def __init__(self, values: list[float], is_probability: bool, n_steps: int = 3) -> None:
        from matplotlib.ticker import MaxNLocator

        low = min(values)
        high = max(values)
        if high - low <= FLAT * max(abs(low), abs(high)):
            margin = abs(low) / 100 or 0.01
            low -= margin
            high += margin
        ticks = MaxNLocator(n_steps, steps=[1, 2, 5, 10]).tick_values(low, high)
        self.is_probability = is_probability
        self.ticks = [float(tick) for tick in ticks]
        self.label_length = max(len(self.label(tick)) for tick in self.ticks)

    def place(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        scale = 100 if self.is_probability else 1
        step = scale * (self.ticks[1] - self.ticks[0])
        decimals = max(0, -math.floor(math.log10(step) + 1e-6))
        text = f"{scale * tick:z,.{decimals}f}" if decimals <= MOST_DECIMALS else f"{tick:z.3g}"
        return f"{text}%" if self.is_probability else text


def _migrated(summary: State) -> State:
    """A copy of the figures, with any keys added that a report of an older format lacks."""
    summary = {"decision": None, "notes": [], **deepcopy(summary)}
    return summary if "format" in summary["about"] else _from_format_1(summary)


def _from_format_1(summary: State) -> State:
    _add(summary, trade=None, compare={}, reasons=None, segments=None, disputed_columns=None)
    _add(summary["about"], format=1, direction=1, is_weighted=False, n_groups=None, fits=[])
    _add(summary["task"], quantile=None, mean=None, classes={}, tenths=None)
    if trade := summary["trade"]:
        others = [*trade["alternatives"].values(), *summary["compare"].values()]
        for model in [trade["model"], *others]:
            _add(model, first_reasons=None, grown=None)
    if agreement := summary["agreement"]:
        _add(agreement, sources=None, first_reason_between_rows=None)
        for pair in agreement["pairs"].values():
            _add(pair, first_reason=None)
    for segment in (summary["segments"] or {}).values():
        _add(segment, worst_gap=None)
    for column in summary["columns"]:
        steps = max(len(column["grid"]) - 1, 1)
        places = [step / steps for step in range(steps + 1)]
        _add(column, places=places, effect_if_missing=None)
    for row in summary["disputed"] or []:
        _add(row, reasons=[])
        for column in row["columns"]:
            _add(column, is_noise=False)
    if refits := summary["refits"]:
        _add_to_refits(refits)
    return summary


def _add_to_refits(refits: State) -> None:
    _add(refits, grown=[])
    _add(refits["stability"], predictions=None)
    _add(refits["changes"][0], faded=refits["faded"])
    for change in refits["changes"]:
        _add(change, faded=[])
        for column in change["faded"]:
            _add(column, kept=None)


def _add(part: State, **lacking: Any) -> None:
    for key, value in lacking.items():
        part.setdefault(key, value)
