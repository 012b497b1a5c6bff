"""From a table and a formula to a fitted model: which passes to make, and in what order."""
