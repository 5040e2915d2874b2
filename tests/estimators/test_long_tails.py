"""Columns with far more levels than a network should have inputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._learning import learn_table, read_again

N_ROWS = 6000
FAST = {"consensus_lambda": 0, "hidden_layer_sizes": (8,), "max_epochs": 3, "random_state": 0}


@pytest.fixture(scope="module")
def tail():
    """1,200 levels of five rows each, and the effect of each row's level."""
    rng = np.random.default_rng(0)
    levels = np.arange(2 * N_ROWS) % 1200
    X = pd.DataFrame({"a": rng.normal(size=2 * N_ROWS), "code": [f"P{n}" for n in levels]})
    effect = rng.normal(size=1200)[levels]
    y = X.a.to_numpy() + effect + rng.normal(size=2 * N_ROWS) / 2
    return X, y, effect


@pytest.fixture(scope="module")
def model(tail):
    return PearRegressor(**FAST).fit(tail[0][:N_ROWS], tail[1][:N_ROWS])


def learn(X, y, weights=None, groups=None):
    return learn_table(X, "auto", weights, None, np.reshape(y, (len(X), -1)), groups, 0)


def test_as_good_as_a_target_encoder_with_few_inputs(model, tail):
    X, y, _ = tail
    encoder = make_column_transformer((TargetEncoder(), ["code"]), remainder="passthrough")
    rival = make_pipeline(encoder, Ridge()).fit(X[:N_ROWS], y[:N_ROWS])
    ours, theirs = (np.mean((each.predict(X) - y)[N_ROWS:] ** 2) for each in (model, rival))
    assert ours < 1.05 * theirs
    assert len(model._model.inputs.encoder.mean) < 80


def test_the_column_is_one_feature_and_survives_saving(model, tail):
    X, _, effect = tail
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    for name in ("shap", "lime", "grad"):
        found = explain(loaded, X[:60], name).to_frame()
        assert list(found) == ["a", "code"]
        # The mean target of a level's five rows has a correlation of 0.89 with its effect.
        assert np.corrcoef(found.code, effect[:60])[0, 1] > 0.8


@pytest.mark.parametrize("gap", [0, 8])
def test_a_new_level_is_average_even_if_no_known_one_is(gap, tail):
    X, y, effect = (each[:N_ROWS] for each in tail)
    y = y + gap * np.sign(effect)
    model = PearRegressor(**FAST).fit(X, y)
    with pytest.warns(UserWarning, match="unseen"):
        assert abs(model.predict(X.assign(code="new")).mean() - y.mean()) < 0.25 * y.std()


def test_no_training_row_sees_its_own_target(tail):
    X, y, effect = (each[:N_ROWS] for each in tail)
    schema, matrix = learn(X, y)
    noise = y - X.a - effect

    def leak(codes, rows=slice(None)):
        error = pd.Series(y[rows]).groupby(codes).transform("mean") - effect[rows]
        return np.corrcoef(error, noise.iloc[rows])[0, 1]

    assert abs(leak(matrix[:, 1])) < 0.04 < leak(schema.read(X)[:, 1])
    inputs = Inputs.fit(schema, matrix, None, None)
    order = np.random.default_rng(0).permutation(N_ROWS)
    for rows in (order, order[1:], order[: N_ROWS // 2]):
        again = read_again(inputs, X.iloc[rows], None, y[rows, None], None, 1)[:, 1]
        assert abs(leak(again, rows)) < 3 / len(rows) ** 0.5 < leak(schema.read(X)[rows, 1], rows)
        assert np.corrcoef(again[again > 40], effect[rows][again > 40])[0, 1] > 0.7


def test_a_skewed_target_keeps_its_pools(tail):
    X, _, effect = tail
    y = np.random.default_rng(0).poisson(np.exp(2 * X.a + effect))
    schema, _ = learn(X, y)
    codes = schema.read(X)[:, 1]
    assert np.corrcoef(codes[codes > 40], effect[codes > 40])[0, 1] > 0.7


def test_levels_that_say_nothing_about_new_groups_stay_in_one_pool(tail):
    X, y, _ = (each[:N_ROWS] for each in tail)
    assert learn(X, y)[0].pools
    assert not learn(X, np.random.default_rng(1).permutation(y))[0].pools
    assert not learn(X, y, groups=pd.factorize(X.code)[0])[0].pools


def test_weights_decide_a_levels_pool(tail):
    X, _, effect = tail
    is_heavy = np.arange(len(X)) < N_ROWS
    y = np.where(is_heavy, effect, -2 * effect)
    schema, _ = learn(X, y, np.where(is_heavy, 1, 1e-3))
    codes = schema.read(X)[:, 1] - len(schema.categories[1])
    # After the first, pools are numbered by their mean target.
    assert np.corrcoef(codes[codes > 0], effect[codes > 0])[0, 1] > 0.9


def test_the_most_frequent_levels_keep_an_input():
    counts = {f"big {n}": 10 + n for n in range(100)} | {f"small {n}": 1 for n in range(1100)}
    X = pd.DataFrame({"code": np.repeat(list(counts), list(counts.values()))})
    schema, _ = learn(X, np.zeros(len(X)))
    assert set(schema.categories[0]) == {f"big {n}" for n in range(60, 100)}
    assert set(schema.rare[0]) == {f"big {n}" for n in range(60)}
    # Too few for pools would all share one input.
    X = X[~X.code.str.fullmatch(r"big [12]\d")]
    assert len(learn(X, np.zeros(len(X)))[0].categories[0]) == 80


def test_several_classes_and_a_calibrator(tail):
    X = tail[0][:N_ROWS]
    y = pd.factorize(X.code)[0] % 4
    model = PearClassifier(**FAST).fit(X, y)
    assert model.score(X, y) > 0.98
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[:2000], y[:2000])
    found = explain(calibrated, X[:4]).to_frame()
    assert (found.code > 0.5).all()
