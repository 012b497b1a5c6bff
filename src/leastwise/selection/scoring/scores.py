"""What a formula scored, and how candidates are compared."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import msgspec
import numpy as np

from leastwise.formula.terms import Formula
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.settings import Strength

ADDITIVE, PAIRS, DETAIL = range(3)  # the stages of the automatic model


@dataclass(frozen=True, slots=True, eq=False)
class FoldLosses:
    """By split and strength; NaN where the fit failed. A loss is a squared error or a deviance."""

    train: Matrix  # the sum of the losses
    held: Matrix
    effective_df: Matrix
    # By split.
    train_weight: Vector
    held_weight: Vector
    held_rows: Vector

    @classmethod
    def joined(cls, parts: Sequence["FoldLosses"]) -> "FoldLosses":
        """Their splits, one after the other."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def of_splits(self, chosen: slice | Mask) -> "FoldLosses":
        return FoldLosses(*(getattr(self, field.name)[chosen] for field in fields(self)))


class CandidateScore(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A formula at one strength. Losses are means over rows, before any square root."""

    formula: Formula
    strength: Strength
    train: float = math.nan
    loss: float = math.nan
    error: float = math.nan  # the standard error of `loss`
    effective_df: float = math.nan
    by_split: Vector = msgspec.field(default_factory=lambda: np.empty(0))
    stage: int | None = None  # if it is one of the automatic model

    @property
    def failed(self) -> bool:
        return not self.loss < np.inf

    @property
    def has_detail(self) -> bool:
        return self.stage == DETAIL

    def gain_over(self, other: "CandidateScore") -> tuple[float, float] | None:
        """The loss that it saves in the average split, and the standard error of that."""
        if not len(self.by_split) == len(other.by_split) > 1:
            return None
        saved = other.by_split - self.by_split
        return float(saved.mean()), float(saved.std(ddof=1)) / math.sqrt(len(saved))


@np.errstate(all="ignore")
def trials(
    formula: Formula, strengths: Sequence[Strength], outcome: FoldLosses, stage: int | None = None
) -> list[CandidateScore]:
    """By strength. Losses pool all held-out rows; they are not means over folds."""
    filled = outcome.held_weight > 0
    held, rows = outcome.held[filled], outcome.held_rows[filled, None]
    # A precise row adds no more loss than another, so folds are compared by their rows.
    weights = rows * (outcome.held_weight.sum() / rows.sum())
    loss, by_split = held.sum(axis=0) / weights.sum(), held / weights
    variance = (weights * np.square(by_split - loss)).sum(axis=0) / weights.sum()
    error = np.sqrt(variance / (len(held) - 1))
    train = outcome.train.sum(axis=0) / outcome.train_weight.sum()
    table = np.array([train, loss, error, outcome.effective_df.mean(axis=0)]).T.tolist()
    return [
        CandidateScore(formula, strengths[k], a, b, c, d, by_split[:, k], stage)
        for k, (a, b, c, d) in enumerate(table)
    ]


def ending_at(
    score: CandidateScore, points: Mapping[int, CandidateScore]
) -> list[tuple[int, float, float]]:
    """A learning curve with the shape of one split's `points`, by rows, and the height of all."""
    last = points[max(points)]
    train, held = score.train / (last.train or 1), score.loss / (last.loss or 1)
    return [(n, points[n].train * train, points[n].loss * held) for n in sorted(points)]


def choose(tried: Sequence[CandidateScore], rule: str, floor: float) -> CandidateScore | None:
    """The simplest of those as good as the best. Losses below `floor` are rounding."""
    fitted = [trial for trial in tried if not trial.failed]
    if not fitted:
        return None
    best = min(fitted, key=lambda trial: trial.loss)
    allowed = max(best.loss * (1 + 1e-10), floor)
    if rule == "one-se" and best.error > 0:
        allowed += best.error
    good = [trial for trial in fitted if trial.loss <= allowed]
    if any(trial.strength.lasso for trial in good):
        # A smaller lasso may happen to keep fewer terms, but the larger one is the simpler.
        rising = sorted(good, key=lambda trial: trial.strength.lasso)
        good = list({(id(trial.formula), trial.strength.ridge): trial for trial in rising}.values())
    return min(good, key=lambda trial: round(trial.effective_df, 6))
