"""From a formula and a profile of its columns to a Design, with categories coded as R does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.bases import AnyBasis
from leastwise.design.bases.basis import BasisInput
from leastwise.design.categorical import Category
from leastwise.design.design import INTERCEPT, Column, Design, Variable
from leastwise.design.factors import Categorical, Factor, Numeric, kind_of, multiply
from leastwise.design.profile import Profile
from leastwise.design.span import ColumnSpan, Monomial
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Node, label
from leastwise.formula.terms import Formula, Term

Named = tuple[str, Monomial]


class Resolver:
    """Resolves any number of formulas over one list of variables and pieces.

    So their columns can be compared, and one summary of them all serves each.
    """

    def __init__(
        self, factors: Mapping[Node, Factor], profile: Profile, types: Mapping[str, ColumnType]
    ) -> None:
        self._factors = factors
        self._profile = profile
        self._types = types
        self._variables: dict[Variable, int] = {}
        self._pieces: dict[Category | AnyBasis, int] = {}
        self._coded: dict[Node, list[Named]] = {}

    def columns(self, formula: Formula, *, products: bool = False) -> dict[Column, str]:
        """The columns of X, with their names. `products` says that other formulas have some."""
        named: dict[Monomial, str] = {Monomial(): INTERCEPT} if formula.intercept else {}
        codings = list(self._codings(formula))
        total = sum(math.prod(map(len, coding)) for coding in codings)
        limits.COLUMNS.check(total, f"The formula, with {total:,} columns,")
        for coding in codings:
            # As in R, the first factor varies fastest.
            for chosen in product(*coding[::-1]):
                name, monomial = _product(chosen[::-1])
                named.setdefault(monomial, name)
        products = products or any(sum(k for _, k in m.powers) + bool(m.parts) > 1 for m in named)
        span, columns = ColumnSpan(list(self._pieces)), {}
        for index, (monomial, name) in enumerate(named.items()):
            span.add(monomial, index)
            shifted: list[str] = []
            for text, _ in monomial.powers:
                if all(span.express(lower) for _, lower in monomial.lowered([*shifted, text])):
                    shifted.append(text)
            variables = [self.variable(e, e in shifted, products) for e, _ in monomial.powers]
            numbers = [self._variables.setdefault(v, len(self._variables)) for v in variables]
            powers = tuple((v, k) for v, (_, k) in zip(numbers, monomial.powers, strict=True))
            columns[Column(powers, monomial.parts)] = name
        return columns

    def design(
        self, columns: Mapping[Column, str], outputs: Sequence[Variable], classes: Category | None
    ) -> Design:
        return Design(
            tuple(self._variables),
            tuple(self._pieces),
            tuple(columns),
            tuple(columns.values()),
            tuple(outputs),
            classes,
        )

    def variable(self, expression: str, shifted: bool, multiplied: bool = False) -> Variable:
        low, mean, high = self._spread(expression)
        shift = mean if shifted else 0.0
        reach = max(high - shift, shift - low) or abs(shift) or 1.0
        # Scaling is exact, so it is skipped where nothing could overflow without it.
        if not multiplied and 1e-30 < reach < 1e30:
            return Variable(expression, shift, 1.0)
        exponent = math.frexp(min(reach, 1e300))[1]
        return Variable(expression, shift, math.ldexp(1.0, min(-exponent, 1000)))

    def category(self, factor: Categorical) -> Category:
        text = factor.expression
        kind = kind_of(text, self._types)
        return Category.of(text, self._profile.levels[text], kind, factor.reference)

    def _codings(self, formula: Formula) -> Iterator[list[list[Named]]]:
        """For each term, the columns of each of its factors."""
        lacks_constant = not formula.intercept
        earlier: dict[Node, list[frozenset[Node]]] = {}
        for term in formula.terms:
            coding = []
            for node in term:
                columns = self._columns_of(node)
                if isinstance(self._factors[node], Categorical) and _has_margin(
                    term, node, earlier
                ):
                    # Without an intercept, the first category keeps all its levels.
                    columns, lacks_constant = columns[not lacks_constant :], False
                coding.append(columns)
            yield coding
            for node in term:
                earlier.setdefault(node, []).append(frozenset(term))

    def _columns_of(self, node: Node) -> list[Named]:
        if node not in self._coded:
            factor = self._factors[node]
            if isinstance(factor, Numeric):
                self._coded[node] = [(name, Monomial(powers)) for name, powers in factor.columns]
                return self._coded[node]
            piece: Category | AnyBasis
            if isinstance(factor, Categorical):
                piece = self.category(factor)
                names = [f"{piece.name}[{level}]" for level in piece.levels]
            else:
                inputs = factor.arguments.inputs
                piece = factor.basis.resolve(factor.arguments, [self._input(e) for e in inputs])
                names = piece.names([label(parse_expression(text)) for text in inputs])
            number = self._pieces.setdefault(piece, len(self._pieces))
            self._coded[node] = [(n, Monomial((), ((number, j),))) for j, n in enumerate(names)]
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
            kind_of(expression, self._types), low, high, *self._profile.sampled(expression)
        )


def _has_margin(term: Term, node: Node, earlier: Mapping[Node, list[frozenset[Node]]]) -> bool:
    """R's rule: a category drops its first level if an earlier term holds the rest of this one."""
    rest = [other for other in term if other != node]
    return not rest or any(found.issuperset(rest) for found in earlier.get(rest[0], []))


def _product(factors: Sequence[Named]) -> Named:
    if len(factors) == 1:
        return factors[0]
    powers = multiply(tuple(pair for _, monomial in factors for pair in monomial.powers))
    parts = tuple(sorted(part for _, monomial in factors for part in monomial.parts))
    return ":".join(name for name, _ in factors), Monomial(powers, parts)
