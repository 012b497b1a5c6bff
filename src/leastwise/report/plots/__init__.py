"""Each plot is a function from the evidence to some panels, or to None where it has no meaning."""
