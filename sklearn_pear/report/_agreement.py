"""The figures that come from comparing explanations."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._explanation import Explanation
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.metrics._reasons import same_reasons, top_reasons
from sklearn_pear.metrics._registry import METRICS

N_RESAMPLES, N_DISPUTED, N_SHOWN_COLUMNS = 1000, 3, 4


def with_intervals(a: Explanation, b: Explanation, seed: int) -> dict[str, Any]:
    """Each metric's mean, with a 95% bootstrap interval over the rows."""
    resamples = np.random.default_rng(seed).integers(
        len(a.values), size=(N_RESAMPLES, len(a.values))
    )
    found = {}
    for name, metric in METRICS.items():
        by_row = metric(a.values, b.values, average=False)
        low, high = np.quantile(by_row[resamples].mean(axis=1), [0.025, 0.975])
        found[name] = {"mean": by_row.mean(), "low": low, "high": high}
    return {"n_rows": len(a.values), "metrics": found}


def between_rows(a: np.ndarray, b: np.ndarray) -> float:
    """Each row against the next, which shows how much of the ranking all rows share."""
    return pairwise_rank_agreement(a, np.roll(b, 1, axis=0))


def share_of_agreed_reasons(a: Explanation, b: Explanation) -> float:
    return float(same_reasons(top_reasons(a.values, None), top_reasons(b.values, None)).mean())


def most_disputed(
    a: Explanation, b: Explanation, positions: np.ndarray, outputs: np.ndarray
) -> list[dict[str, Any]]:
    """The rows in which the two share out the credit most differently."""
    sizes = [np.abs(each.values) for each in (a, b)]
    shares = [
        each.values / np.maximum(size.sum(axis=1, keepdims=True), 1e-300)
        for each, size in zip((a, b), sizes, strict=True)
    ]
    cells, disputed = pd.DataFrame(a.data).to_numpy(dtype=object), []
    for row in np.argsort(-np.abs(shares[0] - shares[1]).sum(axis=1))[:N_DISPUTED]:
        tops = [np.argsort(-size[row])[:N_SHOWN_COLUMNS] for size in sizes]
        columns = [
            {
                "name": a.feature_names[j],
                "value": as_text(cells[row, j]),
                "pushes": [a.values[row, j], b.values[row, j]],
            }
            for j in pd.unique(np.concatenate(tops))
        ]
        disputed.append(
            {
                "row": positions[row],
                "target": str(a.target[row]),
                "output": outputs[row],
                "columns": columns,
            }
        )
    return disputed


def as_text(cell: Any) -> str:
    if pd.isna(cell):
        return "(missing)"
    return f"{cell:.7g}" if isinstance(cell, float) else str(cell).removesuffix(" 00:00:00")
