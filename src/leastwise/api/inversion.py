"""The result of a calibration, as users hold it."""

import math
import os
import shutil
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from leastwise.errors import OptionError
from leastwise.model.calibration.invert import Inverted
from leastwise.model.document import plain
from leastwise.notes import Note
from leastwise.render.inversion import inversion_text

if TYPE_CHECKING:
    import polars as pl


class Inversion:
    """What `Model.invert` gives. Print it for its table."""

    def __init__(self, found: Inverted) -> None:
        self._found = found

    @property
    def solutions(self) -> list[dict[str, Any]]:
        """`x`, `lower` and `upper` of each, in order, as in the JSON: an unbounded end is None."""
        return [plain(solution) for solution in self._found.solutions]

    @property
    def table(self) -> "pl.DataFrame":
        """The same as a Polars table, in which an unbounded end is infinite."""
        import polars as pl

        rows = msgspec.to_builtins(self._found.solutions)
        if not rows:
            return pl.DataFrame(schema=dict.fromkeys(("x", "lower", "upper"), pl.Float64))
        return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return plain(self._found)

    def __repr__(self) -> str:
        return inversion_text(self._found, shutil.get_terminal_size().columns)


def as_numbers(y: Any) -> Iterable[object] | None:
    """The readings, if they are given as one number or a sequence of them; None for a table."""
    if y is None or (isinstance(y, Real) and not math.isfinite(y)):
        raise OptionError(f"y cannot be {y!r}.\nGive a finite number, several, or a table.")
    if isinstance(y, Real):
        return [y]
    if isinstance(y, list | tuple | range):
        return None if len(y) and isinstance(y[0], str | os.PathLike | dict) else y
    if hasattr(y, "dtype") and np.ndim(y) < 2 and not getattr(y.dtype, "names", None):
        return list(np.atleast_1d(y).tolist())
    return None
