import numpy as np
import pytest
from sklearn.preprocessing import TargetEncoder

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._teaching._bins import N_BINS, PRIOR_ROWS, Bins
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective
from sklearn_pear.nn._tasks import Regression

MAX_BINS = N_BINS[1]


def fit_bins(matrix, soft, n_levels, weights=None, groups=None, training=None, columns=None):
    n_rows = len(matrix)
    weights = np.ones(n_rows) if weights is None else weights
    training = np.ones(n_rows, dtype=bool) if training is None else training
    held_out = ~training[None]
    objective = Objective(Regression.plain(soft.shape[1]))
    rows = np.arange(n_rows)
    folds = TeacherFolds(objective, rows, matrix, soft, weights, held_out, held_out, groups)
    columns = np.arange(len(n_levels)) if columns is None else np.array(columns)
    return Bins.fit(folds, training, np.array(n_levels), columns, np.random.default_rng(1))


def test_numbers_keep_their_order_in_even_bins_and_a_missing_value_gets_a_flag():
    rng = np.random.default_rng(0)
    matrix = np.column_stack([rng.lognormal(0, 3, 2540), rng.choice([-1, 0, 7, np.nan], 2540)])
    bins, table = fit_bins(matrix, np.zeros((2540, 1)), [0, 0])
    np.testing.assert_array_equal(bins(matrix), table)
    assert (np.diff(table[matrix[:, 0].argsort(), 0]) >= 0).all()
    sizes = np.bincount(table[:, 0].astype(int))
    assert len(sizes) == MAX_BINS
    assert sizes.max() <= 20
    new = np.array([[-1e300, 7], [1e300, -1], [0, np.nan]])
    assert bins(new).tolist() == [[0, 2, 0], [MAX_BINS - 1, 0, 0], [0, 1, 1]]
    _, of_second = fit_bins(matrix, np.zeros((2540, 1)), [0, 0], columns=[1])
    np.testing.assert_array_equal(of_second, table[:, 1:])


def test_a_level_is_a_target_encoders_value_and_a_weight_counts_like_repeats():
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(200, 1)).astype(float)
    y = np.sin(codes) + rng.normal(size=(200, 1))
    repeats = rng.integers(1, 4, 200)
    bins, _ = fit_bins(codes, y, [6], 1.0 * repeats)
    encoder = TargetEncoder(smooth=PRIOR_ROWS, target_type="continuous")
    encoder.fit(codes.repeat(repeats, axis=0), y[:, 0].repeat(repeats))
    expected = encoder.encodings_[0] - encoder.target_mean_
    found = bins.level_values[0][2:]
    np.testing.assert_allclose(found * np.sign(found @ expected), expected)
    assert bins.level_values[0][2 + int(UNSEEN)] == 0


def test_many_classes_order_the_levels_by_the_classes_that_differ():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=3000)
    is_last = rng.random(3000) < np.array([0.9, 0.1, 0.5])[codes]
    labels = np.where(rng.random(3000) < 0.3, 0, 1 + is_last)
    bins, _ = fit_bins(1.0 * codes[:, None], np.eye(3)[labels], [3])
    assert bins(np.array([[0.0], [1], [2]]))[2, 0] == 1


@pytest.mark.parametrize("rows_per_group", [1, 50])
def test_rare_levels_carry_no_trace_of_a_rows_or_groups_own_target(rows_per_group):
    rng = np.random.default_rng(0)
    groups = np.arange(600).repeat(rows_per_group)
    codes = 1.0 * rng.integers(300, size=(600, 1))[groups]
    y = rng.normal(size=(600, 1))[groups]
    bins, table = fit_bins(codes, y, [300], groups=groups if rows_per_group > 1 else None)
    assert abs(np.corrcoef(table[:, 0], y[:, 0])[0, 1]) < 0.15
    assert abs(np.corrcoef(bins(codes)[:, 0], y[:, 0])[0, 1]) > 0.5


def test_held_out_targets_change_nothing():
    rng = np.random.default_rng(0)
    codes = 1.0 * rng.integers(40, size=(300, 1))
    y = rng.normal(size=(300, 1))
    training = np.arange(300) < 200
    spoilt = np.where(training[:, None], y, 100 * codes)
    tables = [fit_bins(codes, each, [40], training=training)[1] for each in (y, spoilt)]
    np.testing.assert_array_equal(*tables)
