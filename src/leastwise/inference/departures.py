"""What the training rows showed that classical errors do not allow for. It is saved."""

import msgspec


class Neighbours(msgspec.Struct, frozen=True, omit_defaults=True):
    """Rows that are near on a clock have related errors."""

    clock: str  # the column
    last: float  # its highest value in training
    correlation: float  # of neighbouring residuals
    unit: str | None = None  # the category within whose levels they are related, in a panel
    across_units: bool = False  # whether the units of one period are related too


class Departures(msgspec.Struct, frozen=True, omit_defaults=True):
    """Nothing is looked for under `--se classical`."""

    unequal_spread: tuple[int, ...] = ()  # the outputs that have it
    overdispersion: float | None = None  # Pearson's dispersion, where the family's is 1
    neighbours: Neighbours | None = None
