"""Cells to numbers or labels, under a type that is settled or guessed."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from leastwise.data.block import ColumnType, Labels, Origin
from leastwise.data.cells import DAY, Cells, as_written, recode
from leastwise.data.raw import Ask
from leastwise.data.source import SchemaMismatch, Want
from leastwise.data.types.classify import Rules, classify
from leastwise.data.types.form import Form
from leastwise.data.types.settle import PLURAL, Way, broad_kind_of, remedy_for
from leastwise.data.types.tally import Sighting, is_long, value_forms
from leastwise.errors import DataError
from leastwise.numeric import Mask, Vector

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0),
}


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

    def decode(self, cells: Cells, origin: Origin) -> Vector | Labels:
        if self.type.kind == "text":
            self._confirm_words(cells)
            return self._labels(cells)
        if self.type.kind == "boolean":
            return self._booleans(cells, origin)
        numbers = self._numbers(cells, origin)
        if self.want == "category" and self.guessed_from is not None and is_long(numbers):
            raise SchemaMismatch
        return numbers / DAY if self.type.kind == "date" else numbers

    def _numbers(self, cells: Cells, origin: Origin) -> Vector:
        numbers: Vector | None = None
        if cells.values is not None:
            # Plain numbers in a plain column, the bulk of all data, are not even looked at.
            if not (cells.kind == self.type.kind == "number" and self.type.unit is None):
                for form, rows in value_forms(cells, self.rules.markers):
                    if form.is_missing:
                        continue
                    if not self._is_of_type(form):
                        self._refuse(rows, cells, origin)
                    self._confirm(form)
            is_rounded = self.type.compared and cells.values.dtype == np.float32
            numbers = as_written(cells.values) if is_rounded else np.asarray(cells.values, float)
            if cells.kind == "number":
                for _, rows in self.rules.markers.matches(cells.values):
                    numbers = np.where(rows, np.nan, numbers) if rows.any() else numbers
        if cells.text is not None:
            written = self._written_numbers(cells, cells.text, origin)
            numbers = (
                written if numbers is None else np.where(cells.text.codes < 0, numbers, written)
            )
        assert numbers is not None
        return numbers

    def _written_numbers(self, cells: Cells, text: Labels, origin: Origin) -> Vector:
        by_level = np.full(len(text.levels) + 1, np.nan)
        refused = np.zeros(len(by_level), bool)
        for group in classify(text.levels, self.rules):
            if group.form.is_missing:
                continue
            if not self._is_of_type(group.form):
                refused[group.members] = True
                continue
            self._confirm(group.form)
            values = group.values.get(self.way.name if group.form.ways else "")
            if values is None:
                refused[group.members] = True
            else:
                by_level[group.members] = values
        self._refuse(refused[text.codes], cells, origin)
        if self.type.kind == "number":
            for _, levels in self.rules.markers.matches(by_level):
                by_level[levels] = np.nan
        return by_level[text.codes]

    def _is_of_type(self, form: Form) -> bool:
        broad_kind = "time" if self.way.name == "hms" and "hms" in form.ways else form.broad_kind
        return broad_kind == broad_kind_of(self.type.kind)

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
        if form.unit not in units or form.ledger or (has_clock and isinstance(self.want, str)):
            raise SchemaMismatch

    def _refuse(self, rows: Mask, cells: Cells, origin: Origin) -> None:
        if not rows.any():
            return
        if isinstance(self.want, str) and self.guessed_from is not None:
            raise SchemaMismatch
        row = int(rows.argmax())
        cell = Sighting(1, cells.spell(row).strip(), origin, row)
        broad_kind = broad_kind_of(self.type.kind)
        why = "its other cells are" if isinstance(self.want, str) else "the model was fitted to"
        mark = " with a decimal comma" if self.way.name == "," else ""
        raise DataError(
            f"{cell.describe(self.column)}, but {why} {PLURAL[broad_kind]}{mark}.\n"
            + remedy_for(cell.text, broad_kind)
        )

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


def tidy_level(text: str) -> str:
    """A label as a model knows it: in one Unicode form, with no spaces at its ends."""
    return unicodedata.normalize("NFC", text.strip("\0").strip())
