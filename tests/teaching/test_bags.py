import numpy as np
import pytest

from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching._bag import Bag
from sklearn_pear._teaching._far_groups import FarGroups
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear.nn._tasks import Regression


def test_a_wide_table_keeps_the_columns_that_matter_with_their_constraints():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 120))
    y = (X[:, 117] + np.abs(X[:, 60]) - X[:, 90])[:, None]
    signs = np.zeros(120, dtype=int)
    signs[117] = 1
    task = Regression.plain(1)
    folds = TeacherFolds.split(task, EncodedRows(X, y), None, rng)
    held_out = folds.held_out[0]
    bag = Bag.untrained(task, folds, ~held_out, np.zeros(120, dtype=int), signs, rng)
    assert bag.table.shape[1] <= 60
    bag.grow(40)
    assert np.std(bag.scores(bag.bins(X[held_out]), 40) - y[held_out]) < 0.3 * y.std()
    rising = np.tile(X[0], (200, 1))
    rising[:, 117] = np.linspace(-3, 3, 200)
    assert (np.diff(bag.scores(bag.bins(rising), 40)[:, 0]) >= 0).all()


@pytest.mark.parametrize("sign", [0, -1])
def test_a_far_group_gets_an_offset_and_scattered_outliers_none(sign):
    rng = np.random.default_rng(0)
    X = rng.integers(100, size=(1000, 2)).astype(float)
    in_group = (X[:, 0] >= 40) & (X[:, 0] < 46)
    is_outlier = rng.random(1000) < 0.01
    y = np.where(in_group | is_outlier, 65.0, rng.normal(size=1000))[:, None]
    found = FarGroups.fit(X, y, None, 5, np.array([sign, 0]), rng).offsets(X)
    np.testing.assert_array_equal(found[:, 0], 0 if sign else 60 * in_group)
