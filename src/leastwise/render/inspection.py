"""An Inspection as plain text."""

from collections.abc import Iterable

from leastwise.data.inspect import MOST_LEVELS, ColumnFacts, Inspection
from leastwise.notes import counted, listing
from leastwise.render.text import GAP, fold, harmless, length, pad, wrap


def inspection_text(inspection: Inspection, width: int) -> str:
    width = max(width, 40)
    size = f"{counted(inspection.rows, 'row')}, {counted(len(inspection.columns), 'column')}"
    lines = wrap(f"{inspection.name}: {size}", width)
    alike: dict[str, list[str]] = {}
    for file in inspection.files:
        facts = [v if key == "format" else f"{key} {v}" for key, v in file.read_as.items()]
        alike.setdefault("; ".join(facts), []).append(file.name)
    for how, names in alike.items():
        which = f"{listing(names, 3)} read" if len(inspection.files) > 1 else "Read"
        lines += wrap(f"{which} as {how}", width)
    lines += ["", *_table(inspection.columns, width)]

    remarks = [f"problem: {column.problem}" for column in inspection.columns if column.problem]
    remarks += [f"note: {note.message}" for note in inspection.notes]
    if remarks:
        lines.append("")
    for remark in remarks:
        lines += wrap(remark.replace("\n", " "), width)
    return "\n".join(lines)


def _table(columns: Iterable[ColumnFacts], width: int) -> list[str]:
    rows = [(["column"], ["type"], ["values"], ["missing"])]
    rows += [([harmless(c.name)], [c.type or "problem"], _values(c), _missing(c)) for c in columns]
    name, kind, values, missing = (
        max(length(text) for row in rows for text in row[i] or [""]) for i in range(4)
    )
    room = width - kind - 3 * len(GAP)
    missing = min(missing, room // 4)
    values = min(values, max(room - missing - name, room * 2 // 5))
    widths = (min(name, room - missing - values), kind, values, missing)

    lines = []
    for row in rows:
        # A name is wrapped and never cut, as it has to be typed in a formula.
        cells = [
            [line for text in texts for line in fold(text, most)]
            for texts, most in zip(row, widths, strict=True)
        ]
        if len(cells[2]) > 2:
            cells[2] = [cells[2][0], fold(cells[2][1], values - 2)[0] + " …"]
        for i in range(max(map(len, cells))):
            parts = ("".join(cell[i : i + 1]) for cell in cells)
            padded = (pad(p, w) for p, w in zip(parts, widths, strict=True))
            lines.append(GAP.join(padded).rstrip())
    return lines


def _values(column: ColumnFacts) -> list[str]:
    if column.type is None:
        return ["see below"]
    if column.levels:
        shown = ", ".join(harmless(level)[:60] for level in list(column.levels)[:40])
        return [f"{counted(len(column.levels), 'level')}: {shown}"]
    if column.type == "text" and column.levels is None:
        return [f"over {MOST_LEVELS:,} levels"]
    if column.minimum is None or column.maximum is None:
        return ["none"]
    low, high = (
        end if isinstance(end, str) else f"{end:.8g}" for end in (column.minimum, column.maximum)
    )
    return [f"always {low}" if column.minimum == column.maximum else f"{low} to {high}"]


def _missing(column: ColumnFacts) -> list[str]:
    return [
        f'{count:,} "{harmless(marker)}"' if marker else f"{count:,} empty"
        for marker, count in column.missing.items()
    ]
