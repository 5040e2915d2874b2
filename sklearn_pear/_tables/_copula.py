"""Until `_finish.py` imports this from `_background.py`."""

from sklearn_pear._tables._background import Population

__all__ = ["Population"]
