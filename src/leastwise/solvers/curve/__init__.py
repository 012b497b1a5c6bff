"""Nonlinear least squares on the one loop: its loss, its starts and its profile intervals."""
