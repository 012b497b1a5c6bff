"""Detail that was found on a sample, fitted further to all the rows in a few passes.

One pass gives every block a step, as if it were alone. A second sees how those steps overlap,
so that each can be cut to what the earlier ones leave.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from leastwise.design.detail import Axis, Detail, Radial, Table, positions_on
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.kernels.grouped import sum_by
from leastwise.numeric import Matrix, Vector
from leastwise.selection.detail.side import STRENGTHS, KernelRidge
from leastwise.selection.detail.tables import (
    LEAST_GAIN,
    Scores,
    Target,
    as_predictors,
    shrunk_effects,
)
from leastwise.selection.scoring.models import BareModel
from leastwise.summary.dataset import Dataset
from leastwise.summary.sums import Sums

_ROUNDS, _RATE = 2, 0.5
_CHUNK_CELLS, _LEAST_CHUNK = 4_000_000, 256


@dataclass(frozen=True, slots=True, eq=False)
class Readable:
    """A model without its detail, as it can be sent to a worker."""

    family: Family
    model: BareModel

    def target(self, axes: Sequence[Axis], rows: Rows) -> Target:
        y = self.model.encoder.responses(rows)
        return Target(self.family, y, rows.weights_or_ones, positions_on(axes, rows))

    def with_detail(self, detail: Detail, rows: Rows) -> tuple[Target, Matrix]:
        """The rows as a target, and the whole model's linear predictors."""
        return self.target(detail.axes, rows), detail.added_to(self.model.eta(rows), rows)


def fitted_to_all(detail: Detail, readable: Readable, dataset: Dataset, sample: Rows) -> Detail:
    """With the same cells and centres, and effects that all the rows have had a part in."""
    if not detail.blocks:
        return detail
    target, eta = readable.with_detail(detail, sample)
    scores, unseen = Scores.of(target, eta), 1 - sample.size / dataset.counts.used
    width = len(detail.blocks) * eta.shape[1] + (len(detail.radial.centres) if detail.radial else 0)
    size = max(_CHUNK_CELLS // (width + readable.model.design.row_entries), _LEAST_CHUNK)
    for _ in range(_ROUNDS):
        totals = partial(_block_totals, readable, detail, scores.dispersion)
        each = zip(detail.blocks, dataset.reduce(totals, size, "Fitting").parts, strict=True)
        steps = [_step(block, sums, target, scores, 1 - unseen) for block, sums in each]
        overlaps = partial(_overlaps, readable, detail, steps)
        descent, hessian = dataset.reduce(overlaps, size, "Fitting").parts
        lengths = _lengths(descent, hessian, _RATE * unseen)
        moved = [
            msgspec.structs.replace(block, effects=block.effects + length * step.effects)
            for block, step, length in zip(detail.blocks, steps, lengths, strict=True)
        ]
        tables = tuple(block for block in moved if isinstance(block, Table))
        detail = msgspec.structs.replace(detail, tables=tables, radial=detail.radial and moved[-1])
    return detail


def _block_totals(readable: Readable, detail: Detail, dispersion: float, rows: Rows) -> Sums:
    """For a table, the `Scores` by cell; for radial bases, their products with the residuals."""
    target, eta = readable.with_detail(detail, rows)
    scores, totals = Scores.of(target, eta, dispersion), []
    values = scores.side_by_side()
    for table in detail.tables:
        totals.append(sum_by(table.places(target.positions), values, len(table.cells) + 1)[:-1])
    if detail.radial is not None:
        totals.append(detail.radial.bases(target.positions).T @ scores.residuals)
    return Sums(tuple(totals))


def _step(
    block: Table | Radial, totals: Matrix, sample: Target, scores: Scores, share: float
) -> Table | Radial:
    """The block with a penalised Newton step for its effects. The sample is this share of all."""
    if isinstance(block, Radial):
        ridge = KernelRidge(block, block.bases(sample.positions), scores.curvature.mean(axis=1))
        effects = as_predictors(ridge.solve(share * totals, STRENGTHS[-1]))
    else:
        effects, gain = shrunk_effects(sample, totals, scores.unit)
        effects *= gain >= LEAST_GAIN
    return msgspec.structs.replace(block, effects=effects)


def _overlaps(
    readable: Readable, detail: Detail, steps: Sequence[Table | Radial], rows: Rows
) -> Sums:
    """Minus the loss's gradient along the steps, and its Hessian."""
    target, eta = readable.with_detail(detail, rows)
    found, weights = target.family.derivatives(eta, target.y), target.weights[:, None]
    moves = [step.eta(target.positions) for step in steps]
    flat = np.array([move.ravel() for move in moves])
    curved = np.array([(found.times(move) * weights).ravel() for move in moves])
    return Sums((flat @ (found.residuals * weights).ravel(), flat @ curved.T))


def _lengths(descent: Vector, hessian: Matrix, longest: float) -> Vector:
    """Of each step in turn: the best, given those before it."""
    lengths = np.zeros(len(descent))
    for j in np.flatnonzero(hessian.diagonal() > 0):
        lengths[j] = np.clip((descent[j] - hessian[j] @ lengths) / hessian[j, j], 0, longest)
    return lengths
