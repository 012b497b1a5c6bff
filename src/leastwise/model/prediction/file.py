"""Tables written one after another: to a file in the format that its name says, or to a folder."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import polars as pl

from leastwise.atomic import PathLike, copy_access, replacing
from leastwise.data.compression import compressor
from leastwise.data.files import File, temporary
from leastwise.errors import LeastwiseError, OptionError

# Takes each table in turn, with its position among them.
Writer = Callable[[int, pl.DataFrame], object]

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_SEPARATORS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_PARQUET = (".parquet", ".pq")
# Any other name gets CSV.
_NOT_WRITTEN = re.compile(
    r"\.(xls[xmb]?|ods|numbers|zip|7z|rar|tar|tgz|lz4|br|feather|arrow|ipc|avro|orc|h5|hdf5?|nc|mat"
    r"|np[yz]|pkl|pickle|rds|rda|rdata|dta|z?sav|por|sas7bdat|xpt|arff|dbf|db|sqlite3?|duckdb|sql"
    r"|html?|xml|ya?ml|md|tex|pdf|docx?|png|svg|gz|bz2|xz|zst)"
)
# What a spreadsheet would run. A signed number is harmless and must stay a number.
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^\s*[+\-](\d[\d.,]*|[.,]\d+)([eE][+\-]?\d+)?\s*$"
_OURS = re.compile(r"predictions-[0-9]+\.parquet")


@contextmanager
def file_writer(target: PathLike) -> Iterator[Writer]:
    """A writer to a file that appears, whole, when the block ends well."""
    name = Path(Path(target).name.lower())
    compression = _COMPRESSIONS.get(name.suffix)
    suffix = Path(name.stem).suffix if compression else name.suffix
    if _NOT_WRITTEN.fullmatch(suffix) or (compression and suffix in _PARQUET):
        raise OptionError(
            f"{target} names a format that predictions are not written in.\n"
            "End the name in .csv, .tsv, .json, .jsonl or .parquet; text may add .gz."
        )
    with replacing(target) as draft, ExitStack() as opened:
        stream: IO[bytes] = opened.enter_context(draft.open("wb"))
        if compression:
            stream = opened.enter_context(_compressing(stream, compression))
        if suffix in _PARQUET:
            yield opened.enter_context(_parquet_writer(stream, target))
        elif suffix == ".json":
            yield opened.enter_context(_json_writer(stream))
        elif suffix in (".jsonl", ".ndjson"):
            yield lambda _, table: stream.write(table.write_ndjson().encode())
        else:
            yield partial(write_delimited, stream, _SEPARATORS.get(suffix, ","))


def write_table(table: pl.DataFrame, target: str | IO[bytes], *, as_json: bool = False) -> None:
    """Write a whole table to a file; or to a stream, as CSV or as the JSON document."""
    if isinstance(target, str) or as_json:
        with file_writer(target) if isinstance(target, str) else _json_writer(target) as write:
            write(0, table)
    else:
        write_delimited(target, ",", 0, table)


def write_delimited(stream: IO[bytes], sep: str, index: int, table: pl.DataFrame) -> None:
    """Write a table's rows, and the header above those of the first."""
    worded = (pl.String, pl.Categorical, pl.Enum)
    texts = [_as_text(pl.nth(i)) for i, dtype in enumerate(table.dtypes) if dtype in worded]
    safe = table.with_columns(texts)
    safe.columns = pl.select(_as_text(pl.lit(pl.Series(table.columns)))).to_series().to_list()
    stream.write(safe.write_csv(include_header=index == 0, separator=sep).encode())


def _as_text(cells: pl.Expr) -> pl.Expr:
    cells = cells.cast(pl.String)
    runs = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(runs).then(cells.str.replace("^", "'")).when(cells != "").then(cells)


def _compressing(stream: IO[bytes], compression: str) -> IO[bytes]:
    module = compressor(compression)
    # Given no name, gzip would record that of the draft.
    opened: IO[bytes] = (
        module.GzipFile("", "wb", 6, stream) if compression == "gzip" else module.open(stream, "wb")
    )
    return opened


@contextmanager
def _json_writer(stream: IO[bytes]) -> Iterator[Writer]:
    """The document that `predict --json` prints."""
    comma = b""

    def write(_: int, table: pl.DataFrame) -> None:
        nonlocal comma
        if table.height:
            stream.write(comma + table.write_json().encode()[1:-1])
            comma = b","

    stream.write(b'{"predictions": [')
    yield write
    stream.write(b"]}\n")


@contextmanager
def _parquet_writer(stream: IO[bytes], target: PathLike) -> Iterator[Writer]:
    """Polars cannot add to a Parquet file, so the tables wait in temporary files."""
    parts: list[File] = []

    def write(_: int, table: pl.DataFrame) -> None:
        table.write_ipc(content := io.BytesIO())
        parts.append(temporary(str(target), [content.getvalue()]))

    yield write
    try:
        pl.scan_ipc([part.path for part in parts]).sink_parquet(stream)
    except (pl.exceptions.PolarsError, OSError) as error:
        # Polars keeps only the wording of the system's error.
        reason = str(error).partition("\n")[0].rpartition(": ")[2]
        raise LeastwiseError(
            f"cannot write {target}: {reason}.\nMake room, or choose a file on another disk."
        ) from error


@contextmanager
def replacing_folder(path: PathLike) -> Iterator[Path]:
    """A draft to fill, which takes the place of `path` if the block ends well."""
    target = Path(path).expanduser().resolve()
    hidden = f".{os.urandom(6).hex()}.{target.name[-40:]}"
    draft, old = target.parent / hidden, target.parent / f"{hidden}.old"
    try:
        _check_replaceable(target, path)
        draft.mkdir()
        if target.exists():
            copy_access(target, draft)
        yield draft
        _check_replaceable(target, path)
        if target.exists():
            target.rename(old)
        draft.rename(target)
    except OSError as error:
        raise LeastwiseError(
            f"cannot write {path}: {error.strerror or error}.\n"
            "Choose a folder within one that exists and that you may write to."
        ) from error
    finally:
        if os.path.exists(old) and not os.path.exists(target):
            old.rename(target)
        # Moved first, so that tasks which are still running cannot add to it.
        with suppress(OSError):
            draft.rename(old)
        shutil.rmtree(old, ignore_errors=True)


def write_part(table: pl.DataFrame, folder: Path, index: int, n_parts: int) -> None:
    """The names sort in the order of the rows."""
    content = io.BytesIO()
    table.write_parquet(content)
    digits = max(5, len(str(n_parts)))
    try:
        with open(folder / f"predictions-{index:0{digits}}.parquet", "wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise LeastwiseError(
            f"cannot write the predictions in {folder.parent}: {error.strerror}.\n"
            "Choose a folder with room, which every Dask worker has at the same path."
        ) from None


def _check_replaceable(target: Path, given: PathLike) -> None:
    names = sorted(os.listdir(target)) if target.exists() else []
    if others := [name for name in names if not _OURS.fullmatch(name)]:
        raise LeastwiseError(
            f"the folder {given} holds {others[0]}, which would be lost.\n"
            "Name a new or empty folder, or one with only earlier predictions."
        )
