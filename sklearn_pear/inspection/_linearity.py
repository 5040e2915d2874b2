"""How nearly linear is the model between data points? The paper's section 4.5."""

from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from tqdm import tqdm

from sklearn_pear._checks import Seed, check_count, check_option, make_seed
from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._tables._containers import count_rows, take_rows
from sklearn_pear._tables._layout import Role

GRID_STEPS = 10


def linearity_error(
    estimator: Any,
    X: Any,
    *,
    n_planes: int = 200,
    relative: bool = False,
    target: Any = None,
    output: str | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> float:
    """Measure the error of a linear fit to the output on planes through three data points.

    Each plane is an even grid of 66 points on the triangle between three random rows. What cannot
    be interpolated (a category, a missing value) keeps the first row's value.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`explain` takes.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        At least three rows to draw the corners from.
    n_planes : int, default=200
        How many planes.
    relative : bool, default=False
        Divide by the output's mean absolute deviation on the planes, so that a model does not
        count as more linear merely because its output is smaller.
    target : label, default=None
        As in :func:`~sklearn_pear.explain`, for each plane's first row. "all" averages over the
        classes or outputs, and so does None for a regressor.
    output : {"log_odds", "probability", "logit", "prediction", "log"}, default=None
        What is fitted. None is a regressor's prediction or a classifier's log-odds, in which a
        logistic regression is linear.
    space : {"input", "network"}, default="input"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the sampling.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    float
        The mean absolute residual of a least-squares fit on each plane: 0 for a linear model.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_pear.inspection import linearity_error
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(linearity_error(Ridge().fit(X, y), X), 9)
    0.0
    """
    check_count("n_planes", n_planes)
    check_option("relative", relative, (False, True))
    if np.ndim(target):
        raise ValueError(f"target must be one label for all planes; got {target!r}.")
    if count_rows(X) < 3:
        raise ValueError(f"A plane needs 3 rows; got {count_rows(X)}.")
    rng = np.random.default_rng(make_seed(random_state))
    corners = np.concatenate([rng.choice(count_rows(X), 3, replace=False) for _ in range(n_planes)])
    rows = take_rows(X, corners)
    if output is None:
        output = "log_odds" if is_classifier(estimator) else "prediction"
    subject = prepare(estimator, rows, output, Background(rows, size=0), space)
    reference = subject.reference
    n = GRID_STEPS
    grid = np.array([(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)]) / n
    residual_maker = np.eye(len(grid)) - grid @ np.linalg.pinv(grid)

    outputs = []
    for targets in subject.all_targets(target):
        for start in tqdm(range(0, len(corners), 3), unit="plane", disable=not verbose):
            triangle = subject.encode(slice(start, start + 3))
            missing = (triangle.isnan() | reference.is_missing(triangle)).any(dim=0)
            moves = reference.has(Role.VALUE) & ~missing
            points = (reference.tensor(grid) @ triangle).where(moves, triangle[0])
            with torch.no_grad():
                values = subject.function(targets[start : start + 1])(points[None])
            outputs.append(values[0].cpu().numpy())
    centred = np.array(outputs) - np.mean(outputs, axis=1, keepdims=True)
    error = np.abs(centred @ residual_maker).mean()
    spread = np.abs(centred).mean()
    return float(error / spread if relative and spread else error)
