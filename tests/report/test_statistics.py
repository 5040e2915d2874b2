"""Seeded simulations of each test's false alarms and each interval's coverage.

A coverage of 95% is measured to about 1.5 points, and a rate of 5% likewise.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve

from sklearn_pear._refitting._losses import LogLoss
from sklearn_pear.nn._regression_losses import Pinball, Poisson, SquaredError
from sklearn_pear.report._scores import Calibration, Targets
from sklearn_pear.report._statistics import Units, means_differ, shares_differ

N_RUNS = 200
N_ROWS = 600
DESIGNS = ["plain", "ties", "weights", "equal rows", "alike rows"]
LOG_LOSS = LogLoss()
ALL = slice(None)


def samples(design, n_runs=N_RUNS):
    """Rows with a column `x` and a `noise`, which are independent and standard normal."""
    rng = np.random.default_rng(0)
    for _ in range(n_runs):
        x, noise = rng.normal(size=(2, N_ROWS))
        weights = rng.lognormal(0, 0.8, N_ROWS) if design == "weights" else None
        groups = None
        if design == "ties":
            x = np.sign(x)
        if design == "equal rows":
            groups = np.arange(N_ROWS) // 12
            x = x[groups]
            noise = noise[groups]
        if design == "alike rows":
            groups = np.unique(rng.integers(60, size=N_ROWS), return_inverse=True)[1]
            noise = (noise + rng.normal(size=60)[groups]) / 2**0.5
        units = Units.of(N_ROWS, weights, groups)
        yield SimpleNamespace(x=x, noise=noise, luck=stats.norm.cdf(noise), units=units)


def targets_of(y, units, loss):
    classes = np.arange(2) if loss is LOG_LOSS else None
    return Targets(y, units, loss, int(loss is LOG_LOSS), classes, least_shown=5)


def calibration_of(said, y, units, loss=LOG_LOSS):
    return Calibration(targets_of(y, units, loss), 1.0 * y, said, said)


def coverage(intervals, value):
    low, high = np.transpose(intervals)
    return np.mean((low <= value) & (value <= high))


def test_plain_rows_get_scipys_answers():
    values = np.linspace(-1, 5, 30)
    estimate = Units.of(30).estimate(values)
    student = stats.ttest_1samp(values, 0)
    assert estimate.interval() == pytest.approx(student.confidence_interval())
    assert estimate.is_significant(1.01 * student.pvalue)
    assert not estimate.is_significant(0.99 * student.pvalue)
    for n_true in (0, 3):
        wilson = stats.binomtest(n_true, 40).proportion_ci(method="wilson")
        assert Units.of(40).share_interval(np.arange(40) < n_true) == pytest.approx(wilson)
        exact = stats.binomtest(n_true, 40).proportion_ci(0.99)
        assert Units.of(40).exact_interval(np.arange(40) < n_true, 0.01) == pytest.approx(exact)
    flags = np.repeat([True, False, True, False], [6, 4, 5, 45])
    fisher = stats.fisher_exact([[6, 4], [5, 45]]).pvalue
    for factor in (0.99, 1.01):
        assert shares_differ(flags, Units.of(60), np.arange(60) < 10, factor * fisher) == (
            factor > 1
        )


def test_a_groups_equal_rows_count_once():
    values = np.random.default_rng(0).lognormal(size=30)
    groups = np.arange(300) // 10
    grouped = Units.of(300, groups=groups).estimate(values[groups])
    assert grouped.interval() == pytest.approx(Units.of(30).estimate(values).interval())


@pytest.mark.parametrize("design", DESIGNS)
def test_the_intervals_of_means_shares_and_scores_cover(design):
    found = {"skewed": [], "common": [], "rare": [], "score": []}
    for rows in samples(design):
        found["skewed"].append(rows.units.estimate(np.exp(rows.noise)).interval())
        found["common"].append(rows.units.share_interval(rows.luck < 0.4))
        found["rare"].append(rows.units.share_interval(rows.luck < 0.02))
        found["score"].append(rows.units.share_interval(rows.luck**0.25))
    for name, value in [("skewed", np.exp(0.5)), ("common", 0.4), ("rare", 0.02), ("score", 0.8)]:
        assert coverage(found[name], value) >= 0.91, name
    assert coverage(found["common"], 0.4) < 0.995


def test_a_share_is_covered_where_a_rare_class_has_a_large_weight():
    flags = np.random.default_rng(0).random((N_RUNS, 1000)) < 0.02
    found = [Units.of(1000, np.where(each, 10.0, 1)).share_interval(each) for each in flags]
    assert 0.91 <= coverage(found, 0.2 / 1.18) < 0.995


@pytest.mark.parametrize("design", DESIGNS)
def test_the_intervals_of_a_loss_and_of_a_difference_cover(design):
    losses = []
    differences = []
    for rows in samples(design):
        targets = targets_of(rows.x + rows.noise, rows.units, SquaredError())
        right = rows.x[:, None]
        losses.append(targets.loss_interval(right, slice(None)))
        found = targets.loss_difference(right / 2, right)
        differences.append([found["low"], found["high"]])
    assert 0.91 <= coverage(losses, 1) < 0.995
    assert 0.91 <= coverage(differences, 1.25**0.5 - 1) < 0.995


@pytest.mark.parametrize("design", DESIGNS)
def test_the_interval_of_a_gain_between_overlapping_rows_covers(design):
    found = []
    for rows in samples(design):
        ours = np.arange(N_ROWS) < 400
        theirs = np.arange(N_ROWS) >= 100
        after = rows.units.take(ours).estimate(rows.luck[ours] < 0.8)
        before = rows.units.take(theirs).estimate(rows.luck[theirs] < 0.6)
        found.append((after - before).interval())
    assert 0.91 <= coverage(found, 0.2) < 0.995


@pytest.mark.parametrize("design", DESIGNS)
def test_segments_seldom_differ_by_chance_and_do_differ_when_shifted(design):
    chance = {"mean": [], "share": []}
    shifted = {"mean": [], "share": []}
    for rows in samples(design, 100):
        is_inside = rows.units.groups % 4 == 0
        for found, noise in [(chance, rows.noise), (shifted, rows.noise + 1.5 * is_inside)]:
            found["mean"].append(means_differ(np.exp(noise / 2), rows.units, is_inside, 0.05))
            found["share"].append(shares_differ(noise > 1, rows.units, is_inside, 0.05))
    for name in chance:
        assert np.mean(chance[name]) <= 0.09 and np.mean(shifted[name]) > 0.7, name


def test_a_small_segment_of_skewed_losses_is_seldom_flagged_by_chance():
    losses = np.random.default_rng(0).exponential(size=(500, 300))
    alarms = [means_differ(each, Units.of(300), np.arange(300) < 20, 0.05) for each in losses]
    assert 0.005 < np.mean(alarms) < 0.06


@pytest.mark.parametrize("design", DESIGNS)
def test_a_true_risk_is_seldom_flagged_and_a_wrong_one_is(design):
    found = {"mean": [], "rare": [], "biased": [], "curve": [], "reversed": []}
    for run, rows in enumerate(samples(design, 100)):
        risk = expit(1.5 * rows.x)
        y = 1 * (rows.luck < risk)
        found["mean"].append(calibration_of(risk, y, rows.units).is_off(ALL, 0.05))
        rare = calibration_of(risk / 25, 1 * (rows.luck < risk / 25), rows.units)
        found["rare"].append(rare.is_off(ALL, 0.05))
        biased = calibration_of(expit(logit(risk) + 1.5), y, rows.units)
        found["biased"].append(biased.is_off(ALL, 0.05))
        if run < 50:
            found["curve"].append(
                calibration_of(risk, y, rows.units).curve(0.05)["worst_bin"] is not None
            )
        if run < 10:
            found["reversed"].append(
                calibration_of(1 - risk, y, rows.units).curve(0.05)["worst_bin"] is not None
            )
    assert max(np.mean(found[name]) for name in ("mean", "rare", "curve")) <= 0.1
    assert min(np.mean(found[name]) for name in ("biased", "reversed")) > 0.8


@pytest.mark.parametrize("design", DESIGNS)
def test_actual_against_expected_covers_a_true_rate(design):
    intervals = []
    alarms = []
    for rows in samples(design, 30):
        rate = np.exp(rows.x / 2 - 1)
        counts = stats.poisson.ppf(rows.luck, rate)
        calibration = calibration_of(rate, counts, rows.units, Poisson())
        intervals += [each["ratio_interval"] for each in calibration.actual_against_expected()]
        alarms.append(calibration.is_off(ALL, 0.05))
    assert coverage(intervals, 1) >= 0.91 and np.mean(alarms) <= 0.1


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_true_quantile_of_a_skewed_target_is_seldom_flagged(design, has_zeros):
    loss = Pinball(0.5)
    right = []
    wrong = []
    for rows in samples(design, 60):
        y = np.exp(rows.x / 2 + 2.5 * rows.noise)
        median = np.exp(rows.x / 2)
        too_high = 20 * median
        if has_zeros:
            y = np.where(rows.luck < 0.7, 0, y)
            median = 0.001 * rows.x
        right.append(calibration_of(median, y, rows.units, loss).is_off(ALL, 0.05))
        wrong.append(calibration_of(too_high, y, rows.units, loss).is_off(ALL, 0.05))
    assert np.mean(right) <= 0.1 and np.mean(wrong) > 0.9


@pytest.mark.parametrize("design", ["plain", "weights", "equal rows"])
def test_nine_events_where_one_is_expected_are_seen(design):
    y = 1 * (np.arange(100) < 9)
    weights = np.random.default_rng(0).uniform(0.5, 2, 100) if design == "weights" else None
    groups = np.arange(100).repeat(3) if design == "equal rows" else np.arange(100)
    units = Units.of(len(groups), weights, groups)
    assert calibration_of(np.full(len(groups), 0.01), y[groups], units).is_off(ALL, 0.001)


@pytest.mark.parametrize(("n_claims", "is_off"), [(3, False), (9, True)])
def test_nine_claims_where_one_is_expected_are_seen(n_claims, is_off):
    y = np.r_[np.arange(100) < n_claims, np.arange(1900) % 100 == 0]
    found = calibration_of(np.full(2000, 0.01), 1.0 * y, Units.of(2000), Poisson())
    assert found.is_off(slice(100), 0.002) == is_off


def test_nine_events_of_one_customer_are_one_event():
    units = Units.of(900, groups=np.arange(900) // 9)
    y = 1 * (units.groups == 0)
    assert not calibration_of(np.full(900, 0.002), y, units).is_off(ALL, 0.05)


def test_the_mean_of_a_skewed_amount_is_judged_by_its_size():
    right = []
    wrong = []
    for rows in samples("plain"):
        mean = np.exp(rows.x / 2 + 1.5**2 / 2)
        y = np.exp(rows.x / 2 + 1.5 * rows.noise)
        right.append(calibration_of(mean, y, rows.units, SquaredError()).is_off(ALL, 0.001))
        wrong.append(calibration_of(mean / 3, y, rows.units, SquaredError()).is_off(ALL, 0.001))
    assert np.mean(right) <= 0.01 and np.mean(wrong) > 0.8


@pytest.mark.parametrize("design", ["plain", "ties"])
def test_the_curve_is_scikit_learns_in_any_order_of_the_rows(design):
    rows = next(samples(design))
    risk = expit(rows.x)
    y = 1 * (rows.luck < risk)
    observed, predicted = calibration_curve(y, risk, n_bins=10, strategy="quantile")
    for order in (np.arange(N_ROWS), np.argsort(y)):
        found = calibration_of(risk[order], y[order], rows.units).curve()
        assert found["predicted"] == pytest.approx(predicted)
        assert found["observed"] == pytest.approx(observed)


@pytest.mark.parametrize("n_rows", [5, 23, 217, 1003])
def test_no_sums_of_bins_and_tenths_single_out_fewer_than_five_groups(n_rows):
    rng = np.random.default_rng(0)
    said = rng.normal(size=n_rows).clip(-1, 2.5)
    groups = rng.permutation(n_rows) // (3 if n_rows > 100 else 1)
    found = calibration_of(said, said, Units.of(n_rows, groups=groups), SquaredError())
    sets = [*found.bins(), found.tenth_near(said.max()), found.tenth_near(1)]
    memberships = np.transpose([np.isin(np.arange(n_rows), rows) for rows in sets])
    for pattern in np.unique(memberships, axis=0):
        assert len(set(groups[(memberships == pattern).all(axis=1)])) >= 5


@pytest.mark.parametrize("rate", [0.02, 0.98])
def test_rare_events_that_come_together_in_unequal_groups_are_seldom_flagged(rate):
    rng = np.random.default_rng(0)
    spread = 1 / 0.3 - 1  # an intraclass correlation of 0.3
    alarms = []
    for _ in range(300):
        groups = np.arange(100).repeat(np.ceil(rng.lognormal(np.log(10), 1, 100)).astype(int))
        y = rng.random(len(groups)) < rng.beta(rate * spread, (1 - rate) * spread, 100)[groups]
        found = calibration_of(np.full(len(y), rate), 1 * y, Units.of(len(y), groups=groups))
        alarms.append(found.is_off(ALL, 0.001))
    assert np.mean(alarms) <= 0.007
