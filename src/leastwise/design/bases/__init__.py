"""Basis functions, one to a file."""

from typing import TypeAlias, get_args

from leastwise.design.bases.cosine import Cosine
from leastwise.design.bases.fourier import Fourier
from leastwise.design.bases.rbf import Rbf
from leastwise.design.bases.smooth import Smooth
from leastwise.design.bases.spline import Spline
from leastwise.design.bases.tangent import Tangent
from leastwise.design.bases.wavelet import Wavelet

AnyBasis: TypeAlias = Cosine | Fourier | Rbf | Smooth | Spline | Tangent | Wavelet

# Those that a formula can name.
BASES: dict[str, type[AnyBasis]] = {
    kind.__name__.lower(): kind for kind in get_args(AnyBasis) if kind is not Tangent
}
