"""Least squares from a summary of the rows, which other solvers build on too."""
