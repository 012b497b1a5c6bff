"""Stata, SPSS and SAS files, through pyreadstat. Their own missing codes are missing."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import polars as pl

from leastwise.data.cells import Cells, plain_spelling
from leastwise.data.files import File, temporary
from leastwise.data.options import ReadOptions
from leastwise.data.raw import PART_CELLS, Ask, RawBlock, RawPart
from leastwise.data.readers.lazy import Query
from leastwise.data.readers.package_dates import as_dates
from leastwise.data.readers.polars_cells import from_series
from leastwise.data.types.tally import quoted
from leastwise.errors import DataError
from leastwise.notes import Note, listing
from leastwise.scratch import no_room

_FUNCTIONS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SPSS portable": "read_por",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}


@dataclass(frozen=True, slots=True, eq=False)
class _LabelledPart:
    part: RawPart
    labels: Mapping[str, Mapping[float, str]]
    dates: Mapping[str, pl.Expr]  # for the columns that hold them as numbers

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        block = self.part.read(asks, keep)
        cells, kept = dict(block.cells), dict(block.kept)
        for name, ask in asks.items():
            if name in self.dates and not ask.as_stored:
                numbers = pl.Series(cells[name].values, nan_to_null=True)
                cells[name] = from_series(self._as_dates(name, numbers)) or Cells()
            else:
                cells[name] = replace(cells[name], value_labels=self.labels[name])
        kept |= {name: self._as_dates(name, kept[name]) for name in keep if name in self.dates}
        return replace(block, cells=cells, kept=kept)

    def _as_dates(self, name: str, numbers: pl.Series) -> pl.Series:
        return numbers.to_frame(name).select(self.dates[name]).to_series()


class StatisticsFile(Query):
    """A column whose values all have labels holds categories. Any other holds numbers."""

    def __init__(self, file: File, kind: str, options: ReadOptions) -> None:
        self._file, self._kind, self._encoding = file, kind, options.encoding
        about = self._read(metadataonly=True)[1]
        self._stored_names = about.column_names
        super().__init__(file.name, self._stored_names, options)
        self._labels = {
            name: _distinct_labels(
                about.variable_value_labels.get(self._stored_names[position], {})
            )
            for name, position in self._positions.items()
        }
        self._singles = [n for n, kind in about.readstat_variable_types.items() if kind == "float"]
        self._formats, self._dates = about.original_variable_types, dict[str, pl.Expr]()
        self._values: dict[str, set[float]] = {}  # in use: those with a label, and a few without
        self.facts = {"format": kind}

    def categories(self, column: str) -> tuple[str, ...] | None:
        labels = self._labels[column]
        if not labels:
            return None
        self._result([column])
        return tuple(labels.values()) if self._values[column] <= labels.keys() else None

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        part, is_all = super().sample(columns)
        return _LabelledPart(part, self._labels, self._dates), is_all

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        labels = {name: self._labels[name] for name in columns}
        return [
            _LabelledPart(part, labels, self._dates) for part in super().parts(columns, block_rows)
        ]

    def _write(self, names: list[str]) -> list[File]:
        stored = {self._stored_names[self._positions[name]]: name for name in names}
        values: dict[str, set[float]] = {n: set() for n in names if self._labels[n]}
        size, files = max(PART_CELLS // len(names), 1), list[File]()
        while True:
            span = {"row_offset": len(files) * size, "row_limit": size}
            rows = self._read(usecols=list(stored), **span)[0]
            # pyreadstat takes the seconds of this format for days.
            if misread := [n for n in stored if (self._formats.get(n) or "").startswith("DTDATE")]:
                seconds = self._read(usecols=misread, disable_datetime_conversion=True, **span)[0]
                rows = rows.with_columns(seconds)
            # As they are stored, so that --na 99.9 finds them.
            singles = {name: pl.Float32 for name in self._singles if name in stored}
            rows = rows.cast(singles).rename(stored)
            for name, seen in values.items():
                distinct = set(rows[name].drop_nulls().unique())
                labelled = self._labels[name].keys()
                seen.update(distinct & labelled, islice(distinct - labelled, 1))
            rows.write_parquet(content := io.BytesIO(), compression="lz4")
            files.append(temporary(self.name, [content.getvalue()]))
            if rows.height < size:
                break
        whole = temporary(self.name)
        scans = [pl.scan_parquet(file.path, glob=False) for file in files]
        try:
            pl.concat(scans, how="vertical_relaxed").sink_parquet(whole.path, compression="lz4")
        except (pl.exceptions.PolarsError, OSError) as error:
            raise no_room(self.name, str(error).partition("\n")[0].rpartition(": ")[2]) from None
        dtypes = pl.read_parquet_schema(whole.path)
        for stored_name, name in stored.items():
            dates = as_dates(self._kind.split()[0], self._formats.get(stored_name) or "", name)
            if dates is not None and dtypes[name].is_numeric() and not self._labels[name]:
                self._dates[name] = dates
        new = [name for name in values if name not in self._values]
        self._values = values
        self.notes = (*self.notes, *filter(None, map(self._label_note, new)))
        return [whole]

    def _label_note(self, column: str) -> Note | None:
        labels, seen = self._labels[column], self._values[column]
        used = [f"{plain_spelling(v)} {quoted(label)}" for v, label in labels.items() if v in seen]
        if not used:
            return None
        message = f'Column "{column}": it is read as the categories of its value labels.'
        if not seen <= labels.keys():
            message = (
                f'Column "{column}": it is read as numbers, as only {listing(used)} '
                f"{'have labels' if used[1:] else 'has a label'}. If one means missing, add --na."
            )
        return Note("read-as", message, (column,))

    def _read(self, **arguments: Any) -> Any:
        try:
            import pyreadstat
        except ImportError:
            raise DataError(
                f"{self._file.name} is in the {self._kind} format, which needs the extra readstat."
                '\nInstall it: pip install "leastwise[readstat]".'
            ) from None
        if self._encoding and self._kind != "SPSS portable":
            arguments["encoding"] = self._encoding
        read = getattr(pyreadstat, _FUNCTIONS[self._kind])
        path = self._file.path
        try:
            return read(path, output_format="polars", **arguments)
        except Exception as error:  # pyreadstat's own, and those of decoding and of dates
            raise DataError(
                f"{self._file.name} cannot be read in the {self._kind} format: {error}.\n"
                "Copy or save it again. If its text is at fault, add --encoding."
            ) from None


def _distinct_labels(labels: Mapping[Any, str]) -> dict[float, str]:
    """The labels of numbers, in their order. Two numbers with one label stay two categories."""
    numbered = {value: label for value, label in labels.items() if not isinstance(value, str)}
    counts = Counter(numbered.values())
    return {
        value: label if counts[label] == 1 and label else f"{label} ({plain_spelling(value)})"
        for value, label in sorted(numbered.items())
    }
