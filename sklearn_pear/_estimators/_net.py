"""The skorch net whose criterion is the consensus loss."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.utils import TeeGenerator, to_tensor
from torch import Tensor

from sklearn_pear._estimators._batches import Batch, Batches, Rows
from sklearn_pear._estimators._modules import training_dtype
from sklearn_pear._estimators._random import PrivateRandomness
from sklearn_pear.nn._network import Network

# torch imports much of itself when the first optimiser is made. That changes warning filters and
# is not safe from two threads at once, so it happens here and not inside a fit.
torch.optim.SGD([torch.zeros(1, requires_grad=True)])

# glibc returns freed memory to the system unless it has seen a larger block freed, and then each
# step faults its activations in again. One untouched block, freed at once, prevents that.
np.empty(30 * 2**20, dtype=np.uint8)


class ConsensusNet(NeuralNet):
    """Passes X to the criterion, reads losses once an epoch, and lets Ctrl-C through."""

    should_stop = False
    n_validation_rows = 0  # taken from the end
    shuffle_generator: torch.Generator | None = None
    randomness: PrivateRandomness | None = None

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def check_data(self, X: Any, y: Any) -> None:
        """The estimator has checked it already."""

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, Any]:
        rows = X if isinstance(X, Rows) else self.get_dataset(X, y)
        if not self.n_validation_rows:
            return rows, None
        boundary = len(rows) - self.n_validation_rows
        return rows.between(0, boundary), rows.between(boundary, len(rows))

    def get_iterator(self, dataset: Any, training: bool = False) -> Batches:
        return Batches(dataset, self.batch_size, self.shuffle_generator if training else None)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Any:
        """As in skorch, but without swallowing KeyboardInterrupt."""
        self.should_stop = False
        self.notify("on_train_begin", X=X, y=y)
        training, validation = self.get_split_datasets(X, y)
        datasets = {"dataset_train": training, "dataset_valid": validation}
        for _ in range(self.max_epochs):
            self.notify("on_epoch_begin", **datasets)
            self.run_single_epoch(self.get_iterator(training, True), True, "train", self.train_step)
            if validation is not None:
                with self.criterion_._validating():
                    batches = self.get_iterator(validation)
                    self.run_single_epoch(batches, False, "valid", self.validation_step)
            self._end_epoch(datasets)
            if self.should_stop:
                break
        self.notify("on_train_end", X=X, y=y)
        self._zero_grad_optimizer()
        self._set_training(False)
        return self

    def _end_epoch(self, datasets: dict[str, Any]) -> None:
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # skorch's EarlyStopping stops by raising what Ctrl-C raises.
                if not isinstance(callback, EarlyStopping) or callback.misses_ < callback.patience:
                    raise
                self.should_stop = True

    def run_single_epoch(
        self, iterator: Iterable[Batch], training: bool, prefix: str, step_fn: Any, **params: Any
    ) -> None:
        self._set_training(training)
        terms = ("task_loss", "consensus_loss")
        names = [f"{prefix}_loss", *(term if training else f"valid_{term}" for term in terms)]
        records, sizes = [], []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            losses = (step["loss"].detach(), *self.criterion_.terms_)
            sizes.append(len(batch[0]))
            # Left as tensors for now: reading one would wait for the device.
            records.append(self.history[-1]["batches"][-1])
            records[-1].update(zip(names, losses, strict=True))
            records[-1][f"{prefix}_batch_size"] = sizes[-1]
            self.notify("on_batch_end", batch=batch, training=training, **step)
        self.history.record(f"{prefix}_batch_count", len(records))
        for name in names:
            values = torch.stack([record[name] for record in records]).tolist()
            for record, value in zip(records, values, strict=True):
                record[name] = value
            self._record_epoch(name, float(np.dot(values, sizes) / sum(sizes)))

    def _record_epoch(self, name: str, value: float) -> None:
        if name in ("train_loss", "valid_loss"):
            earlier = (epoch.get(name, np.inf) for epoch in self.history)
            self.history.record(f"{name}_best", value < min(earlier))
        self.history.record(name, value)

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        weights = [weight for group in self.optimizer_.param_groups for weight in group["params"]]
        for weight in weights:
            weight.grad = None
        step = self._forward(batch)
        step["loss"].backward()
        named = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
        self.optimizer_.step()
        return step

    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        with torch.no_grad():
            return self._forward(batch)

    def _forward(self, batch: Batch) -> dict[str, Tensor]:
        if self.randomness is None or isinstance(self.module_, Network):
            return self._loss_of(batch)
        with self.randomness:
            step = self._loss_of(batch)
        if not self.randomness.was_needed and self.module_.training:
            self.randomness = None  # it costs time on every operation
        return step

    def _loss_of(self, batch: Batch) -> dict[str, Tensor]:
        X, y = batch
        output = self.module_(X)
        loss = self.criterion_(output, y, module=self.module_, X=X, sample_weight=batch.weights)
        return {"loss": loss, "y_pred": output}

    def get_loss(self, y_pred: Any, y_true: Any, X: Any = None, training: bool = False) -> Tensor:
        y_true, X = to_tensor((y_true, X), device=self.device)
        return self.criterion_(y_pred, y_true, module=self.module_, X=X)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        return self.module_(to_tensor(x, device=self.device).to(training_dtype(self.module_)))


class ClassifierNet(ConsensusNet, NeuralNetClassifier):
    """Works in class indices and the network's own inputs."""

    def _get_predict_nonlinearity(self) -> Any:
        return torch.nn.Softmax(dim=-1)


class RegressorNet(ConsensusNet, NeuralNetRegressor):
    """Works in the standardised target and the network's own inputs."""
