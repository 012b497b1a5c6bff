"""The equation as SQL, in the spelling that DuckDB and PostgreSQL share."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np

from leastwise.data.spellings import FINAL_STOPS
from leastwise.equation.detail import sql_query, sql_total
from leastwise.equation.sql_errors import SMALLEST, undefined, without_underflow
from leastwise.equation.tree import constant, constant_value
from leastwise.equation.writer import Writer, literal_parts
from leastwise.formula.syntax import Call, Name, Node, Text, number_text
from leastwise.render.text import harmless

_TESTS = {
    "matches": "{0} = {1}",
    "at_least": "{0} >= {1}",
    "below": "{0} < {1}",
    "between": "{0} >= {1} AND {0} < {2}",
}
_SECONDS = "CAST(EXTRACT(EPOCH FROM {}) AS DOUBLE PRECISION)"
_DAY = "DATE '1970-01-01' + CAST(FLOOR({} / {}) AS INTEGER)"
# With the tab, line ends and no-break space. A database that is not in Unicode has no rarer ones.
_SPACES = "' ' || CHR(9) || CHR(10) || CHR(13) || CHR(160)"
# Whole numbers and decimals would overflow, or divide with a remainder.
_READINGS = {
    "number": "CAST({} AS DOUBLE PRECISION)",
    "text": f"TRIM(TRIM(CAST({{}} AS VARCHAR), {_SPACES}))",
    "boolean": "CAST(CAST(CAST({} AS BOOLEAN) AS INTEGER) AS DOUBLE PRECISION)",
    "date": f"({_SECONDS} / 86400e0)",
    "datetime": _SECONDS,
    "time": _SECONDS,
}
# Without case and final stops. A level goes through it too, as databases differ beyond ASCII.
_FOLDED = f"RTRIM(LOWER({{}}), '{FINAL_STOPS}')"
# A share of an input's range that no result can feel.
_NEGLIGIBLE = 1e-30
_LEAST_LOG = math.ceil(math.log(SMALLEST))
# A guard repeats its operands, so without a limit nested powers would double the text each.
_LONGEST_GUARDED = 2_000

# SQL has no erf. The normal tail beyond z is exp(-z²/2) times the ratio of two polynomials, to
# within 1e-14 (Hart's approximation). The subqueries name the argument, to compute it once.
_ABOVE, _BELOW = (
    reduce(lambda inner, constant: f'({inner} * " z" + {constant}e0)', constants, "0")
    for constants in (
        (
            0.0352624965998911,
            0.700383064443688,
            6.37396220353165,
            33.912866078383,
            112.079291497871,
            221.213596169931,
            220.206867912376,
        ),
        (
            0.0883883476483184,
            1.75566716318264,
            16.064177579207,
            86.7807322029461,
            296.564248779674,
            637.333633378831,
            793.826512519948,
            440.413735824752,
        ),
    )
)
# No input's name starts with a space, so these names hide none.
_NORMAL_CDF = (
    '(SELECT CASE WHEN " eta" > 0 THEN 1 - " tail" ELSE " tail" END FROM '
    f'(SELECT " eta", EXP(-" z" * " z" / 2) * {_ABOVE} / {_BELOW} AS " tail" FROM '
    '(SELECT " eta", LEAST(ABS(" eta"), 30e0) AS " z" FROM (SELECT {} AS " eta") AS " a")'
    ' AS " b") AS " c")'
)


class Sql(Writer):
    format = "sql"
    dialect = "PostgreSQL and DuckDB; not for MySQL, SQL Server or BigQuery"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"CASE WHEN {test} THEN 1e0 ELSE 0e0 END" for name, test in _TESTS.items()},
        **{name: name.upper() + "({})" for name in ("log10", "sqrt", "abs", "sin", "cos", "atan")},
        "missing": "CASE WHEN {} THEN 1e0 ELSE 0e0 END",
        "filled": "CASE WHEN {0} THEN {2} ELSE {1} END",
        "max": "GREATEST({}, {})",
        "min": "LEAST({}, {})",
        "clamp": "LEAST(GREATEST({}, {}), {})",
        **{
            part: f"CAST(EXTRACT({field} FROM {_DAY}) AS DOUBLE PRECISION)"
            for part, field in {"month": "MONTH", "weekday": "ISODOW", "year": "YEAR"}.items()
        },
        "hour": "(FLOOR({0} / 3600e0) - 24e0 * FLOOR({0} / 86400e0))",
        "log": "LN({})",
        "log2": "(LN({}) / LN(2e0))",
        "log1p": "LN(1e0 + {})",
        # To PostgreSQL an underflow is an error too.
        "exp": f"EXP(GREATEST({{}}, {_LEAST_LOG}e0))",
        "safe_exp": "EXP(LEAST(GREATEST({}, -600e0), 600e0))",
        "normal_cdf": _NORMAL_CDF,
    }
    readings: ClassVar[Mapping[str, str]] = _READINGS
    quote, character, has_arrays = '"', "CHR({})", True

    def document(self) -> str:
        equation = self.equation
        guard = "\n  AND ".join(self._guards()) or "1 = 1"
        refusals = "".join(f"WHEN {test} THEN NULL\n" for test in self._undefined())
        cases = [
            f"CASE {refusals}WHEN {guard}\nTHEN "
            + self._with_detail(self.write(self.safe(line.value), "\n  "))
            + "\nEND"
            + f" AS {self.identifier(line.name)}" * (len(equation.results) > 1)
            for line in equation.results
        ]
        remarks = [f"SQL for {self.dialect}", *self.remarks()]
        remarks += [harmless(f"Gives {line.label}") for line in equation.results]
        # A name must neither close the comment nor open another.
        comment = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", "\n   ".join(remarks))
        return f"/* {comment} */\n" + ",\n".join(cases)

    def write(self, node: Node, newline: str = " ") -> str:
        match node:
            case Call("equals", (x, level)) | Call("matches", (x, Text() as level)):
                return f"CASE WHEN {self._among(x, [level])} THEN 1e0 ELSE 0e0 END"
        return super().write(node, newline)

    def identifier(self, name: str) -> str:
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def column(self, name: str) -> str:
        return self.readings[self.equation.inputs[name].type.kind].format(self.identifier(name))

    def gap(self, name: str) -> str:
        tests = [self.has_value(name)]
        if gaps := self.equation.fills.get(name):
            tests.append(self._is_unmarked(Name(name), gaps))
        return f"NOT COALESCE({' AND '.join(tests)}, FALSE)"

    def utc_offset(self, name: str) -> str:
        """A timestamp with a time zone shows the session's clock."""
        clock = _SECONDS.format(f"CAST({self.identifier(name)} AS TIMESTAMP)")
        return f"COALESCE({clock} - {self.column(name)}, 0e0)"

    def text(self, value: str) -> str:
        parts = literal_parts(
            value, lambda run: "'" + run.replace("'", "''") + "'", self.character.format
        )
        return parts[0] if len(parts) == 1 else f"({' || '.join(parts)})"

    def number(self, value: float) -> str:
        # Without an exponent it would be an integer or a decimal.
        digits = number_text(value)
        return digits if "e" in digits else f"{digits}e0"

    def power(self, base: Node, exponent: Node) -> str:
        x, k = self.write(base), self.write(exponent)
        power = f"POWER({x}, {k})"
        fixed = constant_value(exponent)
        if len(power) > _LONGEST_GUARDED or (fixed is not None and abs(fixed) <= 1):
            return power
        if fixed is None:
            vanishes = f"({k}) * LN(GREATEST(ABS({x}), {SMALLEST})) < {_LEAST_LOG}"
        else:
            side = "<" if fixed > 0 else ">"
            vanishes = f"ABS({x}) {side} {self.number(SMALLEST ** (1 / fixed))}"
        return f"CASE WHEN {vanishes} THEN 0e0 ELSE {power} END"

    def step(self, index: int) -> str:
        return "(" + self.write(self.safe(self.equation.steps[index].value), "\n    ") + ")"

    def detail(self, index: int) -> str:
        return sql_total(index)

    def _with_detail(self, expression: str) -> str:
        """A subquery names the detail's sums, so that each is worked out once for a result."""
        if self.equation.detail is None:
            return expression
        values = [*map(self.write, self.equation.axes)]
        query = sql_query(self.equation.detail, values, self.number, has_arrays=self.has_arrays)
        return f'(SELECT {expression}\nFROM ({query}) AS " detail")'

    def safe(self, node: Node) -> Node:
        """Rewritten so that no underflow stops the query."""
        inputs = self.equation.inputs.values()
        sizes = [max(abs(column.low or 0), abs(column.high or 0)) or 1 for column in inputs]
        negligible = max(_NEGLIGIBLE * min([1, *sizes]), math.ulp(0))
        return without_underflow(node, negligible)

    def _undefined(self) -> list[str]:
        """The tests for a row such as one with log(0). CASE makes them in their order."""
        equation = self.equation
        nodes = [x for x, _ in equation.levels] + [*equation.axes]
        nodes += [self.safe(line.value) for line in (*equation.steps, *equation.results)]
        tests = dict.fromkeys(test for node in nodes for test in undefined(node))
        return [template.format(*map(self.write, operands)) for template, operands in tests]

    def _guards(self) -> Iterator[str]:
        """What a row must satisfy to have a result."""
        equation = self.equation
        yield from (self.has_value(name) for name in equation.inputs if name not in equation.fills)
        yield from (self._is_unmarked(x, gaps) for x, gaps in equation.markers)
        yield from (self._among(x, known) for x, known in equation.levels)

    def has_value(self, name: str) -> str:
        if self.equation.inputs[name].type.is_labels:
            return f"{self.identifier(name)} IS NOT NULL"
        # NULL and infinity fail this, and so does NaN, which sorts above all numbers.
        return f"ABS({self.column(name)}) <= {self.number(sys.float_info.max)}"

    def _is_unmarked(self, x: Node, gaps: list[Node]) -> str:
        reals = [real for gap in gaps if (real := _other_precision(gap))]
        return f"{self.write(x)} NOT IN ({self.listed(gaps + reals)})"

    def _among(self, x: Node, levels: list[Node]) -> str:
        reals = self._real_levels.get(x, {})
        exact = [level for level in levels if not self.is_loose(x, level)]
        exact += [reals[level] for level in levels if level in reals]
        tests = [f"{self.write(x)} IN ({self.listed(exact)})"] if exact else []
        if loose := [_FOLDED.format(self.write(v)) for v in levels if self.is_loose(x, v)]:
            tests.append(f"{_FOLDED.format(self.write(x))} IN ({', '.join(loose)})")
        return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"

    @cached_property
    def _real_levels(self) -> dict[Node, dict[Node, Node]]:
        """By category, the levels that a REAL column rounds, with what it makes of them."""
        return {x: _distinct_reals(known) for x, known in self.equation.levels}


def _distinct_reals(levels: list[Node]) -> dict[Node, Node]:
    """Each level as a REAL, unless that could be taken for another level or another id."""
    reals = {level: real for level in levels if (real := _other_precision(level))}
    uses = Counter([*levels, *reals.values()])
    return {
        level: real
        for level, real in reals.items()
        if uses[real] == 1 and not (constant_value(real) or 0.0).is_integer()
    }


def _other_precision(node: Node) -> Node | None:
    """A number in single precision or, if it is already, as it was written. None if the same."""
    value = constant_value(node)
    if value is None or abs(value) > float(np.finfo(np.float32).max):
        return None
    single = np.float32(value)
    real = float(str(single)) if float(single) == value else float(single)
    return None if real in (value, 0) else constant(real)
