"""Spikes: single values, such as mistyped ones, that a series jumps to and straight back from.

A jump that lasts is a new level, and stays. Of a jump to the last value, nobody can tell which
it is.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block
from leastwise.design.series.clock import Clock
from leastwise.design.series.timeline import RowIndex, period_text
from leastwise.notes import Note, listing
from leastwise.numeric import Indices, Mask, Vector

MOST_PERIODS = 3_000  # of a unit, that the search and its forecasts hold in memory
# A jump is so many times the largest ordinary surprise; more if few changes show what that is.
_JUMP, _FEW_CHANGES = 4.0, 12
# All surprises are ordinary but the two of a spike, and two more for each so many changes.
_CHANGES_PER_SPIKE, _MOST_SPIKES = 40, 10
# Even in an exact series, a surprise of this share of a small change is ordinary.
_LEAST_SURPRISE = 0.25
# An event surprises by so many times the upper quartile: about six deviations of the noise.
_EVENT, _MOST_VALUES = 3.5, 20


@dataclass(frozen=True, slots=True, eq=False)
class Spikes:
    """The values of one column, by their `period_text`."""

    column: str
    clock: Clock
    group: str | None
    sure: Mapping[str, float]
    last: Mapping[str, float]  # each ends its unit, so it may be a new level
    # The times, and not the values, of periods that had a spike both one and two years before.
    due: Mapping[str, float]

    @classmethod
    def of(
        cls, column: str, clock: Clock, group: str | None, season: int, block: Block
    ) -> "Spikes":
        """Each unit is judged by itself."""
        index, values = RowIndex(block, clock, group), np.asarray(block.numbers[column], float)
        sure, last, due = dict[str, float](), dict[str, float](), dict[str, float]()
        for own in _by_unit(index, values):
            rows = own[_is_spike(index.ticks[own], values[own], season)]
            for row in rows.tolist():
                found = last if row == own[-1] else sure
                found[period_text(block, clock, group, row)] = float(values[row])
            for time in _next_yearly(block.numbers[clock.column][rows], clock):
                due[period_text(block, clock, group, rows[0], time)] = time
        return cls(column, clock, group, sure, last, due)

    def among(self, block: Block, spikes: Mapping[str, float], column: str = "") -> Mask:
        """Which of a block's rows hold one of some spikes. Their numbers may be of a `column`."""
        found = np.isin(block.numbers[column or self.column], list(spikes.values()))
        for row in np.flatnonzero(found).tolist():
            found[row] = period_text(block, self.clock, self.group, row) in spikes
        return found

    def without(self, periods: Collection[str]) -> "Spikes":
        """The others."""
        sure = {period: value for period, value in self.sure.items() if period not in periods}
        last = {period: value for period, value in self.last.items() if period not in periods}
        return replace(self, sure=sure, last=last)

    def events(self, inputs: Collection[str], season: int, block: Block) -> dict[str, set[str]]:
        """The inputs that mostly move the series far when they take or leave one of their values.

        Each has the periods of the spikes that it explains.
        """
        index, values = RowIndex(block, self.clock, self.group), block.numbers[self.column]
        steps, is_far = [np.empty((0, 2), np.intp)], [np.empty(0, bool)]
        for own in (own for own in _by_unit(index, values) if len(own) > 1):
            steps.append(np.column_stack([own[:-1], own[1:]]))
            is_far.append(_is_far(index.ticks[own] % season, np.asarray(values[own], float)))
        pairs, far = np.concatenate(steps), np.concatenate(is_far)
        is_spike, found = self.among(block, {**self.sure, **self.last}), dict[str, set[str]]()
        for name in inputs if far.any() else ():
            for has_value in _common_values(block, name):
                turns = has_value[pairs[:, 0]] != has_value[pairs[:, 1]]
                if far[turns].sum() > max(turns.sum() / 2, 1):
                    # The rarer state is the event.
                    is_event = has_value == (has_value.mean() < 0.5)
                    rows = np.flatnonzero(is_spike & is_event).tolist()
                    periods = (period_text(block, self.clock, self.group, row) for row in rows)
                    found.setdefault(name, set()).update(periods)
        return found

    def blanked(self, block: Block) -> Block:
        """With gaps in place of them all."""
        is_spike = self.among(block, {**self.sure, **self.last})
        values = np.where(is_spike, np.nan, block.numbers[self.column])
        return replace(block, numbers={**block.numbers, self.column: values}, matrix=None)

    def notes(self) -> Iterator[Note]:
        """One on those that are sure, and one on those that are last."""
        if self.sure:
            message = (
                f'Took "{self.column}" for missing at {_listed(self.sure)}: the series jumps '
                "there, far more than it ever moves, and does not stay. Intervals do not allow "
                "for another such spike."
            )
            yield Note("spikes", message, (self.column,))
        if self.last:
            message = f"No forecast can start where {self.doubt}".replace("\n", " ")
            yield Note("spikes", message, (self.column,))

    @property
    def holiday(self) -> Note:
        """On the periods ahead that are `due`."""
        message = (
            f'There is no forecast for a day on which "{self.column}" had a spike in both of the '
            "last two years. Add a column that marks such days, and select again."
        )
        return Note("spikes", message, (self.column,))

    @property
    def doubt(self) -> str:
        """The error for those that are last."""
        return (
            f'"{self.column}" ends with a jump, at {_listed(self.last)}, which may be a mistake '
            "or a new level.\nCorrect that value or leave it empty. If it is right, add the next "
            "period, or use fit with a formula, which takes every value as it is."
        )


