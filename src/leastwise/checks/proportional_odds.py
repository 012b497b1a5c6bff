"""Whether each input of ordered classes has the same slope at every threshold: a score test."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.families.ordinal import Ordinal
from leastwise.inference.covariance.correction import whitening
from leastwise.inference.wald import chi_squared_tail
from leastwise.kernels.grouped import GroupSums
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.notes import Note, listing
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.summary.dataset import Dataset
from leastwise.summary.sums import Each, Sums, Together

_ALARM_RATE = 0.01  # shared among the terms
# A departure matters from this size on: its root mean square over rows and thresholds, in units
# of the noise behind the classes.
_LEAST_DEPARTURE = 0.03
# A term with more columns, or a penalty, is tested by its fitted effect alone.
_MOST_COLUMNS, _MOST_SLOPES, _MOST_CLUSTER_CELLS = 12, 600, 20_000_000
# With fewer rows to a level, its fitted effect follows their own classes.
_ROWS_PER_LEVEL = 30
# Thresholds with fewer rows beyond them would raise false alarms, so they share their neighbour's.
_FEWEST_BEYOND = 15


def with_odds_checked(fitted: Fitted, dataset: Dataset, clusters: Sequence[Category]) -> Fitted:
    """With the test's p-value, and a note on the terms that fail it. It takes a pass."""
    if not (fitted.design.classes and fitted.distribution.orders_classes):
        return fitted
    tests = _Tests.of(fitted, dataset, clusters)
    p_value, notes = None, []
    if tests is not None:
        p_value = tests.departure(np.arange(1, len(tests.gradient)))[0]
        notes = _notes(fitted, tests)
    statistics = [fitted.statistics[0] | {"proportional_odds_p_value": p_value}]
    return msgspec.structs.replace(fitted, statistics=statistics, notes=(*fitted.notes, *notes))


@dataclass(frozen=True, slots=True, eq=False)
class _Tests:
    """Derivatives of the log-likelihood, were each tested column to have a slope by threshold."""

    terms: dict[Term, Indices]  # their tested columns, which follow the intercept
    gradient: Matrix  # by tested column and threshold
    information: Matrix  # by two of its cells
    # The gradient's variance: under the model, and then as each way of clustering shows it.
    variances: list[Matrix]
    contrasts: Matrix  # by threshold: the ways in which slopes may differ

    @classmethod
    def of(cls, fitted: Fitted, dataset: Dataset, clusters: Sequence[Category]) -> "_Tests | None":
        """None if there is nothing to test, or too much."""
        terms, combinations = _tested_columns(fitted)
        size = combinations.shape[1] * fitted.coef.shape[1]
        n_cells = size * sum(len(way.levels) for way in clusters)
        if not terms or size > _MOST_SLOPES or n_cells > _MOST_CLUSTER_CELLS:
            return None
        predictor, is_survey = Predictor(fitted, Asked()), fitted.settings.weight_kind == "sampling"
        step = partial(_sums, predictor, combinations, is_survey, clusters)
        sums = dataset.reduce(step, predictor.chunk_rows, "Checking")
        gradient, counts, *bands = sums.first.parts
        if not (contrasts := _contrasts(counts)).size:
            return None
        information, *own = map(_from_bands, bands)
        variances = (own or [information]) + [square(way.sums) for way in sums.second.parts]
        return cls(terms, gradient, information, variances, contrasts)

    def departure(self, columns: Indices) -> tuple[float | None, float, Matrix]:
        """Of these columns' slopes: the p-value; and one Newton step's gain in χ², and its change
        of them by threshold. The model's own coefficients are allowed for, as in Neyman's C(α).
        """
        (width, count), gradient = self.gradient.shape, self.gradient.ravel()
        every = np.eye(width)
        known = np.hstack(
            [np.kron(every[:, :1], np.eye(count)), np.kron(every[:, 1:], np.ones((count, 1)))]
        )
        added, information = np.kron(every[:, columns], self.contrasts), self.information
        added -= known @ _inverse(known.T @ information @ known)[0] @ known.T @ information @ added
        score, p_values = added.T @ gradient, []
        for variance in self.variances:
            inverse, df = _inverse(added.T @ variance @ added)
            p_values += [chi_squared_tail(float(score @ inverse @ score), df)] if df else []
        step = _inverse(added.T @ information @ added)[0] @ score
        changes = (added @ step).reshape(width, count)[columns]
        return max(p_values, default=None), float(score @ step), changes


