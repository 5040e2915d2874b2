"""Brings any fitted model and its rows into the form that the explainers take."""
