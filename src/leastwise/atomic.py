"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from leastwise.errors import LeastwiseError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block ends well."""
    given = Path(path).expanduser()
    if given.is_char_device() or given.is_fifo():
        yield given
        return
    target = given.resolve()
    draft = target.parent / f".{os.urandom(6).hex()}.{target.name[-40:]}"
    try:
        draft.touch()
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise LeastwiseError(
            f"cannot write {path}: {error.strerror or error}.\n"
            "Choose a file in a folder that exists and that you may write to."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()
