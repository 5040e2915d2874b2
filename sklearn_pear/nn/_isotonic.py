"""Finds the blocks that an increasing isotonic regression pools, for all rows at once."""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor


def block_starts(values: Tensor) -> Tensor:
    """For (rows, n) values, whether each position opens a block."""
    fitted = fit_end_to_end(values) if values.device.type == "cpu" else fit_by_merging(values)
    starts = torch.ones_like(values, dtype=torch.bool)
    starts[:, 1:] = fitted[:, 1:] > fitted[:, :-1]
    return starts


def fit_end_to_end(values: Tensor) -> Tensor:
    """The fit, up to a constant per row, from one linear-time call to SciPy."""
    rows = values.numpy().astype(np.float64)
    # Each row is lifted above the one before, so that no block crosses rows.
    heights = np.ptp(rows, axis=1) + 1
    rows += (heights.cumsum() - heights - rows.min(axis=1))[:, None]
    return torch.from_numpy(isotonic_regression(rows.ravel()).x.reshape(rows.shape))


def fit_by_merging(values: Tensor) -> Tensor:
    """The fit in log2(n) rounds of tensor operations, none of which waits for the device.

    Two fitted halves merge by capping the left and lifting the right to a common level, at
    which what the left gives up equals what the right gains.
    """
    n_rows, n = values.shape
    padded = 1 << (n - 1).bit_length()
    above = values.amax(dim=1, keepdim=True) + 1
    fitted = torch.cat([values, above.expand(-1, padded - n)], dim=1)
    for half in (2**level for level in range(padded.bit_length() - 1)):
        pairs = fitted.reshape(n_rows, -1, 2, half)
        left, right = pairs.unbind(dim=2)
        # Each value is a candidate level; find those below the true one.
        level, origin = pairs.flatten(2).sort(dim=2)
        is_left = (origin < half).to(values.dtype)
        count = half + (1 - 2 * is_left).cumsum(dim=2)
        total = left.sum(dim=2, keepdim=True) + (level * (1 - 2 * is_left)).cumsum(dim=2)
        last_below = ((total > count * level).sum(dim=2, keepdim=True) - 1).clamp(min=0)
        common = total.gather(2, last_below) / count.gather(2, last_below).clamp(min=1)
        merged = torch.cat([left.minimum(common), right.maximum(common)], dim=2)
        fitted = torch.where(left[..., -1:] > right[..., :1], merged, pairs.flatten(2))
    return fitted.reshape(n_rows, padded)[:, :n]
