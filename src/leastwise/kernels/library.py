"""Loads the kernels that suit this processor, and hands them arrays."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

VARIANTS = ("baseline", "avx2", "avx512")
_NO_MEMORY, _BAD_INDEX = 1, 2
# Each kernel's arguments: a pointer, an integer or a double.
_SIGNATURES = {
    "gram": "ppipp",
    "extremes": "pp",
    "times": "ppippp",
    "transposed_times": "ppip",
    "normal_times": "piiippdp",
    "residual_products": "ppiippiip",
    "level_sums": "ppipip",
    "level_times": "ppipip",
    "look_up": "pidpip",
    "compress_rows": "piippp",
    "level_grams": "ppipp",
    "level_moments": "ppippidp",
    "padded_width": "ip",
    "add_effects": "piipidpii",
    "cell_sums": "piipipiipp",
    "sparse_gram": "ppiiiippp",
    "sparse_normal_times": "pppdp",
    "sparse_quadratic_forms": "ppp",
    "spline_entries": "pipipipp",
}
_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int64, "d": ctypes.c_double}

try:
    _LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("kernels.bin")))
except OSError as error:
    raise ImportError(f"leastwise's kernels are not built: {error}.\nRun: pip install .") from error

# All up to this one can run here. Tests set it to each in turn.
variant: str = VARIANTS[_LIBRARY.instruction_level()]


def call(name: str, *arguments: Any) -> None:
    """Run a kernel. Arrays go as pointers, so they must have the type and layout that it takes."""
    passed = [address(a) if isinstance(a, np.ndarray) else a for a in arguments]
    status = _kernel(name, variant)(*passed)
    if status == _NO_MEMORY:
        raise MemoryError
    if status == _BAD_INDEX:
        raise IndexError(f"an index given to the kernel {name} is out of bounds")


def address(array: Any) -> int:
    """That of its first cell."""
    return int(array.ctypes.data)


def packed(fields: list[int]) -> bytes:
    """A struct whose fields all have 64 bits."""
    return struct.pack(f"{len(fields)}q", *fields)


def contiguous(values: Any, shape: tuple[int, ...], dtype: Any = float) -> Any:
    """The values in C's order, which must have this shape. None passes through."""
    if values is None:
        return None
    array = np.ascontiguousarray(values, dtype)
    if array.shape != shape:
        raise ValueError(f"a kernel needs the shape {shape}, and was given {array.shape}")
    return array if array.flags.aligned else array.copy()


@cache
def _kernel(name: str, variant: str) -> Callable[..., int]:
    function = getattr(_LIBRARY, f"{name}_{variant}")
    function.argtypes = [_TYPES[kind] for kind in _SIGNATURES[name]]
    return function  # type: ignore[no-any-return]
