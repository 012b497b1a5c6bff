"""What every command shares: the layout of its help, and a check of its flags."""

from collections import Counter
from enum import StrEnum
from typing import Any

import click

# A longer flag has its help on the next line.
NAMES_WIDTH = 22


class Heading(StrEnum):
    """The parts of a command's help, in their order."""

    OWN = "Options"
    MODEL = "The model"
    DATA = "The data"
    ERRORS = "Errors and intervals"
    VALIDATION = "Validation"
    SOLVER = "The solver"
    RUNNING = "Running"
    OUTPUT = "Output"


class HeadedOption(click.Option):
    """A flag that the help lists under a heading."""

    def __init__(self, *args: Any, heading: Heading, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.heading = heading


class Command(click.Command):
    """A command of leastwise."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the flags by heading. Those that have none are the command's own."""
        sections: dict[Heading, list[tuple[str, str]]] = {heading: [] for heading in Heading}
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                sections[getattr(flag, "heading", Heading.OWN)].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=NAMES_WIDTH)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value, and is given several times."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for flag, times in Counter(given).items():
            if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                name = max(flag.opts, key=len)
                raise click.UsageError(f"{name} is given {times} times. Give it once.", ctx)
        return super().parse_args(ctx, args)
