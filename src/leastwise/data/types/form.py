"""What a cell looks like, which is all that decides a column's type."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from leastwise.numeric import Indices, Vector

FormKind = Literal[
    "missing",
    "placeholder",  # missing unless the column is text: "?", "None"
    "number",
    "date",
    "datetime",
    "time",
    "boolean",
    "bound",  # a number that is not one value: "<0.5", "10+"
    "word",
]


SHORT_YEAR = "yy"


class Form(NamedTuple):
    kind: FormKind
    # The conventions under which the cell is valid, if its value depends on one: the decimal
    # mark ("." or ",") of a number, the order of a date's fields ("dmy", "mdy", "ymd", "hms").
    ways: frozenset[str] = frozenset()
    # The marker of a missing cell, the mark in a number with two readings, or SHORT_YEAR.
    sign: str = ""
    unit: str = ""
    # Whether a minus is written as accountants do: (12) or 12-.
    ledger: bool = False
    # Whether it is a zero as accountants write it: $ -.
    dash: bool = False
    # Whether a statistical office's flag follows it: 28.6 p.
    flagged: bool = False

    @property
    def is_missing(self) -> bool:
        return self.kind in ("missing", "placeholder")

    @property
    def broad_kind(self) -> str:
        """Forms that agree in this can share a column."""
        return {"datetime": "date", "bound": "word"}.get(self.kind, self.kind)


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Texts of one form."""

    form: Form
    members: Indices
    # By way, or under "" where the form has none. Dates and times are in seconds.
    values: Mapping[str, Vector]
    offsets: Vector | float = 0.0  # of moments: the seconds by which their clocks lead UTC


def proven_marks(forms: Iterable[Form]) -> frozenset[str]:
    """The decimal marks of the numbers that can be read in only one way."""
    return frozenset(min(f.ways) for f in forms if f.kind == "number" and len(f.ways) == 1)
