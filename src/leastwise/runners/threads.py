"""Passes on this machine: one thread per core, with BLAS held to one thread inside each."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from leastwise.runners.blas import limit_pool_thread, single_threaded_blas
from leastwise.runners.cores import usable_cores
from leastwise.runners.runner import Loadable, Progress, R, T, merge_in_order
from leastwise.runners.store import Held, Store
from leastwise.runners.waiting import awaited, give_up_when


class Threads:
    """A Runner. Use it in a `with` block, which ends its threads."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        self._threads = threads or usable_cores()
        self._progress = progress
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> "Threads":
        self._blas = single_threaded_blas()
        self._blas.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._ended.set()
            self._pool.shutdown(cancel_futures=True)
        self._blas.__exit__(None, None, None)

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        alone = self._threads == 1 or len(items) == 1
        for done, result in enumerate(map(work, items) if alone else self._spread(work, items), 1):
            if self._progress is not None:
                self._progress(label, done, len(items))
            yield result

    def reduce(
        self, work: Callable[[T], R], merge: Callable[[R, R], R], items: Sequence[T], label: str
    ) -> R:
        return merge_in_order(merge, self.map(work, items, label))

    def hold(
        self, parts: Sequence[Loadable[Any]], convert: Callable[[Any], Any] | None = None
    ) -> Sequence[Loadable[Any]]:
        store = Store()
        return [Held(part, convert, store) for part in parts]

    def _start_thread(self) -> None:
        limit_pool_thread()
        give_up_when(self._ended)

    def _spread(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if self._pool is None:
            self._ended = threading.Event()
            self._pool = ThreadPoolExecutor(self._threads, initializer=self._start_thread)
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(self._pool.submit(work, item))
            if len(running) > 2 * self._threads:
                yield awaited(running.popleft())
        while running:
            yield awaited(running.popleft())
