"""Intervals and tests over weighted rows. A group's rows vary together, so it counts as one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri, ndtr, ndtri, stdtr, stdtrit
from scipy.stats import fisher_exact

Z_95 = float(ndtri(0.975))
ROUNDING = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A weighted mean, or a difference of two, with what each group adds to its error."""

    value: float
    influences: np.ndarray  # per group
    freedom: float  # the error's degrees of freedom; 0 where one group leaves it unknown

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.influences))

    @property
    def skew(self) -> float:
        return float(np.sum((self.influences / self.error) ** 3)) if self.error else 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        influences = self.influences - other.influences
        return Estimate(self.value - other.value, influences, min(self.freedom, other.freedom))

    def interval(self, least_error: float = 0.0) -> list[float] | None:
        """Student's 95% interval, stretched towards a long tail, which a sample often lacks."""
        if not self.freedom:
            return None
        t = stdtrit(self.freedom, 0.975)
        # The first term of the Cornish-Fisher expansion.
        stretch = self.skew * (2 * Z_95**2 + 1) / 6
        below = max(self.error * (t + max(-stretch, 0)), Z_95 * least_error)
        above = max(self.error * (t + max(stretch, 0)), Z_95 * least_error)
        return [float(self.value - below), float(self.value + above)]

    def p_value(self, least_error: float = 0.0) -> float:
        """Against zero. Few rows with rare events look too steady, hence the `least_error`."""
        if not self.freedom or not self.value:
            return 1.0
        p_value = 0.0
        if self.error:
            p_value = 2 * stdtr(self.freedom, -self._unskewed_distance())
        if least_error:
            p_value = max(p_value, 2 * ndtr(-abs(self.value) / least_error))
        return float(p_value)

    def _unskewed_distance(self) -> float:
        """From zero, in errors. It undoes the stretch where zero lies towards the long tail."""
        distance = abs(self.value) / self.error
        skew = max(-np.sign(self.value) * self.skew, 0)
        rest = max(distance - skew / 6, 0)
        return float(2 * rest / (1 + np.sqrt(1 + 4 * skew * rest / 3)))


@dataclass(frozen=True)
class Units:
    """The weights and groups of some rows. Without groups, each row is one."""

    weights: np.ndarray
    groups: np.ndarray  # codes
    n_codes: int  # of the whole table, so that the estimates of its parts line up

    @classmethod
    def of(
        cls, n_rows: int, weights: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> "Units":
        weights = np.ones(n_rows) if weights is None else weights / weights.max()
        groups = np.arange(n_rows) if groups is None else groups
        return cls(weights, groups, int(groups.max()) + 1)

    def take(self, rows: Any) -> "Units":
        return replace(self, weights=self.weights[rows], groups=self.groups[rows])

    def unweighted(self) -> "Units":
        return replace(self, weights=np.ones(len(self.weights)))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.groups)))

    def mean(self, values: np.ndarray) -> float:
        return float(np.sum(self.weights * values) / self.weights.sum())

    def estimate(self, values: np.ndarray) -> Estimate:
        mean = self.mean(values)
        if self.count < 2:
            return Estimate(mean, np.zeros(self.n_codes), 0)
        shares = self._totals(1.0)
        # A heavy group pulls the mean towards itself, and so hides a part of its deviation.
        influences = self._totals(values - mean) / np.sqrt((1 - shares).clip(ROUNDING))
        freedom = np.sum(shares**2) ** 2 / np.sum(shares**4) - 1
        return Estimate(mean, influences, float(max(freedom, 1)))

    def share_interval(self, values: np.ndarray) -> list[float]:
        """Wilson's 95% interval for a mean of values from 0 to 1."""
        values = np.asarray(values, dtype=np.float64)
        share = float(np.clip(self.mean(values), 0, 1))
        # SciPy's takes only whole counts.
        spread = Z_95**2 / self._effective_size(values, share)
        centre = (share + spread / 2) / (1 + spread)
        margin = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
        low = np.clip(centre - margin, 0, share)
        high = np.clip(centre + margin, share, 1)
        return [float(low), float(high)]

    def _effective_size(self, values: np.ndarray, share: float) -> float:
        """How many independent flags would give so steady a share, after Korn and Graubard."""
        estimate = self.estimate(values)
        if estimate.error < ROUNDING:  # nothing shows how alike a group's rows are
            return 1 / self.expected_error(1.0, correlation=1) ** 2
        n_rows = len(values)
        independent = self.expected_error(self.mean((values - share) ** 2), correlation=0)
        error = max(estimate.error * np.sqrt((n_rows - 1) / n_rows), independent)
        # The spread of flags follows from their mean, and that of other values is estimated.
        are_flags = not (values * (1 - values)).any()
        usual = stdtrit(n_rows - 1, 0.975) if are_flags else Z_95
        error *= stdtrit(estimate.freedom, 0.975) / usual
        return float(share * (1 - share) / error**2)

    def correlation(self, deviations: np.ndarray) -> float:
        """Between two rows of one group, from 0 to 1."""
        squares = np.bincount(self.groups, deviations**2)
        products = np.bincount(self.groups, deviations) ** 2 - squares
        most = np.sum((np.bincount(self.groups) - 1) * squares)
        return float(np.clip(products.sum() / most, 0, 1)) if most else 1.0

    def expected_error(self, variances: Any, correlation: float) -> float:
        """Of the mean, given each row's variance and the correlation within groups."""
        apart = np.sum(self.weights**2 * variances) / self.weights.sum() ** 2
        together = np.sum(self._totals(np.sqrt(variances)) ** 2)
        return float(np.sqrt((1 - correlation) * apart + correlation * together))

    def _totals(self, values: Any) -> np.ndarray:
        """What each group adds to the weighted mean."""
        return np.bincount(self.groups, self.weights * values, self.n_codes) / self.weights.sum()


def means_differ(values: np.ndarray, units: Units, is_inside: np.ndarray) -> float:
    """A p-value. Few rows of skewed values look too steady, so all rows set a least variance."""
    inside = units.take(is_inside)
    outside = units.take(~is_inside)
    deviations = values - units.mean(values)
    difference = inside.estimate(deviations[is_inside]) - outside.estimate(deviations[~is_inside])
    if abs(difference.value) <= ROUNDING * np.abs(values).max():
        return 1.0
    variance = units.mean(deviations**2)
    correlation = units.correlation(deviations)
    errors = [part.expected_error(variance, correlation) for part in (inside, outside)]
    return difference.p_value(least_error=float(np.hypot(errors[0], errors[1])))


def shares_differ(flags: np.ndarray, units: Units, is_inside: np.ndarray) -> float:
    """The p-value of Fisher's exact test, on as many rows as the groups are worth."""
    correlation = units.correlation(flags - flags.mean())
    table = []
    for rows in (is_inside, ~is_inside):
        size = 1 / units.take(rows).unweighted().expected_error(1.0, correlation) ** 2
        share = flags[rows].mean()
        table.append([round(size * share), round(size * (1 - share))])
    return float(fisher_exact(table).pvalue)


def any_differs(estimates: list[Estimate], p_values: list[float]) -> float:
    """One p-value from those of several parts, which may share groups, after Rao and Scott."""
    directions = np.array([each.influences / (each.error or 1) for each in estimates])
    correlations = directions @ directions.T
    np.fill_diagonal(correlations, 1)
    scale = np.sum(correlations**2) / len(estimates)
    statistic = chdtri(1, p_values).sum()
    return float(chdtrc(len(estimates) / scale, statistic / scale))
