"""Judges a rescaled network with the real explainers, on rows that the second phase left out."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_pear.explainers import Explainer, Shap
from sklearn_pear.nn._correction import Divergence
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

# SHAP's background rows times the columns. Both networks get the same draws, so few will do.
BACKGROUND_CELLS = 150
LEAST_BACKGROUND_ROWS = 8
N_PARTS = 8  # of the rows; their spread gives the standard error (the method of batch means)
# The explainers agree less if their term rises by over this many standard errors and this share of
# itself. A smaller rise is what a harmless correction often shows on so few rows.
STANDARD_ERRORS = 2.5
TOLERANCE = 0.03
LEAST_TERM = 0.03  # where the explainers agree already, the limits must not fall to zero


class LastCheck:
    """It runs the last group of explainers, which by default is LIME and SHAP."""

    def __init__(
        self,
        criterion: ConsensusLoss,
        task: Task,
        divergence: Divergence,
        network: Network,
        X: Tensor,
        background: np.ndarray,
    ) -> None:
        """`network` is the first phase's, and `background` has encoded rows in a random order."""
        self.criterion = criterion
        self.task = task
        self.divergence = divergence
        self.group = criterion._groups[-1]
        reference = criterion._reference_like(X)
        n_rows = max(LEAST_BACKGROUND_ROWS, BACKGROUND_CELLS // reference.n_columns)
        self.reference = reference.with_background(background[:n_rows])
        scores = network(X)
        group = replace(self.group, max_rows=len(X))
        picks, self.explained = criterion._choose(group, task, scores, scores)
        self.X = X[picks]
        self.first_scores = scores[picks]
        self.first_terms = self._terms(network)

    @torch.no_grad()
    def fault(self, network: Network, consensus_lambda: float) -> str | None:
        """Why this network must not replace the first phase's, or None."""
        before = max(self.first_terms.mean(), LEAST_TERM)
        cost = self.divergence(network(self.X), self.first_scores).median().item()
        # Written so that NaN fails too.
        if not (1 - consensus_lambda) * cost <= consensus_lambda * before:
            return "it cost more loss than full agreement would be worth"
        rises = self._terms(network) - self.first_terms
        error = rises.std() / max(1, len(rises) - 1) ** 0.5
        if not rises.mean() <= STANDARD_ERRORS * error + TOLERANCE * before:
            return f"{' and '.join(self.group.labels)} agreed less on rows that it had not seen"
        return None

    def _terms(self, network: Network) -> np.ndarray:
        """The consensus term of each part. The parts interleave, so each stays in order of risk."""
        function = self.task.function(network, self.explained, self.group.output, training=True)
        function = replace(function, training=False)
        generator = torch.Generator().manual_seed(self.criterion._seed)
        values = {}
        for label in self.group.labels:
            explainer = _affordable(self.criterion.explainers[label])
            values[label] = explainer.attribute(function, self.X, self.reference, generator)
        terms = []
        for start in range(min(N_PARTS, len(self.X))):
            part = {label: each[start::N_PARTS] for label, each in values.items()}
            terms.append(self.criterion._term(self.group, part, self.reference).item())
        return np.array(terms)


def _affordable(explainer: Explainer) -> Explainer:
    """SHAP's exact method would take minutes at 20 columns, for nearly the same values."""
    if isinstance(explainer, Shap):
        return Shap(method="permutation", n_samples=1, baseline=explainer.baseline)
    return explainer
