"""The Source over one or more tables: it matches their columns and settles one type for each."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import msgspec

from leastwise.data.block import Block, ColumnType, Labels
from leastwise.data.cells import declared_order
from leastwise.data.contacts import contact_columns
from leastwise.data.options import ReadOptions
from leastwise.data.raw import SAMPLE_ROWS, Ask, Custom, RawPart, RawTable
from leastwise.data.source import (
    CodesAreGaps,
    CodeSearch,
    ColumnError,
    R,
    Request,
    Scan,
    SchemaMismatch,
    Source,
    Want,
    by_folded_name,
    folded,
)
from leastwise.data.totals.removal import ambiguous_total, without_totals
from leastwise.data.totals.search import Totals, TotalsSearch
from leastwise.data.totals.signs import may_hold_totals
from leastwise.data.types.decode import Reading, tidy_level
from leastwise.data.types.missing import number_in
from leastwise.data.types.remarks import column_notes
from leastwise.data.types.settle import TEXT, Question, Verdict, common_ways
from leastwise.data.types.tally import EMPTY, FormTally, gather
from leastwise.errors import DataError
from leastwise.notes import Note, listing
from leastwise.runners.runner import Loadable, Runner, each_result

# For each column, one tally per table.
Tallies = dict[str, list[FormTally]]


@dataclass(frozen=True, slots=True)
class TypedPart:
    index: int
    part: RawPart
    # Both by the table's own names for the columns.
    readings: Mapping[str, Reading]
    keep: Mapping[str, str]
    n_totals: int  # that its table left out

    def load(self) -> Block:
        asks = {name: reading.ask for name, reading in self.readings.items()}
        raw = self.part.read(asks, tuple(self.keep))
        numbers, labels, kept = {}, {}, None
        for name, reading in self.readings.items():
            for key, column in reading.decode(raw.cells[name], raw.origin).items():
                if isinstance(column, Labels):
                    labels[key] = column
                else:
                    numbers[key] = column
        if self.keep:
            import polars as pl

            kept = pl.DataFrame({name: raw.kept[own] for own, name in self.keep.items()})
        block = Block(self.index, raw.n_rows, raw.origin, numbers, labels, kept)
        return replace(block, n_totals=self.n_totals, findings=raw.findings)


class _Untold(Exception):
    """Its argument is the findings of a block. A scan's notes come before its rows."""


class _TotalsSuspected(Exception):
    """Some rows show signs of totals."""


@dataclass(frozen=True, slots=True)
class _Watched:
    """A part that stops the work at a finding that is not told, or at signs of totals."""

    part: Loadable[Block]
    told: frozenset[str]
    amounts: Sequence[str]  # the columns in which totals would show

    def load(self) -> Block:
        block = self.part.load()
        if untold := {t: note for t, note in block.findings.items() if t not in self.told}:
            raise _Untold(untold)
        if may_hold_totals([block.numbers[name] for name in self.amounts]):
            raise _TotalsSuspected
        return block


@dataclass(frozen=True, slots=True)
class _Look:
    """The task of tallying a part."""

    part: RawPart
    asks: Mapping[str, Ask]
    questions: Mapping[str, Question]

    def run(self) -> list[FormTally]:
        rows = self.part.read(self.asks, ())
        return [
            gather(rows.cells[name], question.rules, rows.origin, question.minds_spellings)
            for name, question in self.questions.items()
        ]


