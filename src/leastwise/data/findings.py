"""Notes on what shows only as the rows are read.

A scan's notes come before its rows. So a part that finds something stops the work, which then
starts again with the note. Tables with nothing to find, which are nearly all, pay nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, cast

from leastwise.data.block import Block
from leastwise.data.raw import Finding
from leastwise.data.source import R, Scan
from leastwise.notes import Note


class Searchable(Protocol):
    def load_and_search(self) -> tuple[Block, Iterable[Finding]]: ...


class _Untold(Exception):
    """Its arguments are findings."""


@dataclass(frozen=True, slots=True)
class _Watched:
    part: Searchable
    told: frozenset[str]

    def load(self) -> Block:
        block, findings = self.part.load_and_search()
        if untold := [finding for finding in findings if finding.topic not in self.told]:
            raise _Untold(*untold)
        return block


@dataclass(frozen=True, slots=True)
class WithFindings(Generic[R]):
    """`work`, on a scan whose notes include the first finding on each topic."""

    work: Callable[[Scan], R]
    _notes: dict[str, Note] = field(default_factory=dict)

    def __call__(self, scan: Scan) -> R:
        while True:
            told = frozenset(self._notes)
            parts = [_Watched(cast(Searchable, part), told) for part in scan.parts]
            try:
                return self.work(
                    replace(scan, parts=parts, notes=(*scan.notes, *self._notes.values()))
                )
            except _Untold as untold:
                self._notes.update({finding.topic: finding.note() for finding in untold.args})
