"""What the automatic model makes of each column: a number, a category, or nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.data.contacts import contact_kind
from leastwise.design.categorical import LevelCounts, count_levels
from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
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
from leastwise.selection.times import name_words
from leastwise.summary.sums import Sums

KNOTS, PAIR_KNOTS = 24, 6  # what smooth() has by default along ranks
_GLANCED_ROWS = 50_000
# Text is no category if this share of its values, and at least so many, occur just once.
_SINGLE_SHARE, _LEAST_SINGLES = 0.95, 10
_FREE_TEXT_WORDS = 3
_CODE_WORDS = frozenset({"id", "uid", "pid", "key", "zip", "zipcode", "postcode"})
# A whole number under one of these names alone says whose row it is.
UNIT_WORDS = frozenset(
    {"user", "subject", "subj", "participant", "patient", "person", "speaker", "customer"}
    | {"client", "animal", "hospital", "site", "device", "firm", "company", "store"}
)
_COUNTER_WORDS = frozenset(
    {"", "index", "idx", "no", "nr", "num", "number", "code", "obs", "order", "record", "row"}
    | {"rownames", "rowid", "serial", "case", "unnamed"}
)
_CALENDAR_PARTS = {"date": ("month", "weekday"), "datetime": ("month", "weekday", "hour")}


@dataclass(frozen=True, slots=True)
class Input:
    """An expression whose effect is a curve or, if it has `levels`, one for each of them."""

    node: Node
    size: int  # distinct values
    levels: bool

    def term(self, knots: int = KNOTS) -> Node:
        """Its own effect."""
        if self.levels:
            return Call("shrunk", (self.node,))
        keywords = (("k", Number(float(knots))),) if knots < min(KNOTS, self.size) else ()
        return Call("smooth", (Call("rank", (self.node,)),), keywords)

    def plain(self, data: PreparedData) -> Node:
        """As a term without a penalty."""
        is_number = not isinstance(data.factors[self.node], Categorical)
        return Call("factor", (self.node,)) if self.levels and is_number else self.node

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
                grouping = (
                    children(node)[0] if is_call(node, "factor", "shrunk", ABSORBED) else node
                )
                inputs.append(Input(grouping, len(counts), True))
        elif (size := len(np.unique(data.profile.sampled(unparse(node))[0]))) > 1:
            inputs.append(Input(node, size, False))
        else:
            reasons[names[0]] = "constant"
    used = {name for found in inputs for name in column_names(found.node)}
    return inputs, {name: reason for name, reason in reasons.items() if name not in used}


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
        known, words = rows.column(name)[~rows.gaps(name)], name_words(name) or [""]
        distinct = len(np.unique(known))
        is_code = words[-1] in _CODE_WORDS or words[-2:] in (["zip", "code"], ["post", "code"])
        is_code |= words[0] in UNIT_WORDS and words[1:] in ([], ["no"], ["nr"], ["number"])
        if name in rows.kinds or (known % 1).any():
            continue
        if distinct == len(known) >= _LEAST_SINGLES and (is_code or words[-1] in _COUNTER_WORDS):
            reasons[name] = "an id"
        elif is_code or (distinct == 1 and len(known) < rows.size):
            # With one value, all that can matter is whether it is there.
            codes.add(name)
    return Sums((reasons, codes))


def _not_a_category(counts: LevelCounts) -> str:
    singles = [str(level) for level, count in counts.items() if count == 1]
    if len(singles) < max(_LEAST_SINGLES, _SINGLE_SHARE * len(counts)):
        return ""
    words = np.mean([len(text.split()) for text in singles[:1_000]])
    return "free text" if words > _FREE_TEXT_WORDS else "an id"
