"""Writing a file so that nothing is lost: not the old one on a failure, and never an input."""

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from leastwise.addresses import without_secrets
from leastwise.errors import LeastwiseError, OptionError
from leastwise.scratch import Scratch

PathLike: TypeAlias = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/([0-9]+)")
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


def protect_inputs(inputs: Iterable[str | int], target: PathLike) -> None:
    """Refuse a target that is the file behind one of these paths or descriptors."""
    status = _status(os.path.expanduser(target))
    if status is None or not stat.S_ISREG(status.st_mode):
        return
    if any(os.path.samestat(status, other) for other in filter(None, map(_status, inputs))):
        raise OptionError(f"{target} is an input, and would be lost.\nChoose another name.")


def _status(path: str | int) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return os.stat(path)
    return None


def is_stream(path: PathLike) -> bool:
    """Whether writing to a path adds to a stream, and replaces nothing."""
    given = Path(path).expanduser()
    return given.is_char_device() or given.is_fifo() or _descriptor(given) is not None


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block ends well."""
    given = Path(path).expanduser()
    try:
        if given.is_char_device() or given.is_fifo():
            yield given
        else:
            descriptor = _descriptor(given)
            with _renamed(given) if descriptor is None else _appended(descriptor) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "Choose a file in a folder that exists and that you may write to."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Make room, or choose a file on another disk."
        raise LeastwiseError(
            f"cannot write {without_secrets(str(path))}: {error.strerror or error}.\n{remedy}"
        ) from error


@contextmanager
def _renamed(path: Path) -> Iterator[Path]:
    target = path.resolve()
    draft = target.parent / f".{os.urandom(6).hex()}.{target.name[-40:]}"
    try:
        # Until it takes on the old file's group and mode, nobody else may read it.
        draft.touch(0o600 if target.exists() else 0o666)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.is_file():
            copy_access(target, draft)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def copy_access(target: Path, draft: Path) -> None:
    """Give a draft the group and the mode of what it replaces; another group gets no access."""
    old = target.stat()
    if draft.stat().st_gid != old.st_gid:
        with suppress(OSError):
            os.chown(draft, -1, old.st_gid)
    withheld = 0 if draft.stat().st_gid == old.st_gid else stat.S_IRWXG
    draft.chmod(stat.S_IMODE(old.st_mode) & ~withheld)


@contextmanager
def _appended(descriptor: int) -> Iterator[Path]:
    """Opening /dev/stdout anew would empty the file that the shell has redirected it to."""
    draft = Scratch()
    yield Path(draft.path)
    sys.stdout.flush()
    with open(draft.path, "rb") as written, open(os.dup(descriptor), "wb") as stream:
        shutil.copyfileobj(written, stream)


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout, or a link to one, stands for."""
    names = [os.path.abspath(path)]
    if path.is_symlink():
        names.append(os.readlink(path))
    for name in names:
        if name in _STANDARD_STREAMS:
            return _STANDARD_STREAMS[name]
        if match := _DESCRIPTOR.fullmatch(name):
            return int(match[1])
    return None
