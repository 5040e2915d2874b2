"""Cuts a column's main effect into bands that add up to it, each of which can get its own factor.

An effect has the shape (points of its grid, components), and its bands are on a third axis.
"""

import numpy as np

from sklearn_pear.nn._partial_dependence import Grid

N_BANDS = 8  # each holds about as many rows; finer ones would fit the noise of a few
ROUNDING = 1e-5  # of an effect's size


def cut_by_height(effect: np.ndarray, grid: Grid) -> np.ndarray:
    """Half of the bands lie above the effect's mean, and half below.

    With positive factors the new effect is a rising function of the old one, whose slopes are the
    factors. So the difference between any two of the column's values keeps its sign, and is scaled
    by something between the least factor and the largest. Stretches of the column's own values
    would not give that, since they can turn a curve that rises and falls into a trend.
    """
    heights = np.stack([-effect, effect], axis=2).clip(min=0)  # (points, components, sides)
    weights = grid.shares[:, None, None] * (heights > 0) + 1e-12
    levels = np.linspace(0, 1, N_BANDS // 2 + 1)[1:-1]
    borders = np.quantile(heights, levels, axis=0, weights=weights, method="inverted_cdf")
    below_borders = np.minimum(heights[..., None], np.moveaxis(borders, 0, -1))
    bands = np.diff(below_borders, prepend=0, append=heights[..., None])
    return (bands * np.array([[-1], [1]])).reshape(*effect.shape, N_BANDS)


def cut_by_value(effect: np.ndarray, grid: Grid) -> np.ndarray:
    """For an effect on several classes, which has no single height.

    A category's commonest levels are a band each, and the others share the last. A number's bands
    are the rises of its curve along each of a few stretches, and the last one sets a missing
    value apart.
    """
    one_hot = np.eye(N_BANDS)
    n_knots = len(grid.knots)
    if not n_knots:
        rank = np.argsort(np.argsort(-grid.shares, kind="stable"))
        return effect[..., None] * one_hot[rank.clip(max=N_BANDS - 1), None]
    shares = grid.shares[:n_knots] + 1e-12
    shares /= shares.sum()
    stretch = ((N_BANDS - 1) * shares.cumsum()[:-1]).astype(int).clip(max=N_BANDS - 2)
    rises = np.diff(effect[:n_knots], axis=0)[..., None] * one_hot[stretch, None]
    bands = np.zeros((*effect.shape, N_BANDS))
    bands[1:n_knots] = rises.cumsum(axis=0)
    bands[:n_knots] -= np.tensordot(shares, bands[:n_knots], axes=1)
    bands[..., -1] = effect - bands.sum(axis=2)
    return bands


def keeping_the_mean(bands: np.ndarray, grid: Grid, is_tied: bool) -> np.ndarray:
    """The projections (components, bands, bands) onto changes of the factors that move no mean.

    A moved mean could leave a category on its other side. Components that are tied share their
    factors, and so one projection.
    """
    means = grid.mean(bands)[None] if is_tied else grid.mean(bands)[:, None]
    sizes = grid.mean(abs(bands)).reshape(len(means), -1).sum(axis=1)
    _, singular, directions = np.linalg.svd(means, full_matrices=False)
    directions = directions * (singular > ROUNDING * sizes[:, None])[..., None]
    return np.eye(N_BANDS) - directions.mT @ directions
