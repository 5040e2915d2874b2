"""Finds the model inside a scikit-learn wrapper, and fits a wrapper with weights and groups."""
