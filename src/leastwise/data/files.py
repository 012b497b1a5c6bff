"""From what the user typed to plain files that can be read at any offset."""

import glob
import os
import re
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, Literal

from leastwise.errors import DataError
from leastwise.limits import LINE_BYTES

CHUNK_BYTES = 2**20

_PACKERS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\x00"}
_TABLE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|tab|psv|txt|dat|data|parquet|pq|xls[xmb]?|ods)(\.(gz|bz2|xz))?"
)


# Tells a File whether it has been sent to a worker.
_THIS_PROCESS = os.urandom(8)


class File:
    """A file on disk, and its name in messages. Only the original of a temporary one owns it.

    Once opened it must not change: the offsets and types that were found would no longer hold.
    """

    def __init__(self, path: str, name: str, *, is_copy: bool = False) -> None:
        self._path, self.name, self._is_copy = path, name, is_copy
        self._home = _THIS_PROCESS
        self._stamp: tuple[int, int] | None = None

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
            if self._home == _THIS_PROCESS:
                fault, remedy = f"cannot read {self.name}", "Check its path and its permissions."
            elif self._is_copy:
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
            yield from _chunks(stream)

    @property
    def size(self) -> int:
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)


def temporary(name: str, chunks: Iterable[bytes] = ()) -> File:
    """A file that is removed with the object that stands for it."""
    try:
        descriptor, path = tempfile.mkstemp(prefix="leastwise-")
        file = File(path, name, is_copy=True)
        weakref.finalize(file, _remove, path, os.getpid())
        with open(descriptor, "wb") as stream:
            stream.writelines(chunks)
    except OSError as error:
        raise DataError(
            f"cannot copy {name} to {tempfile.gettempdir()}: {error.strerror}.\n"
            "Set TMPDIR to a folder with more room."
        ) from None
    return file


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


def find_files(given: str) -> list[File]:
    """The files that a path, a folder, a glob or "-" stands for, in natural order."""
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("nothing is piped to standard input.\nPipe a table in, or name a file.")
        return [temporary("standard input", _chunks(sys.stdin.buffer))]
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return [File(os.path.abspath(path), given)]
    if os.path.isdir(path):
        found = _tables_in(Path(path))
        if not found:
            raise DataError(f"the folder {given} holds no table.\nName a file, or a glob.")
    elif os.path.exists(path):  # a pipe, which can be read only once
        return [temporary(given, File(path, given).chunks())]
    else:
        found = []
        for match in glob.glob(path, recursive=True):
            found += _tables_in(Path(match)) if os.path.isdir(match) else [match]
        if not found:
            raise _not_found(given)
    return [File(os.path.abspath(match), match) for match in sorted(set(found), key=_natural)]


def _tables_in(folder: Path) -> list[str]:
    # Spark, Excel and editors leave _SUCCESS, ~$book.xlsx and hidden files about.
    paths = [
        path
        for path in folder.rglob("*")
        if _TABLE_NAME.fullmatch(path.name)
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
        and not path.name.lower().startswith(("readme", "license", "licence"))
        and path.is_file()
    ]
    return list(map(str, paths))


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], path


def _not_found(given: str) -> DataError:
    if "://" in given:
        return DataError(f"{given} is an address, not a file.\nDownload it, or pipe it in as -.")
    if "\n" in given:
        return DataError("the data is a text of several lines, not a path.\nSave it to a file.")
    what = f"no file matches {given}" if re.search(r"[*?[]", given) else f"{given} does not exist"
    return DataError(f"{what}.\nCheck the path. The current folder is {os.getcwd()}.")


def unpacked(file: File) -> tuple[File, str | None]:
    """The file without its compression, and the name of that."""
    start = file.read(0, 16)
    for packer, magic in _PACKERS.items():
        if re.match(magic, start):
            return temporary(file.name, _unpack(file, packer)), packer.replace("lzma", "xz")
    return file, None


def _unpack(file: File, packer: str) -> Iterator[bytes]:
    def chunks() -> Iterator[bytes]:
        try:
            with import_module(packer).open(file.path, "rb") as stream:
                yield from _chunks(stream)
        except Exception as error:  # each packer has errors of its own
            raise DataError(
                f"{file.name} is damaged or cut short: {error}.\nCopy or compress it again."
            ) from None

    return with_lines_checked(chunks(), file.name)


def with_lines_checked(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """The chunks, up to one that makes a line too long."""
    run = 0
    for chunk in chunks:
        end = chunk.rfind(b"\n")
        end = chunk.rfind(b"\r") if end < 0 else end
        run = run + len(chunk) if end < 0 else len(chunk) - end
        LINE_BYTES.check(run, name)
        yield chunk


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk
