"""Any text file as UTF-8 with line feeds, which is what the parsers take."""

import codecs
import io
from collections.abc import Iterator

import chardet

from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.errors import DataError

# Given every code page to choose from, chardet takes a few Swedish names for Baltic ones.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii"),
    *("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949"),
)
_SAMPLE_BYTES = 4 * 2**20


def as_utf8(file: File, encoding: str | None) -> tuple[File, str]:
    """The file or a copy of it, and the encoding of the original.

    A byte that does not decode is passed on, as it does harm only in a cell that is used.
    """
    head = file.read(0, _SAMPLE_BYTES)
    if encoding is None:
        sample = head.replace(b"\x1a", b" ")  # Ctrl-Z makes a short file look binary
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES)
        encoding = found["encoding"]
    if encoding is None:
        raise DataError(
            f"{file.name} is not text, Parquet or a workbook.\n"
            "Save it as one of those. If it is text, name its encoding with --encoding."
        )
    encoding = codecs.lookup(encoding).name.replace("ascii", "utf-8")
    has_line_feeds = head.count(b"\r", 0, 2**16) <= 2 * head.count(b"\n", 0, 2**16)
    if encoding.startswith("utf-8") and has_line_feeds:
        return file, encoding
    return temporary(file.name, _transcode(file, encoding)), encoding


def _transcode(file: File, encoding: str) -> Iterator[bytes]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
        try:
            while chunk := text.read(CHUNK_BYTES):
                yield chunk.encode("utf-8", "surrogateescape")
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {encoding}: {error}.\nName its encoding with --encoding."
            ) from None
