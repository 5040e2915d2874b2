"""The estimators' parameters, and their checks."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from skorch.callbacks import Callback
from torch import nn

from sklearn_pear._checks import check_count, check_number, check_option, is_auto
from sklearn_pear._devices import Device
from sklearn_pear._rows._containers import ClassWeight
from sklearn_pear._tables._column_arguments import Columns, Signs
from sklearn_pear._training._user_callbacks import Entries, Entry
from sklearn_pear._typing import Estimator, Label, Seed
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._function import CLASS_OUTPUTS
from sklearn_pear.explainers._registry import Explainers, resolve_explainers
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import ACTIVATIONS
from sklearn_pear.nn._regression_losses import DEFAULT_POWER, check_loss_options

Sizes: TypeAlias = int | Sequence[int] | np.ndarray | str  # of the hidden layers, or "auto"
OwnModule: TypeAlias = nn.Module | Callable[[int, int], nn.Module]
Check: TypeAlias = Callable[[str, Any], None]  # raises for a bad value of the named parameter

AUTO = ["auto"]
FIRST_PAIR = ("grad", "intgrad")
SECOND_PAIR = ("lime", "shap")
# These shape the network or its inputs, so training cannot go on after they change.
STRUCTURAL = (
    "hidden_layer_sizes",
    "activation",
    "scaling",
    "categorical_features",
    "recipe",
    "module",
    "monotonic_cst",
    "loss",
    "quantile",
    "power",
)


@dataclass(frozen=True)
class Settings:
    """The parameters of either estimator. Those with a default belong to one of them only."""

    consensus_lambda: float
    consensus_mu: float
    explainers: Explainers
    hidden_layer_sizes: Sizes
    activation: str
    module: Any  # an `OwnModule`, of which a fitted model keeps only the text "your own"
    scaling: str | None
    categorical_features: Columns
    background_size: int
    max_epochs: int | str
    batch_size: int | str
    lr: float | str
    weight_decay: float | str
    early_stopping: bool | str
    recipe: str
    callbacks: Entries
    device: Device
    warm_start: bool
    random_state: Seed
    verbose: bool | int
    teacher: Estimator | str | None
    monotonic_cst: Signs | None
    explained_output: str = "logit"
    class_weight: ClassWeight = None
    loss: str = "squared_error"
    quantile: float | None = None
    power: float = DEFAULT_POWER
    keep_effects: bool | Columns = "auto"
    consensus_focus: str = "all"
    reasons_for: Label = "auto"

    @classmethod
    def of(cls, estimator: BaseEstimator) -> "Settings":
        names = [each.name for each in fields(cls) if hasattr(estimator, each.name)]
        return cls(**{name: getattr(estimator, name) for name in names})

    @property
    def is_built_in(self) -> bool:
        return self.module is None

    @property
    def is_paper(self) -> bool:
        return self.recipe == "paper"

    @property
    def learns(self) -> bool:
        """Whether the labels count at all."""
        return self.consensus_lambda < 1

    @property
    def has_curves(self) -> bool:
        return self.is_built_in and not self.is_paper and is_auto(self.scaling)

    @property
    def starts_additive(self) -> bool:
        """Whether a new network starts as an additive model, and not from random weights alone."""
        return self.is_built_in and not self.is_paper and self.learns

    @property
    def resolved_scaling(self) -> str | None:
        if not is_auto(self.scaling):
            return self.scaling
        if self.is_paper:
            return "minmax"
        return "median" if self.is_built_in else "standard"

    def teacher_for(self, is_stream: bool) -> Estimator | str | None:
        """None, the user's estimator, or "auto" for the built-in teacher."""
        if not is_auto(self.teacher):
            return self.teacher
        return "auto" if self.starts_additive and not is_stream else None

    def stops_early(self, is_stream: bool, has_validation: bool) -> bool:
        """A teacher's soft targets cannot be overfitted, so no rows are held out for them."""
        if is_stream:
            return False
        if not is_auto(self.early_stopping):
            return bool(self.early_stopping)
        return has_validation or (not self.is_paper and self.teacher_for(is_stream) is None)

    @property
    def keeps_effects(self) -> bool:
        if is_auto(self.keep_effects):
            return not self.is_paper
        return np.ndim(self.keep_effects) == 1 or bool(self.keep_effects)

    @property
    def listed_columns(self) -> list[Label]:
        """The entries of `keep_effects`, if it is a list."""
        kept = self.keep_effects
        return [] if isinstance(kept, bool | np.bool_ | str) else list(kept)

    @property
    def own_explainers(self) -> Explainers:
        """Those that are trained where the second pair of "auto" is not."""
        return FIRST_PAIR if is_auto(self.explainers) else self.explainers

    def output_for(self, explainers: Explainers) -> str:
        """People run LIME and SHAP on the probability."""
        if not is_auto(self.explained_output):
            return self.explained_output
        found = resolve_explainers(explainers).values()
        return "probability" if any(isinstance(each, Lime | Shap) for each in found) else "log_odds"

    def check(self) -> None:
        for name, check in _CHECKS.items():
            check(name, getattr(self, name))
        self.make_loss(self.own_explainers)  # the loss checks its own arguments
        check_loss_options(self.loss, self.quantile, self.power)
        if self.monotonic_cst is not None and self.module is not None:
            raise ValueError(
                "monotonic_cst needs the built-in network, and cannot constrain your own module."
            )

    def check_width(self, n_columns: int) -> None:
        for explainer in resolve_explainers(self.own_explainers).values():
            explainer._check_width(n_columns)

    def make_loss(
        self,
        explainers: Explainers,
        kind: Callable[..., ConsensusLoss] = ConsensusLoss,
        **options: Any,
    ) -> ConsensusLoss:
        return kind(
            self.consensus_lambda,
            consensus_mu=self.consensus_mu,
            consensus_focus="all" if is_auto(self.consensus_focus) else self.consensus_focus,
            explainers=explainers,
            explained_output=self.output_for(explainers),
            **options,
        )

    def to_keep(self) -> "Settings":
        """Without the objects that only a fit needs."""
        module = None if self.module is None else "your own"
        kept = replace(self, module=module, teacher=None, callbacks=None, random_state=None)
        return deepcopy(kept)  # the user may change a list or a dict afterwards

    def check_structure(self, earlier: "Settings") -> None:
        for name in STRUCTURAL:
            before = _plain(getattr(earlier.to_keep(), name))
            now = _plain(getattr(self.to_keep(), name))
            if before != now:
                raise ValueError(
                    f"Training cannot go on after {name} changed from {before!r} to {now!r}. "
                    "Call fit with warm_start=False."
                )


