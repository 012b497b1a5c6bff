"""What the engine asks of whatever runs its passes."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_FEW_ITEMS = 8
Loaded_co = TypeVar("Loaded_co", covariant=True)

# Told what a pass is for, how many of its tasks are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Loadable(Protocol[Loaded_co]):
    def load(self) -> Loaded_co: ...


class Runner(Protocol):
    """Runs `work` on every item. Work and items must pickle: they may go to another process."""

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        """The results in order, with only a few computed ahead of the reader."""

    def reduce(
        self, work: Callable[[T], R], merge: Callable[[R, R], R], items: Sequence[T], label: str
    ) -> R:
        """The results, merged as `merge_in_order` does. Of several errors, the first item's."""

    def hold(
        self, parts: Sequence[Loadable[Any]], convert: Callable[[Any], Any] | None = None
    ) -> Sequence[Loadable[Any]]:
        """Stand-ins that load (and convert) each part only once, however many passes follow.

        What they hold is released when they are no longer referred to.
        """


def each_result(runner: Runner, work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """For quick work with small results: done here for a few items, and in bundles for many."""
    if len(items) <= _FEW_ITEMS:
        return [work(item) for item in items]
    return runner.reduce(partial(_listed, work), operator.add, items, label)


def _listed(work: Callable[[T], R], item: T) -> list[R]:
    return [work(item)]


def merge_in_order(merge: Callable[[R, R], R], results: Iterable[R]) -> R:
    """Merge neighbours pairwise, in a tree that depends on their number alone.

    So no bit of the answer depends on who computed what, and rounding grows with log n.
    """
    pending: list[R] = []
    for count, result in enumerate(results, 1):
        pending.append(result)
        while count % 2 == 0:
            right = pending.pop()
            pending[-1] = merge(pending[-1], right)
            count //= 2
    merged = pending.pop()
    while pending:
        merged = merge(pending.pop(), merged)
    return merged
