"""Mixed models. Their marginal likelihood is one more loss, and the one loop minimises it."""
