"""Gives each level one spelling: the commonest in training, and the model's in new rows.

Levels are counted anyway, so a table with one spelling for each pays nothing more. Counts that
show several stop the work, which starts again on respelled blocks.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leastwise.data.block import Block, ColumnType, Labels
from leastwise.data.cells import recode
from leastwise.data.source import R, Scan
from leastwise.data.spellings import SpellingRule, alike_labels, by_key, merges, spelling_key
from leastwise.data.types.tally import quoted
from leastwise.design.blocks import ChangedPart
from leastwise.design.categorical import LevelCounts
from leastwise.design.rows import two_spellings
from leastwise.errors import DataError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, crossed
from leastwise.notes import Note, listing
from leastwise.runners.runner import Loadable, Runner

# Nobody mistypes a word so. In the vowels hid and hId, the case is the meaning.
_CODE = re.compile(r"[a-z][A-Z][a-z]")


@dataclass(frozen=True, eq=False)
class Spellings:
    """The right spellings of a column's levels."""

    levels: Collection[str]
    rule: SpellingRule

    @cached_property
    def by_key(self) -> dict[str, str]:
        """The level that the labels with each key stand for, where that is clear."""
        each = by_key(self.levels).items()
        return {key: alike[0] for key, alike in each if merges(key, self.rule) and not alike[1:]}

    def right(self, label: str) -> str:
        """The level that a label spells, or else the label."""
        return label if label in self._known else self.by_key.get(spelling_key(label), label)

    def apply(self, labels: Labels) -> Labels:
        if self._known.issuperset(labels.levels):
            return labels
        return recode(labels.codes, list(map(self.right, labels.levels)))

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.levels)


def respelled(scan: Scan, levels: Mapping[str, Collection[str]]) -> Scan:
    """A scan in which other spellings of these columns' levels read as those levels."""
    spellings = {
        name: Spellings(levels[name], scan.types[name].spellings)
        for name in levels
        if name in scan.types and scan.types[name].spellings != "keep"
    }
    if not spellings:
        return scan
    respell = partial(_respelled, spellings)
    return replace(scan, parts=[ChangedPart(part, respell) for part in scan.parts])


def _respelled(spellings: Mapping[str, Spellings], block: Block) -> Block:
    changed = {name: own.apply(block.labels[name]) for name, own in spellings.items()}
    return replace(block, labels={**block.labels, **changed})


class _SeveralSpellings(Exception):
    """By column and key, the spellings that occur, the commonest first."""

    def __init__(self, found: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
        self.found = found


def check_spellings(levels: Mapping[str, LevelCounts], types: Mapping[str, ColumnType]) -> None:
    """Stop the work of `with_one_spelling` if these counts, by expression, hold a level twice."""
    found = {}
    for expression, counts in levels.items():
        margins = crossed(parse_expression(expression))
        for position, node in enumerate(margins):
            if not isinstance(node, Name) or types[node.name].spellings == "keep":
                continue
            sizes = _margin(counts, position) if margins[1:] else counts
            alike = alike_labels([level for level in sizes if isinstance(level, str)])
            if types[node.name].spellings == "words":
                alike = {k: v for k, v in alike.items() if not any(map(_CODE.fullmatch, v))}
            if alike:
                found[node.name] = {key: _commonest_first(alike[key], sizes) for key in alike}
    if found:
        raise _SeveralSpellings(found)


def _margin(counts: LevelCounts, position: int) -> LevelCounts:
    sizes = Counter[object]()
    for cell, size in counts.items():
        sizes[cell[position]] += size
    return sizes


def _commonest_first(labels: Sequence[str], sizes: LevelCounts) -> list[str]:
    """Of two that are as common, the one without a stop; then Male before male, and MALE last."""
    return sorted(labels, key=lambda label: (-sizes[label], len(label), label.isupper(), label))


def with_one_spelling(work: Callable[[Scan], R], runner: Runner, scan: Scan) -> R:
    """What `work` makes of a scan in which each level has its commonest spelling."""
    merged: set[tuple[str, str]] = set()
    while True:
        try:
            return work(scan)
        except _SeveralSpellings as several:
            found = several.found
        for name, alike in found.items():
            for key in sorted(alike):
                if not merges(key, scan.types[name].spellings):
                    raise _unclear(scan, runner, name, alike[key])
                if (name, key) in merged:  # so they come from a model that is being updated
                    raise DataError(
                        f"the model keeps {listing(list(map(quoted, alike[key])))} apart as levels "
                        f"of {name}.\nAdd --spellings keep, or fit again on all the rows."
                    )
                merged.add((name, key))
        notes = [_note(name, [alike[k] for k in sorted(alike)]) for name, alike in found.items()]
        usual_levels = {name: [each[0] for each in alike.values()] for name, alike in found.items()}
        scan = replace(respelled(scan, usual_levels), notes=(*scan.notes, *notes))


def _note(column: str, alike: Sequence[Sequence[str]]) -> Note:
    pairs = [f"{quoted(other)} as {quoted(usual)}" for usual, *others in alike for other in others]
    message = (
        f'Column "{column}": other spellings of a level are read as the commonest: '
        f"{listing(pairs)}. To keep them apart, add --spellings keep."
    )
    return Note("read-as", message, (column,))


def _unclear(scan: Scan, runner: Runner, column: str, alike: Sequence[str]) -> DataError:
    """The error at the first cell of the rarest spelling. A model may have one that no cell has."""
    place, cell = next(
        (place, label)
        for label in reversed(alike)
        for place in runner.map(partial(_locate, column, label), scan.parts, "Searching")
        if place
    )
    return two_spellings(place, column, cell, next(label for label in alike if label != cell))


def _locate(column: str, label: str, part: Loadable[Block]) -> str:
    block = part.load()
    labels = block.labels[column]
    rows = np.flatnonzero(np.array([*(v == label for v in labels.levels), False])[labels.codes])
    return block.origin.locate(int(rows[0])) if len(rows) else ""
