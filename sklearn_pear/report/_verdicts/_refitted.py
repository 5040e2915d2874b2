"""Verdicts that come from refits."""

from typing import Any

from sklearn_pear.report._formats import Findings, Formats, at_most_a_few, listed, quoted, share
from sklearn_pear.report._refits import PLAIN
from sklearn_pear.report._verdicts._predictions import NEARLY_AS_WELL

STEADY_REASONS = 0.8
STEADY_PREDICTIONS = 0.25  # how far refits may move them, as a share of their spread
LEAST_GAINS = {"reasons_agree": 0.05, "pairs": 0.02}
_ARGUMENTS = {"sample_weight": "sample weights", "groups": "groups"}


def distortions(summary: dict[str, Any], formats: Formats) -> Findings:
    refits = summary["refits"]
    if not refits:
        yield (
            "caution",
            "No training rows were given, so nothing checks for erased, reversed, grown or "
            "invented effects, or for stability.",
        )
        return
    if refits["unlike"]:
        yield (
            "caution",
            f"The model cannot be fitted again as it was, since {refits['unlike']}. So it is held "
            "against the rivals only, and neither against lambda 0 nor against other seeds.",
        )
    if refits["lack"]:
        lacking = listed([_ARGUMENTS[name] for name in refits["lack"]])
        yield (
            "caution",
            f"The model was fitted with {lacking}, but its refits and rivals got none. That alone "
            "may explain how it differs from them.",
        )
    invented_or_reversed = _invented_or_reversed(refits["changes"])
    for text in invented_or_reversed:
        yield "caution" if refits["lack"] else "problem", text
    resized = [*_grown(refits), *_faded(refits["changes"])]
    for text in resized:
        yield "caution", text
    if not invented_or_reversed and not resized:
        against = ", or with ".join(change["against"] for change in refits["changes"])
        yield (
            "fine",
            f"No effect was erased, inflated, reversed or invented, compared with {against}.",
        )


def _invented_or_reversed(changes: list[dict[str, Any]]) -> list[str]:
    texts: dict[tuple[str, str], str] = {}
    for change in changes:
        for each in change["jumps"]:
            texts.setdefault(
                ("jump", each["column"]),
                f"The importance of {quoted(each['column'])} jumped: it has "
                f"{share(each['after'])} of all importance, against {share(each['before'])} in "
                f"{change['against']}. The model may have invented this effect.",
            )
        for each in change["reversals"]:
            texts.setdefault(
                ("reversal", each["column"]),
                f"The effect of {quoted(each['column'])} is reversed: in {share(each['share'])} "
                f"of the rows it runs against its direction in {change['against']}.",
            )
    return list(texts.values())


def _grown(refits: dict[str, Any]) -> list[str]:
    jumped = {each["column"] for change in refits["changes"] for each in change["jumps"]}
    grown = [each for each in refits["grown"] if each["column"] not in jumped]
    if not grown:
        return []
    sizes = [f"{quoted(each['column'])} ({each['grown']:.1f} times as large)" for each in grown]
    return [
        f"The consensus term has inflated the effect of {listed(at_most_a_few(sizes))}. A smaller "
        "lambda keeps it nearer to its size at lambda 0."
    ]


def _faded(changes: list[dict[str, Any]]) -> list[str]:
    texts = []
    named = set()
    for change in changes:
        faded = [each for each in change["faded"] if each["column"] not in named]
        named |= {each["column"] for each in faded}
        if not faded:
            continue
        left = [f"{quoted(each['column'])} ({share(each['kept'])} is left)" for each in faded]
        columns = listed(at_most_a_few(left))
        if change["against"] == PLAIN:
            texts.append(
                f"The consensus term has removed most of the effect of {columns}. A smaller "
                "lambda, or keep_effects with those columns, keeps more of it."
            )
        else:
            texts.append(
                f"The model lacks most of the effect that {change['against']} find for {columns}."
            )
    return texts


def trade(summary: dict[str, Any], formats: Formats) -> Findings:
    """Only LIME and SHAP count, since those are what people check."""
    gains = summary["trade"]["gains"]
    if not gains:
        return
    own = summary["trade"]["model"]
    plain = summary["trade"]["alternatives"][PLAIN]
    subjects = {"reasons_agree": f"the first reason in {formats.risky_rows}", "pairs": "pairs"}
    moves = {
        key: f"on {subjects[key]} from {share(plain[key])} to {share(own[key])}" for key in gains
    }
    opening = "Against lambda 0, the consensus term moves LIME and SHAP's agreement"
    risen = [key for key, gain in gains.items() if gain["mean"] >= LEAST_GAINS[key]]
    clear = [key for key in risen if gains[key]["low"] > 0]
    has_fallen = any(
        gain["mean"] <= -LEAST_GAINS[key] and gain["high"] < 0 for key, gain in gains.items()
    )
    both = f"{opening} {', and '.join(moves.values())}."
    if not risen:
        yield "caution", f"{both} So it bought next to nothing, and lambda 0 is the simpler choice."
    elif has_fallen:
        yield "caution", f"{both} So what it bought in one, it lost in the other."
    elif not clear:
        yield "caution", f"{both} On the rows that were explained, that gain may be chance."
    else:
        refits = summary["refits"]
        is_dear = _loses_much(summary, own["loss"], plain["loss"])
        is_dear |= bool(refits["faded"] or refits["grown"])
        price = ", and the other findings name the price" if is_dear else ""
        yield (
            "caution" if is_dear else "fine",
            f"{opening} {moves[clear[0]]}. The {formats.loss_name} goes from "
            f"{formats.loss(plain['loss'])} to {formats.loss(own['loss'])}{price}.",
        )


def _loses_much(summary: dict[str, Any], own: float, plain: float) -> bool:
    return own - plain > NEARLY_AS_WELL * max(summary["task"]["blind_loss"] - plain, 0)


def stability(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["refits"] and summary["refits"]["stability"]
    if not found:
        return
    moves = found["predictions"]
    yield (
        "fine" if found["first_reason"] >= STEADY_REASONS else "caution",
        f"Refits under other seeds keep the first reason in {share(found['first_reason'])} of all "
        "rows.",
    )
    yield (
        "fine" if moves["of_spread"] <= STEADY_PREDICTIONS else "caution",
        f"Refits move a row's prediction by {formats.change(moves['mean'])}{formats.unit} on "
        f"average, and by {formats.change(moves['large'])} or more in one row of twenty.",
    )
