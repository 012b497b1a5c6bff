"""The note that counts the rows which a robust fit set aside, and names the worst."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.bisquare import EFFICIENT
from leastwise.notes import Note, listing
from leastwise.numeric import Vector
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_NAMED = 5


@dataclass(frozen=True, slots=True)
class _Worst:
    """How many rows lie beyond the cut-off, and the furthest of them."""

    count: int
    rows: list[tuple[float, int, int, float]]  # minus the distance, block, row, residual

    def merge(self, other: Self) -> Self:
        return type(self)(self.count + other.count, sorted(self.rows + other.rows)[:_NAMED])


def set_aside_notes(rows: TrainingRows, coef: Vector, scale: float) -> Iterator[Note]:
    """The note, if any row has no weight in the fit."""
    step, size = partial(_worst, rows.encoder, coef, scale), chunk_rows(rows.design.row_entries)
    worst = rows.dataset.reduce(step, size, "Checking")
    if not worst.count:
        return
    # Finding a row's line may be slow, so it waits until the worst of all are known.
    wanted = [(block, row) for _, block, row, _ in worst.rows]
    places = dict(rows.dataset.reduce(partial(_located, wanted), size, "Checking").parts[0])
    named, last_file = [], ""
    for _, block, row, residual in worst.rows:
        file, _, line = places[block, row].rpartition(", ")
        named.append(f"{line if file == last_file else places[block, row]} ({residual:+.3g})")
        last_file = file
    message = (
        f"Set aside {worst.count:,} of {rows.n_rows:,} rows, which lie more than {EFFICIENT:.2g} "
        f"robust SDs from the fit and have no weight in it. The worst, with their residuals: "
        f"{listing(named)}."
    )
    yield Note("set-aside", message)


def _worst(encoder: Encoder, coef: Vector, scale: float, rows: Rows) -> _Worst:
    residuals = encoder.targets(rows)[:, 0] - encoder.wide_predictors(rows) @ coef
    distances = np.abs(residuals if rows.weights is None else residuals * np.sqrt(rows.weights))
    beyond = np.flatnonzero(distances >= EFFICIENT * scale)
    furthest = beyond[np.argsort(-distances[beyond], kind="stable")[:_NAMED]]
    block, indices = rows.block.index, rows.indices
    found = [(-float(distances[j]), block, int(indices[j]), float(residuals[j])) for j in furthest]
    return _Worst(len(beyond), found)


def _located(wanted: list[tuple[int, int]], rows: Rows) -> Sums:
    block = rows.block
    here = [key for key in wanted if key[0] == block.index and key[1] in rows.indices]
    return Sums(([(key, block.origin.locate(key[1])) for key in here],))
