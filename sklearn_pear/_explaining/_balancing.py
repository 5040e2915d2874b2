"""The background for a score or a report: a few rows that stand for many.

A random sample of 100 rows can have a flag in 22% or in 38% of them. As SHAP's background, it moves
that column's contribution in every row at once, and with it the first reason of many. So the sample
is balanced (Deville and Tille, 2004): its means of what matters are those of all rows.
"""

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._threads import one_thread
from sklearn_pear._typing import Model

LIME_ROWS = 2000  # a quartile is then good to 1% of the rows
SHAP_ROWS = 100  # as many as the shap package keeps
# The effect of each cell is measured against a few anchor rows: fewer, the more rows there are.
MOST_ANCHORS = 4
ANCHORED_ROWS = 2 * LIME_ROWS
N_PASSES = 4  # over the sample, in each of which every row may be exchanged once
# For each exchange. The best of all rows would often be an outlier.
N_CANDIDATES = 32


def sample_background(
    estimator: Model, rows: Rows, seed: int, output: str = "probability", space: str = "input"
) -> Background:
    """A sample of the weighted rows for LIME, and a smaller one for SHAP that suits this model."""
    positions = sample_rows(len(rows), LIME_ROWS, derive_seed(seed, 10), rows.relative_weights)
    sample = take_rows(rows.X, positions)
    if len(positions) <= SHAP_ROWS:
        return Background(sample, np.arange(len(positions)))
    subject = prepare(estimator, take_rows(sample, slice(1)), output, sample, space)
    return Background(sample, balanced_positions(subject, seed))


def balanced_positions(subject: ExplanationSubject, seed: int) -> np.ndarray:
    """Of at most `SHAP_ROWS` rows of the subject's background, which stand for all of it."""
    n_rows = len(subject.reference.background_rows)
    if n_rows <= SHAP_ROWS:
        return np.arange(n_rows)
    rng = np.random.default_rng(derive_seed(seed, 11))
    with torch.no_grad(), cpu_by_default(), one_thread():
        return balanced_sample(_cell_effects(subject, rng), SHAP_ROWS, rng)


def balanced_sample(features: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of `size` rows whose mean `features` are near those of all. A row may recur."""
    spreads = features.std(axis=0)
    varies = spreads > 1e-9 * spreads.max()
    standard = (features - features.mean(axis=0))[:, varies] / spreads[varies]
    chosen = rng.choice(len(features), size, replace=False)
    miss = standard[chosen].sum(axis=0)
    for place in np.tile(np.arange(size), N_PASSES):
        candidates = np.append(chosen[place], rng.integers(len(features), size=N_CANDIDATES))
        misses = miss - standard[chosen[place]] + standard[candidates]
        best = np.square(misses).sum(axis=1).argmin()
        chosen[place] = candidates[best]
        miss = misses[best]
    return np.sort(chosen)


def _cell_effects(subject: ExplanationSubject, rng: np.random.Generator) -> np.ndarray:
    """For each background row: its outputs, and a rough Shapley value for each of its cells.

    That value is the cell's effect in an anchor row, plus the effect of its absence in its own row.
    """
    reference = subject.reference
    rows = subject.model.embed(reference.background)
    own = subject.all_outputs(rows)
    n_anchors = max(1, min(MOST_ANCHORS, ANCHORED_ROWS // len(rows)))
    # Anchors at evenly spaced ranks of the last output, so that both low and high ones count.
    ranks = (np.arange(n_anchors) + rng.random()) / n_anchors * len(rows)
    anchors = rows[own[:, -1].argsort()[ranks.astype(int).tolist()], None]
    column_of_unit = subject.model.to_units(reference.column)

    def mean_outputs(is_kept: Tensor) -> Tensor:
        points = torch.where(is_kept, rows, anchors).flatten(0, 1)
        return subject.all_outputs(points).unflatten(0, (n_anchors, -1)).mean(dim=0)

    effects = [own, own.square()]
    for j in range(reference.n_columns):
        is_cell = column_of_unit == j
        effects.append(mean_outputs(is_cell) + own - mean_outputs(~is_cell))
    return torch.cat(effects, dim=1).cpu().double().numpy()
