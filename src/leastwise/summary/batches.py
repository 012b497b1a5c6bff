"""A design's matrices, for the solvers that pass over them many times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from leastwise.data.block import Block
from leastwise.design.encode import Encoder
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.runners.runner import Loadable, merge_in_order
from leastwise.runners.store import MEMORY_BUDGET
from leastwise.summary.dataset import Dataset, Reader, chunk_rows
from leastwise.summary.sums import S, merged


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Some rows of X and Y. Steps must not change them: they may be kept for the next pass."""

    x: Matrix
    y: Matrix
    weights: Vector | None
    cells: Indices | None


class Batches:
    """Keeps the matrices if they are small, and otherwise builds them anew in each pass."""

    def __init__(self, dataset: Dataset, encoder: Encoder, basis: Matrix | None = None) -> None:
        """X is multiplied by `basis`."""
        dataset.expect_more_passes()
        self._dataset = dataset
        build = partial(_build, dataset.reader, encoder, basis)
        self._parts: Sequence[Loadable[Any]] = dataset.parts
        self._open: Callable[[Any], Iterator[Batch]] = build
        if dataset.tally.used // dataset.reader.stride * encoder.design.width * 8 < MEMORY_BUDGET:
            self._parts = dataset.runner.hold(dataset.parts, partial(_listed, build))
            self._open = iter

    def summarise(self, step: Callable[[Batch], S], label: str) -> S:
        self._dataset.passes += 1
        work = partial(_summarise, self._open, step)
        return self._dataset.runner.reduce(work, merged, self._parts, label)


def _build(reader: Reader, encoder: Encoder, basis: Matrix | None, block: Block) -> Iterator[Batch]:
    design = encoder.design
    for rows in reader.chunks(block, chunk_rows(design.width)):
        x = encoder.predictors(rows)
        yield Batch(
            x if basis is None else x @ basis,
            encoder.responses(rows),
            None if rows.weights is None else rows.weights.copy(),
            rows.cells,
        )


def _listed(build: Callable[[Block], Iterator[Batch]], block: Block) -> list[Batch]:
    return list(build(block))


def _summarise(
    batches: Callable[[Any], Iterator[Batch]], step: Callable[[Batch], S], part: Loadable[Any]
) -> S:
    return merge_in_order(merged, map(step, batches(part.load())))
