"""A design's matrices, for the solvers that pass over them many times."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from leastwise.data.block import Block
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import FEW_COLUMNS, DesignMatrix, Levels
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.runners.runner import Loadable, merge_in_order
from leastwise.runners.store import MEMORY_BUDGET, InMemory
from leastwise.summary.dataset import Dataset, Reader, chunk_rows
from leastwise.summary.sums import S, Sums, merged

# Plain columns are not copied, so more of them fit in the cache.
_SWEPT_CHUNKS = 2


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """A chunk of rows as matrices. Steps must not change it: it may be kept for the next pass."""

    x: DesignMatrix
    y: Matrix
    weights: Vector | None = None
    offset: Matrix | None = None
    cells: Indices | None = None
    place: tuple[int, int] = (0, 0)  # the number of its block, and its own within that

    def eta(self, coef: Matrix) -> Matrix:
        """The linear predictors."""
        eta = self.x @ coef
        return eta if self.offset is None else eta + self.offset

    @property
    def target(self) -> Matrix:
        """Y less its offset: what X must explain in least squares."""
        return self.y if self.offset is None else self.y - self.offset

    @property
    def weights_or_ones(self) -> Vector:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def weighted(self, values: Matrix) -> Matrix:
        """Each row of `values` times its weight."""
        return values if self.weights is None else (values.T * self.weights).T

    def take(self, rows: Indices | slice) -> "Batch":
        """Some of its rows."""
        weights, offset, cells = (_at(a, rows) for a in (self.weights, self.offset, self.cells))
        return Batch(self.x[rows], self.y.T[:, rows].T, weights, offset, cells, self.place)

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """Their rows, one after the other."""
        y, weights, offset = (
            None if arrays[0] is None else np.concatenate(arrays)
            for arrays in zip(*((part.y, part.weights, part.offset) for part in parts), strict=True)
        )
        assert y is not None
        return cls(DesignMatrix.stacked([part.x for part in parts]), y, weights, offset)


class Batches:
    """Keeps the matrices if they are small or wide, and otherwise builds them anew in each pass."""

    def __init__(
        self,
        dataset: Dataset,
        encoder: Encoder,
        layout: Literal["dense", "wide", "blocks"] = "dense",
        *,
        keep: bool = True,
    ) -> None:
        """A wide X stores no zeros. One in blocks holds absorbed levels as codes.

        Without `keep`, just one pass is expected.
        """
        dataset.expect_more_passes()
        self._dataset, self.design, self.n_rows = dataset, encoder.design, dataset.counts.used
        reader, width, wide = dataset.reader, self.design.width, layout == "wide"
        self.row_entries = dataset.row_entries(self.design) if wide else width
        predictors = encoder.compact_predictors
        size = _SWEPT_CHUNKS * chunk_rows(width) if self.design.plain_inputs else chunk_rows(width)
        if wide:
            spans = (-dataset.counts.extremes[:2].sum(axis=0)).tolist()
            far = encoder.far_columns(dict(zip(reader.row_filter.numeric, spans, strict=True)))
            predictors, size = partial(encoder.wide_predictors, far=far), encoder.wide_rows
        if layout == "blocks":
            listed = Encoder(self.design.without_absorbed())
            categories = self.design.absorbed
            self.row_entries = listed.design.row_entries + len(categories)
            predictors = partial(_in_blocks, listed, categories)
            size = encoder.rows_for(self.row_entries)
        build = partial(_build, reader, encoder, predictors, size)

        self._parts: Sequence[Loadable[Any]] = dataset.parts
        self._open: Callable[[Any], Iterator[Batch]] = build
        small = self.n_rows // reader.stride * self.row_entries * 8 < MEMORY_BUDGET
        matrix = dataset.own_matrix if keep else None
        if matrix is not None and (wide or _is_read_in_place(matrix, self.design, reader)):
            # These are views of the user's array, which a store would count and spill to disk.
            work = partial(_loaded, build)
            self._parts = list(map(InMemory, dataset.runner.map(work, dataset.parts, "Reading")))
            self._open = iter
        elif keep and (wide or small):
            self._keep()

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        """One pass: `step` on each batch, merged in a fixed order."""
        self._dataset.passes += 1
        work = partial(_summarise, self._open, step)
        return self._dataset.runner.reduce(work, merged, self._parts, label)

    def total(self, coef: Matrix, function: Callable[[Matrix, Matrix, Vector], Vector]) -> Vector:
        """One pass: the sum of what a function gives for each batch's eta, Y and weights."""
        totals: Vector = self.reduce(partial(_applied, function, coef), "Scoring").parts[0]
        return totals

    @property
    def are_kept(self) -> bool:
        """Whether a pass finds the matrices ready."""
        return self._open is iter

    def subset(self, cells: Mask) -> "Batches":
        """The rows of some cells of a validation plan, picked out once for many passes."""
        chosen = self.mapped(partial(_in_cells, cells))
        chosen._keep()
        return chosen

    def mapped(self, change: Callable[[Batch], Batch], *, keep: bool = False) -> "Batches":
        """With a change made to each batch: in every pass, or with `keep` once for all."""
        changed = copy(self)
        changed._open = partial(_changed, self._open, change)
        if keep and self.are_kept:
            changed._keep()
        return changed

    def _keep(self) -> None:
        self._parts = self._dataset.runner.hold(self._parts, partial(_listed, self._open))
        self._open = iter

    def gathered(self) -> list[Batch]:
        """All the rows at once, for a table with few."""
        found: list[Batch] = self.reduce(_alone, "Gathering").parts[0]
        return found

    def draw(self, share: float, seed: int) -> Batch:
        """Each row with this probability, from all over the table."""
        return Batch.joined(self.reduce(partial(_drawn, share, seed), "Drawing").parts[0])


