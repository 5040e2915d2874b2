"""Makes a new network equal the additive model, so that its layers learn only what that misses."""

from collections.abc import Iterator

import numpy as np
import torch

from sklearn_pear._teaching._additive import Additive
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network

# An input whose first curve cannot hold its effect gets curves for it, one for each score.
MOST_INPUTS = 64
MOST_CURVES = 4  # of a free input; more scores share them
LEAST_MISS = 1e-5  # of the variance of all the effects


@torch.no_grad()
def start_additive(network: Network, additive: Additive, sample: np.ndarray) -> Network:
    """`sample` holds encoded rows, among which each input takes its least and largest value."""
    effects = [additive.effect(*each) for each in enumerate(sample.T)]
    units = _embed(network, additive, sample)
    fits = [_fit_line(unit, effect) for unit, effect in zip(units.T, effects, strict=False)]
    slopes = np.array([slope for slope, _ in fits])
    if network.curves is not None:
        misses = np.array([miss for _, miss in fits])
        least = LEAST_MISS * sum(effect.var(axis=0).sum() for effect in effects)
        worst = [each for each in np.argsort(-misses)[:MOST_INPUTS] if misses[each] > least]
        chosen = sorted(set(worst) & set(additive.knots))
        found = list(_effect_curves(network, network.curves, additive, chosen, effects))
        if found:
            rows, heights, loadings = map(np.array, zip(*found, strict=True))
            slopes[chosen] = 0
            slopes = np.vstack([slopes, loadings])
            network = network.with_path_curves(network.curves.with_first_extras(rows, heights))
            units = _embed(network, additive, sample)
    mean = additive.intercept + sum(effect.mean(axis=0) for effect in effects)
    intercept = mean - units[:, : len(slopes)].mean(axis=0) @ slopes
    by_output = additive.objective.by_output
    network.start_linear(by_output(slopes).T, by_output(intercept[None])[0])
    return network


def _embed(network: Network, additive: Additive, sample: np.ndarray) -> np.ndarray:
    """A chunk at a time, since the curves hold several copies of what they are given."""
    chunks = (torch.from_numpy(sample[rows]) for rows in additive.encoder.chunks(len(sample)))
    return np.vstack([network.embed(chunk).numpy() for chunk in chunks])


def _fit_line(unit: np.ndarray, effect: np.ndarray) -> tuple[np.ndarray, float]:
    """The least-squares slopes, and the variance that they leave."""
    centred = unit - unit.mean()
    slopes = centred @ effect / (centred @ centred) if np.ptp(unit) else np.zeros(effect.shape[1])
    return slopes, float((effect - np.outer(centred, slopes)).var(axis=0).sum())


def _effect_curves(
    network: Network,
    curves: Curves,
    additive: Additive,
    chosen: list[int],
    effects: list[np.ndarray],
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each curve: its row of knots, its heights at a spread of 1, and its weight by score."""
    for position in chosen:
        row = curves.columns.tolist().index(position)
        mean = effects[position].mean(axis=0)
        centred = effects[position] - mean
        heights = additive.effect(position, curves.knots[row].double().numpy()) - mean
        sign = 0 if network.signs is None else network.signs[position]
        if sign:
            directions = sign * np.eye(len(mean))  # a constrained curve must rise
        else:
            directions = np.linalg.svd(centred, full_matrices=False).Vh[:MOST_CURVES]
        spreads = (centred @ directions.T).std(axis=0)
        for direction, spread in zip(directions, spreads, strict=True):
            if spread**2 > LEAST_MISS * spreads.max() ** 2:
                curve = heights @ direction / spread
                yield row, np.maximum.accumulate(curve) if sign else curve, spread * direction
