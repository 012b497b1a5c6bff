"""The lines under the table of a quantile or a robust fit."""

from leastwise.families.family import Statistics
from leastwise.notes import counted
from leastwise.render.text import number


def loss_line(found: Statistics) -> str | None:
    """The fit in a sentence or two; None for the statistics of any other family."""
    freedom = f"on {number(found['df_residual'])} degrees of freedom"
    if isinstance(share := found.get("share_below"), float):
        return (
            f"Mean pinball loss {number(found['pinball_loss'])} {freedom}. "
            f"{number(100 * share, 3)}% of the rows lie at or below the fit."
        )
    if isinstance(count := found.get("set_aside"), int):
        return (
            f"Robust residual SD {number(found['residual_sd'])} {freedom}. "
            f"{counted(count, 'row')} set aside."
        )
    return None
