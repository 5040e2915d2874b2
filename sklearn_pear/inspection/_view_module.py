"""The torch module of a numeric view."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._inputs import synthetic_rows
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.nn._tasks import Regression, Task


class ViewModule(nn.Module):
    """Encodes raw rows as the estimator does, in a way that gradients pass.

    Each of the network's inputs depends on one column. So it is a straight line in that column's
    number, or a table of its codes, and both can be read off the real encoding of a few rows. A
    code between two whole numbers mixes their categories.
    """

    def __init__(
        self, task: Task, network: nn.Module, tables: dict[str, np.ndarray], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.network_dtype = dtype
        self.tables = {name: torch.from_numpy(values) for name, values in tables.items()}

    @classmethod
    def of(cls, estimator: Model, codec: Codec, gap_values: np.ndarray) -> "ViewModule | None":
        model = fitted_model(unwrap(estimator).final)
        if model is None:
            return None
        low = np.nan_to_num(np.fmin.reduce(codec.matrix))
        high = np.nan_to_num(np.fmax.reduce(codec.matrix))
        is_code = np.isin(np.arange(len(low)), list(codec.values))
        low[is_code] = 0
        span = np.where(is_code | (high == low), 1, high - low)
        # A number is probed at both of its ends, and a category at each of its codes.
        sizes = np.array([len(codec.values.get(j, [0, 1])) for j in range(len(low))])
        steps = np.arange(max(2, sizes.max()))[:, None].clip(max=sizes - 1)
        probes = low + steps * span
        takes_missing = ~is_code
        try:
            subject = _probe(estimator, codec, probes, takes_missing)
        except ValueError:  # a step refuses missing values, and so does `predict`
            takes_missing = np.isnan(codec.matrix).any(axis=0)
            subject = _probe(estimator, codec, probes, takes_missing)
        if not subject.has_gradients:
            return None
        column = subject.columns[subject.reference.layout.column]
        encoded = subject.encode(slice(None)).cpu().double().numpy()
        encoded[-1, ~takes_missing[column]] = np.nan
        by_column = {
            "low": low,
            "span": span,
            "last": (sizes - 2.0).clip(0),
            "gap": np.where(is_code, np.nan, gap_values),
        }
        tables = {name: values[column] for name, values in by_column.items()}
        tables |= {"column": column, "encoded": encoded}
        network = deepcopy(model.module).cpu().requires_grad_(False)
        return cls(subject.task, network, tables, model.serving_format()[0]).eval()

    def forward(self, X: Tensor) -> Tensor:
        dtype = widest_float(X.device)
        tables = {}
        for name, table in self.tables.items():
            # The dtype changes first, on the CPU.
            tables[name] = (table.to(dtype) if table.is_floating_point() else table).to(X.device)
        encoded = _encode(X.to(dtype), tables)
        network_dtype = dtype if self.network_dtype == torch.float64 else self.network_dtype
        # A missing value that a step refuses gives no answer, and the network takes no NaN.
        is_refused = encoded.isnan().any(dim=1, keepdim=True)
        scores = self.network(encoded.masked_fill(is_refused, 0).to(network_dtype))
        scores = scores.reshape(len(X), -1).to(dtype).masked_fill(is_refused, torch.nan)
        if not isinstance(self.task, Regression):
            return scores.softmax(dim=1).to(X.dtype)
        link = self.task.link
        served = link.bend(scores) * scores.new_tensor(link.scale) + scores.new_tensor(link.shift)
        return served.to(X.dtype)


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _probe(
    estimator: Model, codec: Codec, probes: np.ndarray, takes_missing: np.ndarray
) -> ExplanationSubject:
    """The probes, and then a row of missing values, as the estimator encodes them."""
    missing = np.where(takes_missing, np.nan, probes[0])
    rows = codec.decode(np.vstack([probes, missing]))
    with synthetic_rows():
        return prepare(estimator, rows, background=rows)


def _encode(X: Tensor, tables: dict[str, Tensor]) -> Tensor:
    """From rows like a view's `data` to the network's inputs, by linear interpolation."""
    values = X.index_select(1, tables["column"])
    is_missing = values.isnan() | (values == tables["gap"])
    position = (values.masked_fill(is_missing, 0) - tables["low"]) / tables["span"]
    left = position.detach().floor().clamp(min=0).minimum(tables["last"])
    at_left = tables["encoded"].gather(0, left.long())
    at_right = tables["encoded"].gather(0, (left + 1).long())
    encoded = torch.lerp(at_left, at_right, position - left)
    return encoded.where(~is_missing, tables["encoded"][-1])
