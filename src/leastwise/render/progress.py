"""A progress bar on standard error, for long work on a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from leastwise.runners.runner import Progress

if TYPE_CHECKING:
    import rich.progress

_PATIENCE = 0.7  # seconds


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress | None]:
    if not wanted or not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: rich.progress.Progress | None = None
    with ExitStack() as stack:

        def show(label: str, done: int, total: int) -> None:
            nonlocal bar
            if time.monotonic() - started < _PATIENCE:
                return
            bar = bar or stack.enter_context(_new_bar())
            bar.update(bar.task_ids[0], description=label.capitalize(), completed=done, total=total)

        yield show


def _new_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("")
    return bar
