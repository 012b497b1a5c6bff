"""The MM-estimate: a resistant start, and then the efficient loss."""
