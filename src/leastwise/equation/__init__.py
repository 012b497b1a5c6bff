"""A fitted model as an equation, for people and for other programs."""

from leastwise.equation.build import build
from leastwise.equation.excel import Excel
from leastwise.equation.groups import build_groups
from leastwise.equation.latex import Latex
from leastwise.equation.python import Python
from leastwise.equation.sql import Sql
from leastwise.equation.sqlite import Sqlite
from leastwise.equation.text import Plain
from leastwise.equation.writer import Writer
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups
from leastwise.settings import check_choice

_WRITERS: dict[str, type[Writer]] = {
    w.format: w for w in (Plain, Latex, Python, Excel, Sql, Sqlite)
}


def equation(fitted: Fitted | Groups, format: str) -> str:
    check_choice("the equation's format", format, _WRITERS)
    found = build_groups(fitted) if isinstance(fitted, Groups) else build(fitted)
    return _WRITERS[format](found).document()
