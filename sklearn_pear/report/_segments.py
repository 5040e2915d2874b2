"""Which segment each row is in, each segment's figures, and those in which it differs."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._explaining._subject import feature_names
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, column_labels, dense, is_polars
from sklearn_pear._tables._rarity import count_people
from sklearn_pear._typing import Label, State, Table
from sklearn_pear.inspection._effects import MISSING
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._explanations import first_reason_shares, first_reasons, same_first_reason
from sklearn_pear.report._statistics import means_differ, shares_differ
from sklearn_pear.report._study import Study

MOST_SEGMENTS = 120  # ten years of months
SMALL_SEGMENTS = "(small segments)"
N_REASONS = 3  # the commonest that are shown
# The chance that any segment is flagged for one figure where none differs in it. Bonferroni's
# correction shares it out.
ALPHA = 0.01
LEAST_TO_TEST = 10  # rows, or groups; with fewer, the standard error is itself a guess
N_SAMPLES = 3  # to bound the time, all segments together get this many samples of explained rows


def read_segments(segments: Any, rows: Rows, least: int) -> dict[str, np.ndarray]:
    """By segment, which of the rows with a weight are in it.

    Segments of fewer than `least` rows or groups are pooled. Every row stays in a segment, or the
    total less the shown ones would give it away. So a pool that is too small takes in the smallest
    of the other segments.
    """
    labels = _as_labels(segments) if np.ndim(segments) else _column(as_table(rows.X), segments)
    if len(labels) != len(rows):
        raise ValueError(
            f"segments must have one label for each of the {len(rows)} rows; got {len(labels)}."
        )
    codes, values = pd.factorize(labels[rows.has_weight], sort=True)
    # The last text is for the code -1. Values with one text, such as 1 and "1", are one segment.
    texts = [_as_text(value) for value in values] + [MISSING]
    merged, names = pd.factorize(np.array([*texts, SMALL_SEGMENTS], dtype=object))
    codes = merged[:-1][codes]
    if (count := len(np.unique(codes))) > MOST_SEGMENTS:
        raise ValueError(
            f"segments must have at most {MOST_SEGMENTS} labels; got {count}. Put numbers in "
            "bands with pd.cut, or dates in quarters with .dt.to_period('Q')."
        )
    groups = rows.without_zero_weights().blocks()
    people = count_people(codes, len(names), groups)[codes]
    is_pooled = people < least
    if 0 < count_people(1 * is_pooled, 2, groups)[1] < least:
        is_pooled |= codes == codes[people == people[~is_pooled].min()].min()
    codes = np.where(is_pooled, merged[-1], codes)
    return {names[code]: codes == code for code in np.unique(codes)}


def _as_labels(segments: Any) -> pd.Series:
    if np.shape(segments)[1:] not in ((), (1,)):
        raise ValueError(
            "segments must be a column's name or one label per row; got shape "
            f"{np.shape(segments)}. Join several columns into one label."
        )
    if np.ndim(segments) == 1 and not is_polars(segments):
        return pd.Series(segments)
    table = as_table(segments if np.ndim(segments) == 2 else segments.to_frame())
    return pd.DataFrame(dense(table)).iloc[:, 0]


def _column(table: Table, name: Label) -> pd.Series:
    for labels in (column_labels(table), feature_names(table)):
        if places := [j for j, label in enumerate(labels) if label == name]:
            return pd.DataFrame(dense(table)).iloc[:, places[0]]
    raise ValueError(
        f"segments must be one of the columns {column_labels(table)[:20]}, or one label per row; "
        f"got {name!r}."
    )


def _as_text(label: Label) -> str:
    if isinstance(label, float | np.floating):
        return str(label).removesuffix(".0")  # all digits, so that two labels stay apart
    return str(label).removesuffix(" 00:00:00").strip() or MISSING


def segments_section(study: Study, members: dict[str, np.ndarray]) -> dict[str, State]:
    """`members` says by segment whether each row is in it."""
    size = max(LEAST_TO_TEST, N_SAMPLES * len(study.sample) // len(members))
    samples = {name: study.sample_of(is_inside)[:size] for name, is_inside in members.items()}
    # One call for all segments, since LIME's samples serve every row of a call.
    explained = np.concatenate([study.sample, *samples.values()])
    study.model.lime(explained)
    study.model.shap(explained)
    alpha = ALPHA / len(members)
    section = {}
    for name, is_inside in members.items():
        is_tested = study.counted(is_inside).count >= LEAST_TO_TEST
        worst = _worst_miss(study, is_inside, alpha) if is_tested else None
        section[name] = _figures(study, is_inside, samples[name]) | {
            "is_tested": is_tested,
            "miscalibrated": worst is not None,
            "worst_gap": worst,
            "differs": _differences(study, is_inside, samples[name], alpha),
        }
    return section


def _worst_miss(study: Study, is_inside: np.ndarray, alpha: float) -> State | None:
    """The calibration of the class that is most clearly off, if any is off by more than chance."""
    calibrations = study.model.calibrations
    found = [
        each.figures(is_inside, alpha / len(calibrations)) | {"target": str(study.labels[output])}
        for output, each in calibrations.items()
    ]

    def in_interval_widths(part: State) -> float:
        return abs(part["observed"] - part["predicted"]) / (np.ptp(part["interval"]) or 1)

    return max((each for each in found if each["is_off"]), key=in_interval_widths, default=None)


def _agreements(study: Study, rows: np.ndarray) -> dict[str, np.ndarray]:
    """By figure, of each row. One column has no agreement."""
    if len(study.names) < 2:
        return {}
    lime = study.model.lime(rows)
    shap = study.model.shap(rows)
    pairs = np.asarray(pairwise_rank_agreement(lime, shap, average=False))
    return {"pairs": pairs, "first_reason": same_first_reason(lime, shap)}


def _figures(study: Study, is_inside: np.ndarray, rows: np.ndarray) -> State:
    """`rows` are the segment's explained rows."""
    model = study.model
    mean = model.calibrations[study.focus].figures(is_inside)
    commonest, reason_intervals = first_reason_shares(study, rows, N_REASONS)
    optional = dict.fromkeys(["above_threshold", "pairs", "first_reason"])
    figures: State = {
        **{key: mean[key] for key in ("n_rows", "predicted", "observed")},
        "loss": study.targets.mean_loss(model.corrected, is_inside),
        "n_explained_rows": len(rows),
        "reasons": commonest,
        **optional,
    }
    intervals: State = {
        "observed": mean["interval"],
        "loss": study.targets.loss_interval(model.corrected, is_inside),
        "reasons": reason_intervals,
        **optional,
    }
    if study.cut_off is not None:
        is_above = model.is_risky[is_inside]
        figures["above_threshold"] = is_above.mean()
        intervals["above_threshold"] = study.counted(is_inside).share_interval(is_above)
    for figure, by_row in _agreements(study, rows).items():
        figures[figure] = by_row.mean()
        intervals[figure] = study.counted(rows).share_interval(by_row)
    return figures | {"intervals": intervals}


