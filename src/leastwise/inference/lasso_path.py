"""What a search reports of the lasso's path."""

import msgspec


class LassoPath(msgspec.Struct, frozen=True):
    """The winner's formula and ridge, at each strength of the lasso from the largest down."""

    lassos: tuple[float, ...]
    # By strength. The losses are None where a fold could not be fitted.
    cv_loss: tuple[float | None, ...]
    cv_se: tuple[float | None, ...]
    n_kept: tuple[int, ...]  # on all the rows, without the intercept
    # The first few to enter. Their coefficients are by term and strength, per standard deviation.
    terms: tuple[str, ...]
    coefficients: tuple[tuple[float, ...], ...]
    # For each term that the winner keeps: in how many of the folds it was kept.
    n_folds: int
    folds_kept: dict[str, int]
