"""Seeded randomness that depends on a row alone, never on the block that holds it."""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]


def scramble(words: Words, seed: int = 0) -> Words:
    """Each word mixed so that its bits look independent (the finaliser of SplitMix64)."""
    mixed = words + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def shuffled(positions: NDArray[np.integer], size: int, seed: int) -> NDArray[np.int64]:
    """Where a random permutation of range(size) sends `positions`, without building it."""
    half = max(2, -(-(size - 1).bit_length() // 2))
    mask = np.uint64(2**half - 1)
    # The rounds of a Feistel network, as tables.
    words = np.arange(2**half, dtype=np.uint64)
    whole = np.int32 if half < 16 else np.int64
    rounds = [(scramble(words, 4 * seed + turn) & mask).astype(whole) for turn in range(4)]

    def permute(values: NDArray[np.integer]) -> NDArray[np.integer]:
        left, right = values >> half, values & (2**half - 1)
        for table in rounds:
            left ^= table.take(right, mode="wrap")
            left, right = right, left
        return np.asarray(left << half | right)

    result = permute(positions.astype(whole))
    # The network permutes a power of four; walk on from whatever lands past the end.
    outside = np.flatnonzero(result >= size)
    while len(outside):
        result[outside] = moved = permute(result.take(outside))
        outside = outside.compress(moved >= size)
    return result.astype(np.int64)
