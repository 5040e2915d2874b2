"""Moved to `_unwrap`. This file goes once nothing imports it."""

from sklearn_pear._wrappers._unwrap import (  # noqa: F401
    find_pear,
    is_model,
    is_pear,
    last_step,
    parts,
    seeded,
)