def _at(values: Any, rows: Indices | slice) -> Any:
    return None if values is None else values[rows]


class HeldBatch(Batches):
    """A few rows in this process."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self.n_rows = batch, len(batch.y)

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        return step(self._batch)

    def mapped(self, change: Callable[[Batch], Batch], *, keep: bool = False) -> Batches:
        return HeldBatch(change(self._batch))


def _in_cells(cells: Mask, batch: Batch) -> Batch:
    return batch.take(np.flatnonzero(cells[batch.cells]))


def _changed(
    batches: Callable[[Any], Iterator[Batch]], change: Callable[[Batch], Batch], part: Any
) -> Iterator[Batch]:
    return map(change, batches(part))


def _alone(batch: Batch) -> Sums:
    return Sums(([batch],))


def _drawn(share: float, seed: int, batch: Batch) -> Sums:
    chances = np.random.default_rng([seed, *batch.place]).random(len(batch.y))
    return _alone(batch.take(np.flatnonzero(chances < share)))


def _is_read_in_place(matrix: Any, design: Design, reader: Reader) -> bool:
    is_whole = reader.complete and reader.selector is None and not reader.row_filter.fills
    is_plain = 0 < len(design.plain_inputs) == matrix.shape[1] <= FEW_COLUMNS
    return is_whole and is_plain and isinstance(matrix, np.ndarray) and matrix.dtype == float


def _in_blocks(listed: Encoder, categories: Sequence[Category], rows: Rows) -> DesignMatrix:
    x = listed.wide_predictors(rows) if listed.design.is_sparse else listed.compact_predictors(rows)
    return replace(x, absorbed=tuple(Levels(c.codes(rows), len(c.levels)) for c in categories))


def _build(
    reader: Reader,
    encoder: Encoder,
    predictors: Callable[[Rows], DesignMatrix],
    size: int,
    block: Block,
) -> Iterator[Batch]:
    for number, rows in enumerate(reader.chunks(block, size)):
        x, y, offset = predictors(rows), encoder.responses(rows), encoder.offset(rows)
        weights = None if rows.weights is None else rows.weights.copy()
        yield Batch(x, y, weights, offset, rows.cells, (block.index, number))


def _listed(build: Callable[[Block], Iterator[Batch]], block: Block) -> list[Batch]:
    return list(build(block))


def _loaded(build: Callable[[Block], Iterator[Batch]], part: Loadable[Block]) -> list[Batch]:
    return list(build(part.load()))


def _summarise(
    batches: Callable[[Any], Iterator[Batch]], step: Callable[[Batch], S], part: Loadable[Any]
) -> S:
    return merge_in_order(merged, map(step, batches(part.load())))


def _applied(
    function: Callable[[Matrix, Matrix, Vector], Vector], coef: Matrix, batch: Batch
) -> Sums:
    return Sums((function(batch.eta(coef), batch.y, batch.weights_or_ones),))
