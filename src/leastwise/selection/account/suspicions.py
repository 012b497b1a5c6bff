"""Signs that a validation score flatters the model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Request, Scan, Source
from leastwise.design.encode import Encoder
from leastwise.formula.syntax import quote
from leastwise.inference.selection import SelectionReport
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.runners.runner import Loadable, Runner
from leastwise.selection.automatic.inputs import UNIT_WORDS
from leastwise.selection.automatic.leaks import SUSPECT
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.times import name_words
from leastwise.solvers.direct.ladder import summary_of
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.gram import Gram

if TYPE_CHECKING:
    import polars as pl

_ID_WORDS = UNIT_WORDS | {
    "id",
    "uid",
    "household",
    "family",
    "school",
    "batch",
    "session",
    "cluster",
    "group",
}
_COUNT_WORDS = frozenset(["years", "yrs", "months", "weeks", "days", "n", "num", "per"])
_LARGEST_COUNT = 100
_ENOUGH_ROWS = 10_000  # for a leak to show


def repeated_id_notes(source: Source, runner: Runner, responses: Sequence[str]) -> Iterator[Note]:
    """Looks at the first block of any column that is named like an id."""
    names = tuple(c for c in source.columns if _is_named_like_an_id(c) and c not in responses)
    if not names:
        return

    def count(scan: Scan) -> list[tuple[int, int]]:
        return next(runner.map(_distinct_values, scan.parts[:1], "Checking"))

    counts = source.run(Request({}, names), runner, count)
    repeated = [
        (d, name) for name, (d, filled) in zip(names, counts, strict=True) if 5 <= d <= filled / 1.5
    ]
    if repeated:
        suspects = tuple(name for _, name in sorted(repeated))
        message = (
            f"{listing(suspects)} {'look like ids' if suspects[1:] else 'looks like an id'}, with "
            "values that repeat across folds. If rows with the same value are alike, the score "
            f"is too good for new ones: add --group {quote(suspects[0]).replace('`', chr(34))}."
        )
        yield Note("repeated-id", message, suspects)


def leak_notes(dataset: Dataset, union: UnionDesign, times: Sequence[str]) -> Iterator[Note]:
    """`union` holds each input as it is. `times` are known in advance, so they leak nothing."""
    design = union.design
    step = partial(summary_of, Gram.of, Encoder(design))
    sample = dataset.sample(_ENOUGH_ROWS)
    products = sample.reduce(step, chunk_rows(design.width), "Checking").products
    centred = products - np.outer(products[0], products[0]) / products[0, 0]
    varies = centred.diagonal() > 1e-9 * products.diagonal()
    spreads = np.sqrt(np.where(varies, centred.diagonal(), np.inf))
    shares = np.square(centred / spreads / spreads[:, None])[design.x, design.y].max(axis=1)
    shares[[name in times for name in design.names]] = 0
    if names := [design.names[j] for j in np.argsort(-shares) if shares[j] >= SUSPECT]:
        message = (
            f"{listing(names)} all but restate{'s' * (len(names) == 1)} the target (R² "
            f"{shares.max():.3f} alone). Leave out any column that will not be known when "
            "you predict."
        )
        yield Note("target-leak", message, tuple(names))


def validation_notes(report: SelectionReport) -> Iterator[Note]:
    expected, tested = report.nested_loss or report.best.cv_loss, report.test_loss
    if (
        expected
        and tested
        and tested > max(1.3 * expected, expected + 3 * (report.best.cv_se or 0))
    ):
        message = (
            f"The test rows' error is {tested / expected:.2g} times that in validation. They may "
            "be few, or differ from the training rows; if they are like new rows, expect theirs."
        )
        yield Note("test-worse", message)


def grouped_rows_note(fitted: Fitted, group: str | None) -> Note | None:
    """Why the errors would mislead, if they take the rows of the folds' groups as independent."""
    if group is None or fitted.se == "cluster" or not fitted.gives_errors:
        return None
    if any(c.role == "shrunk" and c.name == group for c in fitted.design.categories):
        return None
    message = (
        f"The folds take the rows of one {group} to be alike, and without --cluster {group} the "
        "standard errors would not."
    )
    return Note("grouped-rows", message, (group,))


def _is_named_like_an_id(name: str) -> bool:
    words = name_words(name)
    last = words[-1] if words else ""
    if last != "id" and _COUNT_WORDS.intersection(words[:-1]):
        return False
    numbered = last in ("no", "nr", "number", "code", "name") and len(words) > 1
    word = words[-2] if numbered else last
    return word in _ID_WORDS or word.removesuffix("id") in _ID_WORDS


def _distinct_values(part: Loadable[Block]) -> list[tuple[int, int]]:
    kept = part.load().kept
    assert kept is not None
    columns = [column.drop_nulls() for column in kept.get_columns()]
    return [(0 if _holds_counts(c) else c.n_unique(), len(c)) for c in columns]


def _holds_counts(column: "pl.Series") -> bool:
    """As years of "school" are: small numbers that pile up on one, and are not in runs."""
    numbers = column.cast(str).cast(float, strict=False).to_numpy()
    if len(name_words(column.name)) > 1 or column.name.lower().endswith("id"):
        return False
    if not (len(numbers) and (np.abs(numbers) <= _LARGEST_COUNT).all()):
        return False
    sizes = np.unique(numbers, return_counts=True)[1]
    return bool(sizes.max() > 3 * sizes.mean() and np.count_nonzero(np.diff(numbers)) > len(sizes))
