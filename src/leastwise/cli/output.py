"""Results go to standard output; notes and errors go to standard error."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from typing import Any

from leastwise.atomic import is_stream, protect_inputs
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
    """Refuse, before any work, to write a result over an input or over another result."""
    from leastwise.data.paths import inputs_behind

    files = [target for target in targets if target and not is_stream(target)]
    if len({os.path.realpath(os.path.expanduser(file)) for file in files}) < len(files):
        raise OptionError(f"{files[-1]} is named for two results.\nGive each its own file.")
    for target in filter(None, targets):
        protect_inputs(inputs_behind(list(inputs)), target)


def typed_command() -> str:
    """The command line, for a report: without the credentials that an address may hold."""
    from leastwise.data.paths import without_secrets

    return shlex.join(["leastwise", *map(without_secrets, sys.argv[1:])])
