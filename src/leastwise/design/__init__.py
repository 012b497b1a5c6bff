"""Terms resolved against the data: from a block of rows to a matrix."""
