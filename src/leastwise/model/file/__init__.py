"""The saved model: versioned JSON that holds no training rows and runs no code."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from leastwise import limits
from leastwise.atomic import PathLike, replacing
from leastwise.design.recover import recover_terms
from leastwise.errors import LeastwiseError, ModelFileError
from leastwise.model.file import packed, v1, v2
from leastwise.model.file.consistency import check_consistent
from leastwise.model.file.packed import Packed
from leastwise.model.file.v2 import Envelope, SavedGroups
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups

FORMAT = "leastwise-model"
VERSION = 2
# Numbers in large arrays. Version 1 spells each out, and to read it takes about 100 bytes.
_MOST_IN_VERSION_1 = 1_000_000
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
    """The file's content, in the oldest version that can hold the model."""
    version = VERSION
    if isinstance(fitted, Groups):
        columns = tuple(fitted.grouping.inputs)
        body, arrays = packed.encode(SavedGroups(fitted.grouping, list(fitted.models.values())))
    else:
        columns = tuple(fitted.inputs)
        body, arrays = packed.encode(fitted)
        is_small = sum(math.prod(array.shape) for array in arrays.values()) <= _MOST_IN_VERSION_1
        if is_small and v1.can_hold(plain := _as_version_1(fitted)):
            version, body, arrays = 1, plain, {}
    digest, grouped = checksum(columns, body, arrays), isinstance(fitted, Groups)
    envelope = Envelope(FORMAT, version, digest, columns, msgspec.Raw(body), grouped, arrays)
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


def _as_version_1(fitted: Fitted) -> bytes:
    # It stores no terms: they are worked out again on loading.
    design = msgspec.structs.replace(fitted.design, listed_terms=())
    bare = msgspec.structs.replace(fitted, design=design)
    return msgspec.json.encode(bare, enc_hook=lambda array: array.tolist())


def _content(path: PathLike) -> bytes:
    try:
        file = Path(path).expanduser()
        limits.MODEL_BYTES.check(file.stat().st_size, str(path))
        return file.read_bytes()
    except OSError as error:
        raise ModelFileError(
            f"cannot read the model {path}: {error.strerror}.\n{_REMEDY}"
        ) from error


def _envelope(content: bytes, name: str) -> Envelope:
    try:
        # An editor may have saved it again with a byte-order mark, or as UTF-16.
        if (encoding := json.detect_encoding(content)) != "utf-8":
            content = content.decode(encoding).encode()
        header = msgspec.json.decode(content, type=_Header)
        _check_header(header, name)
        if header.version > 1:
            _refuse_unknown(v2.unknown_in_envelope(content), name)
        envelope = msgspec.json.decode(content, type=Envelope)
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
    try:
        _verify(envelope, name)
        saved = packed.decode(envelope.model, envelope.arrays, envelope.kind)
        return _groups(saved, envelope) if envelope.grouped else _model(saved, envelope)
    except ModelFileError:
        raise
    except _DAMAGE as error:
        raise ModelFileError(
            f"the model {name} is damaged: {str(error).splitlines()[0]}.\n"
            "Restore it from a copy, or fit it again. If a newer leastwise wrote it, upgrade."
        ) from error


def _verify(envelope: Envelope, name: str) -> None:
    """That it holds only what its version has, and what was written."""
    model = _values(bytes(envelope.model))
    if envelope.version > 1:
        _refuse_unknown(v2.unknown_in_model(model, envelope.kind), name)
    if _digest(envelope.columns, model, envelope.arrays) != envelope.checksum:
        raise ValueError("its contents do not match its checksum")
    if envelope.version == 1:
        msgspec.json.decode(envelope.model, type=v1.Model)


def _model(saved: Fitted, envelope: Envelope) -> Fitted:
    fitted = _checked(saved, envelope)
    if envelope.version > 1:
        return fitted
    types = {name: found.type for name, found in fitted.inputs.items()}
    design = recover_terms(fitted.design, fitted.formula, types)
    return msgspec.structs.replace(fitted, design=design)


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
    return fitted
