import numpy as np
import pytest
import torch
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

from sklearn_pear.nn import _soft_rank, soft_rank


@pytest.fixture(params=["cpu solver", "device solver"], autouse=True)
def solver(request, monkeypatch):
    if request.param == "device solver":
        monkeypatch.setattr(_soft_rank, "fit_end_to_end", _soft_rank.fit_by_merging)


def projection(row):
    order = np.argsort(-row)
    ranks = np.empty(len(row))
    hard = np.arange(len(row), 0, -1)
    ranks[order] = row[order] - isotonic_regression(row[order] - hard, increasing=False).x
    return ranks


@pytest.mark.parametrize("n", [1, 2, 3, 8, 13, 100, 257])
@pytest.mark.parametrize("strength", [0.003, 0.2, 5])
def test_matches_scipy(n, strength):
    values = np.random.default_rng(n).normal(size=(20, n))
    values[10:] = values[10:].round(1)
    expected = [projection(row / strength) for row in values]
    np.testing.assert_allclose(soft_rank(torch.tensor(values), strength), expected, atol=1e-9)


@pytest.mark.parametrize("strength", [0.1, 1.0])
def test_gradcheck(strength):
    values = torch.tensor(np.random.default_rng(0).normal(size=(2, 3, 7)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: soft_rank(v, strength), values)
    assert torch.autograd.gradgradcheck(lambda v: soft_rank(v, strength) ** 2, values)


@pytest.mark.parametrize("scale", [1e6, 1e30])
def test_becomes_the_hard_rank(scale):
    values = np.random.default_rng(0).integers(0, 6, size=(50, 9))
    ranks = soft_rank(torch.tensor(values * scale, dtype=torch.float32))
    np.testing.assert_allclose(ranks, rankdata(values, axis=1), atol=1e-5)


def test_nan_stays_in_its_row():
    ranks = soft_rank(torch.tensor([[1, torch.nan, 3], [10, 30, 20.0]]))
    assert ranks[0].isnan().all()
    assert ranks[1].tolist() == [1, 3, 2]


def test_bad_strength():
    with pytest.raises(ValueError, match="got 0"):
        soft_rank(torch.ones(3), 0)
