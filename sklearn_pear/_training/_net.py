"""The skorch net whose criterion is the consensus loss."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from inspect import unwrap
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, PrintLog
from skorch.dataset import Dataset
from skorch.history import History
from skorch.utils import to_tensor
from torch import Tensor, nn

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import TensorLike, as_tensor, check_trainable, resolve_device
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._threads import LARGE_STEP, threads_for
from sklearn_pear._training._batches import Batch, Batches, TensorRows, split_rows
from sklearn_pear._training._callbacks import StopTraining, built_in_callbacks
from sklearn_pear._training._data import Stream, TrainingData
from sklearn_pear._training._fitted import FittedModel, Progress, copy_module, training_dtype
from sklearn_pear._training._random import PrivateRandomness, load_torch_compiler
from sklearn_pear._training._replay import Replay, Step, can_replay
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._user_callbacks import copy_callbacks, named, unnamed, without_rows
from sklearn_pear._typing import Params, State
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import Network, to_array


class AdamW(torch.optim.AdamW):
    """torch's, without the decorators that import its compiler, which takes over a second."""

    add_param_group = unwrap(torch.optim.AdamW.add_param_group)
    zero_grad = unwrap(torch.optim.AdamW.zero_grad)
    step = torch.no_grad()(unwrap(torch.optim.AdamW.step))

    def _accelerator_graph_capture_health_check(self) -> None:
        """torch's asks for the GPU's stream, which opens a CUDA context even in a fit on the CPU.

        It guards against recording the optimiser's step in a graph, which a fit never does.
        """


