"""A folder of Parquet files, written by the workers, that appears whole or not at all."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from leastwise.atomic import PathLike, copy_access
from leastwise.errors import LeastwiseError

_OURS = re.compile(r"predictions-[0-9]+\.parquet")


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
