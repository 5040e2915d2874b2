"""Reaches the model inside a wrapper, in the form that the explainers take."""
