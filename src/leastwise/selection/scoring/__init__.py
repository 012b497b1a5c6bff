"""Fits candidates on each split, and adds up their held-out losses."""
