"""Moved to `_fitting`. This file goes once nothing imports it."""

from sklearn_pear._wrappers._fitting import (  # noqa: F401
    DEFAULT_FOLDS,
    is_number_of_folds,
    make_splitter,
)
