"""Tells when rows that are added to a model are in it already.

A set of rows is known by its count and a few moments, which come from its factor. So a fit pays
nothing, and the order of the rows and the format of their file do not matter.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.filters.row_filter import RowCounts
from leastwise.solvers.direct import ladder
from leastwise.summary.dataset import Dataset
from leastwise.summary.qr import QRSummary

Signature = tuple[float, ...]

# Fewer rows than this, of whole numbers up to that, can be alike by chance.
_MANY_ROWS, _SMALL_NUMBER = 50, 10
_TOLERANCE = 1e-9


def signature(design: Design, summary: QRSummary) -> Signature:
    """The count of rows; the means, then the deviations, of the response and of a mix of columns.

    It is the same after an update has shifted the columns, or added levels.
    """
    mixes, offsets = np.zeros((summary.r.shape[1], 2)), np.zeros(2)
    for j, y in enumerate(design.output_variables, design.y.start):
        mixes[j] = _weight(str(j - design.y.start)) / y.scale
        offsets += mixes[j] * y.scale * y.shift
    for j, (column, name) in enumerate(zip(design.columns, design.names, strict=True)):
        if not column.powers:
            mixes[j, 1] = _weight(name)
        elif not column.parts and [k for _, k in column.powers] == [1]:
            x = design.variables[column.powers[0][0]]
            mixes[j, 1] = _weight(name) / x.scale
            offsets[1] += _weight(name) * x.shift
    mixed = np.column_stack([summary.r @ mixes, summary.r[:, design.ones]])
    _, means, deviations = QRSummary(mixed, summary.n_rows).moments(2)
    return (summary.n_rows, *(means[:2] + offsets).tolist(), *deviations[:2].tolist())


def _weight(name: str) -> float:
    return 1 + zlib.crc32(name.encode(errors="replace")) / 2**32


def is_among(rows: Signature, known: Sequence[Signature]) -> bool:
    """Whether one of the known signatures is of these rows, but for rounding."""
    others = np.array([other for other in known if other[0] == rows[0]]).reshape(-1, len(rows))
    means, deviations = np.reshape(rows[1:], (2, 2))
    margins = np.tile(_TOLERANCE * deviations + 1e-13 * np.abs(means), 2)
    return bool((np.abs(others[:, 1:] - rows[1:]) <= margins).all(axis=1).any())


def is_telling(counts: RowCounts) -> bool:
    """Whether other rows would hardly have the signature of these."""
    ends = counts.extremes[:2]
    is_measured = bool(((ends % 1 != 0) | (np.abs(ends) > _SMALL_NUMBER)).any())
    return counts.used >= (2 if is_measured else _MANY_ROWS)


def first_rows(dataset: Dataset, design: Design, n_rows: int) -> QRSummary:
    """The factor of a table's first usable rows, of which it must have so many."""
    encoder, found = Encoder(design), QRSummary(np.zeros((0, design.width)), 0)
    for part in dataset.parts:
        for rows in dataset.reader.chunks(part.load(), ladder.qr_rows(design)):
            wanted = rows.take(np.arange(rows.size) < n_rows - found.n_rows)
            found = found.merge(ladder.summary_of(QRSummary.of, encoder, wanted))
            if found.n_rows == n_rows:
                return found
    return found