def _notes(fitted: Fitted, tests: _Tests) -> list[Note]:
    count, failed = fitted.coef.shape[1], []
    least_gain = _LEAST_DEPARTURE**2 * tests.information[:count, :count].sum()
    for term, columns in tests.terms.items():
        p_value, gain, changes = tests.departure(columns)
        if p_value is not None and p_value < _ALARM_RATE / len(tests.terms) and gain > least_gain:
            failed.append((p_value, term, changes))
    if not failed:
        return []
    failed.sort(key=lambda found: found[0])
    names, (p_value, term, changes) = [found[1].name for found in failed], failed[0]
    example = ""
    if term.size == 1 and _is_plain(term) and np.isfinite(slope := fitted.estimates[term.start, 0]):
        slopes = slope * (1 + changes[0] / (fitted.coef[term.start, 0] or np.nan))
        levels, ends = fitted.design.output_names, sorted([slopes.argmin(), slopes.argmax()])
        each = [f"{slopes[k]:.2g} at {levels[k]}|{levels[k + 1]}" for k in ends]
        if np.isfinite(slopes).all():
            example = f" The slope of {fitted.design.names[term.start]} is roughly {listing(each)}."
    what = "odds are not proportional" if fitted.link is None else "slopes are not parallel"
    message = (
        f"The {what}: the effect of {listing(names)} differs between the lower and the higher "
        f"classes of {fitted.response} (p {p_value:.1g}).{example} The one effect shown is an "
        "average, and the chances of single classes may be off. --family multinomial gives each "
        "class its own slopes."
    )
    return [Note("non-proportional-odds", message, tuple(names))]


def _is_plain(term: Term) -> bool:
    return term.kind == "plain" and term.size <= _MOST_COLUMNS


def _tested_columns(fitted: Fitted) -> tuple[dict[Term, Indices], Matrix]:
    """The terms with their tested columns; and those, as combinations of the design's."""
    size, terms = len(fitted.coef), dict[Term, Indices]()
    blocks = [np.eye(size, 1)]
    for term in fitted.design.terms:
        coef, first = fitted.coef[term.columns, :1], sum(block.shape[1] for block in blocks)
        is_thin = not _is_plain(term) and term.size * _ROWS_PER_LEVEL > fitted.rows.used
        if term.kind == "absorbed" or not coef.any() or (is_thin and term.kind != "smooth"):
            continue
        if first > _MOST_SLOPES:
            return {}, blocks[0]
        own = np.eye(term.size) if _is_plain(term) else coef
        blocks.append(np.pad(own, ((term.start, size - term.stop), (0, 0))))
        terms[term] = first + np.arange(own.shape[1])
    return terms, np.hstack(blocks)


def _contrasts(counts: Vector) -> Matrix:
    """A step in the slopes after each class that has enough rows on either side of it."""
    below = np.cumsum(counts)
    fewest = np.minimum(below[:-2], below[-1] - below[1:-1])
    return np.tri(len(counts) - 1, len(counts) - 2, -1)[:, fewest >= _FEWEST_BEYOND]


def _sums(
    predictor: Predictor,
    combinations: Matrix,
    is_survey: bool,
    clusters: Sequence[Category],
    rows: Rows,
) -> Together[Sums, Each[GroupSums]]:
    """The gradient, the rows of each class, the expected information and a survey's variance;
    and the gradient by cluster.
    """
    x, y = predictor.predictors(rows), predictor.encoder.responses(rows)
    z, eta, family = x @ combinations, predictor.eta(rows, x), predictor.fitted.distribution
    assert isinstance(family, Ordinal)
    density, logs = family.link.logs(eta)[2], family.log_probabilities(eta)
    diagonal = np.exp(2 * density - logs[:, :-1]) + np.exp(2 * density - logs[:, 1:])
    bands = np.hstack([diagonal, -np.exp(density[:, :-1] + density[:, 1:] - logs[:, 1:-1])])
    weights = rows.weights_or_ones
    slopes = family.derivatives(eta, y).residuals * weights[:, None]
    each = [weights, weights**2] if is_survey else [weights]
    grams = (np.array([cross(z, z * (w * band)[:, None]) for band in bands.T]) for w in each)
    by_cluster = []
    for way in clusters:
        cells = (z[:, :, None] * slopes[:, None]).reshape(rows.size, z.shape[1] * slopes.shape[1])
        by_cluster.append(GroupSums.of(way.codes(rows), cells, len(way.levels)))
    return Together(Sums((cross(z, slopes), weights @ y, *grams)), Each(tuple(by_cluster)))


def _from_bands(grams: Matrix) -> Matrix:
    """The whole matrix, from the products for each threshold and then for each two neighbours."""
    count, width = (len(grams) + 1) // 2, grams.shape[1]
    whole, k = np.zeros((width, count, width, count)), np.arange(count)
    whole[:, k, :, k] = grams[:count]
    whole[:, k[:-1], :, k[1:]] = whole[:, k[1:], :, k[:-1]] = grams[count:]
    return whole.reshape(width * count, -1)


def _inverse(matrix: Matrix) -> tuple[Matrix, int]:
    """A generalised inverse of a covariance, whatever its units, and its rank."""
    root = whitening(matrix, matrix.diagonal())
    return root @ root.T, root.shape[1]
