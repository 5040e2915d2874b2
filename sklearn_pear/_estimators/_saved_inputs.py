"""The saved form of what a fit learned about X."""

from copy import deepcopy
from typing import Any

import numpy as np

from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema

_SCHEMA_KEYS = (
    "labels",
    "categories",
    "rare",
    "kinds",
    "from_frame",
    "pools",
    "orders",
    "ranked",
    "zones",
    "hidden",
    "centres",
)
_ENCODER_KEYS = ("n_levels", "flagged", "constant", "empty", "centre", "scale", "mean")


def dump_inputs(inputs: Inputs) -> dict[str, Any]:
    return {
        **{key: getattr(inputs.schema, key) for key in _SCHEMA_KEYS},
        "encoder": {key: getattr(inputs.encoder, key) for key in _ENCODER_KEYS},
        "statistics": inputs.statistics,
        "background": inputs.background,
        "unfilled": inputs.unfilled,
        "background_is_real": inputs.background_is_real,
    }


def load_inputs(saved: dict[str, Any]) -> Inputs:
    # np.array copies, so that a model opened as a memory map does not depend on its file.
    return Inputs(
        Schema(**{key: saved[key] for key in _SCHEMA_KEYS}),
        Encoder(**{key: np.array(saved["encoder"][key]) for key in _ENCODER_KEYS}),
        {key: np.array(values) for key, values in saved["statistics"].items()},
        np.array(saved["background"]),
        deepcopy(saved["unfilled"]),
        saved["background_is_real"],
    )
