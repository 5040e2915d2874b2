"""The effects that differ from those of other models: invented, reversed, faded or grown."""

from functools import partial

import numpy as np

from sklearn_pear._typing import State
from sklearn_pear.inspection._bands import Band
from sklearn_pear.report._explanations import MATTERS
from sklearn_pear.report._study import Candidate

# The limits below only choose which changed effects are large enough to list. A change becomes a
# finding if it is also larger than the effect's variation between refits.
# A column's share of all importance has jumped if it is three times as large and 5 points larger,
# or twice as large and 10 points larger. On a wide table, 1.5 mean shares replace the 5 points.
JUMP = 3
JUMP_SHARE = 0.05
JUMP_IN_MEAN_SHARES = 1.5
LARGE_JUMP_SHARE = 0.1
JUMP_IN_SIZE = 1.5  # the effect itself must grow too, since a share also grows when others fall
# A change counts from this share of the output's spread: about one point of a probability.
NOTICEABLE = 0.04
FAR = 4  # times that
# An effect is reversed if it is so in this many more of the rows, and by far in the worst of them,
# or if the mean curves have this correlation.
REVERSED_ROWS = 0.12
MIRRORED = -0.7
WIDE_SPAN = 0.25  # of the output's spread; a mean curve that spans less is mostly noise
# What is left of an effect that has faded. Other kinds of model differ more by themselves.
FADED = 0.5
FADED_AGAINST_RIVALS = 0.25
GROWN = 1.7
LEAST_ROWS_FOR_SHAP = 30  # with fewer, a column's size is taken from its partial dependence

_Changes = dict[int, State]  # the figures of each column that has changed, by its position


def changes_against(model: Candidate, references: list[Candidate], band: Band | None) -> State:
    """`references` is lambda 0 alone, or the rivals. A change must show against each of them."""
    focus = model.study.focus
    if len(references) == 1:
        faded, grown = _resized(model, references[0])
    else:
        own, *others = (each.effects.sizes[:, focus] for each in (model, *references))
        kept = np.max([_ratios(own, each) for each in others], axis=0)
        faded = {j: {"kept": kept[j]} for j in np.argsort(kept) if kept[j] < FADED_AGAINST_RIVALS}
        grown = {}
    for j, change in [*faded.items(), *grown.items()]:
        change["before"] = references[-1].effects.span(j, focus)
        change["after"] = model.effects.span(j, focus)

    def listed(by_column: _Changes) -> list[State]:
        names = model.study.names
        is_significant = partial(_is_beyond_chance, model, references, band)
        return [
            {"column": names[j], "is_significant": is_significant(j), **change}
            for j, change in by_column.items()
        ]

    return {
        "jumps": listed(_jumps(model, references)),
        "reversals": listed(_reversals(model, references)),
        "faded": listed(faded),
        "grown": listed(grown),
    }


def _is_beyond_chance(
    model: Candidate, references: list[Candidate], band: Band | None, j: int
) -> bool:
    """Whether the references' curves lie outside the model's 95% band, in the root mean square."""
    shares = model.study.probe.grids[j].shares
    if band is None or not len(shares):
        return False

    def curves(candidate: Candidate) -> np.ndarray:
        outputs = model.calibrations
        return np.array([candidate.effects.centred(j, output).mean(axis=1) for output in outputs])

    margin = np.array([band.margin(j, output, with_bias=False) for output in model.calibrations])
    distances = [np.sum(shares * (curves(model) - curves(each)) ** 2) for each in references]
    return bool(min(distances) > np.sum(shares * margin**2))


def _jumps(model: Candidate, references: list[Candidate]) -> _Changes:
    """The columns whose share of all importance has jumped."""
    after = model.effects.importance
    before = np.max([each.effects.importance for each in references], axis=0)
    least_gain = min(JUMP_SHARE, JUMP_IN_MEAN_SHARES / len(after))
    has_jumped = (after - before > least_gain) & (after > JUMP * before)
    has_jumped |= (after - before > LARGE_JUMP_SHARE) & (after > 2 * before)
    size_before = np.max([each.effects.sizes.sum(axis=1) for each in references], axis=0)
    has_jumped &= model.effects.sizes.sum(axis=1) > JUMP_IN_SIZE * size_before
    was, now = ((-each).argsort().argsort() + 1 for each in (before, after))
    return {
        j: {"before": before[j], "after": after[j], "rank_before": was[j], "rank_after": now[j]}
        for j in np.flatnonzero(has_jumped).tolist()
    }


