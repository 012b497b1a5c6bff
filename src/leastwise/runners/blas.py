"""BLAS held to one thread during a fit, since the number of threads changes its rounding."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold this thread's BLAS to one thread, and then give back the caller's setting."""
    _shared_limit.hold()
    before = _set_threads(_per_thread(), repeat(1))
    try:
        yield
    finally:
        _set_threads(_per_thread(), before)
        _shared_limit.release()


def limit_pool_thread() -> None:
    """Extend a limit that is held to a new thread, for as long as that runs."""
    _set_threads(_per_thread(), repeat(1))


class _SharedLimit:
    """On libraries with one setting for the process. Of fits that overlap, the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []
        self._before: list[int] | None = None

    def hold(self) -> None:
        with self._lock:
            if self._before is None:
                self._before = _set_threads(_per_process(), repeat(1))
            self._holders.append(threading.get_ident())

    def release(self) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            if not self._holders:
                _set_threads(_per_process(), self._before or ())
                self._before = None

    def forget_other_threads(self) -> None:
        """In a forked child, where they will release neither the lock nor the limit."""
        self._lock = threading.Lock()
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]


def _set_threads(libraries: ThreadpoolController, counts: Iterable[int]) -> list[int]:
    """Set each library's number of threads, and return those that they had."""
    if not libraries.lib_controllers:
        return []
    before = [library.get_num_threads() for library in libraries.lib_controllers]
    # threadpoolctl ignores all threads but the last to set a limit, until that leaves a block.
    with _no_limit():
        for library, count in zip(libraries.lib_controllers, counts, strict=False):
            library.set_num_threads(count)
    return before


@cache
def _no_limit() -> Any:
    return _libraries().select(filepath=[]).limit()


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
