"""What a table holds and how it was read, in two passes and flat memory."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from leastwise.data.block import Block, Findings, Kind, Labels, Origin
from leastwise.data.cells import DAY, Cells
from leastwise.data.joined import JoinedTables, Tallies
from leastwise.data.missing_codes import LIKELY_CODES, Sightings, refuse_codes, sight_codes
from leastwise.data.source import ColumnError, Request, Scan, Source
from leastwise.data.spellings import alike_labels, merges
from leastwise.data.types.tally import FormTally, merged_sightings, quoted
from leastwise.errors import DataError
from leastwise.notes import Note, listing
from leastwise.numeric import Vector
from leastwise.runners.runner import Loadable, Runner

# Past this many levels a column is an identifier, and counting them would take memory.
MOST_LEVELS = 1_000


class FileFacts(msgspec.Struct, frozen=True):
    name: str
    read_as: dict[str, str]  # format, encoding, separator, header, sheet, compression


class ColumnFacts(msgspec.Struct, frozen=True):
    name: str
    type: Kind | None = None  # None where there is a problem
    # Cells by marker, "" being an empty one.
    missing: dict[str, int] = {}
    # Of the finite values. Dates and times are ISO text.
    minimum: float | str | None = None
    maximum: float | str | None = None
    # Rows by level, commonest first. None for numbers, and past MOST_LEVELS.
    levels: dict[str, int] | None = None
    problem: str | None = None


class Inspection(msgspec.Struct, frozen=True):
    name: str
    files: tuple[FileFacts, ...]
    rows: int
    columns: tuple[ColumnFacts, ...]
    notes: tuple[Note, ...] = ()


def inspect_table(source: Source, runner: Runner) -> Inspection:
    """Describe every column. One that a fit would refuse is reported with the reason."""
    problems: dict[str, str] = {}
    while True:
        try:
            return _inspect(source, runner, problems)
        except ColumnError as error:
            if (name := source.resolve(error.column)) in problems:
                raise
            problems[name] = error.message


def _inspect(source: Source, runner: Runner, problems: dict[str, str]) -> Inspection:
    """Of the columns that have no problem so far."""
    tallies: Tallies = {}
    files: tuple[FileFacts, ...] = ()
    if isinstance(source, JoinedTables):
        files = tuple(FileFacts(table.name, dict(table.facts)) for table in source.tables)
        scan, tallies = _scan_what_can_be(source, runner, problems)
    else:
        usable = [name for name in source.columns if name not in problems]
        scan = source.scan(Request(dict.fromkeys(usable, "infer")), runner, survey=True)
    n_rows, contents, findings = runner.reduce(_profile, _merged, scan.parts, "inspecting")

    columns = []
    for name in (*source.columns, *source.index_columns):
        kind = scan.types[name].kind if name in scan.types else None
        content = contents.get(name, _Content())
        missing = _missing(tallies[name], kind) if name in tallies else {"": content.n_missing}
        ends = [end for end in (content.low, content.high, *content.codes) if math.isfinite(end)]
        least, most = (_shown(min(ends), kind), _shown(max(ends), kind)) if ends else (None, None)
        levels = None if content.levels is None else _commonest_first(content.levels)
        problem = problems.get(name) or content.infinite or _doubt(name, content, scan)
        facts = ColumnFacts(name, kind, _commonest_first(missing), least, most, levels, problem)
        columns.append(facts)
    notes = (*scan.notes, *(note() for note in findings.values()))
    return Inspection(source.name, files, n_rows, tuple(columns), notes)


def _scan_what_can_be(
    source: JoinedTables, runner: Runner, problems: dict[str, str]
) -> tuple[Scan, Tallies]:
    names = (*source.columns, *source.index_columns)
    questions = {name: source.question(name, "infer") for name in names if name not in problems}
    tallies, complete = source.sample(questions, runner)
    if not complete:
        tallies = source.survey(questions, tallies, runner, exact=True)
    verdicts = {}
    for name, question in questions.items():
        try:
            verdicts[name] = question.settle(tallies[name], source.is_text_anyway(question))
        except DataError as error:
            problems[name] = error.message
    return source.cut(Request(dict.fromkeys(verdicts, "infer")), verdicts), tallies


@dataclass(frozen=True, slots=True)
class _Content:
    """What a column holds in some of the rows."""

    n_missing: int = 0
    levels: Counter[str] | None = None
    # The range without the likely codes for missing, and those codes.
    low: float = math.inf
    high: float = -math.inf
    codes: Sightings = field(default_factory=dict)
    infinite: str | None = None  # the error for its first infinite cell

    def merge(self, later: "_Content") -> "_Content":
        mine, theirs = self.levels, later.levels
        return _Content(
            self.n_missing + later.n_missing,
            None if mine is None or theirs is None else _if_few(mine + theirs),
            min(self.low, later.low),
            max(self.high, later.high),
            merged_sightings(self.codes, later.codes),
            self.infinite or later.infinite,
        )


_Profile = tuple[int, dict[str, _Content], Findings]  # first, the number of rows


def _profile(part: Loadable[Block]) -> _Profile:
    block = part.load()
    contents = {name: _of_numbers(name, v, block.origin) for name, v in block.numbers.items()}
    contents |= {name: _of_labels(labels) for name, labels in block.labels.items()}
    return block.n_rows, contents, block.findings


def _merged(first: _Profile, later: _Profile) -> _Profile:
    contents = {name: content.merge(later[1][name]) for name, content in first[1].items()}
    return first[0] + later[0], contents, {**later[2], **first[2]}


def _of_numbers(name: str, values: Vector, origin: Origin) -> _Content:
    is_finite, n_missing = np.isfinite(values), int(np.isnan(values).sum())
    finite, infinite = values[is_finite], None
    low, high = finite.min(initial=math.inf), finite.max(initial=-math.inf)
    codes: Sightings = {}
    if low in LIKELY_CODES or high in LIKELY_CODES:
        low, high, codes = sight_codes(finite, origin, np.flatnonzero(is_finite))
    if len(finite) + n_missing < len(values):
        row = int(np.isinf(values).argmax())
        infinite = (
            f'{origin.locate(row)}: column "{name}" holds {values[row]}.\n'
            f"To treat it as missing, add --na {values[row]}."
        )
    return _Content(n_missing, None, float(low), float(high), codes, infinite)


def _of_labels(labels: Labels) -> _Content:
    gaps, *counts = np.bincount(labels.codes + 1, minlength=len(labels.levels) + 1).tolist()
    return _Content(gaps, _if_few(+Counter(dict(zip(labels.levels, counts, strict=True)))))


def _doubt(name: str, content: _Content, scan: Scan) -> str | None:
    """What a fit would say of a column's codes for missing, or of its levels' spellings."""
    if name in scan.code_searches:
        ranges = {name: (content.low, content.high)}
        try:
            refuse_codes({name: content.codes}, ranges, scan.code_searches)
        except DataError as error:
            return error.message
    if content.levels and scan.types[name].spellings == "words":
        for key, alike in alike_labels(_commonest_first(content.levels)).items():
            if not merges(key, "words"):
                return (
                    f'column "{name}" holds {listing(list(map(quoted, alike)))}, which may be one '
                    "level.\nAdd --spellings merge, or --spellings keep."
                )
    return None


def _if_few(counts: Counter[str]) -> Counter[str] | None:
    return counts if len(counts) <= MOST_LEVELS else None


def _missing(tallies: list[FormTally], kind: Kind | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for tally in tallies:
        for form, sighting in tally.sightings.items():
            if form.kind == "missing" or (form.kind == "placeholder" and kind != "text"):
                counts[form.sign] += sighting.count
    return counts


def _commonest_first(counts: Mapping[str, int]) -> dict[str, int]:
    """Without the counts of 0."""
    return {
        key: counts[key] for key in sorted(counts, key=lambda k: (-counts[k], k)) if counts[key]
    }


def _shown(value: float, kind: Kind | None) -> float | str:
    if kind == "number":
        return value
    cells = Cells(kind="time" if kind == "time" else "datetime")
    return cells.spell_value(value * DAY if kind == "date" else value)
