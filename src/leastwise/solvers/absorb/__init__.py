"""Absorbed fixed effects: categories that are projected out, and never made into columns."""
