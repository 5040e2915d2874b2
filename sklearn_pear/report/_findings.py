"""Turns the figures into a few sentences, with the bad ones first."""

import math
from collections.abc import Iterator
from typing import Any

LEVELS = ("problem", "caution", "fine")
# Where each sentence changes its tone. These are rules of thumb.
WORSE_LOSS, CALIBRATION_ERROR, FEW_ROWS = 1.1, 0.03, 100
LOW_AGREEMENT, HIGH_AGREEMENT, STEADY_REASONS = 0.7, 0.8, 0.8
Finding = tuple[str, str]


def find(summary: dict[str, Any]) -> list[dict[str, str]]:
    found = [*_distortions(summary), *_task(summary), *_agreement(summary), *_refits(summary)]
    return [
        {"level": level, "text": text}
        for level, text in sorted(found, key=lambda each: LEVELS.index(each[0]))
    ]


def _distortions(summary: dict[str, Any]) -> Iterator[Finding]:
    if not (refits := summary["refits"]):
        return
    told: dict[tuple[str, str], str] = {}
    for change in refits["changes"]:
        for each in change["jumps"]:
            told.setdefault(
                ("jump", each["column"]),
                f"The importance of “{each['column']}” jumped: it has {each['after']:.0%} of all "
                f"importance, against {each['before']:.0%} in {change['against']}. The model may "
                "have invented this effect.",
            )
        for each in change["reversals"]:
            told.setdefault(
                ("reversal", each["column"]),
                f"The effect of “{each['column']}” is reversed: in {each['share']:.0%} of the rows "
                f"it runs against its direction in {change['against']}.",
            )
    yield from (("problem", text) for text in told.values())
    if faded := ", ".join(f"“{each['column']}”" for each in refits["faded"]):
        yield (
            "caution",
            f"The consensus term has removed most of the effect of {faded}. "
            "A smaller lambda keeps more of it.",
        )
    if not told:
        against = ", or with ".join(change["against"] for change in refits["changes"])
        yield (
            "fine",
            f"No column gained much importance or changed direction, compared with {against}.",
        )


def _task(summary: dict[str, Any]) -> Iterator[Finding]:
    task, about = summary["task"], summary["about"]
    name, loss = next(iter(task["scores"].items()))
    rivals = {
        model: scores[name] for model, scores in (summary["refits"] or {}).get("scores", {}).items()
    }
    if loss >= task["blind_loss"]:
        yield (
            "problem",
            f"The model is no better than a constant prediction: its {name} is {number(loss)}, "
            f"against {number(task['blind_loss'])}.",
        )
    elif rivals:
        best = min(rivals, key=rivals.__getitem__)
        is_worse = loss > WORSE_LOSS * rivals[best]
        verdict = (
            "worse than"
            if is_worse
            else "better than"
            if loss < rivals[best]
            else "nearly as well as"
        )
        yield (
            "problem" if is_worse else "fine",
            f"The model predicts {verdict} the best alternative, which is {best}: its {name} is "
            f"{number(loss)}, against {number(rivals[best])}.",
        )
    else:
        yield (
            "fine",
            f"The model's {name} is {number(loss)}, against {number(task['blind_loss'])} for a "
            f"constant prediction.",
        )
    curve = task["calibration"]
    if about["classifies"] and curve["error"] > max(CALIBRATION_ERROR, 2 * curve["noise"]):
        yield (
            "problem",
            f"The probabilities are poorly calibrated: they are off by {100 * curve['error']:.0f} "
            f"points on average.",
        )
    if about["n_rows"] < FEW_ROWS:
        yield (
            "caution",
            f"The report rests on only {about['n_rows']} rows, so its figures are rough.",
        )


def _agreement(summary: dict[str, Any]) -> Iterator[Finding]:
    if not (agreement := summary["agreement"]):
        return
    real, own = (
        agreement["pairs"][name]["metrics"]["pairwise_rank_agreement"]["mean"]
        for name in ("the lime and shap packages", "LIME and SHAP")
    )
    yield (
        LEVELS[int(real >= LOW_AGREEMENT) + int(real >= HIGH_AGREEMENT)],
        f"The lime and shap packages put {real:.0%} of the pairs of columns in the same order; "
        "chance gives 50%. LIME and SHAP name the same main reasons in "
        f"{agreement['agreed_reasons']:.0%} of the rows.",
    )
    if own - agreement["between_rows"] < (own - 0.5) / 4:
        yield (
            "caution",
            "Most of the agreement is one ranking that all rows share: LIME for one row and SHAP "
            f"for another still agree on {agreement['between_rows']:.0%} of the pairs.",
        )
    if summary["faithfulness"]["score"] < 0.5:
        yield (
            "caution",
            "The columns that SHAP ranks highest move the output less than all the others "
            "together do.",
        )


def _refits(summary: dict[str, Any]) -> Iterator[Finding]:
    if not summary["refits"]:
        yield (
            "caution",
            "No training rows were given, so nothing checks for invented or reversed effects, or "
            "for stability.",
        )
        return
    kept = summary["refits"]["stability"]["first_reason"]
    yield (
        "fine" if kept >= STEADY_REASONS else "caution",
        f"Refits under other seeds keep the first reason in {kept:.0%} of the rows.",
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def number_like(value: float, largest: float) -> str:
    """With the decimals that give `largest` three digits, so that a column of figures lines up."""
    decimals = max(0, 2 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}" if decimals <= 6 else number(value)
