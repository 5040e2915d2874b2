"""The skorch callbacks of a fit."""

import math
from typing import Any

import torch
from skorch.callbacks import Callback
from tqdm import tqdm

# An epoch whose task loss is this many times the first batch's has diverged.
EXPLOSION = 1000


class StopTraining(Exception):
    """Ends the epochs early."""


class WeightAverage(Callback):
    """Validates, and ends with, a running average of the weights; training uses the live ones."""

    def __init__(self, n_steps: float) -> None:
        self.n_steps = n_steps

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.live_ = [weight.detach() for weight in net.module_.parameters()]
        self.other_ = [weight.clone() for weight in self.live_]
        self.step_ = 0
        self.averaged_ = False

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training == self.averaged_:
            for live, other in zip(self.live_, self.other_, strict=True):
                held = live.clone()
                live.copy_(other)
                other.copy_(held)
            self.averaged_ = not training

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            self.step_ += 1
            # Early on the average forgets faster, so that it leaves the first weights behind.
            share = min(1, max(1 / self.n_steps, 3 / (self.step_ + 2)))
            for live, average in zip(self.live_, self.other_, strict=True):
                average.lerp_(live, share)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.live_ = []
        self.other_ = []


class KeepBest(Callback):
    """Ends with the epoch of the lowest validation loss. It runs before the user's callbacks.

    skorch's `EarlyStopping` restores and stops in one callback. Run first, it would hide the last
    epoch from the user's callbacks; run last, it would show them the last weights as the final.
    """

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.weights_: dict[str, torch.Tensor] = {}

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.history[-1]["valid_loss_best"]:
            self.weights_ = {key: value.clone() for key, value in net.module_.state_dict().items()}

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.weights_:
            net.module_.load_state_dict(self.weights_)
        self.weights_ = {}


class StopWhenStale(Callback):
    """Stops when the validation loss has not fallen for a while. It runs after all the others."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.misses_ = -net.plan.grace_epochs

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.misses_ = 0 if net.history[-1]["valid_loss_best"] else self.misses_ + 1
        if self.misses_ >= net.plan.patience:
            raise StopTraining


class DivergenceCheck(Callback):
    """Raises rather than hand back a network of NaN or of huge weights."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.first_: float | None = None

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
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

    bar_: Any = None

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.bar_ = tqdm(total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = net.history[-1]
        names = [name for name in ("task_loss", "consensus_loss", "valid_loss") if name in epoch]
        shown = {name: epoch[name] for name in names if not math.isnan(epoch[name])}
        self.bar_.set_postfix(shown, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.close()
        self.bar_ = None
