import pickle
from contextlib import nullcontext
from fnmatch import fnmatch
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import accuracy_score, mean_absolute_error
from sklearn.naive_bayes import GaussianNB
from skorch import callbacks

from sklearn_pear import PearClassifier, PearRegressor


def first_phase(model):
    return [epoch for epoch in model.history_ if np.isnan(epoch["consensus_loss"])]


def test_callbacks_are_copied(numbers, quick):
    scheduler = callbacks.LRScheduler("StepLR", step_size=2)
    before = dict(vars(scheduler))
    model = PearRegressor(callbacks=[scheduler], teacher=None, **quick).fit(*numbers[:2])
    assert vars(scheduler) == before and b"torch.storage" not in pickle.dumps(model)


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "StepLR", "step_size": 2, "gamma": 0.5},
        {"policy": "CosineAnnealingLR", "T_max": 6},
        {"policy": "ReduceLROnPlateau", "patience": 1, "threshold": 0.99},
    ],
)
def test_a_schedule_goes_on_after_a_warm_start(options, numbers, quick):
    model = PearRegressor(0, callbacks=[callbacks.LRScheduler(**options)], **quick)
    model.set_params(teacher=None, early_stopping=False)
    whole = clone(model).set_params(max_epochs=6).fit(*numbers[:2])
    model.set_params(max_epochs=3, warm_start=True).fit(*numbers[:2])
    resumed = pickle.loads(pickle.dumps(model)).fit(*numbers[:2])
    assert resumed.history_[:, "event_lr"] == pytest.approx(whole.history_[:, "event_lr"])
    assert whole.history_[-1, "event_lr"] < whole.history_[0, "event_lr"]


def test_freezers_go_on_after_a_warm_start(numbers, quick):
    own = [callbacks.Freezer("layers.0*"), callbacks.Unfreezer("layers.0*", at=3)]
    model, weights = PearRegressor(callbacks=own, **quick), []
    for _ in range(4):
        weights.append(model.partial_fit(*numbers[:2]).net_.module_.layers[0].weight)
    assert [torch.equal(*pair) for pair in pairwise(weights)] == [True, False, False]


@pytest.mark.parametrize("teacher", [GaussianNB(), None])
def test_checkpoints_hold_the_model_of_the_first_phase(teacher, numbers, tmp_path, as_trained):
    own = [callbacks.TrainEndCheckpoint(dirname=tmp_path), callbacks.Checkpoint(dirname=tmp_path)]
    model = PearClassifier(
        0, callbacks=own, teacher=teacher, early_stopping=True, lr=0.05, random_state=0
    )
    # The better the training rows are learned, the worse these are, so an early epoch is kept.
    X, _, y = numbers
    model.fit(X, y, X_val=X, y_val=1 - y)
    assert not first_phase(model)[-1]["valid_loss_best"]
    clone(model).set_params(consensus_lambda=0.5).fit(X, y, X_val=X, y_val=1 - y)
    for name in ("train_end_params.pt", "params.pt"):
        saved = torch.load(tmp_path / name, weights_only=True)
        torch.testing.assert_close(saved, model.net_.module_.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"keep_effects": False}], ids=str)
def test_a_pickled_checkpoint_predicts_and_holds_no_training_row(
    options, numbers, quick, tmp_path, as_trained
):
    X, y = numbers[:2]
    own = [
        callbacks.EpochScoring("r2", on_train=True),
        callbacks.Checkpoint(monitor=None, dirname=tmp_path, f_pickle="net.pkl"),
    ]
    model = PearRegressor(0.5 if options else 0, callbacks=own, verbose=1, **quick, **options)
    fitted = model.fit(X, y)._model
    stored = (tmp_path / "net.pkl").read_bytes()
    encoded = fitted.inputs.encoder.transform(X)
    for values in (X[:, 0], encoded[:, 0], y, fitted.task.encode(y[:, None])[:, 0]):
        for dtype in (np.float64, np.float32):
            assert sum(each.tobytes() in stored for each in values.astype(dtype)) <= 2  # by chance
    np.testing.assert_array_equal(
        pickle.loads(stored).predict(encoded), model.net_.predict(encoded)
    )


@pytest.mark.parametrize("monitor", ["valid_loss_best", "r2_best"])
def test_a_best_checkpoint_is_loaded_after_a_warm_start(monitor, numbers, quick, tmp_path):
    X, y = numbers[:2]
    model = PearRegressor(teacher=None, warm_start=True, **quick).fit(X, y)
    best = callbacks.Checkpoint(
        monitor, f_params="{last_epoch[epoch]}.pt", dirname=tmp_path, load_best=True
    )
    own = [callbacks.EpochScoring("r2", lower_is_better=False), best]
    model.set_params(consensus_lambda=0, callbacks=own)
    for _ in range(2):
        # These validation rows get worse as the others are learned.
        model.fit(X, y, X_val=X, y_val=-y)
        assert model.history_[-1, "event_cp"]
        saved = torch.load(tmp_path / f"{model.n_iter_}.pt", weights_only=True)
        assert torch.equal(saved["layers.0.weight"], model.net_.module_.layers[0].weight)


@pytest.mark.parametrize("kind", [callbacks.TrainEndCheckpoint, callbacks.Checkpoint])
def test_a_new_fit_goes_on_from_a_checkpoint(kind, numbers, quick, tmp_path):
    saved = kind(dirname=tmp_path)
    model = PearRegressor(0, callbacks=[saved], teacher=None, **quick).fit(*numbers[:2])
    again = PearRegressor(0, teacher=None, **quick).set_params(
        callbacks=[callbacks.LoadInitState(saved)], lr=1e-9
    )
    again.fit(*numbers[:2])
    assert again.n_iter_ > model.n_iter_ and again.history_[0, "dur"] == model.history_[0, "dur"]
    torch.testing.assert_close(again.net_.module_.state_dict(), model.net_.module_.state_dict())


