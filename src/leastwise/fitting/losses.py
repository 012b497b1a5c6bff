"""The losses that take the place of least squares: --quantile and --robust."""

from leastwise.design.categorical import Category
from leastwise.errors import OptionError
from leastwise.families import make_family
from leastwise.families.family import Family
from leastwise.settings import Settings


def choose_loss(settings: Settings, classes: Category | None, n_outputs: int) -> Family:
    """The loss that the settings ask for, if the response and the other options allow it."""
    option = "--quantile" if settings.quantile else "--robust"
    rivals = {
        f"--family {settings.family}": settings.family not in (None, "gaussian"),
        f"--link {settings.link}": settings.link not in (None, "identity"),
        "--positive": settings.positive is not None,
        "--robust": settings.robust and bool(settings.quantile),
        "--firth": settings.firth,
    }
    for rival in (name for name, given in rivals.items() if given):
        raise OptionError(f"{option} cannot be combined with {rival}.\nLeave one of them out.")
    if classes is not None:
        raise OptionError(
            f"{classes.name} holds classes, and {option} needs numbers.\n"
            f"Leave out {option}, or check the column with leastwise inspect."
        )
    if n_outputs > 1:
        raise OptionError(f"{option} takes one response.\nFit one model for each.")
    if settings.quantile:
        return make_family("quantile", quantiles=settings.quantile)
    return make_family("robust")