def _differences(study: Study, is_inside: np.ndarray, rows: np.ndarray, alpha: float) -> list[str]:
    """The figures in which a segment differs from all other rows."""
    model = study.model
    units = study.targets.units

    def can_test(*parts: np.ndarray) -> bool:
        return min(units.take(part).count for part in parts) >= LEAST_TO_TEST

    differs = {}
    if can_test(is_inside, ~is_inside):
        losses = study.targets.losses(model.corrected)
        differs["loss"] = means_differ(losses, units, is_inside, alpha)
        if study.cut_off is not None:
            differs["above_threshold"] = shares_differ(model.is_risky, units, is_inside, alpha)
    others = study.sample[~is_inside[study.sample]]
    if can_test(rows, others):
        rows = np.concatenate([rows, others])
        test = study.counted(rows), is_inside[rows]
        first = first_reasons(model.shap(rows))
        named = np.unique(first)
        differs["reasons"] = any(
            shares_differ(first == j, *test, alpha / len(named)) for j in named
        )
        if agreements := _agreements(study, rows):
            differs["pairs"] = means_differ(agreements["pairs"], *test, alpha)
            differs["first_reason"] = shares_differ(agreements["first_reason"], *test, alpha)
    return [figure for figure, is_different in differs.items() if is_different]
