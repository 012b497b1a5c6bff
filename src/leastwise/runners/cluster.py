"""From the `dask` option to a client: of the user's cluster, or of one started here."""

import asyncio
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any

from leastwise.errors import LeastwiseError, OptionError
from leastwise.runners.blas import single_threaded_blas
from leastwise.runners.cores import usable_cores
from leastwise.runners.runner import Progress, Runner
from leastwise.scratch import shared_with_other_machines

# The client of the call in progress, on which a Dask DataFrame is computed too.
current_client: ContextVar[Any] = ContextVar("current_client", default=None)

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"


@contextmanager
def on_dask(where: Any, workers: int | None, progress: Progress | None) -> Iterator[Runner]:
    """`where` is "local", an address or a client. A client is left open."""
    if find_spec("distributed") is None:
        raise LeastwiseError(
            'running on Dask needs the dask extra.\nInstall it: pip install "leastwise[dask]"'
        )
    with ExitStack() as stack:
        client = _start(workers, stack) if where == "local" else _join(where, stack)
        import dask.config

        from leastwise.runners.dask import Dask

        # The rows of a table in memory have no other way to the workers.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        stack.enter_context(dask.config.set(quiet))
        stack.enter_context(single_threaded_blas())
        stack.callback(current_client.reset, current_client.set(client))
        runner = Dask(client, progress)
        stack.callback(runner.close)
        if where != "local":
            _check_versions(client)
            stack.enter_context(shared_with_other_machines())
        yield runner


def _start(workers: int | None, stack: ExitStack) -> Any:
    """A client of new workers, which end with the stack or with this process.

    Dask's LocalCluster would run the user's script again in each worker. Its SubprocessCluster is
    slower to start, refuses Windows, and leaves its processes running if this one is killed.
    """
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="leastwise-"))
    log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    processes: list[subprocess.Popen[bytes]] = []
    # They import Dask while this process does.
    for _ in range(workers or usable_cores()):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "leastwise.runners.worker", folder],
            env=_worker_environment(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for this process, which then ends them
        )
        processes.append(stack.enter_context(process))
        stack.callback(process.kill)
    import dask.config

    distributed = _quiet_dask(stack)
    settings = {"temporary-directory": folder, "distributed.scheduler.http.routes": []}
    with dask.config.set(settings):
        cluster = distributed.LocalCluster(
            n_workers=0,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=False,
        )
    stack.enter_context(cluster)
    for process in processes:
        # Again, ahead of the scheduler's closing, which would wait for them.
        stack.callback(process.kill)
        if process.stdin is not None and process.poll() is None:
            process.stdin.write(f"{cluster.scheduler_address}\n".encode())
    client = distributed.Client(cluster.scheduler_address, set_as_default=False)
    stack.callback(client.close)
    while len(client.nthreads()) < (alive := sum(p.poll() is None for p in processes)):
        time.sleep(0.02)
    if not alive:
        log.seek(0)
        reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise LeastwiseError(
            f"the Dask workers did not start: {reason or 'they were killed'}.\n"
            "Check the installation of Dask, or run without --dask."
        )
    return client


def _worker_environment() -> dict[str, str]:
    alone = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    # glibc then keeps freed arrays for the next block. A Dask nanny sets a far lower threshold in
    # the process that starts it, which makes a pass several times as slow.
    reuse = {"MALLOC_TRIM_THRESHOLD_": str(64 * 2**20), "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20)}
    return os.environ | alone | reuse | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}


def _join(where: Any, stack: ExitStack) -> Any:
    distributed: Any = import_module("distributed")
    if isinstance(where, distributed.Client) and not where.asynchronous:
        if where.status != "running":
            raise LeastwiseError(f"the Dask client is {where.status}.\nPass one that is running.")
        return where
    remedy = 'Give "local", an address such as tcp://10.0.0.5:8786, or a distributed.Client.'
    if not isinstance(where, str) or not where.rpartition(":")[2].isdigit():
        raise OptionError(f"dask cannot be {where!r}.\n{remedy}")
    _quiet_dask(stack)
    try:
        # In a thread, as a notebook's own event loop is running in this one.
        with ThreadPoolExecutor(1) as aside:
            aside.submit(asyncio.run, _knock(where)).result()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
            client = distributed.Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, OverflowError) as error:
        raise OptionError(f"dask cannot be {where!r}: {error}.\n{remedy}") from error
    except Exception as error:  # each transport has errors of its own
        raise LeastwiseError(
            f"no Dask scheduler answers at {where}.\n"
            "Check the address and that `dask scheduler` runs there, or use --dask local."
        ) from error
    stack.callback(client.close)
    return client


async def _knock(address: str) -> None:
    """A client would wait for ever at a port that takes the connection and says nothing."""
    dask: Any = import_module("distributed")
    options = dask.Security().get_connection_args("client")
    async with (
        asyncio.timeout(_CONNECT_SECONDS),
        dask.rpc(address, connection_args=options) as peer,
    ):
        if (await peer.identity())["type"] != "Scheduler":
            raise ConnectionError


def _quiet_dask(stack: ExitStack) -> Any:
    """The module, with its log off: whatever matters comes back as an error."""
    import distributed

    for logger in map(logging.getLogger, ("distributed", "distributed.client")):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
    return distributed


def _check_versions(client: Any) -> None:
    try:
        ours = version("leastwise")
    except PackageNotFoundError:  # run from a source tree
        return
    for worker, theirs in client.run(version, "leastwise", on_error="return").items():
        # A worker that has just died is no reason to stop.
        if theirs != ours and isinstance(theirs, str | ImportError):
            has = f"leastwise {theirs}" if isinstance(theirs, str) else "no leastwise"
            raise LeastwiseError(
                f"the Dask worker {worker} has {has}, but this is {ours}.\n"
                f"Install leastwise {ours}, with the dask extra, on the scheduler and every worker."
            )
