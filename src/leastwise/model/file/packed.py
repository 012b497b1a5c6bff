"""Large arrays as bytes, which take far less room and memory than lists of numbers do."""

import math
from typing import Any

import msgspec
import numpy as np

from leastwise.numeric import Array

_FEWEST_PACKED = 1_000  # numbers
_FLOAT = "<f8"


class Packed(msgspec.Struct, frozen=True):
    """An array without its zeros, so that a triangle takes half the room. JSON holds base64."""

    shape: tuple[int, ...]
    nonzero: bytes  # a bit for each entry, row by row, from the high bit of each byte
    values: bytes  # of those entries, as little-endian float64

    @classmethod
    def of(cls, array: Array) -> "Packed":
        nonzero = array != 0
        values = np.asarray(array[nonzero], _FLOAT)
        return cls(array.shape, np.packbits(nonzero).tobytes(), values.tobytes())

    def array(self) -> Array:
        bits = np.unpackbits(np.frombuffer(self.nonzero, np.uint8))
        nonzero = bits[: math.prod(self.shape)].view(bool).reshape(self.shape)
        array = np.zeros(self.shape)
        array[nonzero] = np.frombuffer(self.values, _FLOAT)
        return array


def encode(saved: msgspec.Struct) -> tuple[bytes, dict[str, Packed]]:
    """The JSON, in which a name stands for each large array; and those arrays, by name."""
    arrays: dict[str, Packed] = {}

    def written(array: Array) -> Any:
        # An empty list would not say what shape its items have.
        if array.size < _FEWEST_PACKED and all(array.shape[:-1]):
            return array.tolist()
        name = f"array{len(arrays)}"
        arrays[name] = Packed.of(array)
        return name

    return msgspec.json.encode(saved, enc_hook=written), arrays


def decode(body: msgspec.Raw, arrays: dict[str, Packed], kind: type) -> Any:
    """What `encode` was given. It empties `arrays` as it goes, to free their memory."""

    def read(_: type, written: Any) -> Array:
        if isinstance(written, str):
            return arrays.pop(written).array()
        # JSON has no NaN, so it was written as null.
        return np.array(written, dtype=float)

    return msgspec.json.decode(body, type=kind, dec_hook=read)
