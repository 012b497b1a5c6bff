"""From a formula and a profile of its columns to a Design, with categories coded as R does."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import msgspec

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.bases import BASES, AnyBasis
from leastwise.design.bases.basis import BasisInput
from leastwise.design.categorical import Category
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
from leastwise.formula.parse import names_in, parse_expression
from leastwise.formula.syntax import (
    RANDOM,
    Call,
    Name,
    Node,
    children,
    column_names,
    is_call,
    label,
    quote,
    unparse,
)
from leastwise.formula.terms import Formula, is_absorbed, random_effects
from leastwise.notes import listing

Named = tuple[str, Monomial]
_CONSTANT: Named = INTERCEPT, Monomial()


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
            for name, monomial in _products(coding):
                named.setdefault(monomial, name)
            # smooth(.) leaves a category as it is.
            shown = [self._as_coded(node) for node in factors]
            terms.append(_term(shown, start, len(named)))
            for name, monomial in self._gap_indicators(factors):
                if monomial not in named:
                    terms.append(Term(name, (monomial.powers[0][0],), len(named), len(named) + 1))
                    named[monomial] = name
        layout = self._centred(named, products)
        # The random terms of one category are one term, whose levels can be eliminated together.
        by_category: dict[tuple[str, str | None], list[Node]] = {}
        for (node,) in grouping:
            by_category.setdefault((_role([node]), self._levels_of(node)), []).append(node)
        for (role, expression), nodes in by_category.items():
            # One level has no variance to estimate, and cannot be told from the intercept.
            is_single = len(self._profile.levels[str(expression)]) == 1
            if not (formula.intercept and role == "shrunk" and is_single):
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
            powers = [(self.variable(e, e in shifted, products), k) for e, k in monomial.powers]
            columns[Column(self._numbered(powers), monomial.parts)] = name
        return columns

    def _numbered(self, powers: Sequence[tuple[Variable, int]]) -> tuple[tuple[int, int], ...]:
        return tuple((self._variables.setdefault(v, len(self._variables)), k) for v, k in powers)

    def _add_levels(self, layout: Layout, nodes: Sequence[Node]) -> Term:
        """Adds the columns of a shrunk or absorbed term: level by level, one for each effect."""
        factor = self._factors[nodes[0]]
        assert isinstance(factor, Categorical)
        if nodes[0] not in self._groupings:
            self._groupings[nodes[0]] = self._piece(factor)
        category, start = self._groupings[nodes[0]], len(layout)
        number, first = self._number(category), int(factor.role == "absorbed")
        has_slopes = not all(is_call(node, "shrunk", "absorbed") for node in nodes)
        sets = self._effects(nodes) if has_slopes else []
        name = category.name if first else " + ".join(map(label, nodes if sets else nodes[:1]))
        prefix, each = f"shrunk({category.name})" if sets else name, []
        for effect, (powers, parts) in [e for part in sets for e in part] or [_CONSTANT]:
            # Slopes are not shifted, for unrelated effects would change with that.
            own = self._numbered([(Variable(text, 0.0, 1.0), k) for text, k in powers])
            each.append((own, parts, f":{effect}" * (effect != INTERCEPT)))
        size = start + (len(category.levels) - first) * len(each)
        limits.COLUMNS.check(size, f"The formula, with {name},")
        for index, level in enumerate(category.levels[first:], first):
            for own, parts, suffix in each:
                # Levels may be very many, and Column() takes twice as long.
                column = tuple.__new__(Column, (own, (*parts, (number, index))))
                layout[column] = f"{prefix}[{level}]{suffix}"
        margins = tuple(margin.expression for margin in category.margins or [category])
        effects = tuple(tuple(effect for effect, _ in part) for part in sets)
        return Term(name, margins, start, len(layout), factor.role, effects)

    def _number(self, piece: Category | AnyBasis) -> int:
        return self._pieces.setdefault(piece, len(self._pieces))

    def _effects(self, nodes: Sequence[Node]) -> list[list[Named]]:
        """Those of one category's random terms, in related sets. The intercept comes first."""
        found: list[list[Named]] = []
        parts = [part for node in nodes for part in random_effects(node)]
        for part in sorted(parts, key=lambda part: not part.intercept):
            slopes = [named for coding in self._codings(part, ()) for named in _products(coding)]
            found.append([_CONSTANT] * part.intercept + slopes)
        effects, shown = [e for part in found for e in part], " + ".join(map(label, nodes))
        limits.RANDOM_EFFECTS.check(len(effects), shown)
        if twice := [name for (name, _), count in Counter(effects).items() if count > 1]:
            raise FormulaError(
                f"{shown} gives each level {listing(twice)} twice.\nWrite (x | g) for a related "
                "intercept and slope, or (x || g) for unrelated ones."
            )
        return [part for part in found if part]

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
            for name in (n for inner in children(node) or [node] for n in column_names(inner)):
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
        low, mean, high = self._profile.spread(expression)
        shift = mean if shifted else 0.0
        reach = max(high - shift, shift - low) or abs(shift) or 1.0
        # Scaling is exact, so it is skipped where nothing could overflow without it.
        if not multiplied and 1e-30 < reach < 1e30:
            return Variable(expression, shift, 1.0)
        exponent = math.frexp(min(reach, 1e300))[1]
        return Variable(expression, shift, math.ldexp(1.0, min(-exponent, 1000)))

    def category(self, factor: Categorical) -> Category:
        """A factor's levels, in the rows that were profiled."""
        return factor.category(self._profile.levels[factor.expression], self._types)

    def _piece(self, factor: Categorical) -> Category:
        """A category of the right side."""
        category, shares = self.category(factor), ()
        if factor.role != "shrunk" and names_in(factor.expression) & self._profile.fills.keys():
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
            self._coded[node] = self._code(node, self._factors[node])
        return self._coded[node]

    def _code(self, node: Node, factor: Factor) -> list[Named]:
        if isinstance(factor, Numeric):
            return [(name, Monomial(powers)) for name, powers in factor.columns]
        if isinstance(factor, Categorical):
            category = self._piece(factor)
            name = category.name
            return self._parts(category, [f"{name}[{level}]" for level in category.levels])
        inputs = factor.arguments.inputs
        basis = factor.basis.resolve(factor.arguments, [self._input(text) for text in inputs])
        columns = self._parts(basis, basis.names([label(parse_expression(t)) for t in inputs]))
        if factor.by is None:
            return columns
        levels = self._code(node, factor.by)
        limits.DENSE_COLUMNS.check(len(levels) * len(columns), label(node))
        return _products([columns, levels])

    def _parts(self, piece: Category | AnyBasis, names: Sequence[str]) -> list[Named]:
        number = self._number(piece)
        return [(name, Monomial((), ((number, j),))) for j, name in enumerate(names)]

    def _input(self, expression: str) -> BasisInput:
        low, _, high = self._profile.spread(expression)
        kind = type_of(expression, self._types).kind
        return BasisInput(kind, low, high, *self._profile.sampled(expression))


