"""Small work and `predict` run on one thread, and large work on the threads that the user has.

Threads burn CPU while they wait for each other. So small work gains nothing from several, and is
far slower on them beside a busy process. These context managers can only lower the number of
threads, so large work must not run inside one.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import sklearn.ensemble  # noqa: F401 (loads scikit-learn's OpenMP and SciPy's BLAS)
import torch
from threadpoolctl import LibController, ThreadpoolController

from sklearn_pear._borrowing import SharedContext

LARGE_TABLE = 10**6  # cells
LARGE_STEP = 3 * 10**7  # a batch's rows times the network's weights
LARGE_EXPLANATION = 256  # rows


def threads_for(size: int, large: int) -> AbstractContextManager[None]:
    return nullcontext() if size >= large else one_thread()


@contextmanager
def one_thread() -> Iterator[None]:
    """For torch, scikit-learn, NumPy and SciPy."""
    with one_torch_thread(), _SHARED_LIMIT:
        yield


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Leaves other Python threads alone. On more threads, a forked child would hang."""
    torch.get_num_threads()  # at its first use in a thread, torch would overwrite the limit
    with _pools()[0].limit(limits=1):
        # The MKL inside torch follows OpenMP, unless the user or joblib gave it a number.
        found = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
        own_number = int(found[1]) if found else 1
        with nullcontext() if own_number == 1 else _one_mkl_thread(own_number):
            yield


@contextmanager
def _one_mkl_thread(own_number: int) -> Iterator[None]:
    try:
        torch.set_num_threads(1)
        # That call also set the default of new Python threads, which one of them now sets back.
        helper = threading.Thread(target=torch.set_num_threads, args=(own_number,))
        helper.start()
        helper.join()
        yield
    finally:
        torch.set_num_threads(own_number)


@contextmanager
def _one_shared_thread() -> Iterator[None]:
    """For the pools that have one limit for the whole process."""
    original = [pool.num_threads for pool in _pools()[1]]
    _set_shared([1] * len(original))
    yield
    _set_shared(original)


def _set_shared(limits: list[int]) -> None:
    for pool, limit in zip(_pools()[1], limits, strict=True):
        pool.set_num_threads(limit)
        # A recent threadpoolctl would from now on ignore every other Python thread.
        if hasattr(pool, "clear_controlling_thread"):
            pool.clear_controlling_thread()


_SHARED_LIMIT = SharedContext(_one_shared_thread)


@cache
def _pools() -> tuple[ThreadpoolController, list[LibController]]:
    """OpenMP, whose limit belongs to the calling thread, and the pools that all threads share."""
    pools = ThreadpoolController()  # this takes milliseconds
    openmp = pools.select(prefix=["libgomp", "libomp", "libiomp"])
    shared = pools.select(threading_layer="pthreads", prefix="vcomp")
    return openmp, shared.lib_controllers
