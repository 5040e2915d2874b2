import numpy as np
import pytest

from sklearn_pear._rows import EncodedRows, Rows
from sklearn_pear._rows._dealing import NO_FOLD, deal


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_every_fold_can_learn_every_class(seed):
    rng = np.random.default_rng(seed)
    n_groups = rng.integers(2, 60)
    groups = rng.choice(n_groups, 200, p=rng.dirichlet(np.ones(n_groups)))
    labels = np.where(rng.random(200) < 0.03, rng.integers(2, 5, 200), groups % 2)
    fold = deal(labels, groups, 5, rng)
    assert len(set(zip(groups, fold, strict=True))) == len(set(groups))
    for number in range(5):
        assert set(labels[fold != number]) == set(labels)


def test_groups_with_a_rare_class_are_spread_evenly():
    groups = np.arange(100).repeat(4)
    labels = (np.arange(400) % 40 == 0).astype(int)
    fold = deal(labels, groups, 5, np.random.default_rng(0))
    assert np.bincount(fold).tolist() == [80] * 5
    assert np.bincount(fold, labels).tolist() == [2] * 5


@pytest.mark.parametrize(
    ("sizes", "spared"), [([50, 10, 20, 20], [0]), ([55, 45], []), ([90, 5, 5], [0])]
)
def test_a_large_group_is_held_out_only_for_want_of_others(sizes, spared):
    groups = np.arange(len(sizes)).repeat(sizes)
    fold = deal(np.zeros(100, dtype=int), groups, 5, np.random.default_rng(0))
    assert np.unique(groups[fold == NO_FOLD]).tolist() == spared


@pytest.mark.parametrize("stratify", [False, True])
def test_the_copies_of_a_row_stay_on_one_side_of_every_split(stratify):
    records = np.arange(60).repeat(4)
    X = np.column_stack([records, np.random.default_rng(0).normal(size=(60, 2))[records]])
    rows = Rows.of(X, records % 2)
    train, test = rows.split(stratify, 0)
    assert len(test) == 60 and not set(train.X[:, 0]) & set(test.X[:, 0])
    for train, test in rows.folds(3, stratify, 0):
        assert not set(records[train]) & set(records[test])


def test_classes_of_one_row_each_can_be_split_but_one_group_cannot():
    assert len(Rows.of(np.eye(8), np.arange(8)).split(True, 0)[1]) == 2
    with pytest.raises(ValueError, match="at least 2 groups"):
        Rows.of(np.eye(8), np.arange(8), groups=[1] * 8).split(False, 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_class_and_a_heavy_row_are_never_validation_rows(seed):
    labels = np.r_[np.arange(191) % 2, [2] * 9]
    weights = np.r_[1, np.full(199, 0.01)]
    _, held_out = EncodedRows(np.arange(200)[:, None], labels, weights).split(True, seed)
    assert 18 <= len(held_out.targets) <= 20
    assert 2 not in held_out.targets and 0 not in held_out.matrix
