"""Solvers that take many cheap steps: those asked for by name, and those for wide models."""
