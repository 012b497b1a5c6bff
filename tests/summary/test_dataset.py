"""A sample of a dataset's rows."""

import numpy as np
import pytest

from leastwise.data.block import Block
from leastwise.design.filters.row_filter import RowFilter
from leastwise.runners.store import InMemory
from leastwise.runners.threads import Threads
from leastwise.summary.dataset import Dataset, Reader
from leastwise.summary.excerpt import Places
from leastwise.summary.sums import Sums


def numbered(n_rows):
    block = Block(0, n_rows, Places(np.arange(n_rows), {}), {"row": np.arange(float(n_rows))})
    return Dataset(Threads(1), [InMemory(block)], Reader(RowFilter(("row",), ())))


def numbers(dataset):
    found = dataset.reduce(lambda rows: Sums(([rows.column("row")],)), 1_000, "Reading")
    return np.concatenate(found.parts[0])


@pytest.mark.parametrize("period", [7, 12, 31])
def test_a_sample_meets_every_phase_of_a_period(period):
    dataset = numbered(5_000 * period)
    rows = numbers(dataset.sample(5_000))
    assert np.array_equal(rows // period, np.arange(5_000))
    assert np.bincount((rows % period).astype(int), minlength=period).min() > 0.7 * 5_000 / period
    assert np.array_equal(numbers(dataset.subset(iter).sample(5_000)), rows)


def test_a_short_table_is_its_own_sample():
    dataset = numbered(10_000)
    assert dataset.sample(5_000) is dataset
