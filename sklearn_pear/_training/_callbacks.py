"""The skorch callbacks that every fit may run. Each is made anew for one run of epochs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from tqdm import tqdm

from sklearn_pear._training._batches import Batch
from sklearn_pear._training._schedule import Schedule
from sklearn_pear._training._user_callbacks import Net, Resume
from sklearn_pear.nn._network import Network

# An epoch whose task loss is this many times the first batch's has diverged.
EXPLOSION = 1000
# Early stopping waits this long for a gain. Short epochs are noisy, so steps count too.
PATIENCE_EPOCHS = 6
PATIENCE_STEPS = 100
LOSS_NAMES = {
    True: ("train_loss", "task_loss", "consensus_loss"),
    False: ("valid_loss", "valid_task_loss", "valid_consensus_loss"),
}


def built_in_callbacks(
    net: Net, schedule: Schedule, n_batches: int, verbose: bool
) -> tuple[list[Callback], list[Callback]]:
    """Those that run before the user's callbacks, and those that run after them."""
    before = [FollowSchedule(schedule, n_batches), RecordLosses(schedule), DivergenceCheck()]
    after: list[Callback] = []
    network = net.module_
    task = net.criterion_._task
    if task and isinstance(network, Network) and network.signs is not None:
        before.append(KeepMonotone(network, task.directions))
    if net.callbacks:
        before.append(Resume())
    if verbose:
        after.append(ProgressBar(schedule.max_epochs))
    if schedule.averaged_epochs:
        after.append(WeightAverage(schedule.averaged_epochs * n_batches))
    if schedule.early_stopping:
        before.append(KeepBest())
        patience = max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / n_batches))
        after.append(StopWhenStale(patience, -schedule.n_unkept))
    return before, after


class StopTraining(Exception):
    """Ends the epochs early."""


@dataclass(eq=False)
class FollowSchedule(Callback):
    """Sets the rate and the share of lambda before each step."""

    schedule: Schedule
    n_batches: int
    step_: int = 0

    def on_batch_begin(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        schedule = self.schedule
        if not training:
            # Validation rows measure the term only where they decide on a network that trains it.
            net.criterion_._lambda_share = float(schedule.has_consensus and not schedule.is_second)
            return
        self.step_ += 1
        n_steps = schedule.max_epochs * self.n_batches
        net.criterion_._lambda_share = schedule.lambda_share(self.step_, n_steps)
        rate = schedule.rate(self.step_, n_steps)
        if rate is not None:
            for group in net.optimizer_.param_groups:
                group["lr"] = rate

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        net.criterion_._lambda_share = 1.0


@dataclass(eq=False)
class RecordLosses(Callback):
    """Records the two terms of each batch's loss, and the means over each epoch.

    skorch's own means ignore weights, and its "best" compares with every earlier epoch, even those
    of another phase or of an earlier fit.
    """

    schedule: Schedule

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.first_kept_ = len(net.history) + self.schedule.n_unkept

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        self.sizes_: dict[bool, list[float]] = {True: [], False: []}

    def on_batch_end(self, net: Net, batch: Batch, training: bool, **kwargs: Any) -> None:
        record = net.history[-1]["batches"][-1]
        for name, term in zip(LOSS_NAMES[training][1:], net.criterion_.terms_, strict=True):
            record[name] = term.item()
        size = len(batch[0]) if batch.weights is None else batch.weights.sum().item()
        self.sizes_[training].append(size)

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        history = net.history
        batches = history[-1]["batches"]
        for training, sizes in self.sizes_.items():
            if not sizes:
                continue
            total, *_ = names = LOSS_NAMES[training]
            for name in names:
                values = [batch[name] for batch in batches if name in batch]
                history.record(name, float(np.average(values, weights=sizes)))
            rivals = [epoch[total] for epoch in list(history)[self.first_kept_ : -1]]
            is_lowest = history[-1][total] < min(rivals, default=math.inf)
            history.record(f"{total}_best", is_lowest and len(history) > self.first_kept_)


class KeepMonotone(Callback):
    """Projected gradient descent: after each step, each weight is clipped to its sign."""

    def __init__(self, network: Network, directions: np.ndarray) -> None:
        device = network.device
        self.bounds_ = [
            (network.get_parameter(name).detach(), low.to(device), high.to(device))
            for name, (low, high) in network.bounds(directions).items()
        ]

    def on_batch_end(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        if training:
            for weight, low, high in self.bounds_:
                weight.clamp_(low, high)


@dataclass(eq=False)
class WeightAverage(Callback):
    """Validates, and ends with, a running average of the weights; training uses the live ones."""

    n_steps: float  # the horizon of the average

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.live_ = [weight.detach() for weight in net.module_.parameters()]
        self.other_ = [weight.clone() for weight in self.live_]
        self.step_ = 0
        self.averaged_ = False

    def on_batch_begin(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        if training == self.averaged_:
            for live, other in zip(self.live_, self.other_, strict=True):
                held = live.clone()
                live.copy_(other)
                other.copy_(held)
            self.averaged_ = not training

    def on_batch_end(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        if training:
            self.step_ += 1
            # Early on the average forgets faster, so that it leaves the first weights behind.
            share = min(1, max(1 / self.n_steps, 3 / (self.step_ + 2)))
            for live, average in zip(self.live_, self.other_, strict=True):
                average.lerp_(live, share)


class KeepBest(Callback):
    """Ends with the epoch of the lowest validation loss. It runs before the user's callbacks.

    skorch's `EarlyStopping` restores and stops in one callback. Run first, it would hide the last
    epoch from the user's callbacks; run last, it would show them the last weights as the final.
    """

    weights_: dict[str, torch.Tensor] | None = None

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if net.history[-1]["valid_loss_best"]:
            self.weights_ = {key: value.clone() for key, value in net.module_.state_dict().items()}

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        if self.weights_:
            net.module_.load_state_dict(self.weights_)


@dataclass(eq=False)
class StopWhenStale(Callback):
    """Stops when the validation loss has not fallen for a while. It runs after all the others."""

    patience: int
    misses_: int  # epochs without a gain; it starts below zero by those that cannot be kept

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        self.misses_ = 0 if net.history[-1]["valid_loss_best"] else self.misses_ + 1
        if self.misses_ >= self.patience:
            raise StopTraining


class DivergenceCheck(Callback):
    """Raises rather than hand back a network of NaN or of huge weights."""

    first_: float | None = None  # the first batch's task loss

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        epoch = net.history[-1]
        if self.first_ is None:
            self.first_ = max(epoch["batches"][0]["task_loss"], 1.0)
        trains_task = net.criterion_.consensus_lambda < 1
        exploded = trains_task and epoch["task_loss"] > EXPLOSION * self.first_
        total = sum(weight.detach().float().sum() for weight in net.module_.parameters())
        if exploded or not math.isfinite(total) or not math.isfinite(epoch["train_loss"]):
            raise ValueError(
                f"Training diverged in epoch {epoch['epoch']}: the loss is "
                f"{epoch['train_loss']:.3g} at lr={net.lr:g}. Lower lr, keep scaling='auto', or "
                "look for NaN in your own module or explainer."
            )


class ProgressBar(Callback):
    """One bar over the epochs, with the two terms of the loss."""

    def __init__(self, n_epochs: int) -> None:
        self.bar_ = tqdm(total=n_epochs, unit="epoch")

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        epoch = net.history[-1]
        names = [name for name in ("task_loss", "consensus_loss", "valid_loss") if name in epoch]
        shown = {name: epoch[name] for name in names if not math.isnan(epoch[name])}
        self.bar_.set_postfix(shown, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        self.bar_.close()
