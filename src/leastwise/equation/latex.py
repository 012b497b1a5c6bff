"""The equation as an `aligned` block of amsmath, which MathJax and KaTeX also read."""

from collections.abc import Mapping
from typing import ClassVar

from leastwise.design.conditions import CALENDAR
from leastwise.equation.text import Plain
from leastwise.formula.syntax import Node
from leastwise.render.text import harmless

# These have no escape in text that every renderer knows, so they are set as mathematics.
_SIGNS = {"\\": r"\backslash", "^": r"\hat{\ }", "~": r"\sim", "<": "<", ">": ">", "|": "|"}
_ESCAPES = str.maketrans(
    {c: f"\\{c}" for c in "#$%&_{}"} | {c: rf"}}{{{sign}}}\text{{" for c, sign in _SIGNS.items()}
)


class Latex(Plain):
    format = "latex"
    functions: ClassVar[Mapping[str, str]] = {
        "equals": r"\left[{} = {}\right]",
        "matches": r"\left[{} = {}\right]",
        "at_least": r"\left[{} \ge {}\right]",
        "below": r"\left[{} < {}\right]",
        "between": r"\left[{1} \le {0} < {2}\right]",
        "daubechies": r"\mathrm{{db{}}}\left({}, {}, {}\right)",
        "missing": r"\left[{} \text{{ is missing}}\right]",
        "filled": r"\mathrm{{filled}}\left({1}, {2}\right)",
        "max": r"\max\left({}, {}\right)",
        "min": r"\min\left({}, {}\right)",
        "clamp": r"\mathrm{{clamp}}\left({}, {}, {}\right)",
        **{part: r"\mathrm{{" + part + r"}}\left({}\right)" for part in CALENDAR},
        "log": r"\ln\left({}\right)",
        "log10": r"\log_{{10}}\left({}\right)",
        "log2": r"\log_2\left({}\right)",
        "log1p": r"\ln\left(1 + {}\right)",
        "exp": r"\exp\left({}\right)",
        "safe_exp": r"\exp\left({}\right)",
        "normal_cdf": r"\Phi\left({}\right)",
        "sqrt": r"\sqrt{{{}}}",
        "abs": r"\left|{}\right|",
        "sin": r"\sin\left({}\right)",
        "cos": r"\cos\left({}\right)",
        "atan": r"\arctan\left({}\right)",
    }
    operators: ClassVar[Mapping[str, str]] = {"*": r"\cdot"}
    brackets = r"\left({}\right)"

    def document(self) -> str:
        lines = [
            f"{self.text(line.label)} &= " + self.write(line.value, " \\\\\n  &\\quad ")
            for line in (*self.equation.steps, *self.equation.results)
        ]
        remarks = [*self.remarks(units=True), *self.legend("".join(lines))]
        lines += [f"  &{self.text(remark)}" for remark in remarks]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def column(self, name: str) -> str:
        return self.text(name)

    def text(self, value: str) -> str:
        return rf"\text{{{harmless(value).translate(_ESCAPES)}}}"

    def step(self, index: int) -> str:
        return self.text(self.equation.steps[index].label)

    def number(self, value: float) -> str:
        digits, _, exponent = super().number(value).partition("e")
        return rf"({digits} \times 10^{{{int(exponent)}}})" if exponent else digits

    def power(self, base: Node, exponent: Node) -> str:
        return f"{{{self.within(base, '^')}}}^{{{self.write(exponent)}}}"
