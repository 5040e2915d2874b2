"""Verdicts on how far LIME and SHAP agree, and on what that means."""

from typing import Any

from sklearn_pear.report._agreement import OWN, PACKAGES
from sklearn_pear.report._chance import share_interval
from sklearn_pear.report._formats import Formats, share, whole_points
from sklearn_pear.report._verdicts import Findings

# Agreement is fine where it reaches all three.
HIGH_PAIRS = 0.8
HIGH_FIRST_REASON = 0.6
HIGH_MAIN_REASONS = 0.5
# It is a problem where the rows leave no doubt that it is this poor.
LOW_PAIRS = 0.6
DISPUTED_BY_THE_MODEL = 0.5  # of the rows' first reasons
CHANCE = 0.5  # of the pairs
OWN_RANKING = 0.25  # the part of the agreement above chance that should be a row's own
FAITHFUL = 0.5


def agreement(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["agreement"]
    if not found:
        return
    own = found["pairs"][OWN]
    pairs = own["metrics"]["pairwise_rank_agreement"]
    first = own["metrics"]["first_reason_agreement"]["mean"]
    by_packages = found["pairs"][PACKAGES]["metrics"]["pairwise_rank_agreement"]["mean"]
    sources = found["sources"]["first_reason"]
    least_by_model = share_interval(sources["model"], own["n_rows"])[0]
    most_pairs = max(pairs["high"], share_interval(pairs["mean"], own["n_rows"])[1])

    level = "caution"
    if most_pairs < LOW_PAIRS or least_by_model > DISPUTED_BY_THE_MODEL:
        level = "problem"
    has_pairs = min(pairs["mean"], by_packages) >= HIGH_PAIRS
    if has_pairs and first >= HIGH_FIRST_REASON and found["agreed_reasons"] >= HIGH_MAIN_REASONS:
        level = "fine"
    text = (
        f"LIME and SHAP name the same first reason in {share(first)} of the rows, and the same "
        f"main reasons in {share(found['agreed_reasons'])}. They put {share(pairs['mean'])} of the "
        f"pairs of columns in the same order, where chance gives {share(CHANCE)}; the lime and "
        f"shap packages give {share(by_packages)}."
    )
    yield level, f"{text} {sources_sentence(sources)}".strip()


def sources_sentence(sources: dict[str, float]) -> str:
    noise, definitions, model = source_points(sources)
    if not (total := noise + definitions + model):
        return ""
    return (
        f"Of every 100 rows, {total} get different first reasons: {noise} through sampling noise, "
        f"{definitions} because the two methods' definitions differ, and {model} because of the "
        "model, which is the only part that training can remove."
    )


def source_points(sources: dict[str, float]) -> list[int]:
    return whole_points([sources["noise"], sources["definitions"], sources["model"]])


def meaning(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["agreement"]
    if not found:
        return
    pairs = found["pairs"][OWN]["metrics"]["pairwise_rank_agreement"]["mean"]
    if pairs - found["between_rows"] < OWN_RANKING * (pairs - CHANCE):
        yield (
            "caution",
            "Most of the agreement is one ranking that all rows share: LIME for one row and SHAP "
            f"for another still agree on {share(found['between_rows'])} of the pairs.",
        )
    if summary["faithfulness"]["score"] < FAITHFUL:
        yield (
            "caution",
            "The columns that SHAP ranks highest move the output less than all the others "
            "together do.",
        )
