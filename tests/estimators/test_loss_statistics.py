"""Whatever else a fit is given, it predicts the statistic that its loss stands for."""

import warnings
from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from sklearn_pear import PearRegressor

# Each with its quantile, or None for a mean.
LOSSES = {
    "squared_error": None,
    "absolute_error": 0.5,
    "quantile": 0.85,
    "poisson": None,
    "gamma": None,
    "tweedie": None,
}
TEACHERS = {"none": None, "auto": "auto", "own": Ridge()}


def cases():
    """Half of all combinations, in which every pair of choices meets."""
    for (i, loss), (j, teacher), weighted in product(
        enumerate(LOSSES), enumerate(TEACHERS), (0, 1)
    ):
        yield loss, teacher, weighted, (i + j + weighted) % 2


def draw(n_rows, loss, weighted, rng):
    """Two kinds of rows with skewed amounts, so that the mean and each quantile lie far apart."""
    X = np.column_stack([rng.random(n_rows) < 0.5, rng.normal(size=(n_rows, 2))])
    noise = rng.exponential(size=n_rows)
    if loss == "tweedie":
        noise *= rng.random(n_rows) < 0.6
    # The weights go with the noise, so that a fit that loses them is far too low.
    weights = np.where(noise > 1, 3.0, 1.0) if weighted else None
    return X, np.where(X[:, 0], 60, 20) * noise, weights


@pytest.mark.parametrize(("loss", "teacher", "weighted", "validated"), list(cases()))
def test_a_fit_recovers_the_statistic_of_its_loss(loss, teacher, weighted, validated):
    rng = np.random.default_rng([len(loss), ord(teacher[0]), weighted, validated])
    X, y, weights = draw(4000, loss, weighted, rng)
    validation = {}
    if validated:
        names = ("X_val", "y_val", "sample_weight_val")
        validation = dict(zip(names, draw(2000, loss, weighted, rng), strict=True))
    model = PearRegressor(
        0,
        loss=loss,
        quantile=LOSSES[loss] if loss == "quantile" else None,
        teacher=TEACHERS[teacher],
        hidden_layer_sizes=(16,),
        max_epochs=3,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The loss asks for")  # a ridge predicts no quantile
        found = model.fit(X, y, weights, **validation).predict(X)
    for rows in (X[:, 0] == 0, X[:, 0] == 1):
        own_weights = None if weights is None else weights[rows]
        expected = np.average(y[rows], weights=own_weights)
        if LOSSES[loss]:
            expected = np.quantile(
                y[rows], LOSSES[loss], weights=own_weights, method="inverted_cdf"
            )
        assert found[rows].mean() == pytest.approx(expected, rel=0.12)
