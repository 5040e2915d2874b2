"""Intervals over rows, and tests of whether some rows differ from the others."""

import numpy as np
from scipy import stats

Z_95 = float(stats.norm.ppf(0.975))


def standard_error(variances: np.ndarray, weights: np.ndarray) -> float:
    """Of a weighted mean, given each row's variance or squared deviation."""
    return float(np.sqrt(np.sum(weights**2 * variances)) / weights.sum())


def effective_rows(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.sum(weights**2))


def mean_interval(values: np.ndarray, weights: np.ndarray | None = None) -> list[float] | None:
    """Student's 95% interval. A single row has none."""
    weights = np.ones(len(values)) if weights is None else weights
    n_rows = effective_rows(weights)
    if n_rows < 2:
        return None
    mean = float(np.average(values, weights=weights))
    error = standard_error((values - mean) ** 2, weights) * np.sqrt(n_rows / (n_rows - 1))
    margin = float(stats.t.ppf(0.975, n_rows - 1) * error)
    return [mean - margin, mean + margin]


def share_interval(share: float, n_rows: float) -> list[float]:
    """Wilson's 95% interval. SciPy's takes only whole counts, which weights and ties are not."""
    spread = Z_95**2 / n_rows
    centre = (share + spread / 2) / (1 + spread)
    margin = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [float(np.clip(centre - margin, 0, share)), float(np.clip(centre + margin, share, 1))]


def p_value(difference: float, error: float) -> float:
    if error == 0:
        return float(difference == 0)
    return float(2 * stats.norm.sf(abs(difference) / error))


def shares_differ(inside: np.ndarray, outside: np.ndarray) -> float:
    """The p-value of Fisher's exact test on two arrays of booleans."""
    table = [[each.sum(), (~each).sum()] for each in (inside, outside)]
    return float(stats.fisher_exact(table).pvalue)


def means_differ(values: np.ndarray, weights: np.ndarray, is_inside: np.ndarray) -> float:
    """A p-value. Few rows of skewed values look too steady, so all rows set a least variance."""
    pooled = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    means = []
    errors = []
    for part in (is_inside, ~is_inside):
        mean = np.average(values[part], weights=weights[part])
        own = standard_error((values[part] - mean) ** 2, weights[part])
        means.append(mean)
        errors.append(max(own, standard_error(pooled, weights[part])))
    if np.isclose(means[0], means[1], rtol=1e-9, atol=0):
        return 1.0
    return p_value(means[0] - means[1], float(np.hypot(errors[0], errors[1])))
