"""One model's explanations of the report's rows, each computed once."""

from dataclasses import dataclass, field

import numpy as np

from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._disputes import Pushes, noise_margins
from sklearn_pear.metrics._reasons import top_reasons

# The packages are slow, so they get fewer rows, and shap gets fewer orders on a wide table.
PACKAGE_ROWS = (10, 40)
PACKAGE_CELLS = 550
PACKAGE_EXACT_COLUMNS = 6
PACKAGE_STEPS = 160  # per row and background row


@dataclass(frozen=True)
class ExplanationCache:
    """Values are pushes towards the outcome. A row's values do not depend on its batch."""

    subject: ExplanationSubject  # of all scored rows
    targets: np.ndarray
    direction: int
    seed: int
    _found: dict[tuple[str, int], dict[int, np.ndarray]] = field(default_factory=dict)

    def values(self, method: Explainer, rows: np.ndarray, seed: int | None = None) -> np.ndarray:
        seed = self.seed if seed is None else seed
        found = self._found.setdefault((repr(method), seed), {})
        new = np.setdiff1d(rows, list(found))
        if len(new):
            explanation = self.subject.take(new).explain(method, self.targets[new], seed)
            found.update(zip(new.tolist(), self.direction * explanation.values, strict=True))
        return np.array([found[row] for row in rows.tolist()])

    def shap(self, rows: np.ndarray) -> np.ndarray:
        return self.values(Shap(), rows)

    def lime(self, rows: np.ndarray) -> np.ndarray:
        return self.values(Lime(), rows)

    def lime_with_noise(self, rows: np.ndarray) -> Pushes:
        margins = noise_margins(self.subject.take(rows), Lime(), self.targets[rows], self.seed)
        return Pushes(self.lime(rows), margins)

    def by_packages(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the real lime and shap give for the first few of the rows."""
        n_columns = len(self.subject.feature_names)
        rows = rows[: np.clip(PACKAGE_CELLS // n_columns, *PACKAGE_ROWS)]
        shap = Shap(backend="shap", method="exact")
        if n_columns > PACKAGE_EXACT_COLUMNS:
            n_orders = max(2, PACKAGE_STEPS // (2 * n_columns))
            shap = Shap(backend="shap", method="permutation", n_samples=n_orders)
        return self.values(Lime(backend="lime"), rows), self.values(shap, rows)


def first_reasons(pushes: np.ndarray) -> np.ndarray:
    """Per row, the column that pushes most towards the outcome, or -1 where none does."""
    return top_reasons(pushes, 1)[:, 0]


def same_first_reason(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return first_reasons(a) == first_reasons(b)


def first_reason_share(a: np.ndarray, b: np.ndarray) -> float:
    return float(same_first_reason(a, b).mean())


def next_row(values: np.ndarray) -> np.ndarray:
    """Agreement with another row's values shows how much of a ranking all rows share."""
    return np.roll(values, 1, axis=0)
