"""Finds effects that a model has and a sounder one lacks: invented, grown, reversed or faded."""

from typing import Any

import numpy as np

from sklearn_pear.inspection._effects import Effects
from sklearn_pear.report._study import Contender

# An importance has jumped if it is this many times as large, and by a share worth noticing.
JUMP = 3
JUMP_SHARE = 0.05
JUMP_IN_MEAN_SHARES = 1.5  # on a wide table, where every share is small
# Or if it is twice as large, by this much.
LARGE_JUMP_SHARE = 0.1
GROWN = 1.5  # times the size of its moves
# A change counts from this share of the output's spread: about one point of a probability.
NOTICEABLE = 0.04
# An effect is reversed if it is so in this many more of the rows, and by far in the worst of them.
REVERSED_ROWS = 0.12
FAR = 4
# Or if the mean curves mirror each other this closely, as a correlation.
MIRRORED = -0.7
# A column matters from this share of all columns' sizes, or where its mean effect spans this
# share of the output's spread.
MATTERS = 0.03
WIDE_SPAN = 0.25
# What is left of an effect that has faded. Other kinds of model differ more by themselves.
FADED = 0.5
FADED_AGAINST_RIVALS = 0.25
LEAST_ROWS_FOR_SHAP = 30
NEARLY_DOUBLED = 1.7


def jumps(model: Contender, references: list[Contender]) -> list[dict[str, Any]]:
    names = model.study.names
    after = model.effects.importance
    before = np.max([each.effects.importance for each in references], axis=0)
    least_gain = min(JUMP_SHARE, JUMP_IN_MEAN_SHARES / len(names))
    has_jumped = (after - before > least_gain) & (after > JUMP * before)
    has_jumped |= (after - before > LARGE_JUMP_SHARE) & (after > 2 * before)
    # A share also grows where another column's effect is lost.
    size_before = np.max([each.effects.sizes.sum(axis=1) for each in references], axis=0)
    has_jumped &= model.effects.sizes.sum(axis=1) > GROWN * size_before
    return [
        {
            "column": names[j],
            "before": before[j],
            "after": after[j],
            "rank_before": _ranks(before)[j],
            "rank_after": _ranks(after)[j],
        }
        for j in np.flatnonzero(has_jumped)
    ]


def _ranks(importance: np.ndarray) -> np.ndarray:
    return (-importance).argsort().argsort() + 1


def kept_and_grown(model: Contender, plain: Contender | None) -> dict[str, Any]:
    """Of the columns that matter at lambda 0, the least and the most of its size that one has."""
    if plain is None or not plain.sizes.any():
        return dict.fromkeys(["kept", "kept_column", "grown", "grown_column"])
    ratios = _ratios(model.sizes, plain.sizes)
    least = ratios.argmin()
    most = np.where(np.isfinite(ratios), ratios, -1).argmax()
    return {
        "kept": ratios[least],
        "kept_column": model.study.names[least],
        "grown": ratios[most],
        "grown_column": model.study.names[most],
    }


