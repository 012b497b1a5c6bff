"""What every command does before it runs."""

from collections import Counter

import click

from leastwise.cli.output import say


class Command(click.Command):
    """Says so when a flag that takes one value is given several."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                name, last = max(flag.opts, key=len), values[str(flag.name)]
                say("note", f"{name} is given {times} times, and only the last counts: {last}.")
        return super().parse_args(ctx, args)
