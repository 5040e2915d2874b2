"""Starts the network of a small table from a regularised linear model.

Few rows mean few steps and strong decay, so the linear path could not get there by itself. From
this start, the hidden layers only have to learn what a linear model misses.
"""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeCV

from sklearn_pear.nn._network import Network


@torch.no_grad()
def start_from_linear_model(
    network: Network, X: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> None:
    if network.linear_path is None or len(X) < 3:
        return
    embedded, n_outputs = network.embed(torch.from_numpy(X)).numpy(), network.sizes[-1]
    if weights is not None:
        kept = weights > 0
        embedded, targets, weights = embedded[kept], targets[kept], weights[kept]
        weights = weights / weights.mean()
    if targets.dtype.kind == "f":
        model = RidgeCV(np.geomspace(0.1, 1000, 9)).fit(embedded, targets, weights)
    elif len(np.unique(targets)) == n_outputs:
        model = LogisticRegression(max_iter=2000).fit(embedded, targets, weights)
    else:
        return
    slopes, intercepts = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    if len(slopes) < n_outputs:
        slopes, intercepts = (np.concatenate([-half, half]) / 2 for half in (slopes, intercepts))
    network.linear_path.copy_(torch.from_numpy(slopes))
    weight, bias = network.layers[-1](torch.float32)
    weight.zero_()
    bias.copy_(torch.from_numpy(intercepts))
