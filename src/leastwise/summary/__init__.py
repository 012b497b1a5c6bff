"""Small summaries of rows, which merge."""
