"""Which files a path, a folder, a glob or an address stands for."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote

from leastwise.addresses import without_secrets
from leastwise.data.files import File, chunks_of, temporary
from leastwise.errors import DataError

_TABLE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|tab|psv|txt|dat|data|parquet|pq|xls[xmb]?|ods)(\.(gz|bz2|xz|zst))?"
)
# Beside other tables these are usually the same data again, so they count only on their own.
_OTHER_TABLE_NAME = re.compile(r"(?i).*\.(zip|dta|z?sav|por|sas7bdat|xpt)|part-[\d-]+|\d{6}_\d+")
# What Spark and Excel leave beside tables.
_LITTER = re.compile(r"(^|/)(_temporary/|_spark_metadata/|(_[^./]*|~\$[^/]*|[^/]*\.crc)$)")
# Folders whose log says which of their files and rows still count.
LOGS = {"_delta_log/*": "Delta", ".hoodie/*": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?[]")


def find_files(given: str) -> list[File]:
    """The files that a path, a folder, a glob or "-" stands for, in natural order."""
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("nothing is piped to standard input.\nPipe a table in, or name a file.")
        return [temporary("standard input", chunks_of(sys.stdin.buffer))]
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return [File(os.path.abspath(path), given)]
    if os.path.exists(path) and not os.path.isdir(path):  # a pipe, which can be read only once
        return [temporary(given, File(path, given).chunks())]
    found = local_paths(given)
    if not found:
        raise _not_found(given)
    for folder in {folder for match in found for folder in Path(match).absolute().parents}:
        for log, kind in LOGS.items():
            if any(folder.glob(log)):
                raise _logged_table(str(folder), kind)
    return [File(os.path.abspath(match), match) for match in found]


def local_paths(given: str) -> list[str]:
    """The paths that a path, a folder or a glob stands for, without opening any."""
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        return in_natural_order(_tables_in(path))
    found, root = [], root_of(path)
    for match in glob.glob(path, recursive=True):
        paths = _tables_in(match) if os.path.isdir(match) else [match]
        found += [path for path in paths if not is_litter(path[len(root) :])]
    return in_natural_order(found)


def inputs_behind(data: Any) -> list[str | int]:
    """The paths and descriptors that reading `data` would read."""
    if isinstance(data, list | tuple):
        return [path for item in data for path in inputs_behind(item)]
    if isinstance(data, str | os.PathLike) and data != "-":
        return list(map(os.path.abspath, local_paths(os.fspath(data))))
    stream = sys.stdin if isinstance(data, str) else data
    name = getattr(stream, "name", None)
    if isinstance(name, str) and os.path.isfile(name):
        return [os.path.abspath(name)]
    with suppress(AttributeError, OSError, ValueError):
        return [stream.fileno()]
    return []


def _tables_in(folder: str) -> list[str]:
    root = Path(folder)
    names = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    return [str(root / name) for name in tables_among(names)]


def tables_among(names: Iterable[str]) -> list[str]:
    """Of the relative paths in a folder, those of tables: no hidden files, and no README."""
    shown = [
        name
        for name in names
        if not re.search(r"(^|/)(\.|_(?![^/]*=)|~\$)", name)
        and not PurePath(name).name.lower().startswith(("readme", "license", "licence"))
    ]
    tables = [name for name in shown if _TABLE_NAME.fullmatch(PurePath(name).name)]
    return tables or [name for name in shown if _OTHER_TABLE_NAME.fullmatch(PurePath(name).name)]


def is_litter(name: str) -> bool:
    """Whether a relative path that a glob matched is a program's bookkeeping."""
    return _LITTER.search(name.replace(os.sep, "/")) is not None


def root_of(pattern: str) -> str:
    """The folders of a glob that come before its first wildcard; any other path whole."""
    wildcard = _WILDCARD.search(pattern)
    if wildcard is None or os.path.exists(pattern):
        return pattern
    fixed = pattern[: wildcard.start()]
    return fixed[: max(fixed.rfind("/"), fixed.rfind(os.sep)) + 1]


def partition_values(names: Sequence[str], given: Sequence[str]) -> list[dict[str, str]]:
    """For each file, the columns that folders such as year=2024 give it, below those named."""
    roots = [PurePath(root_of(os.path.expanduser(path))).parts for path in given]
    depth = len(list(takewhile(lambda same: len(set(same)) == 1, zip(*roots, strict=False))))
    found = []
    for name in names:
        pairs = [folder.split("=", 1) for folder in PurePath(name).parts[depth:-1] if "=" in folder]
        found.append({unquote(k): unquote(v).replace(_HIVE_NULL, "") for k, v in pairs if k})
    return found


def hide_folders(files: Sequence[File], given: Sequence[str]) -> list[str]:
    """Rename files that were given by absolute paths, as notes and reports will quote their names.

    The folder that those paths share is left out. Returns the given paths, shortened likewise.
    """
    paths = [os.path.expanduser(path) for path in given]
    parents = [os.path.dirname(root_of(p).rstrip(os.sep)) for p in paths if os.path.isabs(p)]
    try:
        shared = os.path.commonpath(parents)
    except ValueError:  # there are none, or they are on several drives
        return list(given)

    def short(path: str) -> str:
        return os.path.relpath(path, shared) if os.path.isabs(path) else path

    for file in files:
        file.name = short(os.path.expanduser(file.name))
    return list(map(short, paths))


def refuse_logged_tables(root: str, keys: Iterable[str], around: Iterable[str]) -> None:
    """Refuse keys if those around them show that they are in a Delta table or the like."""
    folders = {folder for key in keys for folder in PurePosixPath(key).parents}
    for key in map(PurePosixPath, around):
        for log, kind in LOGS.items():
            if key.match(log) and key.parents[1] in folders:
                raise _logged_table(f"{root}/{key.parents[1]}".removesuffix("/."), kind)


def _logged_table(folder: str, kind: str) -> DataError:
    """The error for a table whose files hold rows that its log has deleted."""
    return DataError(
        f"{folder} is a table in the {kind} format, whose files may hold deleted rows.\n"
        "Export it as Parquet, or open it with its own library and pass the frame."
    )


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """Each path once, with p2 before p10."""

    def key(path: str) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]+)", path)
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], path

    return sorted(set(paths), key=key)


def _not_found(given: str) -> DataError:
    if os.path.isdir(os.path.expanduser(given)):
        return DataError(f"the folder {given} holds no table.\nName a file, or a glob.")
    if "\n" in given:
        return DataError("the data is a text of several lines, not a path.\nSave it to a file.")
    given = without_secrets(given)
    what = f"no file matches {given}" if _WILDCARD.search(given) else f"{given} does not exist"
    return DataError(f"{what}.\nCheck the path. The current folder is {os.getcwd()}.")
