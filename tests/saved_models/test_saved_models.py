import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_pear import explain
from sklearn_pear._estimators._state import FORMAT_VERSION
from sklearn_pear.explainers import Shap

# By name, the first format that could hold the model.
FIRST = dict.fromkeys(["classifier", "regressor", "mixed_frame", "own_module", "search"], 1)
FIRST |= dict.fromkeys(["constrained_counts", "quantile_search"], 2)
FIRST |= dict.fromkeys(["tweedie", "quantile_with_zeros", "long_tail"], 3)


@pytest.mark.parametrize(
    ("version", "name"),
    [(each, name) for name in FIRST for each in range(FIRST[name], FORMAT_VERSION + 1)],
)
def test_every_released_format_opens_whole(version, name):
    path = Path(__file__).parent / f"format_{version}" / name
    model = pickle.loads(path.with_suffix(".pkl").read_bytes())
    expected = json.loads(path.with_suffix(".json").read_text())
    rows = (pd.DataFrame if isinstance(expected["rows"][0], dict) else np.array)(expected["rows"])
    if name == "constrained_counts":
        rows["day"] = pd.to_datetime(rows["day"])

    exact = 1e-5 if name == "own_module" else 1e-10  # a user's module is served in float32
    if "predict_proba" not in expected:
        np.testing.assert_allclose(model.predict(rows), expected["predict"], rtol=1e-10)
    else:
        assert model.predict(rows).tolist() == expected["predict"]
        np.testing.assert_allclose(model.predict_proba(rows), expected["predict_proba"], rtol=exact)
    # LIME samples, so a later release may draw other noise.
    for key, explainer, share in [
        ("grad", "grad", 10 * exact),
        ("shap", Shap(method="exact"), 10 * exact),
        ("lime", "lime", 0.1),
    ]:
        found = explain(model, rows, explainer, target=expected["target"]).values
        np.testing.assert_allclose(found, expected[key], atol=share * np.abs(expected[key]).max())
    if name == "search":
        assert model.scoring["agreement"](model, rows) == pytest.approx(expected["agreement"])
        assert model.refit(model.cv_results_) == model.best_index_
    model = getattr(model, "best_estimator_", model)
    assert model.partial_fit(rows, expected["y"]).n_iter_ == 4
