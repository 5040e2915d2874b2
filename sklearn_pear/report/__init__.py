"""One document for a reviewer."""

from sklearn_pear.report._make import make_report
from sklearn_pear.report._report import Report

__all__ = ["Report", "make_report"]
