"""From the forms in a column to its type, or to the error that says why it has none."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from msgspec.structs import replace

from leastwise.data.block import ColumnType, Kind
from leastwise.data.options import ReadOptions
from leastwise.data.raw import Custom
from leastwise.data.source import Want
from leastwise.data.types.classify import Rules
from leastwise.data.types.dates import FORMAT_OF_WAY, period_format, way_of_format
from leastwise.data.types.form import Form
from leastwise.data.types.missing import Markers
from leastwise.data.types.numerals import SCALES, is_currency
from leastwise.data.types.tally import FormTally, Sighting, quoted
from leastwise.errors import DataError

PLURAL = {"number": "numbers", "date": "dates", "time": "times", "boolean": "true or false"}
TEXT = ColumnType("text")
_DITTO_MARKS = frozenset({'"', "''", "〃", "”", "“", "„", "″", '-"-', "-,,-"})
DITTO_REMEDY = "Write out the values that the ditto marks stand for."
FLAG_UNITS = ("d", "s")  # days and seconds, unless the column has other flags


@dataclass(frozen=True, slots=True)
class Way:
    """How one file spells a column: its decimal mark or its order of date fields."""

    name: str = ""  # empty if nothing says, and no cell needs it
    proven: bool = False  # by the column's cells, or by a flag


@dataclass(frozen=True, slots=True)
class Verdict:
    """A column's type, and what that rests on."""

    question: "Question"
    tallies: Sequence[FormTally]  # one per file
    whole: FormTally
    type: ColumnType
    ways: Sequence[Way]  # one per file
    is_guess: bool = False  # from the first rows, so that the others must confirm it


