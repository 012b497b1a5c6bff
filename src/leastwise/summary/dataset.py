"""The usable rows of a table, as something that can be summarised again and again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.block import Block
from leastwise.design.design import Design
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.notes import listing
from leastwise.numeric import Matrix
from leastwise.runners.runner import Loadable, Runner, merge_in_order
from leastwise.runners.store import InMemory
from leastwise.runners.threads import Threads
from leastwise.summary.excerpt import spread_runs, with_excerpt
from leastwise.summary.sums import S, Sums, Together, merged

# Labels or thins the usable rows of one block, in order. See `selection.assign`.
Selector = Callable[[Iterator[Rows]], Iterator[Rows]]
Ranges = Callable[[Rows], Matrix | None]

_COUNTED_ROWS = 16_384
_RESERVE_ROWS, _RESERVE_CELLS = 16_000, 1_000_000
_LEAST_STRIDE = 7  # a denser sample saves too little


def chunk_rows(width: int) -> int:
    """Enough rows to hide Python's overhead, and few enough to stay in cache."""
    wanted = max(180_000 // max(width, 1), min(3_200, 4_000_000 // max(width, 1)), 64)
    return min(wanted, 32_768) // 64 * 64


def in_place_rows(width: int) -> int:
    """As `chunk_rows`, where X is not copied, and Python's overhead is what there is to save."""
    return 4 * chunk_rows(width)


@dataclass(frozen=True, slots=True)
class Reader:
    """What travels with every task of a pass."""

    row_filter: RowFilter
    complete: bool = False  # an earlier pass dropped no row, so none needs checking
    selector: Selector | None = None
    # It reads one row in so many, in runs of neighbours.
    stride: float = 1
    run: int = 1

    def narrowed(self, selector: Selector) -> "Reader":
        """One for those of its rows that `selector` keeps."""
        if self.selector is not None:
            selector = partial(_in_turn, self.selector, selector)
        return replace(self, selector=selector)

    def chunks(self, block: Block, size: int) -> Iterator[Rows]:
        chosen = None
        if self.stride > 1:
            chosen = spread_runs(block.n_rows, block.n_rows / self.stride, block.index, self.run)
        # A selector counts rows, so it must see them all before any are skipped.
        chunks = self.row_filter.cut(block, size, chosen if self.selector is None else None)
        if not self.complete:
            chunks = (self.row_filter.usable(rows)[0] for rows in chunks)
        if self.selector is None:
            return chunks
        if chosen is None:
            return self.selector(chunks)
        return (rows.take(np.isin(rows.indices, chosen)) for rows in self.selector(chunks))


class Dataset:
    """The usable rows. They never change: it only caches what a pass finds out about them."""

    def __init__(
        self, runner: Runner, parts: Sequence[Loadable[Block]], reader: Reader, costly: bool = False
    ) -> None:
        self.runner = runner
        self.parts = parts
        self.reader = reader
        self._costly = costly
        self._counts: RowCounts | None = None
        # A table of one chunk, once that has been cut and checked in this process.
        self._only_chunk: tuple[Rows, RowCounts] | None = None
        self.passes = 0
        self._excerpt_rows = 0
        self.excerpt: Rows | None = None
        # Of a long table that is costly to read again: a larger excerpt, for a second look.
        self.reserve: Dataset | None = None

    @property
    def counts(self) -> RowCounts:
        """The account of the rows, which the first pass draws up."""
        if self._counts is None:
            self.reduce(_nothing, _COUNTED_ROWS, "Counting")
        assert self._counts is not None
        return self._counts

    @property
    def own_matrix(self) -> Any:
        """The first part of the user's own matrix, if passes read that in this process."""
        first = self.parts[0]
        here = isinstance(self.runner, Threads) and isinstance(first, InMemory)
        return first.load().matrix if here else None

    def row_entries(self, design: Design) -> float:
        """How many entries of a row are not 0 by construction."""
        return self.reader.row_filter.sparse_entries or design.row_entries

    def expect_more_passes(self) -> None:
        """A hint to keep the decoded blocks, if decoding is costly. It changes no result."""
        if self._costly:
            self.parts, self._costly = self.runner.hold(self.parts), False

    def keep_excerpt(self, n_rows: int) -> None:
        """Have the next pass set about so many rows aside, as `excerpt`."""
        self._excerpt_rows = n_rows if self.reader.selector is None else 0

    def reduce(
        self, step: Callable[[Rows], S], size: int, label: str, ranges: Ranges | None = None
    ) -> S:
        """One pass: `step` on each chunk of `size` rows, merged in a fixed order.

        `ranges` may give the extremes of a chunk that must still be checked, as a by-product.
        """
        if self._excerpt_rows:
            wanted, self._excerpt_rows = self._excerpt_rows, 0
            if self._only_chunk is None or self._only_chunk[1].read > wanted:
                return self._reduce_with_excerpt(wanted, step, size, label, ranges)
            self.excerpt = self._only_chunk[0]
        self.passes += 1
        if self._only_chunk is not None and self._only_chunk[1].read <= size:
            rows, counts = self._only_chunk
            self._keep_counts(counts)
            rows.memo.clear()
            return step(rows)
        if self._counts is not None:
            self.expect_more_passes()
            work = partial(_summarise, self.reader, step, size)
            return self.runner.reduce(work, merged, self.parts, label)
        counting = partial(_summarise_and_count, self.reader, step, size, ranges)
        result = self.runner.reduce(counting, merged, self.parts, label)
        self._keep_counts(result.second)
        return result.first

    def _reduce_with_excerpt(
        self, wanted: int, step: Callable[[Rows], S], size: int, label: str, ranges: Ranges | None
    ) -> S:
        row_filter, n_parts = self.reader.row_filter, len(self.parts)
        n_columns = len(row_filter.numeric) + len(row_filter.labelled)
        most = min(_RESERVE_ROWS, _RESERVE_CELLS / n_columns) if self._costly else 0
        step_and_keep = partial(with_excerpt, wanted / n_parts, most / n_parts, step)
        both = self.reduce(step_and_keep, size, label, ranges)
        if both.second.blocks:
            self.excerpt = rows = both.second.usable(row_filter)
            if rows.size > 1.5 * wanted:
                self.excerpt = rows.at(spread_runs(rows.size, wanted, 0))
                self.reserve = Dataset(Threads(1), [InMemory(rows.block)], self.reader)
                self.reserve._counts = self._counts
        return both.first

    def _keep_counts(self, counts: RowCounts) -> None:
        if self._counts is None and self.reader.selector is None:
            self.reader.row_filter.refuse_codes(counts)
            self.reader = replace(self.reader, complete=counts.used == counts.read)
        self._counts = counts
        if not counts.used:
            raise _no_usable_rows(counts)

    def glance(self, step: Callable[[Rows], S], size: int) -> tuple[S, bool]:
        """`step` on the table's first rows, which need not be typical, and whether they are all."""
        if len(self.parts) == 1:
            self.expect_more_passes()
            takes_all = self.reader.selector is None and self.reader.stride == 1
            if isinstance(self.runner, Threads) and takes_all:
                return self._glance_here(step, size)
        work = partial(_glance, self.reader, step, size)
        ((summary, whole_block),) = self.runner.map(work, self.parts[:1], "Reading")
        return summary, whole_block and len(self.parts) == 1

    def _glance_here(self, step: Callable[[Rows], S], size: int) -> tuple[S, bool]:
        """For a table of one block. If that is one chunk, later passes find it ready."""
        block, row_filter = self.parts[0].load(), self.reader.row_filter
        if block.n_rows > size:
            return step(next(self.reader.chunks(block, size))), False
        self._only_chunk = row_filter.usable(row_filter.all_rows(block))
        return step(self._only_chunk[0]), True

    def sample(self, n_rows: int, *, once: bool = False) -> "Dataset":
        """About `n_rows` rows, as `thinned`; or itself if it has not many more.

        To read them `once`, decoding the blocks again is cheaper than keeping them.
        """
        stride = self.counts.used // n_rows
        if stride < _LEAST_STRIDE:
            return self
        if not once:
            self.expect_more_passes()
        return self.thinned(stride)

    def thinned(self, stride: float, run: int = 1) -> "Dataset":
        """One row in `stride`, from all over the table, in runs of so many neighbours.

        They are the same in every pass, and follow no period. The account stays that of all rows.
        """
        return self._view(replace(self.reader, stride=stride, run=run)) if stride > 1 else self

    def subset(self, selector: Selector) -> "Dataset":
        """Some of the rows. The account stays that of all the rows."""
        self.expect_more_passes()
        return self._view(self.reader.narrowed(selector))

    def _view(self, reader: Reader) -> "Dataset":
        view = Dataset(self.runner, self.parts, reader)
        view._counts = self.counts
        return view

    def recounted_subset(self, selector: Selector) -> "Dataset":
        """Some of the rows, with an account of their own."""
        self.expect_more_passes()
        return Dataset(self.runner, self.parts, self.reader.narrowed(selector))


def _in_turn(first: Selector, second: Selector, chunks: Iterator[Rows]) -> Iterator[Rows]:
    return second(first(chunks))


def _nothing(rows: Rows) -> Sums:
    return Sums(())


def _no_usable_rows(counts: RowCounts) -> DataError:
    if counts.filtered and not counts.read:
        return DataError(
            f"none of the {counts.filtered:,} rows meets the condition of --where.\n"
            "Check its values against leastwise inspect; text must match in case."
        )
    if not counts.read:
        return DataError("the table is empty: it has no rows.\nCheck that it was saved whole.")
    causes = [f'"{name}" is missing in {count:,}' for name, count in counts.missing.most_common()]
    if counts.zero_weights:
        causes.append(f"the weight is 0 in {counts.zero_weights:,}")
    if counts.unexposed:
        causes.append(f"the exposure is 0 in {counts.unexposed:,}")
    return DataError(
        f"no usable rows are left of {counts.read:,}: {listing(causes)}.\n"
        "Leave the emptiest column out of the model, or add --missing fill."
    )


def _summarise(reader: Reader, step: Callable[[Rows], S], size: int, part: Loadable[Block]) -> S:
    return merge_in_order(merged, map(step, reader.chunks(part.load(), size)))


def _summarise_and_count(
    reader: Reader,
    step: Callable[[Rows], S],
    size: int,
    ranges: Ranges | None,
    part: Loadable[Block],
) -> Together[S, RowCounts]:
    block, row_filter = part.load(), reader.row_filter
    chunks = row_filter.cut(block, size) if reader.selector is None else reader.chunks(block, size)
    checked = (row_filter.usable(rows, ranges(rows) if ranges else None) for rows in chunks)
    results = (Together(step(rows), counts) for rows, counts in checked)
    return merge_in_order(merged, results)


def _glance(
    reader: Reader, step: Callable[[Rows], S], size: int, part: Loadable[Block]
) -> tuple[S, bool]:
    block = part.load()
    return step(next(reader.chunks(block, size))), block.n_rows <= size
