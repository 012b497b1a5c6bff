"""A file that is read by byte range, and the errors of reading one."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal

from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.errors import DataError
from leastwise.runners.waiting import interruptibly

Version = tuple[int, str | None]  # the size and the ETag

SILENCE = 60  # seconds. A long download is no fault, but a silent server is.
_BUFFER_BYTES = 2**16


class RemoteFile(File, ABC):
    """It must not change once opened: each answer is checked against the first."""

    is_remote = True

    def __init__(self, name: str, version: Version) -> None:
        self.name, self._version = name, version
        self._copy: File | None = None

    @property
    def size(self) -> int:
        return self._version[0]

    @property
    def path(self) -> str:
        """Of a local copy, for a library that can only open a file itself."""
        self._copy = self._copy or temporary(self.name, self.chunks())
        return self._copy.path

    @contextmanager
    def open(self, mode: Literal["rb", "r+b"] = "rb") -> Iterator[BinaryIO]:
        yield io.BufferedReader(_Ranges(self), _BUFFER_BYTES)

    def read(self, start: int, size: int) -> bytes:
        end = min(start + size, self.size)
        if end <= start:
            return b""
        data, version = interruptibly(lambda: self._fetch(start, end))
        if version != self._version:
            raise DataError(
                f"{self.name} changed while it was read.\nTry again when nothing writes to it."
            )
        return data

    @abstractmethod
    def _fetch(self, start: int, end: int) -> tuple[bytes, Version | None]:
        """These bytes, and the version of the file that they are from."""

    def chunks(self) -> Iterator[bytes]:
        step = 8 * CHUNK_BYTES
        return (self.read(start, step) for start in range(0, self.size, step))


class _Ranges(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._file.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def answered(name: str, status: int | str) -> DataError:
    """The error for a server's answer that is not the file."""
    if status == 404:
        return DataError(f"{name} does not exist.\nCheck the address.")
    if status in (401, 403):
        return DataError(
            f"access to {name} was refused.\nCheck the credentials, and that they may read it."
        )
    if status == 416:
        return DataError(f"{name} is empty.\nIt needs a header and rows of data.")
    return DataError(
        f"cannot read {name}: the server answered with {status}.\n"
        "Check the address and the region, or try again later."
    )


def dropped(name: str) -> DataError:
    """The error for no answer, or half of one."""
    return DataError(
        f"the connection for {name} failed or was dropped.\n"
        "Check the network, the endpoint and that credentials are set, and try again."
    )
