"""The plainest summaries: arrays that add, and two summaries side by side."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar


class Mergeable(Protocol):
    def merge(self, other: Self, /) -> Self: ...


S = TypeVar("S", bound=Mergeable)
T = TypeVar("T", bound=Mergeable)


def merged(left: S, right: S) -> S:
    return left.merge(right)


@dataclass(frozen=True, slots=True, eq=False)
class Sums:
    parts: tuple[Any, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Together(Generic[S, T]):
    first: S
    second: T

    def merge(self, other: Self) -> Self:
        return type(self)(self.first.merge(other.first), self.second.merge(other.second))


@dataclass(frozen=True, slots=True, eq=False)
class Each(Generic[S]):
    parts: tuple[S, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(merged, self.parts, other.parts)))
