"""Whether more rows or a richer model would help. Noise is not bias: only a model that does
better shows that something was missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leastwise.design.profile import Profile
from leastwise.formula.syntax import Name, Node, column_names, unparse
from leastwise.formula.terms import Formula
from leastwise.inference.selection import Diagnosis
from leastwise.selection.folds import Folds
from leastwise.selection.menu import sized
from leastwise.selection.scores import CandidateScore

# Shares of the mean loss: a tenth is 5% of an RMSE.
_CLEAR_GAIN, _WIDE_GAP = 0.1, 0.15
_MOST_CROSSED = 10


@dataclass(frozen=True, slots=True)
class Rival:
    formula: Formula
    change: str  # as advice


@dataclass(frozen=True, slots=True, eq=False)
class Challenge:
    """The best richer model and the winner, on the same rows."""

    rival: Rival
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


def rivals(
    winner: Formula, inputs: Sequence[Node], profile: Profile, n_rows: int, most_columns: int
) -> list[Rival]:
    """The winner with curves added for the inputs, then with their products too."""
    numeric = [node for node in inputs if unparse(node) in profile.needs.sampled]
    distinct = {node: len(np.unique(profile.sampled(unparse(node))[0])) for node in numeric}
    inputs = [node for node in inputs if distinct.get(node, 2) > 1]
    room = min(most_columns, n_rows / 3)

    def curves(df: int) -> list[tuple[Node, ...]]:
        sizes = {node: min(df, distinct.get(node, 2) - 1) for node in inputs}
        return [(sized("spline", node, k) if k > 1 else node,) for node, k in sizes.items()]

    def added(terms: Sequence[tuple[Node, ...]], change: str) -> Rival:
        ordered = sorted(dict.fromkeys([*winner.terms, *terms]), key=len)
        return Rival(winner.with_terms(ordered), change)

    names = [name for node in numeric for name in column_names(node)]
    example = f"auto({unparse(Name(names[0])) if len(names) == 1 else '.'})"
    sizes = [df for df in (3, 6, 12, 30) if df * len(numeric) <= room][-2:] if numeric else []
    found = [added(curves(df), f"curves, as with {example}") for df in sizes]
    if not winner.intercept:
        found.append(added([], "an intercept"))
    if 1 < len(inputs) <= _MOST_CROSSED and math.comb(len(inputs), 2) <= room:
        terms = [*curves(1), *curves(min(sizes, default=1)), *combinations(inputs, 2)]
        crossed = " * ".join(map(unparse, inputs)) if len(inputs) == 2 else "(a + b + c)^2"
        found.append(added(terms, f"interactions, as with {crossed}"))
    return found


def diagnose(
    winner: CandidateScore,
    challenge: Challenge | None,
    floor: float,
    root: bool,
    folds: Folds,
    tried: Sequence[CandidateScore],
) -> Diagnosis:
    """`root` says that losses are reported as square roots."""
    unit = "rows" if folds.group is None else f'"{folds.group}" groups'

    def percent(share: float) -> str:
        return f"{1 - math.sqrt(1 - share) if root else share:.0%}"

    if winner.loss <= floor:
        return Diagnosis(
            "balanced", "The fit is exact, so neither more rows nor more terms can help."
        )
    gap = max(1 - _limit(winner) / winner.loss, 0)
    gain = 0.0 if challenge is None else challenge.gain
    if challenge is not None and gain >= max(_CLEAR_GAIN, gap):
        saved = 1 - challenge.richer.loss / challenge.winner.loss
        return Diagnosis(
            "high-bias",
            f"The model is too simple: a richer one has {percent(saved)} less validation error. "
            f"More {unit} will not close that gap. Add {challenge.rival.change}.",
        )
    if gap >= _WIDE_GAP:
        remedy = ", use fewer terms, or use a larger ridge penalty."
        if any(t.effective_df < winner.effective_df - 0.5 and t.loss > winner.loss for t in tried):
            remedy = ": the simpler candidates did worse."
        drift = " Or the relation changes with time: try the recent rows alone."
        return Diagnosis(
            "high-variance",
            f"The model follows the noise of its own rows: its error there is "
            f"{percent(1 - winner.train / winner.loss)} below that on new ones. "
            f"Collect more {unit}{remedy}{drift if folds.time else ''}",
        )
    richer = (
        "no richer model could be tried"
        if challenge is None
        else "a richer model does not do clearly better"
    )
    close, more = ("close", "little") if gap < _WIDE_GAP * 2 / 3 else ("not far apart", "a little")
    return Diagnosis(
        "balanced",
        f"Training and validation errors are {close}, and {richer}. More {unit} would help {more}; "
        "to do better, look for new inputs.",
    )


def _limit(trial: CandidateScore) -> float:
    """Where the training and validation losses would meet, given endless rows."""
    return math.sqrt(trial.train * trial.loss)