def _by_unit(index: RowIndex, values: Vector) -> list[Indices]:
    """The rows that have a value, in order."""
    rows = index.in_order[~np.isnan(values[index.in_order])]
    return np.split(rows, np.flatnonzero(np.diff(index.units[rows])) + 1)


def _next_yearly(times: Vector, clock: Clock) -> Iterator[float]:
    """The third of each series of times that are a year apart, by the date or by 52 weeks."""
    if clock.kind not in ("date", "datetime") or len(times) < 2:
        return
    per_day = clock.per_day

    def anniversary(times: Vector) -> Vector:
        months = (times // per_day).astype("M8[D]").astype("M8[M]")
        days = (months + 12).astype("M8[D]") - months.astype("M8[D]")
        return np.asarray(times + per_day * days.astype(float))

    for later in (anniversary, lambda times: times + 364 * per_day):
        yield from later(np.intersect1d(later(times), times)).tolist()


def _is_far(places: Indices, values: Vector) -> Mask:
    """Which changes are far from the median one at their place in the season, in logs too."""
    changes = np.diff([values, np.log(values)] if values.min() > 0 else [values])
    for place in np.unique(places[1:]):
        own = places[1:] == place
        changes[:, own] -= np.median(changes[:, own], axis=1, keepdims=True)
    usual = np.quantile(abs(changes), 0.75, axis=1, keepdims=True)
    return np.asarray((abs(changes) > _EVENT * usual).all(axis=0))


def _common_values(block: Block, name: str) -> Iterator[Mask]:
    """The rows of each of a column's commonest values. Of very many, a lone one is no kind."""
    cells = block.labels[name].codes if name in block.labels else block.numbers[name]
    _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    least = 1 if len(counts) <= _MOST_VALUES else 2
    return (codes == k for k in np.argsort(-counts)[:_MOST_VALUES] if counts[k] >= least)


def _listed(spikes: Mapping[str, float]) -> str:
    return listing([f"{period} ({value:.6g})" for period, value in spikes.items()])


def spliced(values: Vector, season: int) -> Vector:
    """One unit's values by period, with those before each jump moved to the level after it."""
    ticks, moved = np.flatnonzero(~np.isnan(values)), values.copy()
    jumps = np.diff(values[ticks]) * (abs(_jumps(ticks, values[ticks], season)) > 1)
    moved[ticks[:-1]] += jumps[::-1].cumsum()[::-1]
    return moved


def _is_spike(ticks: Indices, values: Vector, season: int) -> Mask:
    """For one unit's values, in order. The first and the last need only one jump."""
    if len(values) < 3:
        return np.zeros(len(values), bool)
    jumps = _jumps(ticks, values, season)
    into, out = abs(jumps[:-1]), abs(jumps[1:])
    turns_back = (jumps[:-1] * jumps[1:] < 0) & (into < 2 * out) & (out < 2 * into)
    within = turns_back & (np.maximum(into, out) > 1)
    return np.array([into[0] > 1 and not within[0], *within, out[-1] > 1 and not within[-1]])


def _jumps(ticks: Indices, values: Vector, season: int) -> Vector:
    """How surprising each change is, with its sign. Beyond ±1 it is a jump."""
    moves = ~np.isclose(values[:-1], values[1:], rtol=1e-14, atol=0)
    if moves.sum() < 3:
        return np.zeros(len(moves))
    found = _surprises(ticks, values, moves, season)
    if values.min() > 0:
        # Growth makes late changes large, and a value that is far too small shows only in logs.
        in_logs = _surprises(ticks, np.log(values), moves, season)
        found = np.sign(found) * np.sqrt(abs(found * in_logs))
    return np.asarray(found / (_JUMP * (1 + (_FEW_CHANGES / moves.sum()) ** 2)))


def _surprises(ticks: Indices, values: Vector, moves: Mask, season: int) -> Vector:
    """How far each change is from the likeliest one, in units of the largest ordinary surprise.

    The likely changes are the usual one, and those one or two seasons before or after it. Only
    the `moves` tell what is ordinary, or each event of a series that mostly rests would be a spike.
    """
    changes, steps = np.diff(values), np.diff(ticks)
    others = np.interp(ticks + season * np.c_[[-2, -1, 1, 2]], ticks, values, np.nan, np.nan)
    misses = changes - np.vstack([np.median(changes / steps) * steps, np.diff(others)])
    least = np.choose(np.nanargmin(abs(misses), axis=0), misses) / np.sqrt(steps)
    n_spikes = min(1 + moves.sum() // _CHANGES_PER_SPIKE, _MOST_SPIKES)
    ordinary = np.sort(abs(least[moves]))[-1 - 2 * n_spikes]
    small = np.quantile(abs(changes[moves]), 0.25, method="lower")
    return np.asarray(least / max(ordinary, _LEAST_SURPRISE * small))
