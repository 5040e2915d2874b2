"""The recipe of the PEAR paper (Schwarzschild et al., arXiv 2303.13299), for reproducing it.

To measure as the paper does, explain the true label's logit on the first 500 test rows:
``agreement_matrix(model, X, explainers=make_explainers(), target=y, output="logit")``, with
``k=5`` for the top-k metrics.
"""

from typing import Any as _Any

from sklearn_pear import explainers as _explainers
from sklearn_pear._estimators import _classifier

__all__ = ["make_classifier", "make_explainers"]


def make_classifier(consensus_lambda: float = 0.5, **params: _Any) -> _classifier.PearClassifier:
    """Make a classifier that trains as the paper's does.

    Min-max scaling; three layers of 100 ReLU units; AdamW at a constant rate of 5e-4 with weight
    decay 2e-4; batches of 64; 30 epochs up to lambda 0.25, else 50. Grad and IntGrad on 20 fixed
    points explain the true label's logit in every row, and raw magnitudes are ranked at strength
    0.2. The epochs follow lambda in a search, and all of this survives ``clone``.

    Parameters
    ----------
    consensus_lambda : float, default=0.5
        The weight of the consensus term.
    **params
        Other parameters of :class:`~sklearn_pear.PearClassifier`, which override the recipe.

    Returns
    -------
    PearClassifier
        Unfitted.

    Examples
    --------
    >>> from sklearn_pear.paper import make_classifier
    >>> make_classifier(0.5).explained_output
    'logit'
    """
    explainers = make_explainers()
    recipe = {
        "recipe": "paper",
        "explainers": (explainers["grad"], explainers["intgrad"]),
        "explained_output": "logit",
    }
    return _classifier.PearClassifier(consensus_lambda, **{**recipe, **params})


def make_explainers() -> dict[str, _explainers.Explainer]:
    """Make the paper's six explainers with its authors' settings. Slopes are per column range.

    Returns
    -------
    dict
        Keyed "lime", "shap", "grad", "grad_x_input", "intgrad" and "smoothgrad".

    Examples
    --------
    >>> from sklearn_pear.paper import make_explainers
    >>> make_explainers()["grad_x_input"]
    GradXInput(baseline='min')
    """
    return {
        "lime": _explainers.Lime(method="mask", n_samples=200),
        "shap": _explainers.Shap(method="kernel", n_samples=200, baseline="mean"),
        "grad": _explainers.Grad(unit="range"),
        "grad_x_input": _explainers.GradXInput(baseline="min"),
        "intgrad": _explainers.IntGrad(n_steps=20, n_train_steps=None, unit="range"),
        "smoothgrad": _explainers.SmoothGrad(
            noise=1.0, n_samples=10, n_train_samples=None, unit="range"
        ),
    }
