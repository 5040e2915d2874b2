"""Puts a report's figures into words: the decision, the findings and the notes.

A finding is a problem that an interval or a test supports. A note says what limits the report, or
what may be chance. Nothing here says that a problem is absent, since no test can show that.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sklearn_pear._typing import State
from sklearn_pear.report._comparison import LAMBDA_ZERO
from sklearn_pear.report._segments import SMALL_SEGMENTS

MOST_DECIMALS = 8  # beyond them, an exponent is easier to read
MOST_NAMED = 3  # in one sentence
_SHARE_SCORES = ("accuracy", "share covered")
_UNITLESS_SCORES = ("ROC AUC", "R²")

MOST_SEGMENTS_NAMED = 3  # with their figures
_ARGUMENTS = {"sample_weight": "sample weights", "groups": "groups"}
_AGREEMENTS = {
    "reasons_agree": "first reasons on which LIME and SHAP agree",
    "leading_reasons_agree": "rows whose three leading reasons they agree on",
    "packages_agree": "first reasons on which the lime and shap packages agree",
}
# Factors from 1/2 to 2 can multiply a column's share by this, and they invent no effect.
_MOST_BY_RESCALING = 4
_CHANGES = {
    "jumps": "The effect of {column} {jumped}: it has {after} of all importance, against "
    "{before} in {against}.",
    "reversals": "The effect of {column} is reversed: in {share} of the rows it runs against its "
    "direction in {against}.",
    "grown": "The effect of {column} is inflated: it has {grown} of its size in {against}.",
    "faded": "The effect of {column} has faded: it has {kept} of its size in {against}.",
}


class Formats:
    """The formats and words that depend on the model's units."""

    def __init__(self, summary: State) -> None:
        self.classifies = summary["about"]["classifies"]
        self.unit = " points" if self.classifies else ""  # of a `change`
        self.above = "at or above" if summary["about"]["direction"] > 0 else "at or below"
        self.risky_rows = f"the rows {self.above} the cut-off"
        if summary["reasons"] is None:
            self.risky_rows = "the riskiest third of the rows"
        heights = [height for column in summary["columns"] for height in column["effect"]]
        self.output_range = max(heights, default=0) - min(heights, default=0)
        # The model's own scores set each score's decimals. A loss near zero would give every other
        # model's loss many of them.
        task = summary["task"]
        self.loss_name, loss = next(iter(task["scores"].items()))
        self.scores = task["scores"] | {self.loss_name: max(loss, task["blind_loss"] / 100)}

    def score(self, name: str, value: float) -> str:
        if name in _SHARE_SCORES:
            return probability(value)
        if name in _UNITLESS_SCORES:
            return f"{value:z.3f}"
        return number_like(value, self.scores[name])

    def loss(self, value: float) -> str:
        return self.score(self.loss_name, value)

    def loss_change(self, value: float) -> str:
        """With one more digit than the loss, since differences between models are small."""
        text = number_like(value, self.scores[self.loss_name] / 10)
        return f"+{text}" if value > 0 else text

    def difference(self, found: State, write: Callable[..., str], unit: str = "") -> str:
        return f"{write(found['mean'])}{unit} ({write(found['low'])} to {write(found['high'])})"

    def output(self, value: float) -> str:
        return probability(value) if self.classifies else number_like(value, self.output_range)

    def change(self, value: float) -> str:
        """Of the output."""
        return f"{100 * value:z.1f}" if self.classifies else self.output(value)


def share(value: float) -> str:
    """A share of rows, of pairs or of an effect."""
    if 0 < value <= 0.005:
        return "<1%"
    if 0.995 <= value < 1:
        return ">99%"
    return f"{value:z.0%}"


def probability(value: float) -> str:
    return "<0.1%" if 0 < value < 0.0005 else f"{value:z.1%}"


def count(value: int) -> str:
    return f"{value:,}"


def number_like(value: float, largest: float) -> str:
    """With the decimals that give `largest` three digits, so that a column of figures lines up."""
    decimals = max(0, 2 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}" if decimals <= MOST_DECIMALS else f"{value:z.2e}"


def whole_points(parts: list[float]) -> list[int]:
    """Shares as whole percentage points, which add up to their rounded sum."""
    exact = 100 * np.array(parts)
    points = np.floor(exact).astype(int)
    short = round(exact.sum()) - points.sum()
    points[np.argsort(points - exact, kind="stable")[:short]] += 1
    return points.tolist()


