"""The saved model: versioned JSON that holds no training rows and runs no code."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from leastwise import limits
from leastwise.addresses import without_secrets
from leastwise.atomic import PathLike, replacing
from leastwise.errors import LeastwiseError, ModelFileError
from leastwise.model.file import packed, upgrade
from leastwise.model.file.consistency import check_consistent
from leastwise.model.file.packed import Packed
from leastwise.model.file.schema import Envelope, SavedGroups, outline, unknown_fields
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups

FORMAT = "leastwise-model"
VERSION = 3
_REMEDY = "Save one with: leastwise fit DATA FORMULA -o model.json"
_DAMAGE = (
    LeastwiseError,
    msgspec.MsgspecError,
    ArithmeticError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class _Header(msgspec.Struct):
    """What every version has, and will have."""

    format: str
    version: int


def save(fitted: Fitted | Groups, path: PathLike) -> None:
    content = dumps(fitted)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: PathLike) -> Fitted | Groups:
    # Unlike `loads`, this lets go of the content before the arrays are unpacked.
    return _opened(_envelope(_content(path), str(path)), str(path))


def dumps(fitted: Fitted | Groups) -> bytes:
    """The file's content."""
    if isinstance(fitted, Groups):
        columns, grouped = tuple(fitted.grouping.inputs), True
        body, arrays = packed.encode(SavedGroups(fitted.grouping, list(fitted.models.values())))
    else:
        columns, grouped = tuple(fitted.inputs), False
        body, arrays = packed.encode(fitted)
    digest = checksum(columns, body, arrays)
    envelope = Envelope(FORMAT, VERSION, digest, columns, msgspec.Raw(body), grouped, arrays)
    content = msgspec.json.Encoder().encode_lines([envelope])
    limits.MODEL_BYTES.check(len(content), "The model")
    return content


def loads(content: bytes, name: str) -> Fitted | Groups:
    """The model in a file's content. `name` is for messages."""
    return _opened(_envelope(content, name), name)


def checksum(
    columns: Sequence[str], body: bytes, arrays: Mapping[str, Packed] | None = None
) -> str:
    """Of the values, so that indenting, sorting keys or respelling numbers does no harm."""
    return _digest(columns, _values(body), arrays or {})


def _values(body: bytes) -> Any:
    return json.loads(body, parse_int=float)


def _digest(columns: Sequence[str], model: Any, arrays: Mapping[str, Packed]) -> str:
    text = json.dumps([columns, model], separators=(",", ":"), sort_keys=True)
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        array = arrays[name]
        for part in (msgspec.json.encode([name, array.shape]), array.nonzero, array.values):
            digest.update(part)
    return digest.hexdigest()


def _content(path: PathLike) -> bytes:
    try:
        file = Path(path).expanduser()
        limits.MODEL_BYTES.check(file.stat().st_size, str(path))
        return file.read_bytes()
    except OSError as error:
        raise ModelFileError(
            f"cannot read the model {without_secrets(str(path))}: {error.strerror}.\n{_REMEDY}"
        ) from error


def _envelope(content: bytes, name: str) -> Envelope:
    try:
        # An editor may have saved it again with a byte-order mark, or as UTF-16.
        if (encoding := json.detect_encoding(content)) != "utf-8":
            content = content.decode(encoding).encode()
        header = msgspec.json.decode(content, type=_Header)
        _check_header(header, name)
        envelope = msgspec.json.decode(content, type=Envelope)
        _refuse_unknown(unknown_fields(outline(content), envelope), name)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ModelFileError(
            f"{name} is not a leastwise model, or is damaged: {error}.\n{_REMEDY}"
        ) from error
    # A view would keep all of the content in memory.
    return msgspec.structs.replace(envelope, model=envelope.model.copy())


def _check_header(header: _Header, name: str) -> None:
    if header.format != FORMAT or header.version < 1:
        raise ModelFileError(f"{name} is not a leastwise model.\n{_REMEDY}")
    if header.version > VERSION:
        raise ModelFileError(
            f"{name} is a model of format version {header.version}, from a newer leastwise; "
            f"this one reads up to version {VERSION}.\nUpgrade leastwise."
        )


def _refuse_unknown(fields: Iterator[str], name: str) -> None:
    """A field that was passed over could have changed the predictions."""
    if (field := next(fields, None)) is not None:
        raise ModelFileError(
            f"the model {name} has the unknown field {field!r}; a newer leastwise may have "
            "written it.\nUpgrade leastwise, or restore the file from a copy if it was edited."
        )


def _opened(envelope: Envelope, name: str) -> Fitted | Groups:
    fault = ""
    try:
        written, body = _values(bytes(envelope.model)), envelope.model
        # This is told last, since an unknown field is the better explanation.
        if _digest(envelope.columns, written, envelope.arrays) != envelope.checksum:
            fault = "its contents do not match its checksum"
        if envelope.version < VERSION:
            body = upgrade.upgraded(body, envelope.grouped)
        saved = packed.decode(body, envelope.arrays, SavedGroups if envelope.grouped else Fitted)
        _refuse_unknown(unknown_fields(written, saved, "model."), name)
        if not fault:
            return _groups(saved, envelope) if envelope.grouped else _checked(saved, envelope)
    except ModelFileError:
        raise
    except _DAMAGE as error:
        fault = fault or str(error).splitlines()[0]
    raise ModelFileError(
        f"the model {name} is damaged: {fault}.\n"
        "Restore it from a copy, or fit it again. If a newer leastwise wrote it, upgrade."
    )


def _groups(saved: SavedGroups, envelope: Envelope) -> Groups:
    inputs = {name: saved.grouping.inputs[name] for name in envelope.columns}
    grouping = msgspec.structs.replace(saved.grouping, inputs=inputs)
    levels = [k for k, level in enumerate(grouping.by.levels) if level not in grouping.failed]
    if not levels or grouping.by.name not in inputs:
        raise ValueError("its groups do not fit the rest")
    models = [_checked(model, envelope) for model in saved.models]
    return Groups(grouping, dict(zip(levels, models, strict=True)).__getitem__)


def _checked(fitted: Fitted, envelope: Envelope) -> Fitted:
    """With its inputs in their order."""
    inputs = {name: fitted.inputs[name] for name in envelope.columns if name in fitted.inputs}
    fitted = msgspec.structs.replace(fitted, inputs=inputs)
    check_consistent(fitted)
    return upgrade.with_terms(fitted) if envelope.version == 1 else fitted
