from inspect import signature
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from sklearn_pear import explain, metrics

ALL = [getattr(metrics, name) for name in metrics.__all__]
TOP_K = [metric for metric in ALL if "k" in signature(metric).parameters]
A, B = [5, -4, 3, 2, 1], [5, 4, -1, 3, 2]


@pytest.fixture
def tied():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-2, 3, size=(2, 300, 7)).astype(float)
    a[:, 0] = b[:, 1] = 1
    return a, b


@pytest.mark.parametrize(
    ("metric", "options", "expected"),
    [
        (metrics.feature_agreement, {"k": 3}, 2 / 3),  # {0, 1, 2} and {0, 1, 3}
        (metrics.feature_agreement, {"k": 4}, 3 / 4),
        (metrics.feature_agreement, {}, 2 / 3),  # k = ceil(5 / 2)
        (metrics.rank_agreement, {"k": 4}, 2 / 4),
        (metrics.sign_agreement, {"k": 4}, 2 / 4),  # features 0 and 3
        (metrics.signed_rank_agreement, {"k": 4}, 1 / 4),
        (metrics.rank_correlation, {}, 1 - 6 * 6 / (5 * 24)),
        (metrics.pairwise_rank_agreement, {}, 8 / 10),  # feature 2 swaps with 3 and 4
    ],
)
def test_worked_values(metric, options, expected):
    assert metric(A, B, **options) == pytest.approx(expected)


def test_ties_share_their_positions():
    # The first side has three features tied over positions 1 to 3.
    a, b = [1, 1, 1, 0], [3, 2, 1, 0]
    assert metrics.feature_agreement(a, b, k=2) == pytest.approx((2 / 3 + 2 / 3) / 2)
    assert metrics.rank_agreement(a, b, k=2) == pytest.approx((1 / 3 + 1 / 3) / 2)
    assert metrics.pairwise_rank_agreement(a, b) == 3 / 6
    assert metrics.rank_correlation([1, 1, 1], [2, -2, 2]) == 1
    assert metrics.rank_correlation([1, 1, 1], [1, 2, 3]) == 0


def test_the_first_reason_is_the_largest_positive_value():
    a = [[3, 1, -9], [3, 1, 2], [-3, 1, 2], [-3, -1, 0], [-3, -1, 0], [2, 2, 1], [0, 0, 0]]
    b = [[2, 1, 0], [2, 1, 3], [-3, 2, 1], [-1, -3, 0], [-3, 1, 0], [2, 1, 0], [0, 0, 0]]
    assert metrics.first_reason_agreement(a, b, average=False).tolist() == [1, 0, 0, 1, 0, 0.5, 0]


def test_the_largest_value_needs_the_same_feature_and_sign():
    a = [[3, 1, 2], [3, 1, 2], [3, 1, 2], [-3, 1, 2], [2, 2, 1], [0, 0, 0]]
    b = [[9, 8, -7], [-3, 1, 2], [2, 1, 3], [-1, 0, 0], [2, 1, 0], [0, 0, 0]]
    assert metrics.signed_rank_agreement(a, b, k=1, average=False).tolist() == [1, 0, 0, 1, 0.5, 0]


@pytest.mark.parametrize("metric", ALL)
def test_properties_under_ties(metric, tied):
    a, b = tied
    scores = metric(a, b, average=False)
    order = np.random.default_rng(1).permutation(7)
    np.testing.assert_array_equal(metric(a[:, order], b[:, order], average=False), scores)
    np.testing.assert_array_equal(metric(b, a, average=False), scores)
    np.testing.assert_array_equal(metric(a * 1e-200, b * 1e200, average=False), scores)
    np.testing.assert_array_equal(metric(a, a, average=False), 1)
    assert metric(a, b) == scores.mean()
    assert metric(a, 0 * b) == metric(0 * a, 0 * b) == 0
    assert metric([3], [2]) == 1


def test_against_scipy_and_a_loop(tied):
    a, b = np.abs(tied)
    expected = [spearmanr(x, y).statistic for x, y in zip(a[:30], b[:30], strict=True)]
    np.testing.assert_allclose(
        metrics.rank_correlation(a[:30], b[:30], average=False), expected, atol=1e-12
    )
    same = [
        np.sign(a[:, i] - a[:, j]) == np.sign(b[:, i] - b[:, j])
        for i, j in combinations(range(7), 2)
    ]
    assert metrics.pairwise_rank_agreement(a, b) == pytest.approx(np.mean(same))


@pytest.mark.parametrize("metric", TOP_K)
@pytest.mark.parametrize("k", [0, 6, 2.0, True])
def test_bad_k(metric, k):
    with pytest.raises(ValueError, match=f"got {k}"):
        metric(A, B, k=k)


@pytest.mark.parametrize("metric", ALL)
def test_bad_input(metric):
    with pytest.raises(ValueError, match="NaN"):
        metric([1, np.nan], [1, 2])
    with pytest.raises(ValueError, match="one shape"):
        metric([1, 2, 3], [1, 2])


def test_named_columns_are_aligned():
    frame = pd.DataFrame([A], columns=list("abcde"))
    assert metrics.rank_agreement(frame, frame.iloc[:, ::-1]) == 1
    with pytest.raises(ValueError, match="same features"):
        metrics.rank_agreement(frame, frame.rename(columns={"a": "z"}))


@pytest.mark.parametrize(
    "metric",
    [metrics.sign_agreement, metrics.signed_rank_agreement, metrics.first_reason_agreement],
)
def test_sign_metric_warns_on_a_mixed_pair(metric, classifier, numbers):
    pair = [explain(classifier, numbers[0][:3], name) for name in ("grad", "grad_x_input")]
    with pytest.warns(UserWarning, match="slope with a contribution"):
        metric(*pair)
