"""What each factor of a formula is, once the columns' types are known."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TypeAlias

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design import expression
from leastwise.design.arguments import Arguments
from leastwise.design.bases import BASES, AnyBasis
from leastwise.design.bases.smooth import Smooth
from leastwise.design.categorical import Level, Role
from leastwise.design.conditions import typed
from leastwise.design.profile import ProfileRequest
from leastwise.errors import FormulaError
from leastwise.formula.parse import parse_expression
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
        case Call("shrunk" | "absorbed" as role, (group,)):
            margins = [_grouping(margin, types) for margin in crossed(group)]
            is_whole = role == "absorbed" and not any(is_call(m, "factor") for m in crossed(group))
            return Categorical(":".join(margins), role=role, is_whole=is_whole)
        case Call("|" | "||", (_, group)):
            slopes = (interpret(f, types) for part in random_effects(node) for f in part.factors)
            margins = [_grouping(margin, types) for margin in crossed(group)]
            return Categorical(":".join(margins), role="shrunk", slopes=tuple(slopes))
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
    return Expanded(Smooth, arguments, Categorical(_grouping(by, types), role="shrunk"))


def _grouping(node: Node, types: Mapping[str, ColumnType]) -> str:
    """The expression whose levels are shrunk or absorbed. Numbers count as levels too."""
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
        if all(any(column_names(parse_expression(text))) for text, _ in powers):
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
