"""The torch module of a numeric view."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._wrappers._background import Background
from sklearn_pear._wrappers._codec import Codec
from sklearn_pear._wrappers._prepare import prepare
from sklearn_pear._wrappers._subject import Subject
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.nn._tasks import Regression


class ViewModule(nn.Module):
    """Encodes raw rows as the estimator does, in a way that gradients pass.

    Each of the network's inputs depends on one column. So it is a straight line in that column's
    number, or a table of its codes, and both can be read off the real encoding of a few rows. A
    code between two whole numbers mixes their categories.
    """

    def __init__(
        self,
        subject: Subject,
        network: nn.Module,
        tables: dict[str, np.ndarray],
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.network, self.task, self.network_dtype = network, subject.task, dtype
        self.tables = {name: torch.from_numpy(values) for name, values in tables.items()}

    @classmethod
    def of(cls, estimator: Any, codec: Codec, gap_values: np.ndarray) -> "ViewModule | None":
        if not (model := fitted_model(unwrap(estimator).final)):
            return None
        matrix, has_gaps = codec.matrix, np.isnan(codec.matrix).any(axis=0)
        low, high = (np.nan_to_num(each.reduce(matrix)) for each in (np.fmin, np.fmax))
        sizes = np.array([len(codec.values.get(j, [0, 1])) for j in range(len(low))])
        steps = np.arange(sizes.max())[:, None].clip(max=sizes - 1)
        is_code = np.isin(np.arange(len(low)), list(codec.values))
        span = np.where(is_code | (high == low), 1, high - low)
        probes = np.vstack([low + steps * span, np.where(has_gaps, np.nan, low)])
        rows = codec.decode(probes)
        subject = prepare(estimator, rows, "probability", Background(rows), "input")
        if subject.no_gradient:
            return None
        column = subject.columns[subject.reference.layout.column]
        encoded = subject.encode(slice(None)).cpu().double().numpy()
        by_column = {
            "low": low,
            "span": span,
            "last": (sizes - 2).clip(0),
            "gap": np.where(has_gaps, gap_values, np.nan),
        }
        tables = {name: values[column] for name, values in by_column.items()}
        tables |= {"column": column, "encoded": encoded}
        network = deepcopy(model.module).cpu().requires_grad_(False)
        return cls(subject, network, tables, model.serving_format()[0]).eval()

    def forward(self, X: Tensor) -> Tensor:
        tables = {name: values.to(X.device) for name, values in self.tables.items()}
        values = X.double().index_select(1, tables["column"])
        position = (values - tables["low"]) / tables["span"]
        left = position.detach().floor().clamp(min=0).minimum(tables["last"]).long()
        ends = [tables["encoded"].gather(0, left + step) for step in (0, 1)]
        encoded = torch.lerp(ends[0], ends[1], position - left).where(
            values != tables["gap"], tables["encoded"][-1]
        )
        scores = self.network(encoded.to(self.network_dtype)).reshape(len(X), -1).double()
        if not isinstance(self.task, Regression):
            return scores.softmax(dim=1).to(X.dtype)
        link = self.task.link
        return (
            link.bend(scores) * scores.new_tensor(link.scale) + scores.new_tensor(link.shift)
        ).to(X.dtype)
