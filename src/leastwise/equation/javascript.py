"""The equation as JavaScript, for the report's form.

Its functions take `x`, the inputs in their order, and `z`, the steps. A gap is null. No name of a
column is written, and every text is a JSON string that cannot end a script.
"""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from leastwise.design.detail import Detail, Ranks
from leastwise.design.expression import FUNCTIONS
from leastwise.equation.writer import Writer
from leastwise.formula.syntax import Call, Chain, Name, Negative, Node, Number

_DAY = "new Date(Math.floor({} / {}) * 864e5)"
_DIGITS = 10  # of the numbers in a matrix
_DETAIL = """\
x => {
  const [axes, edges, tables, scales, centres, heights] = detail;
  const at = axes.map((value, j) => edges[j]?.filter(edge => edge <= value(x)).length ?? value(x));
  const blocks = tables.map(([cuts, cells, effects]) => effects[cells.indexOf(cuts.reduceRight(
    (cell, [j, width, shift, bins]) => cell * bins + Math.floor((at[j] + shift) / width), 0))]);
  const point = scales.map(([j, scale]) => at[j] * scale);
  const near = centres.map(own => Math.exp(-Math.hypot(...own.map((c, j) => c - point[j]))));
  blocks.push(heights[0]?.map((_, k) => near.reduce((sum, h, i) => sum + h * heights[i][k], 0)));
  return blocks;
}"""
# The normal distribution function: a series near 0, and Laplace's continued fraction in the tails.
_NORMAL = """\
function normal(t) {
  const density = Math.exp(-t * t / 2) / Math.sqrt(2 * Math.PI), far = Math.abs(t) > 3;
  let rest = far ? Math.abs(t) : 1;
  for (let n = 60; n > 0; n--) rest = far ? Math.abs(t) + n / rest : 1 + rest * t * t / (2 * n + 1);
  return !far ? 0.5 + density * t * rest : t > 0 ? 1 - density / rest : density / rest;
}"""


class JavaScript(Writer):
    format = "javascript"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"Math.{name}({{}})" for name in FUNCTIONS},
        "equals": "Number({} === {})",
        "matches": "Number({} === {})",
        "at_least": "Number({} >= {})",
        "below": "Number({} < {})",
        "between": "Number({1} <= {0} && {0} < {2})",
        "missing": "Number({})",
        "filled": "({0} ? {2} : {1})",
        "max": "Math.max({}, {})",
        "min": "Math.min({}, {})",
        "clamp": "Math.min(Math.max({}, {}), {})",
        "month": f"({_DAY}.getUTCMonth() + 1)",
        "weekday": f"({_DAY}.getUTCDay() || 7)",
        "year": f"{_DAY}.getUTCFullYear()",
        "hour": "((Math.floor({} / 3600) % 24 + 24) % 24)",
        "safe_exp": "Math.exp(Math.min({}, 600))",
        "normal_cdf": "normal({})",
    }

    def document(self) -> str:
        """Declares `isKnown(x)`, `blocks(x)` for the detail, and `results(x, blocks(x))`."""
        equation = self.equation
        tests = [f"!({self.gap(name)})" for name in equation.inputs if name not in equation.fills]
        tests += [f"![{self.listed(v)}].includes({self.write(x)})" for x, v in equation.markers]
        tests += [f"[{self.listed(v)}].includes({self.write(x)})" for x, v in equation.levels]
        steps = "".join(f"  z.push({self.write(line.value)});\n" for line in equation.steps)
        results = self.listed([line.value for line in equation.results])
        detail = equation.detail
        return "\n".join(
            [
                _NORMAL,
                f"const isKnown = x => {' && '.join(tests) or 'true'};",
                f"const detail = {self.literal(detail and self._detail(detail))};",
                f"const blocks = {'x => []' if detail is None else _DETAIL};",
                "function results(x, blocks) {",
                f"  const z = [];\n{steps}  return [{results}];\n}}",
            ]
        )

    def literal(self, value: object) -> str:
        """Plain data, in which each tree becomes a function."""
        match value:
            case Name() | Number() | Call() | Chain() | Negative():
                return f"(x, z) => {self.write(value)}"
            case dict():
                return "{" + ",\n".join(f"{k}: {self.literal(v)}" for k, v in value.items()) + "}"
            case np.ndarray() if value.ndim == 1:
                return "[" + ",".join(_short(number) for number in value.tolist()) + "]"
            case list() | tuple() | np.ndarray():
                return "[" + ",".join(map(self.literal, value)) + "]"
        return json.dumps(value).replace("<", "\\u003c")

    def column(self, name: str) -> str:
        return f"x[{self._places[name]}]"

    def gap(self, name: str) -> str:
        if not (codes := self.gap_codes(name)):
            return f"{self.column(name)} === null"
        return f"[null, {codes}].includes({self.column(name)})"

    def text(self, value: str) -> str:
        return self.literal(value)

    def step(self, index: int) -> str:
        return f"z[{index}]"

    def detail(self, index: int) -> str:
        assert self.equation.detail is not None
        constant = self.number(self.equation.detail.constant[index])
        return f"blocks.reduce((sum, own) => sum + (own?.[{index}] ?? 0), {constant})"

    def power(self, base: Node, exponent: Node) -> str:
        return f"Math.pow({self.write(base)}, {self.write(exponent)})"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.equation.inputs)}

    def _detail(self, detail: Detail) -> list[object]:
        """What `_DETAIL` reads. Edges keep every digit, since rows may lie on them."""
        edges = [axis.edges.tolist() if isinstance(axis, Ranks) else None for axis in detail.axes]
        tables = [(t.cuts, [*map(int, t.cells)], t.effects) for t in detail.tables]
        if (radial := detail.radial) is None:
            return [self.equation.axes, edges, tables, [], [], []]
        scales = [*zip(radial.axes, radial.scales.tolist(), strict=True)]
        return [self.equation.axes, edges, tables, scales, radial.centres, radial.effects]


def _short(number: float) -> str:
    return f"{number:.{_DIGITS}g}" if np.isfinite(number) else json.dumps(number)
