"""For those at home in pandas: predictions that keep their index, and the order of arguments."""

import json
import os
from typing import TYPE_CHECKING, Any

from leastwise.api.table import Table
from leastwise.data.readers.frames import library_of
from leastwise.errors import OptionError

if TYPE_CHECKING:
    import polars as pl


def to_pandas(table: "pl.DataFrame", data: Any) -> Any:
    """With the index of `data`, if that is of pandas. It needs no pyarrow."""
    try:
        import pandas as pd  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        raise OptionError("as_pandas needs pandas.\nInstall it: pip install pandas") from None
    frame = pd.DataFrame({column.name: column.to_numpy() for column in table})
    given = data._data if isinstance(data, Table) else data
    if isinstance(given, dict):
        given = next((v for v in given.values() if library_of(v) == "pandas"), None)
    if library_of(given) != "pandas":
        return frame
    if len(given) == len(frame):
        frame.index = given.index
    elif isinstance(data, Table) and data._where is not None:
        raise OptionError(
            "as_pandas cannot keep the index of rows that where= has filtered.\n"
            "Filter the frame in pandas, as with frame.query()."
        )
    elif given.name is not None:  # a Series that is one row
        frame.index = pd.Index([given.name])
    return frame


def check_order(function: str, data: Any, formula: Any) -> None:
    """Raise an OptionError if the formula comes first, as it does in statsmodels and R."""
    if not (isinstance(data, str) and "~" in data[1:]):
        return
    texts = formula if isinstance(formula, list | tuple) else [formula]
    if all(isinstance(text, str) and ("~" in text[1:] or os.path.exists(data)) for text in texts):
        return
    raise OptionError(
        f"the arguments are swapped: {function} takes the data first, and then the formula.\n"
        f"Write lw.{function}(data, {json.dumps(data[:200], ensure_ascii=False)})."
    )
