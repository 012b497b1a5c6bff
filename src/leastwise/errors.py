"""What can go wrong. Every message says where, what, and what to do."""

from leastwise.keywords import with_keywords


class LeastwiseError(Exception):
    """The data, the formula or the model does not allow what was asked.

    Its `message` names the command's flags, and its text the library's keywords.
    """

    # For `with_keywords`. The public function that the error passes through sets them.
    names: tuple[str, ...] = ()
    selecting = False

    @property
    def message(self) -> str:
        """As the command prints it. Quote this, and not the text, in another error or a note."""
        return super().__str__()

    def __str__(self) -> str:
        return with_keywords(self.message, self.names, selecting=self.selecting)


class DataError(LeastwiseError, ValueError):
    """A table cannot be read, or holds a value that cannot be used."""


class FormulaError(LeastwiseError, ValueError):
    """A formula cannot be parsed, or does not suit the table."""


class FitError(LeastwiseError, ValueError):
    """The model has no answer on these rows, or the solver did not find it."""


class ModelFileError(LeastwiseError, ValueError):
    """A saved model is damaged, too new, or not a model."""


class OptionError(LeastwiseError, ValueError):
    """An option is wrong whatever the data. The command exits with status 2."""
