"""A page as its reader sees it."""

import html
import re


def words(path):
    """The text that a reader sees."""
    body = path.read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())