@dataclass(frozen=True)
class Question:
    """A column whose type is to be settled."""

    column: str
    want: Want
    options: ReadOptions
    customs: Sequence[Custom]  # one per file

    @property
    def trained(self) -> ColumnType | None:
        return self.want if isinstance(self.want, ColumnType) else None

    @cached_property
    def rules(self) -> Rules:
        options, saved = self.options, self.trained or ColumnType("date", last_year=None)
        date_format = options.date_format or saved.date_format
        return Rules(Markers.of(options), date_format, options.last_year or saved.last_year)

    @property
    def minds_spellings(self) -> bool:
        """Whether 1.1 and 1.10 may be two levels."""
        return self.want == "category" and not (
            self.options.spellings == "merge" or self.options.as_given
        )

    def as_periods(self, tally: Sequence[FormTally]) -> "Question | None":
        """With the format of its periods, if it is a clock whose cells are such as 2024Q1."""
        if self.want != "clock":
            return None
        formats = (period_format(seen.text) for own in tally for seen in own.present.values())
        if not (found := next(filter(None, formats), None)):
            return None
        options = dataclasses.replace(self.options, date_format=found)
        return Question(self.column, self.want, options, self.customs)

    def settle(self, tallies: Sequence[FormTally], is_text: bool = False) -> Verdict:
        """The verdict on one tally per file. With `is_text`, the cells have no say."""
        whole = reduce(FormTally.merge, tallies)
        found = None if is_text else self._unless_text(tallies, whole)
        return Verdict(self, tallies, whole, *(found or (TEXT, [Way()] * len(tallies))))

    def _unless_text(
        self, tallies: Sequence[FormTally], whole: FormTally
    ) -> tuple[ColumnType, list[Way]] | None:
        """The column's type and each file's way; None for text."""
        scaled = self.trained.scaled if self.trained else _is_scaled(whole)
        counts = self._counts(whole, scaled)
        try:
            broad_kind = self._broad_kind(whole, counts, scaled)
            if broad_kind == "word":
                return None
            unit = self._unit(whole, scaled) if broad_kind == "number" else None
            ways = [
                self._way(broad_kind, own, whole, custom)
                for own, custom in zip(tallies, self.customs, strict=True)
            ]
        except DataError:
            if self.want == "category":
                return None
            raise
        is_adorned = unit or scaled or any(form.ledger or form.flagged for form in whole.present)
        if self.want == "category" and (whole.long or is_adorned or self._keeps_twins(whole)):
            return None
        if self.trained:
            return self.trained, ways
        found = self._type(broad_kind, whole, ways, unit)
        if self.want == "input" and broad_kind == "number":
            found = replace(found, new_codes_are_gaps=True)
        return replace(found, scaled=scaled, stray_gaps=len(counts) > 1), ways

    def ambiguous_labels(self, tally: FormTally) -> frozenset[str]:
        """The texts with two readings: ditto marks, and NA among codes like Namibia's."""
        if self.trained or self.options.as_given:
            return frozenset()
        among_codes = {"NA"} if tally.present and not tally.wordy else set()
        return (_DITTO_MARKS | among_codes).difference(self.options.na, self.options.not_na)

    def presumed_mark(self, custom: Custom) -> str:
        """The decimal mark for a column whose own cells do not say, or "" for none."""
        saved = self.trained.decimal if self.trained else None
        proven = min(custom.marks) if len(custom.marks) == 1 else None
        return self.options.decimal or proven or saved or ""

    def _keeps_twins(self, whole: FormTally) -> bool:
        if whole.twins is None or self.options.spellings == "keep":
            return whole.twins is not None
        first, second = whole.twins
        raise DataError(
            f"{second.describe(self.column)}, and an earlier cell is {quoted(first.text)}, which "
            "is the same number.\nIf they are different codes, add --spellings keep. "
            "If they are one, add --spellings merge."
        )

    def _counts(self, whole: FormTally, scaled: bool) -> Counter[str]:
        """Its cells by broad kind."""
        counts: Counter[str] = Counter()
        for form, sighting in whole.present.items():
            counts[kind_in_column(form, scaled)] += sighting.count
        if whole.has_digit_dates and self.want != "category" and not self.options.as_given:
            counts["date"] += counts.pop("number")
        return counts

    def _broad_kind(self, whole: FormTally, counts: Counter[str], scaled: bool) -> str:
        if self.trained:
            return broad_kind_of(self.trained.kind)
        # Codes such as A, 7 and 7 b are text. Measurements are not, however many words they hold.
        measured = whole.fractional or Form("bound") in whole.present
        n_flagged = sum(seen.count for form, seen in whole.present.items() if form.flagged)
        n_words = counts["word"] + (0 if _has_flagged_gaps(whole) else n_flagged)
        mostly_words = 2 * n_words > counts.total()
        if set(counts) == {"word", "boolean"} or (mostly_words and not measured):
            return "word"
        if len(counts) <= 1:
            return next(iter(counts), "number")
        broad_kind = max((name for name in counts if name != "word"), key=counts.__getitem__)
        if self.want == "input":
            return broad_kind if 2 * counts[broad_kind] >= counts.total() else "word"
        odd = next(iter(strays(whole, broad_kind, scaled)))
        others = "its other cells" if 2 * counts[broad_kind] >= counts.total() else "other cells"
        name = self.column if self.column.isidentifier() else f"`{self.column}`"
        raise DataError(
            f"{odd.describe(self.column)}, but {others} are {PLURAL[broad_kind]}.\n"
            f"{remedy_for(odd.text, broad_kind)} "
            f"To treat the column as categories, write factor({name})."
        )

    def _unit(self, whole: FormTally, scaled: bool) -> str | None:
        first: dict[str, Sighting] = {}
        for form, sighting in whole.present.items():
            if form.kind == "number":
                first.setdefault("" if scaled and form.unit in SCALES else form.unit, sighting)
        if "" in first and (_has_flagged_gaps(whole) or any(f.flagged for f in whole.present)):
            first = {unit: seen for unit, seen in first.items() if unit not in FLAG_UNITS}
        # A sum may go without its sign, but 0.5 beside 12% may be a half, or a half per cent.
        if any(map(is_currency, first)):
            first.pop("", None)
        if len(first) > 1:
            usual, odd, *_ = first.values()
            raise DataError(
                f"{odd.describe(self.column)}, but an earlier cell is {quoted(usual.text)}.\n"
                "Write all of its cells in one unit, or treat it as categories with factor()."
            )
        unit = next(iter(first), "")
        known = self.trained.unit if self.trained else unit
        if unit and unit != known and (known or not is_currency(unit)):
            was = f"in {known}" if known else "with no unit"
            raise DataError(
                f"{first[unit].describe(self.column)}, but the model was fitted to numbers "
                f"{was}.\nWrite the cells as they were then."
            )
        return unit or None

    def _way(self, broad_kind: str, own: FormTally, whole: FormTally, custom: Custom) -> Way:
        cells = {form: seen for form, seen in own.present.items() if _has_ways(form, broad_kind)}
        is_number = broad_kind == "number"
        flagged = self.options.decimal if is_number else way_of_format(self.options.date_format)
        if common_ways(cells) == {"hms"}:
            flagged = None  # the flag is for the dates beside these times
        for form, sighting in cells.items():
            if flagged and flagged not in form.ways:
                flag = f'--decimal "{flagged}"' if is_number else "--date-format"
                raise DataError(
                    f"{sighting.describe(self.column)}, which does not follow {flag}.\n"
                    "Correct the cell, or the flag."
                )
        if flagged:
            return Way(flagged, proven=True)
        if not cells:
            usual = "" if custom.semicolons or own.may_be_grouped else "."
            return Way(self.presumed_mark(custom) or usual) if is_number else Way()

        possible = self._agreed(cells, is_number)
        if len(possible) == 1:
            return Way(min(possible), proven=True)
        in_all_files = common_ways(form for form in whole.present if _has_ways(form, broad_kind))
        hints: list[str | None] = [min(in_all_files) if len(in_all_files) == 1 else None]
        if is_number:
            points = all(form.sign == "." for form in cells)
            points &= not (custom.semicolons or whole.may_be_grouped)
            hints += [self.presumed_mark(custom), "." if points else None]
        elif self.trained:
            hints.append(way_of_format(self.trained.date_format))
        for hint in hints:
            if hint is not None and hint in possible:
                return Way(hint)
        raise self._ambiguous(next(iter(cells.values())), possible)

    def _agreed(self, cells: dict[Form, Sighting], is_number: bool) -> frozenset[str]:
        possible = next(iter(cells)).ways
        witness = next(iter(cells.values()))
        for form, sighting in cells.items():
            if not possible & form.ways:
                what = "decimal mark" if is_number else "order of day and month"
                raise DataError(
                    f"{sighting.describe(self.column)}, but an earlier cell, "
                    f"{quoted(witness.text)}, has another {what}.\n"
                    f"Write them alike, or treat this one as missing with "
                    f"--na {quoted(sighting.text)}."
                )
            if not possible <= form.ways:
                possible, witness = possible & form.ways, sighting
        return possible

    def _ambiguous(self, sighting: Sighting, possible: frozenset[str]) -> DataError:
        if "." in possible:
            question = "whether that mark is decimal or groups thousands"
            remedy = 'Name the decimal mark: add --decimal "." or --decimal ",".'
        else:
            question = "which number is the day"
            mark = re.findall("[-/.]", sighting.text)[0]
            year = "%Y" if re.match(r"\d+\D+\d+\D+\d{4}", sighting.text) else "%y"
            formats = [
                re.sub("[-/]", mark, spelled).replace("%Y", year)
                for way, spelled in FORMAT_OF_WAY.items()
                if way in possible
            ]
            remedy = "Add " + " or ".join(f'--date-format "{f}"' for f in formats) + "."
        return DataError(
            f"{sighting.describe(self.column)}, and no cell shows {question}.\n{remedy}"
        )

    def _type(
        self, broad_kind: str, whole: FormTally, ways: list[Way], unit: str | None
    ) -> ColumnType:
        named = {way.name for way in ways if way.name}
        way = named.pop() if len(named) == 1 and any(f.ways for f in whole.present) else None
        if broad_kind == "number":
            return ColumnType("number", decimal=way, unit=unit)
        if broad_kind == "boolean":
            return ColumnType("boolean")
        kind: Kind = "datetime" if any(f.kind == "datetime" for f in whole.present) else "date"
        if broad_kind == "time" or way == "hms":
            kind = "time"
        date_format = self.options.date_format or FORMAT_OF_WAY.get(way or "")
        if kind == "time":
            return ColumnType(kind, date_format)
        return ColumnType(kind, date_format, last_year=self.options.last_year, local_clock=True)


