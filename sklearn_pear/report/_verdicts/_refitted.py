"""Verdicts that come from refits."""

from typing import Any

from sklearn_pear.report._formats import Formats, listed, quoted, share
from sklearn_pear.report._refits import PLAIN
from sklearn_pear.report._verdicts import Findings
from sklearn_pear.report._verdicts._predictions import NEARLY_AS_WELL

STEADY_REASONS = 0.8
LEAST_GAIN = 0.02  # in agreement, below which it is noise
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
_ARGUMENTS = {"sample_weight": "sample weights", "groups": "groups"}


def distortions(summary: dict[str, Any], formats: Formats) -> Findings:
    refits = summary["refits"]
    if not refits:
        yield (
            "caution",
            "No training rows were given, so nothing checks for erased, reversed or invented "
            "effects, or for stability.",
        )
        return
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
    faded = _faded(refits["changes"])
    for text in faded:
        yield "caution", text
    if not invented_or_reversed and not faded:
        against = ", or with ".join(change["against"] for change in refits["changes"])
        yield "fine", f"No effect was erased, reversed or invented, compared with {against}."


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


def _faded(changes: list[dict[str, Any]]) -> list[str]:
    texts = []
    named = set()
    for change in changes:
        faded = [each for each in change["faded"] if each["column"] not in named]
        named |= {each["column"] for each in faded}
        if not faded:
            continue
        columns = listed([f"{quoted(e['column'])} ({share(e['kept'])} is left)" for e in faded])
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
    own = summary["trade"]["model"]
    plain = summary["trade"]["alternatives"].get(PLAIN)
    if plain is None or own["pairs"] is None:
        return
    figures = {
        "pairs": "LIME and SHAP's agreement on pairs",
        "first_reason": "their agreement on first reasons",
    }
    if own["trained_pairs"] is not None:
        trained = explainer_names(summary["trade"]["trained_explainers"])
        figures["trained_pairs"] = f"{trained}'s agreement on pairs"
    moves = [
        f"{text} from {share(plain[key])} to {share(own[key])}" for key, text in figures.items()
    ]
    text = (
        f"Against lambda 0, the consensus term moves {listed(moves)}. The {formats.loss_name} "
        f"goes from {formats.loss(plain['loss'])} to {formats.loss(own['loss'])}."
    )
    if max(own[key] - plain[key] for key in figures) < LEAST_GAIN:
        yield "caution", f"{text} So it bought next to nothing."
    elif _loses_much(summary, own["loss"], plain["loss"]) or summary["refits"]["faded"]:
        yield "caution", f"{text} Weigh that against the price that the other findings name."
    else:
        yield "fine", text


def _loses_much(summary: dict[str, Any], own: float, plain: float) -> bool:
    return own - plain > NEARLY_AS_WELL * max(summary["task"]["blind_loss"] - plain, 0)


def explainer_names(labels: list[str]) -> str:
    return listed([EXPLAINER_NAMES.get(label, label) for label in labels])


def stability(summary: dict[str, Any], formats: Formats) -> Findings:
    if not summary["refits"]:
        return
    kept = summary["refits"]["stability"]["first_reason"]
    yield (
        "fine" if kept >= STEADY_REASONS else "caution",
        f"Refits under other seeds keep the first reason in {share(kept)} of the rows.",
    )
