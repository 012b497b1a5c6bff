"""Errors on labelled rows, as totals that merge."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector

_CALIBRATION_BINS = 10
# Up to this many distinct scores the ROC curve is exact; beyond, neighbours are pooled.
_MOST_SCORES = 50_000
_CURVE_POINTS = 200
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class ErrorTotals:
    """By output, in the solver's units."""

    weight: float
    errors: Matrix  # the sums of the errors, their sizes and their squares
    mean: Vector
    spread: Vector  # Σw(y - mean)²

    @classmethod
    def of(cls, y: Matrix, predicted: Matrix, weights: Vector) -> Self:
        errors, weight = predicted - y, float(weights.sum())
        mean = y[0] + weights @ (y - y[0]) / weight if weight else np.zeros(y.shape[1])
        sums = np.array([weights @ errors, weights @ np.abs(errors), weights @ errors**2])
        return cls(weight, sums, mean, weights @ (y - mean) ** 2)

    def merge(self, other: Self) -> Self:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (weight or 1)
        spread = self.spread + other.spread + gap**2 * self.weight * share
        return type(self)(weight, self.errors + other.errors, self.mean + gap * share, spread)

    def scores(self, output: int, scale: float) -> dict[str, Any]:
        bias, size, square = (self.errors[:, output] / self.weight).tolist()
        variance = float(self.spread[output]) / self.weight
        return {
            "rmse": math.sqrt(square) / scale,
            "mae": size / scale,
            "bias": bias / scale,
            "r_squared": 1 - square / variance if variance else None,
        }


@dataclass(frozen=True, slots=True, eq=False)
class Ranking:
    """One class against the rest: the weight of members and of others at each score."""

    scores: Vector
    members: Vector
    others: Vector

    @classmethod
    def of(cls, scores: Vector, members: Vector, others: Vector) -> Self:
        scores, which = np.unique(scores, return_inverse=True)
        if len(scores) > 2 * _MOST_SCORES:
            run = len(scores) // _MOST_SCORES
            scores, which = scores[::run], which // run
        return cls(scores, *(np.bincount(which, w).astype(float) for w in (members, others)))

    def merge(self, other: Self) -> Self:
        return self.of(
            np.concatenate([self.scores, other.scores]),
            np.concatenate([self.members, other.members]),
            np.concatenate([self.others, other.others]),
        )

    def auc(self) -> float | None:
        pairs = float(self.members.sum() * self.others.sum())
        below = np.cumsum(self.others) - self.others / 2
        return float(self.members @ below) / pairs if pairs else None

    def curve(self) -> list[list[float]]:
        """Points of (false positive rate, true positive rate)."""
        if self.auc() is None:
            return []
        rates = np.cumsum([[0, *self.others[::-1]], [0, *self.members[::-1]]], axis=1)
        rates /= rates[:, -1:]
        length = rates.sum(axis=0)
        chosen = np.unique(np.searchsorted(length, np.linspace(0, 2, _CURVE_POINTS + 1)))
        points: list[list[float]] = rates[:, chosen].T.tolist()
        return points


