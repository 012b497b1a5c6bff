"""Any text file as UTF-8 with line feeds, which is what the parsers take."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

import chardet

from leastwise.data.files import CHUNK_BYTES, File, temporary, with_lines_checked
from leastwise.errors import DataError

# A byte that is not of the encoding stays visible and distinct, so that no two labels merge.
STRAY_BYTES = "backslashreplace"

_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_LIKELY = (
    *(*_UTF8, "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949"),
)
_SAMPLE_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True)
class Text:
    file: File
    encoding: str  # of the original
    start: int  # after the byte-order mark
    quotes_end: int  # no quote comes at or after this offset


def as_utf8(file: File, encoding: str | None) -> Text:
    head = file.read(0, _SAMPLE_BYTES)
    encoding = (
        encoding
        or chardet.detect(head, max_bytes=_SAMPLE_BYTES, include_encodings=_LIKELY)["encoding"]
    )
    if encoding is None:
        raise DataError(
            f"{file.name} is not text, Parquet or a workbook.\n"
            "Save it as one of those. If it is text, name its encoding with --encoding."
        )
    encoding = codecs.lookup(encoding).name
    if encoding not in _UTF8 or head.count(b"\r", 0, 2**16) > 2 * head.count(b"\n", 0, 2**16):
        file = temporary(file.name, _transcode(file, encoding))
    start = 3 if file.read(0, 3) == codecs.BOM_UTF8 else 0
    return Text(file, encoding.replace("ascii", "utf-8"), start, _quotes_end(file))


def _quotes_end(file: File) -> int:
    offset = end = 0
    for chunk in with_lines_checked(file.chunks(), file.name):
        if (quote := chunk.rfind(b'"')) >= 0:
            end = offset + quote + 1
        offset += len(chunk)
    return end


def _transcode(file: File, encoding: str) -> Iterator[bytes]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding, STRAY_BYTES) as text:
        try:
            while chunk := text.read(CHUNK_BYTES):
                yield chunk.encode("utf-8", STRAY_BYTES)
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {encoding}: {error}.\nName its encoding with --encoding."
            ) from None
