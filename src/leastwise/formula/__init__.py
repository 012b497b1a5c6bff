"""The formula language. Pure Python: no text of a formula is ever executed."""
