"""R's algebra of terms: from a formula's tree to its outputs and its terms, in order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.parse import parse_formula
from leastwise.formula.syntax import (
    Call,
    Chain,
    Dot,
    Name,
    Negative,
    Node,
    Number,
    column_names,
    rename,
    unparse,
)

# The factors that are multiplied, in the order in which the formula first mentions them.
Term = tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Formula:
    outputs: tuple[Node, ...]
    terms: tuple[Term, ...]
    intercept: bool

    def __str__(self) -> str:
        terms = [":".join(map(unparse, term)) for term in self.terms]
        right = (terms or ["1"]) if self.intercept else ["0", *terms]
        return f"{' + '.join(map(unparse, self.outputs))} ~ {' + '.join(right)}"

    @property
    def factors(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    def substitute(self, changes: Mapping[Node, Node | None]) -> "Formula":
        """With some factors replaced. None leaves out the terms that hold the factor."""
        terms = ([changes.get(factor, factor) for factor in term] for term in self.terms)
        kept = (tuple(f for f in term if f is not None) for term in terms if None not in term)
        return replace(self, terms=tuple(dict.fromkeys(kept)))


def read_formula(text: str, resolve: Callable[[str], str], available: Sequence[str]) -> Formula:
    """Parse and expand. `resolve` gives a typed name's column; "." stands for `available`."""
    if not isinstance(text, str):
        raise FormulaError(f'the formula must be text, such as "y ~ x", not {type(text).__name__}.')
    left, right = (rename(side, resolve) for side in parse_formula(text))
    outputs = _outputs(left)
    responses = {name for output in outputs for name in column_names(output)}
    algebra = _Algebra([name for name in available if name not in responses])
    expanded = sorted(algebra.expand(right), key=len)
    factors = list(algebra.factors)
    terms = tuple(tuple(factors[index] for index in sorted(term)) for term in expanded)
    for output in outputs:
        if (output,) in terms:
            raise FormulaError(
                f"{unparse(output)} is on both sides of the formula.\nTake it off the right side."
            )
    if not terms and not algebra.intercept:
        raise FormulaError("the formula has no terms.\nAdd a column, or write y ~ 1 for the mean.")
    return Formula(outputs, terms, algebra.intercept)


def _outputs(left: Node) -> tuple[Node, ...]:
    match left:
        case Chain(operators, parts) if set(operators) == {"+"}:
            return tuple(dict.fromkeys(output for part in parts for output in _outputs(part)))
        case Name() | Call() if any(column_names(left)):
            return (left,)
    raise FormulaError(
        f"{unparse(left)} cannot be a response.\n"
        'Name a column, join several with "+", or wrap arithmetic in I(): I(a / b) ~ x.'
    )


# An ordered set of terms, each a set of factors by their number.
_Terms = dict[frozenset[int], None]


class _Algebra:
    def __init__(self, others: Sequence[str]) -> None:
        self.intercept = True
        self.factors: dict[Node, int] = {}
        self._others = others
        self._removing = False
        self._work = 0

    def expand(self, node: Node) -> _Terms:
        match node:
            case Number(0 | 1 as value):
                self.intercept = bool(value) != self._removing
                return {}
            case Dot():
                return self._singles(Name(name) for name in self._others)
            case Call(function, (Dot(), *rest), keywords):
                return self._singles(
                    Call(function, (Name(name), *rest), keywords) for name in self._others
                )
            case Name() | Call():
                return self._singles([node])
            case Negative(operand):
                self._removed(operand)
                return {}
            case Chain(("^",), (base, exponent)):
                return self._power(node, base, exponent)
            case Chain(operators, (first, *operands)) if "/" not in operators:
                terms = self.expand(first)
                for operator, operand in zip(operators, operands, strict=True):
                    terms = self._join(terms, operator, operand, node)
                return terms
        raise _not_a_term(node)

    def _singles(self, factors: Iterable[Node]) -> _Terms:
        terms = {frozenset([self.factors.setdefault(f, len(self.factors))]): None for f in factors}
        self._spend(len(terms))
        return terms

    def _removed(self, node: Node) -> _Terms:
        self._removing = not self._removing
        terms = self.expand(node)
        self._removing = not self._removing
        return terms

    def _join(self, terms: _Terms, operator: str, operand: Node, whole: Chain) -> _Terms:
        if operator == "-" or (operator == "+" and isinstance(operand, Negative)):
            if operator == "+" and isinstance(operand, Negative):
                operand = operand.operand
            for term in self._removed(operand):
                terms.pop(term, None)
                # "auto(.) - id" leaves the column out, as ". - id" does.
                if isinstance(operand, Name):
                    wrapped = self.factors.get(Call("auto", (operand,)), -1)
                    terms.pop(frozenset([wrapped]), None)
            return terms
        others = self.expand(operand)
        if operator == "+":
            terms.update(others)
            return terms
        if not terms or not others:
            raise _not_a_term(whole)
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
            raise _not_a_term(whole)
        result = terms
        for _ in range(min(int(exponent.value), len(terms)) - 1):
            result = self._cross(terms, result)
        return result

    def _spend(self, terms: int) -> None:
        self._work += terms
        limits.FORMULA_TERMS.check(self._work, "The formula")


def _not_a_term(node: Node) -> FormulaError:
    text = unparse(node)
    if any(column_names(node)):
        remedy = f"For arithmetic, write I({text}). Outside I(), signs add and cross terms."
    else:
        remedy = "Put back-ticks around a column's name. 0 and 1 drop and keep the intercept."
    return FormulaError(f"{text} is not a term of a formula.\n{remedy}")
