"""The regressions that the series search tries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.design.expression import evaluate
from leastwise.formula.lags import LagColumns
from leastwise.formula.syntax import Name, Node, column_names, quote
from leastwise.formula.terms import read_formula
from leastwise.notes import counted
from leastwise.numeric import Matrix
from leastwise.selection.series.seasons import Cycle

# Without a season, the recent growth is taken over so many periods.
_GROWTH_PERIODS = 6
_SCALES = {"": "", "sqrt": "roots", "log": "logs"}


@dataclass(frozen=True, slots=True)
class Recipe:
    """A regression of a series on its past and its clock. In its texts, {z} is the series."""

    change: int  # the terms predict the change over so many periods; with 0, the value itself
    lags: Sequence[int]  # of that
    growth: Sequence[int] = ()  # the latest changes over so many periods: a damped trend
    intercept: bool = False  # among changes, a drift
    trend: bool = False
    cycles: Sequence[Cycle] = ()

    def formula(self, response: str, scale: str, time: str) -> str:
        """As `fit` takes it. `scale` is "log", "sqrt" or empty."""
        z = f"{scale}({quote(response)})" if scale else quote(response)
        calendar = [quote(time)] * self.trend + [cycle.terms for cycle in self.cycles]
        terms = ["0"] * (not self.intercept) + calendar + [self._past.format(z=z)]
        return f"{z} ~ {' + '.join(terms)}"

    def description(self, scale: str) -> str:
        """What it has, in words."""
        kinds = {0: "", 1: "changes"}
        parts = [
            _SCALES[scale],
            kinds.get(self.change, "seasonal changes"),
            "trend" * (self.trend or (self.intercept and self.change > 0)),
            "damped trend" * bool(self.growth and not self.intercept),
            *(f"cycle of {cycle.length}" for cycle in self.cycles),
            counted(len(self.lags) + len(self.growth), "lag"),
        ]
        return ", ".join(filter(None, parts))

    @property
    def size(self) -> int:
        """How many coefficients it has."""
        waves = sum(cycle.columns.shape[1] for cycle in self.cycles)
        return self.intercept + self.trend + waves + len(self.lags) + len(self.growth)

    @property
    def weights(self) -> Matrix:
        """By steps back: what each lagged term takes of the series, and last the offset."""
        return _weights(self._past.format(z="z"))

    @property
    def _past(self) -> str:
        changed = {0: "{z}", 1: "diff({z})"}.get(self.change, f"diff({{z}}, {self.change})")
        in_a_row = sum(k == place for place, k in enumerate(self.lags, 1))
        terms = [f"lags({changed}, {in_a_row})"]
        terms += [f"lag({changed}, {k})" for k in self.lags[in_a_row:]]
        terms += [f"lag(diff({{z}}, {k}), 1)" for k in self.growth]
        return " + ".join(terms + [f"offset(lag({{z}}, {self.change}))"] * bool(self.change))


def recipes(season: Cycle | None, longer: Cycle | None, is_panel: bool) -> Iterator[Recipe]:
    """A panel's units have levels of their own, so there only changes are modelled."""
    few, m = [(1,), (1, 2, 3)], season.length if season else _GROWTH_PERIODS
    with_season = tuple(sorted({1, 2, 3, m, m + 1}))
    growths = [(), (m,)] + [(m // 2, m)] * (m > 5)
    calendars: list[tuple[Cycle, ...]] = [()]
    calendars += [(season,)] if season else []
    calendars += [(*calendars[-1], longer)] if longer else []
    for cycles in calendars:
        for lags in [*few, with_season] if cycles else few:
            for trend in () if is_panel else (False, True):
                yield Recipe(0, lags, (), True, trend, cycles)
            # Where the lags reach back so far anyway, the growth would repeat them.
            for growth in (g for g in growths if not g or not {*range(1, g[0] + 1)} <= {*lags}):
                yield Recipe(1, lags, growth, False, False, cycles)
                yield Recipe(1, lags, growth, True, False, cycles)
    for lags in (
        [*few, with_season, tuple(sorted({*with_season, 2 * m, 2 * m + 1}))] if season else ()
    ):
        yield Recipe(m, lags)
        yield Recipe(m, lags, intercept=True)


@lru_cache(maxsize=256)
def _weights(terms: str) -> Matrix:
    formula = read_formula(f"z ~ {terms}", str, ())
    nodes: list[Node] = [*formula.factors, *formula.offsets]
    lags = LagColumns.of(name for node in nodes for name in column_names(node))

    def unit(name: str) -> Matrix:
        return np.asarray(np.arange(lags.depth + 1) == lags.sources[name][1], float)

    columns = [evaluate(lags.expressions[n.name], unit) for n in nodes if isinstance(n, Name)]
    return np.column_stack(columns + [np.zeros(lags.depth + 1)] * (not formula.offsets))
