"""Any text file as UTF-8 with line feeds, which is what the parsers take."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

from leastwise.data.files import CHUNK_BYTES, File, temporary, with_lines_checked
from leastwise.errors import DataError

# A byte that is not of the encoding stays visible and distinct, so that no two labels merge.
STRAY_BYTES = "backslashreplace"

_LIKELY = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949"),
)
_SAMPLE_BYTES = 2**16


@dataclass(frozen=True, slots=True)
class Text:
    file: File
    encoding: str  # of the original
    start: int  # after the byte-order mark
    quotes_end: int  # no quote comes at or after this offset


def as_utf8(file: File, encoding: str | None) -> Text:
    sample, quotes_end = _skim(file)
    encoding = codecs.lookup(encoding or _detect(sample, file.name)).name
    head = file.read(0, _SAMPLE_BYTES)
    if encoding not in ("utf-8", "utf-8-sig", "ascii") or head.count(b"\r") > 2 * head.count(b"\n"):
        file = temporary(file.name, _transcode(file, encoding))
        head, quotes_end = file.read(0, 3), _skim(file)[1]
    return Text(file, encoding, 3 if head.startswith(codecs.BOM_UTF8) else 0, quotes_end)


def _skim(file: File) -> tuple[bytes, int]:
    """The lines that say something about the encoding, wherever they are; and the last quote."""
    sample = bytearray()
    offset = quotes_end = 0
    for chunk in with_lines_checked(file.chunks(), file.name):
        if offset == 0 and b"\0" in chunk[:_SAMPLE_BYTES]:
            sample += chunk[:_SAMPLE_BYTES]  # wide characters, or no text at all
        elif len(sample) < _SAMPLE_BYTES and not chunk.isascii():
            lines = chunk.splitlines(keepends=True)
            # A chunk may begin or end inside a character.
            whole = lines[bool(offset) : -1 if len(chunk) == CHUNK_BYTES else None]
            sample += b"".join(line for line in whole if not line.isascii())
        if (quote := chunk.rfind(b'"')) >= 0:
            quotes_end = offset + quote + 1
        offset += len(chunk)
    return bytes(sample), quotes_end


def _detect(sample: bytes, name: str) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_LIKELY)["encoding"]
    if encoding is None:
        raise DataError(
            f"{name} is not text, Parquet or a workbook.\n"
            "Save it as one of those. If it is text, name its encoding with --encoding."
        )
    return encoding


def _transcode(file: File, encoding: str) -> Iterator[bytes]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding, STRAY_BYTES) as text:
        try:
            while chunk := text.read(CHUNK_BYTES):
                yield chunk.encode("utf-8", STRAY_BYTES)
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {encoding}: {error}.\nName its encoding with --encoding."
            ) from None
