"""The consensus term for one pair of attributions: its definition, and a faster equal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_pear.explainers._model import Array
from sklearn_pear.nn._soft_rank import soft_rank

# Below this a row counts as all zero: dividing by it would overflow the gradient.
DEAD_ROW = 1e-20
# Keeps the correlation of a constant row at 0. Rows are of order 1 by then.
FLAT_ROW = 1e-8


def plain_disagreement(
    pair: Tensor, mu: float, strength: float, floor: float | None, knee: float | None = None
) -> Tensor:
    """From attributions (2, rows, columns) to the consensus term of each row.

    Magnitudes are ranked on a log scale, down to `floor` times the row's mean. Hard ranks are the
    same either way, but on a linear scale one huge attribution blurs all the others into a tie, and
    a network learns to do just that. A `floor` of None ranks the raw magnitudes.
    """
    unit = pair / row_sizes(pair)
    magnitudes = pair.abs() if floor is None else (unit.abs() + floor).log()
    ranks = soft_rank(magnitudes, strength)
    rank_term, _ = _root((1 - _pearson(ranks)) / 2, knee)
    return mu * rank_term + (1 - mu) * (1 - _pearson(unit)) / 2


def disagreement(
    pair: Tensor, mu: float, strength: float, floor: float | None, knee: float | None = None
) -> Tensor:
    """`plain_disagreement`; on the CPU, with its gradient written out in NumPy.

    At these sizes the time is overhead per operation, of which NumPy has far less.
    """
    compute = _Disagreement.apply if pair.device.type == "cpu" else plain_disagreement
    return compute(pair, mu, strength, floor, knee)


def _root(term: Array, knee: float | None) -> tuple[Array, Array | float]:
    """A root that keeps 0 and 1 in place and is straight below `knee`; and its derivative.

    The share of pairs out of order grows as the root of 1 - correlation, so without this the loss
    stops pulling long before the ranks agree.
    """
    if knee is None:
        return term, 1.0
    root = (term + knee) ** 0.5
    span = (1 + knee) ** 0.5 - knee**0.5
    return (root - knee**0.5) / span, 0.5 / (root * span)


def row_sizes(pair: Tensor) -> Tensor:
    """Each row's mean magnitude."""
    size = pair.abs().mean(dim=2, keepdim=True)
    return torch.where(size <= DEAD_ROW, torch.inf, size)


def _pearson(pair: Tensor) -> Tensor:
    centred = pair - pair.mean(dim=2, keepdim=True)
    a, b = centred * (centred.square().sum(dim=2, keepdim=True) + FLAT_ROW).rsqrt()
    return (a * b).sum(dim=1)


class _Disagreement(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pair: Tensor, *options: Any) -> Tensor:
        # NaN from a diverging network passes through quietly; the fit reports it.
        with np.errstate(invalid="ignore", over="ignore"):
            values = pair.detach().double().numpy()
            by_row, gradient = _value_and_gradient(values, *options)
        ctx.gradient = torch.from_numpy(gradient).to(pair.dtype)
        return torch.from_numpy(by_row).to(pair.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.gradient * upstream[:, None], None, None, None, None


def _value_and_gradient(
    pair: np.ndarray, mu: float, strength: float, floor: float | None, knee: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """`plain_disagreement` of each row, and its gradient in `pair`, (2, rows, columns)."""
    d = pair.shape[2]
    raw = np.abs(pair)
    sign = np.sign(pair)
    size = _row_sum(raw) / d
    size[size <= DEAD_ROW] = np.inf
    unit = pair / size
    normalize = floor is not None
    shifted = raw if floor is None else raw / size + floor
    ranks, pull_back = _soft_rank((np.log(shifted) if normalize else raw) / strength)

    # Both correlations at once: (term, side, rows, columns).
    both = np.stack([ranks - (d + 1) / 2, unit - _row_sum(unit) / d])
    inverse_norm = (_row_sum(both * both) + FLAT_ROW) ** -0.5
    both *= inverse_norm
    correlation = _row_sum(both[:, :1] * both[:, 1:])
    by_rank, by_unit = (both[:, ::-1] - correlation * both) * inverse_norm

    spearman, pearson = correlation[:, 0, :, 0]
    rank_term, by_term = _root((1 - spearman[:, None]) / 2, knee)
    by_magnitude = pull_back(by_rank * by_term) * sign * (-mu / (2 * strength))
    by_unit *= (mu - 1) / 2
    if normalize:
        by_unit += by_magnitude / shifted
    gradient = (by_unit - _row_sum(by_unit * unit) / d * sign) / size
    by_row = mu * rank_term[:, 0] + (1 - mu) * (1 - pearson) / 2
    return by_row, gradient if normalize else gradient + by_magnitude


def _soft_rank(values: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """`soft_rank` at strength 1, and the product with its Jacobian."""
    d = values.shape[-1]
    order = (values.reshape(-1, d).argsort() + np.arange(0, values.size, d)[:, None]).ravel()
    ordered = values.ravel()[order]
    gaps = np.full(values.size, float(d))
    gaps[1:] = np.fmin(ordered[1:] - ordered[:-1], d)
    gaps[::d] = d + 1  # wide enough to keep each row apart from the one before
    surplus = (gaps - 1).cumsum()
    fit = isotonic_regression(surplus)
    starts = fit.blocks[:-1]
    sizes = fit.blocks[1:] - starts

    def unsort(flat: np.ndarray) -> np.ndarray:
        result = np.empty(values.size)
        result[order] = flat.ravel()
        return result.reshape(values.shape)

    def pull_back(upstream: np.ndarray) -> np.ndarray:
        flat = upstream.ravel()[order]
        return unsort(flat - (np.add.reduceat(flat, starts) / sizes).repeat(sizes))

    return unsort((surplus - fit.x).reshape(-1, d) + np.arange(1, d + 1)), pull_back


def _row_sum(values: np.ndarray) -> np.ndarray:
    # Several times as fast as sum(axis=-1) on short rows.
    return np.einsum("...i->...", values)[..., None]
