"""Finds effects that a model has and a sounder one lacks: invented, reversed or faded ones."""

from typing import Any

import numpy as np

from sklearn_pear.report._effects import Effects

# An importance has jumped if it is this many times as large, and by a share worth noticing.
JUMP = 3
# A change counts from this share of the output's spread: about one point of a probability.
NOTICEABLE = 0.04
# An effect is reversed if it is so in this many more of the rows, and by far in the worst of them.
REVERSED_ROWS, FAR = 0.12, 4
# An effect can fade if it spanned this share of the output's spread.
FADED = 0.25


def jumps(model: Effects, references: list[Effects], names: list[str]) -> list[dict[str, Any]]:
    before = np.max([each.importance for each in references], axis=0)
    gained = model.importance - before > min(0.05, 1.5 / len(names))
    ranks = [(-each).argsort().argsort() + 1 for each in (before, model.importance)]
    return [
        {
            "column": names[j],
            "before": before[j],
            "after": model.importance[j],
            "rank_before": ranks[0][j],
            "rank_after": ranks[1][j],
        }
        for j in np.flatnonzero(gained & (model.importance > JUMP * before))
    ]


def fades(model: Effects, plain: Effects, names: list[str], output: int) -> list[dict[str, Any]]:
    """Columns whose mean effect was clear at lambda 0, and is nearly gone."""
    found = []
    for j, name in enumerate(names):
        if len(model.curves[j]) > 1:
            after, before = (
                np.ptp(each.curves[j][..., output].mean(axis=1)) for each in (model, plain)
            )
            if before > FADED * plain.spread[output] and before > JUMP * after:
                found.append({"column": name, "before": before, "after": after})
    return found


def reversals(
    model: Effects,
    references: list[Effects],
    names: list[str],
    categorical: set[int],
    outputs: list[int],
) -> list[dict[str, Any]]:
    found = []
    for j, name in enumerate(names):
        for output in outputs if len(model.curves[j]) > 1 else ():
            step = NOTICEABLE * references[0].spread[output]
            own, *others = (each.curves[j][..., output] / step for each in (model, *references))
            if j in categorical:  # from the level that lowers the output most to the opposite one
                ends = others[0].mean(axis=1).argsort()[[0, -1]]
                own, others = own[ends], [each[ends] for each in others]
            if reversal := _reversal(own, others):
                found.append({"column": name, "output": output, **reversal})
                break
    return found


def _reversal(own: np.ndarray, others: list[np.ndarray]) -> dict[str, Any] | None:
    """Curves are (grid points, rows), in units of a noticeable change."""
    changes = np.array([(each[-1] - each[0]).mean() for each in others])
    direction = np.sign(changes[0])
    if (direction * changes).min() < FAR / 2:
        return None
    falls, *before = (_largest_fall(direction * each) for each in (own, *others))
    share, share_before = np.mean(falls > 1), max(np.mean(each > 1) for each in before)
    if len(others) > 1 and np.mean(direction * (own[-1] - own[0]) < -FAR / 2) > 0.5:
        share_before *= 0  # boosting's steps go both ways, so against it the ends decide
    if (
        share_before > REVERSED_ROWS
        or share - share_before < REVERSED_ROWS
        or np.quantile(falls, 0.95) < FAR
    ):
        return None
    return {"share": share, "share_before": share_before}


def _largest_fall(curves: np.ndarray) -> np.ndarray:
    return (np.maximum.accumulate(curves) - curves).max(axis=0)
