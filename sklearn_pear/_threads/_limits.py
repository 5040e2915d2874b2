"""Lowers the libraries' numbers of threads for a block, and never above what the user has set.

`torch.set_num_threads` will not do: it also sets the default of every Python thread that has not
used torch yet. OpenMP's and MKL's own limits belong to the calling thread.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import sklearn.ensemble  # noqa: F401 (loads scikit-learn's OpenMP and SciPy's BLAS)
import torch
from threadpoolctl import ThreadpoolController


@dataclass(frozen=True)
class _ThreadPools:
    openmp: list[Any]  # limited per Python thread
    mkl: list[Any]  # the same; each is a loaded library
    shared: list[Any]  # limited for the whole process, as most builds of OpenBLAS are


class _Scope(threading.local):
    """The innermost block of the calling thread."""

    limit: int | None = None
    ceilings: list[int] | None = None  # of `openmp` and then `mkl`, outside the outermost block


class _SharedLimit:
    """The lowest limit that any Python thread wants holds. The last to leave restores the pools."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.wishes: dict[int, int] = {}  # by thread
        self.original: list[int] = []

    def wish(self, limit: int | None) -> None:
        """None withdraws the calling thread's wish."""
        pools = _pools().shared
        with self.lock:
            if not self.wishes:
                self.original = [pool.num_threads for pool in pools]
            if limit is None:
                self.wishes.pop(threading.get_ident(), None)
            else:
                self.wishes[threading.get_ident()] = limit
            for pool, original in zip(pools, self.original, strict=True):
                wanted = min([original, *self.wishes.values()])
                if wanted != pool.num_threads:
                    _set_shared(pool, wanted)


_SCOPE = _Scope()
_SHARED = _SharedLimit()


def limit_threads(limit: int, with_blas: bool) -> AbstractContextManager[None]:
    if limit == _SCOPE.limit and not with_blas:
        return nullcontext()
    return _limited(limit, with_blas)


def most_threads() -> int:
    """The most that the user allows to any library in the calling thread."""
    return max(_ceilings(), default=1)


def count_callers() -> int:
    """The Python threads that are now fitting or explaining, and the calling one."""
    return len({*_SHARED.wishes.copy(), threading.get_ident()})


@contextmanager
def _limited(limit: int, with_blas: bool) -> Iterator[None]:
    pools = _pools()
    ceilings = _ceilings()
    allowed = iter([min(limit, ceiling) for ceiling in ceilings])
    # Where it can be, the undoing is noted before the change, since Ctrl-C may come between them.
    with ExitStack() as undo:
        undo.callback(vars(_SCOPE).update, limit=_SCOPE.limit, ceilings=_SCOPE.ceilings)
        _SCOPE.limit = limit
        _SCOPE.ceilings = ceilings
        for pool in pools.openmp:
            undo.callback(pool.set_num_threads, pool.num_threads)
            pool.set_num_threads(next(allowed))
        for library in pools.mkl:
            previous = library.MKL_Set_Num_Threads_Local(next(allowed))
            undo.callback(library.MKL_Set_Num_Threads_Local, previous)
        if with_blas:
            undo.callback(_SHARED.wish, _SHARED.wishes.get(threading.get_ident()))
            _SHARED.wish(limit)
        yield


def _ceilings() -> list[int]:
    if _SCOPE.ceilings is not None:
        return _SCOPE.ceilings
    torch.get_num_threads()  # at its first use in a thread, torch would overwrite our limit
    pools = _pools()
    by_openmp = [pool.num_threads for pool in pools.openmp]
    return by_openmp + [library.MKL_Get_Max_Threads() for library in pools.mkl]


def _set_shared(pool: Any, limit: int) -> None:
    pool.set_num_threads(limit)
    # A recent threadpoolctl would from now on ignore every other thread.
    if hasattr(pool, "clear_controlling_thread"):
        pool.clear_controlling_thread()


@cache
def _pools() -> _ThreadPools:
    """Finding the libraries takes milliseconds, so it is done once."""
    pools = _ThreadPools([], [], [])
    for pool in ThreadpoolController().lib_controllers:
        if pool.user_api == "openmp" and pool.prefix != "vcomp":
            pools.openmp.append(pool)
        elif pool.internal_api == "mkl":
            pools.mkl.append(pool.dynlib)
        elif getattr(pool, "threading_layer", None) != "openmp" and pool.num_threads:
            pools.shared.append(pool)
    # threadpoolctl does not see the MKL inside torch. It follows OpenMP, unless it has a number of
    # its own from `torch.set_num_threads` or MKL_NUM_THREADS.
    in_torch = ctypes.CDLL(torch._C.__file__)
    if hasattr(in_torch, "MKL_Set_Num_Threads_Local"):
        pools.mkl.append(in_torch)
    return pools
