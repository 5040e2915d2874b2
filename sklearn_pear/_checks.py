"""Checks of arguments. Each error gives the value received."""

import math
from collections.abc import Collection, Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_pear._typing import Seed


def check_option(name: str, value: Any, options: Collection[Hashable]) -> None:
    if isinstance(value, np.bool_):
        value = bool(value)
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_count(
    name: str, value: Any, minimum: int = 1, *, also: Collection[Hashable] = ()
) -> None:
    if _is_among(value, also):
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(
            f"{name} must be an integer of at least {minimum}{_or(also)}; got {value!r}."
        )


def check_number(
    name: str,
    value: Any,
    *,
    high: float = math.inf,
    positive: bool = False,
    also: Collection[Hashable] = (),
) -> None:
    """Require a finite number from zero (excluded if `positive`) to `high`."""
    if _is_among(value, also):
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and 0 <= number <= high) or (positive and number == 0):
        interval = f"{'(' if positive else '['}0, {high:g}{')' if high == math.inf else ']'}"
        raise ValueError(f"{name} must be a number in {interval}{_or(also)}; got {value!r}.")


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return one float per row, or None where the weights make no difference."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(
            f"sample_weight must be finite and not negative; got {weights[row]} in row {row}."
        )
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number; all are zero.")
    return None if (weights == weights[0]).all() else weights / weights.max()


def make_seed(random_state: Seed) -> int:
    """Turn a `random_state` into an integer. None takes entropy, not NumPy's global stream."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_count("random_state", random_state, 0, also=[None])
    return int(random_state)


def derive_seed(seed: int, purpose: int) -> int:
    """Give each use of one seed an independent stream."""
    return int(np.random.SeedSequence([seed, purpose]).generate_state(1)[0])


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_among(value: Any, options: Collection[Hashable]) -> bool:
    return (value is None or isinstance(value, str | Integral | np.bool_)) and value in options


def _or(options: Collection[Hashable]) -> str:
    return "".join(f" or {option!r}" for option in options)
