"""Files that can be read at any offset, and temporary copies of what cannot."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, Literal

from leastwise.errors import DataError
from leastwise.limits import LINE_BYTES
from leastwise.scratch import Scratch, no_room

CHUNK_BYTES = 2**20

# Tells a File whether it has been sent to a worker.
_THIS_PROCESS = os.urandom(8)


class File:
    """A file on disk, and its name in messages. Only the original of a temporary one owns it.

    Once opened it must not change: the offsets and types that were found would no longer hold.
    """

    is_remote = is_copy = False

    def __init__(self, place: str | Scratch, name: str) -> None:
        self._place, self.name, self.is_copy = place, name, isinstance(place, Scratch)
        self._home = _THIS_PROCESS
        self._stamp: tuple[int, int] | None = None

    @property
    def _path(self) -> str:
        return self._place if isinstance(self._place, str) else self._place.path

    @property
    def path(self) -> str:
        """For a library that opens the file itself, if it is still as it was."""
        if self._stamp is not None:
            with self._errors():
                self._check()
        return self._path

    @contextmanager
    def open(self, mode: Literal["rb", "r+b"] = "rb") -> Iterator[BinaryIO]:
        with self._errors(), open(self._path, mode) as stream:
            yield stream
            if mode == "rb":
                self._check()

    def _check(self) -> None:
        status = os.stat(self._path)
        stamp = (status.st_size, status.st_mtime_ns)
        if self._stamp is None and stat.S_ISREG(status.st_mode):
            self._stamp = stamp
        if self._stamp not in (None, stamp):
            remedy = "Try again when nothing writes to it."
            if self._home != _THIS_PROCESS:
                remedy += " Dask workers must see this very file, not copies of it."
            raise DataError(f"{self.name} changed while it was read.\n{remedy}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is None:  # not the system's: gzip raises it for damaged data
                raise
            if self._home == _THIS_PROCESS:
                fault, remedy = f"cannot read {self.name}", "Check its path and its permissions."
            elif self.is_copy:
                fault = f"a Dask worker cannot use {self._path}, the working copy of {self.name}"
                remedy = "Set TMPDIR to a folder with room that every worker has at the same path."
            else:
                fault = f"a Dask worker cannot read {self._path}"
                remedy = "Keep it on a file system that every worker has at the same path."
            raise DataError(f"{fault}: {error.strerror}.\n{remedy}") from None

    def read(self, start: int, size: int) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(size)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            yield from chunks_of(stream)

    @property
    def size(self) -> int:
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)


def temporary(name: str, chunks: Iterable[bytes] = ()) -> File:
    """A file that is removed with the object that stands for it."""
    try:
        scratch = Scratch()
        with open(scratch.path, "wb") as stream:
            stream.writelines(chunks)
    except OSError as error:
        raise no_room(name, error.strerror) from None
    return File(scratch, name)


def with_lines_checked(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """The chunks, up to one that makes a line too long."""
    length = 0
    for chunk in chunks:
        line_end = b"\n" if b"\n" in chunk else b"\r"
        first, last = chunk.find(line_end), chunk.rfind(line_end)
        LINE_BYTES.check(length + (len(chunk) if first < 0 else first), name)
        length = length + len(chunk) if last < 0 else len(chunk) - last - 1
        yield chunk


def chunks_of(stream: IO[Any]) -> Iterator[bytes]:
    """What is left of a stream of bytes or text."""
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk.encode() if isinstance(chunk, str) else chunk
