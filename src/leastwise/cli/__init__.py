"""The command line. It holds no logic of its own."""

import gc
import io
import os
import signal
import sys
import warnings
from contextlib import suppress

import click

from leastwise.cli.commands import leastwise
from leastwise.cli.output import say, without_passwords
from leastwise.errors import LeastwiseError, OptionError
from leastwise.notes import LeastwiseWarning


def main() -> None:
    # The commands print notes themselves.
    warnings.simplefilter("ignore", LeastwiseWarning)
    # Unwind, so that drafts and temporary files are removed.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    if sys.platform == "linux":
        import resource

        # Each working copy without a name holds a descriptor.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Python has None for a stream that was closed from the start.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    # A file or a pipe gets UTF-8: a locale's encoding may lack a level that an equation names.
    encoding = None if sys.stdout.isatty() else "utf-8"
    sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make many objects that last. Searching them for cycles, also at exit, is wasted.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """The exit status."""
    try:
        with leastwise.make_context("leastwise", arguments) as context:
            leastwise.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        sys.stderr.write(without_passwords(usage.getvalue(), arguments))
        return error.exit_code
    except LeastwiseError as error:
        say("error", without_passwords(error.message, arguments))
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python would complain again as it flushes at exit.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141
    except MemoryError:
        say("error", "out of memory.\nUse fewer terms or levels, or a smaller --block-rows.")
        return 1
    except Exception as error:
        if os.environ.get("LEASTWISE_DEBUG"):
            raise
        remedy = (
            ""
            if isinstance(error, OSError)
            else "\nThis is a fault in leastwise. Set LEASTWISE_DEBUG=1 for details to report."
        )
        say("error", without_passwords(f"{type(error).__name__}: {error}{remedy}", arguments))
        return 1
    return 0
