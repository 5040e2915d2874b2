import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._training import _finish
from sklearn_pear._training._agreement import CorrectionNet
from sklearn_pear._training._last_check import LastCheck

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def numbers():
    """Five columns on different scales, a continuous target with an interaction, and labels."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 5))
    signal = 2 * Z[:, 0] - Z[:, 1] + Z[:, 2] * Z[:, 3]
    X = Z * [1, 10, 0.1, 3, 100] + [0, 50, 1, -4, 0]
    return X, signal, (signal + 0.3 * rng.normal(size=400) > 0).astype(int)


@pytest.fixture(scope="session")
def _mixed():
    rng = np.random.default_rng(1)
    n = 400
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "income": rng.lognormal(10, 0.5, n),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n, p=[0.5, 0.3, 0.2]),
            "plan": pd.Categorical(rng.choice(["basic", "plus"], n)),
            "member": rng.random(n) < 0.4,
            "visits": pd.array(rng.poisson(4, n), dtype="Int64"),
        }
    )
    score = (frame.age - 50) / 10 + 3 * (frame.city == "Lima") - frame.member - 0.5
    for column in ("income", "city", "visits"):
        frame.loc[rng.random(n) < 0.1, column] = None
    return frame, pd.Series(np.where(score > 0, "yes", "no"))


@pytest.fixture
def mixed(_mixed):
    """A frame with every kind of column, and text labels."""
    return _mixed[0].copy(), _mixed[1].copy()


@pytest.fixture(params=["pandas", "polars"])
def as_frame(request):
    """Repeats a test for both dataframe libraries."""

    def to_polars(frame):
        cells = frame.astype(object).where(frame.notna(), None)
        converted = pl.DataFrame({name: cells[name].tolist() for name in frame})
        categories = frame.select_dtypes("category")
        return converted.with_columns(pl.col(name).cast(pl.Categorical) for name in categories)

    return to_polars if request.param == "polars" else lambda frame: frame


@pytest.fixture(scope="session")
def classifier(numbers):
    model = PearClassifier(0.0, hidden_layer_sizes=(32, 32), weight_decay=0.01, random_state=0)
    return model.fit(numbers[0], numbers[2])


@pytest.fixture(scope="session")
def mixed_classifier(_mixed):
    return PearClassifier(hidden_layer_sizes=(32,), random_state=0).fit(*_mixed)


@pytest.fixture(scope="session")
def linear_regressor(numbers):
    """A regressor that is exactly linear, with its coefficients in the user's units."""
    X, signal, _ = numbers
    model = PearRegressor(0.0, module=torch.nn.Linear, max_epochs=30, random_state=0)
    model.fit(X, 100 * signal + 7)
    return model, model.predict(np.eye(5)) - model.predict(np.zeros((1, 5)))


@pytest.fixture
def as_trained(monkeypatch):
    """Leaves out a fit's last step, for tests that hold the model against what training saw."""
    monkeypatch.setattr(_finish, "match_totals", lambda module, data, _: data.task)


@pytest.fixture
def random_correction(monkeypatch):
    """In place of training, each second phase throws its parameters far off, and is kept."""
    generator = torch.Generator().manual_seed(0)

    def run(net, linearisation):
        for weight in net.module_.parameters():
            weight.detach().normal_(std=30, generator=generator)
        net.module_.shrinkage.detach().abs_()
        net.module_.project()

    monkeypatch.setattr(CorrectionNet, "run", run)
    monkeypatch.setattr(LastCheck, "fault", lambda *arguments: None)


@pytest.fixture
def quick(request, monkeypatch):
    """Settings for tests in which the quality of the fit does not matter.

    The teacher is most of such a fit's time, so its default becomes None; pass "auto" to have one.
    Tests of fitting itself keep the real default, since their odd tables must get through it too.
    """
    if request.path.parent.name not in ("estimators", "teaching", "rows"):
        for kind in (PearClassifier, PearRegressor):
            monkeypatch.setitem(kind.__init__.__kwdefaults__, "teacher", None)
    return {"hidden_layer_sizes": (8,), "max_epochs": 2, "random_state": 0}
