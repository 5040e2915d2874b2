import pickle

import numpy as np
import pytest
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor, explain


def outputs(model, X):
    return (
        model.predict_proba(X),
        explain(model, X[:3]).values,
        explain(model, X[:3], "lime").values,
    )


def test_all_ones_equals_none_and_zero_removes_a_row(mixed, quick):
    X, y = mixed
    expected = outputs(PearClassifier(**quick).fit(X[:300], y[:300]), X[:300])
    ones = PearClassifier(**quick).fit(X[:300], y[:300], np.ones(300))
    np.testing.assert_equal(outputs(ones, X[:300]), expected)
    X.loc[300:, ["income", "city"]], y[300:] = [1e9, "Nowhere"], "maybe"
    zeros = PearClassifier(**quick).fit(X, y, np.arange(400) < 300)
    np.testing.assert_equal(outputs(zeros, X[:300]), expected)


def test_weights_reach_the_loss_the_scaling_and_the_background(numbers):
    X = numbers[0]
    heavy = X[:, 4] > 0
    weights = np.where(heavy, 1000, 1)
    model = PearRegressor(scaling="standard", random_state=0).fit(
        X, X[:, 0] * (2 * heavy - 1), weights
    )
    assert np.corrcoef(model.predict(X), X[:, 0])[0, 1] > 0.8
    np.testing.assert_allclose(model._model.inputs.encoder.centre, np.average(X, 0, weights))
    centre, scale = model._model.inputs.encoder.centre[4], model._model.inputs.encoder.scale[4]
    assert np.mean(model._model.inputs.background[:, 4] * scale + centre > 0) >= 0.98


def test_class_weight_reaches_the_loss_only(mixed):
    X, y = mixed[0].drop(columns="age"), mixed[1]
    options = {"hidden_layer_sizes": (8,), "random_state": 0}
    plain = PearClassifier(**options).fit(X, y)
    tilted = PearClassifier(class_weight={"yes": 20}, **options).fit(X, y)
    assert np.mean(tilted.predict(X) == "yes") > np.mean(plain.predict(X) == "yes") + 0.2
    means = [each._model.inputs.background.mean(axis=0) for each in (tilted, plain)]
    np.testing.assert_allclose(*means, atol=0.04)
    balanced = PearClassifier(class_weight="balanced", **options).fit(X, y)
    by_hand = PearClassifier(class_weight=(1 / y.value_counts()).to_dict(), **options).fit(X, y)
    np.testing.assert_allclose(balanced.predict_proba(X), by_hand.predict_proba(X))
    with pytest.raises(ValueError, match=r"class_weight has \['Yes'\]"):
        PearClassifier(class_weight={"Yes": 2}).fit(X, y)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -2, 1, 1], "got -2.0 in row 1"), ([1, np.nan, 1, 1], "got nan"), ([1, 1], r"got \(2,\)")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        PearClassifier().fit(np.eye(4), [0, 1, 0, 1], weights)


def test_warm_start_goes_on(numbers, quick):
    X, signal, _ = numbers
    model = PearRegressor(0.0, warm_start=True, **quick).fit(X, signal)
    first = model.score(X, signal)
    assert model.set_params(consensus_lambda=0.2).fit(X, signal).score(X, signal) > first
    assert model.history_[:, "epoch"] == list(range(1, model.n_iter_ + 1))
    lacks_term = np.isnan(model.history_[:, "consensus_loss"]).tolist()
    assert lacks_term[:5] == [True, True, True, True, False] and not any(lacks_term[5:])
    with pytest.raises(ValueError, match=r"hidden_layer_sizes changed from \[8\] to \[9\]"):
        model.set_params(hidden_layer_sizes=(9,)).fit(X, signal)


def test_partial_fit_is_one_pass_at_a_constant_rate(numbers):
    X, _, y = numbers
    steps = []

    class Record(Callback):
        def on_batch_end(self, net, batch, **kwargs):
            steps.append((len(batch[0]), net.optimizer_.param_groups[-1]["lr"]))

    model = PearClassifier(lr=0.01, callbacks=[Record()], random_state=0)
    model.partial_fit(X[y == 0], y[y == 0], classes=[2, 1, 0])
    background = model._model.inputs.background
    for _ in range(5):
        model.partial_fit(X, y)
    sizes, rates = zip(*steps, strict=True)
    assert (sum(sizes), set(rates), model.n_iter_) == (np.sum(y == 0) + 2000, {0.01}, 6)
    assert model.predict_proba(X).shape == (400, 3) and model.score(X, y) > 0.8
    np.testing.assert_array_equal(model._model.inputs.background, background)


def test_partial_fit_honours_classes(numbers):
    X, _, y = numbers
    with pytest.raises(ValueError, match="classes must be passed"):
        PearClassifier().partial_fit(X, y)
    model = PearClassifier().partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match=r"labels \[2\]"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match=r"must stay \[0, 1\]; got \[0, 1, 2\]"):
        model.partial_fit(X, y, classes=[0, 1, 2])


def test_later_chunks_warn_of_what_the_first_did_not_show(mixed, quick):
    X, y = mixed
    model = PearClassifier(**quick).partial_fit(X.assign(day=1), y, classes=["no", "yes"])
    with pytest.warns(UserWarning, match=r"\['day'\] were constant"):
        model.partial_fit(X.assign(day=2), y)
    with pytest.warns(UserWarning, match="'city' has categories unseen"):
        model.partial_fit(X.assign(day=1, city="Kyiv"), y)


def test_a_stream_resumes_exactly_from_a_pickle(numbers, quick):
    X, signal, _ = numbers
    model = PearRegressor(**quick).partial_fit(X, signal)
    resumed = pickle.loads(pickle.dumps(model)).partial_fit(X, signal)
    np.testing.assert_array_equal(resumed.predict(X), model.partial_fit(X, signal).predict(X))
    moments = resumed.net_.optimizer_.state.values()
    assert {int(state["step"]) for state in moments} == {26}


@pytest.mark.parametrize("teacher", ["auto", None])
def test_rare_heavy_rows_count_in_full(teacher):
    X, y = (np.arange(6000) % 2)[:, None], np.arange(6000) < 6
    model = PearClassifier(
        0, class_weight="balanced", teacher=teacher, max_epochs=5, random_state=0
    )
    assert model.fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


def test_a_light_chunk_counts_for_little(numbers):
    X, signal, _ = numbers
    model = PearRegressor(0, random_state=0).partial_fit(X, signal, sample_weight=np.full(400, 1e4))
    assert model.partial_fit(X, -signal, sample_weight=np.ones(400)).score(X, signal) > 0.6


def test_a_warm_refit_drops_the_background_on_request(numbers, quick):
    model = PearRegressor(warm_start=True, teacher=None, **quick).fit(*numbers[:2])
    assert not len(model.set_params(background_size=0).fit(*numbers[:2])._model.inputs.background)
