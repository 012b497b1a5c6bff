"""Checks of a fitted model against its rows, for `fit` and for the report."""
