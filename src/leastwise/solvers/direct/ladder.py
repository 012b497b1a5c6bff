"""The summary of the rows: the fast one if it proves accurate enough, and else the careful one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import Matrix
from leastwise.solvers.direct.linear import LinearFit
from leastwise.summary.dataset import Dataset, chunk_rows, in_place_rows
from leastwise.summary.gram import Gram, weighted
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import S

# Up to this many cells the careful way takes a few milliseconds, so it is always taken.
SMALL_CELLS = 100_000


def by_gram(
    dataset: Dataset, design: Design, solve: Callable[[QRSummary], LinearFit]
) -> LinearFit | None:
    """What `solve` makes of the Gram matrix, in one pass; None if rounding cost too many digits."""
    check_narrow(len(design.columns))
    encoder = Encoder(design)
    size = (in_place_rows if design.plain_inputs else chunk_rows)(design.width)
    gram = dataset.reduce(partial(_gram, encoder), size, "Fitting", partial(_extremes, encoder))
    summary = None if is_small(dataset, design) else QRSummary.from_gram(gram, len(design.columns))
    if summary is None:
        return None
    linear = solve(summary)
    return linear if linear.is_accurate(from_gram=True) else None


def by_qr(dataset: Dataset, design: Design) -> QRSummary:
    """The triangular factor of [X | Y], in one pass."""
    check_narrow(len(design.columns))
    step = partial(summary_of, QRSummary.of, Encoder(design))
    return dataset.reduce(step, qr_rows(design), "Factoring")


def qr_rows(design: Design) -> int:
    """How many rows to factor at a time. Merging costs as much as factoring `width` of them."""
    return max(chunk_rows(design.width) // 2, 4 * design.width)


def is_small(dataset: Dataset, design: Design) -> bool:
    """Whether the careful way costs nothing to speak of."""
    return dataset.counts.used * design.width <= SMALL_CELLS


def check_narrow(n_columns: int) -> None:
    """Refuse a model whose square matrices would be too large."""
    limits.DENSE_COLUMNS.check(n_columns, f"The model, with {n_columns:,} columns,")


def summary_of(kind: Callable[[Matrix], S], encoder: Encoder, rows: Rows) -> S:
    """That kind of summary of the weighted [X | Y] of some rows."""
    with np.errstate(all="ignore"):
        return kind(weighted(encoder.matrix(rows), rows.weights))


def _gram(encoder: Encoder, rows: Rows) -> Gram:
    known = rows.memo.pop(Gram, None)
    if isinstance(known, Gram) and known.n_rows == rows.size:
        return known
    with np.errstate(all="ignore"):
        return Gram(encoder.gram(rows), rows.size)


def _extremes(encoder: Encoder, rows: Rows) -> Matrix | None:
    """Those of unchecked rows, from a sweep whose Gram matrix will do if no row is then dropped."""
    if encoder.table_columns(rows) is None:
        return None
    extremes = np.empty((2, len(rows.slots)))
    rows.memo[Gram] = Gram(encoder.gram(rows, extremes), rows.size)
    return extremes
