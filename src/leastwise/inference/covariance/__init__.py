"""The kinds of standard error, one to a file."""

from collections.abc import Sequence

from leastwise.design.categorical import Category
from leastwise.inference.covariance.clustered import Clustered
from leastwise.inference.covariance.covariance import Classical, Covariance
from leastwise.inference.covariance.hac import NeweyWest
from leastwise.inference.covariance.hc import Heteroscedastic
from leastwise.inference.covariance.mm import MMSandwich
from leastwise.inference.covariance.quantile import QuantileSandwich
from leastwise.settings import Settings


def choose_covariance(settings: Settings, clusters: Sequence[Category]) -> Covariance:
    """The kind that the settings ask for. `clusters` are the levels of the columns they name."""
    if clusters:
        return Clustered(clusters)
    if settings.se == "hac":
        return NeweyWest(settings.lags)
    if settings.se == "classical" and (settings.quantile or settings.robust):
        return QuantileSandwich() if settings.quantile else MMSandwich()
    kinds = {"classical": Classical(), "hc1": Heteroscedastic(False), "hc3": Heteroscedastic(True)}
    return kinds[settings.se]
