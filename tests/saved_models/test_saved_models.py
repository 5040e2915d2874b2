import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_pear import explain
from sklearn_pear._estimators._state import FORMAT_VERSION
from sklearn_pear.explainers import Shap


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["classifier", "regressor", "mixed_frame", "own_module", "search"])
def test_every_released_format_opens_whole(version, name):
    path = Path(__file__).parent / f"format_{version}" / name
    model = pickle.loads(path.with_suffix(".pkl").read_bytes())
    expected = json.loads(path.with_suffix(".json").read_text())
    rows = (pd.DataFrame if name == "mixed_frame" else np.array)(expected["rows"])

    exact = 1e-5 if name == "own_module" else 1e-10  # a user's module is served in float32
    if name == "regressor":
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
        model = model.best_estimator_
    assert model.partial_fit(rows, expected["y"]).n_iter_ == 4
