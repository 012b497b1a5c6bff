"""Whether the rows that lack an input are mostly of one class."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from leastwise.data.block import Block
from leastwise.design.categorical import Category
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.numeric import Vector
from leastwise.numeric.distributions import two_sided_p
from leastwise.runners.runner import Loadable, merge_in_order
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.sums import Sums, merged

# A class must lose this much more of its rows than the others do, beyond chance.
_LEAST_EXCESS, _ALARM_RATE = 0.1, 0.005


def uneven_drop_notes(fitted: Fitted, dataset: Dataset) -> Iterator[Note]:
    """It takes a pass, if a classifier's rows were dropped."""
    classes, counts, reader = fitted.design.classes, dataset.counts, dataset.reader
    lacking = counts.missing.keys() - set(fitted.responses)
    if classes is None or not lacking or reader.selector is not None:
        return
    work = partial(_of_part, reader.row_filter, classes, fitted.responses)
    sizes, lost, causes = dataset.runner.reduce(work, merged, dataset.parts, "Checking").parts
    # One class that loses many rows would hide a second, so each is set aside once it is found.
    rest, worst = np.ones(len(sizes), bool), []
    while rest.sum() > 1 and (excess := _excess(sizes[rest], lost[rest])).max() >= _LEAST_EXCESS:
        worst.append(int(np.flatnonzero(rest)[excess.argmax()]))
        rest[worst[-1]] = False
    if worst:
        names = list(dict.fromkeys(name for (name, k), _ in causes.most_common() if k in worst))
        shares = [
            f'{lost[k] / sizes[k]:.0%} of the rows whose {classes.name} is "{classes.levels[k]}"'
            for k in worst
        ]
        those = "those classes for rarer than they are"
        those = those if worst[1:] else "that class for rarer than it is"
        message = (
            f"{listing(shares)} were dropped for lack of {listing(names, 3)}, against "
            f"{lost[rest].sum() / sizes[rest].sum():.0%} of the others. So the model takes "
            f"{those}. Add --missing fill, or leave the emptiest column out."
        )
        yield Note("dropped-unevenly", message, tuple(names))


def _excess(sizes: Vector, lost: Vector) -> Vector:
    """How much more of its rows each class lost than the others; 0 if that could be chance."""
    rest = np.maximum(sizes.sum() - sizes, 1)
    own, others = lost / sizes, (lost.sum() - lost) / rest
    overall = lost.sum() / sizes.sum()
    errors = np.sqrt(max(overall * (1 - overall), 1e-12) * (1 / sizes + 1 / rest))
    # Half a row is taken off, as the counts are whole.
    p_values = two_sided_p(np.maximum(own - others - 0.5 / sizes, 0) / errors, None)
    return np.where(p_values * len(sizes) < 2 * _ALARM_RATE, own - others, 0)


def _of_part(
    row_filter: RowFilter, classes: Category, responses: tuple[str, ...], part: Loadable[Block]
) -> Sums:
    chunks = row_filter.cut(part.load(), chunk_rows(len(row_filter.numeric)))
    return merge_in_order(merged, (_by_class(row_filter, classes, responses, c) for c in chunks))


def _by_class(
    row_filter: RowFilter, classes: Category, responses: tuple[str, ...], rows: Rows
) -> Sums:
    """How many rows each class has, how many of them have a gap, and in which columns."""
    rows = rows.take(~np.logical_or.reduce([rows.gaps(name) for name in responses]))
    rows = rows.take(classes.codes(rows) >= 0)
    codes, gaps = classes.codes(rows), row_filter.gaps(rows)
    count = partial(np.bincount, minlength=len(classes.levels))
    lost = np.logical_or.reduce([np.zeros(rows.size, bool), *gaps.values()])
    causes = Counter(
        {(name, k): n for name in gaps for k, n in enumerate(count(codes[gaps[name]]).tolist())}
    )
    return Sums((count(codes), count(codes[lost]), +causes))
