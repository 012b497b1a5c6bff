"""BLAS held to one thread during a fit, since the number of threads changes its rounding."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold this thread's BLAS to one thread, and then give back the caller's setting."""
    with _shared_limit.held(), _per_thread().limit(limits=1):
        yield


def limit_pool_thread() -> None:
    """Extend a limit that is held to a new thread, for as long as that runs."""
    _per_thread().limit(limits=1)


class _SharedLimit:
    """On libraries with one setting for the process. Of fits that overlap, the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []
        self._limit: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._limit is None:
                self._limit = _per_process().limit(limits=1)
                _give_up_control()
            self._holders.append(threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._holders.remove(threading.get_ident())
                if not self._holders:
                    self._limit.restore_original_limits()
                    self._limit = None
                    _give_up_control()

    def forget_other_threads(self) -> None:
        """In a forked child, where they will release neither the lock nor the limit."""
        self._lock = threading.Lock()
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]


def _give_up_control() -> None:
    """threadpoolctl ignores all threads but the last to set a limit, until that leaves a block."""
    with _per_process().limit(limits=None):
        pass


@cache
def _libraries() -> ThreadpoolController:
    # SciPy brings a second BLAS, but the passes use NumPy's alone.
    import numpy  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@cache
def _per_thread() -> ThreadpoolController:
    """MKL, and OpenBLAS built on OpenMP, keep a setting for each thread."""
    openmp = _libraries().select(internal_api="openblas").select(threading_layer="openmp")
    return _libraries().select(internal_api="mkl", filepath=sorted(_paths(openmp)))


@cache
def _per_process() -> ThreadpoolController:
    return _libraries().select(filepath=sorted(_paths(_libraries()) - _paths(_per_thread())))


def _paths(libraries: ThreadpoolController) -> set[str]:
    return {library["filepath"] for library in libraries.info()}


_shared_limit = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.forget_other_threads)