class ConsensusNet(NeuralNet):
    """Unlike skorch's net, it gives its criterion the module and X, and Ctrl-C stops it."""

    callbacks_: list[tuple[str, Callback]]
    added_: Sequence[Callback] = ()  # those of them that a fit adds for its run
    randomness_: PrivateRandomness | None = None
    replay_: Replay | None = None

    def __init__(
        self, *args: Any, inputs: Inputs, seed: int, loss_scale: float = 1.0, **kwargs: Any
    ) -> None:
        """`loss_scale` makes a chunk of a stream count by its weight against the earlier ones."""
        super().__init__(*args, **kwargs)
        self.inputs = inputs
        self.seed = seed
        self.loss_scale = loss_scale

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def run(self, rows: TensorRows, schedule: Schedule, *first: Callback) -> None:
        """Train for the first phase. The callbacks `first` run before all others."""
        own = self.callbacks_
        self.iterator_train__most = schedule.most_batches
        n_batches = len(self.get_iterator(rows, training=True))
        before, after = built_in_callbacks(self, schedule, n_batches, self.shows_progress_)
        self.added_ = [*first, *before, *after]
        self.callbacks_ = [*map(named, [*first, *before]), *own, *map(named, after)]
        if not isinstance(self.module_, Network):
            self.randomness_ = PrivateRandomness(derive_seed(self.seed, 2))
        n_rows = min(schedule.batch_size, len(rows)) + schedule.mixed_rows
        n_weights = sum(weight.numel() for weight in self.module_.parameters())
        self.criterion_._lambda_share = float(schedule.has_consensus)
        if can_replay(self.module_, self.criterion_, len(self.inputs.schema.labels)):
            self.replay_ = Replay(self.module_, self.criterion_)
        try:
            with threads_for(n_rows * n_weights, LARGE_STEP):
                self.partial_fit(rows, epochs=schedule.max_epochs)
        finally:
            self.callbacks_ = own
            self.added_ = ()
            self.replay_ = None  # its graphs hold memory on the device

    def __getstate__(self) -> State:
        """A checkpoint pickles the net during a fit, when its parts hold training rows."""
        criterion = copy(self.criterion_)
        criterion._reference = Reference.of(self.inputs)
        callbacks = [
            (name, without_rows(callback))
            for name, callback in self.callbacks_
            if callback not in self.added_
        ]
        stripped = object.__new__(type(self))
        stripped.__dict__.update(
            vars(self),
            callbacks=[entry for entry in callbacks if entry[0] != "epoch_timer"],
            callbacks_=callbacks,
            criterion=criterion,
            criterion_=criterion,
            added_=(),
            randomness_=None,
            replay_=None,
        )
        return NeuralNet.__getstate__(stripped)

    def partial_fit(
        self,
        X: TensorLike | Dataset,
        y: TensorLike | None = None,
        classes: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """As in skorch, but without swallowing KeyboardInterrupt."""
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
        return self

    def run_single_epoch(self, iterator: Batches | None, training: bool, **kwargs: Any) -> None:
        with nullcontext() if training else self.criterion_._validating():
            super().run_single_epoch(iterator, training, **kwargs)

    def train_step_single(self, batch: Batch, **fit_params: Any) -> Step:
        if not self.module_.training:
            self.module_.train()
        if self.replay_:
            return self.replay_.take_step(self._forward_and_backward, batch)
        step = self._forward_and_backward(batch)
        if self.randomness_ and not self.randomness_.was_needed:
            self.randomness_ = None  # it costs time on every operation
        return step

    def validation_step(self, batch: Batch, **fit_params: Any) -> Step:
        if self.module_.training:
            self.module_.eval()
        with torch.no_grad():
            return self._forward(batch, training=False)

    def _forward_and_backward(self, batch: Batch) -> Step:
        step = self._forward(batch, training=True)
        (step["loss"] if self.loss_scale == 1 else self.loss_scale * step["loss"]).backward()
        return step

    def _forward(self, batch: Batch, training: bool) -> Step:
        """skorch's step, with a batch's soft targets and weights."""
        X, y = batch.for_loss or batch
        with self.randomness_ or nullcontext():
            y_pred = self.infer(X)
            loss = self.get_loss(y_pred, y, X=X, training=training, sample_weight=batch.weights)
        return {"loss": loss, "y_pred": y_pred.detach()[: len(batch[0])]}

    def infer(self, x: TensorLike, **fit_params: Any) -> Tensor:
        return self.module_(self._as_inputs(x))

    def get_loss(
        self,
        y_pred: Tensor,
        y_true: TensorLike,
        X: TensorLike,
        training: bool = False,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        X = self._as_inputs(X)
        y = to_tensor(y_true, device=self.device)
        return self.criterion_(y_pred, y, module=self.module_, X=X, sample_weight=sample_weight)

    def _as_inputs(self, X: TensorLike) -> Tensor:
        # The cast comes first, since MPS has no float64.
        return as_tensor(X).to(training_dtype(self.module_)).to(self.device)

    def tensor_rows(self, rows: EncodedRows, validation: EncodedRows | None = None) -> TensorRows:
        X = self.input_tensor(rows.matrix)
        held_out = self.tensor_rows(validation) if validation else None
        return TensorRows(X, self.target_tensor(rows.targets), rows.loss_weights, held_out)

    def target_tensor(self, values: np.ndarray) -> Tensor:
        dtype = training_dtype(self.module_) if values.dtype.kind == "f" else torch.long
        return torch.tensor(values, dtype=dtype).to(self.device)

    def input_tensor(self, matrix: np.ndarray) -> Tensor:
        """Encode a chunk at a time, so that only the result is held."""
        encoder = self.inputs.encoder
        dtype = training_dtype(self.module_)
        encoded = torch.empty(len(matrix), len(encoder.mean), dtype=dtype)
        for rows in encoder.chunks(len(matrix)):
            encoded[rows] = torch.from_numpy(encoder.transform(matrix[rows]))
            is_finite = encoded[rows].isfinite()
            if not is_finite.all():
                row, position = (~is_finite).nonzero()[0].tolist()
                j = encoder.layout.column[position]
                raise ValueError(
                    f"Column {self.inputs.schema.labels[j]!r} has the value "
                    f"{matrix[rows][row, j]}, which is too large for {dtype}. Use "
                    "scaling='auto', or rescale the column."
                )
        return encoded.to(self.device)

    def copy_for(self, data: TrainingData, recipe: Recipe) -> "ConsensusNet":
        """A net for another lambda, which goes on from where this one is."""
        net = make_net(copy_module(self.module_), data, recipe)
        net.resume(self.progress_after(data.progress))
        return net

    def resume(self, progress: Progress) -> None:
        """Take up the history and the optimiser's state."""
        # A checkpoint reads the last batch of an epoch, so each gets an empty one.
        self.history = History({**epoch, "batches": [{}]} for epoch in progress.history)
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
        """The inverse of `resume`. Of the history, only the epochs are kept."""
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


def make_net(module: nn.Module, source: TrainingData | FittedModel, recipe: Recipe) -> ConsensusNet:
    """A net around this very module, for a fit or for a fitted model."""
    settings = source.settings
    if settings.callbacks:
        load_torch_compiler()
    progress = source.progress
    schedule = recipe.first_phase
    # Each warm start draws new batches.
    seed = derive_seed(derive_seed(progress.seed, Stream.STEPS), len(progress.history))
    options: Params = {}
    if isinstance(source, TrainingData):
        device = resolve_device(settings.device)
        check_trainable(module, device, is_explained=settings.consensus_lambda > 0)
        options["loss_scale"] = source.all_rows.mean_loss_weight / progress.mean_weight
    else:
        device = next(module.parameters()).device
    if source.task.is_classifier:
        options["classes"] = np.arange(source.task.n_outputs)
        options["predict_nonlinearity"] = nn.Softmax(dim=-1)
    callbacks = copy_callbacks(settings.callbacks, source.task)
    net = (ClassifierNet if source.task.is_classifier else RegressorNet)(
        module,
        inputs=source.inputs,
        seed=seed,
        criterion=make_criterion(source, recipe, derive_seed(seed, 0)),
        optimizer=AdamW,
        optimizer__weight_decay=schedule.weight_decay,
        optimizer__betas=(0.9, schedule.beta2),
        optimizer__fused=device.type in ("cpu", "cuda"),
        optimizer__param_groups=_parameter_groups(module, schedule),
        lr=schedule.lr,
        max_epochs=schedule.max_epochs,
        batch_size=schedule.batch_size,
        iterator_train=Batches,
        iterator_train__seed=derive_seed(seed, 1),
        iterator_train__n_mixed=schedule.mixed_rows,
        iterator_valid=Batches,
        train_split=split_rows,
        callbacks=callbacks,
        device=device,
        verbose=int(any(isinstance(each, PrintLog) for each in unnamed(callbacks))),
        **options,
    ).initialize()
    net.shows_progress_ = bool(settings.verbose)
    net.resume(progress)
    net.module_.eval()
    return net


def make_criterion(
    source: TrainingData | FittedModel,
    recipe: Recipe,
    seed: int,
    kind: Callable[..., ConsensusLoss] = ConsensusLoss,
) -> ConsensusLoss:
    """The recipe's consensus loss, as an instance of `kind`."""
    settings = source.settings
    options = recipe.loss
    explainers = settings.own_explainers
    if len(options.groups) > 1:  # only "auto" has several, whose labels are the explainers' names
        explainers = [label for group in options.groups for label in group.labels]
    reference = Reference.of(source.inputs)
    is_explained = recipe.first_phase.has_consensus
    if is_explained and isinstance(source, TrainingData) and not source.has_earlier_chunks:
        # The synthetic background is made last, so training compares with real rows.
        reference = replace(reference, background_rows=source.draw_background(seed))
    criterion = settings.make_loss(
        explainers,
        kind,
        keep_effects=list(options.listed_columns) or settings.keeps_effects,
        reference=reference,
        random_state=seed,
    )
    return criterion._for_fit(options, source.task, source.outcome)


def _parameter_groups(module: nn.Module, schedule: Schedule) -> list[tuple[str, dict[str, float]]]:
    """skorch's patterns of parameter names, each with its own weight decay."""
    if not isinstance(module, Network) or module.linear_path is None:
        return []
    return [
        ("*.weight", {}),
        ("*.rises", {"weight_decay": schedule.curve_decay}),
        ("*", {"weight_decay": 0.0}),  # the biases and the linear path
    ]
