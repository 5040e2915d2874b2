import numpy as np
import pytest

from sklearn_pear._outcome import Outcome, resolve_outcome, riskiest_rows

TWO = np.array(["bad", "good"])


@pytest.mark.parametrize(
    ("reasons_for", "classes", "labels", "weights", "expected"),
    [
        ("auto", TWO, [0, 1, 1], None, Outcome(0)),
        ("auto", TWO, [0, 1, 1], [3, 1, 1], Outcome(1)),
        ("auto", TWO, [0, 1, 1], [0.3, 0.1, 0.2], Outcome(1)),
        ("good", TWO, [0, 1, 1], None, Outcome(1)),
        (False, np.array([False, True]), [0, 0, 1], None, Outcome(0)),
        ("auto", np.arange(3), [0, 1, 2], None, Outcome(None)),
        ("auto", None, None, None, Outcome(sign=1)),
        ("low", None, None, None, Outcome(sign=-1)),
    ],
)
def test_the_outcome(reasons_for, classes, labels, weights, expected):
    assert resolve_outcome(reasons_for, classes, labels, weights) == expected


@pytest.mark.parametrize(
    ("reasons_for", "classes"), [("high", TWO), (["bad"], TWO), (None, TWO), (0, None)]
)
def test_an_unknown_outcome_is_refused(reasons_for, classes):
    with pytest.raises(ValueError, match="reasons_for must be"):
        resolve_outcome(reasons_for, classes, [0, 1])


def test_nearness():
    probabilities = np.array([[0.2, 0.7, 0.1], [0.5, 0.2, 0.3]])
    assert Outcome(2).nearness(probabilities).tolist() == [0.1, 0.3]
    assert Outcome().nearness(probabilities).tolist() == [0.7, 0.5]
    assert Outcome(sign=-1).nearness(np.array([[3], [4]])).tolist() == [-3, -4]


def test_the_riskiest_rows_count_weights_as_repeats_and_keep_ties():
    assert riskiest_rows(np.arange(300)).tolist() == list(range(200, 300))
    assert riskiest_rows(np.array([1, 3, 2, 3]), 0.01).tolist() == [1, 3]
    rng = np.random.default_rng(0)
    nearness = rng.random(50)
    weights = rng.integers(1, 9, 50)
    repeated = nearness.repeat(weights)
    expected = set(repeated[riskiest_rows(repeated)])
    assert set(nearness[riskiest_rows(nearness, weights=weights)]) == expected
