"""What each factor of a formula is, once the columns' types are known."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design import expression
from leastwise.design.arguments import Arguments
from leastwise.design.bases import BASES, AnyBasis
from leastwise.design.bases.smooth import Smooth
from leastwise.design.categorical import MISSING_LEVEL, Category, Level, LevelCounts, Role
from leastwise.design.conditions import typed
from leastwise.design.profile import ProfileRequest
from leastwise.errors import FormulaError
from leastwise.formula.hints import BAR_NOTATIONS
from leastwise.formula.parse import names_in, parse_expression
from leastwise.formula.syntax import (
    BY,
    Call,
    Chain,
    Name,
    Node,
    Number,
    column_names,
    crossed,
    is_call,
    is_condition,
    label,
    unparse,
)
from leastwise.formula.terms import random_effects
from leastwise.notes import listing

# Expressions with their exponents, sorted.
Powers: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class Numeric:
    """Products of powers, by name: x, log(x), I(x^2), poly(a, b, 2)."""

    columns: tuple[tuple[str, Powers], ...]

    @property
    def needs(self) -> ProfileRequest:
        return ProfileRequest(
            tuple(dict.fromkeys(e for _, powers in self.columns for e, _ in powers))
        )


@dataclass(frozen=True, slots=True)
class Categorical:
    expression: str
    reference: Level | None = None
    order: tuple[Level, ...] = ()
    role: Role = "plain"
    slopes: tuple["Factor", ...] = ()  # those whose effects vary with its levels
    # Of an absorbed number without factor(): fractions are more likely an instrument than levels.
    is_whole: bool = False

    @property
    def needs(self) -> ProfileRequest:
        own = ProfileRequest(levels=(self.expression,))
        return ProfileRequest.of_all([own, *(slope.needs for slope in self.slopes)])

    def category(self, found: LevelCounts, types: Mapping[str, ColumnType]) -> Category:
        """With the levels that were `found`, in the order that it asks for."""
        margins = [type_of(unparse(m), types) for m in crossed(parse_expression(self.expression))]
        if margins[1:]:
            return Category.crossing(self.expression, found, margins)
        category = Category.of(self.expression, found, margins[0])
        if self.is_whole and margins[0].kind == "number":
            _refuse_fractions(category)
        if self.order:
            category = _in_given_order(category, self.order)
        if self.reference is not None:
            category = category.in_order([category.position(self.reference)])
        return category


@dataclass(frozen=True, slots=True)
class Expanded:
    basis: type[AnyBasis]
    arguments: Arguments
    by: Categorical | None = None  # each of its levels has a copy of the columns

    @property
    def needs(self) -> ProfileRequest:
        levels = () if self.by is None else self.by.needs.levels
        return ProfileRequest(self.arguments.inputs, levels, self.arguments.inputs)


Factor: TypeAlias = Numeric | Categorical | Expanded


def interpret(node: Node, types: Mapping[str, ColumnType]) -> Factor:
    """What a factor is. One that does not suit its columns is an error."""
    match node:
        case Name(name):
            text = unparse(node)
            return Categorical(text) if types[name].is_labels else Numeric(((name, ((text, 1),)),))
        case Call("auto"):
            raise FormulaError(
                f"{unparse(node)} leaves the basis to be chosen.\nUse select in place of fit."
            )
        case Call("lag" | "lags" | "diff"):
            raise FormulaError(
                f"{unparse(node)} holds several numbers of steps to choose from.\n"
                "Give one, or compare them with select."
            )
        case Call("factor"):
            return _factor(node, types)
        case Call("shrunk", (group,)):
            return Categorical(_grouping(group, types), role="shrunk")
        case Call("absorbed", (group,)):
            is_whole = not any(is_call(margin, "factor") for margin in crossed(group))
            return Categorical(_grouping(group, types), role="absorbed", is_whole=is_whole)
        case Call("|" | "||", (_, group)):
            slopes = (interpret(f, types) for part in random_effects(node) for f in part.factors)
            return Categorical(_grouping(group, types), role="shrunk", slopes=tuple(slopes))
        case Call("month" | "weekday" | "hour"):
            check_numeric(node, types)
            return Categorical(unparse(node))
        case Call("poly"):
            arguments = Arguments(node, "poly(x, 3) or poly(a, b, 2)", "degree", [])
            _check_kinds(node, types)
            return _polynomial(arguments)
        case Call("smooth", (Name(name),)) if node.dotted and types[name].is_labels:
            return Categorical(unparse(Name(name)))
        case Call("smooth"):
            return _smooth(node, types)
        case Call(function) if function in BASES:
            basis = BASES[function]
            arguments = Arguments(node, basis.usage, basis.size_name, basis.settings)
            _check_kinds(node, types)
            return Expanded(basis, arguments)
    check_numeric(node, types)
    return Numeric(((label(node), _as_powers(node)),))


def check_numeric(node: Node, types: Mapping[str, ColumnType]) -> None:
    expression.check(node, ["factor", "poly", *BASES, "auto", "offset", "shrunk"])
    if not any(column_names(node)):
        raise FormulaError(f"{unparse(node)} holds no column.\nWrite 1 for the intercept.")
    _check_kinds(node, types)


def type_of(text: str, types: Mapping[str, ColumnType]) -> ColumnType:
    node = parse_expression(text)
    return types[node.name] if isinstance(node, Name) else ColumnType("number")


def _check_kinds(node: Node, types: Mapping[str, ColumnType]) -> None:
    typed(node, {name: types[name].kind for name in column_names(node)})


def _factor(call: Call, types: Mapping[str, ColumnType]) -> Categorical:
    usage = 'factor(x), factor(x, ref="a") or factor(x, levels=["a", "b"])'
    arguments = Arguments(call, usage, None, ["ref", "levels"])
    if len(arguments.inputs) > 1:
        arguments.fail("it takes one column")
    if not isinstance(call.args[0], Name):
        _check_kinds(call, types)
    word, order = arguments.word("ref"), arguments.levels("levels")
    if len(set(order)) < len(order):
        arguments.fail("a level is given twice")
    return Categorical(
        arguments.inputs[0], arguments.number("ref") if word is None else word, order
    )


def _refuse_fractions(category: Category) -> None:
    values = np.array(category.values)
    if len(fractions := np.flatnonzero(values % 1)):
        raise FormulaError(
            f"{category.name} holds fractions, such as {category.levels[fractions[0]]}, so it "
            f"looks like an instrument, and not like levels to absorb.\n{BAR_NOTATIONS} To absorb "
            f"it all the same, write factor({category.expression})."
        )


def _in_given_order(category: Category, order: Sequence[Level]) -> Category:
    """A listed level that no row has is passed over, as R's lm does."""
    first = []
    for level in order:
        with suppress(FormulaError):
            first.append(category.position(level))
    listed = {MISSING_LEVEL, *(category.levels[j] for j in first)}
    if unlisted := [level for level in category.levels if level not in listed]:
        raise FormulaError(
            f"{category.name} has levels that levels= does not list: {listing(unlisted)}.\n"
            "List them all, or leave their rows out with --where."
        )
    return category.in_order(first)