def _term(factors: Sequence[Node], start: int, stop: int) -> Term:
    """An ordinary term, with its name and its kind."""
    kind: TermKind = "plain"
    if any(is_call(node, "smooth") for node in factors):
        kind = "smooth"
    elif any(is_call(node, "poly", *BASES) for node in factors):
        kind = "basis"
    return Term(":".join(map(label, factors)), tuple(map(unparse, factors)), start, stop, kind)


def _role(term: Sequence[Node]) -> str:
    if is_call(term[0], *RANDOM):
        return "shrunk"
    return "absorbed" if is_call(term[0], "absorbed") else "plain"


def _has_margin(
    term: Sequence[Node], node: Node, earlier: Mapping[Node, list[frozenset[Node]]]
) -> bool:
    """R's rule: a category drops its first level if an earlier term holds the rest of this one."""
    rest = [other for other in term if other != node]
    return not rest or any(found.issuperset(rest) for found in earlier.get(rest[0], []))


def _products(coding: Sequence[list[Named]]) -> list[Named]:
    """The columns of a term, from those of its factors. As in R, the first varies fastest."""
    if len(coding) == 1:
        return coding[0]
    return [_product(chosen[::-1]) for chosen in product(*coding[::-1])]


def _product(factors: Sequence[Named]) -> Named:
    powers = multiply(tuple(pair for _, monomial in factors for pair in monomial.powers))
    parts = tuple(sorted(part for _, monomial in factors for part in monomial.parts))
    return ":".join(name for name, _ in factors), Monomial(powers, parts)
