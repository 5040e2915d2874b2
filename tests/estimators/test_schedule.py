"""The recipe of a table of a few thousand rows, watched step by step."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3500, 4))
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [0, 2.5])
    return X[:2500], y[:2500], X[2500:], y[2500:]


def watch(model, X, y):
    """A row for each step, the two parts of the rows, and the weight that each validation saw."""
    steps = []
    splits = []
    validated = []

    class Watch(Callback):
        def on_epoch_begin(self, net, dataset_train, dataset_valid, **kwargs):
            splits[:] = dataset_train, dataset_valid

        def on_batch_end(self, net, training, loss, **kwargs):
            weight = net.module_.layers[0].weight[0, 0].item()
            if not training:
                validated.append((len(steps), weight))
                return
            task, consensus = map(float, net.criterion_.terms_)
            # Solving the loss for the share would magnify rounding where the two terms cross.
            share = model.consensus_lambda * net.criterion_._lambda_share
            mixed = (1 - share) * task + share * np.nan_to_num(consensus)
            assert loss.item() == pytest.approx(mixed, rel=1e-6)
            rate = net.optimizer_.param_groups[0]["lr"]
            steps.append((len(net.history), rate, share, weight, consensus))

    model.set_params(callbacks=[Watch()], random_state=0).fit(X, y)
    columns = ["epoch", "rate", "share", "weight", "consensus"]
    return pd.DataFrame(steps, columns=columns), splits, validated


@pytest.fixture(scope="module")
def watched(large):
    """The whole network trains on the consensus loss, in the first and only phase."""
    model = PearClassifier(explainers=("grad", "intgrad"), teacher=None, early_stopping=True)
    model.set_params(keep_effects=False)
    return watch(model.set_params(hidden_layer_sizes=32, max_epochs=16, lr=0.01), *large[:2])


@pytest.fixture(scope="module")
def default_fit(large):
    model = PearClassifier()
    return model, *watch(model, *large[:2])


def test_by_default_no_rows_are_held_out_and_the_rate_falls_to_zero(default_fit):
    model, steps, (training, validation), _ = default_fit
    assert len(training) == 2500
    assert validation is None
    rate = steps.rate / model.net_.lr
    assert rate[0] < 0.1
    assert rate.iloc[-1] < 0.01
    plateau = rate[int(0.06 * len(rate)) : int(0.42 * len(rate))]
    assert (plateau == 1).all()


def test_by_default_the_first_phase_has_no_term(default_fit):
    steps = default_fit[1]
    assert steps.consensus.isna().all() and (steps.share == 0).all()


def test_with_a_teacher_a_whole_network_has_one_run_in_which_lambda_rises(large):
    model = PearClassifier(explainers=("grad", "intgrad"), keep_effects=False)
    steps = watch(model.set_params(hidden_layer_sizes=16), large[0][:500], large[1][:500])[0]
    assert steps.epoch.max() == model.n_iter_
    share = steps.share.round(3)
    assert share.is_monotonic_increasing
    assert 0.02 < (share < 0.5).mean() < 0.12
    assert share.iloc[-1] == 0.5
    assert steps.weight.nunique() > 10


def test_the_history_has_nan_wherever_the_term_is_skipped(default_fit):
    model, steps, _, _ = default_fit
    n_first = steps.epoch.max()
    assert 0 < n_first < model.n_iter_
    by_epoch = np.array(model.history_[:, "consensus_loss"])
    assert np.isnan(by_epoch[:n_first]).all()
    assert (by_epoch[n_first:] > 0).all()


def test_defaults_learn_an_interaction_from_thousands_of_rows(default_fit, large):
    assert default_fit[0].score(*large[2:]) > 0.9


def test_with_early_stopping_the_rate_warms_up_and_then_falls(watched):
    rate = watched[0].rate
    peak = rate.idxmax()
    assert rate[0] < 0.003 and rate[peak] == pytest.approx(0.01, rel=0.06)
    assert 0 < peak < 0.1 * len(rate)
    assert rate[: peak + 1].is_monotonic_increasing and rate[peak:].is_monotonic_decreasing
    assert rate.iloc[-1] < 0.0015


def test_in_a_single_phase_lambda_rises_from_the_first_step(watched):
    share = watched[0].share.round(2)
    assert share[0] < 0.05 and share.is_monotonic_increasing
    assert share.between(0.1, 0.4).sum() > 5 and (share[-20:] == 0.5).all()


def test_the_first_phase_is_shorter_where_boosting_adds_nothing(large):
    X = large[0][:500]
    noise = np.random.default_rng(1).normal(size=500)
    model = PearRegressor(0, hidden_layer_sizes=8, random_state=0)
    additive, crossed = (model.fit(X, y + noise).n_iter_ for y in (X[:, 0], 3 * X[:, 0] * X[:, 1]))
    assert additive < 0.7 * crossed


def test_an_average_of_the_weights_is_validated(watched):
    steps, _, validated = watched
    horizon = 2 * validated[0][0]  # two epochs
    average, averages = 0, []
    for step, weight in enumerate(steps.weight, start=1):
        average += max(1 / horizon, 3 / (step + 2)) * (weight - average)
        averages.append(average)
    for step, weight in validated:
        assert weight == pytest.approx(averages[step - 1], abs=1e-6)
        assert weight != steps.weight[step - 1]


def test_each_class_gives_a_tenth_of_its_rows_to_validation(watched, large):
    training, validation = watched[1]
    assert np.abs(np.bincount(validation.y) - np.bincount(large[1]) / 10).max() < 1
    assert len(torch.cat([training.X, validation.X]).unique(dim=0)) == 2500


@pytest.mark.parametrize("activation", ["logistic", "tanh"])
def test_other_activations_learn_an_interaction(activation, large):
    X, y, X_test, y_test = large
    model = PearClassifier(0, activation=activation, hidden_layer_sizes=32, random_state=0)
    model.set_params(lr=0.03, weight_decay=0.01)
    assert model.fit(X, y).score(X_test, y_test) > 0.85  # an additive model gets 0.75


@pytest.mark.parametrize("options", [{"activation": "identity"}, {"hidden_layer_sizes": ()}])
def test_without_a_bend_the_network_is_the_linear_model(options, large):
    X, y = large[0], large[1] - 0.5  # a target that is never negative would get a floor
    model = PearRegressor(0, scaling="standard", random_state=0, **options).fit(X, y)
    found = model.predict(X)
    assert LinearRegression().fit(X, found).score(X, found) == pytest.approx(1)
    assert np.abs(found - LinearRegression().fit(X, y).predict(X)).mean() < 0.05
