"""The automatic model's detail in Python and SQL: as data, with a few lines that look it up."""

from collections.abc import Callable, Sequence
from functools import partial

from leastwise.design.detail import Detail, Radial, Ranks, Table

_RUN = 50  # terms of a sum; SQL engines recurse once for each

PYTHON_FUNCTION = '''\
def _detail(values):
    """What the lookup tables and the radial bases add to each linear predictor."""
    at = [v if e is None else bisect.bisect_right(e, v) for v, e in zip(values, EDGES)]
    parts = [CONSTANT]
    for cuts, cells in TABLES:
        cell = 0
        for axis, width, shift, bins in reversed(cuts):
            cell = cell * bins + (at[axis] + shift) // width
        if cell in cells:
            parts.append(cells[cell])
    point = [at[axis] * scale for axis, scale in SCALES]
    for centre, effects in CENTRES:
        height = math.exp(-math.dist(point, centre))
        parts.append([height * effect for effect in effects])
    return [sum(column) for column in zip(*parts)]'''


def python_constants(detail: Detail) -> list[str]:
    """The assignments that `PYTHON_FUNCTION` reads."""
    edges = [axis.edges.tolist() if isinstance(axis, Ranks) else None for axis in detail.axes]
    tables = [
        ([*map(tuple, t.cuts)], dict(zip(map(int, t.cells), t.effects.tolist(), strict=True)))
        for t in detail.tables
    ]
    scales, centres = [], []
    if (radial := detail.radial) is not None:
        scales = [*zip(radial.axes, radial.scales.tolist(), strict=True)]
        centres = [*zip(radial.centres.tolist(), radial.effects.tolist(), strict=True)]
    lists: dict[str, Sequence[object]] = {
        "EDGES": edges,
        "TABLES": tables,
        "SCALES": scales,
        "CENTRES": centres,
    }
    return [f"CONSTANT = {detail.constant.tolist()}"] + [
        "\n".join([f"{name} = [", *(f"    {entry}," for entry in entries), "]"])
        for name, entries in lists.items()
    ]


def cell_number(table: Table, position: Callable[[int], str], floor: str) -> str:
    """A row's cell, in SQL or in a spreadsheet, from its position on each axis."""
    bins, stride = [], 1
    for axis, width, shift, size in table.cuts:
        bins.append(f"{stride} * {floor}(({position(axis)} + {shift}) / {width})")
        stride *= size
    return " + ".join(bins)


def sql_total(index: int) -> str:
    """The column of `sql_query` for a linear predictor."""
    return _alias("d", index)


def sql_query(
    detail: Detail, values: Sequence[str], number: Callable[[float], str], *, has_arrays: bool
) -> str:
    """One row, with a column for each linear predictor. `values` are those of `Equation.axes`.

    SQLite has neither arrays nor lateral joins, but lets a sum stand beside plain columns.
    """
    positions = [f"0 AS {_alias('p', 0)}"] * (not values)
    for j, (axis, value) in enumerate(zip(detail.axes, values, strict=True)):
        if isinstance(axis, Ranks) and len(axis.edges):
            edges = _values([[number(edge)] for edge in axis.edges.tolist()], ['" e"'], has_arrays)
            value = f'(SELECT COUNT(*) FROM {edges} WHERE " e" <= {value})'
        elif isinstance(axis, Ranks):
            value = "0"
        positions.append(f"CAST({value} AS DOUBLE PRECISION) AS {_alias('p', j)}")
    places = [f"{_place(t, has_arrays)} AS {_alias('t', j)}" for j, t in enumerate(detail.tables)]
    listed = ",\n".join(positions)
    query = ",\n".join(["SELECT *", *places]) + f'\nFROM (SELECT {listed}) AS " positions"'
    sums, beside = list[str](), ""
    if detail.radial is not None:
        sums, centres = _radial(detail.radial, number, has_arrays)
        beside = f",\n{centres}"
        if has_arrays:
            named = ", ".join(f"{own} AS {_alias('r', k)}" for k, own in enumerate(sums))
            beside = f',\nLATERAL (SELECT {named}\nFROM {centres}) AS " radial"'
            sums = [_alias("r", k) for k in range(len(sums))]
    totals = []
    for k, constant in enumerate(detail.constant.tolist()):
        terms = [number(constant), *sums[k : k + 1]]
        for j, table in enumerate(detail.tables):
            effects = list(map(number, table.effects[:, k].tolist()))
            terms.append(_looked_up(table, effects, _alias("t", j), has_arrays))
        totals.append(f"{_sum(terms)} AS {sql_total(k)}")
    return "SELECT " + ",\n".join(totals) + f'\nFROM ({query}) AS " places"{beside}'


def _place(table: Table, has_arrays: bool) -> str:
    """A row's cell; with arrays its place among the table's cells, from 1, or else NULL."""
    cell = f"CAST({cell_number(table, partial(_alias, 'p'), 'FLOOR')} AS INTEGER)"
    cells = ", ".join(str(int(cell)) for cell in table.cells)
    return f"ARRAY_POSITION(ARRAY[{cells}], {cell})" if has_arrays else cell


def _looked_up(table: Table, effects: list[str], place: str, has_arrays: bool) -> str:
    if has_arrays:
        return f"COALESCE((ARRAY[{', '.join(effects)}])[{place}], 0e0)"
    each = zip(table.cells, effects, strict=True)
    return f"CASE {place} {' '.join(f'WHEN {int(c)} THEN {e}' for c, e in each)} ELSE 0e0 END"


def _radial(
    radial: Radial, number: Callable[[float], str], has_arrays: bool
) -> tuple[list[str], str]:
    """The sum for each linear predictor, and the table of centres that it runs over."""
    centres = [_alias("c", j) for j in range(len(radial.axes))]
    effects = [_alias("w", k) for k in range(radial.effects.shape[1])]
    each = zip(radial.axes, radial.scales.tolist(), centres, strict=True)
    squares = [f"POWER({_alias('p', j)} * {number(scale)} - {c}, 2)" for j, scale, c in each]
    height = f"EXP(-{'LEAST' if has_arrays else 'MIN'}(SQRT({_sum(squares)}), 600e0))"
    rows = zip(radial.centres.tolist(), radial.effects.tolist(), strict=True)
    cells = [list(map(number, [*at, *own])) for at, own in rows]
    sums = [f"SUM({effect} * {height})" for effect in effects]
    return sums, _values(cells, [*centres, *effects], has_arrays)


def _values(rows: list[list[str]], names: list[str], has_arrays: bool) -> str:
    """A table of constants. SQLite lets only a SELECT name its columns."""
    if has_arrays and len(names) == 1:
        return f'UNNEST(ARRAY[{", ".join(cell for (cell,) in rows)}]) AS " values"({names[0]})'
    values = ",\n".join(f"({', '.join(row)})" for row in rows)
    if has_arrays:
        return f'(VALUES {values}) AS " values"({", ".join(names)})'
    named = ", ".join(f"column{j} AS {name}" for j, name in enumerate(names, 1))
    return f"(SELECT {named} FROM (VALUES {values}))"


def _sum(terms: Sequence[str]) -> str:
    runs = ("\n  + ".join(terms[j : j + _RUN]) for j in range(0, len(terms), _RUN))
    return " + ".join(f"({run})" for run in runs)


def _alias(letter: str, index: int) -> str:
    """No input's name starts with a space, so this hides none."""
    return f'" {letter}{index + 1}"'
