import numpy as np
import pandas as pd
import pytest

from sklearn_pear import PearClassifier


@pytest.fixture
def messy(mixed):
    """Rows to train on, and rows with all that can be new."""
    X, n = mixed[0], np.arange(400)
    X = X.assign(
        day=pd.date_range("2020-01-01", periods=400).where(n % 9 > 0),
        wait=pd.to_timedelta(n % 50, unit="h"),
        store=pd.Categorical(n % 3),
        town=np.where(n < 300, "Zürich", [f"hamlet {i}" for i in n]),
        label=n % 2,
        same=7.0,
        empty=np.nan,
    )
    new = X[:6].assign(
        age=[np.nan, -1e9, 1e9, 30, 40, 50],
        city=["Kyiv", " Oslo ", "", None, "Lima", "Oslo"],
        member=[None, True, False, True, False, True],
        store=[9, None, 0, 1, "2", 2],
        town=["nowhere", "hamlet 399", None, "Zürich", "Zürich", "Zürich"],
        label=[0, 1, 50, -50, 0.5, 1],
        same=[7, 8, np.nan, 7, 7, 7],
        empty="late",
    )
    return X, new


@pytest.fixture
def plain(quick):
    return PearClassifier(0, teacher=None, **quick)