def kind_in_column(form: Form, scaled: bool) -> str:
    """A cell's broad kind. 5K is a word, unless the column has numbers such as 1.2M."""
    return "number" if scaled and form.unit in SCALES else form.broad_kind


def strays(whole: FormTally, broad_kind: str, scaled: bool) -> list[Sighting]:
    """The cells that are of another kind than the column."""
    kinds = {broad_kind, "number"} if whole.has_digit_dates else {broad_kind}
    return [seen for f, seen in whole.present.items() if kind_in_column(f, scaled) not in kinds]


def _is_scaled(whole: FormTally) -> bool:
    forms = [form for form in whole.present if form.unit in SCALES]
    powers = {SCALES[form.unit] for form in forms}
    if any(form.unit == "k" for form in forms):  # which is no unit, so 950 may stand beside 1.2k
        powers.update(0 for form in whole.present if form.kind == "number" and not form.unit)
    return len(powers) > 1 and any(form.kind == "number" for form in forms)


def _has_flagged_gaps(whole: FormTally) -> bool:
    return any(form.is_missing and form.sign[:1] == ":" for form in whole.sightings)


def broad_kind_of(kind: Kind) -> str:
    return {"text": "word", "datetime": "date"}.get(kind, kind)


def common_ways(forms: Iterable[Form]) -> frozenset[str]:
    ways = [form.ways for form in forms if form.ways]
    return frozenset.intersection(*ways) if ways else frozenset()


def remedy_for(text: str, broad_kind: str) -> str:
    if text in _DITTO_MARKS:
        return DITTO_REMEDY
    missing = f"To treat it as missing, add --na {quoted(text, 200)}."
    if broad_kind in ("date", "time"):
        return f"{missing} To name another spelling, add --date-format."
    return missing


def _has_ways(form: Form, broad_kind: str) -> bool:
    # 18.00.00 has the form of a date until its way is known.
    return bool(form.ways) and form.broad_kind == ("date" if broad_kind == "time" else broad_kind)
