"""What the automatic model makes of each column: a number, a category, or nothing."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise import limits
from leastwise.data.contacts import contact_kind
from leastwise.design.categorical import LevelCounts, count_levels
from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.fitting.prepare import OpenData, PreparedData
from leastwise.formula.syntax import (
    Call,
    Chain,
    Name,
    Node,
    Number,
    children,
    column_names,
    is_call,
    quote,
    unparse,
)
from leastwise.formula.terms import ABSORBED
from leastwise.numeric import Vector
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.selection.names import is_named_like_a_code, is_named_like_a_counter
from leastwise.summary.sums import Sums

KNOTS, PAIR_KNOTS = 24, 6  # what smooth() has by default along ranks
_GLANCED_ROWS = 50_000
# Text is no category if this share of its values, and at least so many, occur just once.
_SINGLE_SHARE, _LEAST_SINGLES = 0.95, 10
_FREE_TEXT_WORDS = 3
# Curves get fewer knots to stay near the first count of coefficients. Past the second, categories
# are left out, the largest first; and if that is not enough there is no search.
_USUAL_COEFFICIENTS, _MOST_COEFFICIENTS = 700, 2_000
_ROWS_PER_KNOT, _LEAST_KNOTS, _MANY_LEVELS = 4, 4, 100
_ONE_BEND = 3  # knots
LEAST_ROWS = 15
_CALENDAR_PARTS = {"date": ("month", "weekday"), "datetime": ("month", "weekday", "hour")}


@dataclass(frozen=True, slots=True)
class Input:
    """An expression whose effect is a curve or, if it has `levels`, one for each of them."""

    node: Node
    size: int  # distinct values
    levels: bool
    most_knots: int = KNOTS

    def term(self, knots: int = KNOTS) -> Node:
        """Its own effect."""
        if self.levels:
            return Call("shrunk", (self.node,))
        knots = min(knots, self.most_knots)
        keywords = (("k", Number(float(knots))),) if knots < min(KNOTS, self.size) else ()
        return Call("smooth", (Call("rank", (self.node,)),), keywords)

    def plain(self, data: PreparedData) -> Node:
        """As a term without a penalty."""
        is_number = not isinstance(data.factors[self.node], Categorical)
        return Call("factor", (self.node,)) if self.levels and is_number else self.node

    def has_direction(self, named: Container[str]) -> bool:
        """Whether it is among the inputs along which the prediction must rise or fall."""
        is_named = any(name in named for name in column_names(self.node))
        return is_named or (EVERY_NUMBER in named and not self.levels)

    @property
    def pair_size(self) -> int:
        """Its columns in a pair."""
        return self.size if self.levels else min(self.size, PAIR_KNOTS)


def pair_term(first: Input, second: Input) -> Node:
    """The effect that two inputs have together, beyond their own."""
    if first.levels and second.levels:
        return Call("shrunk", (Chain((":",), (first.node, second.node)),))
    if first.levels:
        first, second = second, first
    along = Call("rank", (first.node,))
    if second.levels:
        return Call("smooth", (along,), (("by", second.node), ("k", Number(float(PAIR_KNOTS)))))
    return Call("smooth", (along, Call("rank", (second.node,))))


def read_columns(data: OpenData, names: Sequence[str]) -> tuple[list[Node], dict[str, str]]:
    """The expressions that these columns offer; and those that offer none, with the reason.

    It looks at the first rows alone, since the levels of an id would fill the memory.
    """
    reasons, codes = data.dataset.glance(partial(_judged, names), _GLANCED_ROWS)[0].parts
    nodes: list[Node] = []
    calendar: list[Node] = []
    for name in (name for name in names if name not in reasons):
        nodes.append(Call("factor", (Name(name),)) if name in codes else Name(name))
        parts = _CALENDAR_PARTS.get(data.types[name].kind, ())
        calendar += [Call(part, (Name(name),)) for part in parts]
    return [*nodes, *calendar], reasons


def usable_inputs(data: PreparedData, nodes: Iterable[Node]) -> tuple[list[Input], dict[str, str]]:
    """Those that vary; and the columns of the others, with the reason."""
    inputs, reasons, fills = [], {}, data.profile.fills
    for node in nodes:
        factor, names = data.factors[node], list(column_names(node))
        if any(name in fills and fills[name].empty for name in names):
            reasons[names[0]] = "empty"
        elif isinstance(factor, Categorical):
            counts = data.profile.levels[factor.expression]
            if len(counts) == 1 or (reason := _not_a_category(counts)):
                reasons[names[0]] = "constant" if len(counts) == 1 else reason
            else:
                is_wrapped = is_call(node, "factor", "shrunk", ABSORBED)
                inputs.append(Input(children(node)[0] if is_wrapped else node, len(counts), True))
        elif len(counted := _rows_by_value(*data.profile.sampled(unparse(node)))) > 1:
            # Only the rows that differ from the commonest tell of a curve.
            knots = 1 + int(counted.sum() - counted.max()) // _ROWS_PER_KNOT
            inputs.append(Input(node, len(counted), False, min(max(knots, _ONE_BEND), KNOTS)))
        else:
            reasons[names[0]] = "constant"
    used = {name for found in inputs for name in column_names(found.node)}
    return inputs, {name: reason for name, reason in reasons.items() if name not in used}


def _rows_by_value(values: Vector, counts: Vector) -> Vector:
    return np.asarray(np.bincount(np.unique(values, return_inverse=True)[1], counts), float)


def obeying_inputs(inputs: list[Input], named: Container[str]) -> list[Input]:
    """Without the months and weekdays of a date along which the prediction must rise or fall."""
    curved = (found for found in inputs if not found.levels and found.has_direction(named))
    held = {name for found in curved for name in column_names(found.node)}
    return [i for i in inputs if not i.levels or held.isdisjoint(column_names(i.node))]


def with_room(
    data: PreparedData, inputs: Sequence[Input]
) -> tuple[list[Input], int, dict[str, str]]:
    """The inputs that a search has room for; a curve's knots; and the other columns, with why.

    FitError if there is no room, or too little to go by.
    """
    classes, n_rows = data.class_levels, data.dataset.counts.used
    n_predictors = 1 if classes is None else len(classes.levels) - 1
    sizes = np.array([found.size for found in inputs if not found.levels])
    # The largest category costs little, for its levels are eliminated.
    categories = sorted((found for found in inputs if found.levels), key=lambda i: i.size)
    dense, crowded_out = categories[:-1], []

    def is_crowded() -> bool:
        return (2 * len(sizes) + sum(i.size for i in dense)) * n_predictors > _MOST_COEFFICIENTS

    while is_crowded() and dense and dense[-1].size >= _MANY_LEVELS:
        crowded_out.append(dense.pop())
    if is_crowded() or not inputs or n_rows < LEAST_ROWS:
        raise FitError("there are too few rows, or too many inputs, for curves and pairs.")
    room = _USUAL_COEFFICIENTS // n_predictors - sum(found.size for found in dense)
    least = min(_LEAST_KNOTS, max(_MOST_COEFFICIENTS // 2 // n_predictors // (len(sizes) or 1), 2))
    knots = min(KNOTS, max(n_rows // _ROWS_PER_KNOT, least))
    while knots > least and np.minimum(sizes, knots).sum() > room:
        knots -= 1
    # A number may have an indicator of its gaps too.
    n_dense = 1 + (np.minimum(sizes, knots) + 1).sum() + sum(found.size for found in dense)
    if categories and categories[-1].size * n_dense * n_predictors**2 > limits.SHRUNK_CELLS.most:
        crowded_out.append(categories[-1])
    reasons = {name: "too many levels" for i in crowded_out for name in column_names(i.node)}
    return [found for found in inputs if found not in crowded_out], knots, reasons


def _judged(names: Sequence[str], rows: Rows) -> Sums:
    """The reasons to leave columns out, and the numbers that are codes for categories."""
    reasons, codes = {}, set()
    for name in names:
        if name in rows.block.labels:
            counts = count_levels(rows, quote(name))
            # "." has looked for contact data too, but in fewer rows.
            texts = [level for level in counts if isinstance(level, str)]
            if reason := _not_a_category(counts) or contact_kind(name, texts):
                reasons[name] = reason
            continue
        known = rows.column(name)[~rows.gaps(name)]
        if name in rows.kinds or (known % 1).any():
            continue
        distinct = len(np.unique(known))
        if distinct == len(known) >= _LEAST_SINGLES and is_named_like_a_counter(name):
            reasons[name] = "an id"
        elif is_named_like_a_code(name) or (distinct == 1 and len(known) < rows.size):
            # With one value, all that can matter is whether it is there.
            codes.add(name)
    return Sums((reasons, codes))


def _not_a_category(counts: LevelCounts) -> str:
    singles = [str(level) for level, count in counts.items() if count == 1]
    if len(singles) < max(_LEAST_SINGLES, _SINGLE_SHARE * len(counts)):
        return ""
    words = np.mean([len(text.split()) for text in singles[:1_000]])
    return "free text" if words > _FREE_TEXT_WORDS else "an id"
