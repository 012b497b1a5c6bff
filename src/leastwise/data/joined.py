"""The Source over one or more tables: it matches their columns and settles one type for each."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce

import msgspec

from leastwise.data.block import Block, ColumnType, Labels
from leastwise.data.cells import declared_order
from leastwise.data.contacts import contact_columns
from leastwise.data.findings import WithFindings
from leastwise.data.options import ReadOptions
from leastwise.data.raw import SAMPLE_ROWS, Ask, Custom, Finding, RawBlock, RawPart, RawTable
from leastwise.data.source import CodeSearch, R, Request, Scan, Source, Want, by_folded_name, folded
from leastwise.data.totals.removal import TotalsSuspected, ambiguous_total, watched, without_totals
from leastwise.data.totals.search import TotalsSearch
from leastwise.data.types.decode import Reading, tidy_level
from leastwise.data.types.missing import number_in
from leastwise.data.types.remarks import column_notes
from leastwise.data.types.settle import TEXT, Question, Verdict, common_ways
from leastwise.data.types.tally import EMPTY, FormTally, gather
from leastwise.errors import DataError
from leastwise.notes import Note, listing
from leastwise.runners.runner import Runner, each_result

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
        return self._decode(self._read())

    def load_and_search(self) -> tuple[Block, Sequence[Finding]]:
        raw = self._read()
        return self._decode(raw), raw.findings

    def _read(self) -> RawBlock:
        asks = {name: reading.ask for name, reading in self.readings.items()}
        return self.part.read(asks, tuple(self.keep))

    def _decode(self, raw: RawBlock) -> Block:
        numbers, labels = {}, {}
        for name, reading in self.readings.items():
            for key, column in reading.decode(raw.cells[name], raw.origin).items():
                if isinstance(column, Labels):
                    labels[key] = column
                else:
                    numbers[key] = column
        kept = None if raw.kept is None else raw.kept.rename(dict(self.keep))
        return Block(self.index, raw.n_rows, raw.origin, numbers, labels, kept, None, self.n_totals)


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
        self._is_row_for_row = False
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

    def resolve(self, name: str) -> str:
        try:
            return super().resolve(name)
        except DataError as error:
            raise DataError(f"{error.message} {self.tables[0].advice}".strip()) from None

    def run(self, request: Request, runner: Runner, work: Callable[[Scan], R]) -> R:
        if self._is_row_for_row or self.options.totals == "keep":
            return self._run(request, runner, work)
        drops_all = self.options.totals == "drop"
        for table in self.tables:
            if table.ambiguous_total and not drops_all:
                raise ambiguous_total(f"{table.name}, {table.ambiguous_total}")
        try:
            return self._run(request, runner, lambda scan: work(self._watched(scan, request)))
        except TotalsSuspected as suspected:
            used = suspected.args
        found = [self._search(index, used).run(runner) for index in range(len(self.tables))]
        return self._run(
            request, runner, lambda s: work(without_totals(s, found, request, runner, drops_all))
        )

    def _run(self, request: Request, runner: Runner, work: Callable[[Scan], R]) -> R:
        is_free_form = any(table.free_form for table in self.tables)
        return super().run(request, runner, WithFindings(work) if is_free_form else work)

    def _watched(self, scan: Scan, request: Request) -> Scan:
        """The scan, with parts that watch for totals. It raises TotalsSuspected as they do."""
        used = [name for name in scan.code_searches if name in self._column_set]
        has_short_blocks = request.block_rows and request.block_rows < SAMPLE_ROWS
        if used and (has_short_blocks or self._search(0, used).in_first_rows()):
            raise TotalsSuspected(*used)
        return watched(scan)

    def _search(self, index: int, used: Sequence[str]) -> TotalsSearch:
        return TotalsSearch(self.tables[index], self._needed(index, used), self.options)

    def contact_columns(self, columns: Sequence[str]) -> dict[str, str]:
        own = {self._own(0, name): name for name in columns if folded(name) in self._own_names[0]}
        found = contact_columns(self.tables[0], list(own)) if own else {}
        return {own[name]: kind for name, kind in found.items()}

    def with_empty_rows(self) -> Source:
        source = copy(self)
        source._is_row_for_row = True
        source.tables = [table.with_empty_rows() for table in self.tables]
        return source

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        questions = {name: self.question(name, want) for name, want in request.wanted.items()}
        tallies, complete = self.sample(questions, runner, request.keep)
        verdicts, guessed, unsettled = {}, set(), {}
        for name, question in questions.items():
            if self.is_text_anyway(question):
                verdicts[name] = question.as_text
            elif complete:
                verdicts[name] = question.settle(tallies[name])
            elif not survey and (guess := _guess(question, tallies[name])):
                verdicts[name] = guess
                # Whatever follows a word in a category, the column is text.
                if not (guess.type == TEXT and question.want == "category"):
                    guessed.add(name)
            else:
                unsettled[name] = question
        tallies |= self.survey(unsettled, tallies, runner, request.block_rows)
        verdicts |= {name: question.settle(tallies[name]) for name, question in unsettled.items()}
        return self.cut(request, verdicts, tallies, guessed)

    def question(self, column: str, want: Want) -> Question:
        return Question(column, want, self.options, [table.custom for table in self.tables])

    def check_in_all(self, column: str) -> None:
        for index in range(len(self.tables)):
            self._own(index, column)

    def is_text_anyway(self, question: Question) -> bool:
        if question.trained:
            return question.trained.kind == "text"
        return any(
            table.categories(self._own(index, question.column)) is not None
            for index, table in enumerate(self.tables)
        )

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

    def cut(
        self, request: Request, verdicts: Mapping[str, Verdict], tallies: Tallies, guessed: set[str]
    ) -> Scan:
        """The parts that read the wanted columns by these verdicts."""
        parts: list[TypedPart] = []
        questions = {name: self.question(name, want) for name, want in request.wanted.items()}
        rules = {name: question.rules for name, question in questions.items()}
        wholes = {name: reduce(FormTally.merge, tallies[name]) for name in questions}
        types = {name: self._declared(name, verdicts[name].type, request) for name in rules}
        for index, table in enumerate(self.tables):
            readings = {}
            for name, want in request.wanted.items():
                verdict, forms = verdicts[name], frozenset(tallies[name][index].sightings)
                way, tally = verdict.ways[index], tallies[name][index]
                is_number = verdict.type.kind == "number"
                readings[self._own(index, name)] = Reading(
                    name,
                    want,
                    types[name],
                    way,
                    rules[name],
                    Ask(way.name, _is_clean(tally), not isinstance(want, str))
                    if is_number
                    else Ask(),
                    forms if name in guessed else None,
                    questions[name].ambiguous_labels(wholes[name]),
                )
            keep = {self._own(index, name): name for name in request.keep}
            for number, part in enumerate(table.parts(list(readings | keep), request.block_rows)):
                n_totals = 0 if number else table.n_totals
                parts.append(TypedPart(len(parts), part, readings, keep, n_totals))

        notes = self._file_notes(set(request.wanted))
        for name, whole in wholes.items():
            if not self.is_text_anyway(questions[name]):
                from_text = whole.written and all(table.typed for table in self.tables)
                # Of new rows, only those with a code hear of it: by their flag.
                verdict = verdicts[name]
                verdict = verdict if questions[name].trained else replace(verdict, type=types[name])
                notes += column_notes(name, verdict, whole, from_text)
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
        orders = [table.categories(self._own(i, column)) for i, table in enumerate(self.tables)]
        levels = declared_order([list(map(tidy_level, order or ())) for order in orders])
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
        raise DataError(
            f'{table.name} has no column "{column}".\n'
            f"Its columns are {listing(table.columns, 12)}. Leave out the file, or the column."
        )


def _guess(question: Question, sample: Sequence[FormTally]) -> Verdict | None:
    """A verdict on the first rows, if the rest cannot overturn it unnoticed."""
    with suppress(DataError):
        verdict = question.settle(sample)
        broad_kinds = {form.broad_kind for tally in sample for form in tally.present}
        has_codes = any(tally.written and (tally.fractional or tally.padded) for tally in sample)
        if verdict.type.stray_gaps or (
            verdict.type.kind == "number" and question.minds_spellings and has_codes
        ):
            return None
        if verdict.type != TEXT or broad_kinds <= {"word", "boolean"}:
            return verdict
        if question.want == "category" and "word" in broad_kinds:
            return verdict
    return None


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