class JoinedTables(Source):
    """Tables with the same columns, one after another."""

    def __init__(self, name: str, tables: Sequence[RawTable], options: ReadOptions) -> None:
        self.name, self.tables, self.options = name, tables, options
        self.advice, self._minds_totals = tables[0].advice, options.totals != "keep"
        self._own_names = [by_folded_name(table.columns) for table in tables]
        columns = dict.fromkeys(tables[0].columns)
        known = set(self._own_names[0])
        for table in tables[1:]:
            columns.update(dict.fromkeys(c for c in table.columns if folded(c) not in known))
            known.update(map(folded, table.columns))
        index = {name for table in tables for name in table.index_columns}
        self.columns = tuple(name for name in columns if name not in index)
        self.index_columns = tuple(name for name in columns if name in index)

    def __repr__(self) -> str:
        return f"<{self.name}: {listing(self.columns, 12)}>"

    def run(self, request: Request, runner: Runner, work: Callable[[Scan], R]) -> R:
        """Types are guessed from the first rows, and the table is taken for a clean one.

        So it is read once if it is. Whatever shows otherwise stops the work, which starts again.
        """
        drops_all = self.options.totals == "drop"
        for table in self.tables:
            if table.ambiguous_total and self._minds_totals and not drops_all:
                raise ambiguous_total(f"{table.name}, {table.ambiguous_total}")
        scan, is_surveyed, is_suspect = None, False, False
        told: dict[str, Note] = {}
        totals: list[Totals] = []  # by table, once they are searched
        while True:
            scan = scan or self.scan(request, runner, survey=is_surveyed)
            amounts = list(scan.code_searches) if self._minds_totals and not totals else []
            if amounts and (is_suspect or self._may_start_with_totals(amounts, request.block_rows)):
                totals = [self._search(i, amounts).run(runner) for i in range(len(self.tables))]
                scan = None  # a query has run again, and its rows may have another order now
                continue
            parts = [_Watched(part, frozenset(told), amounts) for part in scan.parts]
            watched = replace(scan, parts=parts, notes=(*scan.notes, *told.values()))
            try:
                return work(without_totals(watched, totals, request, runner, drops_all))
            except _Untold as untold:
                told |= {topic: note() for topic, note in untold.args[0].items()}
            except _TotalsSuspected:
                is_suspect = True
            except CodesAreGaps as found:
                known, more = request.gap_codes, found.args[0]
                more = {name: (*known.get(name, ()), *codes) for name, codes in more.items()}
                scan, request = None, replace(request, gap_codes={**known, **more})
            except SchemaMismatch:
                if is_surveyed:
                    raise
                scan, is_surveyed = None, True

    def _may_start_with_totals(self, amounts: Sequence[str], block_rows: int | None) -> bool:
        """Whether the first rows have labelled totals, or blocks are too short to show any."""
        if not self._column_set.issuperset(amounts):
            return False
        return (block_rows or SAMPLE_ROWS) < SAMPLE_ROWS or self._search(0, amounts).in_first_rows()

    def _search(self, index: int, used: Sequence[str]) -> TotalsSearch:
        return TotalsSearch(self.tables[index], self._needed(index, used), self.options)

    def contact_columns(self, columns: Sequence[str]) -> dict[str, str]:
        own = {self._own(0, name): name for name in columns if folded(name) in self._own_names[0]}
        found = contact_columns(self.tables[0], list(own)) if own else {}
        return {own[name]: kind for name, kind in found.items()}

    def with_empty_rows(self) -> Source:
        source = copy(self)
        source._minds_totals = False
        source.tables = [table.with_empty_rows() for table in self.tables]
        return source

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        questions = {name: self.question(name, want) for name, want in request.wanted.items()}
        tallies, complete = self.sample(questions, runner, request.keep)
        if clocks := {n: new for n, q in questions.items() if (new := q.as_periods(tallies[n]))}:
            questions |= clocks
            tallies, complete = self.sample(questions, runner, request.keep)
        verdicts = {}
        for name, question in questions.items():
            is_text = self.is_text_anyway(question)
            if complete or is_text:
                verdicts[name] = question.settle(tallies[name], is_text)
            elif not survey and (guess := _guess(question, tallies[name])):
                verdicts[name] = guess
        unsettled = {name: question for name, question in questions.items() if name not in verdicts}
        for name, found in self.survey(unsettled, tallies, runner, request.block_rows).items():
            verdicts[name] = questions[name].settle(found)
        return self.cut(request, verdicts)

    def question(self, column: str, want: Want) -> Question:
        return Question(column, want, self.options, [table.custom for table in self.tables])

    def is_text_anyway(self, question: Question) -> bool:
        if question.trained:
            return question.trained.kind == "text"
        if question.want == "clock":
            return False
        return any(order is not None for order in self._orders(question.column))

    def _orders(self, column: str) -> list[tuple[str, ...] | None]:
        """The levels that each table declares for a column."""
        return [table.categories(self._own(i, column)) for i, table in enumerate(self.tables)]

    def sample(
        self, questions: Mapping[str, Question], runner: Runner, keep: Sequence[str] = ()
    ) -> tuple[Tallies, bool]:
        """Tallies of each table's first rows, and whether those are all its rows."""
        looks, complete = [], True
        for index, table in enumerate(self.tables):
            own = {self._own(index, name): q for name, q in questions.items()}
            part, is_all = table.sample(self._needed(index, [*questions, *keep]))
            complete &= is_all
            looks.append(_Look(part, dict.fromkeys(own, Ask()), own))
        found = each_result(runner, _Look.run, looks, "Opening")
        return {name: [each[j] for each in found] for j, name in enumerate(questions)}, complete

    def survey(
        self,
        questions: Mapping[str, Question],
        sample: Tallies,
        runner: Runner,
        block_rows: int | None = None,
        *,
        exact: bool = False,
    ) -> Tallies:
        """Tallies of all the rows. Unless `exact`, a cell "NaN" may be counted as empty."""
        if not questions:
            return {}
        looks, owners = [], []
        for index, table in enumerate(self.tables):
            asked, asks = {}, {}
            for name, question in questions.items():
                own = self._own(index, name)
                asked[own] = question
                first = sample[name][index]
                clean = not exact and _is_clean(first)
                asks[own] = Ask(_safe_mark(question, first, table.custom), clean)
            parts = table.parts(self._needed(index, list(questions)), block_rows)
            looks += [_Look(part, asks, asked) for part in parts]
            owners += [index] * len(parts)
        tallies = {name: [FormTally()] * len(self.tables) for name in questions}
        for index, found in zip(owners, runner.map(_Look.run, looks, "types"), strict=True):
            for name, tally in zip(questions, found, strict=True):
                tallies[name][index] = tallies[name][index].merge(tally)
        # Parsed ahead, "1,0" no longer shows its mark.
        return {
            name: [first.ways_only().merge(e) for e, first in zip(found, sample[name], strict=True)]
            for name, found in tallies.items()
        }

    def cut(self, request: Request, verdicts: Mapping[str, Verdict]) -> Scan:
        """The parts that read the wanted columns by these verdicts."""
        types = {n: self._declared(n, verdicts[n].type, request) for n in request.wanted}
        parts: list[TypedPart] = []
        for index, table in enumerate(self.tables):
            readings = {self._own(index, n): _reading(verdicts[n], types[n], index) for n in types}
            keep = {self._own(index, name): name for name in request.keep}
            for number, part in enumerate(table.parts(list(readings | keep), request.block_rows)):
                n_totals = 0 if number else table.n_totals
                parts.append(TypedPart(len(parts), part, readings, keep, n_totals))

        notes = self._file_notes(set(types))
        is_typed = all(table.typed for table in self.tables)
        for name, declared in types.items():
            verdict = verdicts[name]
            if not self.is_text_anyway(verdict.question):
                # Of new rows, only those with a code hear of it: by their flag.
                verdict = verdict if verdict.question.trained else replace(verdict, type=declared)
                notes += column_notes(verdict, is_typed)
        values = frozenset(map(number_in, self.options.not_na))
        searches = {
            name: CodeSearch(values, as_gaps=want == "input")
            for name, want in request.wanted.items()
            if types[name].kind == "number" and want != "category" and not self.options.as_given
        }
        costly = any(table.costly for table in self.tables)
        return Scan(types, parts, tuple(notes), costly, searches)

    def _declared(self, column: str, found: ColumnType, request: Request) -> ColumnType:
        """A type, with what the tables, the options and the request add to what its cells show."""
        if found.kind != "text":
            is_compared = found.kind == "number" and column in request.compared
            found = msgspec.structs.replace(found, compared=True) if is_compared else found
            values = set(map(number_in, self.options.not_na))
            if codes := [code for code in request.gap_codes.get(column, ()) if code not in values]:
                return msgspec.structs.replace(found, gap_codes=(*found.gap_codes, *codes))
            return found
        want = request.wanted[column]
        rule = self.options.spellings or ("words" if isinstance(want, str) else want.spellings)
        levels = declared_order([list(map(tidy_level, o or ())) for o in self._orders(column)])
        return msgspec.structs.replace(found, spellings=rule, levels=levels)

    def _file_notes(self, used: set[str]) -> list[Note]:
        files: dict[Note, list[str]] = {}
        for table in self.tables:
            for note in table.notes:
                if not note.columns or used.intersection(note.columns):
                    files.setdefault(note, []).append(table.name)
        if len(self.tables) == 1:
            return list(files)
        return [
            Note(note.code, f"{listing(names, 3)}: {note.message}", note.columns)
            for note, names in files.items()
        ]

    def _needed(self, index: int, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._own(index, column) for column in columns))

    def _own(self, index: int, column: str) -> str:
        """What one of the tables calls a column."""
        names, table = self._own_names[index], self.tables[index]
        alike = names.get(folded(column), [])
        if column in alike:
            return column
        if len(alike) == 1 and self.find(alike[0]) in (column, None):
            return alike[0]
        raise ColumnError(
            f'{table.name} has no column "{column}".\n'
            f"Its columns are {listing(table.columns, 12)}. Leave out the file, or the column.",
            column,
        )


