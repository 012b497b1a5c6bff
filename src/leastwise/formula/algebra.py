"""R's algebra of terms: what +, -, :, * and ^ make of a formula's factors."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.lags import lag_columns
from leastwise.formula.syntax import (
    BY,
    Call,
    Chain,
    Dot,
    Name,
    Negative,
    Node,
    Number,
    children,
    column_names,
    is_call,
    is_condition,
    unparse,
)

# The factors that are multiplied, in the order in which the formula first mentions them.
Term = tuple[Node, ...]
# These stand for their column, so that "auto(.) - id" leaves it out as ". - id" does.
_WRAPPERS = ("auto", "smooth", "shrunk")
# An ordered set of terms, each a set of factors by their number.
_Terms = dict[frozenset[int], None]


class Algebra:
    """Expands a right side. `others` are the columns that "." stands for."""

    def __init__(self, others: Sequence[str]) -> None:
        self.intercept = True
        self.factors: dict[Node, int] = {}
        self._others = others
        self._wrapped: dict[Node, list[int]] = {}
        self._removing = False
        self._work = 0

    def terms(self, node: Node) -> list[Term]:
        """Main effects first, and then by order."""
        expanded = sorted(self.expand(node), key=len)
        factors = list(self.factors)
        return [tuple(factors[index] for index in sorted(term)) for term in expanded]

    def expand(self, node: Node) -> _Terms:
        match node:
            case Number(0 | 1 as value):
                self.intercept = bool(value) != self._removing
                return {}
            case Dot():
                return self._singles(Name(name) for name in self._others)
            case Call(function, (Dot(), *rest), keywords):
                names = [name for name in self._others if name not in by_columns(node)]
                calls = (Call(function, (Name(n), *rest), keywords, dotted=True) for n in names)
                return self._singles(calls)
            case Name() | Call():
                return self._singles([node])
            case Negative(operand):
                self._removed(operand)
                return {}
            case Chain(("^",), (base, exponent)):
                return self._power(node, base, exponent)
            case Chain(operators, (first, *operands)) if {*operators} <= {*"+-*:"}:
                terms = self.expand(first)
                for operator, operand in zip(operators, operands, strict=True):
                    terms = self._join(terms, operator, operand, node)
                return terms
        raise not_a_term(node)

    def _singles(self, factors: Iterable[Node]) -> _Terms:
        terms: _Terms = {}
        for factor in (single for written in factors for single in lag_columns(written)):
            number = self.factors.setdefault(factor, len(self.factors))
            terms[frozenset([number])] = None
            if is_call(factor, *_WRAPPERS) and len(inner := children(factor)) == 1:
                self._wrapped.setdefault(inner[0], []).append(number)
        self._spend(len(terms))
        return terms

    def _removed(self, node: Node) -> _Terms:
        self._removing = not self._removing
        terms = self.expand(node)
        self._removing = not self._removing
        return terms

    def _join(self, terms: _Terms, operator: str, operand: Node, whole: Chain) -> _Terms:
        if operator == "+" and isinstance(operand, Negative):
            operator, operand = "-", operand.operand
        if operator == "-":
            removed, factors = self._removed(operand), list(self.factors)
            for term in removed:
                terms.pop(term, None)
                for wrapped in self._wrapped.get(factors[min(term)], ()) if len(term) == 1 else ():
                    terms.pop(frozenset([wrapped]), None)
            return terms
        others = self.expand(operand)
        if operator == "+":
            terms.update(others)
            return terms
        if not terms or not others:
            raise not_a_term(whole)
        crossed = self._cross(terms, others)
        return crossed if operator == ":" else terms | others | crossed

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        return {a | b: None for a in left for b in right}

    def _power(self, whole: Node, base: Node, exponent: Node) -> _Terms:
        terms = self.expand(base)
        # R silently takes x^2 for x.
        if (
            len(terms) < 2
            or not isinstance(exponent, Number)
            or exponent.value % 1
            or not exponent.value
        ):
            raise not_a_term(whole)
        result = newest = terms
        for _ in range(min(int(exponent.value), len(terms)) - 1):
            if set(map(len, terms)) == {1}:
                # Only what has grown can grow again, and each product is counted once.
                size = len(next(iter(newest))) + 1
                self._spend(math.comb(len(terms), size))
                newest = {frozenset().union(*chosen): None for chosen in combinations(terms, size)}
                result = result | newest
            else:
                result = self._cross(terms, result)
        return result

    def _spend(self, terms: int) -> None:
        self._work += terms
        limits.FORMULA_TERMS.check(self._work, "The formula")


def not_a_term(node: Node) -> FormulaError:
    """The error for a node that the algebra of terms cannot expand."""
    text = unparse(node)
    if is_condition(node):
        remedy = "Put each condition within I(), as in y ~ x + I(age >= 18)."
    elif any(column_names(node)):
        remedy = f"For arithmetic, write I({text}). Outside I(), signs add and cross terms."
        if isinstance(node, Chain) and node.operators == ("/",):
            outer, inner = map(unparse, node.operands)
            remedy += f" For nesting, write {outer} + {outer}:{inner}."
    else:
        remedy = "Put back-ticks around a column's name. 0 and 1 drop and keep the intercept."
    return FormulaError(f"{text} is not a term of a formula.\n{remedy}")


def by_columns(node: Node) -> list[str]:
    """The columns in a call's by=."""
    keywords = node.keywords if isinstance(node, Call) else ()
    return [name for key, value in keywords if key == BY for name in column_names(value)]
