"""Where and how the passes run."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypedDict

from leastwise.errors import OptionError
from leastwise.render.progress import progress_bar
from leastwise.runners.runner import Runner
from leastwise.runners.threads import Threads


class Running(TypedDict, total=False):
    """Options that change how fast a result comes, and at most its rounding."""

    threads: int | None  # one for each core unless given; with dask="local", the workers
    block_rows: int | None
    dask: Any  # "local", a scheduler's address or a distributed.Client
    progress: bool  # a bar on long work, if standard error is a terminal


@contextmanager
def runner_for(running: Running) -> Iterator[Runner]:
    if unknown := running.keys() - Running.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {unknown.pop()!r}")
    threads, dask = running.get("threads"), running.get("dask")
    for option, value in (("threads", threads), ("block_rows", running.get("block_rows"))):
        if value is not None and not (isinstance(value, Integral) and value >= 1):
            raise OptionError(f"{option} cannot be {value!r}.\nGive a whole number, 1 or more.")
    with progress_bar(running.get("progress", False)) as progress:
        if dask is None:
            with Threads(threads, progress) as runner:
                yield runner
            return
        from leastwise.runners.cluster import on_dask

        with on_dask(dask, threads, progress) as remote:
            yield remote
