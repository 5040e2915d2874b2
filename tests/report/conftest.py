"""A linear model's SHAP values have a closed form, which most tests here are held against."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from sklearn_pear.report import make_report


@pytest.fixture
def few_refits(monkeypatch):
    monkeypatch.setattr("sklearn_pear.report._comparison.N_REFITS", 4)


@pytest.fixture(scope="session")
def claims():
    """A report with every option. The model is 2 too low in the west, where claims are large."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(700, 3)), columns=["size", "age", "speed"])
    y = 10 + 3 * X["size"] - 2 * X["age"] + X["speed"] + rng.normal(size=700)
    train = X[:400], y[:400]
    model = LinearRegression().fit(*train)
    in_use = LinearRegression().fit(X[["speed", "size"]][:400], y[:400])

    region = np.array(["north", "south", "west", "north", "south"] * 60)
    X = X[400:].assign(size=X["size"][400:] + 2 * (region == "west"))
    y = y[400:] + 8 * (region == "west")
    background = train[0][:20]
    weights = rng.integers(1, 3, 300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sklearn_pear.report._explanations.PACKAGE_ROWS", (4, 4))  # they are slow
        report = make_report(
            model,
            X,
            y,
            sample_weight=weights,
            train=train,
            compare={"in use": in_use},
            threshold=15,
            segments=region,
            background=background,
            max_samples=90,
            include_rows=True,
            verbose=False,
        )

    def first_reasons(fitted):
        contributions = (X - background.mean())[fitted.feature_names_in_] * fitted.coef_
        return contributions.idxmax(axis=1).where(contributions.max(axis=1) > 0, "(no reason)")

    return SimpleNamespace(
        report=report,
        found=report.to_dict(),
        y=y.to_numpy(),
        weights=weights,
        region=region,
        ours=model.predict(X),
        theirs=in_use.predict(X[["speed", "size"]]),
        our_reasons=first_reasons(model),
        their_reasons=first_reasons(in_use),
    )
