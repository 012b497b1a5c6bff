"""A bounded random sample of the rows under validation, held in memory with their cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.rows import Rows
from leastwise.numeric import Mask
from leastwise.numeric.hashing import scramble
from leastwise.selection.assign import TEST, Assigner
from leastwise.selection.plan import Plan
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.excerpt import Excerpt
from leastwise.summary.sums import Sums, Together

_LEAST_CHUNK = 16_384  # rows; each chunk costs a copy of every column


def draw_sample(plan: Plan, row_filter: RowFilter, share: float) -> Rows:
    """Each row but the test's with this chance. The same ones, whatever the blocks."""
    dataset = plan.whole.subset(_Thinned(plan.assigner, share))
    size = max(chunk_rows(len(row_filter.numeric)), _LEAST_CHUNK)
    found = dataset.reduce(_copied, size, "Sampling")
    block, cells = found.first.block(), np.concatenate(found.second.parts[0])
    return replace(next(row_filter.cut(block, block.n_rows + 1)), cells=cells)


@dataclass(frozen=True, slots=True, eq=False)
class _Thinned:
    assigner: Assigner
    share: float

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        seen = 0
        for rows in self.assigner.label(chunks):
            assert rows.cells is not None
            wanted: Mask = rows.cells != TEST
            if self.share < 1:
                first = int(self.assigner.starts[rows.block.index].sum()) + seen
                ordinals = np.arange(first + 1, first + 1 + rows.size, dtype=np.uint64)
                wanted &= scramble(ordinals) < np.uint64(self.share * 2.0**64)
            seen += rows.size
            yield rows.take(wanted)


def _copied(rows: Rows) -> Together[Excerpt, Sums]:
    return Together(Excerpt.of(rows.block, rows.indices), Sums(([rows.cells],)))
