"""The search of `select TARGET --time` for what a series needs."""
