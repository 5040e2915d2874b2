"""The skorch net whose criterion is the consensus loss."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import EarlyStopping, EpochTimer, PrintLog
from skorch.history import History
from skorch.utils import TeeGenerator, to_tensor
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._training._anchor import Anchor
from sklearn_pear._training._architectures import Architecture, to_array, training_dtype
from sklearn_pear._training._batches import Batch, Batches, split_rows
from sklearn_pear._training._callbacks import StopTraining
from sklearn_pear._training._criterion import make_criterion
from sklearn_pear._training._fitted import FittedModel, Progress
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._random import PrivateRandomness
from sklearn_pear._training._torch_imports import load_torch_compiler
from sklearn_pear._training._user_callbacks import unnamed
from sklearn_pear.nn._loss import evaluation_mode


class ConsensusNet(NeuralNet):
    """Follows a plan, passes X to the criterion, reads losses once an epoch, and obeys Ctrl-C."""

    def __init__(
        self, *args: Any, plan: TrainingPlan, architecture: Architecture, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.plan = plan
        self.architecture = architecture

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_ = self.plan.first_epoch * self.plan.steps_per_epoch
        self.first_epoch_ = len(self.history) - self.plan.first_epoch
        bounds = self.architecture.bounds(self.module_, self.criterion_._options.task)
        self.bounds_ = [
            (self.module_.get_parameter(name).detach(), low.to(self.device), high.to(self.device))
            for name, (low, high) in bounds.items()
        ]
        self.n_anchored_ = 0
        self.randomness_ = None
        if self.architecture.may_be_random:
            self.randomness_ = PrivateRandomness(derive_seed(self.plan.seed, 2))

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        anchor: Anchor | None = None,
        **fit_params: Any,
    ) -> Any:
        """As in skorch, but without swallowing KeyboardInterrupt."""
        self.anchor_ = anchor
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y, **fit_params)
        except StopTraining:
            pass
        except KeyboardInterrupt:
            # skorch's EarlyStopping stops by raising what Ctrl-C raises.
            stoppers = [each for _, each in self.callbacks_ if isinstance(each, EarlyStopping)]
            if all(each.misses_ < each.patience for each in stoppers):
                raise
        self.notify("on_train_end", X=X, y=y)
        self.optimizer_.zero_grad()
        self.module_.eval()
        self.anchor_ = None  # it holds training rows
        return self

    def run_single_epoch(
        self, iterator: Iterable[Batch] | None, training: bool, prefix: str, step_fn: Any, **_: Any
    ) -> None:
        if iterator is None:
            return
        self.module_.train(training)
        names = ["train_loss", "task_loss", "consensus_loss"]
        if not training:
            names = ["valid_loss", "valid_task_loss", "valid_consensus_loss"]
        records = []
        sizes = []  # a number of rows, or a sum of weights
        with nullcontext() if training else self.criterion_._validating():
            for batch in iterator:
                self.notify("on_batch_begin", batch=batch, training=training)
                step = step_fn(batch)
                losses = (step["loss"].detach(), *self.criterion_.terms_)
                # Left as tensors for now: reading one would wait for the device.
                record = self.history[-1]["batches"][-1]
                record.update(zip(names, losses, strict=True))
                record[f"{prefix}_batch_size"] = len(batch[0])
                records.append(record)
                sizes.append(len(batch[0]) if batch.weights is None else batch.weights.sum())
                self.notify("on_batch_end", batch=batch, training=training, **step)
        self.history.record(f"{prefix}_batch_count", len(records))
        weights = np.array([float(size) for size in sizes])
        for name in names:
            values = torch.stack([record[name] for record in records]).tolist()
            for record, value in zip(records, values, strict=True):
                record[name] = value
            is_skipped = np.isnan(values) & name.endswith("consensus_loss")
            mean = np.nan
            if not is_skipped.all():
                counted = np.compress(~is_skipped, values)
                mean = float(np.average(counted, weights=weights[~is_skipped]))
            self._record_epoch(name, mean)

    def _record_epoch(self, name: str, value: float) -> None:
        if name in ("train_loss", "valid_loss"):
            # Only epochs that this run may end with compete, so a checkpoint keeps the same one.
            rivals = list(self.history)[self.first_epoch_ + self.plan.grace_epochs :]
            lowest = min((epoch.get(name, np.inf) for epoch in rivals), default=-np.inf)
            self.history.record(f"{name}_best", value < lowest)
        self.history.record(name, value)

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        self.step_ += 1
        rate = self.plan.rate(self.step_)
        for group in self.optimizer_.param_groups:
            if rate is not None:
                group["lr"] = rate
            for weight in group["params"]:
                weight.grad = None
        share = self.plan.lambda_share(self.step_)
        weight_of_term = self.criterion_.consensus_lambda * share
        # The anchor gives way as the task does, or no lambda could gain more than it allows.
        anchor_weight = 2 * weight_of_term * (1 - weight_of_term) * self.plan.term_scale
        anchor = self.anchor_ if anchor_weight else None
        if anchor is None:
            step, _ = self._forward(batch, share)
            loss = step["loss"]
        else:
            self.n_anchored_ += 1
            step, scores = self._forward(batch, share, anchor.rows(self.n_anchored_))
            loss = step["loss"].add(anchor.loss(self.n_anchored_, scores), alpha=anchor_weight)
        if self.plan.loss_scale != 1:
            loss = loss * self.plan.loss_scale
        loss.backward()
        named = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
        self.optimizer_.step()
        for weight, low, high in self.bounds_:
            weight.clamp_(low, high)
        return step

    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        with torch.no_grad():
            return self._forward(batch, 1)[0]

    def _forward(
        self, batch: Batch, lambda_share: float, extra: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Any]:
        """skorch's result of a step, and the scores of any `extra` rows."""
        X, y = batch.taught or batch
        scale = self.plan.term_scale
        turn = self.step_ if self.module_.training and self.plan.takes_turns else None
        with self.randomness_ or nullcontext():
            output, extra_scores = self._scores(X, extra)
            loss = self.criterion_._scheduled(
                output, y, self.module_, X, batch.weights, lambda_share, scale, turn
            )
        if self.randomness_ and not self.randomness_.was_needed and self.module_.training:
            self.randomness_ = None  # it costs time on every operation
        return {"loss": loss, "y_pred": output.detach()[: len(batch[0])]}, extra_scores

    def _scores(self, X: Tensor, extra: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if extra is None:
            return self.module_(X), None
        if not self.architecture.may_be_random:
            # One pass for both saves time.
            return self.module_(torch.cat([X, extra])).split([len(X), len(extra)])
        with evaluation_mode(self.module_):
            extra_scores = self.module_(extra)
        return self.module_(X), extra_scores

    def get_loss(self, y_pred: Any, y_true: Any, X: Any = None, training: bool = False) -> Tensor:
        y_true, X = to_tensor((y_true, X), device=self.device)
        return self.criterion_(y_pred, y_true, module=self.module_, X=X)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        return self.module_(to_tensor(x, device=self.device).to(training_dtype(self.module_)))

    def resume(self, progress: Progress) -> None:
        self.history = History(dict(epoch) for epoch in progress.history)
        step_device = self.device if self.optimizer_.defaults["fused"] else "cpu"
        for name, weight in self.module_.named_parameters():
            if name in progress.moments:
                self.optimizer_.state[weight] = {
                    key: torch.tensor(
                        values,
                        device=step_device if key == "step" else weight.device,
                        dtype=None if key == "step" else weight.dtype,
                    )
                    for key, values in progress.moments[name].items()
                }

    def progress_after(self, progress: Progress) -> Progress:
        moments = {
            name: {key: to_array(value) for key, value in self.optimizer_.state[weight].items()}
            for name, weight in self.module_.named_parameters()
            if weight in self.optimizer_.state
        }
        for epoch in self.history:
            # A callback may have recorded a tensor.
            unplain = {k: v for k, v in epoch.items() if isinstance(v, Tensor | np.generic)}
            epoch.update({key: value.tolist() for key, value in unplain.items()}, batches=[])
        return replace(progress, history=list(self.history), moments=moments)


class ClassifierNet(ConsensusNet, NeuralNetClassifier):
    """Works in class indices and the network's own inputs."""


class RegressorNet(ConsensusNet, NeuralNetRegressor):
    """Works in the standardised target and the network's own inputs."""


def make_net(
    model: FittedModel,
    plan: TrainingPlan,
    device: torch.device,
    callbacks: Sequence[Any] = (),
) -> ConsensusNet:
    """A net around the model's own module, which training then changes."""
    load_torch_compiler()
    schedule = plan.schedule
    task = model.task
    criterion = make_criterion(model, derive_seed(plan.seed, 0))
    kind: type[ConsensusNet] = RegressorNet
    as_classifier = {}
    if task.picks_one:
        kind = ClassifierNet
        as_classifier = {
            "classes": np.arange(task.n_outputs),
            "predict_nonlinearity": torch.nn.Softmax(dim=-1),
        }
    net = kind(
        model.module,
        plan=plan,
        architecture=model.architecture,
        criterion=criterion,
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=schedule.weight_decay,
        optimizer__betas=(0.9, schedule.beta2),
        optimizer__fused=device.type in ("cpu", "cuda"),
        optimizer__param_groups=model.architecture.parameter_groups(model.module, schedule),
        lr=schedule.lr,
        max_epochs=schedule.max_epochs - plan.first_epoch,
        batch_size=schedule.batch_size,
        iterator_train=Batches,
        iterator_train__seed=derive_seed(plan.seed, 1),
        iterator_train__epoch=plan.first_epoch,
        iterator_train__n_mixed=schedule.mixed_rows,
        iterator_train__most=schedule.most_batches,
        iterator_valid=Batches,
        train_split=split_rows,
        callbacks=list(callbacks),
        device=device,
        verbose=int(any(isinstance(each, PrintLog) for each in unnamed(callbacks))),
        **as_classifier,
    ).initialize()
    net.resume(model.progress)
    net.module_.eval()
    return net
