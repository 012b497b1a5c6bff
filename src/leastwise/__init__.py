"""Regression from a real table to a model that people can trust."""

from leastwise.errors import LeastwiseError
from leastwise.notes import LeastwiseWarning

__version__ = "0.1.0"
__all__ = ["LeastwiseError", "LeastwiseWarning"]
