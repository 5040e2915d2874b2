"""How many threads a piece of work gets. The scopes nest, and an inner one may have more.

Threads that wait for each other spin. So small work is slower on several threads than on one, and
any work is far slower if they must share a core with another process.
"""

from contextlib import AbstractContextManager

import torch

from sklearn_pear._threads._limits import count_callers, limit_threads, most_threads
from sklearn_pear._threads._load import free_cores

# Below these sizes, one thread is about as fast.
LARGE_PRODUCT = 10**8  # multiplications
LARGE_TABLE = 10**6  # cells


def one_thread() -> AbstractContextManager[None]:
    """For a whole fit or explanation. It also holds NumPy's and SciPy's BLAS."""
    return limit_threads(1, with_blas=True)


def threads_for_table(n_rows: int, n_columns: int) -> AbstractContextManager[None]:
    """For fitting a teacher on a table, or asking it about one."""
    pays = n_rows * n_columns >= LARGE_TABLE
    return limit_threads(_affordable(may_wait=True) if pays else 1, with_blas=True)


def threads_for_step(n_rows: int, n_weights: int) -> AbstractContextManager[None]:
    """For one step of training, whose backward pass takes twice the work of the forward one."""
    pays = 3 * n_rows * n_weights >= LARGE_PRODUCT
    return limit_threads(_affordable(may_wait=True) if pays else 1, with_blas=False)


def threads_for_rows(n_rows: int, n_weights: int) -> AbstractContextManager[None]:
    """For one short piece of a network's outputs. Until the load is known, it gets one thread."""
    pays = n_rows * n_weights >= LARGE_PRODUCT
    return limit_threads(_affordable(may_wait=False) if pays else 1, with_blas=False)


def _affordable(may_wait: bool) -> int:
    most = most_threads()
    # A product may round differently on each number of threads, so the load must not set it then.
    if most == 1 or torch.are_deterministic_algorithms_enabled():
        return most
    return max(1, free_cores(may_wait) // count_callers())
