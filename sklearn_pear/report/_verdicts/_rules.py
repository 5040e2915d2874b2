"""Turns the figures into a few sentences, with the bad ones first."""

from typing import Any

from sklearn_pear.report._formats import Formats
from sklearn_pear.report._verdicts import _decisions, _explanations, _predictions, _refitted

LEVELS = ("problem", "caution", "fine")
RULES = (
    _refitted.distortions,
    _predictions.loss,
    _predictions.calibration,
    _refitted.trade,
    _decisions.compared_models,
    _decisions.cut_off,
    _decisions.segments,
    _explanations.first_reasons,
    _explanations.agreement,
    _explanations.package_faults,
    _explanations.meaning,
    _refitted.stability,
    _predictions.limits,
)


def find(summary: dict[str, Any]) -> list[dict[str, str]]:
    formats = Formats.of(summary)
    found = [finding for rule in RULES for finding in rule(summary, formats)]
    found.sort(key=lambda finding: LEVELS.index(finding[0]))
    return [{"level": level, "text": text} for level, text in found]
