"""The equation as a Python module that needs only the standard library."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from leastwise.data.spellings import FINAL_STOPS, IGNORED
from leastwise.design.expression import FUNCTIONS
from leastwise.equation.detail import PYTHON_FUNCTION, python_constants
from leastwise.equation.writer import Writer
from leastwise.formula.syntax import Node, Number
from leastwise.render.text import harmless

_READERS = {
    "number": """\
def _number(value):
    return float(value)""",
    "text": """\
def _text(value):
    return unicodedata.normalize("NFC", str(value).strip())""",
    "boolean": """\
def _boolean(value):
    word = str(value).strip().lower()
    true, false = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
    return float(word in true) if word in true + false else None""",
    "datetime": '''\
def _datetime(value):
    """Seconds since 1970, from a date, a datetime or ISO text. No time zone means UTC."""
    moment = datetime.datetime.fromisoformat(str(value).strip())
    return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()


def _utc_offset(value):
    offset = datetime.datetime.fromisoformat(str(value).strip()).utcoffset()
    return offset.total_seconds() if offset else 0''',
    "date": """\
def _date(value):
    return _datetime(value) / 86400""",
    "time": '''\
def _time(value):
    """Seconds, from a time, a timedelta or text such as 13:05:30."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return sum(float(part) * unit for part, unit in zip(str(value).split(":"), (3600, 60, 1)))''',
}
_DAY = "(datetime.date(1970, 1, 1) + datetime.timedelta({} // {}))"
_READ = """\
def _read(value, convert):
    word = str(value).strip()
    gap = word in MISSING or (convert is not _text and word.lower() in ("nan", "nat", "<na>"))
    gap = gap or (not isinstance(value, str) and word in ("nan", "NaT", "<NA>"))
    return None if value is None or gap else convert(value)"""
_SPELLED = f'''\
def _spelled(text, levels):
    """The level that a text spells in another case or form, or with a final stop; else the text."""
    key = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text or "").casefold())
    key = re.sub({IGNORED!a}, "", key)
    return levels.get(key.rstrip({FINAL_STOPS!r}) or key, text)'''
_DAUBECHIES = '''\
@functools.lru_cache(maxsize=None)
def _mother(order):
    """The wavelet at steps of 1/4096, by the cascade algorithm."""
    low = FILTERS[order]
    heights = [64 * (-1) ** i * tap for i, tap in enumerate(reversed(low))]
    for _ in range(11):
        finer = [0.0] * (2 * len(heights) + len(low) - 2)
        for i, height in enumerate(heights):
            for j, tap in enumerate(low):
                finer[2 * i + j] += height * tap
        heights = finer
    return [0.0, *heights] + [0.0] * len(low)


def _daubechies(order, position, scale, copy):
    heights, support, value = _mother(order), 2 * order - 1, 0.0
    cell, within = divmod(min(max(position, 0), 1 - 2**-53) * 2**scale, 1)
    for offset in range(support):
        if (cell - offset + support // 2) % 2**scale == copy:
            i, part = divmod((within + offset) * 4096, 1)
            value += heights[int(i)] * (1 - part) + heights[int(i) + 1] * part
    return value'''


