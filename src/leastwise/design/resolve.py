"""From a formula and a profile of its columns to a Design, with categories coded as R does."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product, repeat

import msgspec
import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.bases import BASES, AnyBasis
from leastwise.design.bases.basis import BasisInput
from leastwise.design.categorical import MISSING_LEVEL, Category, Level
from leastwise.design.design import INTERCEPT, Column, Design, Layout, Variable
from leastwise.design.factors import (
    Categorical,
    Expanded,
    Factor,
    Numeric,
    check_numeric,
    multiply,
    type_of,
)
from leastwise.design.profile import Profile
from leastwise.design.span import ColumnSpan, Monomial
from leastwise.design.terms import Term, TermKind
from leastwise.errors import FormulaError
from leastwise.formula.hints import BAR_NOTATIONS
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    RANDOM,
    Call,
    Name,
    Node,
    children,
    column_names,
    crossed,
    is_call,
    label,
    quote,
    unparse,
)
from leastwise.formula.terms import Formula, is_absorbed, random_effects
from leastwise.notes import listing

Named = tuple[str, Monomial]


class Resolver:
    """Resolves any number of formulas over one list of variables and pieces.

    So their columns can be compared, and one summary of them all serves each.
    """

    def __init__(
        self,
        factors: Mapping[Node, Factor],
        profile: Profile,
        types: Mapping[str, ColumnType],
        *,
        as_printed: bool = False,
    ) -> None:
        """With `as_printed`, a column differs from the user's by a shift and a scale alone."""
        self._as_printed = as_printed
        self._factors = factors
        self._profile = profile
        self._types = types
        self._variables: dict[Variable, int] = {}
        self._pieces: dict[Category | AnyBasis, int] = {}
        self._coded: dict[Node, list[Named]] = {}
        self._groupings: dict[Node, Category] = {}
        self._offsets: tuple[str, ...] = ()

    def columns(self, formula: Formula, *, products: bool = False) -> Layout:
        """The columns of X, with their names. `products` says that other formulas have some."""
        if formula.instruments or formula.curve:
            raise FormulaError("only fit takes instruments, or a curve with parameters.\nUse fit.")
        self._take_offsets(formula)
        named: dict[Monomial, str] = {Monomial(): INTERCEPT} if formula.intercept else {}
        grouping = sorted((t for t in formula.terms if _role(t) != "plain"), key=is_absorbed)
        plain = [term for term in formula.terms if _role(term) == "plain"]
        ordinary = replace(formula, terms=(*self._heights(formula), *plain))
        codings = list(self._codings(ordinary, [t for t in grouping if is_absorbed(t)]))
        total = sum(math.prod(map(len, coding)) for coding in codings)
        limits.COLUMNS.check(total, f"The formula, with {total:,} columns,")
        terms = []
        for factors, coding in zip(ordinary.terms, codings, strict=True):
            start = len(named)
            # As in R, the first factor varies fastest.
            for chosen in product(*coding[::-1]):
                name, monomial = _product(chosen[::-1])
                named.setdefault(monomial, name)
            # smooth(.) leaves a category as it is.
            shown = [self._as_coded(node) for node in factors]
            terms.append(term_of(shown, start, len(named)))
            for name, monomial in self._gap_indicators(factors):
                if monomial not in named:
                    terms.append(Term(name, (monomial.powers[0][0],), len(named), len(named) + 1))
                    named[monomial] = name
        layout = self._centred(named, products)
        # The random terms of one category are one term, whose levels can be eliminated together.
        by_category: dict[tuple[str, str | None], list[Node]] = {}
        for (node,) in grouping:
            by_category.setdefault((_role([node]), self._levels_of(node)), []).append(node)
        for (role, _), nodes in by_category.items():
            # One level has no variance to estimate, and cannot be told from the intercept.
            if not (formula.intercept and role == "shrunk" and self._has_one_level(nodes[0])):
                terms.append(self._add_levels(layout, nodes))
        layout.terms = tuple(terms)
        return layout

    def _heights(self, formula: Formula) -> list[tuple[Node]]:
        """A term for each by= category that has none, for each level's curve averages 0."""
        wanted: dict[str, Node] = {}
        for node in formula.factors:
            factor = self._factors[node]
            if isinstance(factor, Expanded) and factor.by is not None:
                by = parse_expression(factor.by.expression)
                is_levels = isinstance(self._factors[by], Categorical)
                wanted[factor.by.expression] = by if is_levels else Call("factor", (by,))
        for node, *others in formula.terms if wanted else ():
            if not others and isinstance(factor := self._factors[node], Categorical):
                wanted.pop(factor.expression, None)
        return list(zip(wanted.values()))

    def _as_coded(self, node: Node) -> Node:
        if is_call(node, "smooth") and isinstance(self._factors[node], Categorical):
            return children(node)[0]
        return node

    def _centred(self, named: Mapping[Monomial, str], products: bool) -> Layout:
        """The solver's columns, in which each input is shifted if that keeps the span."""
        products = products or any(sum(k for _, k in m.powers) + bool(m.parts) > 1 for m in named)
        span, columns = ColumnSpan(list(self._pieces)), Layout()
        for index, (monomial, name) in enumerate(named.items()):
            span.add(monomial, index)
            shifted: list[str] = []
            is_plain = not monomial.parts and [k for _, k in monomial.powers] == [1]
            may_shift = not self._as_printed or (is_plain and Monomial() in named)
            for text, _ in monomial.powers:
                if may_shift and all(
                    span.express(lower) for _, lower in monomial.lowered([*shifted, text])
                ):
                    shifted.append(text)
            variables = [self.variable(e, e in shifted, products) for e, _ in monomial.powers]
            numbers = [self._variables.setdefault(v, len(self._variables)) for v in variables]
            powers = tuple((v, k) for v, (_, k) in zip(numbers, monomial.powers, strict=True))
            columns[Column(powers, monomial.parts)] = name
        return columns

    def _add_levels(self, layout: Layout, nodes: Sequence[Node]) -> Term:
        """Adds the columns of a shrunk or absorbed term in bulk, for they may be very many."""
        node = nodes[0]
        factor = self._factors[node]
        assert isinstance(factor, Categorical)
        if node not in self._groupings:
            self._groupings[node] = self._piece(factor)
        category, start = self._groupings[node], len(layout)
        number = self._pieces.setdefault(category, len(self._pieces))
        margins = tuple(margin.expression for margin in category.margins or [category])
        if not all(is_call(each, "shrunk", "absorbed") for each in nodes):
            name, effects = " + ".join(map(label, nodes)), self._effects(nodes)
            self._add_slopes(layout, number, category, [e for part in effects for e in part])
            names = tuple(tuple(name for name, _ in part) for part in effects)
            return Term(name, margins, start, len(layout), "shrunk", names)
        name, first = (label(node), 0) if factor.role == "shrunk" else (category.name, 1)
        limits.COLUMNS.check(start + len(category.levels) - first, f"The formula, with {name},")
        parts = zip(zip(repeat(number), range(first, len(category.levels))))
        columns = map(tuple.__new__, repeat(Column), zip(repeat(()), parts))
        layout.update(zip(columns, [f"{name}[{v}]" for v in category.levels[first:]], strict=True))
        return Term(name, margins, start, len(layout), factor.role)

    def _effects(self, nodes: Sequence[Node]) -> list[list[Named]]:
        """Those of one category's random terms, in related sets. The intercept comes first."""
        found: list[list[Named]] = []
        parts = [part for node in nodes for part in random_effects(node)]
        for part in sorted(parts, key=lambda part: not part.intercept):
            found.append([(INTERCEPT, Monomial())] * part.intercept)
            for coding in self._codings(part, ()):
                found[-1] += [_product(chosen[::-1]) for chosen in product(*coding[::-1])]
        effects, shown = [e for part in found for e in part], " + ".join(map(label, nodes))
        limits.RANDOM_EFFECTS.check(len(effects), shown)
        if twice := [name for (name, _), count in Counter(effects).items() if count > 1]:
            raise FormulaError(
                f"{shown} gives each level {listing(twice)} twice.\nWrite (x | g) for a related "
                "intercept and slope, or (x || g) for unrelated ones."
            )
        return [part for part in found if part]

    def _add_slopes(
        self, layout: Layout, number: int, category: Category, effects: Sequence[Named]
    ) -> None:
        """Level by level. They are not shifted, for unrelated effects would change with that."""
        size = len(layout) + len(category.levels) * len(effects)
        limits.COLUMNS.check(size, f"The formula, with slopes by {category.name},")
        each, name = [], f"shrunk({category.name})"
        for effect, monomial in effects:
            variables = [(Variable(text, 0.0, 1.0), k) for text, k in monomial.powers]
            powers = [
                (self._variables.setdefault(v, len(self._variables)), k) for v, k in variables
            ]
            each.append((tuple(powers), monomial.parts, f":{effect}" * (effect != INTERCEPT)))
        for index, level in enumerate(category.levels):
            for own, parts, suffix in each:
                layout[Column(own, (*parts, (number, index)))] = f"{name}[{level}]{suffix}"

    def _has_one_level(self, node: Node) -> bool:
        return len(self._profile.levels[str(self._levels_of(node))]) == 1

    def _take_offsets(self, formula: Formula) -> None:
        for offset in formula.offsets:
            check_numeric(offset, self._types)
        offsets = tuple(map(unparse, formula.offsets))
        if offsets and self._offsets and set(offsets) != set(self._offsets):
            raise FormulaError("the formulas have different offsets.\nGive them all the same.")
        self._offsets = self._offsets or offsets

    def _gap_indicators(self, factors: Sequence[Node]) -> Iterator[Named]:
        """One for each column with filled gaps that these factors read as a number."""
        fills = self._profile.fills
        for node in factors if fills else ():
            if isinstance(self._factors[node], Categorical):
                continue
            for name in (
                name for inner in children(node) or [node] for name in column_names(inner)
            ):
                if name in fills and fills[name].gaps:
                    text = unparse(Call("missing", (Name(name),)))
                    yield f"{name}[missing]", Monomial(((text, 1),))

    def design(
        self, columns: Mapping[Column, str], outputs: Sequence[Variable], classes: Category | None
    ) -> Design:
        """With terms, if `columns` are those of one formula."""
        return Design(
            tuple(self._variables),
            tuple(self._pieces),
            tuple(columns),
            tuple(columns.values()),
            tuple(outputs),
            classes,
            self._offsets,
            columns.terms if isinstance(columns, Layout) else (),
            dict(self._profile.fills),
        )

    def variable(self, expression: str, shifted: bool, multiplied: bool = False) -> Variable:
        if expression.startswith("missing("):
            # An indicator needs no shift, and so no profile.
            return Variable(expression, 0.0, 1.0)
        low, mean, high = self._spread(expression)
        shift = mean if shifted else 0.0
        reach = max(high - shift, shift - low) or abs(shift) or 1.0
        # Scaling is exact, so it is skipped where nothing could overflow without it.
        if not multiplied and 1e-30 < reach < 1e30:
            return Variable(expression, shift, 1.0)
        exponent = math.frexp(min(reach, 1e300))[1]
        return Variable(expression, shift, math.ldexp(1.0, min(-exponent, 1000)))

    def category(self, factor: Categorical) -> Category:
        text, found = factor.expression, self._profile.levels[factor.expression]
        types = [type_of(unparse(node), self._types) for node in crossed(parse_expression(text))]
        if len(types) > 1:
            return Category.crossing(text, found, types)
        category = Category.of(text, found, types[0])
        if factor.is_whole and types[0].kind == "number":
            _refuse_fractions(category)
        if factor.order:
            category = _in_given_order(category, factor.order)
        if factor.reference is not None:
            category = category.starting_at(category.position(factor.reference))
        return category

    def _piece(self, factor: Categorical) -> Category:
        """A category of the right side."""
        category, shares = self.category(factor), ()
        read = column_names(parse_expression(factor.expression))
        if factor.role != "shrunk" and any(name in self._profile.fills for name in read):
            sizes = category.sizes(self._profile.levels[factor.expression])
            shares = tuple((sizes / sizes.sum()).tolist())
        return msgspec.structs.replace(category, role=factor.role, shares=shares)

    def _refuse_empty(self, node: Node) -> None:
        for name in column_names(node):
            if name in self._profile.fills and self._profile.fills[name].empty:
                raise FormulaError(
                    f'column "{name}" is empty in all the rows used, so nothing can fill it.\n'
                    f"Leave it out of the formula, as in y ~ . - {quote(name)}."
                )

    def _codings(
        self, formula: Formula, absorbed: Iterable[Sequence[Node]]
    ) -> Iterator[list[list[Named]]]:
        """For each term, the columns of each of its factors. Absorbed effects are margins too."""
        effects = {self._levels_of(node) for (node,) in absorbed}
        lacks_constant = not formula.intercept
        earlier: dict[Node, list[frozenset[Node]]] = {}
        for term in formula.terms:
            coding = []
            for node in term:
                columns, factor = self._columns_of(node), self._factors[node]
                if isinstance(factor, Categorical):
                    rest = [self._levels_of(other) for other in term if other != node]
                    if _has_margin(term, node, earlier):
                        # Without an intercept, the first category keeps all its levels.
                        columns, lacks_constant = columns[not lacks_constant :], False
                    elif factor.reference is not None or (len(rest) == 1 and rest[0] in effects):
                        columns = columns[1:]
                coding.append(columns)
            yield coding
            for node in term:
                earlier.setdefault(node, []).append(frozenset(term))

    def _levels_of(self, node: Node) -> str | None:
        """The expression whose levels a factor has, if it is a category."""
        factor = self._factors[node]
        return factor.expression if isinstance(factor, Categorical) else None

    def _columns_of(self, node: Node) -> list[Named]:
        if node not in self._coded:
            self._refuse_empty(node)
            factor = self._factors[node]
            if isinstance(factor, Numeric):
                self._coded[node] = [(name, Monomial(powers)) for name, powers in factor.columns]
                return self._coded[node]
            piece: Category | AnyBasis
            if isinstance(factor, Categorical):
                piece = self._piece(factor)
                name = piece.name
                names = [f"{name}[{level}]" for level in piece.levels]
            else:
                inputs = factor.arguments.inputs
                piece = factor.basis.resolve(factor.arguments, [self._input(e) for e in inputs])
                names = piece.names([label(parse_expression(text)) for text in inputs])
            number = self._pieces.setdefault(piece, len(self._pieces))
            self._coded[node] = _parts(number, names)
            if isinstance(factor, Expanded) and factor.by is not None:
                by = self._piece(factor.by)
                limits.DENSE_COLUMNS.check(len(by.levels) * len(names), label(node))
                number = self._pieces.setdefault(by, len(self._pieces))
                levels = _parts(number, [f"{by.name}[{level}]" for level in by.levels])
                self._coded[node] = [_product((c, at)) for at in levels for c in self._coded[node]]
        return self._coded[node]

    def _spread(self, expression: str) -> tuple[float, float, float]:
        texts = self._profile.needs.spreads
        # The response comes last, and is all that a plain design asks for.
        if texts[-1] == expression:
            return self._profile.spread(-1)
        return self._spreads[expression]

    @cached_property
    def _spreads(self) -> dict[str, tuple[float, float, float]]:
        return self._profile.spreads()

    def _input(self, expression: str) -> BasisInput:
        low, _, high = self._spread(expression)
        return BasisInput(
            type_of(expression, self._types).kind, low, high, *self._profile.sampled(expression)
        )


