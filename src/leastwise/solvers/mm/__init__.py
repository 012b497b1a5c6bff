"""The MM-estimate: a resistant start, then an efficient finish."""
