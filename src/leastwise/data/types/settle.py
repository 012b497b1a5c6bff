"""From the forms in a column to its type, or to the error that says why it has none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from leastwise.data.block import ColumnType, Kind
from leastwise.data.options import ReadOptions
from leastwise.data.raw import Custom
from leastwise.data.source import Want
from leastwise.data.types.classify import Rules
from leastwise.data.types.dates import FORMAT_OF_WAY, way_of_format
from leastwise.data.types.form import Form
from leastwise.data.types.missing import Markers
from leastwise.data.types.numerals import is_currency
from leastwise.data.types.tally import FormTally, Sighting, quoted
from leastwise.errors import DataError

PLURAL = {"number": "numbers", "date": "dates", "time": "times", "boolean": "true or false"}
TEXT = ColumnType("text")


@dataclass(frozen=True, slots=True)
class Way:
    """How one file spells a column: its decimal mark or its order of date fields."""

    name: str = ""  # empty if nothing says, and no cell needs it
    proven: bool = False  # by the column's cells, or by a flag


@dataclass(frozen=True, slots=True)
class Verdict:
    type: ColumnType
    ways: Sequence[Way]  # one per file


@dataclass(frozen=True, slots=True)
class Question:
    """A column whose type is to be settled."""

    column: str
    want: Want
    options: ReadOptions
    customs: Sequence[Custom]  # one per file

    @property
    def trained(self) -> ColumnType | None:
        return self.want if isinstance(self.want, ColumnType) else None

    @property
    def rules(self) -> Rules:
        saved = self.trained.date_format if self.trained else None
        return Rules(Markers.of(self.options), self.options.date_format or saved)

    @property
    def as_text(self) -> Verdict:
        return Verdict(TEXT, [Way()] * len(self.customs))

    def settle(self, tally: Sequence[FormTally]) -> Verdict:
        """The verdict on one tally per file."""
        whole = reduce(FormTally.merge, tally)
        try:
            broad_kind = (
                broad_kind_of(self.trained.kind) if self.trained else self._broad_kind(whole)
            )
            if broad_kind == "word":
                return self.as_text
            unit = self._unit(whole) if broad_kind == "number" else None
            ways = [
                self._way(broad_kind, own, whole, custom)
                for own, custom in zip(tally, self.customs, strict=True)
            ]
        except DataError:
            if self.want == "category":
                return self.as_text
            raise
        if self.want == "category" and (whole.long or unit or any(f.ledger for f in whole.present)):
            return self.as_text
        return Verdict(self.trained or self._type(broad_kind, whole, ways, unit), ways)

    def presumed_mark(self, custom: Custom) -> str:
        """The decimal mark for a column whose own cells do not say, or "" for none."""
        saved = self.trained.decimal if self.trained else None
        proven = min(custom.marks) if len(custom.marks) == 1 else None
        return self.options.decimal or proven or saved or ""

    def _broad_kind(self, whole: FormTally) -> str:
        counts: Counter[str] = Counter()
        for form, sighting in whole.present.items():
            counts[form.broad_kind] += sighting.count
        if len(counts) <= 1:
            return next(iter(counts), "number")
        broad_kind = max((name for name in counts if name != "word"), key=counts.__getitem__)
        # Codes such as A, B and 7 are text. Measurements are not, however many words they hold.
        measured = whole.fractional or Form("bound") in whole.present
        mostly_words = 2 * counts["word"] > counts.total()
        if set(counts) == {"word", "boolean"} or (mostly_words and not measured):
            return "word"
        odd = next(seen for form, seen in whole.present.items() if form.broad_kind != broad_kind)
        others = "its other cells" if 2 * counts[broad_kind] >= counts.total() else "other cells"
        name = self.column if self.column.isidentifier() else f"`{self.column}`"
        raise DataError(
            f"{odd.describe(self.column)}, but {others} are {PLURAL[broad_kind]}.\n"
            f"{remedy_for(odd.text, broad_kind)} "
            f"To treat the column as categories, write factor({name})."
        )

    def _unit(self, whole: FormTally) -> str | None:
        first: dict[str, Sighting] = {}
        for form, sighting in whole.present.items():
            if form.kind == "number":
                first.setdefault(form.unit, sighting)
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
            usual = "" if custom.semicolons else "."
            return Way(self.presumed_mark(custom) or usual) if is_number else Way()

        possible = self._agreed(cells, is_number)
        if len(possible) == 1:
            return Way(min(possible), proven=True)
        in_all_files = common_ways(form for form in whole.present if _has_ways(form, broad_kind))
        hints: list[str | None] = [min(in_all_files) if len(in_all_files) == 1 else None]
        if is_number:
            points = all(form.sign == "." for form in cells) and not custom.semicolons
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
            doubt = "whether that mark is decimal or groups thousands"
            remedy = 'Name the decimal mark: add --decimal "." or --decimal ",".'
        else:
            doubt = "which number is the day"
            mark = re.findall("[-/.]", sighting.text)[0]
            year = "%Y" if re.match(r"\d+\D+\d+\D+\d{4}", sighting.text) else "%y"
            formats = [
                re.sub("[-/]", mark, spelled).replace("%Y", year)
                for way, spelled in FORMAT_OF_WAY.items()
                if way in possible
            ]
            remedy = "Add " + " or ".join(f'--date-format "{f}"' for f in formats) + "."
        return DataError(f"{sighting.describe(self.column)}, and no cell shows {doubt}.\n{remedy}")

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
        return ColumnType(kind, self.options.date_format or FORMAT_OF_WAY.get(way or ""))


def broad_kind_of(kind: Kind) -> str:
    return {"text": "word", "datetime": "date"}.get(kind, kind)


def common_ways(forms: Iterable[Form]) -> frozenset[str]:
    ways = [form.ways for form in forms if form.ways]
    return frozenset.intersection(*ways) if ways else frozenset()


def remedy_for(text: str, broad_kind: str) -> str:
    missing = f"To treat it as missing, add --na {quoted(text, 200)}."
    if broad_kind in ("date", "time"):
        return f"{missing} To name another spelling, add --date-format."
    return missing


def _has_ways(form: Form, broad_kind: str) -> bool:
    # 18.00.00 has the form of a date until its way is known.
    return bool(form.ways) and form.broad_kind == ("date" if broad_kind == "time" else broad_kind)