def _guess(question: Question, sample: Sequence[FormTally]) -> Verdict | None:
    """A verdict on the first rows, if the rest cannot overturn it unnoticed."""
    try:
        verdict = question.settle(sample)
    except DataError:
        return None
    if verdict.type == TEXT:
        broad_kinds = {form.broad_kind for form in verdict.whole.present}
        is_wordy = broad_kinds <= {"word", "boolean"}
        if question.want == "category":  # whatever follows a word, the column is text
            return verdict if is_wordy or "word" in broad_kinds else None
        return replace(verdict, is_guess=True) if is_wordy else None
    has_codes = any(tally.written and (tally.fractional or tally.padded) for tally in sample)
    may_have_twins = verdict.type.kind == "number" and question.minds_spellings and has_codes
    return None if verdict.type.stray_gaps or may_have_twins else replace(verdict, is_guess=True)


def _reading(verdict: Verdict, declared: ColumnType, table: int) -> Reading:
    """How one of the tables reads a column."""
    question, way, tally = verdict.question, verdict.ways[table], verdict.tallies[table]
    is_number = declared.kind == "number"
    return Reading(
        question.column,
        question.want,
        declared,
        way,
        question.rules,
        Ask(way.name, _is_clean(tally), question.trained is not None) if is_number else Ask(),
        frozenset(tally.sightings) if verdict.is_guess else None,
        question.ambiguous_labels(verdict.whole),
    )


def _is_clean(tally: FormTally) -> bool:
    return all(
        f == EMPTY or (f.kind == "number" and not (f.unit or f.flagged)) for f in tally.sightings
    )


def _safe_mark(question: Question, sample: FormTally, custom: Custom) -> str | None:
    """The mark with which a reader may parse numbers ahead, and hide no doubt by it."""
    forms = sample.present
    if question.rules.date_format and not any(form.kind == "number" for form in forms):
        return None  # 20240131 may be a date
    if question.minds_spellings:
        return None if sample.padded else ""  # 007 and 7, or 1.1 and 1.10, may differ
    if question.options.decimal:
        return question.options.decimal
    if len(ways := common_ways(form for form in forms if form.kind == "number")) == 1:
        return min(ways)
    usual = "" if custom.semicolons or "," in custom.marks or sample.may_be_grouped else "."
    presumed = question.presumed_mark(custom) or usual
    return "." if presumed == "." else ""
