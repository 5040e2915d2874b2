"""The user's skorch callbacks: their parameters, and the copies that a fit runs."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EpochScoring,
    Freezer,
    LoadInitState,
    LRScheduler,
    Unfreezer,
)
from skorch.callbacks.scoring import ScoringBase
from skorch.history import History
from torch import Tensor, nn
from torch.optim import Optimizer

from sklearn_pear._devices import TensorLike
from sklearn_pear._typing import Params
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._tasks import Task

Entry: TypeAlias = Callback | type[Callback] | tuple[str, Callback]  # as skorch takes a callback
Entries: TypeAlias = Sequence[Entry] | None


class Net(Protocol):
    """What a callback uses of the net that it runs in."""

    module_: nn.Module
    criterion_: ConsensusLoss
    optimizer_: Optimizer
    history: History
    callbacks: Entries
    callbacks_: list[tuple[str, Callback]]
    lr: float

    def forward(self, X: TensorLike) -> Tensor: ...


def unnamed(entries: Entries) -> list[Callback]:
    return [named(entry)[1] for entry in entries or ()]


def named(entry: Entry) -> tuple[str, Callback]:
    """A callback without a name of its own goes by that of its class."""
    if isinstance(entry, tuple | list):
        return entry[0], entry[1]
    return (entry if isinstance(entry, type) else type(entry)).__name__, entry


def with_params(entries: Entries, params: Params) -> list[Entry]:
    """A new list, after skorch's ``name__param=value`` and ``name=callback``."""
    entries = list(entries or ())
    names = [named(entry)[0] for entry in entries]
    changes: dict[int, Params] = {}
    for key, value in params.items():
        name, _, param = key.partition("__")
        if names.count(name) != 1:
            raise ValueError(f"callbacks__{key} must name exactly one of the callbacks {names}.")
        if param:
            changes.setdefault(names.index(name), {})[param] = value
        else:
            entries[names.index(name)] = (name, value)
    for index, change in changes.items():
        entries[index] = (names[index], _fresh(unnamed(entries)[index], change))
    return [entry for entry, callback in zip(entries, unnamed(entries), strict=True) if callback]


def _fresh(callback: Callback | type[Callback], params: Params) -> Callback:
    """A shallow copy, so a list that the user passed in to collect results is still theirs."""
    if isinstance(callback, type):
        return callback(**params)
    callback = copy(callback)
    # skorch hands any other keyword of an LRScheduler on to its policy.
    if isinstance(callback, LRScheduler):
        vars(callback).update(params)
    elif params:
        callback.set_params(**params)
    return callback


def copy_callbacks(entries: Entries, task: Task) -> list[Entry]:
    """Copies for one fit, whose scorers see the user's labels and units."""
    copies = []
    for entry, original in zip(entries or (), unnamed(entries), strict=True):
        callback = _fresh(original, {})
        if isinstance(callback, ScoringBase):
            callback.initialize()
            callback.name = callback.name_
            callback.scoring = InUserUnits(callback.scoring_, task)
        if isinstance(callback, LoadInitState):
            # It expects a checkpoint that has run, but only copies of the user's ever do.
            callback.checkpoint = copy(callback.checkpoint).initialize()
        copies.append((entry[0], callback) if isinstance(entry, tuple | list) else callback)
    return copies


def without_rows(callback: Callback) -> Callback:
    """`EpochScoring` keeps the targets and predictions of the latest epoch."""
    if isinstance(callback, EpochScoring):
        callback = copy(callback)
        callback.y_trues_ = []
        callback.y_preds_ = []
    return callback


def need_validation(entries: Entries) -> bool:
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or getattr(callback, "on_train", True) is False
        for callback in _instances(entries)
    )


def have_scheduler(entries: Entries) -> bool:
    return any(isinstance(callback, LRScheduler) for callback in _instances(entries))


def _instances(entries: Entries) -> list[Callback]:
    return [_fresh(callback, {}) for callback in unnamed(entries)]


class Resume(Callback):
    """After a warm start, brings freezers, schedulers and checkpoints to where they were."""

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        history = net.history
        callbacks = unnamed(net.callbacks_)
        freezers = [each for each in callbacks if isinstance(each, Freezer | Unfreezer)]
        if freezers:
            for n_epochs in range(1, len(history) + 1):
                net.history = History(list(history)[:n_epochs])
                for freezer in freezers:
                    freezer.on_epoch_begin(net)
        for each in callbacks:
            if isinstance(each, LRScheduler) and history:
                net.history = History()
                _fast_forward(each, net, history)
            if isinstance(each, Checkpoint) and each.event_name:
                # It finds its best epoch by counting those that have its event.
                for epoch in history:
                    epoch.setdefault(each.event_name, False)
        net.history = history

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        for each in unnamed(net.callbacks_):
            if resumed := vars(each).pop("resumed_", None):
                each.lr_scheduler_, rates = resumed
                for group, rate in zip(net.optimizer_.param_groups, rates, strict=True):
                    group["lr"] = rate


def _fast_forward(callback: LRScheduler, net: Net, history: History) -> None:
    """skorch would resume from a rate that the new optimiser does not have."""
    callback.on_train_begin(net)
    scheduler = callback.lr_scheduler_
    by_batch = callback.step_every == "batch"
    net.optimizer_.step()  # nothing has a gradient yet, but torch warns if a scheduler steps first
    scheduled = [epoch for epoch in history if by_batch or callback.event_name in (None, *epoch)]
    n_steps = sum(epoch["train_batch_count"] if by_batch else 1 for epoch in scheduled)
    if hasattr(scheduler, "num_bad_epochs"):  # it goes by a score
        for epoch in scheduled:
            scheduler.step(epoch.get(callback.monitor, np.inf))
    elif n_steps < getattr(scheduler, "total_steps", np.inf):  # a finished cycle starts again
        for _ in range(n_steps):
            scheduler.step()
    # Put in place at the first epoch, since the callback has yet to start one of its own.
    callback.resumed_ = scheduler, [group["lr"] for group in net.optimizer_.param_groups]


@dataclass(frozen=True)
class InUserUnits:
    """Lets a scoring callback see the user's labels and units, and not the encoded ones."""

    scoring: str | Callable[..., float] | None
    task: Task

    def __call__(self, net: Net, X: TensorLike, y: TensorLike) -> float:
        served = (_Classifier if self.task.is_classifier else _Regressor)(net, self.task)
        return check_scoring(served, self.scoring)(served, X, self.task.decode(np.asarray(y)))


class _NetAsEstimator(BaseEstimator):
    """A net in training. What it does not define, such as `module_`, is the net's own."""

    def __init__(self, net: Net, task: Task) -> None:
        self.net = net
        self.task = task

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "predict")) or name == "net":
            raise AttributeError(name)
        return getattr(self.net, name)

    def _serve(self, X: TensorLike) -> np.ndarray:
        scores = self.net.forward(X).detach().double().numpy()
        return self.task.serve(scores.reshape(len(scores), -1))


class _Classifier(ClassifierMixin, _NetAsEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return self.task.labels

    def predict_proba(self, X: TensorLike) -> np.ndarray:
        return self._serve(X)

    def predict(self, X: TensorLike) -> np.ndarray:
        return self.classes_[self._serve(X).argmax(axis=1)]


class _Regressor(RegressorMixin, _NetAsEstimator):
    def predict(self, X: TensorLike) -> np.ndarray:
        values = self._serve(X)
        return values[:, 0] if values.shape[1] == 1 else values
