"""Results go to standard output; notes and errors go to standard error."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from typing import Any

from leastwise.errors import OptionError
from leastwise.notes import Note
from leastwise.render.text import harmless, wrap


def say(kind: str, message: str) -> None:
    # Messages quote users' cells and names.
    print("\n".join(map(harmless, f"{kind}: {message}".split("\n"))), file=sys.stderr)


def say_notes(notes: Iterable[Note], options: dict[str, Any]) -> None:
    if options["quiet"]:
        return
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else 10**6
    for note in notes:
        print("\n".join(wrap(f"note: {note.message}", width)), file=sys.stderr)


def show(result: Any, options: dict[str, Any]) -> None:
    """A result's table or JSON, then its notes."""
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if options["json"] else result)
    sys.stdout.flush()
    say_notes(getattr(result, "notes", ()), options)


def protect(inputs: Iterable[str], *targets: str | None) -> None:
    """Refuse to write a result over what it was made from."""
    for given in inputs:
        for target in filter(None, targets):
            if os.path.isfile(given) and os.path.exists(target) and os.path.samefile(given, target):
                raise OptionError(f"{target} is an input, and would be lost.\nChoose another name.")
