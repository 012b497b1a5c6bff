"""Polars' threads do not survive a fork: in the child, whatever needs them waits for ever."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from leastwise.errors import LeastwiseError

_POLARS_THREAD = re.compile(r"polars-\d|async-executor")

_had_threads = False  # when this process last forked
_lost_threads = False  # by being forked


def polars_works() -> bool:
    """Whether this process may start work on Polars' threads."""
    return not _lost_threads


def require_polars(doing: str) -> None:
    """Refuse work that would hang."""
    if _lost_threads:
        raise LeastwiseError(
            f"{doing} needs Polars, which hangs in a process forked from one that has used it.\n"
            'Start processes with spawn: multiprocessing.get_context("spawn").'
        )


def _polars_has_threads() -> bool:
    if "polars" not in sys.modules:
        return False
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread that has just ended
            names.append(path.read_text(errors="replace"))
    # A system that does not list threads leaves it open, so assume the worst.
    return not names or any(map(_POLARS_THREAD.match, names))


def _before_fork() -> None:
    global _had_threads
    _had_threads = _polars_has_threads()


def _in_child() -> None:
    global _lost_threads
    _lost_threads = _lost_threads or _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
