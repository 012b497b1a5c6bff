"""A worker process of `--dask local`. It reads the scheduler's address from standard input."""

import asyncio
import os
import shutil
import sys
import threading
from typing import Any

import dask.config
import distributed


async def serve(address: str, folder: str) -> None:
    start: Any = distributed.Worker
    # It bounds its own memory, and nobody looks at its profile or its pages.
    dask.config.set(
        {"distributed.worker.http.routes": [], "distributed.worker.profile.enabled": False}
    )
    async with start(
        address,
        host="127.0.0.1",
        nthreads=1,
        memory_limit=0,
        local_directory=folder,
        dashboard_address="127.0.0.1:0",
    ) as worker:
        await worker.finished()


def end_with_parent(folder: str) -> None:
    """Standard input closes however the parent ends."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    scheduler = sys.stdin.readline().strip()
    threading.Thread(target=end_with_parent, args=sys.argv[1:], daemon=True).start()
    asyncio.run(serve(scheduler, sys.argv[1]))
