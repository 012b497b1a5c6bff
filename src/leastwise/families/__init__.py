"""What the response is taken to be: one file for each family, and its line in `FAMILIES`."""

from typing import Any

from leastwise.errors import OptionError
from leastwise.families.binomial import Binary, Fractions, Logistic, Shares
from leastwise.families.bisquare import Bisquare
from leastwise.families.family import Family
from leastwise.families.gamma import Gamma
from leastwise.families.gaussian import Gaussian, LeastSquares
from leastwise.families.links import LINKS
from leastwise.families.multinomial import Multinomial
from leastwise.families.negative_binomial import NegativeBinomial
from leastwise.families.ordinal import Ordinal
from leastwise.families.pinball import Pinball
from leastwise.families.poisson import Poisson
from leastwise.families.tweedie import Tweedie
from leastwise.notes import listing

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (Gaussian, Binary, Multinomial, Ordinal, Poisson, NegativeBinomial, Gamma, Tweedie)
}
# Those that --quantile and --robust ask for, and --family does not.
_LOSSES: dict[str, type[Family]] = {kind.name: kind for kind in (Pinball, Bisquare)}
# Classes that are faster, or can do more, with one link.
_SPECIAL = {(Gaussian, "identity"): LeastSquares, (Binary, "logit"): Logistic}


def make_family(
    name: str,
    link: str | None = None,
    *,
    classes: bool = True,
    trials: bool = True,
    **parameters: Any,
) -> Family:
    """The family of this name. Without `classes`, a binomial response is a share.

    With `trials`, each share's weight is the number of trials behind it.
    """
    kind = (FAMILIES | _LOSSES)[name]
    link = link or kind.links[0]
    if link not in kind.links:
        raise OptionError(f"the {name} family has no {link} link.\nIt takes {listing(kind.links)}.")
    if kind is Binary and not classes:
        kind = Shares if trials else Fractions
    return _SPECIAL.get((kind, link), kind)(LINKS[link], **parameters)
