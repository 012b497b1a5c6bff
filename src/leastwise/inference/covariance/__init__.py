"""The kinds of standard error, one to a file, and the choice among them."""

from collections.abc import Sequence
from functools import partial

import msgspec

from leastwise.design.categorical import Category
from leastwise.inference.covariance.clustered import cluster_errors
from leastwise.inference.covariance.hac import newey_west
from leastwise.inference.covariance.hc import heteroscedastic
from leastwise.inference.covariance.mm import mm_sandwich
from leastwise.inference.covariance.quantile import quantile_sandwich
from leastwise.inference.covariance.screening import unit_of
from leastwise.inference.covariance.series import series_errors
from leastwise.inference.covariance.shrunk import (
    spread_may_matter,
    with_levels,
    with_penalties,
    with_variances,
)
from leastwise.inference.covariance.solved import Errors, Solved
from leastwise.inference.uncertainty import Departures, Neighbours


def standard_errors(fit: Solved, departures: Departures) -> Errors:
    """The kind that the settings ask for or, under `auto`, that the departures call for."""
    found, notes = with_variances(fit, _chosen(fit, departures))
    return msgspec.structs.replace(with_levels(fit, found), departures=departures), notes


def _chosen(fit: Solved, departures: Departures) -> Errors:
    settings, kind, dispersion = fit.settings, fit.settings.se, departures.overdispersion
    if ways := fit.structure.clusters:
        return _by_clusters(fit, ways, by_leverage=kind in ("auto", "hc2"))
    if kind == "hac":
        return with_penalties(fit, newey_west)
    if kind in ("hc1", "hc2", "hc3"):
        return with_penalties(fit, partial(heteroscedastic, kind=kind))
    if departures.neighbours is not None and not settings.ridge.value:
        return _for_neighbours(fit, departures.neighbours)
    if fit.solution.dispersion is not None:
        return with_penalties(fit, partial(heteroscedastic, kind="hc1"))
    if settings.quantile or settings.robust:
        return quantile_sandwich(fit) if settings.quantile else mm_sandwich(fit)
    if settings.weight_kind == "sampling":
        return with_penalties(fit, partial(heteroscedastic, kind="hc1"))
    if dispersion is not None:
        return _for_overdispersion(fit, dispersion)
    # Ridge gives only bands, which a sandwich would make too narrow to hold its bias.
    if departures.unequal_spread and not settings.ridge.value and spread_may_matter(fit):
        return with_penalties(fit, partial(heteroscedastic, kind="hc2"))
    return fit.classical, []


def _by_clusters(fit: Solved, ways: Sequence[Category], *, by_leverage: bool) -> Errors:
    return with_penalties(fit, partial(cluster_errors, ways=ways, by_leverage=by_leverage), ways)


def _for_overdispersion(fit: Solved, dispersion: float) -> Errors:
    """The larger of the quasi-likelihood error and HC3, which holds however the variance grows."""
    robust, notes = with_penalties(fit, partial(heteroscedastic, kind="hc3", dispersion=dispersion))
    quasi = msgspec.structs.replace(fit.classical, scales=fit.classical.scales * dispersion**0.5)
    # The dispersion would also multiply what a mixed model's errors owe to its random effects.
    found = robust if fit.solution.mixed else fit.at_least(robust, quasi)
    return msgspec.structs.replace(found, kind="overdispersed", df=fit.residual_df), notes


def _for_neighbours(fit: Solved, found: Neighbours) -> Errors:
    over_time = partial(series_errors, clock=found.clock)
    if found.unit is None or (unit := unit_of(fit, found.clock)) is None:
        return with_penalties(fit, over_time)
    errors, notes = _by_clusters(fit, [unit], by_leverage=True)
    if found.across_units:
        errors = fit.at_least(errors, with_penalties(fit, over_time)[0])
    return errors, notes
