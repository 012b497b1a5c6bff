"""Rows that add up other rows: their labels, their arithmetic, and the search of a table."""
