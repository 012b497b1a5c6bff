"""Forecasts: a model run forward from the end of a series."""
