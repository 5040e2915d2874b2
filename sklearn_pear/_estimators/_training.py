"""Puts a module, the loss, an optimiser and callbacks together into a net."""

from typing import Any

import numpy as np
import torch
from skorch.callbacks import LRScheduler
from torch import nn

from sklearn_pear._checks import derive_seed
from sklearn_pear._estimators._batches import count_batches
from sklearn_pear._estimators._callbacks import (
    DivergenceCheck,
    KeepBest,
    Progress,
    Schedule,
    WeightAverage,
)
from sklearn_pear._estimators._net import ClassifierNet, ConsensusNet, RegressorNet
from sklearn_pear._estimators._random import PrivateRandomness
from sklearn_pear._estimators._recipes import (
    CURVE_DECAY,
    MAX_VALIDATION_ROWS,
    PATIENCE,
    VALIDATION_SHARE,
    Recipe,
)
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import MIN_FEATURES, ConsensusLoss
from sklearn_pear.nn._network import Network


def make_net(
    params: dict[str, Any],
    recipe: Recipe,
    module: nn.Module,
    reference: Reference,
    n_classes: int | None,
    device: torch.device,
    seed: int,
) -> ConsensusNet:
    can_act = len(reference.varying) >= MIN_FEATURES
    criterion = ConsensusLoss(
        params["consensus_lambda"] if can_act else 0,
        consensus_mu=params["consensus_mu"],
        explainers=params["explainers"],
        explained_output=params.get("explained_output", "logit"),
        explained_class=recipe.explained_class,
        reference=reference,
        rank_strength=recipe.rank_strength,
        normalize=recipe.normalize,
        rank_floor=recipe.rank_floor,
        max_rows=recipe.max_rows,
        random_state=derive_seed(seed, 0),
    )
    groups = []
    if isinstance(module, Network) and module.linear_path is not None:
        groups = [
            ("*.weight", {}),
            ("*.rises", {"weight_decay": CURVE_DECAY}),
            ("*", {"weight_decay": 0.0}),  # the biases and the linear path
        ]
    kind, extra = (
        (ClassifierNet, {"classes": np.arange(n_classes)}) if n_classes else (RegressorNet, {})
    )
    net = kind(
        module,
        criterion=criterion,
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=float(recipe.weight_decay),
        optimizer__betas=(0.9, recipe.beta2),
        optimizer__fused=device.type in ("cpu", "cuda"),
        optimizer__param_groups=groups,
        lr=float(recipe.lr),
        max_epochs=int(recipe.max_epochs),
        batch_size=int(recipe.batch_size),
        train_split=None,
        device=device,
        verbose=0,
        **extra,
    )
    net.shuffle_generator = torch.Generator().manual_seed(derive_seed(seed, 1))
    net.randomness = PrivateRandomness(derive_seed(seed, 2))
    net.initialize()
    net._set_training(False)
    return net


def attach_callbacks(
    net: ConsensusNet, recipe: Recipe, own: list[Any], n_training_rows: int, verbose: bool
) -> None:
    steps_per_epoch = count_batches(n_training_rows, net.batch_size)
    n_steps = net.max_epochs * steps_per_epoch
    ramp = recipe.ramp if net.criterion_.consensus_lambda else 0.0
    has_scheduler = any(isinstance(callback, LRScheduler) for callback in _unnamed(own))
    callbacks = [
        DivergenceCheck(),
        Schedule(n_steps, None if has_scheduler else recipe.final_rate, ramp),
        *own,
    ]
    if recipe.early_stopping:
        callbacks.append(KeepBest(PATIENCE, int(ramp * net.max_epochs)))
    if recipe.early_stopping and recipe.averaged_epochs:
        callbacks.append(WeightAverage(recipe.averaged_epochs * steps_per_epoch))
    if verbose:
        callbacks.append(Progress())
    net.callbacks = callbacks
    net.initialize_callbacks()


def needs_validation(callbacks: list[Any]) -> bool:
    """Whether one of the user's callbacks reads validation rows."""
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or getattr(callback, "on_train", True) is False
        for callback in _unnamed(callbacks)
    )


def validation_last(n_rows: int, labels: np.ndarray | None, seed: int) -> tuple[np.ndarray, int]:
    """An order of the rows that ends with the validation rows, and their number.

    Each class gives its share, rounded down, so a rare class keeps all of its rows for training.
    """
    order = np.random.default_rng(seed).permutation(n_rows)
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / n_rows)
    if labels is None:
        return order, int(share * n_rows)
    shuffled, held_out = labels[order], np.zeros(n_rows, dtype=bool)
    for label, count in enumerate(np.bincount(labels)):
        held_out[np.flatnonzero(shuffled == label)[: int(share * count)]] = True
    return np.concatenate([order[~held_out], order[held_out]]), int(held_out.sum())


def _unnamed(callbacks: list[Any]) -> list[Any]:
    return [entry[1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
