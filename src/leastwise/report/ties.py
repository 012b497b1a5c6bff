"""Inputs that follow from each other, such as floor areas and their sum."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from leastwise.checks.sample import Columns

# An input is tied if the others explain this share of its variance.
_TIED = 0.95
# It is tied to those that it still correlates with so strongly, given all the rest.
_LEAST_PARTIAL = 0.3


def tied_inputs(columns: Columns) -> list[list[str]]:
    """The sets of numeric columns of which some cannot move while the rest stay the same."""
    # The widest first, which a sum is; and never in the formula's order.
    names = [name for name in sorted(columns) if np.ptp(columns[name])]
    names.sort(key=lambda name: -np.abs(columns[name] - columns[name].mean()).mean())
    n_rows = len(columns[names[0]]) if names else 0
    spare = n_rows - len(names)
    if len(names) < 2 or spare < max(len(names), 8):
        return []
    related = np.corrcoef([columns[name] / np.abs(columns[name]).max() for name in names])
    precision = np.linalg.inv(related + 1e-9 * np.eye(len(names)))
    own = precision.diagonal()
    is_tied = n_rows / spare / own < 1 - _TIED
    partial = np.abs(precision) / np.sqrt(np.outer(own, own))
    linked = (partial > max(_LEAST_PARTIAL, 2.5 / spare**0.5)) | (np.square(related) > _TIED**2)
    count, sets = connected_components(linked & is_tied[:, None], directed=False)
    found = ([names[j] for j in np.flatnonzero(sets == number)] for number in range(count))
    return [members for members in found if len(members) > 1]
