"""Fits a model again, or rivals like it, on the same rows, weights and groups."""
