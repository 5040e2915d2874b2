"""Verdicts on who is affected: by a change of model, by the cut-off, and by segment."""

from typing import Any

from sklearn_pear.report._decision import NEAR, NO_REASON
from sklearn_pear.report._formats import Formats, count, listed, quoted, share
from sklearn_pear.report._segments import LEAST_ROWS_TO_TEST
from sklearn_pear.report._verdicts import Findings
from sklearn_pear.report._verdicts._predictions import predicted_and_observed
from sklearn_pear.report._verdicts._refitted import STEADY_REASONS

MANY_CHANGES = 0.05  # of the decisions
MANY_DISPUTES = 0.2  # of the first reasons
MANY_MAIN_DISPUTES = 0.5
MOST_NAMED = 4  # segments in one sentence
FIGURE_NAMES = {
    "loss": "the task score",
    "above_threshold": "the share above the cut-off",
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
        yield "fine" if is_alike else "caution", f"Against the model {quoted(name)}, {text}."


def cut_off(summary: dict[str, Any], formats: Formats) -> Findings:
    reasons = summary["reasons"]
    if not reasons:
        return
    for name, gap in reasons["calibration"].items():
        if gap["is_off"]:
            where = name if name == NEAR else f"in the {name}"
            figures = predicted_and_observed(summary, gap, formats)
            yield "caution", f"The model is miscalibrated {where}: {figures}."

    line = f"at or above the cut-off of {formats.output(reasons['threshold'])}"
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
        text += f" In {share(its_share)} of them, no column pushes the output up."
    else:
        text += f" Their commonest first reason is {quoted(commonest)}, in {share(its_share)}."
    text += (
        f" LIME puts another reason first in {share(reasons['first_disputed'])} of them, and names "
        f"other main reasons in {share(reasons['disputed'])}."
    )
    is_fine = reasons["first_disputed"] <= MANY_DISPUTES
    is_fine &= reasons["disputed"] <= MANY_MAIN_DISPUTES
    if refits := reasons["refits"]:
        text += (
            f" Refits keep the decision in {share(refits['decision'])}, and the first reason in "
            f"{share(refits['first_reason'])}."
        )
        is_fine &= min(refits.values()) >= STEADY_REASONS
    yield "fine" if is_fine else "caution", text


def segments(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["segments"]
    if not found:
        return
    miscalibrated = [name for name, each in found.items() if each["miscalibrated"]]
    for name in miscalibrated[:MOST_NAMED]:
        figures = predicted_and_observed(summary, found[name], formats)
        yield "problem", f"The model is miscalibrated in the segment {quoted(name)}: {figures}."
    if rest := miscalibrated[MOST_NAMED:]:
        others = listed([quoted(name) for name in rest])
        yield "problem", f"The model is miscalibrated in {others} as well."

    differences = []
    for key, figure in FIGURE_NAMES.items():
        names = [quoted(name) for name, each in found.items() if key in each["differs"]]
        if len(names) > MOST_NAMED:
            names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
        if names:
            differences.append(f"{listed(names)} in {figure}")
    if differences:
        yield (
            "caution",
            f"Some segments differ from the other rows by more than chance: "
            f"{'; '.join(differences)}.",
        )
    elif not miscalibrated:
        yield _nothing_found(found)


def _nothing_found(found: dict[str, Any]) -> tuple[str, str]:
    text = "No segment is miscalibrated, or differs from the others by more than chance."
    n_small = sum(each["n_rows"] < LEAST_ROWS_TO_TEST for each in found.values())
    if n_small == len(found):
        return "caution", f"No segment has the {LEAST_ROWS_TO_TEST} rows that a test needs."
    if n_small:
        text += f" Those of fewer than {LEAST_ROWS_TO_TEST} rows are not tested."
    return "fine", text
