"""Fitting the automatic model's detail to what its readable terms leave."""
