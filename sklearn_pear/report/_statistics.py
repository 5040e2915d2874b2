"""Intervals and tests for rows that may have weights and groups.

SciPy's take only independent rows of equal weight. So this file finds a standard error, or an
effective number of rows, as survey statistics does, and leaves the rest to SciPy.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

# The significance level of a finding. It is strict, since a report makes about ten such tests.
ALPHA = 0.001
ROUNDING = 1e-9

Index = np.ndarray | slice  # some of the rows: their positions, or a mask


@dataclass(frozen=True)
class Estimate:
    """A weighted mean, or a difference of two, with its cluster-robust standard error.

    That error is sqrt(sum of squared influences), where a group's influence is the weighted sum of
    its rows' deviations. Subtracting two estimates pairs the groups that they have in common.
    """

    value: float
    influences: np.ndarray  # per group
    df: float  # degrees of freedom; 0 where a single group leaves the error unknown

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.influences))

    def __sub__(self, other: "Estimate") -> "Estimate":
        influences = self.influences - other.influences
        return Estimate(self.value - other.value, influences, min(self.df, other.df))

    def interval(self, alpha: float = 0.05, least_error: float = 0.0) -> list[float] | None:
        """Student's interval, extended on the side of a long tail, which a sample often lacks.

        The extension is the first Cornish-Fisher term, skewness * (2 z^2 + 1) / 6 standard errors.
        """
        if not self.df:
            return None
        t = stats.t.isf(alpha / 2, self.df)
        skewness = np.sum((self.influences / (self.error or 1)) ** 3)
        extension = skewness * (2 * stats.norm.isf(alpha / 2) ** 2 + 1) / 6
        below = max(self.error * (t + max(-extension, 0)), t * least_error)
        above = max(self.error * (t + max(extension, 0)), t * least_error)
        return [float(self.value - below), float(self.value + above)]

    def is_significant(self, alpha: float, least_error: float = 0.0) -> bool:
        low, high = self.interval(alpha, least_error) or (0, 0)
        return low > 0 or high < 0


@dataclass(frozen=True)
class Units:
    """The weights and sampling units of some rows. A unit is a group, or without groups a row."""

    weights: np.ndarray
    groups: np.ndarray  # numbered from 0
    n_groups: int  # of the whole table, so that the influences of its parts line up

    @classmethod
    def of(
        cls, n_rows: int, weights: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> "Units":
        weights = np.ones(n_rows) if weights is None else weights / weights.max()
        groups = np.arange(n_rows) if groups is None else groups
        return cls(weights, groups, int(groups.max()) + 1)

    def take(self, rows: Index) -> "Units":
        return replace(self, weights=self.weights[rows], groups=self.groups[rows])

    def unweighted(self) -> "Units":
        return replace(self, weights=np.ones(len(self.weights)))

    @property
    def count(self) -> int:
        return len(np.unique(self.groups))

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def estimate(self, values: np.ndarray) -> Estimate:
        mean = self.mean(values)
        if self.count < 2:
            return Estimate(mean, np.zeros(self.n_groups), 0)
        shares = self._by_group(1.0)
        # The HC2 correction: a heavy group pulls the mean towards itself, and hides its deviation.
        influences = self._by_group(values - mean) / np.sqrt((1 - shares).clip(ROUNDING))
        # Satterthwaite's degrees of freedom, which are n - 1 for n groups of equal weight.
        df = np.sum(shares**2) ** 2 / np.sum(shares**4) - 1
        return Estimate(mean, influences, float(max(df, 1)))

    def share_interval(self, values: np.ndarray) -> list[float]:
        """Wilson's 95% interval for a mean of values from 0 to 1.

        SciPy's takes only whole counts, and an effective number of rows is seldom whole.
        """
        share, size = self._share_and_effective_size(values)
        z2_over_n = stats.norm.isf(0.025) ** 2 / size
        centre = share + z2_over_n / 2
        margin = np.sqrt(z2_over_n * share * (1 - share) + z2_over_n**2 / 4)
        ends = np.array([centre - margin, centre + margin]) / (1 + z2_over_n)
        return ends.clip([0, share], [share, 1]).tolist()

    def exact_interval(self, flags: np.ndarray, alpha: float) -> tuple[float, float]:
        """Clopper and Pearson's interval for a share, which inverts the exact binomial test.

        Each of its ends allows for one more event, or one more row without. As in Fay and Feuer's
        interval, that is here one of the heaviest group, since the sample may just lack the large
        group in which rare events come together.
        """
        share, size = self._share_and_effective_size(flags)
        heaviest = self._by_group(1.0).max()

        def upper_end(part: float) -> float:
            # The weight of one event: the variance of their total, over that total.
            unit = (part / size + heaviest**2) / (part + heaviest)
            shapes = (part + heaviest) / unit, (1 - part) / unit
            return float(stats.beta.isf(alpha / 2, *shapes)) if part < 1 else 1.0

        return 1 - upper_end(1 - share), upper_end(share)

    def amount_lower_end(self, values: np.ndarray, alpha: float, least_error: float) -> float:
        """The lower end of Fay and Feuer's gamma interval, for a mean of counts or amounts.

        Its shape, (mean / error)^2, is the effective number of events. For Poisson counts it is
        close to the exact interval.
        """
        estimate = self.estimate(values)
        error = max(estimate.error, least_error)
        if not (estimate.df and estimate.value and error):
            return 0.0
        shape = (estimate.value / error) ** 2
        tail = stats.norm.sf(stats.t.isf(alpha / 2, estimate.df))  # thinner for few groups
        return float(stats.gamma.ppf(tail, shape, scale=estimate.value / shape))

    def _share_and_effective_size(self, values: np.ndarray) -> tuple[float, float]:
        """The size is Korn and Graubard's p (1 - p) / error^2, less for few degrees of freedom."""
        values = np.asarray(values, dtype=np.float64)
        estimate = self.estimate(values)
        share = float(np.clip(estimate.value, 0, 1))
        if estimate.error < ROUNDING:  # nothing shows how alike a group's rows are
            return share, 1 / self.expected_error(1.0, correlation=1) ** 2
        n_rows = len(values)
        independent = self.expected_error(self.mean((values - share) ** 2), correlation=0)
        error = max(estimate.error * np.sqrt((n_rows - 1) / n_rows), independent)
        # The variance of zeros and ones follows from their mean. That of other values is estimated.
        is_binary = np.isin(values, (0, 1)).all()
        error *= stats.t.isf(0.025, estimate.df)
        error /= stats.t.isf(0.025, n_rows - 1 if is_binary else np.inf)
        return share, float(share * (1 - share) / error**2)

    def correlation(self, deviations: np.ndarray) -> float:
        """The intraclass correlation, between two rows of one group, from 0 to 1."""
        squares = np.bincount(self.groups, deviations**2)
        products = np.bincount(self.groups, deviations) ** 2 - squares
        most = np.sum((np.bincount(self.groups) - 1) * squares)
        return float(np.clip(products.sum() / most, 0, 1)) if most else 1.0

    def expected_error(self, variances: np.ndarray | float, correlation: float) -> float:
        """The mean's standard error, given each row's variance and the intraclass correlation."""
        apart = np.sum(self.weights**2 * variances) / self.weights.sum() ** 2
        together = np.sum(self._by_group(np.sqrt(variances)) ** 2)
        return float(np.sqrt((1 - correlation) * apart + correlation * together))

    def _by_group(self, values: np.ndarray | float) -> np.ndarray:
        """What each group adds to the weighted mean."""
        return np.bincount(self.groups, self.weights * values, self.n_groups) / self.weights.sum()


def means_differ(values: np.ndarray, units: Units, is_inside: np.ndarray, alpha: float) -> bool:
    """Welch's test, with the pooled error as a floor, since a few skewed values understate it."""
    inside = units.take(is_inside)
    outside = units.take(~is_inside)
    deviations = values - units.mean(values)
    difference = inside.estimate(deviations[is_inside]) - outside.estimate(deviations[~is_inside])
    variance = units.mean(deviations**2)
    correlation = units.correlation(deviations)
    pooled = math.hypot(*(part.expected_error(variance, correlation) for part in (inside, outside)))
    return difference.is_significant(alpha, max(pooled, ROUNDING * np.abs(values).max()))


def shares_differ(flags: np.ndarray, units: Units, is_inside: np.ndarray, alpha: float) -> bool:
    """Fisher's exact test, on as many independent rows as the groups are worth."""
    correlation = units.correlation(flags - flags.mean())
    table = []
    for rows in (is_inside, ~is_inside):
        size = 1 / units.take(rows).unweighted().expected_error(1.0, correlation) ** 2
        share = flags[rows].mean()
        table.append([round(size * share), round(size * (1 - share))])
    return bool(stats.fisher_exact(table).pvalue < alpha)
