"""Whether more rows or a richer model would help. Noise is not bias: only a model that does
better shows that something was missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leastwise.inference.selection import Diagnosis
from leastwise.selection.folds import Folds
from leastwise.selection.scoring.scores import CandidateScore

# Shares of the mean loss: a tenth is 5% of an RMSE.
_CLEAR_GAIN, _WIDE_GAP = 0.1, 0.15
# Of the validation loss, for a doubling of the rows: a learning curve that falls, and a flat one.
_FALLING, _FLAT = 0.1, 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Challenge:
    """The best richer model and the winner, on the same rows."""

    remedy: str  # a sentence, for when the richer model wins
    kinds: str  # of terms that were tried
    richer: CandidateScore
    winner: CandidateScore

    @property
    def gain(self) -> float:
        """The share of the loss that the richer model saves, beyond what more rows would."""
        differences = self.winner.by_split - self.richer.by_split
        if len(differences) > 1:
            unsure = float(differences.std(ddof=1)) / math.sqrt(len(differences))
            if differences.mean() < 2 * unsure:
                return 0.0
        return 1 - self.richer.loss / _limit(self.winner) if _limit(self.winner) else 0.0


def diagnose(
    winner: CandidateScore,
    challenge: Challenge | None,
    curve: Sequence[tuple[int, float, float]],
    floor: float,
    root: bool,
    folds: Folds,
    tried: Sequence[CandidateScore],
) -> Diagnosis:
    """The verdict. `curve` has rows, training loss and validation loss.

    `root` says that losses are reported as square roots.
    """
    unit = "rows" if folds.group is None else f'"{folds.group}" groups'

    def percent(share: float) -> str:
        return f"{1 - math.sqrt(1 - share) if root else share:.0%}"

    if winner.loss <= floor:
        return Diagnosis(
            "balanced", "The fit is exact, so neither more rows nor more terms can help."
        )
    gap = max(1 - _limit(winner) / winner.loss, 0)
    gain, fall = 0.0 if challenge is None else challenge.gain, _last_fall(curve)
    if challenge is not None and gain >= max(_CLEAR_GAIN, gap):
        saved = 1 - challenge.richer.loss / challenge.winner.loss
        return Diagnosis(
            "high-bias",
            f"The model is too simple: a richer one has {percent(saved)} less validation error. "
            f"More {unit} {'alone ' if fall >= _FALLING else ''}will not close that gap. "
            f"{challenge.remedy}",
        )
    if gap >= _WIDE_GAP:
        remedy = f"Collect more {unit}, use fewer terms, or use a larger ridge penalty."
        if any(t.effective_df < winner.effective_df - 0.5 and t.loss > winner.loss for t in tried):
            remedy = f"Collect more {unit}: the simpler candidates did worse."
        if fall < _FLAT:
            remedy += " But the learning curve has been flat, so it may take many more."
        drift = " Or the relation changes with time: try the recent rows alone."
        return Diagnosis(
            "high-variance",
            f"The model follows the noise of its own rows: its error there is "
            f"{percent(1 - winner.train / winner.loss)} below that on new ones. "
            f"{remedy}{drift if folds.time else ''}",
        )
    close, more = ("close", "little") if gap < _WIDE_GAP * 2 / 3 else ("not far apart", "a little")
    more = f"More {unit} would help {more}"
    if fall >= _FALLING:
        more = f"The learning curve still falls, so more {unit} may help"
    return Diagnosis(
        "balanced", f"Training and validation errors are {close}. {more}. {_tried(challenge)}"
    )


def _tried(challenge: Challenge | None) -> str:
    if challenge is None:
        return "No richer model could be tried."
    said = f"Adding {challenge.kinds} does not do clearly better"
    if challenge.richer is challenge.winner:
        said = f"The search has tried {challenge.kinds}"
    return f"{said}; to do better, look for new inputs."


def _last_fall(curve: Sequence[tuple[int, float, float]]) -> float:
    """The share of the validation loss that the last doubling of the rows saved, about."""
    earlier = [point for point in curve if 2 * point[0] <= curve[-1][0]]
    if not earlier or not earlier[-1][2]:
        return math.nan
    (before, _, then), (after, _, now) = earlier[-1], curve[-1]
    return float(1 - (now / then) ** (1 / math.log2(after / before)))


def _limit(trial: CandidateScore) -> float:
    """Where the training and validation losses would meet, given endless rows."""
    return math.sqrt(trial.train * trial.loss)
