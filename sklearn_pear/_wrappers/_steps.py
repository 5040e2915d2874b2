"""Moved to `_unwrap`. This file goes once nothing imports it."""

from sklearn_pear._wrappers._unwrap import (  # noqa: F401
    is_affine_scaler,
    is_identity,
    is_plain_pipeline,
    is_unchanged,
)
