"""Matrices that may be sparse, handled without loading SciPy for those that are not."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def is_sparse(matrix: Any) -> bool:
    return not isinstance(matrix, np.ndarray)


def as_dense(matrix: Any) -> Any:
    return matrix.toarray() if is_sparse(matrix) else matrix


def stack(bodies: Sequence[Any]) -> Any:
    """Their rows, one after the other."""
    if not is_sparse(bodies[0]):
        return np.concatenate(bodies)
    from scipy import sparse

    return sparse.vstack(bodies, format="csr")


def block_diagonal(blocks: Any) -> Any:
    """The sparse matrix with these blocks, which have one shape, on its diagonal."""
    from scipy.sparse import bsr_array

    return bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()


def placed(matrix: Any, first: int, n_rows: int) -> Any:
    """A CSR matrix as the rows from `first` on of a longer one."""
    starts = np.pad(matrix.indptr, (first, n_rows - first - matrix.shape[0]), "edge")
    return type(matrix)((matrix.data, matrix.indices, starts), (n_rows, matrix.shape[1]))
