"""The means over the training rows that a prediction's parts are measured from.

Most models need no pass for them: their summary or the profile holds them already.
"""

from functools import partial

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.detail import Detail, positions_on
from leastwise.design.encode import Encoder
from leastwise.design.profile import Profile
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted, Means
from leastwise.numeric import Vector
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.sums import Sums


def with_means(fitted: Fitted, dataset: Dataset, profile: Profile | None = None) -> Fitted:
    """The model with its means. A `profile` must be of all the rows."""
    design, detail, columns = fitted.design, fitted.detail, None
    if len(design.plain_inputs) > limits.PARTS.most and not fitted.settings.lasso:
        return fitted
    if profile and fitted.means:  # the solver has found them
        columns = fitted.means.columns
    elif profile and not (fitted.summarises_columns or design.fills):
        columns = _from_profile(design, profile, is_weighted=fitted.settings.weights is not None)
    encoder = None if fitted.summarises_columns or columns is not None else Encoder(design)
    if not (encoder or design.offsets or detail):
        return fitted if columns is None else msgspec.structs.replace(fitted, means=Means(columns))
    step = partial(_totals, encoder, design.offsets, detail)
    weight, *totals = dataset.reduce(step, chunk_rows(design.row_entries), "Averaging").parts
    own, offsets, blocks = (total / weight for total in totals)
    means = Means(own if encoder else columns, tuple(offsets.tolist()), blocks if detail else None)
    return msgspec.structs.replace(fitted, means=means)


def with_added_means(grown: Fitted, before: Fitted, added: Dataset, share: float) -> Fitted:
    """As `with_means`, for an updated model. The added rows have this share of the weight."""
    if before.means is None or (new := with_means(grown, added).means) is None:
        return grown
    pairs = zip(before.means.offsets, new.offsets, strict=True)
    means = Means(offsets=tuple(old + share * (own - old) for old, own in pairs))
    return msgspec.structs.replace(grown, means=means)


def _from_profile(design: Design, profile: Profile, *, is_weighted: bool) -> Vector | None:
    """None unless each column is one number or one level. A profile's counts are not weighted."""
    categories = design.categories
    if len(categories) < len(design.pieces) or (categories and is_weighted):
        return None
    known = dict(zip(profile.needs.spreads, profile.mean.tolist(), strict=True))
    sizes = [category.sizes(profile.levels[category.expression]) for category in categories]
    shares = [own / own.sum() for own in sizes]
    means = [1.0] * design.intercept
    for powers, parts in design.without_absorbed().columns[design.intercept :]:
        if len(powers) + len(parts) > 1 or (powers and powers[0][1] > 1):
            return None
        if parts:
            means.append(shares[parts[0][0]][parts[0][1]])
            continue
        variable = design.variables[powers[0][0]]
        means.append((known[variable.expression] - variable.shift) * variable.scale)
    return np.concatenate([means, *(shares[categories.index(c)][1:] for c in design.absorbed)])


def _totals(
    encoder: Encoder | None, offsets: tuple[str, ...], detail: Detail | None, rows: Rows
) -> Sums:
    """The weight, and the weighted sums of X's columns, of the offsets and of the detail."""
    weights = rows.weights_or_ones
    columns = 0.0 if encoder is None else encoder.wide_predictors(rows).T @ weights
    positions = positions_on(detail.axes if detail else (), rows)
    blocks = [weights @ block.eta(positions) for block in (detail.blocks if detail else ())]
    own = [weights @ rows.values(text) for text in offsets]
    return Sums((weights.sum(), columns, np.array(own), np.array(blocks)))
