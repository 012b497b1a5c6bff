"""The winner's error on rows unlike its own: after the last date, or of a level never seen."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError
from leastwise.formula.syntax import quote
from leastwise.inference.selection import Beyond
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Vector
from leastwise.selection.account.held_out import HeldOut
from leastwise.selection.assign import TEST, TIERS, Draw, Scheme
from leastwise.selection.contest import Contest
from leastwise.selection.folds import Folds
from leastwise.selection.plan import Plan, Planner
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.search import CrossValidation
from leastwise.selection.times import clocks

_MANY_LEVELS, _MOST_CATEGORIES, _MOST_CLOCKS = 10, 5, 2
_LEVEL_FOLDS, _TIME_FOLDS = 3, 4


def errors_beyond(
    contest: Contest, best: CandidateScore, fitted: Fitted, rows: Rows, folds: Folds
) -> Iterator[Beyond]:
    """Each from refits of the winner, judged on a sample of `rows`. The losses are plain means.

    Nothing for a column that the user's own folds follow, or where no refit can be made.
    """
    cv = contest.search.cv
    for other in _other_folds(cv, fitted):
        if other.column == folds.column:
            continue
        with suppress(DataError, FitError):
            plan = _replanned(cv, other)
            placed = plan.assigner.scheme.place(rows, Draw(0 * rows.indices, 1, 0))[0]
            refolded = replace(rows, cells=placed * TIERS)
            found = HeldOut.of_refits(contest, best, plan, refolded)
            if (loss := found.mean_loss(contest.search, plan.splits)) is not None:
                if other.time:
                    # The errors of a growing series grow with it.
                    loss = max(loss, found.mean_loss(contest.search, plan.splits[-1:]) or 0)
                spreads = found.spreads(cv.family, fitted, other.time)
                yield Beyond(
                    str(other.column), "later" if other.time else "new-level", loss, spreads
                )


def _other_folds(cv: CrossValidation, fitted: Fitted) -> Iterator[Folds]:
    profile, types = cv.data.profile, cv.data.types
    times = (n for n in clocks(fitted.predictors, types) if quote(n) in profile.needs.sampled)
    yield from [Folds(_TIME_FOLDS, time=name) for name in times][:_MOST_CLOCKS]
    sizes = {
        category.name: len(category.levels)
        for category in fitted.design.categories
        if category.takes_new_levels and category.name in fitted.predictors
    }
    many = (n for n in sorted(sizes, key=lambda n: -sizes[n]) if sizes[n] >= _MANY_LEVELS)
    yield from [Folds(_LEVEL_FOLDS, group=name) for name in many][:_MOST_CATEGORIES]


def _replanned(cv: CrossValidation, folds: Folds) -> Plan:
    """Other folds of the same rows."""
    levels = None
    if folds.group is not None:
        levels = cv.data.resolver().category(Categorical(quote(folds.group)))
    planner = Planner(folds, 0.0, cv.data.profile, levels, cv.plan.assigner.strata, False)
    plan = planner.plan(cv.plan.whole, cv.plan.assigner.starts)
    scheme = _Untested(plan.assigner.scheme, cv.plan.assigner.scheme)
    return replace(plan, assigner=replace(plan.assigner, scheme=scheme, seed=cv.plan.assigner.seed))


@dataclass(frozen=True, slots=True, eq=False)
class _Untested:
    """A scheme that leaves the test rows of an earlier one alone."""

    scheme: Scheme
    earlier: Scheme

    def place(self, rows: Rows, draw: Draw) -> tuple[Indices, Vector]:
        folds, shares = self.scheme.place(rows, draw)
        folds[self.earlier.place(rows, draw)[0] == TEST] = TEST
        return folds, shares
