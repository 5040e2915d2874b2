"""Verdicts on how far LIME and SHAP agree, and on what that means."""

from typing import Any

from sklearn_pear.report._agreement import OWN, PACKAGES
from sklearn_pear.report._formats import Findings, Formats, named, share, whole_points

# Agreement is fine where it reaches all three.
HIGH_PAIRS = 0.8
HIGH_FIRST_REASON = 0.75  # in the riskiest rows
HIGH_MAIN_REASONS = 0.5
# It is a problem where the rows leave no doubt that it is this poor.
LOW_PAIRS = 0.6
LEAST_ROWS_TO_CONDEMN = 30
DISPUTED_BY_THE_MODEL = 0.5  # of the rows' first reasons
CHANCE = 0.5  # of the pairs
OWN_RANKING = 0.25  # the part of the agreement above chance that should be a row's own
FAITHFUL = 0.5


def first_reasons(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["trade"]["model"]["first_reasons"]
    if not summary["agreement"] or not found:
        return
    own = found["own"]
    sources = summary["agreement"]["sources"]["first_reason"]
    text = (
        f"LIME and SHAP name the same first reason in {share(own['agree'])} of "
        f"{formats.risky_rows}. The real packages do so in {share(found['packages']['agree'])}."
    )
    if own["agree"] >= HIGH_FIRST_REASON:
        yield "fine", text
        return
    most_agreement = own["interval"][1] + sources["noise"] + sources["definitions"]
    yield "problem" if 1 - most_agreement > DISPUTED_BY_THE_MODEL else "caution", text
    advice = "Only the last part can be trained away."
    about = summary["about"]
    if about["fits"] and sources["model"] > sources["total"] / 2:
        has_focus = about["parameters"].get("consensus_focus") == repr("top")
        focus = "" if has_focus else ', or consensus_focus="top",'
        advice = f"A larger lambda{focus} shrinks the last part."
    yield "caution", f"{_sources_sentence(sources, formats.risky_rows)} {advice}"


def _sources_sentence(sources: dict[str, float], rows: str) -> str:
    noise, definitions, model = source_points(sources)
    total = noise + definitions + model
    return (
        f"LIME and SHAP differ on the first reason in {total}% of {rows}: {noise} points through "
        f"sampling noise, {definitions} because their definitions differ, and {model} because of "
        "the model."
    )


def source_points(sources: dict[str, float]) -> list[int]:
    return whole_points([sources["noise"], sources["definitions"], sources["model"]])


def agreement(summary: dict[str, Any], formats: Formats) -> Findings:
    found = summary["agreement"]
    if not found:
        return
    pairs = found["pairs"][OWN]["metrics"]["pairwise_rank_agreement"]
    by_packages = found["pairs"][PACKAGES]["metrics"]["pairwise_rank_agreement"]["mean"]
    # What the lime package cannot measure is no fault of the model's.
    packages_agree = by_packages >= HIGH_PAIRS or any(found["package_faults"].values())
    level = "caution"
    if pairs["high"] < LOW_PAIRS and found["pairs"][OWN]["n_rows"] >= LEAST_ROWS_TO_CONDEMN:
        level = "problem"
    if pairs["mean"] >= HIGH_PAIRS and packages_agree:
        level = "fine" if found["agreed_reasons"] >= HIGH_MAIN_REASONS else level
    yield (
        level,
        f"Over all rows, LIME and SHAP name the same main reasons in "
        f"{share(found['agreed_reasons'])}. They put {share(pairs['mean'])} of the pairs of "
        f"columns in the same order, and the real packages {share(by_packages)}, where chance "
        f"gives {share(CHANCE)}.",
    )


def package_faults(summary: dict[str, Any], formats: Formats) -> Findings:
    faults = summary["agreement"]["package_faults"] if summary["agreement"] else {}
    remedy = "That lowers the real packages' figures, and is a matter of LIME's definition."
    if columns := faults.get("blind"):
        yield (
            "caution",
            f"The lime package gives no weight to {named(columns)}, where most rows have the "
            f"highest value. {remedy}",
        )
    if columns := faults.get("misplaced"):
        yield (
            "caution",
            f"The lime package samples zero in place of the common lowest value of "
            f"{named(columns)}. {remedy}",
        )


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
