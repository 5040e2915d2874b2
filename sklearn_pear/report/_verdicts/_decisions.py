"""Verdicts on who is affected: by a change of model, by the cut-off, and by segment."""

from typing import Any

from sklearn_pear.report._decision import NEAR, NO_REASON
from sklearn_pear.report._formats import (
    MOST_NAMED,
    Findings,
    Formats,
    count,
    listed,
    named,
    quoted,
    share,
)
from sklearn_pear.report._segment_labels import SMALL
from sklearn_pear.report._segments import LEAST_TO_TEST
from sklearn_pear.report._verdicts._predictions import predicted_and_observed
from sklearn_pear.report._verdicts._refitted import STEADY_REASONS

MANY_CHANGES = 0.05  # of the decisions
FIGURE_NAMES = {
    "loss": "the task score",
    "above_threshold": "the share that reaches the cut-off",
    "reasons": "the reasons",
    "pairs": "the agreement on pairs",
    "first_reason": "the agreement on first reasons",
}


def compared_models(summary: dict[str, Any], formats: Formats) -> Findings:
    for name, other in summary["compare"].items():
        changed = other["decisions_changed"]
        same = other["same_first_reason"]
        text = f"both give the same first reason in {share(same)} of the rows"
        if changed is not None:
            text = f"{share(changed)} of the decisions change, and {text}"
        is_alike = same >= STEADY_REASONS and (changed or 0) <= MANY_CHANGES
        text = f"Against the model {quoted(name)}, {text}."
        ours = summary["trade"]["model"]["reasons_agree"]
        if ours is not None and other["reasons_agree"] is not None:
            text += (
                f" In {formats.risky_rows}, LIME and SHAP agree on "
                f"{share(other['reasons_agree'])} of that model's first reasons, and on "
                f"{share(ours)} of this one's."
            )
        yield "fine" if is_alike else "caution", text


def cut_off(summary: dict[str, Any], formats: Formats) -> Findings:
    reasons = summary["reasons"]
    if not reasons:
        return
    for name, gap in reasons["calibration"].items():
        if gap["is_off"]:
            where = name if name == NEAR else f"in the {name}"
            figures = predicted_and_observed(summary, gap, formats)
            yield "caution", f"The model is miscalibrated {where}: {figures}."

    line = f"{formats.above} the cut-off of {formats.output(reasons['threshold'])}"
    if not reasons["n_rows"]:
        yield "caution", f"No row is {line}."
        return
    rows = "row" if reasons["n_rows"] == 1 else "rows"
    verb = "is" if reasons["n_rows"] == 1 else "are"
    text = f"{count(reasons['n_rows'])} {rows} ({share(reasons['share'])}) {verb} {line}."
    if not reasons["first"]:
        yield "caution", f"{text} That is too few to show reasons without showing rows."
        return
    commonest, its_share = next(iter(reasons["first"].items()))
    if commonest == NO_REASON:
        text += f" In {share(its_share)} of them, no column pushes towards that outcome."
    else:
        text += f" Their commonest first reason is {quoted(commonest)}, in {share(its_share)}."
    yield "caution" if commonest == NO_REASON else "fine", text
    if refits := reasons["refits"]:
        yield (
            "fine" if min(refits.values()) >= STEADY_REASONS else "caution",
            f"Refits keep the decision in {share(refits['decision'])} of {formats.risky_rows}, "
            f"and the first reason in {share(refits['first_reason'])}.",
        )


def segments(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["segments"]
    if not found:
        return
    miscalibrated = [name for name, each in found.items() if each["miscalibrated"]]
    for name in miscalibrated[:MOST_NAMED]:
        figures = predicted_and_observed(summary, found[name]["worst_gap"], formats)
        yield "problem", f"The model is miscalibrated in the segment {quoted(name)}: {figures}."
    if rest := miscalibrated[MOST_NAMED:]:
        yield "problem", f"The model is miscalibrated in {named(rest)} as well."

    differing = [name for name, each in found.items() if each["differs"]]
    if differing:
        keys = {key for each in found.values() for key in each["differs"]}
        figures = listed([figure for key, figure in FIGURE_NAMES.items() if key in keys])
        yield (
            "caution",
            f"Some segments differ from the other rows by more than chance: {named(differing)}. "
            f"The differences are in {figures}.",
        )
    elif not miscalibrated and not summary["task"]["has_one_outcome"]:
        yield _nothing_found(found, "groups" if summary["about"]["n_groups"] else "rows")


def _nothing_found(found: dict[str, Any], units: str) -> tuple[str, str]:
    if list(found) == [SMALL]:
        return "caution", f"No segment can be shown without giving away a few {units}."
    n_tested = sum(each["is_tested"] for each in found.values())
    if not n_tested:
        return "caution", f"No segment has the {LEAST_TO_TEST} {units} that a test needs."
    text = "No segment is miscalibrated, or differs from the others by more than chance."
    if n_tested < len(found):
        text += f" Those of fewer than {LEAST_TO_TEST} {units} are not tested."
    return "fine", text
