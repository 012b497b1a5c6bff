"""What stands in for a gap under --missing fill."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from leastwise.numeric import Vector

if TYPE_CHECKING:
    from leastwise.design.rows import Rows

# Until a column's mean is known, or where it has none. Every transform is defined at it.
PLACEHOLDER = 1.0


class Fill(msgspec.Struct, frozen=True):
    """A column whose gaps are filled. Read as a category, it takes the level (missing) instead."""

    value: float = PLACEHOLDER  # its mean over the fitted rows
    gaps: int = 0  # among those rows
    empty: bool = False  # in all of them


Fills = Mapping[str, Fill]


def placeholders(columns: Iterable[str]) -> dict[str, Fill]:
    """The fills with which to read rows for their `GapSummary`."""
    return dict.fromkeys(columns, Fill())


@dataclass(frozen=True, slots=True, eq=False)
class GapSummary:
    """How many values each fillable column has, and their mean. Only frequencies weigh."""

    columns: tuple[str, ...]
    n_rows: int
    present: Vector
    mean: Vector

    @classmethod
    def of(cls, rows: "Rows") -> "GapSummary":
        present, mean = np.zeros((2, len(rows.fills)))
        repeats = np.ones(rows.size) if rows.frequencies is None else rows.frequencies
        for j, name in enumerate(rows.fills):
            known = ~rows.gaps(name)
            present[j] = repeats[known].sum()
            if present[j] and rows.kinds.get(name) != "text":
                values = rows.column(name)[known]
                # Rounding must not carry the mean of a constant column off it.
                parts = values / present[j] * repeats[known]
                mean[j] = np.clip(parts.sum(), values.min(), values.max())
        return cls(tuple(rows.fills), int(repeats.sum()), present, mean)

    def merge(self, other: "GapSummary") -> "GapSummary":
        present = self.present + other.present
        mean = self.mean + (other.mean - self.mean) * (other.present / np.maximum(present, 1))
        return GapSummary(self.columns, self.n_rows + other.n_rows, present, mean)

    def fills(self) -> dict[str, Fill]:
        """By column."""
        each = zip(self.columns, self.mean.tolist(), self.present.tolist(), strict=True)
        return {
            name: Fill(mean if count else PLACEHOLDER, self.n_rows - int(count), not count)
            for name, mean, count in each
        }
