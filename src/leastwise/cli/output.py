"""Results go to standard output; notes and errors go to standard error."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable
from typing import Any

from leastwise.addresses import without_secrets
from leastwise.atomic import is_stream, protect_inputs
from leastwise.errors import OptionError
from leastwise.notes import Note
from leastwise.render.text import harmless, terminal_width, wrap

# At the start of an argument or of a flag's value, and up to the last name or the first wildcard.
_ABSOLUTE_FOLDER = re.compile(r"^(--[\w-]+=|-o|)(?:[A-Za-z]:)?[/\\](?:[^*?]*[/\\])?(?=[^/\\])")


def say(kind: str, message: str) -> None:
    # Messages quote users' cells and names.
    print("\n".join(map(harmless, f"{kind}: {message}".split("\n"))), file=sys.stderr)


def without_passwords(message: str, arguments: Iterable[str]) -> str:
    """A message in which no argument shows the credentials of an address, wherever it was put."""
    for argument in arguments:
        address = argument.partition("=")[2] if argument.startswith("--") else argument
        message = message.replace(address, without_secrets(address))
    return message


def say_notes(notes: Iterable[Note], options: dict[str, Any]) -> None:
    if options["quiet"]:
        return
    width = terminal_width() if sys.stderr.isatty() else 10**6
    for note in notes:
        print("\n".join(wrap(f"note: {note.message}", width)), file=sys.stderr)


def show(result: Any, options: dict[str, Any]) -> None:
    """A result's table or JSON, then its notes."""
    text = json.dumps(result.to_dict(), indent=2, allow_nan=False) if options["json"] else result
    try:
        print(text, flush=True)
    finally:  # whoever reads only the first lines needs the notes too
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
    """The command line, for a report: without credentials, or the folders of absolute paths."""
    shown = (_ABSOLUTE_FOLDER.sub(r"\1", without_secrets(argument)) for argument in sys.argv[1:])
    return shlex.join(["leastwise", *shown])
