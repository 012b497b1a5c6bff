"""Passes on Dask workers. They read the rows themselves, and only summaries travel."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import count
from typing import Any, cast

import distributed

from leastwise.errors import LeastwiseError
from leastwise.runners import tasks
from leastwise.runners.bundling import TASKS_EACH, Bundling
from leastwise.runners.runner import Loadable, Progress, R, T, merge_in_order

# How long a cluster may have no worker, in seconds. One that scales on demand needs a moment.
PATIENCE = 20.0

Future = Any


class _Sent(list[Any]):
    """Items, and the parcels of them that are on the workers."""

    def __init__(self, items: Sequence[Any], origin: Sequence[Any] = ()) -> None:
        super().__init__(items)
        self.origin = origin
        self._parcels: dict[tuple[int, int], Future] = {}
        self._homes: dict[int, Future] = {}

    def parcel(self, start: int, size: int, send: Callable[..., Future]) -> Future:
        """It goes to the worker that keeps these blocks already, if there is one."""
        if (start, size) not in self._parcels:
            near = self._homes.get(start)
            if isinstance(self.origin, _Sent):
                near = self.origin.parcel(start, size, send)
            future = send(tasks.packed(self[start : start + size]), near)
            self._parcels[start, size] = future
            self._homes.update(dict.fromkeys(range(start, start + size), future))
        return self._parcels[start, size]


class Dask:
    """A Runner. Dask computes again whatever is lost with a worker."""

    def __init__(self, client: Any, progress: Progress | None = None) -> None:
        self._client, self._progress = client, progress
        self._last = _Sent(())
        self._staffed_at = time.monotonic()
        with self._cluster_errors():
            self._threads = self._count_threads()
        self._bundling = Bundling(self._threads)

    def close(self) -> None:
        self._last = _Sent(())

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        for future in self._spread(tasks.packed((work, None)), items, 1, label):
            yield self._result(future).value

    def reduce(
        self, work: Callable[[T], R], merge: Callable[[R, R], R], items: Sequence[T], label: str
    ) -> R:
        size, started = self._bundling.size(label, len(items)), time.monotonic()
        branches = self._spread(tasks.packed((work, merge)), items, size, label)
        join, merging = self._submitter(tasks.join), tasks.packed(merge)
        with self._cluster_errors():
            root = merge_in_order(lambda left, right: join(merging, left, right), branches)
        done = self._result(root)
        self._bundling.record(label, len(items), done.seconds, time.monotonic() - started)
        return cast(R, done.value)

    def hold(
        self, parts: Sequence[Loadable[Any]], convert: Callable[[Any], Any] | None = None
    ) -> Sequence[Loadable[Any]]:
        store = uuid.uuid4().hex
        kept = [tasks.Kept(store, index, part, convert) for index, part in enumerate(parts)]
        return _Sent(kept, parts)

    def _spread(
        self, steps: bytes, items: Sequence[Any], size: int, label: str
    ) -> Iterator[Future]:
        """A finished task for each `size` items, in order, with only a few submitted ahead."""
        # A table in memory travels in its parcels, so the next pass should find them there.
        if not isinstance(items, _Sent) and items is not self._last.origin:
            self._last = _Sent(items, items)
        sent = items if isinstance(items, _Sent) else self._last
        send, run = self._submitter(tasks.Parcel), self._submitter(tasks.run)
        waiting = deque(range(0, len(items), size))
        running: deque[Future] = deque()
        try:
            for done in range(size, len(items) + size, size):
                while waiting and len(running) < TASKS_EACH * self._threads:
                    start = waiting.popleft()
                    with self._cluster_errors():
                        running.append(run(steps, sent.parcel(start, size, send)))
                self._wait(running[0])
                if running[0].status == "error" or running[0].type is tasks.Failure:
                    self._result(running[0])
                if self._progress is not None:
                    self._progress(label, min(done, len(items)), len(items))
                yield running.popleft()
        finally:
            for future in running:
                future.release()

    def _submitter(self, function: Callable[..., Any]) -> Callable[..., Future]:
        name, numbers = f"leastwise_{function.__name__}-{uuid.uuid4().hex}", count()
        return lambda *given: self._client.submit(function, *given, key=(name, next(numbers)))

    def _result(self, future: Future) -> tasks.Done:
        self._wait(future)
        with self._cluster_errors():
            result: tasks.Done | tasks.Failure = future.result()
        if isinstance(result, tasks.Failure):
            raise result.error
        return result

    def _wait(self, future: Future) -> None:
        """Dask itself would wait for a worker for ever."""
        self._staffed_at = time.monotonic()
        with self._cluster_errors():
            while not future.done():
                try:
                    with self._client.as_current():
                        distributed.wait(future, timeout=1)  # type: ignore[no-untyped-call]
                except TimeoutError:
                    self._threads = self._count_threads()

    def _count_threads(self) -> int:
        threads: int = sum(self._client.nthreads().values())
        if threads:
            self._staffed_at = time.monotonic()
        elif time.monotonic() - self._staffed_at > PATIENCE:
            raise LeastwiseError(
                f"the Dask cluster has had no worker for {PATIENCE:g} seconds.\n"
                "Start some with `dask worker ADDRESS`. If they died, give them more memory."
            )
        return max(threads, 1)

    @contextmanager
    def _cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise LeastwiseError(
                "several Dask workers died on the same rows, most likely for lack of memory.\n"
                "Give them more, or use a smaller --block-rows."
            ) from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise LeastwiseError(
                "the connection to the Dask scheduler was lost.\n"
                "Check that the cluster is running, and try again."
            ) from error