def term_of(factors: Sequence[Node], start: int, stop: int) -> Term:
    """An ordinary term, with its name and its kind."""
    kind: TermKind = "plain"
    if any(is_call(node, "smooth") for node in factors):
        kind = "smooth"
    elif any(is_call(node, "poly", *BASES) for node in factors):
        kind = "basis"
    return Term(":".join(map(label, factors)), tuple(map(unparse, factors)), start, stop, kind)


def _parts(piece: int, names: Sequence[str]) -> list[Named]:
    return [(name, Monomial((), ((piece, j),))) for j, name in enumerate(names)]


def _role(term: Sequence[Node]) -> str:
    if is_call(term[0], *RANDOM):
        return "shrunk"
    return "absorbed" if is_call(term[0], "absorbed") else "plain"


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


def _has_margin(
    term: Sequence[Node], node: Node, earlier: Mapping[Node, list[frozenset[Node]]]
) -> bool:
    """R's rule: a category drops its first level if an earlier term holds the rest of this one."""
    rest = [other for other in term if other != node]
    return not rest or any(found.issuperset(rest) for found in earlier.get(rest[0], []))


def _product(factors: Sequence[Named]) -> Named:
    if len(factors) == 1:
        return factors[0]
    powers = multiply(tuple(pair for _, monomial in factors for pair in monomial.powers))
    parts = tuple(sorted(part for _, monomial in factors for part in monomial.parts))
    return ":".join(name for name, _ in factors), Monomial(powers, parts)
