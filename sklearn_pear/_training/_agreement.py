"""The second phase of a fit: a small net of its own, which rescales the first phase's effects."""

import warnings
from functools import partial
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer
from torch import Tensor

from sklearn_pear._threads import one_thread
from sklearn_pear._training._batches import Batch
from sklearn_pear._training._callbacks import FollowSchedule, ProgressBar, RecordLosses
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._linearisation import Linearisation
from sklearn_pear._training._net import AdamW, ConsensusNet, make_criterion
from sklearn_pear._training._schedule import Recipe
from sklearn_pear.nn._correction import Correction, CorrectionLoss, LinearisedRows


@one_thread()
def train_agreement(
    net: ConsensusNet, data: TrainingData, recipe: Recipe, linearisation: Linearisation
) -> None:
    """Train a correction, and write it into the network of `net` unless it fails."""
    network = net.module_
    if not network.linear_path.requires_grad:
        _warn_of_dropping("it would change the weight 'linear_path', which is frozen")
        return
    correction = Correction(
        linearisation.bands,
        linearisation.divergence,
        linearisation.batches[0][0],
        held_columns=recipe.loss.listed_columns,
        holds_interactions=not all(each.requires_grad for each in network.layers[-1].parameters()),
    )
    second = _make_net(correction, data, recipe, linearisation)
    second.history = net.history
    second.run(linearisation)
    result = correction.factors().detach(), correction.interaction_weight().item()
    rescaled = linearisation.bands.rescaled(*result)
    if fault := linearisation.check.fault(rescaled, data.settings.consensus_lambda):
        _warn_of_dropping(fault)
    else:
        linearisation.bands.write(network, *result)


class CorrectionNet(NeuralNet):
    """Its module is a `Correction`, and its batches were prepared in advance."""

    def run(self, linearisation: Linearisation) -> None:
        """As skorch's `partial_fit`, but without swallowing KeyboardInterrupt."""
        self.notify("on_train_begin")
        self.fit_loop(linearisation)
        self.notify("on_train_end")

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def get_split_datasets(
        self, X: Linearisation, y: None = None
    ) -> tuple[list[Batch], list[Batch] | None]:
        return X.batches, X.validation

    def get_iterator(self, dataset: list[Batch], training: bool = False) -> list[Batch]:
        return dataset

    def infer(self, x: LinearisedRows) -> Tensor:
        return self.module_(x)

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: LinearisedRows, training: bool = False
    ) -> Tensor:
        return self.criterion_(y_pred, y_true, module=self.module_, X=X)


class Project(Callback):
    def on_batch_end(self, net: CorrectionNet, **kwargs: Any) -> None:
        net.module_.project()


def _make_net(
    correction: Correction, data: TrainingData, recipe: Recipe, linearisation: Linearisation
) -> CorrectionNet:
    schedule = recipe.second_phase
    assert schedule is not None
    n_batches = len(linearisation.batches)
    callbacks = [FollowSchedule(schedule, n_batches), RecordLosses(schedule), Project()]
    if data.settings.verbose:
        callbacks.append(ProgressBar(schedule.max_epochs))
    kind = partial(CorrectionLoss, divergence=linearisation.divergence)
    return CorrectionNet(
        correction,
        criterion=make_criterion(data, recipe, 0, kind),  # it draws nothing, so any seed will do
        optimizer=AdamW,
        optimizer__weight_decay=schedule.weight_decay,
        optimizer__betas=(0.9, schedule.beta2),
        optimizer__fused=True,
        lr=schedule.lr,
        max_epochs=schedule.max_epochs,
        callbacks=callbacks,
        verbose=0,
    ).initialize()


def _warn_of_dropping(reason: str) -> None:
    warnings.warn(
        f"Training for agreement was dropped, since {reason}. The model is that of "
        "consensus_lambda=0.",
        stacklevel=7,
    )