def kept_and_grown(model: Candidate, lambda_zero: Candidate | None) -> State:
    """Of the columns that matter at lambda 0, the least and the most of its size that one has."""
    if lambda_zero is None or not _shap_sizes(lambda_zero).any():
        return dict.fromkeys(["kept", "kept_column", "grown", "grown_column"])
    ratios = _ratios(_shap_sizes(model), _shap_sizes(lambda_zero))
    least = ratios.argmin()
    most = np.where(np.isfinite(ratios), ratios, -1).argmax()
    return {
        "kept": ratios[least],
        "kept_column": model.study.names[least],
        "grown": ratios[most],
        "grown_column": model.study.names[most],
    }


def _shap_sizes(model: Candidate) -> np.ndarray:
    return np.sqrt(np.mean(model.shap(model.study.sample) ** 2, axis=0))


def _ratios(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Infinite for a column that does not matter. On a very wide table the largest does."""
    matters = (before >= min(MATTERS * before.sum(), before.max())) & (before > 0)
    return np.divide(after, before, out=np.full(len(before), np.inf), where=matters)


def _resized(model: Candidate, lambda_zero: Candidate) -> tuple[_Changes, _Changes]:
    """The columns that have faded, and that have grown, in size or in their mean curve's span."""
    focus = model.study.focus
    both = model, lambda_zero
    after, before = (_shap_sizes(each) for each in both)
    if len(model.study.sample) < LEAST_ROWS_FOR_SHAP:
        after, before = (each.effects.sizes[:, focus] for each in both)
    spans = np.array([[each.effects.span(j, focus) for j in range(len(after))] for each in both])
    is_wide = spans[1] > WIDE_SPAN * lambda_zero.effects.spread[focus]
    by_span = np.divide(spans[0], spans[1], out=np.ones(len(after)), where=is_wide)

    kept = _ratios(after, before)
    kept = np.where(kept < FADED, kept, by_span)
    # The size of a column that hardly matters doubles by chance.
    has_gained = (after - before > MATTERS * before.sum()) & (before > 0)
    grown = np.divide(after, before, out=np.zeros(len(before)), where=has_gained)
    grown = np.where(grown >= GROWN, grown, by_span)
    return (
        {j: {"kept": kept[j]} for j in np.argsort(kept) if kept[j] < FADED},
        {j: {"grown": grown[j]} for j in np.argsort(-grown) if grown[j] >= GROWN},
    )


def _reversals(model: Candidate, references: list[Candidate]) -> _Changes:
    """The columns whose effect is reversed, each with an output and the share of the rows."""
    effects = [each.effects for each in (model, *references)]
    found: _Changes = {}
    for j, grid in enumerate(model.study.probe.grids):
        spans = {output: effects[1].span(j, output) for output in model.calibrations}
        for output, span in spans.items():
            # Of many classes, those that a column moves little only make room for the others.
            if len(grid.points) < 2 or span < max(spans.values()) / 2:
                continue
            step = NOTICEABLE * effects[1].spread[output]
            curves = np.array([each.curves[j][..., output] / step for each in effects])
            if grid.is_category:
                # From the level that lowers the output most to the one that raises it most.
                curves = curves[:, curves[1].mean(axis=1).argsort()[[0, -1]]]
            share = _share_against_direction(curves) or _share_mirrored(curves)
            if share:
                found.setdefault(j, {"output": output, "share": share})
    return found


def _share_against_direction(curves: np.ndarray) -> float:
    """The share of the rows in which the effect runs against the references' clear direction.

    It is 0 unless the effect is reversed. `curves` has the shape (the model and then the
    references, grid points, rows), in units of a noticeable change.
    """
    are_rivals = len(curves) > 2
    curves = curves * np.sign((curves[1, -1] - curves[1, 0]).mean())
    rises = curves[:, -1] - curves[:, 0]
    # Other kinds of model may share a small effect out differently between related columns.
    if rises[1:].mean(axis=1).min() < (FAR if are_rivals else FAR / 2):
        return 0.0
    falls = (np.maximum.accumulate(curves, axis=1) - curves).max(axis=1)
    share, *shares_before = (falls > 1).mean(axis=1)
    share_before = max(shares_before)
    if are_rivals and np.mean(rises[0] < -FAR / 2) > 0.5:
        share_before = 0.0  # boosting's steps go both ways, so against it the ends decide
    was_clear = share_before <= REVERSED_ROWS
    is_common = share - share_before >= REVERSED_ROWS
    is_far = np.quantile(falls[0], 0.95) >= FAR
    return float(share) if was_clear and is_common and is_far else 0.0


def _share_mirrored(curves: np.ndarray) -> float:
    """The same for an effect that has no one direction, such as a hump or a rough slope."""
    means = curves.mean(axis=2)
    if np.ptp(means, axis=1).min() < FAR or np.corrcoef(means)[0, 1:].max() > MIRRORED:
        return 0.0
    return float(np.mean((means[1] - means[1].mean()) @ curves[0] < 0))
