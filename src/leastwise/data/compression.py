"""Compressed files and archives of one table, unpacked to a temporary file."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from types import ModuleType

from leastwise.data.files import CHUNK_BYTES, File, chunks_of, temporary, with_lines_checked
from leastwise.data.paths import tables_among
from leastwise.errors import DataError, LeastwiseError
from leastwise.notes import counted, listing

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
}
_MODULES = {
    "gzip": "gzip",
    "bz2": "bz2",
    "xz": "lzma",
    "zstd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
_DECOMPRESSORS = {"bz2": "BZ2Decompressor", "xz": "LZMADecompressor", "zstd": "ZstdDecompressor"}


def compressor(compression: str) -> ModuleType:
    """The module whose `open` reads and writes "gzip", "bz2", "xz" or "zstd"."""
    return import_module(_MODULES[compression])


def unpacked(file: File) -> tuple[File, str | None]:
    """The file without its compression, and the name of that."""
    start = file.read(0, 16)
    compression = next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)
    if compression is None or (compression == "zip" and not _is_archive(file)):
        return file, None
    chunks = with_lines_checked(_unpack(file, compression), file.name)
    return temporary(file.name, chunks), compression


def _is_archive(file: File) -> bool:
    """Whether a zip file is not a workbook. A damaged one is left for that reader to report."""
    import zipfile

    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return False
    return not any(name == "content.xml" or name.startswith("xl/") for name in names)


def _unpack(file: File, compression: str) -> Iterator[bytes]:
    try:
        if compression == "zip":
            yield from _only_table(file)
        elif compression == "gzip":
            with file.open() as packed, compressor("gzip").open(packed) as stream:
                yield from chunks_of(stream)
        else:
            yield from _every_stream(file, compression)
    except LeastwiseError:
        raise
    except Exception as error:  # each library has errors of its own
        raise DataError(
            f"{file.name} is damaged or cut short: {error}.\nCopy or compress it again."
        ) from None


def _every_stream(file: File, compression: str) -> Iterator[bytes]:
    """The `open` of bz2 and lzma takes a damaged later stream for the end of the file."""
    start = getattr(compressor(compression), _DECOMPRESSORS[compression])
    if compression == "zstd":
        # As `zstd --long` writes. The decoder takes only as much memory as the file needs.
        window = compressor(compression).DecompressionParameter.window_log_max
        start = partial(start, options={window: window.bounds()[1]})
    stream = None
    for data in file.chunks():
        while data:
            if stream is None:
                data = data.lstrip(b"\0")  # padding between streams
                if not data:
                    break
                stream = start()
            yield stream.decompress(data, CHUNK_BYTES)
            while not (stream.eof or stream.needs_input):
                yield stream.decompress(b"", CHUNK_BYTES)
            if not stream.eof:
                break
            data, stream = stream.unused_data, None
    if stream is not None:
        raise EOFError("it ends in the middle of its data")


def _only_table(file: File) -> Iterator[bytes]:
    import zipfile

    with file.open() as packed, zipfile.ZipFile(packed) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        tables = names if len(names) == 1 else tables_among(names)
        if len(tables) != 1:
            raise DataError(
                f"{file.name} is a zip archive of {counted(len(tables), 'table')}: it holds "
                f"{listing(tables or names)}.\nUnpack it, and name a file or the folder."
            )
        if archive.getinfo(tables[0]).flag_bits & 1:
            raise DataError(f"{file.name} has a password.\nUnpack it first.")
        with archive.open(tables[0]) as stream:
            yield from chunks_of(stream)
