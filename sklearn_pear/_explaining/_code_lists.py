from sklearn_pear._explaining._codec import find_codes

__all__ = ["find_codes"]
