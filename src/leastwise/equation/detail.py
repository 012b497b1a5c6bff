"""The automatic model's detail in Python and SQL: as data, with a few lines that look it up."""

from collections.abc import Callable, Iterable, Sequence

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


def sql_total(index: int) -> str:
    """The column of `sql_query` for a linear predictor."""
    return _alias("d", index)


def sql_query(detail: Detail, values: Sequence[str], number: Callable[[float], str]) -> str:
    """One row, with a column for each linear predictor. `values` are those of `Equation.axes`."""

    def array(numbers: Iterable[float]) -> str:
        return f"ARRAY[{', '.join(map(number, numbers))}]"

    positions = ["0 AS unused"] * (not values)
    for j, (axis, value) in enumerate(zip(detail.axes, values, strict=True)):
        if isinstance(axis, Ranks) and len(axis.edges):
            edges = f'UNNEST({array(axis.edges.tolist())}) AS edges(" e")'
            value = f'(SELECT COUNT(*) FROM {edges} WHERE " e" <= {value})'
        elif isinstance(axis, Ranks):
            value = "0"
        positions.append(f"CAST({value} AS DOUBLE PRECISION) AS {_alias('p', j)}")
    places = [f"{_place(table)} AS {_alias('t', j)}" for j, table in enumerate(detail.tables)]
    listed = ",\n".join(positions)
    query = ",\n".join(["SELECT *", *places]) + f"\nFROM (SELECT {listed}) AS positions"
    totals = []
    for k, constant in enumerate(detail.constant.tolist()):
        terms = [number(constant)]
        for j, table in enumerate(detail.tables):
            terms.append(
                f"COALESCE(({array(table.effects[:, k].tolist())})[{_alias('t', j)}], 0e0)"
            )
        terms += [_alias("r", k)] * (detail.radial is not None)
        totals.append(f"{_sum(terms)} AS {sql_total(k)}")
    radial = (
        "" if detail.radial is None else f",\nLATERAL ({_radial(detail.radial, number)}) AS radial"
    )
    return "SELECT " + ",\n".join(totals) + f"\nFROM ({query}) AS places{radial}"


def _place(table: Table) -> str:
    """A row's place among a table's cells, from 1; NULL if it is in none."""
    bins, stride = [], 1
    for axis, width, shift, size in table.cuts:
        bins.append(f"{stride} * FLOOR(({_alias('p', axis)} + {shift}) / {width})")
        stride *= size
    cells = ", ".join(str(int(cell)) for cell in table.cells)
    return f"ARRAY_POSITION(ARRAY[{cells}], CAST({' + '.join(bins)} AS INTEGER))"


def _radial(radial: Radial, number: Callable[[float], str]) -> str:
    centres = [_alias("c", j) for j in range(len(radial.axes))]
    effects = [_alias("w", k) for k in range(radial.effects.shape[1])]
    each = zip(radial.axes, radial.scales.tolist(), centres, strict=True)
    squares = [f"POWER({_alias('p', j)} * {number(scale)} - {c}, 2)" for j, scale, c in each]
    height = f"EXP(-LEAST(SQRT({_sum(squares)}), 600e0))"
    totals = (f"SUM({effect} * {height}) AS {_alias('r', k)}" for k, effect in enumerate(effects))
    rows = zip(radial.centres.tolist(), radial.effects.tolist(), strict=True)
    values = ",\n".join(f"({', '.join(map(number, [*at, *own]))})" for at, own in rows)
    names = ", ".join([*centres, *effects])
    return f"SELECT {', '.join(totals)}\nFROM (VALUES {values}) AS centres({names})"


def _sum(terms: Sequence[str]) -> str:
    runs = ("\n  + ".join(terms[j : j + _RUN]) for j in range(0, len(terms), _RUN))
    return " + ".join(f"({run})" for run in runs)


def _alias(letter: str, index: int) -> str:
    """No input's name starts with a space, so this hides none."""
    return f'" {letter}{index + 1}"'
