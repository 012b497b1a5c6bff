"""The equation as SQL for SQLite, whose columns may hold values of any type."""

from collections.abc import Mapping
from typing import ClassVar

from leastwise.equation.sql import Sql
from leastwise.formula.syntax import Node

_EPOCH, _FIRST_DAY = "2440587.5e0", "2451544.5e0"  # a time without a date is of 2000-01-01
_CALENDAR = f"CAST(STRFTIME('%{{}}', FLOOR({{{{}}}} / {{{{}}}}) + {_EPOCH}) AS REAL)"


class Sqlite(Sql):
    format = "sqlite"
    dialect = "SQLite 3.35 or later, with its mathematical functions"
    functions: ClassVar[Mapping[str, str]] = {
        **{
            name: template.replace("GREATEST(", "MAX(").replace("LEAST(", "MIN(")
            for name, template in Sql.functions.items()
        },
        "month": _CALENDAR.format("m"),
        "year": _CALENDAR.format("Y"),
        "weekday": f"(({_CALENDAR.format('w')} + 6) % 7 + 1e0)",
    }
    readings: ClassVar[Mapping[str, str]] = {
        "number": "CAST({} AS REAL)",
        "text": "TRIM(CAST({} AS TEXT), CHAR(32, 9, 10, 13, 160))",
        "boolean": "CASE WHEN LOWER({0}) IN ('1', '1.0', 'true', 't', 'yes', 'y') THEN 1e0 "
        "WHEN LOWER({0}) IN ('0', '0.0', 'false', 'f', 'no', 'n') THEN 0e0 END",
        "date": f"(JULIANDAY({{}}) - {_EPOCH})",
        "datetime": f"ROUND((JULIANDAY({{}}) - {_EPOCH}) * 86400e0, 3)",
        "time": f"ROUND((JULIANDAY({{}}) - {_FIRST_DAY}) * 86400e0, 3)",
    }
    # In double quotes, a column that the table lacks would be taken for text.
    quote, character, has_arrays = "`", "CHAR({})", False

    def utc_offset(self, name: str) -> str:
        column = self.identifier(name)
        days = f"JULIANDAY(SUBSTR({column}, 1, 19)) - JULIANDAY({column})"
        return f"COALESCE(60e0 * ROUND(({days}) * 1440e0), 0e0)"

    def power(self, base: Node, exponent: Node) -> str:
        return f"POWER({self.write(base)}, {self.write(exponent)})"

    def safe(self, node: Node) -> Node:
        return node

    def has_value(self, name: str) -> str:
        """A cast would read any other text as 0, and a number as a Julian day."""
        kind, column = self.equation.inputs[name].type.kind, self.identifier(name)
        if kind == "number":
            return f"{self.column(name)} = {column} AND {super().has_value(name)}"
        is_text = f" AND {column} LIKE '__:%'" if kind == "time" else ""
        is_text = f" AND {column} LIKE '____-%'" if kind in ("date", "datetime") else is_text
        return f"{self.column(name)} IS NOT NULL{is_text}"
