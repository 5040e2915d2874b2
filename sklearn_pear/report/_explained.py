"""One model's explanations of the report's rows, each computed once."""

from dataclasses import dataclass, field, replace

import numpy as np

from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import take_rows
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._disputes import Pushes
from sklearn_pear.inspection._lime_noise import noise_margins
from sklearn_pear.metrics._reasons import top_reasons


@dataclass(frozen=True)
class ExplanationCache:
    """A row's values do not depend on its batch, so a shorter request is cut from a longer one."""

    subject: ExplanationSubject
    targets: np.ndarray
    seed: int
    _found: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    def first(self, n_rows: int) -> ExplanationSubject:
        return replace(self.subject, data=take_rows(self.subject.data, slice(n_rows)))

    def values(self, method: Explainer, n_rows: int, seed: int | None = None) -> np.ndarray:
        seed = self.seed if seed is None else seed
        key = repr(method), seed
        if len(self._found.get(key, ())) < n_rows:
            explanation = self.first(n_rows).explain(method, self.targets[:n_rows], seed)
            self._found[key] = explanation.values
        return self._found[key][:n_rows]

    def shap(self, n_rows: int) -> np.ndarray:
        return self.values(Shap(), n_rows)

    def lime(self, n_rows: int) -> np.ndarray:
        return self.values(Lime(), n_rows)

    def lime_with_noise(self, n_rows: int) -> Pushes:
        margins = noise_margins(self.first(n_rows), Lime(), self.targets[:n_rows], self.seed)
        return Pushes(self.lime(n_rows), margins)

    def shap_by_name(self, n_rows: int, names: list[str]) -> np.ndarray:
        """On the columns `names`, with zeros for those that the model does not take."""
        own = self.subject.feature_names
        if own == names:
            return self.shap(n_rows)
        values = np.zeros((n_rows, len(names)))
        values[:, [names.index(name) for name in own]] = self.shap(n_rows)
        return values


def first_reasons(values: np.ndarray) -> np.ndarray:
    """Per row, the column that pushes the output up most, or -1 where none does."""
    return top_reasons(values, 1)[:, 0]
