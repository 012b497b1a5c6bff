"""Rows of no exposure: under offset(log(years)), those of 0 years. Their mean is exactly 0."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.formula.syntax import Node, label, number_text
from leastwise.numeric import Mask


@dataclass(frozen=True, slots=True)
class Exposure:
    """The offsets of a model with the log link, and its response if the table has that."""

    offsets: tuple[Node, ...]
    response: Node | None

    def absent(self, rows: Rows) -> Mask:
        """The rows in which an offset is minus infinity."""
        found = np.zeros(rows.size, bool)
        for offset in self.offsets:
            found |= rows.evaluate(offset) == -np.inf
        return found

    def exposed(self, rows: Rows) -> Rows:
        """The other rows. No exposure adds nothing to the likelihood, unless it had events."""
        absent = self.absent(rows)
        if self.response is not None and absent.any():
            events = rows.evaluate(self.response)
            for row in np.flatnonzero(absent & (events != 0))[:1]:
                raise DataError(
                    f"{rows.locate(row)}: {label(self.response)} is {number_text(events[row])}, "
                    "but the offset says that the row had no exposure.\n"
                    "Correct the exposure, or leave such rows out with --where."
                )
        return rows.take(~absent)
