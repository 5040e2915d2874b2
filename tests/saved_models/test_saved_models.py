import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from random_pool import one_random_pool

from sklearn_pear import PearRegressor, explain
from sklearn_pear._estimators import _base, _migrations
from sklearn_pear.explainers import Shap

# By name, the first format that could hold the model.
FIRST = dict.fromkeys(["classifier", "regressor", "mixed_frame", "own_module", "search"], 1)
FIRST |= dict.fromkeys(["constrained_counts", "quantile_search"], 2)
FIRST |= dict.fromkeys(["tweedie", "quantile_with_zeros", "long_tail"], 3)
FIRST |= {"rare_values": 5}
NEWEST = len(list(Path(__file__).parent.glob("format_*")))


def load(version, name):
    return pickle.loads((Path(__file__).parent / f"format_{version}" / f"{name}.pkl").read_bytes())


@pytest.mark.parametrize(
    ("version", "name"),
    [(each, name) for name in FIRST for each in range(FIRST[name], NEWEST + 1)],
)
def test_every_released_format_opens_whole(version, name):
    path = Path(__file__).parent / f"format_{version}" / name
    model = load(version, name)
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
        with one_random_pool():
            found = explain(model, rows, explainer, target=expected["target"]).values
        np.testing.assert_allclose(found, expected[key], atol=share * np.abs(expected[key]).max())
    if name == "search":
        assert model.scoring["agreement"](model, rows) == pytest.approx(expected["agreement"])
        assert model.refit(model.cv_results_) == model.best_index_
    model = getattr(model, "best_estimator_", model)
    assert model.net_.criterion_.consensus_lambda == model.consensus_lambda
    if "importances" in expected:
        np.testing.assert_allclose(model.feature_importances_, expected["importances"])
    assert model.partial_fit(rows, expected["y"]).n_iter_ == expected.get("n_iter", 3) + 1


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_new_parameter_gets_the_old_behaviour_and_not_todays_default(name, monkeypatch):
    monkeypatch.setattr(_base, "default_params", lambda kind: {})
    model = load(1, name)
    parameters = model.get_params()  # fails for a parameter that no step has set
    old = {"teacher": None, "keep_effects": False, "consensus_focus": "all"}
    assert {key: parameters[key] for key in old} == old
    assert {key for key in vars(model) if "_" not in (key[0], key[-1])} == set(parameters)


def test_a_tied_maximum_that_was_saved_as_one_bin_gets_its_own():
    """Up to format 3, LIME's statistics did not part the maximum from the values below it."""
    rng = np.random.default_rng(0)
    is_low = rng.random((400, 2)) < 0.15
    X = np.column_stack([np.where(is_low[:, 0], rng.uniform(0, 2, 400), 3), ~is_low[:, 1]])
    state = (
        PearRegressor(0, teacher=None, max_epochs=1, random_state=0).fit(X, X[:, 0]).__getstate__()
    )
    inputs = state["fit"]["inputs"]
    right = inputs["statistics"]
    wholes = {"bin_share": np.ones(2), "bin_mean": right["mean"], "bin_std": right["std"]}
    old = right | {name: np.outer(whole, [1, 0, 0, 0]) for name, whole in wholes.items()}
    found = _migrations._inputs_from_format_4({**inputs, "statistics": old})["statistics"]
    for name in wholes:
        np.testing.assert_allclose(found[name][1], right[name][1], atol=1e-9)
        # The share of the lower values is estimated from the 100 rows of the background.
        np.testing.assert_allclose(found[name][0], right[name][0], rtol=0.25)


def test_a_search_without_a_saved_scorer_keeps_the_one_that_it_used():
    search = load(2, "quantile_search")
    X = np.random.default_rng(0).normal(size=(20, 4))
    assert search.score(X, X[:, 0]) == search.best_estimator_.score(X, X[:, 0])
    assert search.best_score_ == search.cv_results_["mean_test_task"][search.best_index_]


@pytest.mark.skipif(pd.__version__ < "3", reason="It holds a frame that pandas 3 pickled.")
def test_a_view_and_an_explanation_from_0_3_open_whole():
    saved = pickle.loads((Path(__file__).parent / "released_view.pkl").read_bytes())
    view = saved["view"]
    np.testing.assert_allclose(view.predict(view.data), saved["predictions"], rtol=1e-10)
    np.testing.assert_array_equal(view.encode(view.decode(view.data)), view.data)
    by_module = view.module(torch.tensor(view.data)).detach()
    np.testing.assert_allclose(by_module.ravel(), saved["predictions"], rtol=1e-10)
    explanation = saved["explanation"]
    np.testing.assert_array_equal(explanation.to_frame(), saved["values"])
    assert "Row 0: the prediction is" in repr(explanation)