def _plain(value: Any) -> Any:
    """The same for a list, a tuple and an array of the same entries."""
    return np.asarray(value, dtype=object).tolist()


def _check_sizes(name: str, sizes: Sizes) -> None:
    if isinstance(sizes, Sequence | np.ndarray) and not isinstance(sizes, str):
        for size in sizes:
            check_count(f"Each of {name}={sizes!r}", size)
    else:
        check_count(name, sizes, also=AUTO)


def _check_keep_effects(name: str, value: Any) -> None:
    if not (is_auto(value) or isinstance(value, bool | np.bool_) or np.ndim(value) == 1):
        raise ValueError(
            f"{name} must be 'auto', True, False or a list of column names or positions; "
            f"got {value!r}."
        )


def _requires(holds: Callable[[Any], bool], wanted: str) -> Check:
    """A check that lets None pass, and any value for which `holds` is true."""

    def check(name: str, value: Any) -> None:
        if value is not None and not holds(value):
            raise ValueError(f"{name} must be {wanted}; got {value!r}.")

    return check


def _are_callbacks(entries: Entries) -> bool:
    def is_callback(entry: Entry) -> bool:
        callback = entry[-1] if isinstance(entry, tuple | list) and len(entry) == 2 else entry
        return issubclass(callback if isinstance(callback, type) else type(callback), Callback)

    return isinstance(entries, list | tuple) and all(map(is_callback, entries))


_CHECKS: dict[str, Check] = {
    "hidden_layer_sizes": _check_sizes,
    "keep_effects": _check_keep_effects,
    "consensus_focus": partial(check_option, options=("auto", "all", "top")),
    "explained_output": partial(check_option, options=("auto", *CLASS_OUTPUTS)),
    "activation": partial(check_option, options=ACTIVATIONS),
    "module": _requires(callable, "None, a torch module or a callable (n_inputs, n_outputs)"),
    "scaling": partial(check_option, options=("auto", "standard", "minmax", None)),
    "recipe": partial(check_option, options=("default", "paper")),
    "background_size": partial(check_count, minimum=0),
    "max_epochs": partial(check_count, also=AUTO),
    "batch_size": partial(check_count, also=["auto", -1]),
    "lr": partial(check_number, positive=True, also=AUTO),
    "weight_decay": partial(check_number, also=AUTO),
    "early_stopping": partial(check_option, options=("auto", True, False)),
    "warm_start": partial(check_option, options=(False, True)),
    "verbose": partial(check_count, minimum=0, also=[False, True]),
    "teacher": _requires(
        lambda value: is_auto(value) or (hasattr(value, "fit") and not isinstance(value, type)),
        "'auto', None or a scikit-learn estimator",
    ),
    "callbacks": _requires(_are_callbacks, "a list of skorch callbacks"),
}
