"""The layout of delimited text: its encoding, its rows and cells, and what is not data."""
