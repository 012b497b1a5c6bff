"""What runs on a Dask worker, and the form in which it gets there."""

import io
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped,unused-ignore]
import numpy as np

from leastwise.numeric.products import compact
from leastwise.runners.blas import single_threaded_blas
from leastwise.runners.runner import Loadable, merge_in_order
from leastwise.runners.store import Held, Store


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # NumPy would send a slice of a column-major array by rows, and BLAS rounds by layout.
        if type(value) is np.ndarray:
            return compact(value).__reduce_ex__(5)
        return super().reducer_override(value)


def packed(value: Any) -> bytes:
    """As bytes, which Dask passes on without looking inside."""
    stream = io.BytesIO()
    _Pickler(stream, 5).dump(value)
    return stream.getvalue()


class Parcel:
    """The items of one task. It stays on a worker, so later passes follow it there."""

    def __init__(self, data: bytes, near: object = None) -> None:
        """`near` is another parcel. Depending on it makes Dask choose the same worker."""
        self._data = data

    @cached_property
    def items(self) -> Any:
        return pickle.loads(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another worker reads the rows for itself.
        return Parcel, (self._data,)

    def __sizeof__(self) -> int:
        return len(self._data)


_lock = threading.Lock()
_stores: WeakValueDictionary[str, Store] = WeakValueDictionary()
_kept: WeakValueDictionary[tuple[str, int], "Kept"] = WeakValueDictionary()


@dataclass(eq=False)
class Kept:
    """A part that each process loads only once, for as long as a parcel there refers to it."""

    store: str
    index: int
    part: Loadable[Any]
    convert: Callable[[Any], Any] | None
    held: Loadable[Any] | None = None

    def load(self) -> Any:
        with _lock:
            if self.held is None:
                self.held = Held(self.part, self.convert, _stores.setdefault(self.store, Store()))
        return self.held.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.store, self.index, self.part, self.convert)


def _arrive(store: str, index: int, *recipe: Any) -> Kept:
    with _lock:
        return _kept.setdefault((store, index), Kept(store, index, *recipe))


@dataclass(frozen=True, slots=True)
class Done:
    value: Any
    seconds: float  # spent on it, by all the workers


@dataclass(frozen=True, slots=True)
class Failure:
    """An error as a task's result. Raised, a bad cell would be logged as the worker's crash."""

    error: Exception


def run(steps: bytes, parcel: Parcel) -> Done | Failure:
    """The merged results of a parcel's items."""

    def compute() -> Any:
        work, merge = pickle.loads(steps)
        return merge_in_order(merge, map(work, parcel.items))

    return _attempt(compute)


def join(merge: bytes, left: Done | Failure, right: Done | Failure) -> Done | Failure:
    if isinstance(left, Failure):
        return left
    if isinstance(right, Failure):
        return right
    spent = left.seconds + right.seconds
    return _attempt(lambda: pickle.loads(merge)(left.value, right.value), spent)


def _attempt(compute: Callable[[], Any], spent: float = 0.0) -> Done | Failure:
    started = time.perf_counter()
    try:
        with single_threaded_blas():
            return Done(compute(), spent + time.perf_counter() - started)
    except Exception as error:
        if not type(error).__module__.startswith("leastwise."):
            error.add_note(f"On a Dask worker:\n{traceback.format_exc()}")
        # The frames would keep the blocks alive.
        return Failure(error.with_traceback(None))
