"""Keeps decoded blocks between passes, so that no text is parsed twice."""

import mmap
import pickle
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO, Any

from leastwise.runners.runner import Loadable
from leastwise.scratch import no_room

MEMORY_BUDGET = 96 * 2**20
_ALIGNMENT, _LEAST_MAPPED = 64, 4 * 2**20  # bytes


class Store:
    """Holds values in memory up to a budget, and the rest in a temporary file.

    The file has no name, so nobody else can write to it and it goes when the process does.
    """

    def __init__(self, budget: int = MEMORY_BUDGET) -> None:
        self._free = budget
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def put(self, value: Any) -> Callable[[], Any]:
        """Returns the function that gives the value back."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        sizes = [len(outline), *(buffer.raw().nbytes for buffer in buffers)]
        with self._lock:
            if sum(sizes) <= self._free:
                self._free -= sum(sizes)
                return lambda: value
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                end = self._file.seek(0, 2)
                start = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
                for part in (memoryview(outline), *(buffer.raw() for buffer in buffers)):
                    self._file.writelines([part, bytes(-len(part) % _ALIGNMENT)])
                self._file.flush()
            except OSError as error:
                raise no_room("the decoded rows", error.strerror) from error
        return partial(self._read, start, sizes)

    def _read(self, start: int, sizes: list[int]) -> Any:
        *starts, length = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        view = memoryview(self._bytes(start, length))
        outline, *buffers = (view[at : at + size] for at, size in zip(starts, sizes, strict=True))
        return pickle.loads(outline, buffers=buffers)

    def _bytes(self, start: int, length: int) -> bytes | mmap.mmap:
        """A map saves a copy, but holds a file descriptor for as long as its arrays live."""
        assert self._file is not None
        if length >= _LEAST_MAPPED:
            return mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)


@dataclass(frozen=True, slots=True)
class InMemory:
    """A value that is already loaded."""

    value: Any

    def load(self) -> Any:
        return self.value


@dataclass(slots=True)
class Held:
    """A part that is loaded and converted once, and then comes from a store."""

    part: Loadable[Any]
    convert: Callable[[Any], Any] | None
    store: Store
    kept: Callable[[], Any] | None = None

    def load(self) -> Any:
        if self.kept is not None:
            return self.kept()
        value = self.part.load() if self.convert is None else self.convert(self.part.load())
        self.kept = self.store.put(value)
        return value
