"""Checks of the estimators' parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from skorch.callbacks import Callback

from sklearn_pear._checks import check_count, check_number, check_option
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import ACTIVATIONS

AUTO = ["auto"]
# These shape the network or its inputs, so training cannot go on after they change.
STRUCTURAL = ("hidden_layer_sizes", "activation", "scaling", "categorical_features", "recipe")


def check_params(params: dict[str, Any]) -> None:
    # The loss checks its own arguments.
    ConsensusLoss(
        params["consensus_lambda"],
        consensus_mu=params["consensus_mu"],
        explainers=params["explainers"],
        explained_output=params.get("explained_output", "logit"),
    )
    sizes = params["hidden_layer_sizes"]
    if isinstance(sizes, Sequence | np.ndarray) and not isinstance(sizes, str):
        for size in sizes:
            check_count(f"Each of hidden_layer_sizes={sizes!r}", size)
    else:
        check_count("hidden_layer_sizes", sizes, also=AUTO)
    check_option("activation", params["activation"], ACTIVATIONS)
    if params["module"] is not None and not callable(params["module"]):
        raise ValueError(
            "module must be None, a torch module or a callable (n_inputs, n_outputs); "
            f"got {params['module']!r}."
        )
    check_option("scaling", params["scaling"], ("auto", "standard", "minmax", None))
    check_option("recipe", params["recipe"], ("default", "paper"))
    check_count("background_size", params["background_size"], 0)
    check_count("max_epochs", params["max_epochs"], also=AUTO)
    if not np.array_equal(params["batch_size"], -1):
        check_count("batch_size", params["batch_size"], also=AUTO)
    check_number("lr", params["lr"], positive=True, also=AUTO)
    check_number("weight_decay", params["weight_decay"], also=AUTO)
    check_option("early_stopping", params["early_stopping"], ("auto", True, False))
    check_option("warm_start", params["warm_start"], (False, True))
    if not isinstance(params["verbose"], bool | np.bool_):
        check_count("verbose", params["verbose"], 0)
    callbacks = params["callbacks"]
    if callbacks is not None and not (
        isinstance(callbacks, list | tuple) and all(map(_is_callback, callbacks))
    ):
        raise ValueError(f"callbacks must be a list of skorch callbacks; got {callbacks!r}.")


def describe_structure(params: dict[str, Any]) -> dict[str, Any]:
    structure = {name: np.asarray(params[name], dtype=object).tolist() for name in STRUCTURAL}
    return {**structure, "module": None if params["module"] is None else "your own"}


def _is_callback(entry: Any) -> bool:
    callback = entry[-1] if isinstance(entry, tuple | list) and len(entry) == 2 else entry
    return isinstance(callback, Callback) or (
        isinstance(callback, type) and issubclass(callback, Callback)
    )
