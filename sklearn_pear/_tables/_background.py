"""The rows that a model saves for SHAP to compare with. They are made up, and hold nobody."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_pear._tables._copula import Copula, Population
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._rarity import MIN_PEOPLE
from sklearn_pear._tables._statistics import moments, sample_rows

# The best is chosen among draws of this many rows in all, or fewer in a wide table.
DRAWN_ROWS = 3000
DRAWN_CELLS = 2_000_000
PREDICTED_ROWS = 20_000  # of the real ones
# The mean prediction may miss that of the real rows by this share of their spread.
TOLERANCE = 0.01
ROWS_PER_EXCHANGE = 25
EXCHANGEABLE_ROWS = 100

Predict = Callable[[np.ndarray], np.ndarray]  # from rows as the schema reads them


def make_background(
    inputs: Inputs, population: Population, size: int, seed: int, predict: Predict
) -> np.ndarray:
    """Encoded rows, whose predictions are spread like those of the real rows."""
    n_rows = len(population.matrix)
    n_inputs = len(inputs.encoder.mean)
    if population.weights is None:
        size = min(size, n_rows)
    if not size or n_rows < MIN_PEOPLE:
        return np.zeros((0, n_inputs))
    rng = np.random.default_rng(seed)
    copula = Copula(inputs, population, seed)
    n_tables = max(1, min(DRAWN_ROWS, 30 * size, DRAWN_CELLS // n_inputs) // size)
    rows = copula.draw(n_tables, size, rng).reshape(n_tables * size, -1)
    found, wanted = _standard_predictions(predict, rows, population, size, seed)
    encoded = inputs.encoder.transform(rows)

    tables = np.sort(found.reshape(n_tables, size, -1), axis=1)
    best = np.square(tables - wanted).mean(axis=(1, 2)).argmin()
    chosen = np.arange(best * size, (best + 1) * size)
    std = inputs.statistics["std"]
    return encoded[_meet_the_mean(chosen, found, encoded / np.where(std > 0, std, np.inf))]


def is_first_population(inputs: Inputs, population: Population) -> bool:
    """Whether these rows are, by the mean of every input, the ones that the first fit described."""
    statistics = inputs.statistics
    columns = inputs.encoder.inputs(population.matrix)
    for column, mean, std in zip(columns, statistics["mean"], statistics["std"], strict=True):
        miss = np.average(np.nan_to_num(column - mean), weights=population.weights)
        if abs(miss) > std / 10 + 1e-9:
            return False
    return True


def _standard_predictions(
    predict: Predict, rows: np.ndarray, population: Population, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the made-up rows, and `size` quantiles of the real rows', in the latter's spread."""
    matrix = population.matrix
    weights = population.weights
    if len(matrix) > PREDICTED_ROWS:
        matrix = matrix[sample_rows(len(matrix), PREDICTED_ROWS, seed, weights)]
        weights = None
    real = predict(matrix)
    levels = (np.arange(size) + 0.5) / size
    quantiles = np.quantile(real, levels, axis=0, weights=weights, method="inverted_cdf")
    mean, std = np.transpose([moments(output, weights) for output in real.T])
    spread = np.where(std > 0, std, np.inf)
    return (predict(rows) - mean) / spread, (quantiles - mean) / spread


def _meet_the_mean(chosen: np.ndarray, predictions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Exchange a few of the chosen rows for similar ones, until their mean prediction is near zero.

    Quantiles alone miss it where a rare value has a large effect.
    """
    chosen = chosen.copy()
    allowed = TOLERANCE**2 * predictions.shape[1]
    for _ in range(min(len(chosen), EXCHANGEABLE_ROWS) // ROWS_PER_EXCHANGE):
        miss = predictions[chosen].mean(axis=0)
        before = np.square(miss).sum()
        if before <= allowed:
            break
        leaving = chosen[:EXCHANGEABLE_ROWS]
        shares = predictions / len(chosen)
        after = cdist(shares[leaving] - miss, shares, "sqeuclidean")
        # Of the exchanges that do nearly as well as the best, the one that changes the row least.
        is_good = after <= max(allowed, 0.8 * after.min() + 0.2 * before)
        if not is_good.any():
            break
        distances = np.where(is_good, cdist(points[leaving], points, "sqeuclidean"), np.inf)
        place, newcomer = np.unravel_index(distances.argmin(), distances.shape)
        chosen[place] = newcomer
    return chosen
