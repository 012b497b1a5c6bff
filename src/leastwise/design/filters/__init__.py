"""Which rows of a table a model sees."""
