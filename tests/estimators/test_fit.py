import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from joblib import Parallel, delayed, parallel_config
from scipy.special import expit, log_expit
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, train_test_split
from skorch import NeuralNet, callbacks
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear.nn import ConsensusLoss


def with_dropout(n_inputs, n_outputs):
    layers = nn.Linear(n_inputs, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(8, n_outputs))


class Interrupt(callbacks.Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_defaults_learn_small_tables():
    X, X_test, y, y_test = train_test_split(*load_iris(return_X_y=True), random_state=0)
    assert PearClassifier(random_state=0).fit(X, y).score(X_test, y_test) > 0.9
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    linear = Ridge(0.1).fit(X, y).score(X_test, y_test)
    assert PearRegressor(random_state=0).fit(X, y).score(X_test, y_test) > linear - 0.04


@pytest.mark.parametrize(
    ("pair", "output"), [(("grad", "intgrad"), "log_odds"), (("lime", "shap"), "probability")]
)
def test_lambda_raises_agreement(pair, output):
    X, y = make_classification(500, 10, n_informative=6, random_state=0)
    model = PearClassifier(explainers=pair, explained_output=output, random_state=0)
    model.set_params(hidden_layer_sizes=(32, 32), weight_decay=0.01)
    scorer = make_agreement_scorer(explainers=pair, output=output)
    plain, trained = (
        scorer(clone(model).set_params(consensus_lambda=v).fit(X[:300], y[:300]), X[300:])
        for v in (0, 0.95)
    )
    assert trained > plain + 0.05


def test_fitted_attributes_and_outputs(mixed_classifier, mixed):
    model, X = mixed_classifier, mixed[0]
    assert isinstance(model.net_, NeuralNet) and isinstance(model.net_.criterion_, ConsensusLoss)
    assert list(model.feature_names_in_) == list(X)
    history = pd.DataFrame(model.history_)
    assert len(history) == model.n_iter_
    last = history.iloc[-1]
    assert last.train_loss == pytest.approx((last.task_loss + last.consensus_loss) / 2)
    proba = model.predict_proba(X)
    np.testing.assert_allclose(proba[:, 1], expit(model.decision_function(X)))
    log_proba = log_expit(model.decision_function(X)[:, None] * [-1, 1])
    np.testing.assert_allclose(model.predict_log_proba(X), log_proba, atol=1e-12)
    assert model.score(*mixed) > 0.9


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([-7, 40]),
        np.array([1.0, 2.0]),
        np.array(["b", "a"]),
        pd.array(["b", "a"], dtype="category"),
        pd.array([True, False], dtype="boolean"),
        pd.array([5, 3], dtype="Int64"),
    ],
)
def test_any_label_type(labels, numbers, quick):
    X, _, y = numbers
    model = PearClassifier(0, teacher=None, **{**quick, "max_epochs": 10}).fit(
        X, pd.Series(labels[y])
    )
    assert np.mean(model.predict(X) == np.asarray(labels[y])) > 0.75


def test_regressor_keeps_the_units_of_each_output(numbers):
    X = numbers[0]
    y = np.column_stack([1e12 + X[:, 0], 1e-9 * X[:, 1], np.full(len(X), 3.0)])
    model = PearRegressor(random_state=0).fit(X, y)
    errors = np.abs(model.predict(X) - y).mean(axis=0)
    assert np.all(errors <= 0.2 * y.std(axis=0))


def test_a_wild_outlier_does_not_hide_its_column(numbers):
    X, _, y = numbers
    spoilt = X.copy()
    spoilt[0, 0] = 1e15
    assert PearClassifier(random_state=0).fit(spoilt, y).score(X, y) > 0.85


@pytest.mark.parametrize("module", [None, with_dropout])
def test_seeded_alike_serially_in_threads_and_in_processes(module, numbers, quick):
    X, _, y = numbers
    model = PearClassifier(module=module, explainers=("intgrad", "shap"), **quick)

    def run(seed):
        return clone(model).set_params(random_state=seed).fit(X, y).predict_proba(X)

    serial = [run(seed) for seed in range(3)]
    assert not np.allclose(serial[0], serial[1])
    np.testing.assert_array_equal(Parallel(2, "threading")(map(delayed(run), range(3))), serial)
    with parallel_config("loky", inner_max_num_threads=2):
        np.testing.assert_array_equal(Parallel(2)(map(delayed(run), range(3))), serial)


def test_serving_changes_nothing_and_is_thread_safe(mixed_classifier, mixed):
    X = mixed[0][:10]

    def serve(name):
        return explain(mixed_classifier, X, name).values, mixed_classifier.predict_proba(X)

    names, before = ["grad", "smoothgrad", "lime", "shap"] * 2, pickle.dumps(mixed_classifier)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(serve, names)), list(map(serve, names)))
    assert pickle.dumps(mixed_classifier) == before