def test_callbacks_see_the_epoch_that_stops_the_fit(numbers):
    own = [callbacks.LRScheduler("StepLR", step_size=100)]
    model = PearClassifier(callbacks=own, early_stopping=True, lr=0.05, random_state=0)
    model.set_params(max_epochs=200, teacher=GaussianNB())
    epochs = first_phase(model.fit(numbers[0], np.random.default_rng(0).integers(0, 2, 400)))
    assert len(epochs) < 200
    assert not epochs[-1]["valid_loss_best"]
    assert all("event_lr" in epoch for epoch in epochs)


def test_a_stopper_and_a_scheduler_leave_the_second_phase_whole(numbers, quick):
    stopper = callbacks.EarlyStopping(monitor="train_loss", patience=1, threshold=0.99)
    model = PearClassifier(teacher=None, **quick).set_params(max_epochs=5)
    whole = clone(model).fit(numbers[0], numbers[2])
    model.set_params(callbacks=[stopper, callbacks.LRScheduler("StepLR", step_size=1)])
    second_phase = model.fit(numbers[0], numbers[2]).history_[2:]
    assert len(first_phase(model)) == 2
    assert len(second_phase) == whole.n_iter_ - 5 > 1
    assert all(epoch["consensus_loss"] > 0 and "event_lr" not in epoch for epoch in second_phase)


def test_a_stopper_sees_the_consensus_term_where_the_first_phase_has_it(numbers):
    stopper = callbacks.EarlyStopping(monitor="train_loss", patience=1, threshold=0.99)
    model = PearClassifier(callbacks=[stopper], teacher=None, keep_effects=False, random_state=0)
    model.fit(numbers[0], numbers[2])
    assert model.n_iter_ == 2 and model.history_[0, "consensus_loss"] > 0


def test_callbacks_belong_to_the_first_phase(numbers, quick):
    events = []

    class Record(callbacks.Callback):
        def on_train_begin(self, net, **kwargs):
            events.append("begin")

        def on_epoch_end(self, net, **kwargs):
            events.append("epoch")

        def on_train_end(self, net, **kwargs):
            events.append("end")

    model = PearRegressor(callbacks=[Record()], teacher=None, **quick).fit(*numbers[:2])
    assert model.n_iter_ > 2
    assert events == ["begin", "epoch", "epoch", "end"]


def test_a_best_checkpoint_does_not_undo_the_second_phase(numbers, quick, tmp_path):
    X, _, y = numbers
    best = callbacks.Checkpoint(monitor="roc_auc_best", dirname=tmp_path, load_best=True)
    own = [callbacks.EpochScoring("roc_auc", lower_is_better=False), best]
    plain, trained = (PearClassifier(value, callbacks=own, **quick).fit(X, y) for value in (0, 0.9))
    assert np.abs(plain.predict_proba(X) - trained.predict_proba(X)).max() > 0.02


@pytest.mark.parametrize("pattern", ["layers.*", "layers.1.bias", "curves.*", "linear_path"])
def test_a_frozen_weight_stays_as_it_is(pattern, mixed, quick):
    model = PearClassifier(0, monotonic_cst={"age": 1}, warm_start=True, **quick).fit(*mixed)
    before = dict(model.net_.module_.named_parameters())
    model.set_params(consensus_lambda=0.9, callbacks=[callbacks.Freezer(pattern)])
    is_needed = pattern == "linear_path"
    with pytest.warns(UserWarning, match="'linear_path'.* frozen") if is_needed else nullcontext():
        model.fit(*mixed)
    for name, weight in model.net_.module_.named_parameters():
        assert torch.equal(weight, before[name]) == fnmatch(name, pattern)
    assert (model.history_[-1, "consensus_loss"] > 0) != is_needed


def test_classes_names_and_parameters(numbers, quick, capsys):
    own = [callbacks.PrintLog, ("rate", callbacks.LRScheduler("StepLR", step_size=1))]
    model = PearRegressor(0, callbacks=own, teacher=None, lr=0.01, **quick)
    model.set_params(callbacks__rate__gamma=0.5, callbacks__PrintLog__floatfmt=".7f")
    assert clone(model).fit(*numbers[:2]).history_[:, "event_lr"] == [0.01, 0.005]
    assert "0.0050000" in capsys.readouterr().out and not hasattr(own[1][1], "gamma")
    with pytest.raises(ValueError, match=r"one of the callbacks \['PrintLog', 'rate'\]"):
        model.set_params(callbacks__speed__gamma=0.5)


@pytest.mark.parametrize("kind", [callbacks.EpochScoring, callbacks.BatchScoring])
def test_scoring_is_in_the_users_units_and_labels(kind, numbers, mixed, quick, as_trained):
    X, y = numbers[0], 100 * numbers[1] + 5000
    options = {"early_stopping": False, "teacher": None, **quick}
    model = PearRegressor(0, callbacks=[kind(mean_absolute_error)], **options).fit(
        X, y, X_val=X, y_val=y
    )
    assert model.history_[-1, "mean_absolute_error"] == pytest.approx(
        mean_absolute_error(y, model.predict(X)), 1e-4
    )

    def says_yes(net, X, y):
        return accuracy_score(y == "yes", net.predict(X) == "yes")

    X, y = mixed
    model = PearClassifier(0, callbacks=[kind(says_yes), kind(None, on_train=True)], **options).fit(
        X, y, X_val=X, y_val=y
    )
    assert model.history_[-1, "says_yes"] == pytest.approx(model.score(X, y))
    assert model.history_[-1, "score"] == pytest.approx(model.score(X, y), abs=0.05)
