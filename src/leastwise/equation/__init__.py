"""A fitted model as an equation, for people and for other programs."""

import os

from leastwise.atomic import PathLike, replacing
from leastwise.equation.build import build
from leastwise.equation.excel import Excel
from leastwise.equation.latex import Latex
from leastwise.equation.python import Python
from leastwise.equation.sql import Sql
from leastwise.equation.sqlite import Sqlite
from leastwise.equation.text import Plain
from leastwise.equation.writer import Writer
from leastwise.errors import OptionError
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups
from leastwise.notes import Note, warn
from leastwise.settings import check_choice

_WRITERS: dict[str, type[Writer]] = {
    w.format: w for w in (Plain, Latex, Python, Excel, Sql, Sqlite)
}
_DETAIL_LEFT_OUT = Note(
    "detail-left-out",
    "These tables are the model without its detail, so they predict less well than predict does. "
    "The workbook holds the whole model; select with --no-detail gives one that tables hold.",
)


def equation(fitted: Fitted | Groups, format: str) -> str:
    check_choice("the equation's format", format, [*_WRITERS, "table"])
    if format != "table":
        return _WRITERS[format](build(fitted)).document()
    from leastwise.equation.lookup import lookup_csv

    if isinstance(fitted, Fitted) and fitted.detail is not None:
        warn([_DETAIL_LEFT_OUT])
    return lookup_csv(fitted)


def write_workbook(fitted: Fitted | Groups, path: PathLike) -> None:
    from leastwise.equation.workbook import Workbook

    if not os.fspath(path).lower().endswith(".xlsx"):
        raise OptionError(f"{path} is no name for a workbook.\nEnd it in .xlsx.")
    content = Workbook(build(fitted)).content()
    with replacing(path) as draft:
        draft.write_bytes(content)
