"""Brings the figures of a stored report into the form that today's page takes."""

from copy import deepcopy
from typing import Any

FORMAT = 2


def in_todays_form(summary: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no number. Its agreement on "first reasons" was that on the largest values."""
    if "format" in summary["about"]:
        return summary
    parts = dict.fromkeys(["trade", "reasons", "segments", "disputed_columns"])
    summary = {**parts, "compare": {}, **deepcopy(summary)}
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


def _add_to_refits(refits: dict[str, Any]) -> None:
    _add(refits, grown=[])
    _add(refits["stability"], predictions=None)
    _add(refits["changes"][0], faded=refits["faded"])
    for change in refits["changes"]:
        _add(change, faded=[])
        for column in change["faded"]:
            _add(column, kept=None)


def _add(part: dict[str, Any], **lacking: Any) -> None:
    for key, value in lacking.items():
        part.setdefault(key, value)
