"""What a table holds and how it was read, in two passes and flat memory."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce

import msgspec
import numpy as np

from leastwise.data.block import Block, Kind
from leastwise.data.cells import DAY, Cells
from leastwise.data.findings import WithFindings
from leastwise.data.joined import JoinedTables, Tallies
from leastwise.data.missing_codes import LIKELY_CODES, Sightings, refuse_codes, sight_codes
from leastwise.data.source import ColumnError, Request, Scan, Source
from leastwise.data.spellings import alike_labels, merges
from leastwise.data.types.settle import Question, Verdict
from leastwise.data.types.tally import FormTally, merged_sightings, quoted
from leastwise.errors import DataError
from leastwise.notes import Note, listing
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

    def work(scan: Scan) -> tuple[_Profile, tuple[Note, ...]]:
        return runner.reduce(_profile, _Profile.merge, scan.parts, "inspecting"), scan.notes

    profile, notes = WithFindings(work)(scan) if files else work(scan)

    columns = []
    for name in (*source.columns, *source.index_columns):
        kind = scan.types[name].kind if name in scan.types else None
        missing = _missing(tallies[name], kind) if name in tallies else {}
        if name not in tallies and profile.missing[name]:
            missing = {"": profile.missing[name]}
        low, high = profile.ranges.get(name, (math.inf, -math.inf))
        least, most = (_shown(low, kind), _shown(high, kind)) if low <= high else (None, None)
        counts = profile.levels.get(name)
        levels = None if counts is None else dict(sorted(counts.items(), key=_commonest_first))
        problem = problems.get(name) or profile.infinite.get(name) or _codes(name, profile, scan)
        if levels and scan.types[name].spellings == "words":
            problem = problem or _unclear_spellings(name, levels)
        columns.append(ColumnFacts(name, kind, missing, least, most, levels, problem))
    return Inspection(source.name, files, profile.n_rows, tuple(columns), notes)


def _unclear_spellings(column: str, levels: dict[str, int]) -> str | None:
    for key, alike in alike_labels(levels).items():
        if not merges(key, "words"):
            return (
                f'column "{column}" holds {listing(list(map(quoted, alike)))}, which may be one '
                "level.\nAdd --spellings merge, or --spellings keep."
            )
    return None


def _scan_what_can_be(
    source: JoinedTables, runner: Runner, problems: dict[str, str]
) -> tuple[Scan, Tallies]:
    questions: dict[str, Question] = {}
    for name in (*source.columns, *source.index_columns):
        try:
            source.check_in_all(name)
            if name not in problems:
                questions[name] = source.question(name, "infer")
        except DataError as error:
            problems[name] = error.message
    tallies, complete = source.sample(questions, runner)
    if not complete:
        tallies = source.survey(questions, tallies, runner, exact=True)

    verdicts: dict[str, Verdict] = {}
    for name, question in questions.items():
        try:
            is_text = source.is_text_anyway(question)
            verdicts[name] = question.as_text if is_text else question.settle(tallies[name])
        except DataError as error:
            problems[name] = error.message
    return source.cut(Request(dict.fromkeys(verdicts, "infer")), verdicts, tallies, set()), tallies


@dataclass(frozen=True, slots=True)
class _Profile:
    n_rows: int
    missing: Counter[str] = field(default_factory=Counter)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    levels: dict[str, Counter[str] | None] = field(default_factory=dict)
    infinite: dict[str, str] = field(default_factory=dict)
    # By column: the range without likely codes for missing, and those codes.
    codes: dict[str, tuple[float, float, Sightings]] = field(default_factory=dict)

    def merge(self, later: "_Profile") -> "_Profile":
        ranges = {
            name: (min(low, later.ranges[name][0]), max(high, later.ranges[name][1]))
            for name, (low, high) in self.ranges.items()
        }
        levels = {}
        for name, counts in self.levels.items():
            more = later.levels[name]
            levels[name] = None if counts is None or more is None else _if_few(counts + more)
        missing, infinite = self.missing + later.missing, later.infinite | self.infinite
        codes: dict[str, tuple[float, float, Sightings]] = {
            name: (min(low, other[0]), max(high, other[1]), merged_sightings(seen, other[2]))
            for name, (low, high, seen) in self.codes.items()
            for other in [later.codes[name]]
        }
        return _Profile(self.n_rows + later.n_rows, missing, ranges, levels, infinite, codes)


def _profile(part: Loadable[Block]) -> _Profile:
    block = part.load()
    profile = _Profile(block.n_rows)
    for name, values in block.numbers.items():
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=math.inf), finite.max(initial=-math.inf)
        profile.ranges[name] = float(low), float(high)
        profile.codes[name] = float(low), float(high), {}
        if low in LIKELY_CODES or high in LIKELY_CODES:
            rows = np.flatnonzero(np.isfinite(values))
            profile.codes[name] = sight_codes(finite, block.origin, rows)
        profile.missing[name] = int(np.isnan(values).sum())
        if len(finite) + profile.missing[name] < len(values):
            row = int(np.isinf(values).argmax())
            profile.infinite[name] = (
                f'{block.origin.locate(row)}: column "{name}" holds {values[row]}.\n'
                f"To treat it as missing, add --na {values[row]}."
            )
    for name, labels in block.labels.items():
        gaps, *counts = np.bincount(labels.codes + 1, minlength=len(labels.levels) + 1).tolist()
        profile.missing[name] = gaps
        profile.levels[name] = _if_few(+Counter(dict(zip(labels.levels, counts, strict=True))))
    return profile


def _codes(name: str, profile: _Profile, scan: Scan) -> str | None:
    """What a fit would say of a column's codes for missing."""
    if name in scan.code_searches:
        low, high, sightings = profile.codes[name]
        try:
            refuse_codes({name: sightings}, {name: (low, high)}, scan.code_searches)
        except DataError as error:
            return error.message
    return None


def _if_few(counts: Counter[str]) -> Counter[str] | None:
    return counts if len(counts) <= MOST_LEVELS else None


def _missing(tallies: list[FormTally], kind: Kind | None) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for form, sighting in reduce(FormTally.merge, tallies).sightings.items():
        if form.kind == "missing" or (form.kind == "placeholder" and kind != "text"):
            counts[form.sign] += sighting.count
    return dict(sorted(counts.items(), key=_commonest_first))


def _commonest_first(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]


def _shown(value: float, kind: Kind | None) -> float | str:
    if kind == "number":
        return value
    cells = Cells(kind="time" if kind == "time" else "datetime")
    return cells.spell_value(value * DAY if kind == "date" else value)
