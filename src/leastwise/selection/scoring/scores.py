"""What a formula scored, and how candidates are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from leastwise.formula.terms import Formula
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.settings import Strength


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
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def of_splits(self, chosen: slice | Mask) -> "FoldLosses":
        return FoldLosses(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True, slots=True, eq=False)
class CandidateScore:
    """A formula at one strength. Losses are means over rows, before any square root."""

    formula: Formula
    strength: Strength
    train: float
    loss: float
    error: float  # the standard error of `loss`
    effective_df: float
    by_split: Vector

    @property
    def failed(self) -> bool:
        return not self.loss < np.inf


def trials(
    formula: Formula, strengths: Sequence[Strength], outcome: FoldLosses
) -> list[CandidateScore]:
    """Losses pool all held-out rows; they are not means over folds."""
    filled = outcome.held_weight > 0
    held, rows = outcome.held[filled], outcome.held_rows[filled, None]
    with np.errstate(all="ignore"):
        # A precise row adds no more loss than another, so folds are compared by their rows.
        weights = rows * (outcome.held_weight.sum() / rows.sum())
        loss, by_split = held.sum(axis=0) / weights.sum(), held / weights
        variance = (weights * np.square(by_split - loss)).sum(axis=0) / weights.sum()
        error = np.sqrt(variance / (len(held) - 1))
        train = outcome.train.sum(axis=0) / outcome.train_weight.sum()
    table = np.array([train, loss, error, outcome.effective_df.mean(axis=0)]).T.tolist()
    return [
        CandidateScore(formula, strengths[k], a, b, c, d, by_split[:, k])
        for k, (a, b, c, d) in enumerate(table)
    ]


def failed_trials(formula: Formula, strengths: Sequence[Strength]) -> list[CandidateScore]:
    nan = float("nan")
    return [CandidateScore(formula, s, nan, nan, nan, nan, np.empty(0)) for s in strengths]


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