def listed(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"{', '.join(texts[:-1])} and {texts[-1]}"


def quoted(name: str) -> str:
    return f"“{name}”"


def named(names: list[str]) -> str:
    texts = [quoted(name) for name in names]
    if len(texts) > MOST_NAMED:
        texts[MOST_NAMED - 1 :] = [f"{len(texts) - MOST_NAMED + 1} more"]
    return listed(texts)


def with_words(summary: State) -> State:
    formats = Formats(summary)
    changes = list(_changed_effects(summary))
    problems = [text for is_problem, text in changes if is_problem]
    problems += [*_losses(summary, formats), *_calibration(summary, formats)]
    problems += _segments(summary, formats)
    notes = [*_limits(summary, formats), *(text for is_problem, text in changes if not is_problem)]
    words = {
        "decision": summary["decision"] | {"lines": list(_decision(summary, formats))},
        "findings": [{"level": "problem", "text": text} for text in problems],
        "notes": notes,
    }
    return words | {key: value for key, value in summary.items() if key not in words}


def _decision(summary: State, formats: Formats) -> Iterator[str]:
    decision = summary["decision"]
    others = {f"the model {quoted(name)}": each for name, each in decision["compare"].items()}
    if decision["lambda_zero"]:
        others = {"lambda 0": decision["lambda_zero"], **others}
    for name, found in others.items():
        loss = formats.difference(found["loss"], formats.loss_change)
        yield f"Against {name}, in {formats.loss_name}: {found['loss']['verdict']}, {loss}."
        if not found["reasons_agree"]:
            yield f"Against {name}, in agreement: cannot tell, since too few rows are at risk."
            continue
        for key, topic in _AGREEMENTS.items():
            points = formats.difference(found[key], lambda value: f"{100 * value:+z.0f}", " points")
            yield f"Against {name}, in {topic}: {found[key]['verdict']}, {points}."
    if not others:
        yield "There is no other model to choose, neither one at lambda 0 nor one in compare."
    if sure := decision["sure_reasons"]:
        low, high = sure["interval"]
        yield (
            f"The first reason is sure in {share(sure['share'])} ({share(low)} to {share(high)}) "
            f"of {formats.risky_rows}: nine of ten refits on halves of the training rows keep it."
        )


def _changed_effects(summary: State) -> Iterator[tuple[bool, str]]:
    """Whether each change is a problem, and its sentence. Each is told against one model only."""
    refits = summary["refits"]
    if not refits:
        return
    changes = [
        (kind, each, change["against"])
        for change in refits["changes"]
        for kind in _CHANGES
        for each in change[kind]
    ]
    told = set()
    for kind, each, against in sorted(changes, key=lambda change: not change[1]["is_significant"]):
        topic = ("grown" if kind == "jumps" else kind, each["column"])
        if topic in told:
            continue
        told.add(topic)
        words = {key: share(value) for key, value in each.items() if isinstance(value, float)}
        is_new = kind == "jumps" and each["after"] > _MOST_BY_RESCALING * each["before"]
        words["jumped"] = "may be invented" if is_new else "is inflated"
        text = _CHANGES[kind].format(column=quoted(each["column"]), against=against, **words)
        if not each["is_significant"]:
            text += " That may be chance."
        yield each["is_significant"] and not refits["lack"], text


def _losses(summary: State, formats: Formats) -> Iterator[str]:
    """The loss against lambda 0 is the price that was asked for, and belongs to the decision."""
    task = summary["task"]
    if task["has_one_outcome"]:
        return
    trade = summary["trade"]
    others = {name: each for name, each in trade["alternatives"].items() if name != LAMBDA_ZERO}
    others |= {f"the model {quoted(name)}": each for name, each in summary["compare"].items()}
    losses = {
        name: each["loss"]
        for name, each in others.items()
        if each["difference"]["is_significant"] and each["difference"]["mean"] < 0
    }
    names = sorted(losses, key=losses.__getitem__)[:1]
    if task["gain"]["is_significant"] and task["gain"]["mean"] < 0:
        losses["a constant prediction"] = task["blind_loss"]
        names.append("a constant prediction")
    for name in names:
        yield (
            f"The model predicts worse than {name}: its {formats.loss_name} is "
            f"{formats.loss(trade['model']['loss'])}, against {formats.loss(losses[name])}."
        )


def _calibration(summary: State, formats: Formats) -> Iterator[str]:
    """A bias shows in most parts of the rows too, so those are named only where there is none."""
    task = summary["task"]
    by_class = task["classes"] or {summary["about"]["target"]: task}
    means = [each["mean"] | {"target": label} for label, each in by_class.items()]
    if biased := [each for each in means if each["is_off"]]:
        worst = max(biased, key=lambda each: abs(each["observed"] - each["predicted"]))
        others = [each["target"] for each in biased if each is not worst]
        more = f" It is biased for {named(others)} too." if others else ""
        yield f"The model is biased: {_miss(summary, worst, formats)}.{more}"
        return
    curves = [(label, each["calibration"]) for label, each in by_class.items()]
    for label, curve in [*curves, (None, task["calibration"])]:
        if curve and curve["worst_bin"]:
            miss = _miss(summary, curve["worst_bin"] | {"target": label}, formats)
            yield f"The model is poorly calibrated: in one range of its predictions, {miss}."
            break
    for name, part in (summary["reasons"] or {"calibration": {}})["calibration"].items():
        if part["is_off"]:
            where = name if name.startswith("near") else f"in the {name}"
            yield f"The model is miscalibrated {where}: {_miss(summary, part, formats)}."


def _segments(summary: State, formats: Formats) -> Iterator[str]:
    segments = summary["segments"] or {}
    off = [name for name, each in segments.items() if each["miscalibrated"]]
    for name in off[:MOST_SEGMENTS_NAMED]:
        miss = _miss(summary, segments[name]["worst_gap"], formats)
        yield f"The model is miscalibrated in the segment {quoted(name)}: {miss}."
    if rest := off[MOST_SEGMENTS_NAMED:]:
        yield f"The model is miscalibrated in {named(rest)} as well."


def _miss(summary: State, part: State, formats: Formats) -> str:
    """`part` holds the figures of a `Calibration`. Its target is None for the predicted class."""
    is_quantile = summary["task"]["quantile"] is not None
    write = probability if is_quantile else formats.output
    observed = write(part["observed"])
    if part["interval"]:
        observed += f" ({write(part['interval'][0])} to {write(part['interval'][1])})"
    if is_quantile:
        return (
            f"{observed} of the targets lie at or below the prediction, where "
            f"{write(part['predicted'])} should"
        )
    predicted = write(part["predicted"])
    if part["without_class_weights"] is not None:
        predicted = f"{write(part['without_class_weights'])} without its class weights"
    if formats.classifies:
        target = part.get("target", summary["about"]["target"])
        predicted += " for its predicted class" if target is None else f" for {quoted(target)}"
    return f"it predicts {predicted} on average, where {observed} is observed"


def _limits(summary: State, formats: Formats) -> Iterator[str]:
    about = summary["about"]
    task = summary["task"]
    refits = summary["refits"]
    if not refits:
        yield "Without training rows, neither the reasons nor the effects were checked by refits."
    elif refits["unlike"]:
        yield (
            f"The model cannot be fitted again as it was, since {refits['unlike']}. So it is held "
            "against the rivals only, and neither against lambda 0 nor against refits."
        )
    if refits and refits["lack"]:
        lacking = listed([_ARGUMENTS[name] for name in refits["lack"]])
        yield (
            f"The model was fitted with {lacking}, but its refits and rivals got none. That alone "
            "may explain how it differs from them."
        )
    if refits and refits["is_ordered"]:
        yield (
            "The model's errors follow the order of the training rows, so those are not "
            "independent. The refits are on blocks of rows, but sure reasons and intervals may "
            "still be too sure. Pass groups, such as the month or the customer, here and to fit."
        )
    if about["scores_lack_weights"]:
        yield "The model was fitted with sample weights, but the scores count each row once."
    if about["scores_lack_groups"]:
        yield (
            "The model was fitted with groups, but the intervals and tests take each row as "
            "independent. Pass the held-out rows' groups."
        )
    if task["has_one_outcome"]:
        yield "All rows have the same outcome, so the loss and the calibration are not tested."
    elif task["gain"]["low"] <= 0:
        yield (
            f"The model is not shown to beat a constant prediction: its {formats.loss_name} is "
            f"{formats.loss(summary['trade']['model']['loss'])}, against "
            f"{formats.loss(task['blind_loss'])}."
        )
    if task["mean"]["without_class_weights"] is not None:
        yield (
            "The model has class weights, so its probabilities are not the real shares. The tests "
            "of its loss and calibration take those weights out."
        )
    reasons = summary["reasons"]
    if reasons and not reasons["first"]:
        yield (
            f"Too few rows are {formats.above} the cut-off of "
            f"{formats.output(reasons['threshold'])} to show their reasons: "
            f"{count(reasons['n_rows'])}."
        )
    yield from (each["text"] for each in summary["split_reasons"])
    segments = summary["segments"] or {}
    if list(segments) == [SMALL_SEGMENTS]:
        yield "No segment can be shown without giving away a few people."
    if untested := [name for name, each in segments.items() if not each["is_tested"]]:
        yield f"These segments are too small to test: {named(untested)}."
    if differing := [name for name, each in segments.items() if each["differs"]]:
        yield f"These segments differ from the other rows by more than chance: {named(differing)}."
    faults = summary["agreement"]["package_faults"] if summary["agreement"] else {}
    effect = "That lowers the real packages' agreement, whatever the model does."
    if columns := faults.get("blind"):
        yield (
            f"The lime package gives no weight to {named(columns)}, where most rows have the "
            f"highest value. {effect}"
        )
    if columns := faults.get("misplaced"):
        yield (
            "The lime package samples zero in place of the common lowest value of "
            f"{named(columns)}. {effect}"
        )
