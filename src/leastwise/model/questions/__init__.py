"""Tests, effects and comparisons of fitted models."""
