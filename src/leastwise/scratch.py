"""Temporary files that do not outlive their process, even if it is killed.

Where the system allows, such a file has no name in TMPDIR, and is opened through /proc. It gets a
name only for Dask workers on other machines, and is then removed with its object.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from leastwise.errors import DataError

_PREFIX = "leastwise-"
_unnamed: set[int] = set()  # their descriptors
_clusters: list[object] = []  # one for each call in progress that has workers elsewhere


class Scratch:
    """An empty file that only this user can read. A pickled copy does not own it."""

    def __init__(self) -> None:
        self._folder, self._descriptor = tempfile.gettempdir(), _open_unnamed()
        if self._descriptor is None:
            descriptor, self.path = tempfile.mkstemp(prefix=_PREFIX)
            os.close(descriptor)
            weakref.finalize(self, _remove, self.path, os.getpid())
        else:
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
            weakref.finalize(self, _close, self._descriptor)

    def __getstate__(self) -> dict[str, Any]:
        if _clusters and self._descriptor is not None:
            name = os.path.join(self._folder, _PREFIX + os.urandom(8).hex())
            # Given a descriptor, Python asks the system to follow the link in /proc.
            os.link(self.path, name, src_dir_fd=self._descriptor)
            weakref.finalize(self, _remove, name, os.getpid())
            self.path, self._descriptor = name, None
        return {"path": self.path, "_descriptor": None}


@contextmanager
def shared_with_other_machines() -> Iterator[None]:
    """Within this, a file that is pickled gets a name."""
    _clusters.append(token := object())
    try:
        yield
    finally:
        _clusters.remove(token)


def no_room(name: str, reason: object) -> DataError:
    """The error for a temporary file that cannot be written."""
    return DataError(
        f"cannot write the working copy of {name} in {tempfile.gettempdir()}: {reason}.\n"
        "Set TMPDIR to a folder with more room."
    )


def _open_unnamed() -> int | None:
    """None where the system has no such files, or they would use up the process's descriptors."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir(f"/proc/{os.getpid()}/fd"):
        return None
    if len(_unnamed) >= os.sysconf("SC_OPEN_MAX") // 2:
        return None
    try:
        descriptor = os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR, 0o600)
    except OSError:
        return None
    _unnamed.add(descriptor)
    return descriptor


def _close(descriptor: int) -> None:
    _unnamed.discard(descriptor)
    os.close(descriptor)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)
