"""The result of a calibration, as users hold it."""

import shutil
from collections.abc import Mapping
from typing import Any

from leastwise.model.document import plain
from leastwise.model.fitted import Fitted
from leastwise.model.invert import invert
from leastwise.notes import Note
from leastwise.render.inversion import inversion_text


class Inversion:
    """What `Model.invert` gives. Print it for its table."""

    def __init__(
        self, fitted: Fitted, y: float, at: Mapping[str, object], level: float | None
    ) -> None:
        self._found = invert(fitted, y, at, level)

    @property
    def solutions(self) -> list[dict[str, Any]]:
        """`x`, `lower` and `upper` of each, in order, as in the JSON: an unbounded end is None."""
        return [plain(solution) for solution in self._found.solutions]

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._found.notes

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        return plain(self._found)

    def __repr__(self) -> str:
        return inversion_text(self._found, shutil.get_terminal_size().columns)
