"""Older pickles of an `Explanation` look for its class here."""

from sklearn_pear._explanation import Explanation

__all__ = ["Explanation"]
