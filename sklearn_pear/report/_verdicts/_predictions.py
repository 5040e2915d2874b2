"""Verdicts on the loss and the calibration."""

from typing import Any

from sklearn_pear.report._formats import Findings, Formats, count, named, probability, quoted, share

# The share of the best model's gain over a constant that a model may give up.
NEARLY_AS_WELL = 0.1
MUCH_WORSE = 0.25
# Where all models gain a lot, a small share can be a much larger loss.
LARGER_LOSS = 1.25
RANKS_WELL = 0.75  # ROC AUC
FEW_ROWS = 100


def loss(summary: dict[str, Any], formats: Formats) -> Findings:
    task = summary["task"]
    own = summary["trade"]["model"]["loss"]
    blind = task["blind_loss"]
    figures = f"its {formats.loss_name} is {formats.loss(own)}, against {formats.loss(blind)}"
    auc = task["scores"].get("ROC AUC", 0)
    others = summary["trade"]["alternatives"] | {
        f"the model {quoted(name)}": each for name, each in summary["compare"].items()
    }
    if task["has_one_outcome"]:
        yield (
            "caution",
            "All rows have the same outcome, so the loss and the calibration are not judged. In "
            f"them, {predicted_and_observed(summary, task['mean'], formats)}.",
        )
    elif own >= blind and auc >= RANKS_WELL:
        yield (
            "problem",
            f"The model ranks the rows well, with a ROC AUC of {formats.score('ROC AUC', auc)}, "
            f"but its probabilities are far off: {figures} for a constant prediction.",
        )
    elif own >= blind:
        yield "problem", f"The model is no better than a constant prediction: {figures}."
    elif others:
        yield _against_the_best(own, blind, others, formats)
    elif task["gain"]["low"] <= 0:
        yield "caution", f"The model's gain over a constant prediction may be chance: {figures}."
    else:
        yield "fine", f"The model is better than a constant prediction: {figures}."


def _against_the_best(
    own: float, blind: float, others: dict[str, Any], formats: Formats
) -> tuple[str, str]:
    name = min(others, key=lambda each: others[each]["loss"])
    best = others[name]["loss"]
    difference = others[name]["difference"]
    is_chance = difference["low"] <= 0 <= difference["high"]
    figures = (
        f"the best alternative, which is {name}: its {formats.loss_name} is {formats.loss(own)}, "
        f"against {formats.loss(best)}"
    )
    if own <= best:
        verdict = "as well as" if is_chance else "better than"
        return "fine", f"The model predicts {verdict} {figures}."
    lost = (own - best) / (blind - best)
    price = f"It gives up {share(lost)} of what that model gains over a constant prediction"
    is_larger = own > LARGER_LOSS * best
    if lost <= NEARLY_AS_WELL and not is_larger:
        return "fine", f"The model predicts nearly as well as {figures}. {price}."
    text = f"The model predicts worse than {figures}. {price}"
    if is_chance:
        return "caution", f"{text}, though on these rows that may be chance."
    return "problem" if lost > MUCH_WORSE else "caution", f"{text}."


def calibration(summary: dict[str, Any], formats: Formats) -> Findings:
    task = summary["task"]
    judged = task["without_class_weights"] or task
    condition = ""
    if task["without_class_weights"]:
        condition = " even without its class weights"
        yield (
            "caution",
            "The model has class weights, so its probabilities are not the real shares: "
            f"{predicted_and_observed(summary, task['mean'], formats)}. The verdicts on its loss "
            "and calibration take those weights out.",
        )
    classes = judged["classes"]
    means = {label: each["mean"] for label, each in classes.items()}
    means = means or {summary["about"]["target"]: judged["mean"]}
    biased = [label for label, gap in means.items() if gap["is_off"]]
    if biased:
        sizes = {label: abs(gap["observed"] - gap["predicted"]) for label, gap in means.items()}
        worst = max(biased, key=lambda label: sizes[label])
        figures = predicted_and_observed(summary, means[worst] | {"target": worst}, formats)
        others = [label for label in biased if label != worst]
        more = f" It is biased for {named(others)} too." if others else ""
        yield "problem", f"The model is biased{condition}: {figures}.{more}"

    curves = {"probabilities" if formats.classifies else "predictions": judged["calibration"]}
    for label, each in classes.items():
        if label not in biased:
            curves[f"probabilities of {quoted(label)}"] = each["calibration"]
    off = [outputs for outputs, curve in curves.items() if curve and curve["is_off"]]
    if off and (formats.classifies or not biased):
        yield (
            "problem",
            f"The model is poorly calibrated{condition}: its {off[0]} are off by "
            f"{formats.change(curves[off[0]]['error'])}{formats.unit} on average.",
        )


def predicted_and_observed(summary: dict[str, Any], gap: dict[str, Any], formats: Formats) -> str:
    if summary["task"]["quantile"] is not None:
        return (
            f"{probability(gap['observed'])} of the targets lie at or below the prediction, "
            f"where {probability(gap['predicted'])} should"
        )
    target = gap.get("target", summary["about"]["target"])
    subject = f" for {quoted(target)}" if formats.classifies else ""
    return (
        f"it predicts {formats.output(gap['predicted'])}{subject} on average, where "
        f"{formats.output(gap['observed'])} is observed"
    )


def limits(summary: dict[str, Any], formats: Formats) -> Findings:
    about = summary["about"]
    if about["scores_lack_weights"]:
        yield (
            "caution",
            "The model was fitted with sample weights, but the scores count each row once.",
        )
    if about["scores_lack_groups"]:
        yield (
            "caution",
            "The model was fitted with groups, but the intervals and tests take each row as "
            "independent. Pass the held-out rows' groups.",
        )
    size = about["n_groups"] or about["n_rows"]
    if size < FEW_ROWS:
        units = "groups" if about["n_groups"] else "rows"
        yield (
            "caution",
            f"The report rests on only {count(size)} {units}, so its figures are rough.",
        )
