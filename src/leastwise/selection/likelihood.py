"""Scores classifiers: Newton's method on each split, warm-started down the penalties."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.formula.terms import Formula
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scores import FoldLosses
from leastwise.selection.squares import REPORTED, Factors
from leastwise.selection.union import UnionDesign
from leastwise.settings import Settings
from leastwise.solvers.likelihood import Coordinates, settle
from leastwise.solvers.linear import solve_linear
from leastwise.solvers.newton import Newton
from leastwise.solvers.objective import Likelihood
from leastwise.solvers.separation import Separation
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums

# The last step squares this, so the losses have eight digits.
_TOLERANCE = 1e-4


class LikelihoodScorer:
    def __init__(
        self,
        plan: Plan,
        union: UnionDesign,
        family: Family,
        settings: Settings,
        splits: Sequence[Split],
    ) -> None:
        self._plan, self._pool, self._family, self._settings = plan, union, family, settings
        self._factors = Factors(plan, union, splits, REPORTED)
        if self._factors.rough:
            self._factors.take_care()
        self._solved: dict[tuple[Formula, tuple[int, ...], int, float], tuple[Matrix, float]] = {}

    def outcome(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> FoldLosses:
        coef, effective_df = self._fits(formula, strengths, splits)
        masks, sides = np.array([self._plan.sides(s) for s in splits]), self._factors.sides(splits)
        design = self._pool.design_of(formula)
        train, held = pooled_losses(self._plan, design, self._family, coef, masks)
        weights = np.square(sides.train[:, 0, 0]), np.square(sides.held[:, 0, 0])
        return FoldLosses(train, held, effective_df, *weights, sides.held_rows)

    def row_counts(self, splits: Sequence[Split]) -> tuple[Vector, Vector]:
        sides = self._factors.sides(splits)
        return sides.train_rows, sides.held_rows

    def coefficients(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> Matrix:
        return self._fits(formula, strengths, splits)[0]

    def _fits(
        self, formula: Formula, strengths: Vector, splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix]:
        design = self._pool.design_of(formula)
        shape = (len(splits), len(strengths))
        coef = np.full((*shape, len(design.columns), len(design.output_names) - 1), np.nan)
        effective_df = np.full(shape, np.nan)
        alive = sorted(strengths.tolist(), reverse=True)
        for k, split in enumerate(splits):
            # Nested validation meets each training side twice.
            keys = {s: (formula, split.train, split.tiers, s) for s in alive}
            if wanted := [s for s in alive if keys[s] not in self._solved]:
                factor = self._factors.training_factor(formula, splits, k)
                path = self._path(design, factor, self._plan.sides(split)[0], wanted)
                self._solved |= {keys[s]: fit for s, fit in zip(wanted, path, strict=False)}
            # What fails in one fold is passed over in the rest.
            alive = [s for s in alive if keys[s] in self._solved]
            for s in alive:
                coef[k, strengths == s], effective_df[k, strengths == s] = self._solved[keys[s]]
        return coef, effective_df

    def _path(
        self, design: Design, factor: QRSummary, cells: Mask, strengths: list[float]
    ) -> Iterator[tuple[Matrix, float]]:
        """Stops at the first strength that has no finite fit."""
        totals = np.square(factor.r[:, design.y]).sum(axis=0)
        if not (totals > 1e-20 * totals.sum()).all():
            return
        dataset, encoder, family = self._plan.rows(cells), Encoder(design), self._family
        batches, previous = None, None
        for strength in strengths:
            ridge = msgspec.structs.replace(self._settings.ridge, strength=strength)
            frame = Coordinates.of(solve_linear(design, factor, ridge))
            if batches is None or frame.basis is not None or previous is None or previous[1]:
                batches = Batches(dataset, encoder, frame.basis)
            start = np.outer(frame.constant, family.link(totals))
            if previous is not None:
                start = frame.into(previous[0])
            firth = self._settings.firth
            newton = Newton(frame.metric, _TOLERANCE**2 if firth else _TOLERANCE)
            likelihood = Likelihood(batches, family, frame.penalty)
            try:
                arrival = settle(
                    newton, likelihood, start, firth, partial(_doubt, dataset, encoder)
                )
            except _Separated:
                return
            point = arrival.point
            if not arrival.converged or point.hessian is None or point.information is None:
                return
            df = (
                np.trace(np.linalg.solve(point.hessian, point.information))
                if strength
                else point.coef.size
            )
            previous = frame.back(arrival.coef), frame.basis is not None
            yield previous[0], float(df)


class _Separated(Exception):
    pass


def _doubt(dataset: Dataset, encoder: Encoder) -> None:
    if Separation(Batches(dataset, encoder)).direction() is not None:
        raise _Separated


def pooled_losses(plan: Plan, design: Design, family: Family, coef: Matrix, masks: Mask) -> Matrix:
    """By side, split and strength: the sum of the losses. `masks` is by split, side and cell."""
    step = partial(_losses, Encoder(design), family, coef, masks)
    dataset = plan.rows(np.logical_or.reduce(masks, axis=(0, 1)))
    sums: Matrix = dataset.reduce(step, chunk_rows(design.width), "Validating").parts[0]
    return sums


def _losses(encoder: Encoder, family: Family, coef: Matrix, masks: Mask, rows: Rows) -> Sums:
    x, y = encoder.predictors(rows), encoder.responses(rows)
    sums = np.full((2, *coef.shape[:2]), np.nan)
    for k, sides in enumerate(masks):
        counted = sides[:, rows.cells] * (1.0 if rows.weights is None else rows.weights)
        for j in np.flatnonzero(~np.isnan(coef[k, :, 0, 0])):
            sums[:, k, j] = counted @ family.pull(x @ coef[k, j], y).losses
    return Sums((sums,))
