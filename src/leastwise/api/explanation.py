"""Why one row gets its prediction, as users hold it."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from leastwise.model.prediction.explain import Account
from leastwise.render.explanation import explanation_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Explanation:
    """What `Model.explain` gives. Print it for its words."""

    def __init__(self, accounts: Sequence[Account]) -> None:
        self._accounts = accounts

    def plot(self) -> "Figure":
        """The base, the largest parts and the result, as a Matplotlib figure."""
        from leastwise.report.plots.waterfall import waterfall

        return waterfall(self._accounts)

    def __repr__(self) -> str:
        return explanation_text(self._accounts, shutil.get_terminal_size().columns)
