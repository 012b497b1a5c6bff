"""Cells to numbers or labels, under a type that is settled or guessed."""

import shlex
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from leastwise.data.block import ColumnType, Labels, Origin, offsets_name
from leastwise.data.cells import DAY, Cells, as_written, recode
from leastwise.data.raw import Ask
from leastwise.data.source import ColumnError, SchemaMismatch, Want
from leastwise.data.types.classify import Rules, classify
from leastwise.data.types.dates import digit_dates, is_future
from leastwise.data.types.form import SHORT_YEAR, Form
from leastwise.data.types.numerals import SCALES
from leastwise.data.types.settle import (
    DITTO_REMEDY,
    PLURAL,
    Way,
    broad_kind_of,
    kind_in_column,
    remedy_for,
)
from leastwise.data.types.tally import Sighting, is_long, value_forms
from leastwise.numeric import Mask, Vector

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0),
}
_NO_VALUE = np.array(np.nan)


@dataclass(frozen=True, slots=True)
class Reading:
    """How one column of one file is read."""

    column: str
    want: Want
    type: ColumnType
    way: Way
    rules: Rules
    ask: Ask
    # The forms that a guess rests on, or None if the type is settled.
    guessed_from: frozenset[Form] | None
    ambiguous_labels: frozenset[str] = frozenset()

    def decode(self, cells: Cells, origin: Origin) -> Mapping[str, Vector | Labels]:
        """The column under its name, with its offsets from UTC if it has a local clock."""
        if self.type.kind == "text":
            self._confirm_words(cells)
            self._refuse_doubted(cells, origin)
            return {self.column: self._labels(cells)}
        if self.type.kind == "boolean":
            return {self.column: self._booleans(cells, origin)}
        numbers, offsets = self._numbers(cells, origin)
        if self.want == "category" and self.guessed_from is not None:
            self._confirm_codes(numbers, cells)
        if self.type.gap_codes:
            numbers = _without(numbers, np.array(self.type.gap_codes))
        if self.rules.markers.moments and self.type.kind in ("date", "datetime"):
            numbers = np.where(self.rules.markers.among_moments(numbers, offsets), np.nan, numbers)
        if self.type.kind == "date":
            return {self.column: (numbers + offsets * self.type.local_clock) / DAY}
        if self.type.local_clock:
            offsets = np.broadcast_to(offsets, len(numbers)).astype(np.float32)
            return {self.column: numbers, offsets_name(self.column): offsets}
        return {self.column: numbers}

    def _numbers(self, cells: Cells, origin: Origin) -> tuple[Vector, Any]:
        """The values, and the offsets of their clocks from UTC: by row, or 0 for all."""
        offsets = 0.0 if cells.offsets is None else cells.offsets
        if cells.text is None:
            return self._stored_numbers(cells, origin), offsets
        written, offsets = self._written_numbers(cells, cells.text, origin)
        if cells.values is None:
            return written, offsets
        return np.where(cells.text.codes < 0, self._stored_numbers(cells, origin), written), offsets

    def _stored_numbers(self, cells: Cells, origin: Origin) -> Vector:
        assert cells.values is not None
        is_rounded = self.type.compared and cells.values.dtype == np.float32
        numbers = as_written(cells.values) if is_rounded else np.asarray(cells.values, float)
        if cells.kind == "number":
            for _, rows in self.rules.markers.matches(cells.values):
                numbers = np.where(rows, np.nan, numbers) if rows.any() else numbers
        # Plain numbers in a plain column, the bulk of all data, are not even looked at.
        if cells.kind == self.type.kind == "number" and self.type.unit is None:
            return numbers
        for form, rows in value_forms(cells, self.rules.markers):
            if not form.is_missing:
                converted = self._converted(form, numbers)
                numbers = numbers if converted is numbers else np.where(rows, converted, numbers)
                self._refuse(rows & np.isnan(numbers), cells, origin)
        return numbers

    def _written_numbers(self, cells: Cells, text: Labels, origin: Origin) -> tuple[Vector, Any]:
        by_level = np.full(len(text.levels) + 1, np.nan)
        offsets = np.zeros(len(by_level))
        present, short_year = np.zeros((2, len(by_level)), bool)
        for group in classify(text.levels, self.rules):
            if not group.form.is_missing:
                values = group.values.get(self.way.name if group.form.ways else "", _NO_VALUE)
                by_level[group.members] = self._converted(group.form, values)
                offsets[group.members], present[group.members] = group.offsets, True
                short_year[group.members] = group.form.sign == SHORT_YEAR
        self._refuse((present & np.isnan(by_level))[text.codes], cells, origin)
        if self.rules.last_year is None and self.want != "category" and short_year.any():
            self._ask(
                (short_year & is_future(by_level))[text.codes],
                cells,
                origin,
                "which may be in the future or a century earlier.\nName the latest year that two "
                f"digits can mean: add --last-year {date.today().year} if all the dates are past, "
                "or --last-year 2068 if this one is to come.",
            )
        if self.type.kind == "number":
            for _, levels in self.rules.markers.matches(by_level):
                by_level[levels] = np.nan
        return by_level[text.codes], offsets[text.codes] if offsets.any() else 0.0

    def _converted(self, form: Form, values: Vector) -> Vector:
        """Cells of one form as values of the column's type. NaN where they are none."""
        wanted, scaled = broad_kind_of(self.type.kind), self.type.scaled
        is_clock = self.way.name == "hms" and "hms" in form.ways
        if ("time" if is_clock else kind_in_column(form, scaled)) == wanted:
            self._confirm(form)
            return values * 10.0 ** SCALES[form.unit] if scaled and form.unit in SCALES else values
        return digit_dates(values) if wanted == "date" and form == Form("number") else _NO_VALUE

    def _confirm(self, form: Form) -> None:
        """Raise SchemaMismatch if the verdict might have been another, had this form been seen."""
        seen, way = self.guessed_from, self.way
        if seen is None or form in seen:
            return
        usual = form.ways == {way.name} or form.sign == way.name
        if form.ways and not (way.name in form.ways and (way.proven or usual)):
            raise SchemaMismatch
        units = {known.unit for known in seen if not known.is_missing} or {""}
        has_clock = form.kind == "datetime" and self.type.kind == "date"
        is_adorned = form.unit not in units or form.ledger or form.flagged
        if is_adorned or (has_clock and isinstance(self.want, str)):
            raise SchemaMismatch

    def _confirm_codes(self, numbers: Vector, cells: Cells) -> None:
        """Raise SchemaMismatch if these numbers may not tell their categories apart."""
        if is_long(numbers) or (cells.mark and (np.floor(numbers) < numbers).any()):
            raise SchemaMismatch

    def _refuse(self, rows: Mask, cells: Cells, origin: Origin) -> None:
        """These cells are not of the column's type."""
        if self.type.stray_gaps or not rows.any():
            return
        if isinstance(self.want, str) and self.guessed_from is not None:
            raise SchemaMismatch
        broad_kind = broad_kind_of(self.type.kind)
        why = "its other cells are" if isinstance(self.want, str) else "the model was fitted to"
        mark = " with a decimal comma" if self.way.name == "," else ""
        remedy = remedy_for(cells.spell(int(rows.argmax())).strip(), broad_kind)
        self._ask(rows, cells, origin, f"but {why} {PLURAL[broad_kind]}{mark}.\n{remedy}")

    def _ask(self, rows: Mask, cells: Cells, origin: Origin, question: str) -> None:
        """Raise an error about the first of these cells, if there are any."""
        if rows.any():
            row = int(rows.argmax())
            cell = Sighting(1, cells.spell(row).strip(), origin, row)
            raise ColumnError(f"{cell.describe(self.column)}, {question}", self.column)

    def _refuse_doubted(self, cells: Cells, origin: Origin) -> None:
        if cells.text is None:
            return
        for label in sorted(self.ambiguous_labels.intersection(map(str.strip, cells.text.levels))):
            is_label = np.array([*(level.strip() == label for level in cells.text.levels), False])
            question = (
                "among other codes of two letters.\nIf it is such a code, as for Namibia, add "
                "--not-na NA. If it means missing, add --na NA."
                if label == "NA"
                else f"which may be a ditto mark.\n{DITTO_REMEDY} "
                f"If it is a value itself, add --not-na {shlex.quote(label)}."
            )
            self._ask(is_label[cells.text.codes], cells, origin, question)

    def _confirm_words(self, cells: Cells) -> None:
        if self.guessed_from is None:
            return
        if cells.values is not None and not np.isnan(cells.values).all():
            raise SchemaMismatch
        for group in classify(cells.text.levels if cells.text else (), self.rules):
            if not group.form.is_missing and group.form.broad_kind not in ("word", "boolean"):
                raise SchemaMismatch

    def _labels(self, cells: Cells) -> Labels:
        levels = list(cells.text.levels) if cells.text else []
        codes = cells.text.codes if cells.text else None
        if cells.values is not None:
            present = ~np.isnan(cells.values)
            distinct, position = np.unique(cells.values[present], return_inverse=True)
            codes = np.full(len(present), -1, np.int32) if codes is None else codes.copy()
            codes[present] = len(levels) + position
            levels += map(cells.spell_value, distinct)
        assert codes is not None
        tidy = map(tidy_level, levels)
        is_missing = self.rules.markers.always
        return recode(codes, [None if is_missing(level) else level for level in tidy])

    def _booleans(self, cells: Cells, origin: Origin) -> Labels:
        labels = self._labels(cells)
        # Only a model's word makes "y" or "1" a truth value.
        known = _TRUTH if isinstance(self.want, ColumnType) else {"true": 1, "false": 0}
        is_missing = self.rules.markers.among_numbers
        truth = [
            -1 if is_missing(level) else known.get(level.lower(), 2) for level in labels.levels
        ]
        codes = np.array([*truth, -1], np.int32)[labels.codes]
        self._refuse(codes == 2, cells, origin)
        return Labels(codes, ("false", "true"))


def _without(numbers: Vector, codes: Vector) -> Vector:
    """With gaps for the codes, of which few if any are within the range of the numbers."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    codes = codes[(low <= codes) & (codes <= high)]
    return np.where(np.isin(numbers, codes), np.nan, numbers) if len(codes) else numbers


def tidy_level(text: str) -> str:
    """A label as a model knows it: in one Unicode form, with no spaces at its ends."""
    return unicodedata.normalize("NFC", text.strip("\0").strip())
