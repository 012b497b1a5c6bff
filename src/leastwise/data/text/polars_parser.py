"""The fast path for delimited text: Polars, on rows whose structure has been checked."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from leastwise.data.block import Labels
from leastwise.data.cells import Cells
from leastwise.data.raw import Ask, RawBlock
from leastwise.data.readers.polars_cells import labels_of
from leastwise.data.text.part import TextPart


def read_regular(
    data: bytes, n_rows: int, part: TextPart, asks: Mapping[str, Ask], keep: Sequence[str]
) -> RawBlock | None:
    """The block in a part's checked rows; or None if Polars cannot read them."""
    sep, width, positions = part.dialect.sep, part.dialect.width, part.dialect.positions
    wanted = sorted({positions[name] for name in (*asks, *keep)}) or [0]
    # With a decimal comma Polars takes points too, and would read 1.234 as little over one.
    comma = sep != "," and b"." not in data and any(ask.mark == "," for ask in asks.values())
    number_types = {"": pl.Int64, "," if comma else ".": pl.Float64}
    direct = {
        positions[name]: number_types[ask.mark]
        for name, ask in asks.items()
        if ask.clean and ask.mark in number_types and name not in keep
    }
    for parsed in (direct, {}) if direct else (direct,):
        schema = {str(i): parsed.get(i, pl.String) for i in range(width)}
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=sep,
                schema=schema,
                columns=wanted if len(wanted) < width else None,
                decimal_comma=comma,
            )
        except (pl.exceptions.PolarsError, OSError):  # OSError: text that starts like zlib data
            continue
        if frame.height != n_rows:  # a short one unpacks to nothing
            return None
        # In one query, as each costs more than a short column does.
        numbers = frame.select(
            _plain_numbers(pl.col(str(positions[name])), ask.mark)
            for name, ask in asks.items()
            if ask.mark is not None and positions[name] not in parsed
        )
        cells = {
            name: _cells(frame[str(positions[name])], ask, numbers) for name, ask in asks.items()
        }
        kept = {name: frame[str(positions[name])].replace("", None) for name in keep}
        return RawBlock(n_rows, cells, part, kept)
    return None


def _cells(column: pl.Series, ask: Ask, numbers: pl.DataFrame) -> Cells:
    if ask.mark is None:
        return Cells(text=labels_of(column))
    if column.dtype != pl.String:
        return Cells(column.to_numpy(), mark=ask.mark)
    values = numbers[column.name].to_numpy()
    rest = np.flatnonzero(~np.isfinite(values))
    if not len(rest):
        return Cells(values, mark=ask.mark)
    values = np.where(np.isfinite(values), values, np.nan)
    others = labels_of(column.gather(rest))
    codes = np.full(len(values), -1, np.int32)
    codes[rest] = others.codes
    return Cells(values, Labels(codes, others.levels), mark=ask.mark)


def _plain_numbers(column: pl.Expr, mark: str) -> pl.Expr:
    text = column.str.strip_chars(" ")
    if mark != ".":
        text = pl.when(~text.str.contains(".", literal=True)).then(text)
    if mark == ",":
        text = text.str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)
