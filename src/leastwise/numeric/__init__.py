"""Array types and arithmetic that the rest of the package shares."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

# Always float64, but NumPy's own annotations lose track of that.
Vector = NDArray[np.floating[Any]]
Matrix = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

if TYPE_CHECKING:
    Array = Matrix
else:
    # For saved fields, whose decoder needs a class.
    Array = np.ndarray
