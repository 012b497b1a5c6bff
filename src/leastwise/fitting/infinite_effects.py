"""Leaves out the levels whose absorbed effect would be infinite, such as a firm of only zeros.

The effect fits those rows exactly, whatever the other coefficients, so they say nothing of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.fitting.prepare import SAMPLED_ROWS, PreparedData, SetAside
from leastwise.formula.terms import Formula
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Mask
from leastwise.summary.grouped import GroupSums


def without_infinite_effects(data: PreparedData, formula: Formula) -> PreparedData:
    """The data without those levels' rows. Leaving some out can leave others one-sided in turn."""
    if not data.family.separated or data.factors.plain_names(formula):
        return data
    factors = [data.factors[node] for node in formula.factors]
    absorbed = [f for f in factors if isinstance(f, Categorical) and f.role == "absorbed"]
    if not absorbed or (data.class_levels and len(data.class_levels.levels) > 2):
        return data
    encoder = Encoder(data.design(Formula(formula.outputs, (), True)))
    kept = [(c, np.ones(len(c.levels), bool)) for c in map(data.resolver().category, absorbed)]
    dataset, changed = data.dataset, True
    while changed:
        changed = False
        for category, finite in kept:
            step = partial(_outcomes_by_level, data.family, encoder, category)
            has_both = dataset.reduce(step, SAMPLED_ROWS, "Checking").dense().all(axis=1)
            if not has_both.any():
                raise FitError(
                    f"{data.family.separated.format(category.name)}, in every level.\n"
                    "Leave it out of the absorbed effects."
                )
            if (finite & ~has_both).any():
                finite &= has_both
                selector = _Within([(c, mask.copy()) for c, mask in kept])
                dataset, changed = data.dataset.recounted_subset(selector), len(kept) > 1
    if dataset is data.dataset:
        return data
    rest, whole = replace(data, dataset=dataset).profiled(data.profile.needs), data.dataset.counts
    n_rows = whole.used - dataset.counts.used
    lost = {c.name: int((~finite).sum()) for c, finite in kept if not finite.all()}
    levels = listing([f"{counted(n, 'level')} of {name}" for name, n in lost.items()])
    message = (
        f"Left out {counted(n_rows, 'row')}, of {levels}, in which the "
        "response never leaves the end of its range. Their effects would be infinite, and they "
        "say nothing about the other coefficients."
    )
    note = Note("infinite-effects", message, tuple(lost))
    return replace(rest, set_aside=SetAside(whole, n_rows, "(infinite effect)", note))


@dataclass(frozen=True, slots=True, eq=False)
class _Within:
    """A Selector of the rows in some levels of each category."""

    kept: Sequence[tuple[Category, Mask]]

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        for rows in chunks:
            yield rows.take(np.all([mask[c.codes(rows)] for c, mask in self.kept], axis=0))


def _outcomes_by_level(
    family: Family, encoder: Encoder, category: Category, rows: Rows
) -> GroupSums:
    held = family.outcomes(encoder.responses(rows))
    return GroupSums.of(category.codes(rows), held, len(category.levels))
