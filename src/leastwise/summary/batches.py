"""A design's matrices, for the solvers that pass over them many times."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from leastwise.data.block import Block
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.runners.runner import Loadable, merge_in_order
from leastwise.runners.store import MEMORY_BUDGET, InMemory
from leastwise.runners.threads import Threads
from leastwise.summary.dataset import Dataset, Reader, chunk_rows
from leastwise.summary.sums import S, Sums, merged


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Some rows of X and Y. Steps must not change them: they may be kept for the next pass."""

    x: Matrix  # for a wide design a WideMatrix, which offers `x @ a` and `x.T @ b`
    y: Matrix
    weights: Vector | None
    cells: Indices | None
    place: tuple[int, int] = (0, 0)  # the number of its block, and its own within that

    def take(self, rows: Indices) -> "Batch":
        x, y = (
            matrix.T.take(rows, axis=1).T if isinstance(matrix, np.ndarray) else matrix[rows]
            for matrix in (self.x, self.y)
        )
        weights = None if self.weights is None else self.weights[rows]
        return Batch(x, y, weights, None if self.cells is None else self.cells[rows], self.place)


class Batches:
    """Keeps the matrices if they are small or wide, and otherwise builds them anew in each pass."""

    def __init__(
        self,
        dataset: Dataset,
        encoder: Encoder,
        basis: Matrix | None = None,
        *,
        wide: bool = False,
        in_place: bool = False,
    ) -> None:
        """X is multiplied by `basis`. If `wide`, its zeros are not stored.

        If `in_place`, plain columns come as a dense WideMatrix, which saves a copy in each pass.
        """
        dataset.expect_more_passes()
        self._dataset = dataset
        self.design, self.n_rows = encoder.design, dataset.counts.used
        self.row_entries = dataset.row_entries(self.design) if wide else self.design.width
        row_filter, extremes = dataset.reader.row_filter, dataset.counts.extremes
        spans = dict(zip(row_filter.numeric, (-extremes[0] - extremes[1]).tolist(), strict=True))
        build = partial(_build, dataset.reader, encoder, basis)
        if wide:
            far = encoder.far_columns(spans)
            build = partial(_build_wide, dataset.reader, encoder, far, encoder.wide_rows)
        elif in_place and not row_filter.sparse_entries:
            size = chunk_rows(self.design.width // 2)
            build = partial(_build_wide, dataset.reader, encoder, None, size)
        self._parts: Sequence[Loadable[Any]] = dataset.parts
        self._open: Callable[[Any], Iterator[Batch]] = build
        if wide and _are_arrays_here(dataset):
            # These are views of the user's array, which a store would count and spill to disk.
            work = partial(_loaded, build)
            self._parts = list(map(InMemory, dataset.runner.map(work, dataset.parts, "Reading")))
            self._open = iter
        elif wide or self.n_rows // dataset.reader.stride * self.row_entries * 8 < MEMORY_BUDGET:
            self._parts = dataset.runner.hold(dataset.parts, partial(_listed, build))
            self._open = iter

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        self._dataset.passes += 1
        work = partial(_summarise, self._open, step)
        return self._dataset.runner.reduce(work, merged, self._parts, label)

    def within(self, cells: Mask) -> "Batches":
        """The rows of some cells of a validation plan, picked out once for many passes."""
        chosen = copy(self)
        pick = partial(_picked, self._open, cells)
        chosen._parts, chosen._open = self._dataset.runner.hold(self._parts, pick), iter
        return chosen

    def gathered(self) -> list[Batch]:
        """All the rows at once, for a table with few."""
        found: list[Batch] = self.reduce(_alone, "Gathering").parts[0]
        return found

    def draw(self, share: float, seed: int) -> Batch:
        """Each row with this probability, from all over the table."""
        parts = self.reduce(partial(_drawn, share, seed), "Drawing").parts[0]
        join: Any = np.concatenate if isinstance(parts[0].x, np.ndarray) else DesignMatrix.stacked
        weights = None if parts[0].weights is None else np.concatenate([b.weights for b in parts])
        return Batch(
            join([b.x for b in parts]), np.concatenate([b.y for b in parts]), weights, None
        )


def _picked(batches: Callable[[Any], Iterator[Batch]], cells: Mask, part: Any) -> list[Batch]:
    return [batch.take(np.flatnonzero(cells[batch.cells])) for batch in batches(part)]


def _alone(batch: Batch) -> Sums:
    return Sums(([batch],))


def _drawn(share: float, seed: int, batch: Batch) -> Sums:
    chances = np.random.default_rng([seed, *batch.place]).random(len(batch.y))
    return _alone(batch.take(np.flatnonzero(chances < share)))


def _are_arrays_here(dataset: Dataset) -> bool:
    first = dataset.parts[0]
    here = isinstance(dataset.runner, Threads) and isinstance(first, InMemory)
    return here and first.load().matrix is not None


def _build_wide(
    reader: Reader, encoder: Encoder, far: Mask | None, size: int, block: Block
) -> Iterator[Batch]:
    for number, rows in enumerate(reader.chunks(block, size)):
        x = cast(Matrix, encoder.wide_predictors(rows, far))
        weights = None if rows.weights is None else rows.weights.copy()
        yield Batch(x, encoder.responses(rows), weights, rows.cells, (block.index, number))


def _build(reader: Reader, encoder: Encoder, basis: Matrix | None, block: Block) -> Iterator[Batch]:
    design = encoder.design
    for number, rows in enumerate(reader.chunks(block, chunk_rows(design.width))):
        x = encoder.predictors(rows)
        yield Batch(
            x if basis is None else x @ basis,
            encoder.responses(rows),
            None if rows.weights is None else rows.weights.copy(),
            rows.cells,
            (block.index, number),
        )


def _listed(build: Callable[[Block], Iterator[Batch]], block: Block) -> list[Batch]:
    return list(build(block))


def _loaded(build: Callable[[Block], Iterator[Batch]], part: Loadable[Block]) -> list[Batch]:
    return list(build(part.load()))


def _summarise(
    batches: Callable[[Any], Iterator[Batch]], step: Callable[[Batch], S], part: Loadable[Any]
) -> S:
    return merge_in_order(merged, map(step, batches(part.load())))