def test_a_module_instance_is_copied(numbers):
    X, _, y = numbers
    module = with_dropout(5, 2).double()
    before = module[0].weight.detach().clone()
    # 385 rows leave a last batch of one, which batch normalisation cannot take.
    model = PearClassifier(module=module, batch_size=32, max_epochs=2).fit(X[:385], y[:385])
    assert torch.equal(module[0].weight, before)
    assert not torch.equal(model.net_.module_[0].weight, before)
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda i, o: nn.Sequential(nn.Linear(i, o), nn.Softmax(1)), "returns probabilities"),
        (lambda i, o: nn.Sequential(nn.Linear(i, o), nn.Sigmoid()), "returns probabilities"),
        (lambda i, o: nn.Linear(i, 1), r"one logit per class.*got \(16, 1\)"),
        (lambda i, o: nn.Linear(i + 1, o), r"failed on a batch of shape \(16, 5\)"),
        (lambda i, o: "net", "got str"),
    ],
)
def test_bad_module(module, message, numbers):
    with pytest.raises(ValueError, match=message):
        PearClassifier(module=module).fit(numbers[0], numbers[2])


def test_skorch_callbacks(numbers, quick, tmp_path):
    X, _, y = numbers
    own = [
        callbacks.EpochScoring("accuracy", lower_is_better=False),
        callbacks.EpochScoring("roc_auc", name="auc", use_caching=False, on_train=True),
        ("rate", callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5)),
        callbacks.GradientNormClipping(1.0),
        callbacks.Checkpoint(dirname=tmp_path),
        callbacks.EarlyStopping(patience=2, threshold=0.9),
    ]
    model = PearClassifier(callbacks=own, lr=0.04, **{**quick, "max_epochs": 20}).fit(X, y)
    assert np.isnan(model.history_[:, "consensus_loss"]).sum() == 3
    assert model.history_[:3, "event_lr"] == [0.04, 0.02, 0.01]
    assert model.history_[:, "accuracy"][-1] > 0.6 and model.history_[:, "auc"][-1] > 0.7
    assert (tmp_path / "params.pt").exists()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_early_stopping_keeps_the_best_epoch(numbers):
    X, seen = numbers[0], []

    class Record(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append(net.module_.layers[0].weight.detach().clone())

    noise = np.random.default_rng(0).integers(0, 2, len(X))
    model = PearClassifier(0.0, early_stopping=True, max_epochs=99, weight_decay=0, random_state=0)
    model.set_params(callbacks=[Record()]).fit(X, noise)
    assert model.n_iter_ < 99
    best = np.argmin(model.history_[:, "valid_loss"])
    assert torch.equal(model.net_.module_.layers[0].weight, seen[best])


def test_progress_bar_on_request(numbers, quick, capsys):
    PearRegressor(**quick).fit(*numbers[:2])
    assert capsys.readouterr() == ("", "")
    PearRegressor(verbose=True, teacher=None, **quick).fit(*numbers[:2])
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize("lr", [1e3, 1e30])
def test_divergence_raises(lr, numbers):
    with pytest.raises(ValueError, match="diverged.*Lower lr"):
        PearRegressor(lr=lr, random_state=0).fit(*numbers[:2])


def test_ctrl_c_propagates(numbers, quick):
    X, _, y = numbers
    model = PearClassifier(
        callbacks=[callbacks.EarlyStopping(), Interrupt()], teacher=None, **quick
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"consensus_lambda": [0]}).fit(X, y)


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_failed_refit_leaves_the_earlier_fit(warm_start, numbers, mixed, quick):
    X, _, y = numbers
    model = PearClassifier(warm_start=warm_start, teacher=None, **quick).fit(X, y)
    n_epochs = model.n_iter_
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Interrupt()]).fit(*((X, y) if warm_start else mixed))
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert (model.n_iter_, model.n_features_in_, list(model.classes_)) == (n_epochs, 5, [0, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("consensus_lambda", 1.5),
        ("consensus_lambda", float("nan")),
        ("consensus_mu", "half"),
        ("explainers", ("grad",)),
        ("explained_output", "proba"),
        ("hidden_layer_sizes", -3),
        ("activation", "gelu"),
        ("module", "mlp"),
        ("scaling", "robust"),
        ("categorical_features", "city"),
        ("background_size", -1),
        ("max_epochs", 0),
        ("batch_size", 2.5),
        ("lr", 0),
        ("weight_decay", -1),
        ("early_stopping", "yes"),
        ("recipe", "mine"),
        ("class_weight", "equal"),
        ("callbacks", [3]),
        ("device", "gpu"),
        ("device", "cuda:99"),
        ("warm_start", "no"),
        ("random_state", "seed"),
        ("verbose", -1),
    ],
)
def test_bad_parameter_is_named_with_its_value(name, value, numbers):
    with pytest.raises(ValueError, match=name) as caught:
        PearClassifier(**{name: value}).fit(numbers[0], numbers[2])
    assert repr(value) in str(caught.value)


def test_warnings_where_lambda_cannot_do_its_job(numbers, quick):
    X, _, y = numbers
    with pytest.warns(UserWarning, match="ignores the labels"):
        PearClassifier(1, **quick).fit(X, y)
    with pytest.warns(UserWarning, match="at least 3 features that vary; got 2"):
        PearClassifier(teacher=None, **quick).fit(X * [1, 1, 0, 0, 0], y)
