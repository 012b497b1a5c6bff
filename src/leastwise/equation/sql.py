"""The equation as SQL, in the spelling that DuckDB and PostgreSQL share."""

import re
from collections.abc import Mapping
from typing import ClassVar

from leastwise.equation.writer import Writer, literal_parts
from leastwise.formula.syntax import Node, number_text
from leastwise.render.text import harmless

_TESTS = {
    "equals": "{0} = {1}",
    "matches": "{0} = {1}",
    "at_least": "{0} >= {1}",
    "below": "{0} < {1}",
    "between": "{0} >= {1} AND {0} < {2}",
}
_SECONDS = "CAST(EXTRACT(EPOCH FROM {}) AS DOUBLE PRECISION)"
# Whole numbers and decimals would overflow, or divide with a remainder.
_READINGS = {
    "number": "CAST({} AS DOUBLE PRECISION)",
    "text": "TRIM(CAST({} AS VARCHAR))",
    "boolean": "CAST(CAST(CAST({} AS BOOLEAN) AS INTEGER) AS DOUBLE PRECISION)",
    "date": f"({_SECONDS} / 86400e0)",
    "datetime": _SECONDS,
    "time": _SECONDS,
}


class Sql(Writer):
    format = "sql"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"CASE WHEN {test} THEN 1e0 ELSE 0e0 END" for name, test in _TESTS.items()},
        **{name: name.upper() + "({})" for name in ("log10", "exp", "sqrt", "abs", "sin", "cos")},
        "log": "LN({})",
        "log2": "(LN({}) / LN(2e0))",
        "log1p": "LN(1e0 + {})",
        # To PostgreSQL an underflow is an error too.
        "safe_exp": "EXP(LEAST(GREATEST({}, -600e0), 600e0))",
    }

    def document(self) -> str:
        self.refuse_daubechies()
        equation = self.equation
        tests = [f"{_identifier(name)} IS NOT NULL" for name in equation.inputs]
        tests += [f"{self.write(x)} IN ({self.listed(known)})" for x, known in equation.levels]
        tests += [f"{self.write(x)} NOT IN ({self.listed(gaps)})" for x, gaps in equation.markers]
        guard = "\n  AND ".join(tests) or "1 = 1"
        cases = [
            f"CASE WHEN {guard}\nTHEN "
            + self.write(line.value, "\n  ")
            + "\nEND"
            + f" AS {_identifier(line.name)}" * (len(equation.results) > 1)
            for line in equation.results
        ]
        remarks = [*self.remarks(), *(harmless(f"Gives {line.label}") for line in equation.results)]
        # A name must neither close the comment nor open another.
        comment = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", "\n   ".join(remarks))
        return f"/* {comment} */\n" + ",\n".join(cases)

    def column(self, name: str) -> str:
        return _READINGS[self.equation.inputs[name].type.kind].format(_identifier(name))

    def text(self, value: str) -> str:
        parts = literal_parts(
            value, lambda run: "'" + run.replace("'", "''") + "'", "CHR({})".format
        )
        return parts[0] if len(parts) == 1 else f"({' || '.join(parts)})"

    def number(self, value: float) -> str:
        # Without an exponent it would be an integer or a decimal.
        digits = number_text(value)
        return digits if "e" in digits else f"{digits}e0"

    def power(self, base: Node, exponent: Node) -> str:
        return f"POWER({self.write(base)}, {self.write(exponent)})"

    def step(self, index: int) -> str:
        return "(" + self.write(self.equation.steps[index].value, "\n    ") + ")"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
