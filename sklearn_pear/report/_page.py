"""Renders a report's figures as one HTML page."""

from typing import Any

from sklearn_pear.report import _formats
from sklearn_pear.report._charts import Axis
from sklearn_pear.report._formats import Formats
from sklearn_pear.report._verdicts._decisions import FIGURE_NAMES
from sklearn_pear.report._verdicts._explanations import source_points, sources_sentence
from sklearn_pear.report._verdicts._refitted import EXPLAINER_NAMES, explainer_names

# A report that was saved by an earlier version lacks these parts.
_LATER_PARTS: dict[str, Any] = {"trade": None, "compare": {}, "reasons": None, "segments": None}


def render(summary: dict[str, Any]) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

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
        "explainer_names": explainer_names,
        "source_points": source_points,
        "sources_sentence": sources_sentence,
        "EXPLAINER_NAMES": EXPLAINER_NAMES,
        "FIGURE_NAMES": FIGURE_NAMES,
    }
    return pages.get_template("report.html").render(_LATER_PARTS | summary)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