@dataclass(frozen=True, slots=True, eq=False)
class ClassTotals:
    log_loss: float
    squared_error: float  # the mean over the classes' indicators
    confusion: Matrix  # actual by predicted
    rankings: tuple[Ranking, ...]
    calibration: Matrix  # by bin: weight, and the weighted sums of claimed and observed
    threshold: float
    reached: Matrix  # by class, and by how many `_thresholds` the last class's estimate reaches
    # Of ordered classes: the squared error of the cumulative probabilities, averaged over them.
    ranked_error: float | None = None

    @classmethod
    def of(
        cls,
        y: Matrix,
        estimates: Matrix,
        losses: Vector,
        weights: Vector,
        threshold: float | None,
        *,
        ordered: bool = False,
    ) -> Self:
        """`y` and `estimates` are rows by classes."""
        n_classes, rows = y.shape[1], np.arange(len(y))
        chosen = choose_classes(estimates.T, threshold)
        thresholds = _thresholds(threshold or DEFAULT_THRESHOLD)
        passed = np.searchsorted(thresholds, estimates[:, -1], side="right")
        reached = [np.bincount(passed, weights * y[:, k], len(thresholds) + 1) for k in (0, -1)]
        cell = y.argmax(axis=1) * n_classes + chosen
        confusion = np.bincount(cell, weights, n_classes**2).reshape(n_classes, n_classes)
        rankings = tuple(
            Ranking.of(estimates[:, k], weights * y[:, k], weights * (1 - y[:, k]))
            for k in range(n_classes)
        )
        # Of two classes the positive one is judged; of more, the one that was chosen.
        judged = chosen if n_classes > 2 else 1
        claimed, observed = estimates[rows, judged], y[rows, judged]
        bins = np.clip(claimed * _CALIBRATION_BINS, 0, _CALIBRATION_BINS - 1).astype(np.intp)
        sums = [np.bincount(bins, weights * v, _CALIBRATION_BINS) for v in (1, claimed, observed)]
        return cls(
            float(losses @ weights),
            float(weights @ np.square(y - estimates).mean(axis=1)),
            confusion.astype(float),
            rankings,
            np.array(sums, float).T,
            threshold or DEFAULT_THRESHOLD,
            np.array(reached, float),
            float(weights @ _ranked_errors(y, estimates)) if ordered else None,
        )

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.log_loss + other.log_loss,
            self.squared_error + other.squared_error,
            self.confusion + other.confusion,
            tuple(a.merge(b) for a, b in zip(self.rankings, other.rankings, strict=True)),
            self.calibration + other.calibration,
            self.threshold,
            self.reached + other.reached,
            None if self.ranked_error is None else self.ranked_error + (other.ranked_error or 0),
        )

    def scores(self, classes: tuple[str, ...]) -> dict[str, Any]:
        weight, right = float(self.confusion.sum()), self.confusion.diagonal().tolist()
        actual, predicted = (self.confusion.sum(axis=axis).tolist() for axis in (1, 0))
        areas = [ranking.auc() for ranking in self.rankings]
        known = [area for area in areas[len(classes) == 2 :] if area is not None]
        return (self._by_threshold() if len(classes) == 2 else self._by_order()) | {
            "log_loss": None if math.isnan(self.log_loss) else self.log_loss / weight,
            "rmse": math.sqrt(self.squared_error / weight),
            "accuracy": sum(right) / weight,
            "roc_auc": sum(known) / len(known) if known else None,
            "classes": [
                {
                    "class": name,
                    "rows": actual[k],
                    "precision": right[k] / predicted[k] if predicted[k] else None,
                    "recall": right[k] / actual[k] if actual[k] else None,
                    "roc_auc": areas[k],
                    "roc_curve": self.rankings[k].curve(),
                }
                for k, name in enumerate(classes)
            ],
            "confusion": self.confusion.tolist(),
            "calibration": [
                {"rows": rows, "predicted": claimed / rows, "observed": observed / rows}
                for rows, claimed, observed in self.calibration.tolist()
                if rows
            ],
        }

    def _by_order(self) -> dict[str, Any]:
        """Of ordered classes: scores by which a near miss is better than a far one."""
        if self.ranked_error is None:
            return {}
        weight, places = float(self.confusion.sum()), np.arange(len(self.confusion))
        steps = np.abs(places - places[:, None])
        return {
            "ranked_probability_score": self.ranked_error / weight,
            "mean_steps": float(np.vdot(steps, self.confusion)) / weight,
            "within_one_step": float(self.confusion[steps <= 1].sum()) / weight,
        }

    def _by_threshold(self) -> dict[str, Any]:
        """Of two classes: what calling the second from each threshold on would give."""
        negatives, positives = self.reached.sum(axis=1).tolist()
        wrong, right = np.cumsum(self.reached[:, :0:-1], axis=1)[:, ::-1].tolist()
        thresholds = _thresholds(self.threshold).tolist()
        rows = [
            {
                "threshold": threshold,
                "rows": hits + misses,
                "precision": hits / (hits + misses) if hits + misses else None,
                "recall": hits / positives if positives else None,
                "specificity": 1 - misses / negatives if negatives else None,
            }
            for threshold, hits, misses in zip(thresholds, right, wrong, strict=True)
        ]
        return {"threshold": self.threshold, "thresholds": rows}


def _thresholds(own: float) -> Vector:
    """The twentieths, and the model's own."""
    return np.union1d(np.arange(1, 20) / 20, own)


def _ranked_errors(y: Matrix, estimates: Matrix) -> Vector:
    return np.asarray(np.square(np.cumsum(y - estimates, axis=1)[:, :-1]).mean(axis=1))


def choose_classes(estimates: Matrix, threshold: float | None) -> Indices:
    """From estimates by class and row. Of two classes, the second if it reaches the threshold."""
    if len(estimates) == 2:
        return np.where(estimates[1] >= (threshold or DEFAULT_THRESHOLD), 1, 0)
    chosen: Indices = estimates.argmax(axis=0)
    return chosen