def _ratios(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Infinite for a column that does not matter. On a very wide table the largest does."""
    matters = (before >= min(MATTERS * before.sum(), before.max())) & (before > 0)
    return np.divide(after, before, out=np.full(len(before), np.inf), where=matters)


def fades(model: Contender, plain: Contender) -> list[dict[str, Any]]:
    """Columns that have lost half of their size at lambda 0, or of their mean effect."""
    by_size = _ratios(_sizes(model), _sizes(plain))
    by_span = _span_ratios(model.effects, plain.effects, model.study.truth.focus)
    return _faded(model, plain, np.where(by_size < FADED, by_size, by_span), FADED)


def growths(model: Contender, plain: Contender) -> list[dict[str, Any]]:
    """Columns whose size at lambda 0, or whose mean effect, has nearly doubled or more."""
    focus = model.study.truth.focus
    after = _sizes(model)
    before = _sizes(plain)
    # The size of a column that hardly matters doubles by chance.
    has_gained = (after - before > MATTERS * before.sum()) & (before > 0)
    by_size = np.divide(after, before, out=np.zeros(len(before)), where=has_gained)
    by_span = np.nan_to_num(_span_ratios(model.effects, plain.effects, focus), posinf=0)
    grown = np.where(by_size >= NEARLY_DOUBLED, by_size, by_span)
    return [
        _spans(model, plain, j) | {"grown": grown[j]}
        for j in np.argsort(-grown, kind="stable").tolist()
        if grown[j] >= NEARLY_DOUBLED
    ]


def _sizes(model: Contender) -> np.ndarray:
    study = model.study
    if len(study.random) >= LEAST_ROWS_FOR_SHAP:
        return model.sizes
    return model.effects.sizes[:, study.truth.focus]


def fades_against_rivals(model: Contender, rivals: list[Contender]) -> list[dict[str, Any]]:
    """Columns that every rival relies on, and the model hardly does."""
    focus = model.study.truth.focus
    own = model.effects.sizes[:, focus]
    left = np.max([_ratios(own, each.effects.sizes[:, focus]) for each in rivals], axis=0)
    return _faded(model, rivals[-1], left, FADED_AGAINST_RIVALS)


def _span_ratios(model: Effects, plain: Effects, output: int) -> np.ndarray:
    columns = range(len(model.probe.grids))
    after = np.array([model.span(j, output) for j in columns])
    before = np.array([plain.span(j, output) for j in columns])
    is_wide = before > WIDE_SPAN * plain.spread[output]
    return np.divide(after, before, out=np.full(len(before), np.inf), where=is_wide)


def _faded(
    model: Contender, reference: Contender, left: np.ndarray, limit: float
) -> list[dict[str, Any]]:
    return [
        _spans(model, reference, j) | {"kept": left[j]}
        for j in np.argsort(left, kind="stable").tolist()
        if left[j] < limit
    ]


def _spans(model: Contender, reference: Contender, j: int) -> dict[str, Any]:
    focus = model.study.truth.focus
    return {
        "column": model.study.names[j],
        "before": reference.effects.span(j, focus),
        "after": model.effects.span(j, focus),
    }


def reversals(model: Contender, references: list[Contender]) -> list[dict[str, Any]]:
    study = model.study
    effects = [each.effects for each in (model, *references)]
    found = []
    for j, name in enumerate(study.names):
        if len(study.probe.grids[j].points) < 2:
            continue
        for output in _outputs_moved(references[0], j):
            step = NOTICEABLE * references[0].effects.spread[output]
            own, *others = (each.curves[j][..., output] / step for each in effects)
            if study.probe.grids[j].is_category:
                # From the level that lowers the output most to the one that raises it most.
                ends = others[0].mean(axis=1).argsort()[[0, -1]]
                own = own[ends]
                others = [each[ends] for each in others]
            if reversal := _reversal(own, others) or _mirrored(own, others):
                found.append({"column": name, "output": output, **reversal})
                break
    return found


def _outputs_moved(reference: Contender, j: int) -> list[int]:
    """Of many classes, those that a column moves most. The others only make room for them."""
    truth = reference.study.truth
    if not truth.has_many_classes:
        return [truth.focus]
    outputs = range(len(reference.effects.spread))
    spans = np.array([reference.effects.span(j, output) for output in outputs])
    return np.flatnonzero(spans >= spans.max() / 2).tolist()


def _reversal(own: np.ndarray, others: list[np.ndarray]) -> dict[str, Any] | None:
    """Curves are (grid points, rows), in units of a noticeable change."""
    changes = np.array([(each[-1] - each[0]).mean() for each in others])
    direction = np.sign(changes[0])
    # Other kinds of model may share a small effect out differently between related columns.
    least_change = FAR if len(others) > 1 else FAR / 2
    if (direction * changes).min() < least_change:
        return None
    falls = _largest_fall(direction * own)
    share = np.mean(falls > 1)
    share_before = max(float(np.mean(_largest_fall(direction * each) > 1)) for each in others)
    if len(others) > 1 and np.mean(direction * (own[-1] - own[0]) < -FAR / 2) > 0.5:
        share_before = 0.0  # boosting's steps go both ways, so against it the ends decide
    was_clear = share_before <= REVERSED_ROWS
    is_common = share - share_before >= REVERSED_ROWS
    is_far = np.quantile(falls, 0.95) >= FAR
    if was_clear and is_common and is_far:
        return {"share": share, "share_before": share_before}
    return None


def _largest_fall(curves: np.ndarray) -> np.ndarray:
    return (np.maximum.accumulate(curves) - curves).max(axis=0)


def _mirrored(own: np.ndarray, others: list[np.ndarray]) -> dict[str, Any] | None:
    """The reversal of an effect that has no one direction, such as a hump or a rough slope."""
    curves = [each.mean(axis=1) for each in (own, *others)]
    if min(np.ptp(curve) for curve in curves) < FAR:
        return None
    if np.corrcoef(curves)[0, 1:].max() > MIRRORED:
        return None
    shape = curves[1] - curves[1].mean()
    return {"share": np.mean(shape @ own < 0), "share_before": np.mean(shape @ others[0] < 0)}
