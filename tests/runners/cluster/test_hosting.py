"""A fit leaves the program around it as it found it."""

import ctypes
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import leastwise as lw
from leastwise.runners import blas, cluster
from leastwise.runners.threads import Threads

CALLERS_THREADS = 3
PATIENCE = 20


def in_forked_child(function, *arguments):
    """BLAS's settings and the libraries that are loaded belong to the process."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE)


class Overlap:
    """Two threads, each with the caller's setting, that can be told to start and end a fit."""

    def __init__(self, library):
        self.library = library
        self.threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
        self.runners = [Threads(2), Threads(2)]
        for number in (0, 1):
            self.on(number, self._set)

    def on(self, number, function, *arguments):
        return self.threads[number].submit(function, *arguments).result()

    def count(self, _=None):
        return self.library.info()[0]["num_threads"]

    def counts(self):
        return [self.on(number, self.count) for number in (0, 1)]

    def _set(self):
        self.library.limit(limits=CALLERS_THREADS)
        # Only the end of a block lets another thread change it.
        with self.library.limit():
            pass


def overlap(path, first_to_end):
    """The threads of BLAS in each caller and in a pool, at each stage of two fits."""
    ctypes.CDLL(path)
    for known in (blas._libraries, blas._per_thread, blas._per_process):
        known.cache_clear()
    fits = Overlap(ThreadpoolController().select(filepath=os.path.realpath(path)))
    seen = {"before": fits.counts()}
    for number, runner in enumerate(fits.runners):
        fits.on(number, runner.__enter__)
    seen["during"] = fits.counts()
    fits.on(first_to_end, fits.runners[first_to_end].__exit__)
    last = 1 - first_to_end
    seen["remaining"] = fits.on(last, fits.count)
    seen["pool"] = fits.on(last, lambda: set(fits.runners[last].map(fits.count, range(8), "")))
    fits.on(last, fits.runners[last].__exit__)
    seen["after"] = fits.counts()
    with fits.library.limit(limits=2):
        seen["set by another thread"] = fits.count()
    return seen


@pytest.fixture(params=["numpy", "openmp"])
def library(request):
    if request.param == "numpy":
        return ThreadpoolController().select(user_api="blas").info()[0]["filepath"]
    for path in Path("/usr/lib").glob("*/openblas-openmp/libopenblas.so.0"):
        return str(path)
    pytest.skip("Debian's libopenblas0-openmp is not installed")


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_fits_that_overlap_limit_blas_and_then_restore_it(library, first_to_end):
    assert in_forked_child(overlap, library, first_to_end) == {
        "before": [CALLERS_THREADS] * 2,
        "during": [1, 1],
        "remaining": 1,
        "pool": {1},
        "after": [CALLERS_THREADS] * 2,
        "set by another thread": 2,
    }


def blas_threads():
    return [library["num_threads"] for library in blas._libraries().info()]


def fit_a_line():
    x = np.arange(1_000.0)
    return lw.fit_arrays(x, 3 + 2 * x, threads=2, block_rows=100).coef, blas_threads()


@contextmanager
def held_by_another_thread(*managers):
    with ThreadPoolExecutor(1) as other:
        for manager in managers:
            other.submit(manager.__enter__).result()
        try:
            yield
        finally:
            for manager in reversed(managers):
                other.submit(manager.__exit__, None, None, None).result()


def test_a_child_that_is_forked_during_another_threads_fit_can_fit():
    _, before = fit_a_line()
    with held_by_another_thread(Threads(2), blas._shared_limit._lock):
        coef, after = in_forked_child(fit_a_line)
    np.testing.assert_allclose(coef, [3, 2])
    assert after == before


def test_local_workers_do_not_inherit_a_nannys_allocator_setting(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with cluster.on_dask("local", 1, None):
        (found,) = cluster.current_client.get().run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()
    assert int(found) == 64 * 2**20
    assert os.environ["MALLOC_TRIM_THRESHOLD_"] == "65536"
