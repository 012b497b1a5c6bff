"""Exact quantile regression, in bounded memory."""
