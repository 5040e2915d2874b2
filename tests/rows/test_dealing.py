import numpy as np
import pytest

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
