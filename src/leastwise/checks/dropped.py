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
    rest = np.maximum(sizes.sum() - sizes, 1)
    own, others = lost / sizes, (lost.sum() - lost) / rest
    overall = lost.sum() / sizes.sum()
    errors = np.sqrt(max(overall * (1 - overall), 1e-12) * (1 / sizes + 1 / rest))
    # Half a row is taken off, as the counts are whole.
    p_values = two_sided_p(np.maximum(own - others - 0.5 / sizes, 0) / errors, None)
    excess = np.where(p_values * len(sizes) < 2 * _ALARM_RATE, own - others, 0)
    worst = int(excess.argmax())
    if excess[worst] >= _LEAST_EXCESS:
        names = [name for (name, k), _ in causes.most_common() if k == worst]
        message = (
            f'{own[worst]:.0%} of the rows whose {classes.name} is "{classes.levels[worst]}" were '
            f"dropped for lack of {listing(names, 3)}, against {others[worst]:.0%} of the others. "
            "So the model takes that class for rarer than it is, and may misjudge it. Add "
            "--missing fill, or leave the emptiest column out."
        )
        yield Note("dropped-unevenly", message, tuple(names))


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