class Python(Writer):
    format = "python"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"math.{name}({{}})" for name in FUNCTIONS if name != "abs"},
        "equals": "({} == {})",
        "matches": "({} == {})",
        "at_least": "({} >= {})",
        "below": "({} < {})",
        "between": "({1} <= {0} < {2})",
        "missing": "({})",
        "filled": "({2} if {0} else {1})",
        "max": "max({}, {})",
        "min": "min({}, {})",
        "clamp": "min(max({}, {}), {})",
        "month": f"{_DAY}.month",
        "weekday": f"{_DAY}.isoweekday()",
        "year": f"{_DAY}.year",
        "hour": "({} // 3600 % 24)",
        "safe_exp": "math.exp(min({}, 600))",
        "normal_cdf": "(math.erfc(-({}) / math.sqrt(2)) / 2)",
        "daubechies": "_daubechies({}, {}, {}, {})",
    }

    def document(self) -> str:
        equation = self.equation
        kinds = {column.type.kind for column in equation.inputs.values()}
        kinds |= {"datetime"} if "date" in kinds else set()
        helpers = [_READ, *(code for kind, code in _READERS.items() if kind in {*kinds, "text"})]
        modules = ["datetime"] * bool(kinds & {"datetime", "time"}) + ["math", "unicodedata"]
        constants = [f"MISSING = {equation.missing!a}"]
        if self._levels:
            constants.append(f"LEVELS = {self._levels!a}")
            helpers.append(_SPELLED)
            modules.append("re")
        if equation.daubechies:
            import pywt

            filters = {
                int(b.mother[2:]): pywt.Wavelet(b.mother).rec_lo for b in equation.daubechies
            }
            constants.append(f"FILTERS = {filters}")
            helpers.append(_DAUBECHIES)
            modules.append("functools")
        if equation.detail is not None:
            constants += python_constants(equation.detail)
            helpers.append(PYTHON_FUNCTION)
            modules.append("bisect")
        head = [
            # Users' words start on the third line: a "coding:" in the first two would count.
            '"""A model fitted by leastwise."""',
            "\n".join(f"# {remark}" for remark in self.remarks()),
            "\n".join(f"import {module}" for module in sorted(modules)),
            "\n".join(constants),
        ]
        return "\n\n\n".join(["\n\n".join(head), self._predict(), *helpers])

    @cached_property
    def _levels(self) -> dict[str, dict[str, str]]:
        return {name: own.by_key for name, own in self.equation.spellings.items() if own.by_key}

    def _predict(self) -> str:
        equation, results = self.equation, self.equation.results
        body = ['"""From a dict of the inputs. None if one is missing, or a level is unknown."""']
        body += ["x = {"]
        body += [
            f"    {name!r}: _read(row[{name!r}], _{column.type.kind}),"
            for name, column in equation.inputs.items()
        ]
        body += ["}"]
        if self._levels:
            body += ["x.update({name: _spelled(x[name], LEVELS[name]) for name in LEVELS})"]
        tests = ["None in x.values()"]
        if equation.fills:
            body[0] = '"""From a dict of the inputs. A gap is None."""'
            tests = [f"x[{n!r}] is None" for n in equation.inputs if n not in equation.fills]
        tests += [f"{self.write(x)} in {{{self.listed(gaps)}}}" for x, gaps in equation.markers]
        tests += [
            f"{self.write(x)} not in {{{self.listed(known)}}}" for x, known in equation.levels
        ]
        for test in tests:
            body += [f"if {test}:", "    return None"]
        if equation.detail is not None:
            body += ["detail = _detail([", *(f"    {self.write(x)}," for x in equation.axes), "])"]
        names = [*map(self.step, range(len(equation.steps)))]
        names += [f"y{k}" for k in range(1, len(results) + 1)]
        for name, line in zip(names, [*equation.steps, *results], strict=True):
            value = self.write(line.value, "\n        ")
            body += [f"# {harmless(line.label)}", f"{name} = (", f"    {value}", ")"]
        pairs = ", ".join(f"{line.name!r}: float(y{k})" for k, line in enumerate(results, 1))
        body.append(f"return {{{pairs}}}" if len(results) > 1 else "return float(y1)")
        return "\n    ".join(["def predict(row):", *body])

    def column(self, name: str) -> str:
        return f"x[{name!r}]"

    def gap(self, name: str) -> str:
        if not (codes := self.gap_codes(name)):
            return f"{self.column(name)} is None"
        return f"{self.column(name)} in (None, {codes})"

    def utc_offset(self, name: str) -> str:
        return f"(_read(row[{name!r}], _utc_offset) or 0)"

    def text(self, value: str) -> str:
        return repr(value)

    def step(self, index: int) -> str:
        return f"z{index + 1}"

    def detail(self, index: int) -> str:
        return f"detail[{index}]"

    def power(self, base: Node, exponent: Node) -> str:
        if isinstance(exponent, Number) and exponent.value.is_integer():
            return f"{self.within(base, '^')} ** {self.write(exponent)}"
        # With ** a negative base would give a complex number, not an error.
        return f"math.pow({self.write(base)}, {self.write(exponent)})"
