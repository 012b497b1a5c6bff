"""The left side of a formula, such as diff(log(y)), and the way from it back to its column."""

from collections.abc import Callable
from dataclasses import dataclass

from leastwise.design import expression
from leastwise.design.conditions import typed
from leastwise.errors import FormulaError
from leastwise.formula.lags import LagColumns
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    Call,
    Chain,
    Name,
    Negative,
    Node,
    column_names,
    label,
    with_children,
)
from leastwise.numeric import Matrix

# The values of a column, or of an earlier one by its name among the lags' sources.
Values = Callable[[str], Matrix]


@dataclass(frozen=True, slots=True)
class LeftSide:
    name: str
    node: Node  # arithmetic on the table's columns and on their earlier values
    column: str  # the first that it reads in the row's own period

    @classmethod
    def of(cls, text: str, lags: LagColumns) -> "LeftSide":
        def spelled_out(node: Node) -> Node:
            if isinstance(node, Name):
                return lags.expressions.get(node.name, node)
            return with_children(node, spelled_out)

        written = parse_expression(text)
        node = typed(spelled_out(written), {})
        present = [n for n in column_names(node) if not lags.sources.get(n, (n, 0))[1]]
        if not present or present[0] in present[1:]:
            raise _no_way_back(label(written))
        return cls(label(written), node, present[0])

    def of_column(self, values: Matrix, others: Values) -> Matrix:
        """The left side, where the column has these values."""
        return expression.evaluate(self.node, lambda n: values if n == self.column else others(n))

    def to_column(self, values: Matrix, others: Values) -> Matrix:
        """The column, where the left side has these values."""
        node = self.node
        while not isinstance(node, Name):
            node, values = self._peeled(node, values, others)
        return values

    def _peeled(self, node: Node, values: Matrix, others: Values) -> tuple[Node, Matrix]:
        """The operand that holds the column, and its values."""
        match node:
            case Negative(inner):
                return inner, -values
            case Call(function, (inner,)) if function in expression.INVERSES:
                return inner, expression.INVERSES[function](values)
            case Chain((*signs, "+" | "-" | "*" | "/" as sign), (*operands, right)):
                left = Chain(tuple(signs), tuple(operands)) if signs else operands[0]
                if self.column in column_names(left):
                    undone = expression.OPERATORS[{"+": "-", "-": "+", "*": "/", "/": "*"}[sign]]
                    return left, undone(values, expression.evaluate(right, others))
                known = expression.evaluate(left, others)
                each = {"+": values - known, "-": known - values, "*": values / known}
                return right, each[sign] if sign in each else known / values
        raise _no_way_back(self.name)


def _no_way_back(name: str) -> FormulaError:
    return FormulaError(
        f"a forecast of {name} does not tell the next value of its column.\n"
        "Compute it as a column of the table first."
    )
