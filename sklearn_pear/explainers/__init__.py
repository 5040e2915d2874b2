"""Batched torch explainers, for training and for evaluation.

A *slope* is the change of the output per training standard deviation of a column. A
*contribution* is a column's share of the output's distance from a reference.
"""

from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._gradients import Grad, GradXInput, IntGrad, SmoothGrad
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap

__all__ = ["Explainer", "Grad", "GradXInput", "IntGrad", "Lime", "Shap", "SmoothGrad"]