def _smooth(call: Call, types: Mapping[str, ColumnType]) -> Expanded:
    arguments = Arguments(call, Smooth.usage, Smooth.size_name, [BY])
    for text in arguments.inputs:
        _check_kinds(Call("smooth", (parse_expression(text),)), types)
    by = dict(call.keywords).get(BY)
    if by is None:
        return Expanded(Smooth, arguments)
    if not any(column_names(by)):
        arguments.fail("by must name a column, without quotes")
    # As with shrunk levels, a new one has no curve of its own.
    return Expanded(Smooth, arguments, Categorical(_margin(by, types), role="shrunk"))


def _grouping(node: Node, types: Mapping[str, ColumnType]) -> str:
    """The expression whose levels are shrunk or absorbed. Numbers count as levels too."""
    return ":".join(_margin(margin, types) for margin in crossed(node))


def _margin(node: Node, types: Mapping[str, ColumnType]) -> str:
    if isinstance(node, Call) and node.function == "factor":
        return _factor(node, types).expression
    if isinstance(node, Chain) and not is_condition(node):
        raise FormulaError(
            f"{unparse(node)} is not one grouping.\n"
            "Give each its own term. For h within g, write (1 | g/h)."
        )
    if not isinstance(node, Name):
        check_numeric(node, types)
    return unparse(node)


def _polynomial(arguments: Arguments) -> Numeric:
    degree = arguments.size(least=0, limit=limits.DEGREE)
    limits.BASIS_SIZE.check(math.comb(len(arguments.inputs) + degree, degree) - 1, arguments.text)
    labels = {text: label(parse_expression(text)) for text in arguments.inputs}
    columns = []
    for total in range(1, degree + 1):
        for chosen in combinations_with_replacement(arguments.inputs, total):
            powers = Counter(chosen).items()
            name = ":".join(labels[e] if k == 1 else f"{labels[e]}^{k}" for e, k in powers)
            columns.append((name, tuple(sorted(powers))))
    return Numeric(tuple(columns))


def _as_powers(node: Node) -> Powers:
    """I(x^3) and I(a * b) as products of powers, so that they are as accurate as poly()."""

    def factors(inner: Node) -> Iterator[tuple[str, int]]:
        match inner:
            case Chain(("^",), (base, Number(k))) if k in range(1, limits.DEGREE.most + 1):
                yield unparse(base), int(k)
            case Chain(operators, operands) if set(operators) == {"*"}:
                for operand in operands:
                    yield from factors(operand)
            case _:
                yield unparse(inner), 1

    if isinstance(node, Call) and node.function == "I":
        powers = multiply(tuple(factors(node.args[0])))
        if all(names_in(text) for text, _ in powers):
            return powers
    return ((unparse(node), 1),)


def multiply(powers: Powers) -> Powers:
    """With the exponents of each expression added up."""
    if len(powers) < 2:
        return powers
    total = Counter[str]()
    for text, exponent in powers:
        total[text] += exponent
    return tuple(sorted(total.items()))
