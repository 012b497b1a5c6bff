"""From untyped cells to the type of each column, and to its values."""
